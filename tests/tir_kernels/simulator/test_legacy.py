"""TVM's older spellings and stock passes: ptx_legacy, sub-byte buffers, pipelines, reductions."""

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import counting, results, zeros

RANDOM = np.random.default_rng(0)


def m8n8(dtype, k, operator=()):
    """In these forms a lane holds one word of a row of A, and one of a column of B."""
    each = k // 4

    @T.prim_func(s_tir=True)
    def kernel(
        A: T.Buffer((8, k), dtype), B: T.Buffer((8, k), dtype), C: T.Buffer((8, 8), "int32")
    ):
        t = T.launch_thread("threadIdx.x", 32)
        a = T.decl_buffer((each,), dtype, scope="local")
        b = T.decl_buffer((each,), dtype, scope="local")
        c = T.decl_buffer((2,), "int32", scope="local")
        for i in T.vectorized(each):
            a[i] = A[t // 4, t % 4 * each + i]
        for i in range(each):
            b[i] = B[t // 4, t % 4 * each + i]
        for i in range(2):
            c[i] = 0
        T.ptx_legacy.mma(
            *(f"m8n8k{k}", "row", "col", dtype, dtype, "int32"),
            *(a.data, 0, b.data, 0, c.data, 0, False, *operator),
            dtype="int32",
        )
        for i in range(2):
            C[t // 4, t % 4 * 2 + i] = c[i]

    return kernel


@pytest.mark.parametrize(
    ("dtype", "k", "low", "high"),
    [("int8", 16, -128, 128), ("int4", 32, -8, 8), ("uint4", 32, 0, 16)],
)
def test_integer_mma(dtype, k, low, high):
    a, b = RANDOM.integers(low, high, (2, 8, k))
    carrier = getattr(ml_dtypes, dtype, dtype)
    *_, c = results(m8n8(dtype, k), a.astype(carrier), b.astype(carrier), zeros((8, 8)))
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize(("name", "combine"), [("xor", np.logical_xor), ("and", np.logical_and)])
def test_binary_mma(name, combine):
    a, b = RANDOM.random((2, 8, 128)) < 0.5
    *_, c = results(m8n8("int1", 128, [name]), a, b, zeros((8, 8)))
    np.testing.assert_array_equal(c, combine(a[:, None], b[None]).sum(-1))


def test_a_sub_byte_element_moves_as_its_whole_word_as_in_cuda():
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((16,), "int4"), Out: T.Buffer((16,), "int4")):
        T.launch_thread("threadIdx.x", 1)
        Out[0] = A[11]

    a = (counting(16) - 8).astype(ml_dtypes.int4)
    _, out = results(kernel, a, np.zeros_like(a))
    assert out.astype(int).tolist() == list(range(8)) + [0] * 8


@pytest.mark.parametrize("transposed", [False, True])
def test_ldmatrix(transposed):
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((16, 8), "float16"), Out: T.Buffer((16, 8), "float16")):
        t = T.launch_thread("threadIdx.x", 32)
        tile = T.decl_buffer((128,), "float16", scope="shared")
        held = T.decl_buffer((4,), "float16", scope="local")
        for i in range(4):
            tile[4 * t + i] = A[t // 2, t % 2 * 4 + i]
        T.ptx_legacy.ldmatrix(
            transposed, 2, ".b16", held.data, 0, tile.data, 8 * t, dtype="float16"
        )
        for i in range(4):
            Out[i // 2 * 8 + t // 4, t % 4 * 2 + i % 2] = held[i]

    a = counting((16, 8), "float16")
    expected = a.reshape(2, 8, 8).swapaxes(1, 2).reshape(16, 8) if transposed else a
    np.testing.assert_array_equal(results(kernel, a, np.zeros_like(a))[1], expected)


@T.prim_func(s_tir=True)
def row_sums_of_squares(A: T.Buffer((4, 512), "float32"), Out: T.Buffer((4,), "float32")):
    Squares = T.sblock_alloc_buffer((4, 512), "float32")
    for i, j in T.grid(4, 512):
        with T.sblock("square"):
            vi, vj = T.axis.remap("SS", [i, j])
            Squares[vi, vj] = A[vi, vj] * A[vi, vj]
    for i, j in T.grid(4, 512):
        with T.sblock("sum"):
            vi, vj = T.axis.remap("SR", [i, j])
            with T.init():
                Out[vi] = T.float32(0)
            Out[vi] += Squares[vi, vj]


def test_a_stock_pipeline_then_a_cross_thread_reduction():
    sch = tvm.s_tir.Schedule(row_sums_of_squares)
    square, total = sch.get_sblock("square"), sch.get_sblock("sum")
    row, column = sch.get_loops(square)
    step, lane = sch.split(column, [None, 64])
    staged = sch.cache_read(square, 0, "shared")
    sch.compute_at(staged, step)
    for loop in (lane, sch.get_loops(staged)[-1]):
        sch.bind(loop, "threadIdx.x")
    sch.bind(row, "blockIdx.x")
    sch.annotate(step, "software_pipeline_stage", [0, 2])
    sch.annotate(step, "software_pipeline_order", [0, 1])
    sch.annotate(step, "software_pipeline_async_stages", [0])
    row, column = sch.get_loops(total)
    sch.bind(row, "blockIdx.x")
    sch.bind(sch.split(column, [None, 64])[1], "threadIdx.x")
    a = RANDOM.integers(-9, 10, (4, 512)).astype("float32")
    np.testing.assert_array_equal(results(sch.mod["main"], a, zeros(4, "f4"))[1], (a * a).sum(1))


def test_cp_async_by_element_offsets():
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((256,), "float16"), Out: T.Buffer((256,), "float16")):
        t = T.launch_thread("threadIdx.x", 32)
        tile = T.decl_buffer((256,), "float16", scope="shared")
        T.s_tir.cp_async_raw.legacy(tile.data, 8 * t, A.data, 248 - 8 * t, 16, dtype="float16")
        T.ptx.cp.async_.wait_all()
        for i in range(8):
            Out[8 * t + i] = tile[8 * t + i]

    a = counting(256, "float16")
    np.testing.assert_array_equal(results(kernel, a, 0 * a)[1], a.reshape(32, 8)[::-1].ravel())
