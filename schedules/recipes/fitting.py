"""A recipe's defaults are for 16-bit operands. Knobs left unset follow the types and the form."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from math import lcm
from typing import Any

import intrinsics
from intrinsics import Form
from intrinsics.archs import SM_90A, SM_100A, Arch
from intrinsics.descriptors import LINES

from .. import ir, resources
from ..cost import ROW_BYTES
from ..errors import ScheduleError
from ..marks import CP_ASYNC, IN_CLUSTER
from ..transforms.decodes import decoded_side, has_sparse_operand
from ..transforms.helpers import why_no_swap
from ..transforms.matmul import Matmul
from ..transforms.plainness import arrays_are_plain, types_are_plain
from ..transforms.staging import CHAINED_STAGES
from ..transforms.tensorizing import computing, has_fast_sums, promotes
from ..transforms.tiling import padded_hidden
from . import contractions
from .knobs import Knobs

WGMMA_MOST_COLUMNS = 256
# One panel of 16-bit results, whose accumulators fit beside the first product's result.
CHAINED_COLUMNS = 64


def form_asked(family: str, knobs: Knobs) -> str | Form:
    try:
        return intrinsics.lookup(knobs.form, knobs.a_source) if knobs.form else family
    except ValueError as error:
        raise ScheduleError(f"form: {error}") from None


def fitted(family: str, knobs: Knobs, given: Collection[str], mm: Matmul) -> Knobs:
    def unless_given(**changes: Any) -> Knobs:
        return replace(knobs, **{name: new for name, new in changes.items() if name not in given})

    if knobs.through == IN_CLUSTER and knobs.split > 1:  # a split seldom makes a second wave
        knobs = unless_given(cluster=(1, 1), persist=knobs.ping_pong)
    if family == "simt":
        knobs = unless_given(**_simt(knobs, given, mm))
        return unless_given(**_simt_chained(mm)) if mm.chained else knobs
    asked = form_asked(family, knobs)
    if family != "tcgen05" and has_sparse_operand(mm):
        return unless_given(**_sparse(family, knobs, given, mm))
    forms = [form for form, _ in computing(mm, asked)]
    if not forms:
        return knobs
    if family == "mma":
        return unless_given(**_mma(knobs, forms[0], mm))
    if family == "tcgen05":
        rows, columns, depth = knobs.tile[0], knobs.tile[1], ROW_BYTES // ir.itemsize(mm.a)
        # Block scales take tensor memory too, so there is no room for two such wide accumulators.
        halves = 2 if mm.scales and knobs.accumulators > 1 else 1
        knobs = unless_given(tile=(rows, columns // _accumulators(mm) // halves, depth))
        knobs = unless_given(pair=knobs.pair and knobs.cluster == (1, 1))
        return unless_given(stages=_tcgen05_stages(knobs, mm))
    if decoded_side(mm) == "b" and not why_no_swap(mm):
        knobs = unless_given(swap=True)
    if decodes_in_wgmma(knobs, mm):
        # A cluster of the recipe's shape may have to share tiles that are too small to divide.
        knobs = unless_given(cluster=(1, 1))
    knobs = unless_given(tile=_wgmma_tile(knobs, asked, forms[0], mm))
    knobs = unless_given(**contractions.adjusted(mm, knobs))
    return unless_given(**_wgmma_pipeline(knobs, given, forms[0], mm))


def decodes_in_wgmma(knobs: Knobs, mm: Matmul) -> bool:
    """Whether a decoded operand will be wgmma's A, and may come from registers."""
    can_be_a = knobs.a_source != "smem" or has_sparse_operand(mm)
    return decoded_side(mm) == "ab"[knobs.swap] and can_be_a


def _sparse(family: str, knobs: Knobs, given: Collection[str], mm: Matmul) -> dict[str, Any]:
    """A stage has half of the sparse operand's entries, and a bit of metadata for each."""
    depth = ROW_BYTES // ir.itemsize(mm.a)
    if family == "mma":
        return {"tile": (128, 128, depth)}
    # Partial sums need registers too. A narrower tile would wait for shared memory.
    is_promoted = "float8" in str(mm.a.dtype) and not has_fast_sums(mm)
    tile = knobs.tile if "tile" in given else (128, 192 if is_promoted else 256, depth)
    most = 6 if is_promoted else knobs.stages
    rows, columns, depth = tile
    stage = depth * ((rows // 2 + columns) * ir.itemsize(mm.a)) + rows * depth // 8
    return {
        "tile": tile,
        "swap": decoded_side(mm) == "b",
        "stages": max(2, min(most, resources.stages_that_fit(SM_90A, stage, 0))),
        "in_flight": 0 if knobs.a_source == "reg" else knobs.in_flight,
        "cluster": (1, 1) if "tile" in given else knobs.cluster,
    }


def _accumulators(mm: Matmul) -> int:
    """How many a worker holds at once, rounded up to a power of two."""
    return 1 << (len(mm.products) - bool(mm.chained) - 1).bit_length()


def _simt(knobs: Knobs, given: Collection[str], mm: Matmul) -> dict[str, Any]:
    rows, columns, depth = knobs.tile
    columns //= _accumulators(mm)
    if ir.itemsize(mm.a) < 4 or "tile" in given or "copy" in given:
        return {"tile": (rows, columns, depth)}
    # The registers hold only half as many results beside a winning k, or a 64-bit term.
    is_crowded = mm.search is not None or (ir.itemsize(mm.a) == 8 and not mm.is_sum)
    tile = (rows, columns // (1 + is_crowded), ROW_BYTES // ir.itemsize(mm.a))
    # With no tensor cores to move on to, wide types get the pipeline that the next rungs add.
    return {"tile": tile, "copy": CP_ASYNC, "stages": 2, "raster": 8}


def _simt_chained(mm: Matmul) -> dict[str, Any]:
    """Each thread takes one row."""
    return {"tile": (128, 8, 32 // ir.itemsize(mm.a)), "threads": (128, 1)}


def _mma(knobs: Knobs, form: Form, mm: Matmul) -> dict[str, Any]:
    depth = ROW_BYTES // ir.itemsize(mm.a)
    if mm.scales and not mm.scale_block:  # they take the room of sm_120a's third stage
        return {"tile": (128, 128, depth), "stages": min(knobs.stages, 2)}
    if mm.chained:  # a warp has registers for 16 whole rows
        return {"tile": (128, 32, depth // 2), "warps": (8, 1)}
    if not contractions.holds_neighbours(mm, knobs.tile[1] // knobs.warps[1]):
        return {"tile": (128, 128, depth), "warps": (4, 1)}
    # fp64 accumulators take twice the registers, and two such CTAs hide each other's barriers.
    columns = knobs.tile[1] // (1 + (form.d.bits == 64)) // _accumulators(mm)
    # A CTA that stays needn't look for its group from the first one on each time.
    return {"tile": (knobs.tile[0], columns, depth), "persist": mm.has_groups}


def largest_mma(knobs: Knobs, mm: Matmul, arch: Arch | None) -> Knobs:
    """Eight warps that load their fragments ahead, which leaves registers only for a plain sum."""
    is_plain = len(mm.products) == 1 and types_are_plain(mm) and arrays_are_plain(mm)
    if not is_plain or ir.itemsize(mm.a) != 2:
        return knobs
    # Code for sm_80 also runs on later GPUs, which may have less shared memory.
    room = arch.shared_bytes if arch and arch.is_specific else 0
    is_roomy = room >= 3 * (128 + 256) * ROW_BYTES
    depth, stages = (64, 3) if is_roomy else (32, 4)
    return replace(knobs, tile=(128, 256, depth), warps=(2, 4), stages=stages, load_ahead=True)


def _tcgen05_stages(knobs: Knobs, mm: Matmul) -> int:
    rows, columns, depth = knobs.tile
    stage = _stage_bytes(mm.products, rows, columns // (1 + knobs.pair), depth)
    stage += sum(x * depth // spread.per for x, spread in zip(knobs.tile, mm.scales, strict=False))
    fitting = resources.stages_that_fit(SM_100A, stage, resources.STAGING_PER_WARPGROUP)
    return max(2, min(knobs.stages, int(fitting)))


def _stage_bytes(products: list[Matmul], rows: int, columns: int, depth: int) -> int:
    tiles = {(x.a, rows) for x in products} | {(x.b, columns) for x in products}
    return max(1, sum(lines * depth * ir.itemsize(buffer) for buffer, lines in tiles))


def _wgmma_tile(knobs: Knobs, asked: str | Form, form: Form, mm: Matmul) -> tuple[int, int, int]:
    (rows, columns, _), depth = knobs.tile, ROW_BYTES // ir.itemsize(mm.a)
    if mm.chained:
        return rows, CHAINED_COLUMNS, depth
    if promotes(mm, form):  # the partial sums need registers too, so they come in two halves
        rows, columns = columns, rows
        # A step of 32-bit entries would otherwise be too short to hide its promotion.
        depth *= 2 if ir.itemsize(mm.a) == 4 else 1
    elif form.d.bits == 16:
        rows *= 2
    columns //= _accumulators(mm)
    if knobs.ping_pong:  # each set of consumers holds a whole tile
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    rows, columns = contractions.least_padded(mm, rows, columns, depth)
    if isinstance(asked, Form):
        width = asked.shape[1]
        # If it can, the tile's columns are such that two CTAs can share its rows of B.
        steps = [step for step in (lcm(width, 2 * LINES), width) if step <= columns]
        rows, columns = (rows, columns // steps[0] * steps[0]) if steps else (columns, width)
    return rows, columns, depth


def _wgmma_pipeline(knobs: Knobs, given: Collection[str], form: Form, mm: Matmul) -> dict[str, Any]:
    rows, columns, depth = knobs.tile
    beside = 2 * resources.STAGING_PER_WARPGROUP
    if mm.chained:
        # Its store has one piece to a step, and so one slot.
        steps = CHAINED_STAGES * columns * padded_hidden(mm) * ir.itemsize(mm.chained.b)
        columns, beside = padded_hidden(mm), beside // 2 + steps
    own = [each for each in mm.products if not each.is_chained]
    if knobs.through == IN_CLUSTER:
        beside += resources.inbox_bytes(rows, columns * len(own), knobs.split)
    fitting = resources.stages_that_fit(SM_90A, _stage_bytes(own, rows, columns, depth), beside)
    waits = promotes(mm, form) or knobs.a_source == "reg"
    shares_a = (rows > columns * len(own) or columns % (2 * LINES)) and "tile" not in given
    cluster = knobs.cluster[::-1] if shares_a and not mm.chained else knobs.cluster
    return {
        "stages": max(2, min(knobs.stages, fitting)),
        "in_flight": 0 if waits else knobs.in_flight,
        # Neighbours along M may be in different groups, and sharing A measured slower.
        "cluster": (1, 1) if mm.has_groups and not mm.masks else cluster,
    }


def needs_repacking(family: str, knobs: Knobs, mm: Matmul) -> bool:
    """ldmatrix and wgmma transpose only 16-bit items, and wgmma only whole swizzled panels."""
    asked = form_asked(family, knobs)
    narrow = isinstance(asked, Form) and asked.warpgroup and asked.shape[1] * 2 % ROW_BYTES
    return ir.itemsize(mm.a) in (1, 4) or bool(narrow)
