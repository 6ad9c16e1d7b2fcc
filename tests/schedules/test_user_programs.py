"""The same recipes take a user's own function, held to that function run as it was written."""

import pytest
from tvm.script import tirx as T

import tir_kernels as tirk
from tests.schedules import programs
from tests.schedules.small import FAMILIES, small

SHAPE = (136, 72, 88)


@pytest.mark.lengthy
@pytest.mark.parametrize("schedule", FAMILIES)
@pytest.mark.parametrize(
    "program",
    [
        programs.bias_relu,
        programs.alpha_beta,
        programs.respelled,
        programs.transposed_result,
        programs.in_place_relu,
        programs.gated_residual,
    ],
)
def test_an_epilogue_is_fused_into_one_kernel(program, schedule, backend):
    kernel = tirk.build(program(), schedule, arch="sm_90a")
    assert kernel.ptx.count(".entry") == 1
    tirk.check(kernel, (40, 40, 24) if schedule.startswith("simt") else SHAPE, backend=backend)


@pytest.mark.lengthy
@pytest.mark.parametrize("family", ["mma", "wgmma"])
@pytest.mark.parametrize(
    "shape",
    [(320, 64, 64), (128, 64, 32), (1, 40, 8), (37, 29, 45), [T.int64(n) for n in SHAPE]],
    ids=["ragged M", "one tile", "one row", "unaligned", "int64"],
)
def test_static_sizes(shape, family, backend):
    kernel = tirk.build(programs.bias_relu(shape), small(family), arch="sm_90a")
    assert tirk.check(kernel, backend=backend).backend == backend


@pytest.mark.parametrize("program", [programs.bias_relu, programs.alpha_beta])
def test_an_epilogue_costs_the_top_rung_no_spill(program):
    assert not tirk.build(program(), arch="sm_90a").resources.spill_bytes


@pytest.mark.parametrize("shape", [(72, 40, 48), (37, 29, 45)], ids=["aligned", "unaligned"])
def test_a_block_that_prepares_an_operand_is_a_launch_of_its_own(shape, backend):
    kernel = tirk.build(programs.scaled_operand(), small("wgmma"), arch="sm_90a")
    assert kernel.ptx.count(".entry") == 2
    tirk.check(kernel, shape, backend=backend)


@pytest.mark.parametrize("family", ["mma", "wgmma"])
def test_a_batch_axis_is_one_launch(family, backend):
    kernel = tirk.build(programs.batched(SHAPE), small(family), arch="sm_90a")
    assert kernel.ptx.count(".entry") == 1
    tirk.check(kernel, backend=backend)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("family", "dtype", "accumulator", "instruction"),
    [
        ("mma", "float16", "float16", "f16.f16.f16.f16"),
        ("wgmma", "float16", "float16", "k16.f16.f16.f16"),
        ("mma", "int8", "int32", "s32.s8.s8"),
        ("wgmma", "int8", "int32", "s32.s8.s8"),
        ("mma", "float64", "float64", "f64.f64.f64.f64"),
    ],
)
def test_the_form_follows_the_types(family, dtype, accumulator, instruction, backend):
    kernel = tirk.build(programs.plain(dtype, accumulator), small(family), arch="sm_90a")
    assert instruction in kernel.ptx
    tirk.check(kernel, (72, 40, 96), backend=backend)


@pytest.mark.parametrize(
    ("dtype", "arch", "chosen"),
    [
        ("float16", "sm_90a", "wgmma"),
        ("bfloat16", "sm_89", "mma"),
        ("float16", "sm_75", "simt:copy=threads"),
        ("float32", "sm_90a", "simt"),
    ],
)
def test_with_no_schedule_named_one_that_can_take_the_function_is_chosen(dtype, arch, chosen):
    assert tirk.build(programs.plain(dtype, "float32"), arch=arch).schedule == chosen
