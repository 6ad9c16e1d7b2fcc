"""Guarding a pipeline with a "full" mbarrier and an "empty" one for each stage."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from intrinsics import sync
from intrinsics.archs import WARP
from intrinsics.copies import AddressIn, CopyAsyncArrive, CopyAsyncCommit, CopyAsyncWait
from intrinsics.tcgen05 import primitives as tcgen05

from ... import ir, marks
from ...errors import ScheduleError
from ...ir import Buffer, Expr, Stmt, launches, ops, tensor_memory
from ...ir.launches import section
from ...ir.pipelines import Pipeline
from ...ir.printing import joined
from ..memory.allocator import address
from ..work.clusters import Cluster
from .accumulators import commit, issuer_section
from .cta_barriers import InStage
from .cursors import Cursor, allocation, mbarriers


@dataclass(frozen=True)
class _Consumers:
    """What they do in each step and after the last, and how many arrivals free a stage."""

    step: Stmt
    after: list[Stmt]
    arrivals: int


def guard_with_mbarriers(
    launch: Stmt, pipeline: Pipeline, in_stage: InStage, stores_plainly: bool
) -> Stmt:
    thread, cluster, stages = launches.thread_index(launch), Cluster.read(launch), pipeline.stages
    full, empty = (mbarriers(pipeline.named(name), stages) for name in ("full", "empty"))
    write, read = (Cursor.named(pipeline.named(name), stages) for name in ("write", "read"))
    copies, consume, rest = pipeline.parts()
    consuming = _by_issuer if tensor_memory.mmas(consume) else _by_workers
    consumers = consuming(launch, pipeline, in_stage(consume, read.slot), read, full, empty)

    by_tma = [stmt for stmt in copies if _engine(stmt) == marks.TMA]
    size = sum(prod(ir.static_shape(tile)) * ir.itemsize(tile) for tile in ops.writes(by_tma))
    filled = address(full[write.slot])
    expect: Stmt = ir.seq(sync.BarrierExpect()(filled, size))
    if tensor_memory.cta_group(launch) == 2:  # the leader's barrier counts both CTAs' bytes
        expect = ir.when(cluster.rank == 0, sync.BarrierExpect()(filled, 2 * size))
        filled = AddressIn()(filled, 0)
    signalling = ir.rewrite_annotated(
        in_stage(by_tma, write.slot), marks.OP, lambda op: section(marks.SIGNAL, op, value=filled)
    )
    filling, fillers = ir.seq(expect, signalling), 1
    if pipeline.copiers:
        others = in_stage([stmt for stmt in copies if _engine(stmt) != marks.TMA], write.slot)
        # cp.async's arrival comes after the thread's copies, but orders none of its plain stores.
        arrivals = [CopyAsyncArrive()(filled), *[sync.BarrierArrive()(filled)] * stores_plainly]
        leader = ir.when(thread % pipeline.copiers == 0, filling) if by_tma else None
        filling = ir.seq(leader, others, arrivals)
        fillers = bool(by_tma) + len(arrivals) * pipeline.copiers
    # The condition matters once the section has been moved ahead.
    is_step = pipeline.loop.loop_var < pipeline.loop.extent
    fill = ir.when(is_step, write.wait(empty), filling, write.advance())
    body = pipeline.producer_section(fill), consumers.step, rest
    loop = ir.with_body(pipeline.loop, body, annotations={marks.PIPELINE: pipeline.number})
    launch = ir.swap(launch, pipeline.loop, ir.seq(loop, consumers.after))

    def start(slot: Expr) -> list[Expr]:
        arrivals = {full: fillers, empty: consumers.arrivals}
        return [sync.BarrierInit()(address(kind[slot]), n) for kind, n in arrivals.items()]

    if pipeline.copiers:  # a thread's copies may not outlive it
        drain = pipeline.producer_section(CopyAsyncCommit()(), CopyAsyncWait(0)())
        launch = launches.with_ending(launch, drain)
    started = [sync.BlockSync()()]
    if cluster.sizes:
        started = [sync.ClusterArrive(relaxed=True)(), sync.ClusterWait()()]
        # Peers arrive on this CTA's barriers, so it must stay until they have freed every stage.
        outlast = ir.unrolled("slot", stages, lambda _: [write.wait(empty), write.advance()])
        launch = launches.with_ending(launch, pipeline.producer_section(outlast))
    stage = "this stage of " + joined(tile.name for tile in pipeline.tiles)
    readers = "the MMAs" if consuming is _by_issuer else "the consumers"
    return launches.with_prologue(
        launch,
        allocation(full, f"{'the producer' if pipeline.copiers else 'TMA'} has filled {stage}"),
        allocation(empty, f"{readers}{' of the cluster' * bool(cluster.sizes)} have read {stage}"),
        write.start(phase=1),  # every stage starts empty
        read.start(phase=0),
        ir.when(thread == 0, ir.unrolled("slot", stages, start), sync.BarrierInitFence()()),
        started,
    )


def _engine(copy: Stmt) -> str | None:
    return ops.find(copy, ops.LoopOp)[0].engine


def _by_workers(
    launch: Stmt, pipeline: Pipeline, work: Stmt, read: Cursor, full: Buffer, empty: Buffer
) -> _Consumers:
    """Each worker waits for a stage, and arrives when it has finished with it."""
    thread, threads = launches.thread_index(launch), launches.thread_count(launch)
    width, cluster = launches.worker_threads(launch), Cluster.read(launch)
    if threads % WARP:
        raise ScheduleError(f"TMA needs whole warps of workers, and {threads} threads are not")
    step, steps, lag = pipeline.loop.loop_var, pipeline.loop.extent, pipeline.in_flight
    # An ordinary load may still be in flight at the arrival, and TMA could overtake it.
    fences = pipeline.has_reader(is_async_proxy=False)
    if fences:
        width = min(width, WARP)  # no wgmma's wait speaks for another warp's fence

    def release(slot: Expr) -> Stmt:
        fence = sync.ProxyFence()() if fences else None
        return ir.seq(fence, _release(address(empty[slot]), thread, width, cluster))

    # What a producer's threads wrote went through the generic proxy.
    crosses = pipeline.copiers and pipeline.has_reader(is_async_proxy=True)
    acquire = read.wait(full), sync.ProxyFence()() if crosses else None
    body = acquire, work, ir.when(step >= lag, release(read.back(lag))), read.advance()
    last = [ir.when(steps >= back, release(read.back(back))) for back in range(lag, 0, -1)]
    sets = launches.consumer_sets(launch)
    if sets > 1:
        last.append(section(marks.SKIPPED_TILE, read.skip(steps)))
    return _Consumers(ir.seq(body), last, threads // width // sets * cluster.size)


def _by_issuer(
    launch: Stmt, pipeline: Pipeline, work: Stmt, read: Cursor, full: Buffer, empty: Buffer
) -> _Consumers:
    """One thread issues tcgen05's Mmas, and the tensor core frees the stage when they are done."""
    cluster, group = Cluster.read(launch), tensor_memory.cta_group(launch)
    release = commit(address(empty[read.slot]), group, cluster.peer_mask)
    if pipeline.copiers:
        raise ScheduleError("tcgen05 is fed by TMA, which can't read this operand; use mma")
    body = ir.seq(
        read.wait(full),
        tcgen05.Fence("after")(),
        section(marks.ISSUE, work),
        release,
        read.advance(),
    )
    return _Consumers(issuer_section(launch, body), [], cluster.peers // group)


def _release(barrier: Expr, thread: Expr, width: int, cluster: Cluster) -> Stmt:
    """A worker tells each CTA of the cluster that it has done with a stage.

    Only some of them fill that stage, but ptxas would recompute their ranks in every step.
    """
    lane = thread % width
    if not cluster.sizes:
        arrive = ir.when(lane == 0, sync.BarrierArrive()(barrier))
    elif width == 1:
        arrive = ir.unrolled("peer", cluster.size, lambda n: sync.BarrierArriveAt()(barrier, n))
    else:
        arrive = ir.when(lane < cluster.size, sync.BarrierArriveAt()(barrier, lane))
    # A wgmma's wait speaks for its whole warpgroup; a warp's loads need the lanes to meet.
    return ir.seq(sync.WarpSync()() if width == WARP else None, arrive)
