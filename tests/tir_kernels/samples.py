"""Programs as users would write them, for the runtime's and the goldens' tests."""

import numpy as np
from tvm.script import tirx as T

M, N, K = 8, 16, 24


def integers(shape, dtype="float16", seed=0):
    from tir_kernels.runtime.arrays import numpy_type

    return np.random.default_rng(seed).integers(-3, 4, shape).astype(numpy_type(dtype))


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def by_hand(bug=None):
    """C = A @ B.T with a thread for each element, and perhaps a bug that is no fault."""
    terms = K - 1 if bug == "short sum" else K
    columns = N - 4 if bug == "unwritten" else N
    accumulator = "float16" if bug == "half accumulator" else "float32"

    @T.prim_func(s_tir=True)
    def kernel(
        A: T.Buffer((M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        C: T.Buffer((M, N), "float32"),
    ):
        i = T.launch_thread("blockIdx.x", M)
        j = T.launch_thread("threadIdx.x", columns)
        total = T.alloc_local((1,), accumulator)
        total[0] = T.Cast(accumulator, 0)
        for k in range(terms):
            total[0] += T.Cast(accumulator, A[i, k]) * T.Cast(accumulator, B[j, k])
        C[i, j] = T.Cast("float32", total[0])

    return kernel


@T.prim_func(s_tir=True)
def axpy(alpha: T.float32, x: T.handle, y: T.handle):
    n = T.int32()
    X = T.match_buffer(x, (n,), "float32")
    Y = T.match_buffer(y, (n,), "float32")
    for block in T.thread_binding((n + 31) // 32, "blockIdx.x"):
        for thread in T.thread_binding(32, "threadIdx.x"):
            if block * 32 + thread < n:
                Y[block * 32 + thread] += alpha * X[block * 32 + thread]


def with_epilogue(epilogue, dtype="float16", shape=None):
    """Y = epilogue(X @ W.T, bias, the earlier Y), under names of the user's own."""
    from tvm import tirx

    rows, outputs, depth = shape or (
        tirx.Var(name, "int32") for name in ("rows", "outputs", "depth")
    )

    @T.prim_func(s_tir=True)
    def linear(
        X: T.Buffer((rows, depth), dtype),
        W: T.Buffer((outputs, depth), dtype),
        bias: T.Buffer((outputs,), "float32"),
        Y: T.Buffer((rows, outputs), dtype),
    ):
        acc = T.sblock_alloc_buffer((rows, outputs), "float32")
        for i, j, k in T.grid(rows, outputs, depth):
            with T.sblock("dot"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    acc[vi, vj] = T.float32(0)
                acc[vi, vj] += T.Cast("float32", X[vi, vk]) * T.Cast("float32", W[vj, vk])
        for i, j in T.grid(rows, outputs):
            with T.sblock("finish"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = T.Cast(dtype, epilogue(acc[vi, vj], bias[vj], Y[vi, vj]))

    return linear


def bias_relu(total, bias, earlier):
    return T.max(total + bias, T.float32(0))


def beta(total, bias, earlier):
    return total * T.float32(0.3) + T.Cast("float32", earlier) * T.float32(0.7)


def sigmoid(total, bias, earlier):
    return T.sigmoid(total * T.float32(0.125) + bias)
