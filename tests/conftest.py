import os
from contextlib import nullcontext

import pytest

from intrinsics import archs
from tir_kernels.runtime import backends, driver, lock


def pytest_addoption(parser):
    parser.addoption(
        "--all-forms",
        action="store_true",
        help="run the probe of every tensor-core form, not a covering sample",
    )
    parser.addoption(
        "--update-goldens",
        action="store_true",
        help="rewrite the golden files of printed TIR and CUDA",
    )


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One empty cache for the run, shared by xdist's workers; the user's own is left alone."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIRK_CACHE", str(root / "tirk-cache"))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def backend(monkeypatch):
    """ "gpu" if there is a Hopper or TIRK_BACKEND=gpu, else "sim".

    Each use of the GPU takes the lock by itself, so a test's compiling stays outside it. A test
    that queues work through torch takes `tirk.gpu_lock()` around that.
    """
    if not wants_gpu():
        return "sim"
    enter, leave, held = driver.Gpu.__enter__, driver.Gpu.__exit__, []

    def locked_enter(gpu):
        guard = nullcontext() if lock.is_held() else lock.gpu_lock()
        guard.__enter__()
        held.append(guard)
        return enter(gpu)

    def locked_exit(gpu, *error):
        leave(gpu, *error)
        held.pop().__exit__(None, None, None)

    monkeypatch.setattr(driver.Gpu, "__enter__", locked_enter)
    monkeypatch.setattr(driver.Gpu, "__exit__", locked_exit)
    return "gpu"


def wants_gpu():
    requested = backends.requested()
    return requested == "gpu" or (requested == "auto" and not backends.obstacle(archs.SM_90A))


@pytest.fixture(autouse=True)
def gpu_marker(request):
    if request.node.get_closest_marker("gpu"):
        if not wants_gpu():
            pytest.skip(backends.obstacle(archs.SM_90A) or "TIRK_BACKEND=sim")
        request.getfixturevalue("backend")
