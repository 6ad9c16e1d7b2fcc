import pytest

from tir_kernels.runtime.workers import Lost, Workers

PID = "__import__('os').getpid()"


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("__import__('os')._exit(3)", "its process crashed"),
    ],
)
def test_a_failed_task_costs_only_its_process(task, reason):
    with Workers(1) as workers:
        before, again, lost, after = workers.map(eval, [PID, PID, task, PID])
    assert lost == Lost(reason)
    assert before == again != after and isinstance(after, int)


def test_a_task_that_never_ends_is_given_up():
    with Workers(1, seconds_per_task=0.5) as workers:
        (lost,) = workers.map(eval, ["__import__('threading').Event().wait()"])
    assert lost == Lost("no result after 0.5 s")
