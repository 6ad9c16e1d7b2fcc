"""Launches of their own, for the blocks that prepare what a matmul or its epilogue reads."""

from __future__ import annotations

from collections import Counter

import tvm
from tvm import s_tir, tirx

from intrinsics.copies import CopyAsync
from intrinsics.tensor_intrins import REGISTERS

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import epilogues
from ..ir.solver import keeping_interrupts
from .matmul import Block, Loop, Matmul, innermost, read_index, verb

VECTOR_BYTES = 16
WARP_LANES, WARPS = 32, 8
# At an array's edge each element takes a register, and 16 x 16 of them would spill.
MOST_ROWS = 8


@verb
def repack(mm: Matmul, k_major: bool = True) -> None:
    """Transpose into workspace each operand that is stored the other way. Apply it before `tile`.

    Tensor cores want K-major operands, but for 16-bit types. Plain multiply-adds are fastest with
    the others, since a vector load then serves a single k.
    """
    mm.once("tile")
    for each in mm.scheduled:
        for side in each.staged_sides:
            k = mm.sch.get(each.block).iter_vars[-1].var
            is_k_major = each.operands()["ab".index(side)].indices[-1].same_as(k)
            if is_k_major != k_major and side not in each.masks:
                through_workspace(each, side, transposed=True)


@verb
def swap_operands(mm: Matmul) -> None:
    """Compute the transpose, B^T A^T, and store it turned back. Apply it before `tile`.

    An instruction has at least 64 rows but as few as 8 columns, which suits a small M.
    """
    mm.once("tile")
    if reason := why_no_swap(mm):
        raise ScheduleError(reason)
    sch, rank = mm.sch, len(mm.sch.get(mm.block).iter_vars) - 1
    for each in mm.products:
        mm.products[0].elementwise.insert(0, sch.cache_write(each.block, 0, "global"))
        sch.transform_layout(
            each.block, ("write", 0), transposing(rank), assume_injective_transform=True
        )
        sch.reorder_block_iter_var(each.block, [*range(rank - 2), rank - 1, rank - 2, rank])
        (m, n, k), each.a, each.b = each.extents, each.b, each.a
        each.extents = n, m, k


def why_no_swap(mm: Matmul) -> str | None:
    func = mm.sch.mod[mm.sch.func_working_on]
    if mm.has_groups or mm.search is not None:
        return "the operands of a grouped product or of a search can't be swapped"
    if mm.products[0].chained or mm.scales:
        return "the operands can't be swapped with a chained product or block scales"
    if epilogues.columns(func) or epilogues.reductions(func):
        return "the operands can't be swapped if the epilogue isn't elementwise"
    return None


def transposing(rank: int) -> tirx.IndexMap:
    return tirx.IndexMap.from_func(
        lambda *at: [*at[:-2], at[-1], at[-2]], rank, index_dtype="int32"
    )


def through_workspace(mm: Matmul, side: str, transposed: bool = False) -> None:
    """Read operand "a" or "b" from a copy, which a helper makes for every product that uses it."""
    sch, reader, operand = mm.sch, mm.masks.get(side, mm.block), getattr(mm, side)
    uses = [(x, own) for x in mm.products for own in "ab" if getattr(x, own).same_as(operand)]
    readers = [each.masks.get(own, each.block) for each, own in uses]
    copy = sch.cache_read(reader, read_index(sch, reader, operand), "global", readers)
    if transposed:
        swapped = transposing(len(operand.shape))
        sch.transform_layout(copy, ("write", 0), swapped, assume_injective_transform=True)
    mm.helpers.append(copy)
    for each, own in uses:
        setattr(each, own, sch.get(copy).body.buffer)


def reads_in_place(mm: Matmul) -> bool:
    """What isn't a sum is slow enough for its operands to be copied an element at a time."""
    return not mm.is_sum and ir.itemsize(mm.a) in CopyAsync.SIZES


def launch(sch: s_tir.Schedule, block: Block) -> None:
    arrange = _launch_elementwise if sch.get(block).init is None else _launch_sum
    keeping_interrupts(lambda: arrange(sch, block))


def _launch_elementwise(sch: s_tir.Schedule, block: Block) -> None:
    """Each thread writes 16 bytes of a row at a time; to transpose, it takes several rows."""
    node = sch.get(block)
    *outer, column = node.body.indices
    loads = ir.find(node.body.value, ir.Load)
    uses = Counter(load.source for load in loads)
    inputs = {
        load.source: load.indices[-1]
        for load in loads
        if uses[load.source] == 1
        and any(read.source.same_as(load.source) for read in node.reads)
        # Where TVM can't follow an index, registers would have to hold all that it may read.
        and not ir.find(load.indices, (ir.Load, tvm.ir.Call))
    }
    crossing = [source for source, last in inputs.items() if outer and last.same_as(outer[-1])]
    along = [source for source, last in inputs.items() if last.same_as(column)]
    width = vector_length(node.body.buffer)
    height = min(max(map(vector_length, crossing), default=1), MOST_ROWS)

    out = sch.cache_write(block, 0, REGISTERS)
    *batch, rows, columns = _loops_by_axis(sch, out)
    down, across = (2 * WARP_LANES, WARPS // 2) if crossing else (WARPS, WARP_LANES)
    block_row, thread_row, row = sch.split(rows, [None, down, height])
    block_column, thread_column, vector = sch.split(columns, [None, across, width])
    sch.reorder(*batch, block_row, block_column, thread_row, thread_column, row, vector)
    sch.compute_at(block, thread_column, preserve_unit_loops=True)
    for source in crossing + along:
        load = sch.cache_read(block, read_index(sch, block, source), REGISTERS, [block])
        sch.compute_at(load, thread_column, preserve_unit_loops=True)
        _unroll_inside(sch, load, thread_column, vectorize=True)
    _unroll_inside(sch, block, thread_column, vectorize=False)
    _unroll_inside(sch, out, thread_column, vectorize=True)
    _bind(sch, [*batch, block_row, block_column], [thread_row, thread_column])
    sch.annotate(thread_column, marks.INTERIOR, 1)


def _launch_sum(sch: s_tir.Schedule, block: Block) -> None:
    """A warp's lanes each sum a part of a row, and a second launch adds up the parts."""
    _, lane = sch.split(_loops_of(sch, block)[1][0], [None, WARP_LANES])
    parts = sch.rfactor(lane, -1)
    for each, lanes in ((parts, 1), (block, 0)):
        spatial, (along,) = _loops_of(sch, each)
        *batch, rows = spatial[: len(spatial) - lanes]
        block_row, thread_row = sch.split(rows, [None, WARPS if lanes else WARPS * WARP_LANES])
        threads = [thread_row, *spatial[len(spatial) - lanes :]]
        sch.reorder(*batch, block_row, *threads, along)
        # Not compute_at, which would lose the guard on the last, partial turn along the row.
        sch.reverse_compute_at(sch.cache_write(each, 0, REGISTERS), threads[-1])
        _bind(sch, [*batch, block_row], threads)
        sch.decompose_reduction(each, along)


def _loops_of(sch: s_tir.Schedule, block: Block) -> tuple[list[Loop], list[Loop]]:
    """A sum's loops over its result, in the result's order, and those that it sums over."""
    node = sch.get(block)
    loops = {axis.var: innermost(sch, block, n) for n, axis in enumerate(node.iter_vars)}
    spatial = [loops.pop(index) for index in node.body.indices]
    return spatial, list(loops.values())


def _loops_by_axis(sch: s_tir.Schedule, copy: Block) -> list[Loop]:
    """A cache block's loops, which follow its buffer's axes, with loops of one turn before them."""
    loops = sch.get_loops(copy)
    while len(loops) < 2:
        loops = [sch.add_unit_loop(loops[0] if loops else copy), *loops]
    return loops


def vector_length(buffer: ir.Buffer) -> int:
    return max(1, VECTOR_BYTES // ir.itemsize(buffer))


def _unroll_inside(sch: s_tir.Schedule, block: Block, loop: Loop, vectorize: bool) -> None:
    loops = sch.get_loops(block)
    depth = next(n for n, each in enumerate(loops) if sch.get(each).same_as(sch.get(loop)))
    *outer, last = loops[depth + 1 :]
    for each in outer:
        sch.unroll(each)
    (sch.vectorize if vectorize else sch.unroll)(last)


def _bind(sch: s_tir.Schedule, blocks: list[Loop], threads: list[Loop]) -> None:
    if len(blocks) > 3:
        blocks = [sch.fuse(*blocks[:-2]), *blocks[-2:]]
    for kind, loops in (("blockIdx", blocks), ("threadIdx", threads)):
        for axis, loop in zip("xyz", reversed(loops), strict=False):
            sch.bind(loop, f"{kind}.{axis}")
