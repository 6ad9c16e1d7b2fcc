"""The tile IR's contract, checked before any pass relies on it. See docs/tile-ir.md."""

from __future__ import annotations

from math import prod

from tvm import tirx

from intrinsics import ptx

from .. import ir, marks
from ..errors import ScheduleError
from . import Buffer, Loop, Stmt, launches, ops, tensor_memory
from .engines import ENGINES, Completion
from .fragments import Distributed, Fragments, fragments
from .ops import LoopOp
from .pipelines import Pipeline, pipelines

# What a loop with such a key must also have, and how a message names that kind of loop.
_PLACES = {
    (marks.GRID, "a loop over output tiles, such as mm.tile_m"): (
        *(marks.RASTER, marks.ORDER, marks.PERSIST, marks.CLUSTER, marks.OVERLAP),
        *(marks.GROUPS, marks.SHARE, marks.RESIDENT, marks.EVICT_FIRST),
    ),
    (marks.STEP, "a mainloop, mm.step"): (
        *(marks.STAGES, marks.SPLIT, marks.CLUSTER_SPLIT, marks.STREAM, marks.AS_INTEGERS),
    ),
    (marks.STAGES, "a mainloop with staged tiles"): (
        *(marks.IN_FLIGHT, marks.SPECIALIZE, marks.PING_PONG, marks.ACCUMULATORS, marks.PAIR),
        *(marks.LOAD_AHEAD, marks.STAGGER),
    ),
    (marks.WORKER, "a helper's loop over threads"): (marks.INTERIOR,),
    (marks.OP, "the outer loop of a nest around one store"): (marks.COPY, marks.STORE),
    (marks.STORE, "the epilogue's outer loop"): (marks.DEFER, marks.BY_WARPGROUP),
    (marks.OVERLAP, "the tiles of a launch that overlaps"): (marks.LATE_RELEASE,),
}


def verify(func: tirx.PrimFunc) -> None:
    for launch in launches.sections(func.body, marks.LAUNCH):
        for loop in ir.find(launch, tirx.For):
            _annotations_are_in_place(loop)
        body = _work_is_divided_first(launch.body)
        known = fragments(body)
        _statements_have_threads(body, known)
        for op in ops.find(body, LoopOp):
            _operation_suits_its_tiles(op, known)
        _shared_tiles_are_staged(body)
        _tensor_memory_has_one_issuer(launch.body)


def _annotations_are_in_place(loop: Loop) -> None:
    for (needed, place), keys in _PLACES.items():
        for key in keys:
            if key in loop.annotations and needed not in loop.annotations:
                raise ScheduleError(
                    f"the annotation {key!r} is on the loop {loop.loop_var.name}, where it would"
                    f" do nothing; it belongs on {place}"
                )


def _work_is_divided_first(launch: Stmt) -> Stmt:
    """Give what one worker does."""
    grid, workers, body = launches.bound_loops(launch)
    if not grid or ir.annotated(body, marks.GRID) or ir.annotated(body, marks.WORKER):
        raise ScheduleError(
            "the loops bound to blocks must be outermost, with those bound to threads right inside"
            " them; reorder within each kind only"
        )
    if not prod(ir.static(loop.extent) or 0 for loop in workers):
        raise ScheduleError("a loop bound to threads needs a fixed extent; split it first")
    if len({mma.form.family for mma in ops.mmas(body)}) > 1:
        raise ScheduleError("one kernel can't mix mma, wgmma and tcgen05")
    return body


def _statements_have_threads(body: Stmt, known: dict[Buffer, Fragments]) -> None:
    """Refuse what each thread of a warp would repeat, and what the CTA's threads would race on."""
    is_one_thread = not ops.mmas(body)

    def is_understood(op: LoopOp) -> Stmt | None:
        if ir.is_shared(op.dst.buffer):
            return ir.seq() if op.engine else None
        return ir.seq() if ops.touches(op.stmt) & known.keys() else None

    for stmt in ir.find(
        ops.rewrite(body, LoopOp, is_understood), (tirx.BufferStore, tirx.Evaluate)
    ):
        if isinstance(stmt, tirx.BufferStore):
            is_legal = is_one_thread and not ir.is_shared(stmt.buffer)
        else:
            is_call = ptx.decode(stmt.value) is not None and not ops.reads(stmt) & known.keys()
            is_legal = is_one_thread or is_call or ir.is_empty(stmt) or bool(ops.read(stmt))
        if not is_legal:
            raise ScheduleError(
                f"can't tell which threads should run {ir.quote(stmt)}: it is not a staged copy, a"
                " multiplication or elementwise on a worker's registers; move it out of the kernel"
            )


def _operation_suits_its_tiles(op: LoopOp, known: dict[Buffer, Fragments]) -> None:
    if op.engine is not None:
        if op.engine not in ENGINES:
            raise ScheduleError(f"{op.engine!r} is no engine; use one of {', '.join(ENGINES)}")
        writes_shared = ENGINES[op.engine].writes_shared
        if not (ir.is_shared(op.dst.buffer) if writes_shared else op.dst.buffer in known):
            target = "shared memory" if writes_shared else "an Mma's operand in registers"
            raise ScheduleError(f"{op.engine} copies to {target}, unlike {ir.quote(op.stmt)}")
        if op.engine == marks.LDMATRIX and any(x.scope() == "global" for x in ops.reads(op.stmt)):
            raise ScheduleError(f"ldmatrix reads staged tiles, unlike {ir.quote(op.stmt)}")
    if marks.STORE in op.stmt.annotations and op.dst.buffer.scope() != "global":
        raise ScheduleError(f"{ir.quote(op.stmt)} is no epilogue: it doesn't write global memory")
    if ops.touches(op.stmt) & known.keys():
        Distributed.of(op, known)


def _shared_tiles_are_staged(body: Stmt) -> None:
    found = pipelines(body)
    for pipeline in found:
        _pipeline_fills_then_reads(pipeline)
        rest = ir.swap(body, pipeline.loop, ir.seq())
        if strays := ops.touches(rest) & set(pipeline.tiles):
            raise ScheduleError(
                f"{strays.pop().name} is staged in the loop {pipeline.loop.loop_var.name} and used"
                " outside it, where its stage may have been refilled"
            )
    staged = {tile for pipeline in found for tile in pipeline.tiles}
    for buffer in ops.touches(body) - staged:
        if ir.is_shared(buffer):
            raise ScheduleError(
                f"{buffer.name} is in shared memory, but no mainloop stages it; all staged copies"
                " must lie directly in the loop over K tiles"
            )


def _pipeline_fills_then_reads(pipeline: Pipeline) -> None:
    name = pipeline.loop.loop_var.name
    if len(ir.annotated(pipeline.loop, marks.STAGES)) > 1:
        raise ScheduleError(f"the pipelined loop {name} has another inside it")
    fill, consume, _ = pipeline.parts()
    direct = [stmt for stmt in fill if isinstance(ops.read(stmt), LoopOp)]
    if not fill or len(direct) != len(fill):
        raise ScheduleError(f"all staged copies must lie directly in the loop over K tiles, {name}")
    for tile in pipeline.tiles:
        own = [op for op in pipeline.producers if op.dst.buffer.same_as(tile)]
        counts = (prod(int(loop.extent) for loop in op.loops) for op in own)
        # TMA's barrier expects the whole tile's bytes.
        if own[0].engine == marks.TMA and sum(counts) != prod(ir.static_shape(tile)):
            raise ScheduleError(f"{ir.quote(own[0].stmt)} must fill each element of its tile once")
    # A producer runs ahead of the consumers, and perhaps in another warp.
    for buffer in ops.reads(fill):
        if buffer.scope() != "global" or buffer in ops.writes(pipeline.loop):
            raise ScheduleError(
                f"a staged copy reads {buffer.name}, which this kernel computes; copies run ahead,"
                " so they may read only global memory that an earlier launch wrote"
            )
    if pipeline.in_flight and not any(mma.form.is_async for mma in ops.mmas(consume)):
        raise ScheduleError(
            "only wgmma and tcgen05 run on while their threads go ahead; use in_flight=0"
        )
    if not 0 <= pipeline.in_flight < pipeline.stages:
        raise ScheduleError(
            f"the loop {name} has {pipeline.stages} stages and {pipeline.in_flight} steps in"
            " flight; it needs more stages than that"
        )


def _tensor_memory_has_one_issuer(launch: Stmt) -> None:
    if not tensor_memory.mmas(launch):
        if ir.annotated(launch, marks.ACCUMULATORS) or ir.annotated(launch, marks.PAIR):
            raise ScheduleError('buffer_accumulator and pair_ctas need tensorize(mm, "tcgen05")')
        return
    workers = prod(int(loop.extent) for loop in launches.bound_loops(launch)[1])
    if workers * launches.consumer_sets(launch) > 1:
        raise ScheduleError(
            "one thread issues tcgen05 for the whole tile, and one warpgroup stores it; use"
            " workers=(1, 1), and buffer_accumulator in place of ping_pong"
        )
    if any(pipeline.completion != Completion.MBARRIER for pipeline in pipelines(launch)):
        raise ScheduleError('tcgen05 frees a stage through an mbarrier; stage with copy="tma"')
    if any(loop.annotations[marks.DEFER] for loop in ir.annotated(launch, marks.DEFER)):
        raise ScheduleError("with tcgen05 no store is deferred; call buffer_accumulator instead")
