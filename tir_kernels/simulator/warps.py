"""What the lanes of a warp do together: meeting, shuffles, votes, ldmatrix and stmatrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from intrinsics.archs import WARP, WARPGROUP

from . import accesses
from .findings import Kind
from .lanes import WHOLE_WARP, Array, Lanes, Value, lanes_of
from .machine import Strand, Wait

ALL_LANES = np.uint32(WHOLE_WARP)
_ROW_BYTES = 16
_ROWS = 8


def _absent(s: Strand, lanes: Lanes, mask: int) -> int:
    """The lanes that `mask` names in the warp of `lanes`, that are alive but not in the strand."""
    named = mask % (1 << WARP) << lanes.first // WARP * WARP
    return named & s.group.live.bits & ~s.lanes.bits


def meet(s: Strand, mask: Value) -> Wait | None:
    """Hold lanes here until the others that `mask` names have come; None names the warpgroup."""
    group = s.group
    for other in [other for other in group.strands if other is not s and other.next == s.next]:
        s.absorb(other)
    live = group.live
    if s.lanes.bits == live.bits:
        return None
    stuck = s.lanes if mask is None else s.lanes.none
    for warp in s.lanes.warps if mask is not None else ():
        for lanes, (named,) in warp.partition(mask):
            if _absent(s, lanes, named):
                stuck |= lanes
    if not stuck:
        return None
    whole = "warpgroup" if mask is None else "warp"
    return Wait(
        stuck,
        lambda: group.live.bits != live.bits,
        lambda: f"the rest of the {whole}, to run an instruction together",
    )


def require_warps(s: Strand, what: str) -> None:
    for warp in s.lanes.warps:
        if warp.count < WARP:
            text = f"runs {what} with only {warp.count} lanes; it takes the whole warp"
            raise s.fault(Kind.DIVERGENCE, text, s.thread(warp))


def require_warpgroup(s: Strand, what: str) -> None:
    if s.lanes.count < WARPGROUP:
        text = f"runs {what} with only {s.lanes.count} threads; it takes a whole warpgroup"
        raise s.fault(Kind.DIVERGENCE, text)


def uniform(s: Strand, value: Value, what: str) -> int:
    (_, (first,)), *others = s.lanes.partition(value)
    if others:
        lanes, (other,) = others[0]
        text = f"gives {other:#x} as {what} where others give {first:#x}; they have to agree"
        raise s.fault(Kind.DIVERGENCE, text, s.thread(lanes))
    return first


def lane_numbers(s: Strand) -> Array:
    return s.group.numbers % WARP


def _require_named(s: Strand, mask: Value) -> None:
    left_out = s.lanes.where(mask.astype(np.int64) >> lane_numbers(s) & 1 == 0)
    if left_out:
        text = "runs a warp-wide instruction whose mask leaves it out"
        raise s.fault(Kind.DIVERGENCE, text, s.thread(left_out))


def shuffle(
    s: Strand, mask: Value, value: Value, other: Value, limits: Value, *, mode: str
) -> tuple[Value, Value]:
    """shfl.sync, with PTX's packed `limits`: each lane's result, and whether it had a source."""
    _require_named(s, mask)
    lane = lane_numbers(s)
    other, limits = other.astype(np.int32) % WARP, limits.astype(np.int32)
    segment = limits >> 8 & WARP - 1
    last = lane & segment | limits & WARP - 1 & ~segment
    source = {
        "up": lane - other,
        "down": lane + other,
        "bfly": lane ^ other,
        "idx": lane & segment | other & ~segment,
    }[mode]
    found = source >= last if mode == "up" else source <= last
    if value.ndim and value.shape[-1] > 1:
        value = value[..., np.arange(s.lanes.width) + np.where(found, source - lane, 0)]
    return value, found


def reduce(s: Strand, mask: Value, value: Value, *, combine: Callable[[Array], Value]) -> Value:
    """`combine` of the values in each set of lanes that name each other."""
    _require_named(s, mask)
    result = np.zeros(s.lanes.width, value.dtype)
    for warp in s.lanes.warps:
        for lanes, _ in warp.partition(mask):
            result[lanes.index] = combine(lanes.pick(value))
    return result


def ballot(s: Strand, mask: Value, vote: Value) -> Value:
    bits = (vote != 0).astype(np.uint32) << lane_numbers(s).astype(np.uint32)
    return reduce(s, mask, bits, combine=np.bitwise_or.reduce)


def active_mask(s: Strand) -> Value:
    return np.packbits(s.lanes.mask, bitorder="little").view(np.uint32).repeat(WARP)


def elect(s: Strand, mask: Value) -> tuple[Value, Value]:
    """The lowest lane, and whether each lane is it."""
    leader = reduce(s, mask, lane_numbers(s), combine=np.min)
    return leader, leader == lane_numbers(s)


def _row_givers(s: Strand, count: int, what: str) -> Lanes:
    require_warps(s, what)
    rows = sum((1 << count * _ROWS) - 1 << warp.first for warp in s.lanes.warps)
    return lanes_of(rows, s.lanes.width)


def load_matrices(s: Strand, address: Value, count: int, transposed: bool) -> list[Value]:
    givers, pointer = _row_givers(s, count, "ldmatrix"), accesses.to_generic(address)
    accesses.converge_warps(s, s.lanes)
    rows = s.under(givers, lambda s: accesses.load(s, pointer, np.int64(0), _ROW_BYTES))
    accesses.converge_warps(s, s.lanes)
    # [warp, matrix, row, column]
    matrices = rows.view(np.uint16).reshape(-1, WARP // _ROWS, _ROWS, _ROWS)[:, :count]
    if transposed:
        matrices = matrices.swapaxes(2, 3)
    return list(np.ascontiguousarray(matrices.swapaxes(0, 1)).view(np.uint32).reshape(count, -1))


def store_matrices(s: Strand, address: Value, registers: list[Value], transposed: bool) -> None:
    givers, pointer = _row_givers(s, len(registers), "stmatrix"), accesses.to_generic(address)
    words = np.zeros((WARP // _ROWS, s.lanes.width), registers[0].dtype)
    for matrix, register in enumerate(registers):
        words[matrix] = register
    matrices = words.view(np.uint16).reshape(WARP // _ROWS, -1, _ROWS, _ROWS).swapaxes(0, 1)
    if transposed:
        matrices = matrices.swapaxes(2, 3)
    rows = np.ascontiguousarray(matrices).reshape(s.lanes.width, _ROWS).view(np.uint8)
    accesses.converge_warps(s, s.lanes)
    s.under(givers, lambda s: accesses.store(s, pointer, np.int64(0), rows))
