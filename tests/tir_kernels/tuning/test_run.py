"""Runs over real worker processes, which really crash and hang."""

import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.tir_kernels.tuning.fakes import ActingLab, explore, is_locked, statuses, store_in
from tir_kernels.runtime import lock


def checked(folder):
    """In the search; the finals check each kernel several times over."""
    return [name for name, runs, *_ in ActingLab(folder).logged("check") if runs == "1"]


def winner(folder):
    with closing(store_in(folder)) as store:
        return store.winner()


def in_another_process(folder, names):
    script = f"from tests.tir_kernels.tuning.fakes import *; explore({str(folder)!r}, {names})"
    return subprocess.Popen([sys.executable, "-c", script])


def test_faults_crashes_and_hangs_are_recorded_and_the_rest_measured(tmp_path):
    expected = {
        "runs 10": "ok",
        "faults 1": "fault",
        "runs 9": "ok",
        "hangs 1": "hung",
        "crashes 1": "crashed",
        "crashes-once 8.5": "ok",
        "wrong 1": "wrong",
        "illegal 1": "refused",
        "breaks-compiler 1": "crashed",
        "hangs-compiler 1": "hung",
        "runs 8": "ok",
    }
    rows = explore(tmp_path, list(expected), timeout=1.5)
    assert statuses(rows) == expected
    assert all(row.reason and row.seconds is None for row in rows if not row.passed)
    assert (rows.best.schedule, rows.best.vs_default, winner(tmp_path)) == (
        "runs 8",
        1.25,
        "runs 8",
    )
    assert not is_locked(lock.lock_path())

    builds = ActingLab(tmp_path).logged("build")
    assert explore(tmp_path, list(expected)) == rows
    again = {name for (name,) in ActingLab(tmp_path).logged("build")[len(builds) :]}
    assert again == {"crashes 1", "breaks-compiler 1"}


def test_slow_candidates_get_one_burst_and_finalists_are_paired_with_the_default(tmp_path):
    rows = explore(tmp_path, ["runs 10", "runs 5", "runs 6", "runs 7", "runs 50"])
    times = ActingLab(tmp_path).logged("time")
    assert [line for line in times if "runs 50" in line] == [["1", "runs 50"]]
    assert [line[1:] for line in times if len(line) == 3] == [
        [f"runs {n}", "runs 10"] for n in (5, 6, 7)
    ]
    assert [(row.status, row.vs_default) for row in (rows[0], rows[3], rows[4])] == [
        ("ok", 2),
        ("ok", 1),
        ("slow", None),
    ]


def test_neither_a_lucky_time_nor_a_lucky_check_wins(tmp_path):
    rows = explore(tmp_path, ["runs 10", "lucky 2", "wrong-later 1", "wrong-later 1 too", "runs 9"])
    assert rows.best.schedule == winner(tmp_path) == "runs 9"
    assert [row.status for row in rows[-2:]] == ["wrong", "wrong"]


def test_the_default_stands_unless_it_is_beaten(tmp_path):
    rows = explore(tmp_path, ["runs 10", "runs 11"])
    assert rows.best is rows.default and "None beat the default" in str(rows)
    assert "None beat the default by 1%" in str(explore(tmp_path, ["runs 10", "runs 9.95"]))
    assert winner(tmp_path) is None
    explore(tmp_path, ["runs 10", "runs 5"])
    explore(tmp_path, ["runs 10", "runs 8"])
    assert winner(tmp_path) == "runs 5"


def test_one_kernel_under_two_names_is_measured_once_unless_afresh(tmp_path):
    names = ["runs 10", "runs 10 again"]
    assert [row.seconds for row in explore(tmp_path, names)] == [10, 10]
    assert checked(tmp_path) == ["runs 10"]
    explore(tmp_path, names, fresh=True)
    assert checked(tmp_path) == ["runs 10"] * 2


def test_a_budget_or_a_count_stops_the_search_and_the_next_run_goes_on(tmp_path):
    names = [f"runs {n}" for n in range(20, 10, -1)]
    assert [row.schedule for row in explore(tmp_path, names, seconds=1e-9)] == ["runs 20"]
    assert len(explore(tmp_path, [names[0], "illegal 1", *names[1:]], trials=3)) == 5
    assert len(explore(tmp_path, names, jobs=2)) == 10
    assert sorted(checked(tmp_path)) == sorted(names)


def test_a_killed_run_frees_the_lock_leaves_no_worker_and_has_lost_nothing(tmp_path, until):
    names = ["runs 10", "runs 9", "hangs-once 8", "runs 7"]
    with in_another_process(tmp_path, names) as run:
        try:
            until(lambda: "hangs-once 8" in checked(tmp_path))
        finally:
            run.kill()
    stat = Path("/proc", ActingLab(tmp_path).logged("check")[-1][2], "stat")
    until(lambda: not stat.exists() or ") Z " in stat.read_text())
    assert not is_locked(lock.lock_path())
    assert set(statuses(explore(tmp_path, names)).values()) == {"ok"}
    assert checked(tmp_path) == [*names[:3], *names[2:]]


def test_two_runs_share_a_new_file(tmp_path):
    shares = [["runs 100", *(f"runs {n}" for n in range(first, 60, 2))] for first in (20, 21)]
    runs = [in_another_process(tmp_path, names) for names in shares]
    assert [run.wait() for run in runs] == [0, 0]
    before = checked(tmp_path)
    rows = explore(tmp_path, shares[0] + shares[1][1:])
    assert (len(rows), rows.best.schedule, checked(tmp_path)) == (41, "runs 20", before)


def test_a_caller_may_hold_the_lock(tmp_path):
    with lock.gpu_lock():
        assert explore(tmp_path, ["runs 1"]).best.confirmed


def test_waiting_for_the_lock_is_no_hang(tmp_path):
    hold = "import sys, tir_kernels as t\nwith t.gpu_lock(): print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        threading.Timer(2.5, holder.stdin.close).start()
        assert statuses(explore(tmp_path, ["runs 1"], timeout=1)) == {"runs 1": "ok"}


def test_a_golden_that_fails_is_not_held_against_a_candidate(tmp_path):
    with pytest.raises(ValueError, match="can't work out the golden: MemoryError: too large"):
        explore(tmp_path, ["no-golden 1"])
    with closing(store_in(tmp_path)) as store:
        assert store.of_schedule("no-golden 1") is None
