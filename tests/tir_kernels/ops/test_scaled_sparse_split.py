"""Block-scaled fp8, 2:4 weights and tf32x3, through the ops."""

import ml_dtypes
import numpy as np
import pytest

import tir_kernels as tirk
from tir_kernels.golden import weights as golden

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
slow, gpu = pytest.mark.slow, pytest.mark.gpu
BACKENDS = ["sim", pytest.param("ptx", marks=slow), pytest.param("gpu", marks=gpu)]
rng = np.random.default_rng(0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_partial_blocks_of_scales(backend):
    def ones(n, k, of_a, of_b):
        a, b = np.ones((1, k), E4M3), np.ones((n, k), E4M3).T
        scales = {"scale_a": np.float32(of_a), "scale_b": np.float32(of_b), "scale_block": 128}
        return tirk.matmul(a, b, **scales, schedule="wgmma:tile=64x64x128", backend=backend)

    assert (ones(16, 192, [[1, 4]], [[1], [1]]) == 384).all()
    assert ones(192, 128, [[1]], [[1, 2]]).tolist() == [[128] * 128 + [256] * 64]


@slow
@pytest.mark.parametrize("backend", ["ptx", pytest.param("gpu", marks=gpu)])
@pytest.mark.parametrize(
    ("block", "width", "groups", "schedule"),
    [
        (128, 128, 0, None),
        (128, 128, 0, "wgmma:tile=64x64x128,cluster=1x2"),
        (128, 1, 0, "wgmma:tile=64x96x128,split=2"),
        (64, 64, 0, "mma:tile=32x64x128"),
        (256, 256, 0, "wgmma:tile=64x64x128"),
        (128, 128, 3, None),
    ],
)
def test_block_scales(block, width, groups, schedule, backend):
    m, n, k = 72 + block // 256, 200, 500
    a, b = rng.standard_normal((m, k)).astype(E4M3), rng.standard_normal((3, k, n)).astype(E5M2)
    of_a = rng.uniform(0.5, 2, (-(-k // block), m)).astype(np.float32).T
    of_b = rng.uniform(0.5, 2, (3, -(-k // block), -(-n // width))).astype(np.float32)
    of_b = of_b if width == 1 else np.ascontiguousarray(of_b.swapaxes(1, 2)).swapaxes(1, 2)
    x = a.astype(float) * of_a.repeat(block, 1)[:, :k]
    w = b.astype(float) * of_b.repeat(block, 1).repeat(width, 2)[:, :k, :n]
    options = {"scale_a": of_a, "scale_block": block, "schedule": schedule, "backend": backend}
    if groups:
        y, ends = tirk.grouped_matmul(a, b, [9, 9, m], scale_b=of_b, **options), [0, 9, 9, m]
    else:
        y, ends = tirk.matmul(a, b[0], scale_b=of_b[0], **options), [0, m]
    for own, start, end in zip(w, ends, ends[1:], strict=False):
        allowed = golden.interval(x[start:end], own.T, "float8_e4m3fn", "bfloat16")
        assert not allowed.wrong(y[start:end].astype(float)).any()


def test_bad_block_scales():
    a, one = np.ones((4, 128), E4M3), np.ones((1, 1), np.float32)
    good = {"scale_a": one.repeat(4, 0), "scale_b": one, "scale_block": 128}
    for changes, message in [
        ({"scale_a": one}, r"scale_a must be \(4, 1\)"),
        ({"scale_b": one.repeat(2, 1)}, r"scale_b must be \(1, 1\) or \(1, 4\)"),
        ({"scale_b": one.astype(float)}, "scale_b must be float32"),
        ({"scale_b": None}, "all three"),
        ({"scale_block": 48}, "multiple of 32"),
        ({"accumulate": "fast"}, "leave out"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tirk.matmul(a, a.T, **good | changes)
    with pytest.raises(TypeError, match="for fp8 operands"):
        tirk.matmul(a.astype(BF16), a.astype(BF16).T, **good)


def two_of_four(n, k, dtype):
    kept = rng.permuted(np.broadcast_to([1, 1, 0, 0], (n, k // 4, 4)), axis=-1).reshape(n, k)
    return (rng.integers(-3, 4, (n, k)) * kept).astype(dtype)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_non_zero_in_each_four(backend):
    weight = tirk.sparsify(np.tile(np.float16([0, 0, 0, 5]), (8, 8)))
    assert (tirk.linear(np.ones((2, 32), np.float16), weight, backend=backend) == 40).all()


def named(family, opcode):
    start = "wgmma.mma_async.sp" if family == "wgmma" else "mma.sp::ordered_metadata"
    return f"{family}:tile=64x48x128,form={start}.sync.aligned.{opcode}"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("dtype", "schedule"),
    [(np.int8, "mma:tile=32x32x128")]
    + [
        pytest.param(*case, marks=slow)
        for case in [
            (BF16, "wgmma"),
            (E4M3, "wgmma"),
            (np.int8, "wgmma:tile=128x16x256,split=2"),
            (np.float16, "wgmma:tile=64x16x128,a_source=reg"),
            (E5M2, "mma:tile=32x32x64"),
            (np.float16, named("wgmma", "m64n24k32.f32.f16.f16")),
            (np.float16, named("mma", "m16n8k16.row.col.f32.f16.f16.f32")),
            (np.int8, named("mma", "m16n8k32.row.col.s32.s8.s8.s32")),
            (np.float16, "simt:tile=16x32x8,threads=8x4"),
        ]
    ],
)
def test_sparse(dtype, schedule, backend):
    w, x = two_of_four(150, 204, dtype), rng.integers(-3, 4, (19, 204)).astype(dtype)
    bias = rng.integers(-9, 9, 150).astype(np.float32)
    options = {"out_dtype": "float32", "schedule": schedule, "backend": backend}
    y = tirk.linear(x, tirk.sparsify(w), bias, activation="relu", **options)
    np.testing.assert_array_equal(y, np.maximum(x.astype(float) @ w.astype(float).T + bias, 0))


@slow
@pytest.mark.parametrize("backend", ["sim", pytest.param("gpu", marks=gpu)])
def test_only_fast_sparse_sums_lose_small_terms_of_later_steps(backend):
    w, x = np.tile(np.array([1, 1, 0, 0], E4M3), (8, 128)), np.zeros((1, 512), E4M3)
    w[:, 0], x[0, 0], x[0, 256:] = 256, 256, 1
    options = {"out_dtype": "float32", "schedule": "wgmma:tile=64x16x128", "backend": backend}
    assert (tirk.linear(x, tirk.sparsify(w), **options) == 2**16 + 128).all()
    assert (tirk.linear(x, tirk.sparsify(w), accumulate="fast", **options) == 2**16).all()


def test_accumulate_is_refused_for_dense_weights():
    with pytest.raises(ValueError, match="accumulate is for Sparse"):
        tirk.linear(np.ones((1, 16), E4M3), np.ones((16, 16), E4M3), accumulate="fast")


@slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_torch_compile(device):
    torch = pytest.importorskip("torch")
    w = torch.from_numpy(two_of_four(16, 128, np.float16)).to(device)
    weight, narrow = tirk.sparsify(w), w.to(torch.float8_e4m3fn)
    scales = {"scale_a": w.new_ones(4, 1).float(), "scale_b": w.new_ones(1, 1).float() * 2}

    def both(x):
        scaled = tirk.matmul(x.to(narrow.dtype), narrow.T, **scales, scale_block=128)
        return tirk.linear(x, weight).float(), scaled.float()

    for function in (both, both, torch.compile(both, fullgraph=True, backend="aot_eager")):
        sparse, scaled = function(w.new_ones(4, 128))
        assert (sparse == w.sum(1)).all() and (scaled == 2 * w.sum(1)).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_tf32x3_keeps_low_bits_infinities_and_nan(backend):
    quiet, largest = np.uint32(0x7F800001).view(np.float32), np.finfo(np.float32).max
    a, b = np.zeros((2, 6, 8), np.float32)
    a[:, 3] = 1 + 2**-20, np.inf, -np.inf, quiet, largest, 0
    b[:, 3] = 1, 1 - 2**-13, 0, 2**-149, -np.inf, 0.5
    y = tirk.matmul(a, b.T, precision="tf32x3", schedule="wgmma:tile=64x16x32", backend=backend)
    with np.errstate(invalid="ignore"):
        wanted = np.outer(a[:, 3], b[:, 3])
    # A subnormal's low bits are lost.
    np.testing.assert_allclose(np.delete(y, 3, 1), np.delete(wanted, 3, 1), rtol=2**-21)
    np.testing.assert_array_equal(y[1:4, 3], wanted[1:4, 3])
    assert y[0, 0] == a[0, 3]


@slow
@pytest.mark.parametrize("backend", ["sim", pytest.param("gpu", marks=gpu)])
@pytest.mark.parametrize(
    ("options", "schedule"),
    [({}, None), ({"layout": "tn", "batch": 2, "scale_a": "row"}, "mma:tile=32x32x32")],
)
def test_tf32x3_meets_its_bound(options, schedule, backend):
    problem = tirk.Problem(dtype="fp32", precision="tf32x3", shape=(40, 24, 70), **options)
    assert tirk.check(tirk.build(problem, schedule), backend=backend).compared
