"""How operands reach shared memory, and how the result leaves."""

from __future__ import annotations

from intrinsics.descriptors import SWIZZLES
from intrinsics.tensor_intrins import SHARED

from .. import ir, marks
from ..errors import ScheduleError
from ..ir.nests import copied
from .decodes import compute_in_registers, decoded_side
from .matmul import Block, Matmul, choice, count, inline, verb

MAX_STAGES = 32
# A chained product's steps are long, since each takes all of its K.
CHAINED_STAGES = 2


@verb
def stage(mm: Matmul, copy: str = marks.THREADS, swizzle: int = 0) -> None:
    """Copy each step's tiles of A and B to shared memory, by "threads", "cp.async" or "tma".

    `swizzle` permutes each run of so many bytes so that a column falls in different banks. A tile
    whose rows don't divide into such runs gets the widest swizzle that does.
    """
    mm.once("stage")
    choice("copy", copy, marks.ENGINES)
    choice("swizzle", swizzle, SWIZZLES)
    for each in mm.scheduled:
        each.note(each.step, marks.STAGES, 1)
        operands = dict(zip("ab", each.operands(), strict=True))
        each.copies = [
            _staged(each, operands[side], getattr(each, side), copy, swizzle)
            for side in each.staged_sides
        ]
        if side := each.decode and decoded_side(each):
            is_padded = not operands[side].source.same_as(each.decoded)
            compute_in_registers(each, each.copies["ab".index(side)], is_padded)
        for load, spread in zip(each.scale_loads(), each.scales, strict=True):
            engine = copy if spread.is_blocked else marks.THREADS
            block = _staged(each, load, spread.source, engine, 0)
            if spread.is_float32:
                is_padded = not load.source.same_as(spread.block.body.buffer)
                compute_in_registers(each, block, is_padded)


def _staged(mm: Matmul, operand: ir.Expr, origin: ir.Buffer, copy: str, swizzle: int) -> Block:
    """Copy what the product's load `operand` reads, straight from the buffer `origin`."""
    sch = mm.sch
    choices = ir.find(sch.get(mm.block).body.value, ir.Call)
    if any(ir.same(copied(choice), operand) for choice in choices):
        raise ScheduleError(
            f"can't stage {origin.name} in whole tiles, since its padding has been inlined into"
            " the product; leave that block to stage"
        )
    block = sch.cache_read(mm.block, mm.read_index(operand.source), SHARED, [mm.block])
    sch.compute_at(block, mm.step, preserve_unit_loops=True)
    while not ir.uses(sch.get(block).body.value, origin):
        # The padding, and then the mask or the scales' spreading.
        (source,) = {read.source for read in sch.get(block).reads}
        writers = (p for p in sch.get_producers(block) if ir.stores(sch.get(p), source))
        if (writer := next(writers, None)) is None:
            raise ScheduleError(
                f"can't stage {origin.name}: the product no longer reads it as `tile` left it;"
                " stage before a primitive that moves or inlines the product"
            )
        inline(sch, writer)
    rows = sch.get_loops(block)[-2]
    mm.note(rows, marks.COPY, copy)
    mm.note(rows, marks.SWIZZLE, swizzle)
    return block


@verb
def pipeline(mm: Matmul, stages: int, in_flight: int = 0) -> None:
    """Keep `stages` copies of each staged tile, so that the copies can run ahead.

    With `in_flight`, that many steps' wgmmas may still be running when the next step's start.
    A chained product gets two stages at most, unless this is called on its own handle.
    """
    stages = count("stages", stages, MAX_STAGES)
    in_flight = count("in_flight", in_flight, MAX_STAGES, least=0)
    if in_flight >= stages:
        raise ScheduleError(
            f"with {in_flight} steps in flight, {stages} stages leave none to copy into;"
            f" use at least {in_flight + 1}"
        )
    _need_copies(mm)
    for each in mm.scheduled:
        follows = each.is_chained and each is not mm
        each.note(each.step, marks.STAGES, min(stages, CHAINED_STAGES) if follows else stages)
        each.note(each.step, marks.IN_FLIGHT, 0 if follows else in_flight)


@verb
def load_ahead(mm: Matmul) -> None:
    """Load a step's first fragments among the last mmas of the step before."""
    _need_copies(mm)
    mm.note(mm.step, marks.LOAD_AHEAD, 1)


@verb
def specialize_warps(mm: Matmul) -> None:
    """Give the TMA copies a producer warp, and tcgen05's Mmas a warp that issues them."""
    _need_copies(mm)
    for each in mm.scheduled:
        each.note(each.step, marks.SPECIALIZE, 1)


@verb
def ping_pong(mm: Matmul) -> None:
    """Add a producer, and a second set of consumers that takes a persistent CTA's odd tiles."""
    specialize_warps(mm)
    mm.note(mm.step, marks.PING_PONG, 1)


@verb
def stagger(mm: Matmul) -> None:
    """Let the warpgroups take their last steps in turn, so that one stores as the next sums."""
    _need_copies(mm)
    mm.note(mm.step, marks.STAGGER, 1)


@verb
def buffer_accumulator(mm: Matmul, stages: int = 2) -> None:
    """Keep several tcgen05 accumulators, so that a persistent CTA stores one and fills another."""
    _need_copies(mm)
    mm.note(mm.step, marks.ACCUMULATORS, count("stages", stages, MAX_STAGES))


@verb
def store(
    mm: Matmul, copy: str = marks.TMA, defer: bool = False, by_warpgroup: bool = False
) -> None:
    """Write the result straight from registers ("threads"), or through shared memory by "tma".

    "auto" is TMA where it can take the tile and shared memory has room, and else threads. With
    `defer`, a persistent block keeps a finished tile in registers and stores it piece by piece
    under the next tile's multiplications. With `by_warpgroup`, four warps stage a transposed tile
    together, so that TMA writes 128 bytes of each of the result's rows and not 32.
    """
    choice("copy", copy, (*marks.STORES, marks.AUTO))
    if defer and copy == marks.THREADS:
        raise ScheduleError('only a store with copy="tma" can be deferred')
    if by_warpgroup and copy == marks.THREADS:
        raise ScheduleError('by_warpgroup needs a store with copy="tma" or "auto"')
    rows = mm.sch.get_loops(mm.epilogue)[-2]
    if mm.sch.get(rows).thread_binding is not None:
        raise ScheduleError(
            f"{ir.quote(mm.sch.get(rows))} needs a loop for rows and one for columns"
        )
    mm.note(rows, marks.STORE, copy)
    mm.note(rows, marks.DEFER, int(bool(defer)))
    mm.note(rows, marks.BY_WARPGROUP, 1 if by_warpgroup else None)


def _need_copies(mm: Matmul) -> None:
    if "copies" not in vars(mm):
        raise ScheduleError("nothing is copied to shared memory yet; call stage first")
