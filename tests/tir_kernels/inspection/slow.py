"""Hand-written kernels, each with something that slows it."""

from tvm.script import tirx as T

from intrinsics import lookup
from intrinsics.sync import SetMaxRegisters

BLOCKS = 132
SAY = '__device__ void say() { printf("."); }'
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
MMA = lookup("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32").instruction()


def transpose(swizzled):
    """Through a shared tile, each of whose columns lies in one bank unless it is swizzled."""
    mask = 31 * swizzled

    @T.prim_func(s_tir=True)
    def kernel(X: T.Buffer((BLOCKS, 32, 32), "float32"), Y: T.Buffer((BLOCKS, 32, 32), "float32")):
        block = T.launch_thread("blockIdx.x", BLOCKS)
        row = T.launch_thread("threadIdx.y", 32)
        column = T.launch_thread("threadIdx.x", 32)
        tile = T.alloc_buffer((32, 32), "float32", scope="shared")
        tile[row, column ^ row & mask] = X[block, row, column]
        Y[block, row, column] = tile[column, row ^ column & mask]

    return kernel


@T.prim_func(s_tir=True)
def strided(X: T.Buffer((BLOCKS, 32, 32), "float32"), Y: T.Buffer((BLOCKS, 32, 32), "float32")):
    block = T.launch_thread("blockIdx.x", BLOCKS)
    row = T.launch_thread("threadIdx.y", 32)
    column = T.launch_thread("threadIdx.x", 32)
    Y[block, row, column] = X[block, column, row]


@T.prim_func(s_tir=True)
def indexed(At: T.Buffer((128,), "int32"), Y: T.Buffer((BLOCKS, 64, 128), "float32")):
    block = T.launch_thread("blockIdx.x", BLOCKS)
    t = T.launch_thread("threadIdx.x", 128)
    held = T.alloc_local((64,), "float32")
    for i in T.unroll(64):
        held[i] = T.float32(0)
    for i in range(64):
        held[At[i]] += Y[block, i, t]
    for i in T.unroll(64):
        Y[block, i, t] = held[i]


@T.prim_func(s_tir=True)
def crowded(Y: T.Buffer((BLOCKS, 96, 1024), "float32")):
    """96 live values, where 1,024 threads have 64 registers each."""
    block = T.launch_thread("blockIdx.x", BLOCKS)
    t = T.launch_thread("threadIdx.x", 1024)
    held = T.alloc_local((96,), "float32")
    for i in T.unroll(96):
        held[i] = Y[block, i, t]
    T.tvm_storage_sync("shared")
    for i in T.unroll(96):
        Y[block, i, t] = held[95 - i]


def reshares(least_blocks):
    @T.prim_func(s_tir=True)
    def kernel(Y: T.Buffer((BLOCKS, 256), "float32")):
        block = T.launch_thread("blockIdx.x", BLOCKS)
        t = T.launch_thread("threadIdx.x", 256)
        if least_blocks > 0:
            T.attr(0, "tirx.launch_bounds_min_blocks_per_sm", least_blocks)
        if t < 128:
            SetMaxRegisters(40, increase=False)()
        Y[block, t] = Y[block, t] * 2

    return kernel


def wgmmas(calls=False, writes=False):
    """Two wgmmas in one group, perhaps after a printf, or with a write to a sum after each."""

    @T.prim_func
    def kernel(At: T.Buffer((2,), "uint64"), Y: T.Buffer((BLOCKS, 5, 128), "float32")):
        T.device_entry()
        block = T.cta_id([BLOCKS])
        t = T.thread_id([128])
        d = T.alloc_local((4,), "float32")
        for i in T.unroll(4):
            d[i] = T.float32(0)
        if calls:
            T.cuda.func_call("say", source_code=SAY)
        for k in T.unroll(2):
            T.ptx.wgmma.fence.sync.aligned()
            T.ptx[WGMMA](d[0], d[1], d[2], d[3], At[0], At[1], T.bool(True), 1, 1, 0, 0)
            if writes:
                d[0] = d[0] * Y[block, 4, t] + T.Cast("float32", k)
        T.ptx.wgmma.commit_group.sync.aligned()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        for i in T.unroll(4):
            Y[block, i, t] = d[i]

    return kernel


@T.prim_func(s_tir=True)
def unreachable(Y: T.Buffer((BLOCKS, 128), "float32")):
    block = T.launch_thread("blockIdx.x", BLOCKS)
    t = T.launch_thread("threadIdx.x", 128)
    d = T.alloc_local((4,), "float32")
    for i in T.unroll(4):
        d[i] = Y[block, t]
    if T.popcount(T.uint32(t)) > 32:
        MMA(d[0], d[1], d[2], d[3], 0, 0, 0, d[0], d[1], d[2], d[3])
    Y[block, t] = d[0]
