"""Divergence, and threads of one warpgroup that wait for each other."""

import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import assert_finds, counting, lower, results, zeros
from tir_kernels.simulator import Kind


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def test_each_lane_loops_its_own_number_of_times():
    @T.prim_func
    def kernel(Steps: T.Buffer((150,), "int32"), Sums: T.Buffer((150,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([150])
        n: T.int32 = t + 1
        count: T.int32 = 0
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n = 3 * n + 1
            count = count + 1
        Steps[t] = count
        for i in range(t % 7, t):
            Sums[t] = Sums[t] + i

    steps, sums = results(kernel, zeros(150), zeros(150))
    assert steps.tolist() == [collatz(t + 1) for t in range(150)]
    assert sums.tolist() == [sum(range(t % 7, t)) for t in range(150)]


def test_break_continue_and_return():
    @T.prim_func
    def kernel(Out: T.Buffer((64,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([64])
        if t >= 40:
            T.thread_return()
        total: T.int32 = 0
        for i in range(100):
            if i % 3 == 0:
                continue
            if i > t:
                break
            total = total + i
        T.cuda.cta_sync()
        Out[t] = total

    (out,) = results(kernel, zeros(64) - 1)
    assert out.tolist() == [sum(i for i in range(t + 1) if i % 3) for t in range(40)] + [-1] * 24


def test_a_lane_evaluates_only_the_side_that_it_takes():
    @T.prim_func
    def kernel(A: T.Buffer((20,), "int32"), Out: T.Buffer((32,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        Out[t] = T.if_then_else(t < 20 and A[t] > 0, T.truncdiv(-100, A[t]), 7)

    _, out = results(kernel, counting(20), zeros(32))
    assert out.tolist() == [7] + [-(100 // t) for t in range(1, 20)] + [7] * 12


def relay(first_arrives):
    """Each warp waits for the next one up, at one statement, and the last starts further down."""

    @T.prim_func
    def kernel(Out: T.Buffer((4,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([128])
        barriers = T.alloc_shared((4,), "uint64")
        passed = T.alloc_shared((4,), "int32")
        if t < 4:
            T.ptx.mbarrier.init.shared.b64(barriers.ptr_to([t]), T.uint32(1))
        T.cuda.cta_sync()
        if t < 96:
            T.cuda.mbarrier_wait(barriers.ptr_to([t // 32 + 1]), 0)
            if t % 32 == 5:
                passed[t // 32] = passed[t // 32 + 1] * 2
                T.ptx.mbarrier.arrive.shared.b64(barriers.ptr_to([t // 32]))
        if t == 127 and first_arrives:
            passed[3] = 3
            T.ptx.mbarrier.arrive.shared.b64(barriers.ptr_to([3]))
        T.cuda.cta_sync()
        if t < 4:
            Out[t] = passed[t]

    return kernel


def test_warps_of_one_warpgroup_go_on_by_themselves():
    assert results(relay(True), zeros(4))[0].tolist() == [24, 12, 6, 3]


def test_a_deadlock_says_who_waits_for_what():
    pattern = r"(?=.*warps 0, 1, 2 of block 0: waiting for the mbarrier at shared barriers\[1\])"
    pattern += r"(?=.*warp 3 of block 0: waiting for barrier 0, where 32 of 128)"
    assert_finds(lower(relay(False)), [zeros(4)], Kind.DEADLOCK, pattern)


def polling(arrivals):
    @T.prim_func
    def kernel(Out: T.Buffer((1,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        barrier = T.alloc_shared((1,), "uint64")
        box = T.alloc_shared((1,), "int32")
        over = T.alloc_local((1,), "uint32")
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(barrier.ptr_to([0]), T.uint32(arrivals))
        T.cuda.warp_sync()
        if t == 0:
            over[0] = T.uint32(0)
            while over[0] == 0:
                T.ptx.mbarrier.try_wait.parity.shared.b64(over[0], barrier.ptr_to([0]), T.uint32(0))
            Out[0] = box[0]
        if t == 31:
            box[0] = 42
            T.ptx.mbarrier.arrive.shared.b64(barrier.ptr_to([0]))

    return kernel


def test_a_lane_may_poll_for_another_of_its_warp():
    assert results(polling(1), zeros(1))[0] == 42


def test_polling_for_ever_is_a_deadlock():
    assert_finds(lower(polling(2)), [zeros(1)], Kind.DEADLOCK, "thread 0.*loop's condition")


def test_a_loop_that_never_ends_is_stopped():
    @T.prim_func
    def kernel(Out: T.Buffer((1,), "int32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        n: T.int32 = 1
        while n != 0:
            n = n + 2
        Out[0] = n

    assert_finds(lower(kernel), [zeros(1)], Kind.ENDLESS, "still looping", max_steps=2000)


def test_grids_and_blocks_of_three_axes():
    @T.prim_func(s_tir=True)
    def kernel(Out: T.Buffer((2, 3, 2, 5, 3, 4), "int32")):
        for bz in T.thread_binding(2, "blockIdx.z"):
            for by in T.thread_binding(3, "blockIdx.y"):
                for bx in T.thread_binding(2, "blockIdx.x"):
                    for z in T.thread_binding(5, "threadIdx.z"):
                        for y in T.thread_binding(3, "threadIdx.y"):
                            for x in T.thread_binding(4, "threadIdx.x"):
                                Out[bz, by, bx, z, y, x] = T.tvm_warp_shuffle(
                                    T.tvm_warp_activemask(), z * 100 + y * 10 + x, 7, 8, 32
                                ) + 1000 * (bz + by + bx)

    (out,) = results(kernel, zeros((2, 3, 2, 5, 3, 4)))
    bz, by, bx, z, y, x = np.indices(out.shape).reshape(6, 12, 60)
    source = np.arange(56) | 7
    own = (z * 100 + y * 10 + x)[:, source] + 1000 * (bz + by + bx)[:, :56]
    np.testing.assert_array_equal(out.reshape(12, 60)[:, :56], own)


def register_tile(index, first):
    """A loop nest of the kind that the simulator runs all at once."""

    @T.prim_func
    def kernel(A: T.Buffer((40, 4), "int32"), Out: T.Buffer((40, 16), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([40])
        held = T.alloc_local((4,), "int32")
        sums = T.alloc_local((16,), "int32")
        for i in range(4):
            held[i] = A[t, i]
        for i in range(first, 16):
            sums[i] = i
        if t % 3 > 0:
            for i, j in T.grid(4, 4):
                sums[index(i, j, t)] += held[i] * A[t, j] + j
        for i in range(16):
            Out[t, i] = sums[i]

    return kernel


@pytest.mark.parametrize(
    "index",
    [lambda i, j, t: 4 * j + i, lambda i, j, t: i + j, lambda i, j, t: (4 * i + j) ^ t % 16],
    ids=["distinct", "colliding", "by lane"],
)
def test_a_loop_nest_gives_what_its_turns_would(index):
    a, expected = counting((40, 4)), np.tile(np.arange(16), (40, 1))
    for t, i, j in np.ndindex(40, 4, 4):
        expected[t, index(i, j, t)] += (a[t, i] * a[t, j] + j) * (t % 3 > 0)
    np.testing.assert_array_equal(results(register_tile(index, 0), a, zeros((40, 16)))[1], expected)


@pytest.mark.parametrize(
    ("pitch", "first", "kind", "pattern"),
    [(5, 0, Kind.BOUNDS, r"sums\[16\]"), (4, 1, Kind.UNWRITTEN, r"thread 1\).*sums\[0\]")],
)
def test_a_loop_nest_finds_what_its_turns_would(pitch, first, kind, pattern):
    lowered = lower(register_tile(lambda i, j, t: pitch * i + j, first))
    assert_finds(lowered, [counting((40, 4)), zeros((40, 16))], kind, pattern)
