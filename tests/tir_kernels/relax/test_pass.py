"""Which functions the passes take, and what they say of the others."""

import pytest
import tvm
from tvm import te
from tvm.relax import op

import tir_kernels as tirk
from intrinsics.archs import SM_90A
from schedules import choose, recipes
from tir_kernels import schedules
from tir_kernels.codegen.signature import evaluate
from tir_kernels.relax import choosing, variants
from tir_kernels.relax.pipelines import fusing_passes

from .models import HOPPER, drawn, error, module, tvms_results


def fused(mod):
    with HOPPER:
        return tvm.transform.Sequential(fusing_passes(HOPPER))(mod)


def functions(mod):
    return {g.name_hint: f for g, f in mod.functions_items() if isinstance(f, tvm.tirx.PrimFunc)}


def linear(_builder, x, w):
    return op.linear(x, w)


def gated(_builder, x, w, v):
    return op.linear(x, v) * op.nn.silu(op.linear(x, w))


def gate_used_twice(builder, x, w, v):
    gate = builder.emit(op.linear(x, w))
    return op.nn.silu(gate) * op.linear(x, v) + gate


def both_transposed(_builder, a, b):
    return op.matmul(op.permute_dims(a, [0, 2, 1]), op.permute_dims(b, [0, 1, -1, -2]))


@pytest.mark.parametrize(
    ("compute", "shapes", "count"),
    [
        (linear, [(2, 3, 512), (8, 512)], 1),
        (gated, [(3, 512), (8, 512), (8, 512)], 1),
        (gate_used_twice, [(3, 512), (8, 512), (8, 512)], 2),
        (both_transposed, [(1, 512, 3), (2, 4, 5, 512)], 1),
        (lambda _, *x: op.einsum(x, "sd,td->ts"), [(3, 512), (8, 512)], 1),
        (lambda _, x, w: op.nn.conv2d(x, w, 2, 1), [(1, 64, 5, 5), (4, 64, 3, 3)], 1),
    ],
)
def test_products_sum_in_float32_and_read_transposes_in_place(compute, shapes, count):
    x, *weights = (drawn(*shape, scale=0.2 + n / 10) for n, shape in enumerate(shapes))
    ours = fused(module(compute, *shapes))
    assert len(functions(ours)) == count
    (found,) = tvms_results(ours, [x], weights, "float16")
    (right,) = tvms_results(module(compute, *shapes, dtype="float32"), [x], weights)
    assert error(found, right) < 2**-11 * count


def test_the_pass_says_what_it_took_and_why_it_left_the_rest():
    mod = fused(module(lambda _, x, w: op.nn.softmax(op.linear(x, w)), (5, 13), (7, 13)))
    matmuls = tirk.relax.ScheduleMatmuls(HOPPER)
    after = matmuls(mod)
    ((name, (recipe,)),) = matmuls.scheduled.items()
    assert "matmul" in name and recipe.startswith("wgmma")
    assert list(matmuls.left) == list(functions(after)) == ["softmax"]
    assert "T_softmax_maxelem" in matmuls.left["softmax"]
    assert len(functions(mod)) == 2


def test_a_convolution_is_taken_unless_it_is_depthwise():
    def both(_builder, x, w, v):
        return op.nn.conv2d(op.nn.conv2d(x, w, padding=1), v, padding=1, groups=16)

    matmuls = tirk.relax.ScheduleMatmuls(HOPPER)
    matmuls(fused(module(both, ("n", 16, 8, 8), (16, 16, 3, 3), (16, 1, 3, 3), n=1)))
    (reason,) = matmuls.left.values()
    assert len(matmuls.scheduled) == 1 and "nearly empty" in reason


def test_a_function_with_ones_own_verbs_is_compiled_as_it_is():
    def product(a, b):
        k = te.reduce_axis((0, 64))
        term = lambda i, j: a[i, k].astype("float32") * b[j, k].astype("float32")  # noqa: E731
        return te.compute((64, 64), lambda i, j: te.sum(term(i, j), k))

    mod = module(lambda builder, *x: builder.emit_te(product, *x), (64, 64), (64, 64))
    sch = tvm.s_tir.Schedule(mod["product"])
    mm = schedules.find_matmul(sch)
    schedules.tile(mm, block=(64, 64, 64))
    schedules.stage(mm, "tma", 128)
    schedules.tensorize(mm, "wgmma")
    mod["product"] = sch.mod["main"].without_attr("global_symbol")
    pipeline = tirk.relax.pipeline(HOPPER)
    tvm.compile(mod, HOPPER, relax_pipeline=pipeline)
    assert (pipeline.scheduled, pipeline.left) == ({"product": ["none"]}, {})


def test_a_refused_recipe_leaves_the_function_to_tvm():
    matmuls = tirk.relax.ScheduleMatmuls(HOPPER, schedule="wgmma")
    mod = fused(module(linear, (8, 8), (8, 8), dtype="float64"))
    tvm.ir.assert_structural_equal(matmuls(mod), mod)
    assert not matmuls.scheduled and "float64" in matmuls.left["matmul"]


def chosen(compute, *shapes, **bounds):
    (func,) = functions(fused(module(compute, *shapes))).values()
    return choosing.choices(func, SM_90A, 132, bounds)


def at(choices, rows):
    return next(recipe for most, recipe in choices.ranges if rows <= most)


def test_each_height_gets_the_recipe_of_a_standalone_kernel():
    choices = chosen(linear, ("n", 14336), (4096, 14336), n=4096)
    assert choices.ranges[-1][0] == 4096
    for rows in (1, 16, 256, 512, 4096):
        assert at(choices, rows) == choose.choose(
            tirk.Problem(shape=(rows, 4096, 14336)), SM_90A, 132
        )


def test_gated_products_are_swapped_for_few_rows_and_are_never_split(assert_golden):
    choices = chosen(gated, ("n", 4096), (14336, 4096), (14336, 4096), n=256)
    assert all(recipes.resolve(recipe).knobs.split == 1 for _, recipe in choices.ranges)
    assert recipes.resolve(at(choices, 16)).knobs.tile == (64, 16, 64)
    (func,) = functions(fused(module(gated, (13, 128), (72, 128), (72, 128)))).values()
    assert_golden(func, at(choices, 16), arch=SM_90A)


def test_a_stored_winner_serves_its_own_height(monkeypatch):
    winners = {tirk.Problem(shape=(16, 256, 128), arch="sm_90a"): "wgmma:stages=2"}
    monkeypatch.setattr(choosing, "stored_winner", lambda problem, *_: winners.get(problem))
    choices = chosen(linear, ("n", 128), (256, 128), n=64)
    assert [rows for rows in (8, 16, 32) if at(choices, rows) == "wgmma:stages=2"] == [16]


@pytest.mark.slow
def test_split_k_takes_no_more_workspace_for_rows_that_it_never_serves():
    (func,) = functions(fused(module(linear, ("n", 256), (64, 256)))).values()
    ranges = [(16, "wgmma:tile=64x64x64,split=4"), (4096, "wgmma")]
    wanted = {"f": (func, choosing.Choices(["n"], ranges, "wgmma"))}
    need = variants.build_all(wanted, SM_90A)["f"].workspace_bytes
    assert [evaluate(need, {"n": n}) for n in (2, 16, 4096)] == [
        n * 4 * 64 * 4 for n in (2, 16, 16)
    ]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("llvm", {}, "must be of the kind cuda"),
        ({"kind": "cuda", "arch": "sm_70"}, {}, "unknown architecture"),
        (HOPPER.with_host("c"), {}, "host must be llvm"),
        (HOPPER, {"schedule": "wgma"}, "did you mean"),
        (HOPPER, {"schedule": print}, "a recipe's name"),
        (HOPPER, {"sm_count": 0}, "sm_count is 0"),
    ],
)
def test_bad_arguments(target, options, message):
    with pytest.raises((ValueError, TypeError, tirk.ScheduleError), match=message):
        tirk.relax.pipeline(target, **options)
