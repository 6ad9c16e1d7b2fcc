"""`tirk soak`, and the draws behind it."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from intrinsics import archs
from schedules.recipes import resolve
from tir_kernels.cli import app
from tir_kernels.golden import loops, program
from tir_kernels.golden.contractions import Contraction
from tir_kernels.soak import draws, layers, pool


def soak(*words):
    result = CliRunner().invoke(app, ["soak", *words, "--json"])
    return result.exit_code, json.loads(result.stdout)


def test_the_draws_repeat_differ_and_fill_the_gpu():
    trials = [draws.drawn(seed, archs.SM_90A, 132) for seed in range(0, 600, 2)]
    assert trials[7] == draws.drawn(14, archs.SM_90A, 132)
    assert len({trial.schedule for trial in trials}) > 280
    assert {trial.problem.op for trial in trials} == {"matmul", "binary", "grouped", "tropical"}
    for trial in trials:
        problem, (rows, columns, _) = trial.problem, resolve(trial.schedule).knobs.tile
        entries = problem.batch or (problem.groups if problem.split == "k" else 1)
        assert problem.shape[0] * problem.shape[1] * entries >= 3 * 132 * rows * columns


def test_every_kind_of_layer_is_drawn():
    kinds = {draws.drawn(seed, archs.SM_90A, 132).problem.kind for seed in range(1, 400, 2)}
    assert kinds == {*layers.WEIGHTS, *layers.FUSED}


def test_the_fused_layers_have_goldens_at_a_gpus_sizes():
    for seed in range(3, 600, 4):
        func = layers.prepared(draws.drawn(seed, archs.SM_90A, 132).problem, seed, 132).func
        assert Contraction.find(func) or loops.steps(func, {}) <= program.STEP_LIMIT, seed


def test_only_some_programs_are_drawn(monkeypatch):
    seen = []
    monkeypatch.setattr(pool, "soak", lambda waiting, *_: seen.extend(waiting) or pool.Tally())
    soak("--backend", "sim", "--seed", "0", "--count", "9", "--only", "weights")
    assert len(seen) == 9 and all(trial.problem.kind in layers.WEIGHTS for trial in seen)
    status, said = soak("--backend", "sim", "--only", "weight")
    assert status == 2 and "problems, weights, fused" in said["error"]


def test_a_failures_line_repeats_its_trial(monkeypatch):
    def fail_all(waiting, *_):
        seen.extend(waiting)
        return pool.Tally(failures=[pool.Failure(trial, "planted") for trial in seen])

    seen = []
    monkeypatch.setattr(pool, "soak", fail_all)
    status, said = soak("--backend", "sim", "--seed", "0", "--count", "60")
    assert status == 1 and not said["ok"]
    for trial, failure in zip(seen.copy(), said["failures"], strict=True):
        seen.clear()
        soak(*shlex.split(failure["command"])[2:])
        (again,) = seen
        assert (again.problem, again.seed) == (trial.problem, trial.seed)
        assert again == trial or resolve(again.schedule).knobs == resolve(trial.schedule).knobs


def test_one_kernel_is_soaked(backend):
    status, said = soak("--backend", backend, "--schedule", "mma:copy=tma,stages=2,tile=64x64x64")
    assert (status, said["passed"], said["kernels"], said["failures"]) == (0, 1, 1, [])


def test_a_refused_schedule_is_bad_usage():
    status, said = soak("--backend", "sim", "--schedule", "wgmma:stages=9")
    assert status == 2 and "shared memory" in said["error"]


@pytest.mark.gpu
def test_a_few_drawn_kernels():
    status, said = soak("--seed", "0", "--count", "8", "--jobs", "2")
    assert (status, said["failures"]) == (0, []) and said["kernels"] >= 6
