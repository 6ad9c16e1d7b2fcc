"""Arithmetic, conversions, vectors and what a warp computes together."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import counting, results, zeros


def elementwise(function, out_dtype, *inputs):
    x, y, z = (*inputs, *inputs, *inputs)[:3]
    count, dtype = len(x), str(x.dtype)

    @T.prim_func(s_tir=True)
    def kernel(
        X: T.Buffer((count,), dtype),
        Y: T.Buffer((count,), dtype),
        Z: T.Buffer((count,), dtype),
        Out: T.Buffer((count,), out_dtype),
    ):
        for t in T.thread_binding(count, "threadIdx.x"):
            Out[t] = function(*(X[t], Y[t], Z[t])[: len(inputs)])

    return results(kernel, x, y, z, zeros(count, getattr(ml_dtypes, out_dtype, out_dtype)))[-1]


def nearest(exact, dtype):
    guess = dtype(float(exact))
    candidates = [guess, np.nextafter(guess, dtype(-np.inf)), np.nextafter(guess, dtype(np.inf))]
    return min(candidates, key=lambda found: abs(Fraction(float(found)) - exact))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_product_in_a_sum_is_rounded_once(dtype):
    x, y, z = np.random.default_rng(0).normal(size=(3, 200)).astype(dtype)
    # In float32, this sum is a tie if it is first rounded to float64.
    x[0], y[0], z[0] = (1 + 2.0**-23) * 2.0**-24, 1 - 2.0**-23, 1 + 2.0**-23
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c)
        for a, b, c in zip(x.tolist(), y.tolist(), z.tolist(), strict=True)
    ]
    found = elementwise(lambda a, b, c: a * b + c, dtype.__name__, x, y, z)
    assert found.tolist() == [nearest(value, dtype) for value in exact]
    assert (found != x * y + z).any()


EDGES = np.array([np.nan, np.inf, -1e30, 2.9, -2.9, 500], np.float32)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int32", [0, 2**31 - 1, -(2**31), 2, -2, 500]),
        ("uint32", [0, 2**32 - 1, 0, 2, 0, 500]),
        ("float16", [np.nan, np.inf, -np.inf, 2.900390625, -2.900390625, 500]),
        ("bfloat16", [np.nan, np.inf, -202 * 2.0**92, 2.90625, -2.90625, 500]),
        ("float8_e4m3fn", [np.nan, 448, -448, 3, -3, 448]),
    ],
)
def test_conversions_round_and_saturate_as_cudas(dtype, expected):
    found = elementwise(lambda x: T.Cast(dtype, x), dtype, EDGES)
    np.testing.assert_array_equal(found.astype(np.float64), expected)


def test_max_ignores_nan_as_fmaxf_does():
    found = elementwise(lambda x: T.max(x, T.float32(0)), "float32", EDGES)
    np.testing.assert_array_equal(found, np.array([0, np.inf, 0, 2.9, 0, 500], np.float32))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *((name, getattr(math, name)) for name in ("exp", "log", "tanh", "erf", "sqrt", "floor")),
        ("rsqrt", lambda x: x**-0.5),
        ("abs", abs),
        ("round", round),
    ],
)
def test_maths_functions_are_rounded_correctly(name, function):
    x = np.arange(1, 21, dtype=np.float32) / 4
    expected = np.array([function(value) for value in x.tolist()], np.float32)
    np.testing.assert_array_equal(elementwise(getattr(T, name), "float32", x), expected)


@pytest.mark.parametrize(
    ("in_tir", "in_python"),
    [
        (T.truncdiv, lambda a, b: int(Fraction(a, b))),
        (T.truncmod, lambda a, b: a - int(Fraction(a, b)) * b),
        (T.floordiv, lambda a, b: a // b),
        (T.floormod, lambda a, b: a % b),
        (lambda a, b: T.clz(a) + b, lambda a, b: 32 - (a % 2**32).bit_length() + b),
        (
            lambda a, b: T.Cast("int32", T.popcount(T.Cast("uint32", a ^ b))),
            lambda a, b: ((a ^ b) % 2**32).bit_count(),
        ),
    ],
)
def test_integers(in_tir, in_python):
    a, b = [7, -7, 7, -7, 0, 2**31 - 1], [2, 2, -2, -2, 5, 3]
    found = elementwise(in_tir, "int32", np.array(a, np.int32), np.array(b, np.int32))
    assert found.tolist() == list(map(in_python, a, b))


def test_vectors():
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((512,), "float16"), Out: T.Buffer((128,), "uint32")):
        for t in T.thread_binding(32, "threadIdx.x"):
            whole = T.meta_var(A[T.Ramp(8 * t, 1, 8)] + T.Broadcast(T.float16(1), 8))
            strided = T.meta_var(A[T.Ramp(t + 1, 3, 4)])
            mixed = T.meta_var(T.Shuffle([whole, strided], [7, 0, 8, 9, 2, 3, 11, 11]))
            Out[T.Ramp(4 * t, 1, 4)] = T.reinterpret("uint32x4", mixed)

    a = counting(512, "float16")
    rows = np.hstack([a[:256].reshape(32, 8) + 1, a[np.arange(1, 33)[:, None] + [0, 3, 6, 9]]])
    _, out = results(kernel, a, zeros(128, "uint32"))
    np.testing.assert_array_equal(out.view(np.float16), rows[:, [7, 0, 8, 9, 2, 3, 11, 11]].ravel())


def test_shuffles_and_votes():
    everyone = T.uint32(0xFFFFFFFF)

    @T.prim_func
    def kernel(Out: T.Buffer((64, 8), "uint32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([64])
        own: T.uint32 = T.Cast("uint32", t)
        Out[t, 0] = T.tvm_warp_shuffle(everyone, own, 3, 8, 32)
        Out[t, 1] = T.tvm_warp_shuffle_up(everyone, own, 3, 16, 32)
        Out[t, 2] = T.tvm_warp_shuffle_down(everyone, own, 3, 16, 32)
        Out[t, 3] = T.tvm_warp_shuffle_xor(everyone, own, 5, 32, 32)
        Out[t, 4] = T.cuda.ballot_sync(everyone, t < 36)
        Out[t, 5] = T.cuda.reduce_add_sync_u32(everyone, own)
        T.ptx["vote_sync.all.pred"](Out[t, 6], t < 36, everyone)
        T.ptx["shfl_sync.bfly.b32"](Out[t, 7], own, T.uint32(16), T.uint32(31), everyone)

    assert results(kernel, zeros((64, 8), "uint32"))[0].tolist() == [
        [t & ~7 | 3, t - 3 * (t % 16 >= 3), t + 3 * (t % 16 < 13), t ^ 5]
        + ([2**32 - 1, 496, 1] if t < 32 else [15, 1520, 0])
        + [t ^ 16]
        for t in range(64)
    ]


def test_ptx_moves_conversions_and_arithmetic():
    @T.prim_func
    def kernel(A: T.Buffer((32, 2), "float32"), Out: T.Buffer((32, 2), "uint32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        x = T.alloc_local((2,), "float32")
        halves = T.alloc_local((2,), "uint16")
        words = T.alloc_local((2,), "uint32")
        T.ptx["ld.global.v2.f32"](x[0], x[1], A.ptr_to([t, 0]))
        T.ptx["fma.rn.f32"](x[0], x[0], x[1], x[1])
        T.ptx["cvt.rn.f16x2.f32"](words[0], x[0], x[1])
        T.ptx["mov.b32"](halves[0], halves[1], words[0])
        T.ptx["cvt.f32.f16"](x[1], halves[1])
        T.ptx["cvt.rzi.u32.f32"](words[1], x[1])
        T.ptx["st.global.v2.u32"](Out.ptr_to([t, 0]), words[0], words[1])

    a = counting((32, 2), "float32") / 2
    high = (a[:, 0] * a[:, 1] + a[:, 1]).astype(np.float16)
    _, out = results(kernel, a, zeros((32, 2), "uint32"))
    np.testing.assert_array_equal(out.view(np.float16)[:, :2], np.column_stack([a[:, 1], high]))
    np.testing.assert_array_equal(out[:, 1], np.floor(high))


def test_pointers_and_special_registers():
    @T.prim_func
    def kernel(
        A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), Out: T.Buffer((2, 40), "int32")
    ):
        T.device_entry()
        b = T.cta_id([2])
        t = T.thread_id([40])
        row = T.decl_buffer((40,), "int32", data=Out.ptr_to([b, 0]))
        in_a: T.uint64 = T.reinterpret("uint64", A.ptr_to([t % 8]))
        in_b: T.uint64 = T.reinterpret("uint64", B.ptr_to([t % 8]))
        either = T.meta_var(T.reinterpret("handle", T.if_then_else(t < 20, in_a, in_b)))
        row[t] = T.cuda.ldg(either, "int32") + 100 * T.cuda.mov_sreg(32, "laneid")
        T.call_extern("int32", "atomicMax", row.ptr_to([t]), 1000 * T.cuda.mov_sreg(32, "ctaid.x"))

    *_, out = results(kernel, counting(8), -counting(8), zeros((2, 40)))
    t = np.arange(40)
    first = np.where(t < 20, 1, -1) * (t % 8) + 100 * (t % 32)
    np.testing.assert_array_equal(out, np.maximum(first, [[0], [1000]]))
