import threading

import pytest
from tvm.testing import run_with_gpu_lock

import tir_kernels as tirk
from tir_kernels.runtime import lock


@pytest.fixture(autouse=True)
def own_lock_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_TEST_LOCK_DIR", str(tmp_path))


def ours(work):
    with tirk.gpu_lock():
        work()


@pytest.mark.parametrize(
    ("first", "second"),
    [(ours, ours), (ours, run_with_gpu_lock), (run_with_gpu_lock, ours)],
    ids=["two threads", "ours then TVM's", "TVM's then ours"],
)
def test_one_holder_at_a_time(first, second, capsys):
    entered = threading.Event()
    rival = threading.Thread(target=second, args=(entered.set,), daemon=True)

    def hold():
        rival.start()
        assert not entered.wait(0.5)

    first(hold)
    assert entered.wait(30)
    rival.join()
    assert ("waiting for the GPU lock" in capsys.readouterr().err) == (second is ours)


def test_it_is_reentrant_and_an_error_frees_it(capsys):
    with pytest.raises(KeyError), tirk.gpu_lock():
        with tirk.gpu_lock():
            pass
        assert lock.is_held()
        raise KeyError
    assert not lock.is_held()
    assert run_with_gpu_lock(lambda: "free") == "free"
    assert capsys.readouterr().err == ""


def test_by_default_the_file_is_tvms(monkeypatch):
    from tvm.testing.locking import _ensure_test_lock_path

    monkeypatch.delenv("TVM_TEST_LOCK_DIR")
    assert lock.lock_path() == _ensure_test_lock_path("gpu.lock")
