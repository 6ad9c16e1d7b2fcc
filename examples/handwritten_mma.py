"""One warp, one instruction: a kernel for each family, in nothing but TVM's own TVMScript.

Each computes C = A @ B.T. `tirk.build` leaves a function that has threads as it is:

    tirk run --program examples/handwritten_mma.py:fp16_m16n8k16

Lane t is in group t // 4, which takes a row, and has the place t % 4 along that row.
`tirk intrinsics show` draws any form's layouts.
"""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def fp64_m8n8k4(
    A: T.Buffer((8, 4), "float64"), B: T.Buffer((8, 4), "float64"), C: T.Buffer((8, 8), "float64")
):
    t = T.launch_thread("threadIdx.x", 32)
    d = T.alloc_local((2,), "float64")
    T.ptx["mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"](
        d[0], d[1], A[t // 4, t % 4], B[t // 4, t % 4], T.float64(0), T.float64(0)
    )
    for i in range(2):
        C[t // 4, t % 4 * 2 + i] = d[i]


@T.prim_func(s_tir=True)
def fp16_m8n8k4(
    A: T.Buffer((4, 8, 4), "float16"),
    B: T.Buffer((4, 8, 4), "float16"),
    C: T.Buffer((4, 8, 8), "float16"),
):
    """Four products at once, in the older spelling, which takes arrays and adds in place."""
    t = T.launch_thread("threadIdx.x", 32)
    product, row = T.meta_var((t // 4 % 4, t // 16 * 4 + t % 4))
    a = T.alloc_local((4,), "float16")
    b = T.alloc_local((4,), "float16")
    c = T.alloc_local((8,), "float16")
    for k in range(4):
        a[k] = A[product, row, k]
        b[k] = B[product, row, k]
    for i in range(8):
        c[i] = T.float16(0)
    T.ptx_legacy.mma(
        "m8n8k4", "row", "col", "fp16", "fp16", "fp16", a.data, 0, b.data, 0, c.data, 0, False
    )
    for i in range(8):
        C[product, row, i] = c[i]


@T.prim_func(s_tir=True)
def fp16_m16n8k16(
    A: T.Buffer((16, 16), "float16"),
    B: T.Buffer((8, 16), "float16"),
    C: T.Buffer((16, 8), "float32"),
):
    t = T.launch_thread("threadIdx.x", 32)
    A_pairs = T.decl_buffer((16, 8), "uint32", data=A.data)
    B_pairs = T.decl_buffer((8, 8), "uint32", data=B.data)
    d = T.alloc_local((4,), "float32")
    T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"](
        *[d[i] for i in range(4)],
        *[A_pairs[i % 2 * 8 + t // 4, i // 2 * 4 + t % 4] for i in range(4)],
        *[B_pairs[t // 4, i * 4 + t % 4] for i in range(2)],
        *[T.float32(0) for _ in range(4)],
    )
    for i in range(4):
        C[i // 2 * 8 + t // 4, t % 4 * 2 + i % 2] = d[i]


@T.prim_func(s_tir=True)
def int8_m8n8k16(
    A: T.Buffer((8, 16), "int8"), B: T.Buffer((8, 16), "uint8"), C: T.Buffer((8, 8), "int32")
):
    """The operands' signs may differ. TVM wants integer accumulators as uint32."""
    t = T.launch_thread("threadIdx.x", 32)
    A_words = T.decl_buffer((8, 4), "uint32", data=A.data)
    B_words = T.decl_buffer((8, 4), "uint32", data=B.data)
    d = T.alloc_local((2,), "uint32")
    T.ptx["mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32"](
        d[0], d[1], A_words[t // 4, t % 4], B_words[t // 4, t % 4], T.uint32(0), T.uint32(0)
    )
    for i in range(2):
        C[t // 4, t % 4 * 2 + i] = T.reinterpret("int32", d[i])


@T.prim_func(s_tir=True)
def int4_m8n8k32(
    A: T.Buffer((8, 4), "uint32"), B: T.Buffer((8, 4), "uint32"), C: T.Buffer((8, 8), "int32")
):
    """Eight entries to a word, low bits first: TVM misreads a buffer declared as int4."""
    t = T.launch_thread("threadIdx.x", 32)
    d = T.alloc_local((2,), "uint32")
    T.ptx["mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32"](
        d[0], d[1], A[t // 4, t % 4], B[t // 4, t % 4], T.uint32(0), T.uint32(0)
    )
    for i in range(2):
        C[t // 4, t % 4 * 2 + i] = T.reinterpret("int32", d[i])


@T.prim_func(s_tir=True)
def b1_m8n8k128(
    A: T.Buffer((8, 4), "uint32"), B: T.Buffer((8, 4), "uint32"), C: T.Buffer((8, 8), "int32")
):
    """The number of bits in which each row of A differs from each row of B."""
    t = T.launch_thread("threadIdx.x", 32)
    d = T.alloc_local((2,), "uint32")
    T.ptx["mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc"](
        d[0], d[1], A[t // 4, t % 4], B[t // 4, t % 4], T.uint32(0), T.uint32(0)
    )
    for i in range(2):
        C[t // 4, t % 4 * 2 + i] = T.reinterpret("int32", d[i])


@T.prim_func(s_tir=True)
def sparse_m16n8k16(
    A: T.Buffer((16, 8), "float16"),
    B: T.Buffer((8, 16), "float16"),
    C: T.Buffer((16, 8), "float32"),
):
    """A is the stored half of a 16 x 16 matrix, whose rows 0-7 are zero at odd k, and 8-15 at even.

    Four bits of metadata name the two entries kept of four: 0x8 is 0 and 2, 0xD is 1 and 3. The
    selector, 0, says that each group's first lane gives them, for the group's two rows.
    """
    t = T.launch_thread("threadIdx.x", 32)
    A_pairs = T.decl_buffer((16, 4), "uint32", data=A.data)
    B_pairs = T.decl_buffer((8, 8), "uint32", data=B.data)
    d = T.alloc_local((4,), "float32")
    T.ptx["mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"](
        *[d[i] for i in range(4)],
        *[A_pairs[i * 8 + t // 4, t % 4] for i in range(2)],
        *[B_pairs[t // 4, i * 4 + t % 4] for i in range(2)],
        *[T.float32(0) for _ in range(4)],
        T.uint32(0xDDDD8888),
        0,
    )
    for i in range(4):
        C[i // 2 * 8 + t // 4, t % 4 * 2 + i % 2] = d[i]
