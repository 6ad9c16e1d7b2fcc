"""What orders one access before another, and what doesn't. Each kernel's result would be right."""

import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import assert_finds, counting, lower, results, zeros
from tir_kernels.simulator import Kind


def swap(partner, barrier):
    @T.prim_func
    def kernel(Out: T.Buffer((64,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([64])
        box = T.alloc_shared((64,), "int8")
        box[t] = T.Cast("int8", t)
        barrier()
        Out[t] = T.Cast("int32", box[t ^ partner])

    return kernel


def no_barrier():
    return T.cuda.nano_sleep(1)


@pytest.mark.parametrize(
    ("partner", "barrier"), [(0, no_barrier), (1, T.cuda.warp_sync), (32, T.cuda.cta_sync)]
)
def test_a_barrier_that_both_threads_pass_orders_them(partner, barrier):
    assert results(swap(partner, barrier), zeros(64))[0].tolist() == [
        t ^ partner for t in range(64)
    ]


@pytest.mark.parametrize(("partner", "barrier"), [(1, no_barrier), (32, T.cuda.warp_sync)])
def test_running_in_step_orders_nothing(partner, barrier):
    pattern = rf"\(thread 0\) of block 0 reads shared box\[{partner}\].*\(thread {partner}\)"
    assert_finds(lower(swap(partner, barrier)), [zeros(64)], Kind.RACE, pattern)


def crowd(blocks, threads, step):
    @T.prim_func
    def kernel(Out: T.Buffer((2, 3), "int32")):
        T.device_entry()
        T.cta_id([blocks])
        t = T.thread_id([threads])
        Out[1, 2] = 5 + t * step
        Out[0, 0] = Out[1, 2]

    return kernel


def test_one_warp_may_store_one_value_to_one_place():
    assert results(crowd(1, 32, 0), zeros((2, 3)))[0].tolist() == [[5, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize("sizes", [(1, 32, 1), (1, 64, 0), (2, 1, 0)])
def test_other_stores_to_one_place_race(sizes):
    lowered = lower(crowd(*sizes))
    assert_finds(lowered, [zeros((2, 3))], Kind.RACE, r"global Out\[1, 2\]", sm_count=1)


def test_a_store_races_with_another_blocks_load():
    @T.prim_func
    def kernel(A: T.Buffer((1,), "int32"), Out: T.Buffer((3,), "int32")):
        T.device_entry()
        b = T.cta_id([3])
        T.thread_id([1])
        Out[b] = A[0]
        if b == 2:
            A[0] = 0

    assert_finds(lower(kernel), [zeros(1), zeros(3)], Kind.RACE, r"global A\[0\]")


def last_block_sums(fence):
    @T.prim_func
    def kernel(
        Parts: T.Buffer((6, 160), "int32"),
        Count: T.Buffer((1,), "int32"),
        Out: T.Buffer((160,), "int32"),
    ):
        T.device_entry()
        b = T.cta_id([6])
        t = T.thread_id([160])
        ticket = T.alloc_shared((1,), "int32")
        Parts[b, t] = b * t
        fence()
        T.cuda.cta_sync()
        if t == 0:
            ticket[0] = T.cuda.atomic_add(Count.ptr_to([0]), 1)
        T.cuda.cta_sync()
        if ticket[0] == 5:
            for i in range(6):
                Out[t] = Out[t] + Parts[i, t]

    return kernel


def test_a_fence_and_an_atomic_order_blocks():
    *_, out = results(last_block_sums(T.cuda.thread_fence), zeros((6, 160)), zeros(1), zeros(160))
    np.testing.assert_array_equal(out, 15 * np.arange(160))


def test_an_atomic_alone_does_not():
    arrays = [zeros((6, 160)), zeros(1), zeros(160)]
    assert_finds(lower(last_block_sums(no_barrier)), arrays, Kind.RACE, "reads global Parts")


def test_blocks_take_turns_by_release_and_acquire():
    @T.prim_func
    def kernel(Turn: T.Buffer((1,), "int32"), Out: T.Buffer((1,), "int32")):
        T.device_entry()
        b = T.cta_id([7])
        T.thread_id([1])
        seen = T.alloc_local((1,), "int32")
        seen[0] = -1
        while seen[0] != b:
            T.ptx["ld.acquire.gpu.global.s32"](seen[0], Turn.ptr_to([0]))
        Out[0] = Out[0] * 10 + b
        T.ptx["st.release.gpu.global.s32"](Turn.ptr_to([0]), b + 1)

    assert results(kernel, zeros(1), zeros(1))[1] == 123456


def test_atomics_race_only_with_plain_accesses():
    def histogram(peeks):
        @T.prim_func
        def kernel(Bins: T.Buffer((5,), "int32"), Top: T.Buffer((2,), "int32")):
            T.device_entry()
            b = T.cta_id([3])
            t = T.thread_id([200])
            T.cuda.atomic_add(Bins.ptr_to([t % 5]), t)
            T.ptx["red.global.max.s32"](Top.ptr_to([0]), b * t)
            if t + b == 0 and peeks:
                Top[1] = Bins[3]

        return kernel

    bins, top = results(histogram(False), zeros(5), zeros(2))
    assert bins.tolist() == [3 * sum(range(i, 200, 5)) for i in range(5)] and top[0] == 398
    assert_finds(lower(histogram(True)), [zeros(5), zeros(2)], Kind.RACE, r"Bins\[3\]")


def test_bar_arrive_hands_over_without_waiting():
    @T.prim_func
    def kernel(Out: T.Buffer((32,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([96])
        box = T.alloc_shared((32,), "int32")
        if t < 32:
            T.ptx.bar.sync(T.uint32(3), 64)
            Out[t] = box[31 - t] + T.Cast("int32", T.cuda.syncthreads_or(t == 9))
        elif t >= 64:
            box[t - 64] = t
            T.ptx.bar.arrive(T.uint32(3), 64)

    assert results(kernel, zeros(32))[0].tolist() == list(range(96, 64, -1))


def neighbours(last):
    @T.prim_func
    def kernel(Out: T.Buffer((4, 32), "int32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        b = T.cta_id([4])
        t = T.thread_id([32])
        box = T.alloc_shared((32,), "int32")
        word = T.alloc_local((2,), "uint32")
        box[t] = 32 * b + t
        T.cuda.cluster_sync()
        own: T.uint32 = T.cuda.cvta_generic_to_shared(box.ptr_to([t]))
        T.ptx.mapa.shared__cluster.u32(word[0], own, T.Cast("uint32", 1 - rank))
        T.ptx["ld.shared::cluster.u32"](word[1], word[0])
        Out[b, t] = T.Cast("int32", word[1])
        last()

    return kernel


def test_a_block_reads_its_neighbours_shared_memory():
    (out,) = results(neighbours(T.cuda.cluster_sync), zeros((4, 32)))
    np.testing.assert_array_equal(out, counting((4, 32))[[1, 0, 3, 2]])


def test_the_neighbour_has_to_stay():
    assert_finds(lower(neighbours(no_barrier)), [zeros((4, 32))], Kind.EARLY_EXIT, "ld.*cluster")


def reused_barrier(retire):
    @T.prim_func
    def kernel(Out: T.Buffer((1,), "uint64")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        place = T.alloc_shared((1,), "uint64")
        T.ptx.mbarrier.init.shared.b64(place.ptr_to([0]), T.uint32(1))
        retire(place.ptr_to([0]))
        place[0] = T.uint64(9)
        Out[0] = place[0]

    return kernel


def test_an_mbarriers_bytes_are_free_once_it_is_invalidated():
    assert results(reused_barrier(T.ptx.mbarrier.inval.shared.b64), zeros(1, "uint64"))[0] == 9
    lowered = lower(reused_barrier(lambda pointer: no_barrier()))
    assert_finds(lowered, [zeros(1, "uint64")], Kind.BARRIER_OVERWRITTEN, r"place\[0\]")


def test_workspace_holds_nothing_until_a_launch_writes_it():
    @T.prim_func(s_tir=True)
    def kernel(Out: T.Buffer((32,), "int32")):
        Between = T.decl_buffer((32,), "int32")
        for t in T.thread_binding(31, "threadIdx.x"):
            Between[t] = t
        for t in T.thread_binding(32, "threadIdx.x"):
            Out[t] = Between[31 - t]

    assert_finds(lower(kernel), [zeros(32)], Kind.UNWRITTEN, r"thread 0\).*global Between\[31\]")
