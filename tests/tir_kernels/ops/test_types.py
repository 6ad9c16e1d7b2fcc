import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2, int4, uint4

import tir_kernels as tirk

TYPES = [
    {"dtype": "fp64"},
    {"dtype": "fp32"},
    {"dtype": "tf32"},
    {"dtype": "fp16", "accumulate": "float16"},
    {"dtype": "e4m3,e5m2", "scale_a": "row", "scale_b": "scalar"},
    {"dtype": "uint8,int8"},
    {"dtype": "int4,uint4"},
    {"dtype": "b1", "bitop": "and"},
    {"dtype": "b1", "bitop": "xor"},
]


def drawn(shape, low, high, dtype, seed=0):
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.lengthy
@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize("flags", TYPES, ids=lambda flags: "-".join(flags.values()))
def test_every_type_on_a_ragged_shape(flags, layout, backend):
    # No size fills a tile, or K a word. Rows stay aligned, which saves a second build.
    k = {"fp32": 20, "int4,uint4": 158, "b1": 1140}.get(flags["dtype"], 144)
    shape = (4, 8, k) if flags["dtype"] == "fp32" else (48, 16, k)
    kernel = tirk.build(tirk.Problem(shape=shape, layout=layout, **flags))
    assert tirk.check(kernel, backend=backend).backend == backend


def test_fast_sums_with_the_other_kinds_of_scale(backend):
    scales = {"scale_a": "tensor", "scale_b": "column"}
    problem = tirk.Problem(dtype="e5m2", shape=(19, 24, 144), accumulate="fast", **scales)
    assert tirk.check(tirk.build(problem), backend=backend).backend == backend


def test_int8_at_its_most_negative(backend):
    a = np.full((3, 64), -128, np.int8)
    c = tirk.matmul(a, a.T, backend=backend)
    assert c.dtype == np.int32
    assert (c == 1_048_576).all()


@pytest.mark.parametrize("k", [1, 13])
def test_int4_with_negative_nibbles_and_a_partial_word(k, backend):
    a, b = drawn((5, k), -8, 7, int4), drawn((k, 6), 0, 15, uint4, seed=1)
    a[0], b[:, 0] = -8, 15
    np.testing.assert_array_equal(tirk.matmul(a, b, backend=backend), product(a, b))
    packed = tirk.pack(a.astype(int), "int4", axis=1)
    np.testing.assert_array_equal(tirk.matmul(packed, b, backend=backend), product(a, b))


@pytest.mark.parametrize(("op", "combine"), [("xor", np.logical_xor), ("and", np.logical_and)])
def test_bits_with_a_partial_word_whose_padding_is_dirty(op, combine, backend):
    a, b = drawn((5, 45), 0, 1, bool), drawn((45, 6), 0, 1, bool, seed=1)
    counts = combine(a[:, :, None], b[None]).sum(1)
    c = tirk.binary_matmul(a, b, op, backend=backend)
    assert c.dtype == np.int32
    np.testing.assert_array_equal(c, counts)
    words = tirk.pack(b, "b1", axis=0).words.copy(order="F")
    words[-1] |= 0xFFFFE000
    tirk.binary_matmul(a, tirk.Packed(words, "b1", 0, length=45), op, out=c, backend=backend)
    np.testing.assert_array_equal(c, counts)


@pytest.mark.parametrize("schedule", ["mma", "wgmma"])
def test_tf32_ignores_the_low_13_bits(schedule, backend):
    a, identity = np.full((8, 8), 1 + 3 * 2**-12, np.float32), np.eye(8, dtype=np.float32)
    c = tirk.matmul(a, identity.T, precision="tf32", schedule=schedule, backend=backend)
    assert (c == 1).all()


def test_float32_stays_float32_unless_asked(backend):
    a, identity = np.full((4, 4), 1 + 2**-23, np.float32), np.eye(4, dtype=np.float32)
    np.testing.assert_array_equal(tirk.matmul(a, identity.T, backend=backend), a)


@pytest.mark.lengthy
def test_fp8_sums_are_promoted_unless_fast(backend):
    a = np.ones((8, 4096), float8_e4m3fn)
    a[:, 0] = 256
    c = tirk.matmul(a, a.T, out_dtype="float32", backend=backend)
    # Only the ones that share the first 128 entries with 256 * 256 can be lost.
    assert ((c >= 69_631 - 127) & (c <= 69_631)).all()
    # A GPU's default would split K, and so keep the ones in all parts but the first.
    whole = {"schedule": "wgmma:tile=64x64x128", "backend": backend}
    fast = tirk.matmul(a, a.T, out_dtype="float32", accumulate="fast", **whole)
    assert (fast == 65_536).all()


def test_scales_in_the_shapes_that_people_have(backend):
    a, b = drawn((6, 16), -2, 2, float8_e4m3fn), drawn((5, 16), -2, 2, float8_e5m2, seed=1).T
    rows = np.array([1, 2, 4, 0.5, -1, 0])
    expected = product(a, b) * rows[:, None] / 4
    for scale_a, scale_b in [
        (rows, 0.25),
        (rows[:, None].astype(np.float16), np.array(0.25)),
        (list(rows), ml_dtypes.bfloat16(0.25)),
    ]:
        c = tirk.matmul(a, b, scale_a=scale_a, scale_b=scale_b, backend=backend)
        assert c.dtype == ml_dtypes.bfloat16
        np.testing.assert_array_equal(c.astype(float), expected)


def test_scaled_integers_give_floats(backend):
    a, columns = drawn((4, 16), -128, 127, np.int8), np.array([[0.1, 2, -3, 4]], np.float32)
    c = tirk.matmul(a, a.T, scale_b=columns, backend=backend)
    np.testing.assert_array_equal(c, product(a, a.T).astype(np.float32) * columns, strict=True)


def test_with_no_k_no_bit_is_counted():
    c = tirk.binary_matmul(tirk.pack(np.ones((2, 0), bool), "b1", 1), np.ones((0, 3), bool))
    np.testing.assert_array_equal(c, np.zeros((2, 3), np.int32), strict=True)


HALVES, BYTES, BITS = (np.ones((4, 4), dtype) for dtype in (np.float16, np.int8, bool))
NIBBLES = tirk.pack(BYTES, "int4", axis=1)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        (BITS, BITS, {}, TypeError, "use binary_matmul"),
        (NIBBLES, BYTES, {}, TypeError, "A of int4 with B of int8 is not supported"),
        (NIBBLES, NIBBLES, {}, ValueError, "b is packed along axis 1, and its K is axis 0"),
        (HALVES, HALVES, {"precision": "tf32"}, ValueError, "is for fp32 operands"),
        (HALVES, HALVES, {"accumulate": "fast"}, ValueError, "use one of float32, float16"),
        (HALVES, HALVES, {"scale_a": np.ones((1, 4))}, ValueError, "a value for each row"),
        (HALVES, HALVES, {"scale_b": np.ones(3)}, ValueError, "a value for each column"),
        (HALVES, HALVES, {"scale_b": np.ones(4, complex)}, TypeError, "real numbers"),
        (BYTES, BYTES, {"scale_a": 2, "out_dtype": "int32"}, TypeError, "inputs and scales"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(a, b, options, error, message):
    with pytest.raises(error, match=message):
        tirk.matmul(a, b, **options)


def test_binary_matmuls_mistakes_are_named():
    with pytest.raises(TypeError, match="takes bool matrices or Packed b1, not int8"):
        tirk.binary_matmul(BYTES, BITS)
    with pytest.raises(ValueError, match="op 'or' is not supported; use one of xor, and"):
        tirk.binary_matmul(BITS, BITS, "or")
    with pytest.raises(TypeError, match="out is float16"):
        tirk.binary_matmul(BITS, BITS, out=HALVES)
