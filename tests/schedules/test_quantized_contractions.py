"""Decoded weights and block scales go with gathers, further outputs and reductions."""

import pytest

import tir_kernels as tirk
from tir_kernels.kernel import build_of
from tir_kernels.programs import gallery

from .contractions import RESULT, block, layer, product, program

ROWS, FP8 = {"rows": '(M,), "int32"'}, '"float8_e4m3fn"'
EPILOGUES = {
    "plain": ({}, []),
    "two outputs": ({"G": "(M, 64)"}, ['G[vi, vj] = T.Cast("float16", T.max(acc[vi, vj], 0))']),
    "neighbours": ({"G": RESULT["Y"]}, ["G[vi, vj] = acc[vi, vj] - acc[vi, vj ^ 1]"]),
    "row maximum": ({"top": '(M,), "float32"'}, ["top[vi] = T.max(top[vi], acc[vi, vj])"]),
}


def built(arrays, term, epilogue, depth=256):
    more, stores = EPILOGUES[epilogue]
    fold = {"summed": "j", "init": 'top[vi] = T.min_value("float32")'} if "top" in more else {}
    blocks = [
        block("Y[vi, vj] = acc[vi, vj]", "M", 64),
        *(block(x, "M", 64, **fold) for x in stores),
    ]
    func = layer(arrays | RESULT | more, *blocks, term=term, shape=("M", 64, depth))
    return tirk.build(func, arch="sm_90a")


def workspace(kernel):
    return [each.name for each in build_of(kernel).any_shape.signature.workspace]


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_gathered_rows_by_decoded_weights(epilogue, backend):
    arrays = {"X": "(50, 256)", "Q": '(64, 32), "uint32"', "S": "(64, 4)"} | ROWS
    code = 'Q[vj, vk // 8] >> T.Cast("uint32", vk % 8 * 4) & T.uint32(15)'
    weight = f'(T.Cast("float16", {code}) - T.float16(8)) * S[vj, vk // 64]'
    kernel = built(arrays, product("X[rows[vi], vk]", weight), epilogue)
    assert "mma" in kernel.ptx and set(workspace(kernel)) <= {"top_parts_workspace"}
    tirk.check(kernel, shape={"M": 40}, backend=backend)


@pytest.mark.parametrize("schedule", [None, "mma", "wgmma:tile=64x16x128,split=2,through=cluster"])
def test_both_weights_of_a_gated_layer_are_decoded_in_registers(schedule, backend):
    kernel = tirk.build(gallery.gated_int4((40, 72, 256)), schedule, arch="sm_90a")
    assert "mma" in kernel.ptx and not workspace(kernel)
    tirk.check(kernel, backend=backend)


@pytest.mark.parametrize(
    ("epilogue", "row", "depth"),
    [
        ("plain", "rows[vi]", 256),
        ("two outputs", "vi", 256),
        ("neighbours", "rows[vi]", 384),
        ("row maximum", "vi", 256),
        ("row maximum", "vi", 128),
    ],
)
def test_block_scales(epilogue, row, depth, backend):
    height, blocks = "M" if row == "vi" else 50, depth // 128
    arrays = {"X": f"({height}, {depth}), {FP8}", "W": f"(64, {depth}), {FP8}"} | ROWS
    arrays |= {"SX": f'({height}, {blocks}), "float32"', "SW": f'(2, {blocks}), "float32"'}
    scales = f"SX[{row}, vk // 128] * SW[vj // 32, vk // 128]"
    kernel = built(arrays, f"{product(f'X[{row}, vk]', 'W[vj, vk]')} * ({scales})", epilogue, depth)
    assert "wgmma" in kernel.ptx and not any(x.startswith(("X", "W")) for x in workspace(kernel))
    tirk.check(kernel, shape={"M": 40}, backend=backend)


def scaled_by(scales):
    arrays = {"X": f"(M, 256), {FP8}", "W": f"(64, 256), {FP8}"}
    arrays |= dict.fromkeys(("SX", "SY"), '(M, 2), "float32"') | {"SW": '(64, 2), "float32"'}
    return built(arrays, f"{product('X[vi, vk]', 'W[vj, vk]')} * ({scales})", "two outputs")


@pytest.mark.parametrize("order", [1, -1])
def test_a_scale_that_all_columns_share(order, backend):
    kernel = scaled_by(" * ".join(["SX[vi, vk // 128]", "SW[0, vk // 128]"][::order]))
    assert "wgmma" in kernel.ptx
    tirk.check(kernel, shape={"M": 40}, backend=backend)


def test_two_scales_for_one_operand_are_refused():
    with pytest.raises(tirk.ScheduleError, match="don't part into two factors"):
        scaled_by("SX[vi, vk // 128] * SY[vi, vk // 128]")


def test_scales_of_a_sum_that_ends_in_two_axes_of_rows_are_refused():
    arrays = {"X": f"(2, 20, 256), {FP8}", "W": f"(64, 256), {FP8}", "Y": '(64, 2, 20), "float32"'}
    arrays |= {"SX": '(2, 20, 2), "float32"', "SW": '(64, 2), "float32"'}
    scales = "SX[vb, vi, vk // 128] * SW[vj, vk // 128]"
    update = f"Y[vj, vb, vi] += {product('X[vb, vi, vk]', 'W[vj, vk]')} * ({scales})"
    loops = block(update, 2, 20, 64, 256, axes="bijk", summed="k", init="Y[vj, vb, vi] = 0.0")
    with pytest.raises(tirk.ScheduleError, match="don't part into two factors"):
        tirk.build(program(arrays, loops), arch="sm_90a")
