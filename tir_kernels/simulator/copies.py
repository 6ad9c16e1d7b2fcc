"""Asynchronous copies: cp.async, and TMA's loads and stores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import accesses, mbarriers, tensor_maps
from .clocks import ORDINARY
from .findings import Kind
from .lanes import Array, Value
from .machine import Block, Strand
from .memory import WINDOW_BITS, Memory
from .shadow import ASYNC_PROXY, Access

CP_ASYNC, STORE_READS, STORE_WRITES = "cp.async", "TMA store", "TMA store's write"
_BOX_ALIGNMENT = 128


def commit(s: Strand, kind: str) -> None:
    s.group.commit_groups[kind].commit(s.lanes, s.clocks.timeline.now)


def wait(s: Strand, pending: int, *kinds: str) -> None:
    """Wait for groups of the first kind of work, and so learn that all `kinds` in them are over."""
    reach = s.group.commit_groups[kinds[0]].wait(s.lanes, pending)
    threads = s.threads()[reach > 0]
    for kind in kinds:
        s.clocks.learn(threads, s.clocks.streams(kind, threads), reach[reach > 0])


def _global(s: Strand, memory: object) -> Memory:
    if not isinstance(memory, Memory) or memory.scope != "global":
        raise s.fault(Kind.OPERAND, "gives a copy an address that should be global, and isn't")
    return memory


def copy_async(s: Strand, address: Value, source: Value, valid: Value, size: int) -> None:
    block, threads = s.group.block, s.threads()
    if s.lanes.where((valid < 0) | (valid > size)):
        raise s.fault(Kind.OPERAND, f"asks a cp.async of {size} bytes to read more than that")
    starts = s.lanes.pick(accesses.to_window(s, address)).astype(np.int64)
    starts -= block.rank << WINDOW_BITS
    write = Access(s, starts, size, threads, s.clocks.streams(CP_ASYNC, threads))
    accesses.check_place(block.memory, write, "copies to")
    accesses.check_mbarriers(block, write, "copies")
    reads = []
    for lanes, (count,) in s.lanes.partition(valid):
        if count:
            reads += s.under(lanes, lambda s: _sources(s, source, count, size))  # noqa: B023
    block.memory.shadow.write(write)
    copiers = s.lanes

    def land() -> None:
        octets = np.zeros((copiers.width, size), np.uint8)
        for rows, memory, read in reads:
            part = memory.gather(read.starts, read.size).reshape(len(rows), -1)
            octets[rows, : part.shape[1]] = part
        block.memory.scatter(starts, octets[copiers.index])

    s.group.commit_groups[CP_ASYNC].add(copiers, s.clocks.timeline.now, s.launch.start(land))


def _sources(s: Strand, source: Value, count: int, size: int) -> list[tuple[Array, Memory, Access]]:
    """The reads of lanes that each take the first `count` of `size` bytes."""
    found = []
    for lanes, target, offsets, _ in accesses.targets(s, source, np.int64(0)):
        memory, starts, threads = _global(s, target), lanes.pick(offsets), s.threads(lanes)
        accesses.check_alignment(memory, Access(s, starts, size, threads), "copies")
        piece = count & -count
        read = Access(
            s,
            (starts[:, None] + np.arange(0, count, piece)).ravel(),
            piece,
            threads.repeat(count // piece),
            s.clocks.streams(CP_ASYNC, threads).repeat(count // piece),
        )
        accesses.check_place(memory, read, "copies from")
        if not memory.read_only:
            memory.shadow.read(read)
        found.append((lanes.index, memory, read))
    return found


def arrive_after_copies(s: Strand, address: Value, counted: bool) -> None:
    """Arrive once the lanes' cp.async copies have landed. Unless `counted`, as an extra arrival."""
    now, groups = s.clocks.timeline.now, s.group.commit_groups[CP_ASYNC]
    for lanes, (at,) in s.lanes.partition(address):
        _, barrier = mbarriers.find(s, lanes, at)
        copies = s.clocks.streams(CP_ASYNC, s.threads(lanes))
        vector = s.clocks.release(s.threads(lanes))
        vector[ORDINARY, copies] = now
        barrier.pending += 0 if counted else lanes.count
        arriver = s.frozen(lanes)

        def land(s: Strand = arriver, at: mbarriers.Mbarrier = barrier, by: Array = vector) -> None:
            groups.land(s.lanes.mask * now)
            at.arrive(s, s.lanes.count, by)

        s.launch.start(land)


@dataclass
class _Box:
    """What one TMA copy moves, in equal pieces. Only those `inside` have a global end."""

    block: Block
    memory: Memory
    size: int
    shared: Array
    offsets: Array
    inside: Array

    def access(self, s: Strand, starts: Array, stream: Array) -> Access:
        threads = np.full(len(starts), s.thread(s.lanes))
        return Access(s, starts, self.size, threads, stream, ASYNC_PROXY)


def _require_aligned(s: Strand, number: int, multiple: int, what: str) -> None:
    if number % multiple:
        text = f"gives TMA {what}, which is {number % multiple} past a multiple of {multiple} bytes"
        raise s.fault(Kind.MISALIGNED, text)


def _tensor_box(s: Strand, address: int, tensor: int, corner: list[int]) -> _Box:
    tensor_map = tensor_maps.find(s, tensor)
    name = tensor_map.memory.allocations[0].name
    if len(corner) != len(tensor_map.dims):
        text = f"gives {len(corner)} coordinates to a map of {name} of rank {len(tensor_map.dims)}"
        raise s.fault(Kind.TENSOR_MAP, text)
    block, offset = accesses.shared_place(s, address)
    _require_aligned(s, offset, _BOX_ALIGNMENT, f"a box at {block.memory.place(offset)}")
    start = corner[0] * tensor_map.strides[0]
    _require_aligned(s, start, tensor_maps.ALIGNMENT, f"a box of {name} from column {corner[0]}")
    return _Box(block, tensor_map.memory, *tensor_map.pieces(corner, offset))


def _plain_box(s: Strand, address: int, pointer: int, length: int) -> _Box:
    block, offset = accesses.shared_place(s, address)
    memory, origin, _ = accesses.resolve(s, pointer)
    size = tensor_maps.ALIGNMENT
    _require_aligned(s, length, size, f"a length of {length}")
    along = np.arange(0, min(length, block.memory.size + size), size)
    inside = np.ones(len(along), np.bool_)
    return _Box(block, _global(s, memory), size, offset + along, origin + along, inside)


def _load(s: Strand, box: _Box, barrier_address: int, mask: int | None) -> None:
    blocks = box.block.cluster.blocks
    if mask is not None and not 0 < mask < 1 << len(blocks):
        text = f"multicasts to the blocks {mask:#b} of a cluster of {len(blocks)}"
        raise s.fault(Kind.BOUNDS, text)
    if mask is None and accesses.shared_place(s, barrier_address)[0] is not box.block:
        raise s.fault(Kind.OPERAND, "counts a copy at an mbarrier outside the block that gets it")
    for block in [box.block] if mask is None else [at for at in blocks if mask >> at.rank & 1]:
        address = accesses.in_block(np.uint32(barrier_address % (1 << 32)), np.uint32(block.rank))
        _load_into(s, box, *mbarriers.find(s, s.lanes, int(address)))


def _load_into(s: Strand, box: _Box, block: Block, barrier: mbarriers.Mbarrier) -> None:
    write = box.access(s, box.shared, barrier.copies)
    read = box.access(s, box.offsets[box.inside], barrier.copies)
    accesses.check_place(block.memory, write, "has TMA write")
    accesses.check_mbarriers(block, write, "has TMA write")
    accesses.visit(s, block, barrier.copies)
    # In this order, a slot refilled too soon is a race, and a phase that ends too soon is not.
    block.memory.shadow.check_writes(write)
    barrier.start_copy(s, box.size * len(box.shared))
    block.memory.shadow.write(write)
    if len(read.starts):
        accesses.check_place(box.memory, read, "has TMA read")
        if not box.memory.read_only:
            box.memory.shadow.read(read)

    def land() -> None:
        octets = np.zeros((len(box.shared), box.size), np.uint8)
        octets[box.inside] = box.memory.gather(read.starts, box.size)
        block.memory.scatter(box.shared, octets)
        barrier.deliver(octets.size)

    s.launch.start(land)


def _store(s: Strand, box: _Box) -> None:
    threads = s.threads()
    read = box.access(s, box.shared, s.clocks.streams(STORE_READS, threads))
    write = box.access(s, box.offsets[box.inside], s.clocks.streams(STORE_WRITES, threads))
    accesses.check_place(box.block.memory, read, "has TMA read")
    accesses.visit(s, box.block, s.clocks.streams(STORE_READS, threads))
    # What falls outside the tensor is dropped, so it doesn't matter what it holds.
    read = box.access(s, box.shared[box.inside], s.clocks.streams(STORE_READS, threads))
    if len(write.starts):
        box.block.memory.shadow.read(read)
        accesses.check_place(box.memory, write, "has TMA write")
        box.memory.shadow.write(write)

    def land() -> None:
        box.memory.scatter(write.starts, box.block.memory.gather(read.starts, box.size))

    s.group.commit_groups[STORE_READS].add(s.lanes, s.clocks.timeline.now, s.launch.start(land))


def load_tensor(
    s: Strand, address: Value, tensor: Value, corner: list[Value], barrier: Value, mask: Value
) -> None:
    masks = [] if mask is None else [mask]
    for lane, (to, source, signal, *rest) in s.lanes.each(
        address, tensor, barrier, *corner, *masks
    ):
        one = s.frozen(lane)
        box = _tensor_box(one, to, source, rest[: len(corner)])
        _load(one, box, signal, rest[-1] if masks else None)


def store_tensor(s: Strand, tensor: Value, corner: list[Value], address: Value) -> None:
    for lane, (to, source, *at) in s.lanes.each(tensor, address, *corner):
        one = s.frozen(lane)
        if min(at) < 0:
            raise one.fault(
                Kind.BOUNDS, f"has TMA store a box at {at}; only a load may be negative"
            )
        _store(one, _tensor_box(one, source, to, at))


def load_bytes(
    s: Strand, address: Value, pointer: Value, length: Value, barrier: Value, mask: Value
) -> None:
    masks = [] if mask is None else [mask]
    for lane, (to, source, size, signal, *rest) in s.lanes.each(
        address, pointer, length, barrier, *masks
    ):
        if size:
            one = s.frozen(lane)
            _load(one, _plain_box(one, to, source, size), signal, rest[0] if masks else None)


def store_bytes(s: Strand, pointer: Value, address: Value, length: Value) -> None:
    for lane, (to, source, size) in s.lanes.each(pointer, address, length):
        if size:
            one = s.frozen(lane)
            _store(one, _plain_box(one, source, to, size))
