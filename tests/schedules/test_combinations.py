"""Schedules written from the public verbs, in combinations that no recipe uses."""

import pytest

import tir_kernels as tirk
from tests.schedules import programs
from tir_kernels import intrinsics, schedules

# Three tiles of 128 rows, so a cluster of two overhangs; K wraps a ring of three twice.
SHAPE = (296, 200, 232)
# As much for their smaller tiles, whose many instructions are slow to simulate.
MMA_SHAPE = (72, 200, 200)


def start(sch, block=(128, 64, 32), workers=(2, 1), copy="tma", form="wgmma", swizzle=128):
    mm = schedules.find_matmul(sch)
    schedules.tile(mm, block=block, workers=workers)
    schedules.stage(mm, copy=copy, swizzle=swizzle)
    if form:
        schedules.tensorize(mm, form)
    return mm


def columns_outermost(sch):
    mm = start(sch, (128, 128, 32), (2, 2))
    sch.reorder(mm.tile_n, mm.tile_m, mm.worker_n, mm.worker_m)
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.specialize_warps(mm)
    schedules.persist(mm, raster=2)


def k_innermost(sch):
    mm = start(
        sch,
        (128, 64, 64),
        (1, 1),
        form="wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16",
        swizzle=64,
    )
    sch.reorder(mm.fragment_n, mm.fragment_m, mm.substep)
    schedules.pipeline(mm, stages=2, in_flight=1)


def split_by_hand(sch):
    mm = start(sch, (64, 64, 64), (2, 1), copy="cp.async", form=None)
    outer, _ = sch.split(mm.k, [2, None])
    sch.reorder(outer, mm.i, mm.j)
    schedules.tensorize(mm, "mma")
    sch.reorder(mm.fragment_n, mm.fragment_m)
    schedules.pipeline(mm, stages=2)


def three_consumers(sch):
    mm = start(sch, (192, 128, 32), (3, 1))
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.specialize_warps(mm)
    schedules.persist(mm)
    schedules.store(mm, copy="tma", defer=True)


def multicast_without_persistence(sch):
    mm = start(sch)
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.specialize_warps(mm)
    schedules.multicast(mm, cluster=(2, 1))


def square_cluster_without_roles(sch):
    mm = start(sch)
    schedules.pipeline(mm, stages=3)
    schedules.multicast(mm, cluster=(2, 2))
    schedules.persist(mm, raster=1)


def tma_store_without_roles(sch):
    mm = start(sch)
    schedules.pipeline(mm, stages=3)
    schedules.store(mm, copy="tma")


def deferred_store_of_more_pieces_than_steps(sch):
    mm = start(sch, (64, 192, 128), (1, 1))
    schedules.persist(mm)
    schedules.store(mm, copy="tma", defer=True)


def two_groups_in_flight(sch):
    mm = start(sch, swizzle=32)
    schedules.pipeline(mm, stages=4, in_flight=2)
    schedules.persist(mm, blocks_per_sm=2)
    schedules.overlap_launch(mm)


def teams_of_two_taking_turns(sch):
    mm = start(sch)
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.ping_pong(mm)
    schedules.persist(mm)
    schedules.multicast(mm, cluster=(1, 2))
    schedules.store(mm, copy="tma", defer=True)


def swapped_onto_a_narrow_instruction(sch):
    mm = schedules.find_matmul(sch)
    schedules.swap_operands(mm)
    schedules.tile(mm, block=(64, 80, 64))
    schedules.stage(mm, copy="tma", swizzle=32)
    schedules.tensorize(mm, "wgmma")


def wgmma_fed_by_cp_async(sch):
    mm = start(sch, copy="cp.async")
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.persist(mm)


def wgmma_with_a_in_registers(sch):
    mm = start(
        sch, form=intrinsics.lookup("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16", "reg")
    )
    schedules.pipeline(mm, stages=3)
    schedules.specialize_warps(mm)


def mma_fed_and_stored_by_tma(sch):
    mm = start(sch, (64, 96, 32), (2, 1), form="mma", swizzle=64)
    schedules.pipeline(mm, stages=3)
    schedules.specialize_warps(mm)
    schedules.multicast(mm, cluster=(1, 2))
    schedules.store(mm, copy="tma")


def unswizzled_mma_prefetched_by_threads(sch):
    mm = start(
        sch, (64, 64, 32), (2, 1), "threads", "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", 0
    )
    schedules.pipeline(mm, stages=2)


BY_MMA = (split_by_hand, mma_fed_and_stored_by_tma, unswizzled_mma_prefetched_by_threads)


@pytest.mark.lengthy
@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize(
    "schedule",
    [
        columns_outermost,
        k_innermost,
        split_by_hand,
        three_consumers,
        multicast_without_persistence,
        square_cluster_without_roles,
        tma_store_without_roles,
        deferred_store_of_more_pieces_than_steps,
        two_groups_in_flight,
        teams_of_two_taking_turns,
        swapped_onto_a_narrow_instruction,
        wgmma_fed_by_cp_async,
        wgmma_with_a_in_registers,
        mma_fed_and_stored_by_tma,
        unswizzled_mma_prefetched_by_threads,
    ],
)
def test_it_builds_and_is_right(schedule, layout, backend):
    shape = MMA_SHAPE if schedule in BY_MMA else SHAPE
    kernel = tirk.build(tirk.Problem(shape=shape, layout=layout), schedule, arch="sm_90a")
    assert tirk.check(kernel, backend=backend).backend == backend


def test_a_copy_split_unevenly_keeps_its_guard_and_its_size(backend):
    def build(factor):
        def schedule(sch):
            mm = start(sch, (16, 16, 16), (8, 4), copy="threads", form=None, swizzle=0)
            sch.split(sch.get_loops(mm.copies[0])[-1], [None, factor])

        return tirk.build(tirk.Problem(shape=(40, 24, 40)), schedule, arch="sm_90a")

    even, uneven = build(8), build(12)
    assert uneven.resources.shared_bytes == even.resources.shared_bytes
    tirk.check(uneven, backend=backend)


def test_threads_can_multiply_what_tma_multicasts(backend):
    def schedule(sch):
        mm = start(sch, (16, 16, 16), (8, 4), form=None, swizzle=32)
        schedules.pipeline(mm, stages=2)
        schedules.multicast(mm, cluster=(2, 1))

    kernel = tirk.build(tirk.Problem(shape=(40, 24, 72)), schedule, arch="sm_90a")
    assert "multicast::cluster" in kernel.ptx
    tirk.check(kernel, backend=backend)


@pytest.mark.parametrize("schedule", [multicast_without_persistence, square_cluster_without_roles])
def test_a_cluster_that_overhangs_sizes_that_need_no_other_guard(schedule, backend):
    kernel = tirk.build(programs.alpha_beta((384, 192, 64)), schedule, arch="sm_90a")
    assert tirk.check(kernel, backend=backend).backend == backend
