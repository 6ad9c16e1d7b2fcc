"""Matmuls as users might write them."""

from tvm import tirx
from tvm.script import tirx as T

from intrinsics import markers
from schedules import marks


def sizes(shape=None):
    return shape or [tirx.Var(name, "int32") for name in "MNK"]


def bias_relu(shape=None):
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def layer(
        X: T.Buffer((M, K), "float16"),
        W: T.Buffer((N, K), "float16"),
        bias: T.Buffer((N,), "float16"),
        Y: T.Buffer((M, N), "float16"),
    ):
        T.func_attr({"tirx.noalias": True})
        dot = T.sblock_alloc_buffer((M, N), "float32")
        biased = T.sblock_alloc_buffer((M, N), "float32")
        for m, n, r in T.grid(M, N, K):
            with T.sblock("gemm"):
                row, col, red = T.axis.remap("SSR", [m, n, r])
                with T.init():
                    dot[row, col] = T.float32(0)
                dot[row, col] += X[row, red].astype("float32") * W[col, red].astype("float32")
        for m, n in T.grid(M, N):
            with T.sblock("add_bias"):
                row, col = T.axis.remap("SS", [m, n])
                biased[row, col] = dot[row, col] + bias[col].astype("float32")
        for m, n in T.grid(M, N):
            with T.sblock("relu"):
                row, col = T.axis.remap("SS", [m, n])
                Y[row, col] = T.max(biased[row, col], T.float32(0)).astype("float16")

    return layer


def alpha_beta(shape=None):
    """BLAS's form: a scalar parameter, and C updated in place."""
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def gemm(
        A: T.Buffer((M, K), "bfloat16"),
        B: T.Buffer((K, N), "bfloat16"),
        C: T.Buffer((M, N), "float32"),
        alpha: T.float32,
    ):
        P = T.sblock_alloc_buffer((M, N), "float32")
        for i, j, k in T.grid(M, N, K):
            with T.sblock("P"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    P[vi, vj] = T.float32(0)
                P[vi, vj] += A[vi, vk].astype("float32") * B[vk, vj].astype("float32")
        for i, j in T.grid(M, N):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = alpha * P[vi, vj] + T.float32(0.5) * C[vi, vj]

    return gemm


def respelled(shape=None):
    """No epilogue, K as the outer loop and first axis, and both operators commuted."""
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def product(
        out: T.Buffer((M, N), "float32"),
        right: T.Buffer((K, N), "float16"),
        left: T.Buffer((K, M), "float16"),
    ):
        for k, j, i in T.grid(K, N, M):
            with T.sblock("update"):
                vk, vj, vi = T.axis.remap("RSS", [k, j, i])
                with T.init():
                    out[vi, vj] = T.float32(0)
                out[vi, vj] = (
                    right[vk, vj].astype("float32") * left[vk, vi].astype("float32") + out[vi, vj]
                )

    return product


def transposed_result(shape=None):
    """With a scale for each row, and a sum that doesn't start at zero."""
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def product(
        A: T.Buffer((M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        scale: T.Buffer((M,), "float32"),
        D: T.Buffer((N, M), "float32"),
    ):
        P = T.sblock_alloc_buffer((M, N), "float32")
        for i, j, k in T.grid(M, N, K):
            with T.sblock("P"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    P[vi, vj] = T.float32(3)
                P[vi, vj] += A[vi, vk].astype("float32") * B[vj, vk].astype("float32")
        for j, i in T.grid(N, M):
            with T.sblock("D"):
                vj, vi = T.axis.remap("SS", [j, i])
                D[vj, vi] = P[vi, vj] * scale[vi]

    return product


def batched(shape, batch=3):
    """A has a batch axis, and all entries share B."""
    M, N, K = shape

    @T.prim_func(s_tir=True)
    def product(
        A: T.Buffer((batch, M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        C: T.Buffer((batch, M, N), "float32"),
    ):
        for b, i, j, k in T.grid(batch, M, N, K):
            with T.sblock("C"):
                vb, vi, vj, vk = T.axis.remap("SSSR", [b, i, j, k])
                with T.init():
                    C[vb, vi, vj] = T.float32(0)
                C[vb, vi, vj] += A[vb, vi, vk].astype("float32") * B[vj, vk].astype("float32")

    return product


def in_place_relu(shape=None):
    """Each block after the matmul overwrites the result."""
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def layer(
        A: T.Buffer((M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        bias: T.Buffer((N,), "float32"),
        C: T.Buffer((M, N), "float32"),
    ):
        for i, j, k in T.grid(M, N, K):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] += A[vi, vk].astype("float32") * B[vj, vk].astype("float32")
        for i, j in T.grid(M, N):
            with T.sblock("bias"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = C[vi, vj] + bias[vj]
        for i, j in T.grid(M, N):
            with T.sblock("relu"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.max(C[vi, vj], T.float32(0))

    return layer


def plain(dtype, accumulator, shape=None):
    M, N, K = sizes(shape)

    @T.prim_func(s_tir=True)
    def product(
        A: T.Buffer((M, K), dtype), B: T.Buffer((N, K), dtype), C: T.Buffer((M, N), accumulator)
    ):
        for i, j, k in T.grid(M, N, K):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = tirx.const(0, accumulator)
                C[vi, vj] += A[vi, vk].astype(accumulator) * B[vj, vk].astype(accumulator)

    return product


def typed(types, layout="nt", fast=False):
    """Any type that a form takes; sub-byte ones are words along K."""
    M, N, K = sizes()
    a_major, b_major, total = layout[0] == "n", layout[1] == "t", types.d.carrier

    @T.prim_func(s_tir=True)
    def product(
        A: T.Buffer(markers.stored(M, K, a_major), markers.storage_type(types.a)),
        B: T.Buffer(markers.stored(N, K, b_major), markers.storage_type(types.b)),
        C: T.Buffer((M, N), total),
    ):
        T.func_attr({marks.FAST_SUMS: fast})
        for i, j, k in T.grid(M, N, K):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = tirx.const(0, total)
                C[vi, vj] += markers.term(
                    types, A[markers.stored(vi, vk, a_major)], B[markers.stored(vj, vk, b_major)]
                )

    return product


def scaled_operand():
    """A block before the matmul prepares A."""
    M, N, K = sizes()

    @T.prim_func(s_tir=True)
    def product(
        X: T.Buffer((M, K), "float32"),
        gain: T.Buffer((K,), "float32"),
        B: T.Buffer((N, K), "float16"),
        C: T.Buffer((M, N), "float32"),
    ):
        A = T.sblock_alloc_buffer((M, K), "float16")
        for i, k in T.grid(M, K):
            with T.sblock("A"):
                vi, vk = T.axis.remap("SS", [i, k])
                A[vi, vk] = (X[vi, vk] * gain[vk]).astype("float16")
        for i, j, k in T.grid(M, N, K):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] += A[vi, vk].astype("float32") * B[vj, vk].astype("float32")

    return product


def gated_residual():
    """With handles, 64-bit sizes, declared reads, a named value and a branch."""

    @T.prim_func(s_tir=True)
    def layer(a: T.handle, b: T.handle, r: T.handle, c: T.handle):
        M, N, K = T.int64(), T.int64(), T.int64()
        A, B = T.match_buffer(a, (M, K), "float16"), T.match_buffer(b, (K, N), "float16")
        R, C = T.match_buffer(r, (M, N), "float16"), T.match_buffer(c, (M, N), "float16")
        S = T.sblock_alloc_buffer((M, N), "float32")
        for i, j, k in T.grid(M, N, K):
            with T.sblock("S"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                T.reads(B[vk, vj], A[vi, vk])
                T.writes(S[vi, vj])
                with T.init():
                    S[vi, vj] = T.float32(0)
                S[vi, vj] += A[vi, vk].astype("float32") * B[vk, vj].astype("float32")
        for i, j in T.grid(M, N):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                half: T.let[T.float32] = S[vi, vj] * T.float32(0.5)
                if vj <= vi:
                    C[vi, vj] = (half * T.sigmoid(half)).astype("float16") + R[vi, vj]
                else:
                    C[vi, vj] = R[vi, vj]

    return layer
