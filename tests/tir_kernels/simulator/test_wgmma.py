"""A hand-written wgmma with A in registers and a transposed B."""

import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import assert_finds, lower, results, zeros
from tir_kernels.simulator import Kind

WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"


def two_steps(pending=0, fenced=True, skew=0):
    """C = -A @ B, loading A's registers anew for each half of K."""

    @T.prim_func
    def kernel(
        A: T.Buffer((64, 16), "uint32"),
        B: T.Buffer((32, 8), "float16"),
        C: T.Buffer((64, 8), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([128])
        tile = T.alloc_shared((32, 8), "float16", align=128)
        a = T.alloc_local((4,), "uint32")
        d = T.alloc_local((4,), "float32")
        descriptor = T.alloc_local((1,), "uint64")
        row: T.int32 = t // 32 * 16 + t % 32 // 4
        for i in range(2):
            tile[t // 4, t % 4 * 2 + i] = B[t // 4, t % 4 * 2 + i]
        T.cuda.cta_sync()
        if fenced:
            T.ptx.fence.proxy.async_.shared__cta()
        for k in range(2):
            for i in range(4):
                a[i] = A[row + i % 2 * 8, k * 8 + i // 2 * 4 + t % 4]
            T.cuda.wgmma.encode_matrix_descriptor(
                descriptor.ptr_to([0]), tile.ptr_to([16 * k + t // 64 * skew, 0]), 8, 8, 0
            )
            T.ptx.wgmma.fence.sync.aligned()
            T.ptx[WGMMA](
                *[d[i] for i in range(4)], *[a[i] for i in range(4)], descriptor[0], k > 0, -1, 1, 1
            )
            T.ptx.wgmma.commit_group.sync.aligned()
            T.ptx.wgmma.wait_group.sync.aligned(pending)
        T.ptx.wgmma.wait_group.sync.aligned(0)
        for i in range(4):
            C[row + i // 2 * 8, t % 4 * 2 + i % 2] = d[i]

    return kernel


A, B = (np.random.default_rng(0).integers(-9, 9, size).astype("f2") for size in ((64, 32), (32, 8)))
ARRAYS = [A.view(np.uint32), B, zeros((64, 8), "float32")]


def test_a_proxy_fence_may_come_after_the_barrier():
    np.testing.assert_array_equal(results(two_steps(), *ARRAYS)[-1], -A.astype(int) @ B.astype(int))


@pytest.mark.parametrize(
    ("bug", "kind", "pattern"),
    [
        ({"pending": 1}, Kind.WGMMA_REGISTERS, r"writes local a\[0\] before a wgmma.wait_group"),
        ({"fenced": False}, Kind.PROXY_FENCE, r"shared tile\[0\]"),
        ({"skew": 1}, Kind.DIVERGENCE, "thread 64.*descriptor of B"),
    ],
)
def test_its_bugs(bug, kind, pattern):
    assert_finds(lower(two_steps(**bug)), ARRAYS, kind, pattern)


def test_stmatrix_transposes_what_ldmatrix_loaded():
    @T.prim_func
    def kernel(A: T.Buffer((32, 8), "float16"), Out: T.Buffer((32, 8), "float16")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        tile = T.alloc_shared((32, 8), "float16")
        r = T.alloc_local((4,), "uint32")
        for i in range(8):
            tile[t, i] = A[t, i]
        row = T.meta_var(tile.ptr_to([t, 0]))
        T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"](r[0], r[1], r[2], r[3], row)
        T.ptx["stmatrix.sync.aligned.m8n8.x4.trans.shared.b16"](row, r[0], r[1], r[2], r[3])
        T.cuda.warp_sync()
        for i in range(8):
            Out[t, i] = tile[t, i]

    _, out = results(kernel, B, np.zeros_like(B))
    np.testing.assert_array_equal(out.reshape(4, 8, 8), B.reshape(4, 8, 8).swapaxes(1, 2))
