"""An annotation is honoured or refused, and the verifier names what breaks the contract."""

import pytest
import tvm
from tvm import tirx

import tir_kernels as tirk
from intrinsics.archs import SM_90A
from schedules import ir, marks
from schedules.ir import ops
from schedules.lowering import driver
from tir_kernels import schedules

from .kernels import scheduled


def refusal(*steps, passes=()):
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, (32, 32, 32), (2, 2))
        schedules.stage(mm, "cp.async")
        for step in steps:
            step(mm)

    with pytest.raises(tirk.ScheduleError) as error:
        tirk.build(tirk.Problem(), schedule, arch="sm_90a", passes=passes)
    assert len(str(error.value)) < 400
    return str(error.value)


@pytest.mark.parametrize(
    ("place", "key", "value", "words"),
    [
        ("step", "software_pipeline_stage", [0, 0, 1], "schedules.pipeline"),
        ("tile_m", "pragma_auto_unroll_max_step", 64, "sch.unroll"),
        ("step", "tirk.stagse", 3, "did you mean 'tirk.stages'"),
        ("step", "my.key", 1, "schedules.Pass"),
        ("epilogue", "my.key", 1, "on the block"),
        ("step", "tirk.raster", 4, "belongs on a loop over output tiles"),
        ("tile_m", "tirk.split", 2, "belongs on a mainloop"),
        ("k", "tirk.specialize", 1, "belongs on a mainloop"),
        ("tile_n", "tirk.store", "tma", "belongs on the outer loop"),
    ],
)
def test_an_annotation_that_nothing_would_honour(place, key, value, words):
    message = refusal(lambda mm: mm.sch.annotate(getattr(mm, place), key, value))
    assert key in message and words in message


def test_storage_align():
    message = refusal(lambda mm: mm.sch.storage_align(mm.copies[0], 0, 0, 32, 8))
    assert "storage_align" in message and "swizzle" in message


def test_what_te_records_about_a_block_is_no_request():
    a, b = (tvm.te.placeholder((32, 32), name=name) for name in "ab")
    k = tvm.te.reduce_axis((0, 32))
    c = tvm.te.compute(
        (32, 32),
        lambda i, j: tvm.te.sum(a[i, k] * b[j, k], k),
        attrs={"layout_free_placeholders": [b], "schedule_rule": "None"},
    )
    kernel = tirk.build(tvm.te.create_prim_func([a, b, c]), arch="sm_90a")
    assert kernel.schedule.partition(":")[0] == "simt"


def test_an_unknown_engine():
    assert "'dma' is no engine" in refusal(
        lambda mm: mm.note(mm.sch.get_loops(mm.copies[0])[-2], marks.COPY, "dma")
    )


def moved_out_of_the_mainloop(body):
    (loop,), copy = ir.annotated(body, marks.STAGES), ops.find(body, ops.Copy)[0]
    return ir.swap(body, loop, ir.seq(copy.stmt, ir.swap(loop, copy.stmt, ir.seq())))


def transposed_accumulator(body):
    (output,) = ops.outputs(body)
    (load,) = ir.find(output.expression, ir.Load)
    value = output.expression + load.source[tuple(load.indices)[::-1]].astype("float16")
    return ir.swap(body, output.store, ir.assign(output.dst.element, value))


def two_stores_in_a_map(body):
    (output,) = ops.outputs(body)
    return ir.swap(body, output.store, ir.seq(output.store, output.store))


def nested_pipelines(body):
    def wrap(loop):
        return ir.loop(ir.index("outer"), 2, loop, annotations=loop.annotations)

    return ir.rewrite_annotated(body, marks.STAGES, wrap)


def half_a_tile_by_tma(body):
    copy = ops.find(body, ops.Copy)[0]
    return ir.swap(body, copy.stmt, ir.with_extent(copy.stmt, tirx.const(8, "int32")))


@pytest.mark.parametrize(
    ("kernel", "edit", "words"),
    [
        ("mma", moved_out_of_the_mainloop, "no mainloop stages it"),
        ("mma", transposed_accumulator, "that other threads hold"),
        ("mma", two_stores_in_a_map, "perfect loop nest"),
        ("mma", nested_pipelines, "another inside it"),
        ("wgmma", half_a_tile_by_tma, "each element of its tile once"),
    ],
)
def test_the_verifier_judges_what_a_users_pass_leaves(kernel, edit, words):
    breaking = schedules.Pass("breaking", lambda func: func.with_body(edit(func.body)))
    with pytest.raises(tirk.ScheduleError, match=words):
        driver.lower(scheduled(kernel), SM_90A, [breaking])
