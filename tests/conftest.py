import os

import pytest

pytest_plugins = ["tir_kernels.pytest_plugin"]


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
