import pytest

import tir_kernels as tirk
from tir_kernels import Problem


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("program", "knobs", "shape"),
    [
        (Problem, "tile=32x32x64", (40, 24, 200)),
        (Problem, "tile=32x32x32,stages=2,persist=on", (72, 72, 72)),
        (lambda: Problem(layout="tn"), "tile=32x32x32,copy=threads", (40, 24, 9)),
        (lambda: Problem(dtype="fp64"), "tile=32x32x32,stream_k=on", (40, 24, 136)),
        (lambda: Problem(dtype="int8"), "tile=32x32x64,split=2", (40, 24, 208)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_it_is_right(program, knobs, shape, backend):
    kernel = tirk.build(program(), f"mma:{knobs},load_ahead=on", arch="sm_90a")
    assert "_fragment_odd" in kernel.cuda
    tirk.check(kernel, shape, backend=backend)


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ("stages=1", "two stages or more"),
        ("copy=tma", "that all threads fill"),
        ("tile=32x32x48", "an even number of mmas deep"),
    ],
)
def test_what_it_cannot_rotate_is_refused(knobs, reason):
    with pytest.raises(tirk.ScheduleError, match=reason):
        tirk.build(Problem(), f"mma:{knobs},load_ahead=on", arch="sm_90a")


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "shared_kib"), [("sm_90a", 144), ("sm_80", 96), ("sm_120a", 96)])
def test_plain_mma_loads_ahead_in_the_shared_memory_that_there_is(arch, shared_kib):
    kernel = tirk.build(Problem(), "mma", arch=arch)
    assert "_fragment_odd" in kernel.cuda
    assert (kernel.resources.shared_bytes, kernel.resources.spill_bytes) == (shared_kib * 1024, 0)
