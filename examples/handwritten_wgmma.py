"""C = A @ B.T on Hopper, by hand, in TVM's tirx dialect. It is written to be read, not to be fast.

    tirk run --program examples/handwritten_wgmma.py:matmul

Each block is one warpgroup, and computes a 64 x 64 tile of C from 64 of K at a time.
"""

from tvm.script import tirx as T

from intrinsics.descriptors import descriptor_bits, swizzle
from intrinsics.sync import PinRegister

M, N, K = 128, 192, 256
TILE = 64
# A row of a tile is 128 bytes, so groups of eight rows are 1,024 bytes apart.
DESCRIPTOR = descriptor_bits(leading_bytes=16, stride_bytes=1024, swizzle=128)


def descriptor(tile, k):
    address = T.cuda.cvta_generic_to_shared(tile.ptr_to([k]))
    return T.uint64(DESCRIPTOR) + T.uint64(address // 16)


@T.prim_func
def matmul(
    A: T.Buffer((M, K), "float16"), B: T.Buffer((N, K), "float16"), C: T.Buffer((M, N), "float32")
):
    T.device_entry()
    tile_m, tile_n = T.cta_id([M // TILE, N // TILE])
    t = T.thread_id([128])
    A_tile = T.alloc_shared((TILE * TILE,), "float16", align=1024)
    B_tile = T.alloc_shared((TILE * TILE,), "float16", align=1024)
    d = T.alloc_local((TILE // 2,), "float32")
    for i in T.unroll(TILE // 2):
        d[i] = T.float32(0)

    for step in range(K // TILE):
        for i in range(TILE // 2):
            row, k = T.meta_var((i * 2 + t // TILE, t % TILE))
            at = T.meta_var(swizzle((row * TILE + k) * 2, 128) // 2)
            A_tile[at] = A[tile_m * TILE + row, step * TILE + k]
            B_tile[at] = B[tile_n * TILE + row, step * TILE + k]
        T.ptx.fence.proxy.async_.shared__cta()  # wgmma reads through the asynchronous proxy
        T.cuda.cta_sync()

        T.ptx.wgmma.fence.sync.aligned()
        for k in T.unroll(TILE // 16):
            T.ptx["wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"](
                *[d[i] for i in range(TILE // 2)],
                descriptor(A_tile, k * 16),
                descriptor(B_tile, k * 16),
                *(T.bool(True), 1, 1, 0, 0),  # add to d; neither negated; neither transposed
            )
        T.ptx.wgmma.commit_group.sync.aligned()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        T.cuda.cta_sync()  # every warp has read the tiles, so they may be overwritten

    for i in T.unroll(TILE // 2):
        PinRegister("float32")(d[i])  # or the compiler may read it before the wait
        row = T.meta_var(t // 32 * 16 + i // 2 % 2 * 8 + t % 32 // 4)
        C[tile_m * TILE + row, tile_n * TILE + i // 4 * 8 + t % 4 * 2 + i % 2] = d[i]
