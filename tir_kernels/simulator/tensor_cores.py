"""mma and wgmma: their operands and their order. The arithmetic is the instruction table's."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Literal

import numpy as np

from intrinsics import descriptors, execution
from intrinsics.archs import WARP, WARPGROUP
from intrinsics.instruction import Instruction

from . import accesses, warps
from .findings import Kind
from .lanes import Array, Value
from .machine import Strand
from .registers import Registers
from .shadow import ASYNC_PROXY, Access

WGMMA = "wgmma"
_REGISTER_BYTES = 4
_WARP_ROWS = 16
# A local array, and the offset in it of one 32-bit register.
Place = tuple[Registers, int]


def _side_by_side(s: Strand, registers: list[Value]) -> Array:
    """[lane, register]"""
    table = np.empty((s.lanes.width, len(registers)), registers[0].dtype)
    for column, register in enumerate(registers):
        table[:, column] = register
    return table


def _execute(s: Strand, instruction: Instruction, *operands: Any) -> Array:
    try:
        return execution.execute(instruction, *operands)
    except ValueError as error:
        raise s.fault(Kind.OPERAND, f"runs {instruction.form}, but {error}") from None


def mma(
    s: Strand,
    a: list[Value],
    b: list[Value],
    c: list[Value],
    metadata: Value,
    instruction: Instruction,
) -> list[Value]:
    warps.require_warps(s, "mma")
    lanes = s.lanes

    def by_warp(registers: list[Value]) -> Array:
        return _side_by_side(s, registers)[lanes.index].reshape(-1, WARP, len(registers))

    entries = None if metadata is None else by_warp([metadata])[..., 0]
    d = _execute(s, instruction, by_warp(a), by_warp(b), by_warp(c), entries)
    return list(lanes.spread(d.reshape(lanes.count, -1)).T)


@lru_cache(maxsize=256)
def _tile(
    instruction: Instruction, operand: Literal["a", "b"], descriptor: int
) -> tuple[Array, Array, Array]:
    """A tile's byte addresses; and its 16-byte pieces, each with a warp that reads it."""
    addresses = execution.tile_addresses(instruction, operand, descriptor)
    rows, columns = np.nonzero(addresses % descriptors.UNIT == 0)
    starts = addresses[rows, columns]
    if operand == "a":
        return addresses, starts, rows // _WARP_ROWS
    readers = np.arange(WARPGROUP // WARP)
    return addresses, np.tile(starts, len(readers)), readers.repeat(len(starts))


def _read_tile(
    s: Strand, instruction: Instruction, operand: Literal["a", "b"], descriptor: Value
) -> Array:
    bits = warps.uniform(s, descriptor, f"the descriptor of {operand.upper()}")
    try:
        addresses, starts, readers = _tile(instruction, operand, bits)
    except ValueError as error:
        raise s.fault(Kind.UNSUPPORTED, f"runs a wgmma whose {error}") from None
    threads = s.group.first_thread + readers * WARP
    stream = s.clocks.streams(WGMMA, s.group.threads[:1])
    access = Access(s, starts, descriptors.UNIT, threads, stream, ASYNC_PROXY)
    accesses.check_place(s.group.block.memory, access, f"has wgmma read {operand.upper()} from")
    s.group.block.memory.shadow.read(access)
    return addresses


def _take(s: Strand, places: list[Place], verb: str) -> list[tuple[Registers, int]]:
    """The cells under registers that a wgmma is about to own."""
    cells = []
    for array, offset in places:
        for cell in array.span(s, s.lanes, offset, _REGISTER_BYTES, verb):
            if array.fences[cell] == s.group.wgmma_fences:
                raise s.fault(
                    Kind.WGMMA_REGISTERS,
                    f"gives {array.place(cell)} to a wgmma with no wgmma.fence since it was last"
                    " written, or none at all",
                )
            cells.append((array, cell))
    return cells


def _words(places: list[Place]) -> list[Array]:
    return [array.words[offset // _REGISTER_BYTES] for array, offset in places]


def wgmma(
    s: Strand,
    d: list[Place],
    a: Value,
    lent: list[Place],
    b: Value,
    metadata: Value,
    accumulate: Value,
    instruction: Instruction,
) -> None:
    """`a` is a descriptor or A's registers, and `lent` is where those among them are stored."""
    warps.require_warpgroup(s, "wgmma")
    adds = bool(warps.uniform(s, accumulate != 0, "scale-d"))
    in_registers = instruction.form.a_source == "reg"
    left = _side_by_side(s, a) if in_registers else _read_tile(s, instruction, "a", a)
    right = _read_tile(s, instruction, "b", b)
    owner = s.clocks.timeline.now, s.site
    for array, cell in _take(s, lent, "reads"):
        array.lent[cell] = owner
    for array, cell in _take(s, d, "writes"):
        array.require_free(s, cell, "has a wgmma write", array.lent)
        if adds:
            array.require_written(s, s.lanes, cell)
        array.written[cell] = s.lanes.bits
        array.accumulating[cell] = owner
    entries = None if metadata is None else _side_by_side(s, [metadata])[:, 0]
    issuer, shared, words = s.frozen(s.lanes), s.group.block.memory.data, _words(d)
    groups = s.group.commit_groups[WGMMA]

    def land() -> None:
        groups.land(np.full(WARPGROUP, owner[0] - 1))
        tiles = left if in_registers else shared[left], shared[right]
        result = _execute(issuer, instruction, *tiles, np.array(words).T, entries, adds)
        for word, column in zip(words, result.view(np.uint32).T, strict=True):
            word[:] = column

    groups.add(s.lanes, owner[0], s.launch.start(land))


def fence(s: Strand) -> None:
    warps.require_warpgroup(s, "wgmma.fence")
    s.group.wgmma_fences += 1


def commit(s: Strand) -> None:
    warps.require_warpgroup(s, "wgmma.commit_group")
    s.group.commit_groups[WGMMA].commit(s.lanes, s.clocks.timeline.now)


def wait(s: Strand, pending: int) -> None:
    """A wgmma is the whole warpgroup's, so one thread may afterwards arrive for all of it."""
    warps.require_warpgroup(s, "wgmma.wait_group")
    reach = int(s.group.commit_groups[WGMMA].wait(s.lanes, pending)[0])
    threads = s.group.threads
    s.clocks.learn(threads, s.clocks.streams(WGMMA, threads[:1]), reach)
    for array in s.group.arrays.values():
        if array.lent:
            # All four warps had loaded their part of A before the wgmma could start.
            s.clocks.converge(threads, reach)
        if array.lent or array.accumulating:
            array.lent = {cell: by for cell, by in array.lent.items() if by[0] > reach}
            array.accumulating = {
                cell: by for cell, by in array.accumulating.items() if by[0] > reach
            }
