"""A recipe's defaults are for 16-bit operands. Knobs left unset follow the types and the form."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from math import lcm
from typing import Any

import intrinsics
from intrinsics import Form
from intrinsics.archs import SM_90A
from intrinsics.descriptors import LINES

from .. import ir
from ..cost import ROW_BYTES, STAGING_BYTES
from ..errors import ScheduleError
from ..marks import CP_ASYNC
from ..transforms.matmul import Matmul
from ..transforms.tensorizing import computing, promotes
from .knobs import Knobs

WGMMA_MOST_COLUMNS = 256


def form_asked(family: str, knobs: Knobs) -> str | Form:
    try:
        return intrinsics.lookup(knobs.form, knobs.a_source) if knobs.form else family
    except ValueError as error:
        raise ScheduleError(f"form: {error}") from None


def fitted(family: str, knobs: Knobs, given: Collection[str], mm: Matmul) -> Knobs:
    def unless_given(**changes: Any) -> Knobs:
        return replace(knobs, **{name: new for name, new in changes.items() if name not in given})

    if family == "simt":
        # With no tensor cores to move on to, wide types get the pipeline that the next rungs add.
        wide = ir.itemsize(mm.a) >= 4
        piped = wide and "tile" not in given and "copy" not in given
        # The registers hold only half as many results beside a winning k, or a 64-bit term.
        is_crowded = mm.search is not None or (ir.itemsize(mm.a) == 8 and not mm.is_sum)
        tile = (knobs.tile[0], knobs.tile[1] // (1 + is_crowded), ROW_BYTES // ir.itemsize(mm.a))
        return unless_given(tile=tile, copy=CP_ASYNC, stages=2, raster=8) if piped else knobs
    asked = form_asked(family, knobs)
    forms = [form for form, _ in computing(mm, asked)]
    if not forms:
        return knobs
    form, depth = forms[0], ROW_BYTES // ir.itemsize(mm.a)
    if family == "mma":
        # fp64 sums take twice the registers, and two such blocks hide each other's barriers.
        rows, columns = knobs.tile[0], knobs.tile[1] // (1 + (form.d.bits == 64))
        # A block that stays needn't look for its group from the first one on each time.
        return unless_given(tile=(rows, columns, depth), persist=mm.has_groups)

    rows, columns = knobs.tile[:2]
    if promotes(mm, form):  # the partial sums need registers too, so they come in two halves
        rows, columns = columns, rows
    elif form.d.bits == 16:
        rows *= 2
    if knobs.ping_pong:  # each team holds a whole tile
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    if isinstance(asked, Form):
        width = asked.shape[1]
        # If it can, the tile's columns are such that two blocks can share its rows of B.
        steps = [step for step in (lcm(width, 2 * LINES), width) if step <= columns]
        rows, columns = (rows, columns // steps[0] * steps[0]) if steps else (columns, width)
    knobs = unless_given(tile=(rows, columns, depth))
    rows, columns, depth = knobs.tile
    stage = (rows + columns) * depth * ir.itemsize(mm.a)
    waits = promotes(mm, form) or knobs.a_source == "reg"
    shares_a = (rows > columns or columns % (2 * LINES)) and "tile" not in given
    cluster = knobs.cluster[::-1] if shares_a else knobs.cluster
    return unless_given(
        stages=max(2, min(knobs.stages, (SM_90A.shared_bytes - STAGING_BYTES) // max(stage, 1))),
        in_flight=0 if waits else knobs.in_flight,
        # Neighbours along M may be in different groups, and sharing A measured slower.
        cluster=(1, 1) if mm.has_groups and not mm.masks else cluster,
    )


def needs_repacking(family: str, knobs: Knobs, mm: Matmul) -> bool:
    """ldmatrix and wgmma transpose only 16-bit items, and wgmma only whole swizzled panels."""
    asked = form_asked(family, knobs)
    narrow = isinstance(asked, Form) and asked.warpgroup and asked.shape[1] * 2 % ROW_BYTES
    return ir.itemsize(mm.a) in (1, 4) or bool(narrow)
