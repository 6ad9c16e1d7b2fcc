"""Schedules are ordinary TVM: they mean plain loops, and their trace says all that they do."""

from dataclasses import replace

import numpy as np
import pytest
import tvm

import tir_kernels as tirk
from intrinsics.archs import SM_90A
from schedules.recipes import LADDER, resolve
from tests.schedules import programs
from tests.schedules.small import scheduled
from tir_kernels import schedules

M, N, K = 130, 260, 72


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float16)


def on_llvm(sch, *arrays):
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(schedules.as_loops(sch), target="llvm")(*tensors)
    return tensors[-1].numpy()


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("rung", "layout"), [*((rung, "nt") for rung in LADDER), ("mma", "tn"), ("wgmma", "tn")]
)
def test_every_rung_as_plain_loops_equals_the_golden(rung, layout):
    a, b = integers(0, M, K), integers(1, K, N)
    stored = (a, b.T.copy()) if layout == "nt" else (a.T.copy(), b)
    sch = scheduled(tirk.Problem(layout=layout).program(), rung)
    result = on_llvm(sch, *stored, np.full((M, N), np.nan, np.float16))
    np.testing.assert_array_equal(result, a.astype(np.float32) @ b.astype(np.float32))


def test_a_fused_epilogue_as_plain_loops_equals_the_golden():
    x, w, bias = integers(0, M, K), integers(1, N, K), integers(2, N)
    sch = scheduled(programs.bias_relu(), "wgmma")
    result = on_llvm(sch, x, w, bias, np.full((M, N), np.nan, np.float16))
    np.testing.assert_array_equal(result, np.maximum(x.astype(np.float32) @ w.T + bias, 0))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("rung", "program"),
    [
        ("simt", tirk.Problem().program),
        ("mma", programs.respelled),
        ("wgmma", tirk.Problem().program),
        ("wgmma", programs.alpha_beta),
    ],
)
def test_replaying_the_trace_gives_the_same_cuda(rung, program):
    trace = scheduled(program(), replace(resolve(rung), arch=SM_90A)).trace

    def replay(sch):
        trace.apply_to_schedule(sch, remove_postproc=False)

    built = [tirk.build(program(), schedule, arch="sm_90a") for schedule in (rung, replay)]
    assert built[0].cuda == built[1].cuda


def test_tvms_own_compiler_refuses_a_marker_and_says_what_to_do():
    sch = scheduled(tirk.Problem().program(), "wgmma")
    with pytest.raises(RuntimeError, match=r"tir_kernels\.build"):
        tvm.compile(sch.mod, target={"kind": "cuda", "arch": "sm_90a"})
