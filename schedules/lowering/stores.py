"""The epilogue: each thread finishes the sums that it holds, and they go to global memory."""

from __future__ import annotations

from tvm import tirx

from intrinsics import dtypes
from intrinsics.copies import PackPair

from .. import ir, marks
from ..errors import ScheduleError
from ..ir import Buffer, Expr, Stmt
from . import launches
from .fragments import Elementwise, fragments
from .nests import Nest, only_bounds
from .workspace import may_be_unaligned, require_aligned

PACKED_TYPES = ("float16", "bfloat16")


def packed_pair(work: Elementwise, value: Expr, thread: Expr, pair: Expr) -> Expr:
    """A 16-bit value at two neighbouring elements of a thread, as one register."""
    dtype = dtypes.parse(str(work.nest.store.buffer.dtype))
    rounds_f32 = isinstance(value, tirx.Cast) and str(value.value.ty.dtype) == "float32"
    wide = value.value if rounds_f32 else value.astype("float32")
    return PackPair(dtype)(*(work.at(wide, thread, pair * 2 + half) for half in (0, 1)))


def output_origin(work: Elementwise) -> Expr | None:
    """Where the nest's tile starts, if it is untransposed and only the edges clip it."""
    element = ir.element(work.nest.store)
    clipped = only_bounds(work.nest.guards, element)
    return work.nest.origin(element, work.row, work.column) if clipped else None


def store_pairs(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """A thread's sums come in neighbouring pairs, which one access can store."""
    aligned: list[Buffer] = []

    def in_launch(launch: Stmt) -> Stmt:
        held, thread = fragments(launch), launches.thread_index(launch)
        for nest in outputs(launch) if held else []:
            work = Elementwise.read(nest, held)
            output = work.nest.store.buffer
            # With aligned rows and no gaps between them, a row holds whole pairs.
            whole_pairs = not output.strides and not may_be_unaligned(func, output)
            pairable = str(output.dtype) in (*PACKED_TYPES, "float32", "int32")
            if whole_pairs and pairable and output_origin(work) is not None:
                aligned.append(output)
                launch = ir.swap(launch, nest, _pairs(work, thread))
        if not held and ir.find(launch, tirx.For, wants_tma):
            raise ScheduleError(
                "a TMA store takes its tile from tensor cores; call tensorize first"
            )
        return launch

    lowered = launches.rewrite_launches(func, in_launch)
    return require_aligned(lowered, aligned)


def wants_tma(loop: Stmt) -> bool:
    return bool(loop.annotations.get(marks.STORE) == marks.TMA)


def outputs(launch: Stmt) -> list[Stmt]:
    """The loop nests that do nothing but store to global memory."""

    def is_output(loop: Stmt) -> bool:
        nest = Nest.read(loop)
        return nest is not None and len(nest.loops) == 2 and nest.store.buffer.scope() == "global"

    return ir.find(launch, tirx.For, is_output)


def _pairs(work: Elementwise, thread: Expr) -> Stmt:
    store = work.nest.store
    dtype = str(store.buffer.dtype)

    def write(pair: Expr) -> Stmt:
        if dtype in PACKED_TYPES:
            both = tirx.reinterpret(f"{dtype}x2", packed_pair(work, store.value, thread, pair))
        else:
            both = tirx.Shuffle(
                [work.at(store.value, thread, pair * 2 + n) for n in (0, 1)], [0, 1]
            )
        *leading, column = work.at(ir.element(store), thread, pair * 2).indices
        guard = None if work.nest.guard is None else work.at(work.nest.guard, thread, pair * 2)
        return ir.when(
            guard, tirx.BufferStore(store.buffer, both, [*leading, tirx.Ramp(column, 1, 2)])
        )

    return ir.unrolled("pair", work.held.elements // 2, write)
