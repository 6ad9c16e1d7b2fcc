"""Asynchronous copies written by hand, and the rules of tensor maps."""

import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import assert_finds, counting, lower, results, zeros
from tir_kernels.simulator import Kind, simulate

LOAD = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"


def box_copy(
    dims=(21, 10, 3),
    strides=(48, 480),
    box=(16, 8, 2),
    steps=(1, 1, 1),
    swizzle=0,
    corner=(8, -2, 2),
    start=0,
    at=0,
):
    """One TMA load, and the shared bytes as they then lie."""
    count = box[0] * -(-box[1] // max(steps[1], 1)) * box[2]

    @T.prim_func
    def kernel(A: T.Buffer((3, 10, 24), "float16"), Out: T.Buffer((512,), "float16")):
        a_map: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
        T.call_packed(
            "runtime.cuTensorMapEncodeTiled",
            *(a_map, "float16", 3, A.ptr_to([0, 0, start]), *dims, *strides, *box, *steps),
            *(0, swizzle, 0, 0),
        )
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([512])
        tile = T.alloc_shared((512,), "float16", align=1024)
        full = T.alloc_shared((1,), "uint64")
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(full.ptr_to([0]), T.uint32(1))
            T.ptx[LOAD](tile.ptr_to([at]), T.address_of(a_map), *corner, full.ptr_to([0]))
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(full.ptr_to([0]), T.uint32(2 * count))
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
        if t < count:
            Out[t] = tile[t]

    return kernel


A = counting((3, 10, 24), "float16") + 1
PADDED = np.pad(A[:, :, :21], ((0, 1), (2, 0), (0, 3)))


def test_a_box_is_filled_with_zeros_outside_the_tensor():
    _, out = results(box_copy(), A, zeros(512, "float16"))
    np.testing.assert_array_equal(out[:256], PADDED[2:4, :8, 8:24].ravel())


def test_steps_skip_rows():
    _, out = results(box_copy(steps=(1, 3, 1)), A, zeros(512, "float16"))
    np.testing.assert_array_equal(out[:96], PADDED[2:4, :8:3, 8:24].ravel())


def test_the_32_byte_swizzle_swaps_halves_in_every_other_128_bytes():
    _, out = results(box_copy(swizzle=1), A, zeros(512, "float16"))
    expected = PADDED[2:4, :8, 8:24].reshape(2, 2, 4, 2, 8).copy()
    expected[:, 1] = expected[:, 1, :, ::-1]
    np.testing.assert_array_equal(out[:256], expected.ravel())


@pytest.mark.parametrize(
    ("change", "kind", "pattern"),
    [
        ({"start": 4}, Kind.TENSOR_MAP, "of A: its start, byte 8"),
        ({"dims": (21, 0, 3)}, Kind.TENSOR_MAP, "its sizes"),
        ({"strides": (42, 480)}, Kind.TENSOR_MAP, r"strides \[42, 480\]"),
        ({"box": (16, 257, 1)}, Kind.TENSOR_MAP, "1 to 256"),
        ({"box": (12, 8, 2)}, Kind.TENSOR_MAP, "rows of 24 bytes"),
        ({"steps": (1, 9, 1)}, Kind.TENSOR_MAP, "1 to 8"),
        ({"box": (24, 8, 2), "swizzle": 1}, Kind.TENSOR_MAP, "fit its swizzle, 32"),
        ({"swizzle": 7}, Kind.TENSOR_MAP, "swizzle mode 7"),
        ({"dims": (21, 10, 4)}, Kind.BOUNDS, r"TMA read global A\[3, 0, 8\]"),
        ({"at": 384}, Kind.BOUNDS, r"TMA write shared tile\[512\]"),
        ({"at": 32}, Kind.MISALIGNED, r"tile\[32\], which is 64 past"),
        ({"corner": (3, 0, 0)}, Kind.MISALIGNED, "from column 3"),
    ],
)
def test_what_tma_refuses(change, kind, pattern):
    assert_finds(lower(box_copy(**change)), [A, zeros(512, "float16")], kind, pattern)


def test_bulk_copies_without_a_map():
    @T.prim_func
    def kernel(A: T.Buffer((32,), "int32"), Out: T.Buffer((32,), "int32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        tile = T.alloc_shared((32,), "int32", align=128)
        full = T.alloc_shared((1,), "uint64")
        if T.cuda.elect_sync() != 0:
            T.ptx.mbarrier.init.shared.b64(full.ptr_to([0]), T.uint32(1))
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(full.ptr_to([0]), T.uint32(128))
            T.ptx["cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"](
                tile.ptr_to([0]), A.ptr_to([0]), T.uint32(128), full.ptr_to([0])
            )
        T.cuda.warp_sync()
        T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
        tile[t] = -tile[t]
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.warp_sync()
        T.ptx["cp.async.bulk.global.shared::cta.bulk_group"](
            Out.ptr_to([0]), tile.ptr_to([0]), T.uint32(128), pred=t == 3
        )
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group(0)

    np.testing.assert_array_equal(results(kernel, counting(32), zeros(32))[1], -counting(32))


@T.prim_func
def watched_copy(
    A: T.Buffer((125,), "int16"), Out: T.Buffer((256,), "int16"), Landed: T.Buffer((1,), "uint32")
):
    """A ragged cp.async that signals an mbarrier, which is tested at once."""
    T.device_entry()
    T.cta_id([1])
    t = T.thread_id([32])
    tile = T.alloc_shared((256,), "int16")
    full = T.alloc_shared((1,), "uint64")
    over = T.alloc_local((1,), "uint32")
    if t == 0:
        T.ptx.mbarrier.init.shared.b64(full.ptr_to([0]), T.uint32(32))
    T.cuda.cta_sync()
    valid: T.uint32 = T.Cast("uint32", T.max(0, T.min(16, 250 - 16 * t)))
    T.ptx["cp.async.cg.shared.global"](tile.ptr_to([8 * t]), A.ptr_to([8 * t]), 16, valid)
    T.ptx["cp.async.mbarrier.arrive.noinc.shared.b64"](full.ptr_to([0]))
    T.ptx.mbarrier.test_wait.parity.shared.b64(over[0], full.ptr_to([0]), T.uint32(0))
    Landed[0] = over[0]
    T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
    for i in range(8):
        Out[32 * i + t] = tile[32 * i + t]


@pytest.mark.parametrize(("landing", "seen"), [("early", {1}), ("late", {0}), ("random", {0, 1})])
def test_copies_land_early_late_or_at_random(landing, seen):
    lowered, a, landed = lower(watched_copy), counting(125, "int16") + 1, set()
    for seed in range(60):
        arrays = [a, zeros(256, "int16") - 1, zeros(1, "uint32")]
        simulate(lowered, arrays, seed=seed, landing=landing)
        np.testing.assert_array_equal(arrays[1], np.pad(a, (0, 131)))
        landed.add(int(arrays[2][0]))
    assert landed == seen
