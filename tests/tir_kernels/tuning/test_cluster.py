"""Runs on a real Ray cluster, which the tests start on this machine's loopback address."""

import os
import signal
import socket
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

import tir_kernels as tirk
from tests.tir_kernels.tuning import fakes
from tests.tir_kernels.tuning.pretending import double, right
from tir_kernels.tuning.run import Limits, Run

SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use 127.0.0.1 alone
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "CUDA_VISIBLE_DEVICES": "0,1",
}


@pytest.fixture(scope="module")
def ray():
    # A socket's path must be short, and pytest's folders aren't.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name, value in (SETTINGS | {"RAY_TMPDIR": folder, "TVM_TEST_LOCK_DIR": folder}).items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
        ray = pytest.importorskip("ray")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # Even with the dashboard and usage stats off, this server asks which cloud it is in.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        yield ray


@pytest.fixture(scope="module")
def address(ray):
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=False)
    try:
        quiet = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        cluster.add_node(num_cpus=1, num_gpus=2, node_ip_address="127.0.0.1", **quiet)
        yield cluster.address
    finally:
        cluster.shutdown()


@pytest.mark.lengthy
def test_a_worker_killed_midway_loses_nothing(address, ray, tmp_path):
    killed = tmp_path / "killed"

    def mine(sch, threads):
        if threads == 32 and not killed.exists():
            killed.touch()
            os.kill(os.getppid(), signal.SIGKILL)  # the actor
            threading.Event().wait()
        right(sch, threads)

    space = {"threads": [16, 32, 64]}
    rows = tirk.tune(double, space, None, schedule=mine, backend="sim", ray=address)
    assert killed.exists() and not ray.is_initialized()
    assert fakes.statuses(rows) == {f"mine(threads={n})": "ok" for n in space["threads"]}


@pytest.mark.lengthy
def test_each_gpu_measures_one_at_a_time_and_the_run_outlives_one(address, tmp_path, monkeypatch):
    from tir_kernels.tuning import cluster

    monkeypatch.setattr(cluster, "_gpu", fakes.a_card)
    # These GPUs have no UUIDs to tell their locks apart by.
    monkeypatch.setattr(cluster, "caller_has_lock", lambda: True)
    lab = fakes.ActingLab(tmp_path, needs_lock=False)
    expected = {f"alone {n}": "ok" for n in range(1000, 1006)}
    expected |= {"faults 1": "fault", "kills-keeper-once 999": "ok", "alone 998": "ok"}
    with cluster.connected(address, True) as found, closing(fakes.store_in(tmp_path)) as store:
        pool = found.pool(lab, None, None)
        monkeypatch.setattr(cluster._Team, "_recruit", lambda _: None)  # as if a host had gone
        rows = Run(fakes.space(list(expected)), pool, store, Limits()).explore()
        assert fakes.statuses(rows) == expected

        monkeypatch.setattr(cluster, "PLACING_SECONDS", 0.5)
        with pytest.raises(ValueError, match="has had no worker for this run"):
            Run(fakes.space(["kills-keeper 1"]), pool, store, Limits()).explore()


def test_a_run_waits_a_moment_for_what_the_last_one_held(ray, monkeypatch):
    from tir_kernels.tuning import cluster

    whole = {"CPU": 1.0, "GPU": 2.0}
    reports = iter([{}, {"CPU": 1.0}, whole, {"GPU": 2.0}])
    monkeypatch.setattr(ray, "cluster_resources", lambda: whole)
    monkeypatch.setattr(ray, "available_resources", lambda: next(reports))
    assert cluster._free(wants_gpus=True) == (1, 2)

    monkeypatch.setattr(cluster, "_CONNECTING_SECONDS", 0)
    with pytest.raises(ValueError, match="no free CPU or no free GPU"):
        cluster._free(wants_gpus=True)


def test_an_address_with_no_cluster_is_named_at_once(ray):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match=r"can't reach a Ray cluster at 127\.0\.0\.1"):
            tirk.tune(tirk.Problem(), ray=f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(ValueError, match="as HOST:PORT or auto"):
        tirk.tune(tirk.Problem(), ray="local")
