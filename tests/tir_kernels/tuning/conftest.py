import os
import time
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch, request):
    """No stored winner reaches other tests, and hangs that are only acted keep nobody waiting."""
    monkeypatch.setenv("TIRK_TUNING_DB", str(tmp_path / "tuning.sqlite"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
    may_use_gpu = "backend" in request.fixturenames or request.node.get_closest_marker("gpu")
    if not may_use_gpu or request.getfixturevalue("backend") == "sim":
        monkeypatch.setenv("TVM_TEST_LOCK_DIR", str(tmp_path / "locks"))


@pytest.fixture
def until():
    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return value

    return wait_for
