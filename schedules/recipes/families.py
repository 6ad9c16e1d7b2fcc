"""One whole schedule for each way of multiplying."""

from __future__ import annotations

import schedules
from intrinsics.archs import WARPGROUP
from intrinsics.tensor_intrins import REGISTERS

from .. import ir, resources
from ..cost import NARROW, WGMMA_ROWS
from ..errors import ScheduleError
from ..ir import epilogues
from ..marks import AUTO, IN_CLUSTER, STAGES, THREADS, TMA
from ..transforms.decodes import decoded_side
from ..transforms.matmul import Matmul
from .contractions import has_copiers
from .fitting import WGMMA_MOST_COLUMNS, decodes_in_wgmma, form_asked, needs_repacking
from .knobs import DEFERRED, Knobs


def simt(mm: Matmul, knobs: Knobs) -> None:
    """Each thread sums a small tile of its own with plain multiply-adds."""
    if knobs.repack:
        schedules.repack(mm, k_major=False)
    schedules.tile(mm, block=knobs.tile, workers=knobs.threads)
    schedules.stage(mm, copy=knobs.copy, swizzle=knobs.swizzle)
    schedules.load_registers(mm, knobs.unroll)
    if knobs.as_integers:
        schedules.compare_as_integers(mm)
    schedules.share_block(mm, knobs.share)
    schedules.pipeline(mm, stages=knobs.stages)
    _order_tiles(mm, knobs)


def mma(mm: Matmul, knobs: Knobs) -> None:
    """Each warp loads fragments with ldmatrix and multiplies them with mma."""
    if decoded_side(mm):
        schedules.fuse_decode(mm)
    if mm.is_sparse and decoded_side(mm) == "b":
        schedules.swap_operands(mm)
    if needs_repacking("mma", knobs, mm):
        schedules.repack(mm)
    schedules.tile(mm, block=knobs.tile, workers=knobs.warps)
    schedules.stage(mm, copy=knobs.copy, swizzle=knobs.swizzle)
    schedules.tensorize(mm, form_asked("mma", knobs))
    schedules.pipeline(mm, stages=knobs.stages)
    if knobs.load_ahead:
        schedules.load_ahead(mm)
    _order_tiles(mm, knobs)
    if knobs.specialize:
        schedules.specialize_warps(mm)


def wgmma(mm: Matmul, knobs: Knobs) -> None:
    """Warpgroups multiply straight from shared memory."""
    if decodes_in_wgmma(knobs, mm):
        schedules.fuse_decode(mm)
    if knobs.swap:
        schedules.swap_operands(mm)
    if needs_repacking("wgmma", knobs, mm):
        schedules.repack(mm)
    consumers = _consumers(knobs)
    schedules.tile(mm, block=knobs.tile, workers=consumers)
    schedules.stage(mm, copy=knobs.copy, swizzle=knobs.swizzle)
    schedules.tensorize(mm, form_asked("wgmma", knobs), knobs.a_source)
    schedules.pipeline(mm, stages=knobs.stages, in_flight=knobs.in_flight)
    _order_tiles(mm, knobs)
    if knobs.specialize:
        schedules.specialize_warps(mm)
    if knobs.ping_pong:
        schedules.ping_pong(mm)
    if knobs.cluster != (1, 1):
        schedules.multicast(mm, cluster=(*knobs.cluster, 1)[:2])
    # `choose` sets these two, so they give way to the knobs that a user or the tuner then changes.
    if knobs.stagger and knobs.specialize and not (knobs.persist or knobs.stream_k):
        schedules.stagger(mm)
    if knobs.evict_first and knobs.copy == TMA:
        schedules.evict_first(mm)
    store = knobs.store or _best_store(mm, knobs, consumers[0] * consumers[1])
    if knobs.store == THREADS and knobs.by_warpgroup:
        raise ScheduleError("by_warpgroup is a way to store by TMA; leave out store=threads")
    if store != THREADS:
        copy = TMA if knobs.store else AUTO
        schedules.store(mm, copy, defer=store == DEFERRED, by_warpgroup=knobs.by_warpgroup)
    if knobs.overlap or knobs.late_release:
        schedules.overlap_launch(mm, knobs.late_release)


def tcgen05(mm: Matmul, knobs: Knobs) -> None:
    """One thread multiplies into tensor memory, and a warpgroup stores the results."""
    if needs_repacking("tcgen05", knobs, mm):
        schedules.repack(mm)
    schedules.tile(mm, block=knobs.tile)
    schedules.stage(mm, copy=knobs.copy, swizzle=knobs.swizzle)
    schedules.tensorize(mm, "tcgen05")
    # A thread that also loads would otherwise wait for each step's Mmas before the next.
    lag = int(not knobs.specialize and knobs.stages > 1)
    schedules.pipeline(mm, stages=knobs.stages, in_flight=lag)
    schedules.buffer_accumulator(mm, knobs.accumulators)
    _order_tiles(mm, knobs)
    if knobs.specialize:
        schedules.specialize_warps(mm)
    if knobs.pair:
        schedules.pair_ctas(mm)
    if knobs.cluster != (1, 1):
        schedules.multicast(mm, cluster=(*knobs.cluster, 1)[:2])
    if knobs.store != THREADS:
        schedules.store(mm, copy=TMA if knobs.store else AUTO, defer=knobs.store == DEFERRED)
    if knobs.overlap:
        schedules.overlap_launch(mm)


def _order_tiles(mm: Matmul, knobs: Knobs) -> None:
    schedules.rasterize(mm, knobs.raster)
    schedules.split_k(mm, knobs.split, knobs.through)
    if knobs.stream_k:
        schedules.stream_k(mm)
    if mm.has_groups:
        schedules.walk_groups(mm)
    if knobs.persist:
        schedules.persist(mm, raster=knobs.raster, blocks_per_sm=knobs.blocks_per_sm)
    elif knobs.blocks_per_sm != 1:
        schedules.share_sm(mm, knobs.blocks_per_sm)


def _consumers(knobs: Knobs) -> tuple[int, int]:
    """Warpgroups along (M, N). A bare count goes along M if the tile is high enough."""
    rows, columns, _ = knobs.tile
    if knobs.consumers is not None and len(knobs.consumers) == 2:
        return knobs.consumers[0], knobs.consumers[1]
    bands = max(rows // WGMMA_ROWS, 1)
    if knobs.consumers is None and knobs.ping_pong:
        return 1, 1
    if knobs.consumers is None:
        down = resources.consumers_along_m(bands)
        return down, 2 if bands == 1 and columns > WGMMA_MOST_COLUMNS else 1
    (count,) = knobs.consumers
    return (1, count) if count and bands % count else (count, 1)


def _best_store(mm: Matmul, knobs: Knobs, consumers: int) -> str:
    """Defer if a finished tile fits in the registers beside the next one's sums."""
    store = mm.sch.get(mm.epilogue)
    is_transposed = not store.body.indices[-1].same_as(store.iter_vars[-1].var)
    if not ir.has_dense_rows(store.body.buffer):
        return THREADS
    if is_transposed and not knobs.by_warpgroup:
        if knobs.split > 1 and knobs.through == IN_CLUSTER and knobs.tile[1] > NARROW:
            return TMA
        has_weights = mm.decode is not None or mm.is_sparse
        # A narrow tile has little to store, and needs the room for its stages.
        return TMA if has_weights and knobs.tile[1] >= 128 and knobs.split == 1 else THREADS
    matrices = ir.find(store.body.value, ir.Load, lambda x: ir.same(x.indices, store.body.indices))
    if ir.itemsize(store.body.buffer) > 2 and any(x.source.scope() == "global" for x in matrices):
        return THREADS  # loading a wide tile ahead would spill, and such pairs fill whole sectors
    # With a split, a block stores sums, too wide to hold on to; ping-pong hides the store already.
    if knobs.split > 1 or knobs.ping_pong or len(ir.annotated(mm.sch.get(mm.tile_m), STAGES)) > 1:
        return TMA
    # Nor is there room for several results, or beside a producer that has addresses to keep.
    if epilogues.markers(store.body, epilogues.OUTPUTS) or has_copiers(mm, knobs.tile[2]):
        return TMA
    threads = consumers * WARPGROUP
    elements = knobs.tile[0] * knobs.tile[1] // threads
    sums = {read.source for read in store.reads if read.source.scope() == REGISTERS}
    sizes = [*map(ir.itemsize, sums), ir.itemsize(store.body.buffer)]
    needed = elements * (sum(sizes) + (sizes[0] if mm.is_promoted else 0)) // 4
    available = resources.consumer_registers(threads, knobs.specialize)
    available -= resources.GRAIN * (knobs.stream_k and sizes[-1] > 2)  # or they would spill
    return DEFERRED if knobs.persist and needed + resources.DEFER_SPARE <= available else TMA
