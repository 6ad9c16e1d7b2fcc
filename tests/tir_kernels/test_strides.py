"""Kernels whose buffers have strides, and batched Problems."""

import json

import numpy as np
import pytest
from tvm import tirx
from tvm.script import tirx as T
from typer.testing import CliRunner

import tir_kernels as tirk
from schedules.lowering.abi import widen_sizes
from tests.schedules.small import small
from tests.tir_kernels.samples import integers, product
from tir_kernels.cli import app
from tir_kernels.codegen.host import Host
from tir_kernels.inspection.export import export
from tir_kernels.inspection.subject import Subject
from tir_kernels.kernel import build_of
from tir_kernels.programs.arrays import BATCHED
from tir_kernels.programs.dense import dense
from tir_kernels.runtime import backends


def pitched(pitch_of_c=None):
    """Rows of any pitch; C's may be fixed."""
    M, N, K = (tirx.Var(name, "int32") for name in "MNK")
    a, b, c = (tirx.Var(f"pitch_{name}", "int64") for name in "abc")

    @T.prim_func(s_tir=True)
    def func(
        A: T.Buffer((M, K), "float16", strides=(a, 1)),
        B: T.Buffer((N, K), "float16", strides=(b, 1)),
        C: T.Buffer((M, N), "float32", strides=(pitch_of_c or c, 1)),
    ):
        for i, j, k in T.grid(M, N, K):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] += A[vi, vk].astype("float32") * B[vj, vk].astype("float32")

    return func


@T.prim_func(s_tir=True)
def overrun(Y: T.Buffer((2, 3), "int32", strides=(8, 1))):
    for i in T.thread_binding(4, "threadIdx.x"):
        Y[0, i] = 7


def test_a_users_strided_program_takes_slices_as_they_lie(backend):
    kernel = tirk.build(pitched(), small("mma"))
    a, b = integers((20, 48))[::2, 8:35], integers((12, 32), seed=1)[:, :27]
    around = np.full((10, 24), 99, np.float32)
    kernel(a, b, around[:, 4:16], backend=backend)
    np.testing.assert_array_equal(around[:, 4:16], product(a, b.T))
    assert (around == 99).sum() == 120
    if backend == "sim":  # the pitches are aligned, so no sibling copies the ragged rows
        (plan,) = build_of(kernel).any_shape._calls._plans.values()
        assert (plan.sizes["pitch_a"], plan.executable.unaligned) == (96, ())
    tirk.check(kernel, (10, 12, 24), backend=backend)


def test_fixed_strides_are_checked_called_and_not_exported(backend):
    kernel = tirk.build(pitched(pitch_of_c=40), small("simt"))
    tirk.check(kernel, (10, 12, 24), backend=backend)
    a, c = integers((12, 8)), np.empty((12, 12), np.float32)
    kernel(a, a, c, backend=backend)
    np.testing.assert_array_equal(c, product(a, a.T))

    with pytest.raises(ValueError, match="C has fixed strides"):
        export(Subject.of(kernel, 8), "pitched")


def test_the_simulator_finds_a_write_between_rows():
    y = np.zeros((2, 3), np.int32)
    with pytest.raises(tirk.KernelFault, match="4 bytes between the elements of Y, first 12"):
        tirk.build(overrun)(y, backend="sim")
    assert not y.any()


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("options", "schedule"),
    [
        ({"shape": (20, 24, 40), "batch": 15}, small("wgmma")),
        ({"shape": (1, 9, 35), "batch": 2, "layout": "tn", "scale_b": "column"}, small("mma")),
        ({"shape": (9, 8, 70), "batch": 3, "dtype": "b1", "layout": "nn"}, None),
    ],
)
def test_a_batch_is_held_to_its_golden(options, schedule, backend):
    problem = tirk.Problem(**options)
    assert tirk.Problem(**problem.keywords()) == problem
    checked = tirk.check(tirk.build(problem, schedule), backend=backend)
    assert checked.sizes["batch"] == problem.batch


def test_a_batch_may_pass_two_to_the_31_elements_and_its_launch_can_be_described():
    kernel = tirk.build(tirk.Problem(shape=8192, batch=33, arch="sm_90a"), small("wgmma"))
    executable, sizes = build_of(kernel).at(None, (1, 1, 1))
    host = Host(executable.lowered)
    a_map = host.calls[0].arguments[0]
    assert host.numbers(a_map.strides, sizes, 132) == [2 * 8192, 2 * 8192**2]


@pytest.mark.parametrize(("batch", "error"), [(0, ValueError), (2.5, TypeError)])
def test_a_bad_batch_is_named(batch, error):
    with pytest.raises(error, match="batch is"):
        tirk.Problem(batch=batch)


def test_run_takes_a_batch_and_says_what_it_chose_for_the_gpu(monkeypatch):
    monkeypatch.setattr(backends, "sm_count", lambda *_: 132)
    flags = "run --shape 16x64x64 --batch 2 --arch sm_90a --backend sim --json"
    said = json.loads(CliRunner().invoke(app, flags.split()).stdout)
    assert said["ok"]
    assert said["schedule"].startswith("wgmma:tile=64x8x")
    assert said["reason"].startswith("16 tiles")
    assert "132 SMs" in said["reason"]


def test_the_host_function_does_not_depend_on_where_its_variables_were_allocated():
    """The tuner knows a kernel by a digest that includes the host code."""
    programs = [dense(tirk.Problem(batch=2), BATCHED) for _ in range(8)]
    assert len({widen_sizes(program).script() for program in programs}) == 1
