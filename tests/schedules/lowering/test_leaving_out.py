"""Without any one pass, a kernel is refused, or the simulator finds the fault, or it is right."""

import numpy as np
import pytest

import tir_kernels as tirk
from intrinsics.archs import SM_90A
from schedules.lowering import driver, passes
from tests.schedules.fused import small_integers
from tir_kernels.simulator import simulate

from .kernels import arch_of, scheduled

NAMES = [each.name for each in passes.passes(SM_90A)]
M, N, K = 72, 40, 136


def dense(dtype="float16"):
    a, b = small_integers((M, K), (N, K), dtype=dtype)
    return [a, b], a.astype(np.float64) @ b.T, dtype


def repacked():
    a, b = small_integers((M, 144), (144, 48), dtype="int8")
    return [a, b], a.astype(np.float64) @ b, "int32"


def chained():
    x, w1, w2 = small_integers((M, K), (64, K), (64, N))
    bias = np.ones(64, np.float32)
    return [x, w1, bias, w2], np.maximum(x.astype(np.float64) @ w1.T + 1, 0) @ w2, "float32"


def grouped():
    a, b = small_integers((M, K), (3, N, K), dtype="bfloat16")
    rows = np.split(a.astype(np.float64), [10, 10])
    right = np.concatenate(
        [own @ weights.T.astype(np.float64) for own, weights in zip(rows, b, strict=True)]
    )
    return [a, b, np.array([10, 10, M], np.int32)], right, "bfloat16"


def max_plus():
    a, b = small_integers((M, 12), (N, 12), dtype="float32")
    return [a, b], (a[:, None] + b).max(-1), "float32"


def triangular():
    x, w = small_integers((M, M), (64, M))
    return [x, w], np.tril(x.astype(np.float64)) @ w.T, "float32"


DATA = {
    "wgmma": dense,
    "mma": dense,
    "split-K": dense,
    "cluster split": dense,
    "stream-K": dense,
    "tcgen05": dense,
    "fp64": lambda: dense("float64"),
    "shared CTA": lambda: dense("float32"),
    "repacked": repacked,
    "chained": chained,
    "grouped": grouped,
    "max-plus": max_plus,
    "triangular": triangular,
}


def outcome(kernel, left_out, monkeypatch):
    kept = [each for each in passes.passes(arch_of(kernel)) if each.name != left_out]
    monkeypatch.setattr(passes, "passes", lambda arch: kept)
    inputs, right, dtype = DATA[kernel]()
    result = np.full(right.shape, 99, dtype)
    try:
        simulate(driver.lower(scheduled(kernel), arch_of(kernel)), [*inputs, result])
    except tirk.ScheduleError:
        return "refused"
    except tirk.KernelFault:
        return "finding"
    np.testing.assert_array_equal(result.astype(np.float64), right)
    return "right"


@pytest.mark.parametrize("kernel", DATA)
def test_with_every_pass(kernel, monkeypatch):
    assert outcome(kernel, None, monkeypatch) == "right"


@pytest.mark.parametrize("name", NAMES)
def test_the_top_kernel_without(name, monkeypatch):
    # These have nothing to do in it, or only make it faster.
    spare = {"merge_copies", "pair_mmas", "fold_zeroing", "reorder_doubles", "lower_sigmoids"}
    spare |= {"speculate", "guard_last_step", "move_winners", "narrow_search", "compare_bits"}
    spare |= {"split_interior", "clip_to_groups", "share_blocks", "stage_sparse", "compute_tiles"}
    spare |= {"skip_masked_steps", "choose_engines", "reduce_across_lanes"}
    spare |= {"split_in_cluster", "stream_k", "load_ahead"}
    spare |= {"stagger_consumers", "mark_single_reads"}
    spare |= {"copy_by_threads", "widen_sizes", "check_registers"}
    assert (outcome("wgmma", name, monkeypatch) == "right") == (name in spare)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", list(DATA)[1:])
def test_other_kernels_without_each_pass(kernel, monkeypatch):
    outcomes = set()
    for name in NAMES:
        with monkeypatch.context() as patch:
            outcomes.add(outcome(kernel, name, patch))
    assert {"refused", "right"} <= outcomes
