"""`linear` and `grouped_matmul` with quantized weights."""

import ml_dtypes
import numpy as np
import pytest

import tir_kernels as tirk
from intrinsics.archs import SM_80, SM_90A, SM_100A, SM_120A
from schedules.choose import decoded
from tests.tir_kernels.packing import checkpoints
from tir_kernels.golden import weights as golden
from tir_kernels.programs.quantized import Use, quantized

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
WGMMA, MMA = "wgmma:tile=64x8x64", "mma:tile=16x32x64,warps=1x2"
slow, gpu = pytest.mark.slow, pytest.mark.gpu
BACKENDS = ["sim", pytest.param("ptx", marks=slow), pytest.param("gpu", marks=gpu)]
KINDS = {
    "int4": {"group": 64},
    "int4 zeros": {"group": 32, "zero_point": True},
    "int4 odd groups": {"group": 24, "zero_point": True},
    "int4 channel": {"zero_point": True},
    "int8": {},
    "int8 zeros": {"group": 64, "zero_point": True},
    "mxfp4": {},
    "nvfp4": {},
}
load = tirk.Quantized.from_checkpoint
rng = np.random.default_rng(0)


def drawn(kind, *shape, size=1):
    return tirk.quantize(rng.standard_normal(shape) * size, kind.split()[0], **KINDS[kind])


def assert_right(y, x, w):
    assert not golden.interval(x, w, x.dtype.name, y.dtype.name, True).wrong(y.astype(float)).any()


def sums(weight, backend, x=1, dtype=BF16, schedule=WGMMA):
    ones = np.full((1, weight.shape[1]), x, dtype)
    return tirk.linear(ones, weight, out_dtype="float32", schedule=schedule, backend=backend)


@slow
@pytest.mark.parametrize("backend", ["ptx", pytest.param("gpu", marks=gpu)])
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("kind", KINDS)
def test_each_weight_is_rounded_once(kind, dtype, backend):
    """Rows of the identity give the weights themselves. A row's factor comes after the sum."""
    weight = drawn(kind, 40, 128)
    y = tirk.linear(np.eye(128, dtype=dtype), weight, out_dtype="float32", backend=backend)
    if weight.group is None or kind == "nvfp4":
        np.testing.assert_allclose(y.T, weight.dense(), rtol=2**-23)
    else:
        np.testing.assert_array_equal(y.T, weight.dense().astype(dtype).astype(np.float32))


@slow
@pytest.mark.parametrize("backend", ["sim", pytest.param("gpu", marks=gpu)])
@pytest.mark.parametrize(
    ("kind", "k", "schedule"),
    [
        ("int4", 192, "wgmma:tile=64x16x128,split=4"),
        ("int4", 192, "wgmma:tile=64x16x32,in_flight=0,copy=cp.async,specialize=off,persist=off"),
        ("int4 zeros", 256, "wgmma:tile=64x16x64,cluster=2x1"),
        ("int4 zeros", 256, "wgmma:tile=64x8x64,ping_pong=on"),
        ("int4", 128, "wgmma:tile=128x24x64,store=tma"),
        ("int4", 1088, "wgmma:tile=64x8x512,stages=2"),
        ("int4", 1024, "wgmma:tile=64x8x512,stages=2,in_flight=0"),
        ("int8", 64, "wgmma:tile=64x16x16"),
        ("int4", 16, "wgmma:tile=64x16x64,split=2"),
        ("int4 channel", 77, "wgmma:tile=256x16x64"),
        ("int8 zeros", 130, MMA),
        ("mxfp4", 96, f"{MMA},split=3"),
        ("nvfp4", 80, "wgmma:tile=64x16x256,stages=2"),
        ("nvfp4", 64, "simt:tile=16x32x8,threads=8x4"),
    ],
)
def test_schedules(kind, k, schedule, backend):
    weight, x = drawn(kind, 150, k), rng.standard_normal((19, k)).astype(BF16)
    assert_right(tirk.linear(x, weight, schedule=schedule, backend=backend), x, weight.dense())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("k", "q", "zeros", "scales", "expected"),
    [
        pytest.param(512, 6, [5, 5], [1, 2], 768, marks=slow),
        pytest.param(128, 3, [0], [1], 384, marks=slow),
        (128, 8, [1, 2, 3, 4], [1, 1, 1, 1], 704),
    ],
)
def test_groups_and_zero_points(k, q, zeros, scales, expected, backend):
    parts = np.full((8, k), q), np.tile(zeros, (8, 1)), np.tile(np.float16(scales), (8, 1))
    assert (sums(load("gptq_v2", checkpoints.gptq_v2(*parts)), backend) == expected).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_padding_adds_nothing(backend):
    parts = np.full((8, 200), 9), np.full((8, 2), 7), np.ones((8, 2), np.float16)
    weight = load("gptq", checkpoints.gptq(*parts), group=128)
    assert (sums(weight, backend, dtype=np.float16, schedule=f"{WGMMA},split=3") == 400).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_extreme_mx_scales(backend):
    weight = load("mxfp4", checkpoints.mxfp4(np.full((3, 32), 2), np.array([[0], [254], [255]])))
    np.testing.assert_array_equal(sums(weight, backend, 2.0**127), [[32, np.inf, np.nan]])
    assert sums(weight, backend, 2.0**-127)[0, 1] == 32


@slow
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("exponent", [1, 2])
def test_mx_scales_on_either_side_of_those_that_are_folded(exponent, dtype):
    weight = load(
        "mxfp4", checkpoints.mxfp4(np.tile([[7], [1]], 32), np.full((2, 1), 127 + exponent))
    )
    assert sums(weight, "sim", dtype=dtype).tolist() == [[192 * 2**exponent, 16 * 2**exponent]]


@slow
def test_scales_beyond_float16():
    codes = np.tile([[7], [1]], 32)
    weight = load("mxfp4", checkpoints.mxfp4(codes, np.array([[127 - 25], [127 + 16]])))
    np.testing.assert_array_equal(sums(weight, "sim", dtype=np.float16), [[192 * 2.0**-25, 2**20]])


@pytest.mark.parametrize("backend", BACKENDS)
def test_nvfp4_scales(backend):
    weight = load("nvfp4", checkpoints.nvfp4(np.full((1, 32), 2), np.array([[1, 1.5]], E4M3)))
    assert sums(weight, backend) == 40


def with_act_order(n, k, to=np.asarray):
    parts = rng.integers(0, 16, (n, k)), rng.integers(1, 16, (n, 2)), np.ones((n, 2), np.float16)
    tensors = checkpoints.gptq(*parts) | {"g_idx": rng.permutation(k) * 2 // k}
    return load("gptq", {name: to(np.ascontiguousarray(x)) for name, x in tensors.items()})


@slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_act_order_bias_activation_and_views(backend):
    weight, bias = with_act_order(24, 64), rng.integers(-9, 9, 48).astype(np.float32)[::2]
    x = rng.integers(-2, 3, (3, 2, 128)).astype(np.float16).transpose(1, 0, 2)[..., ::2]
    out = np.zeros((24, 3, 2), np.float32).T
    assert tirk.linear(x, weight, bias, activation="relu", out=out, backend=backend) is out
    np.testing.assert_array_equal(out, np.maximum(x @ weight.dense().T + bias, 0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stack_of_experts(backend):
    weight, x = drawn("int8", 3, 24, 64), rng.standard_normal((22, 64)).astype(BF16)
    y = tirk.grouped_matmul(x, weight, [17, 17, 20], schedule=MMA, backend=backend)
    assert_right(y[:17], x[:17], weight.dense()[0])
    assert_right(y[17:20], x[17:20], weight.dense()[2])
    assert not y[20:].astype(float).any()


@slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize("kind", ["nvfp4", "act-order", "experts"])
def test_torch_gradients_and_compile(kind, device):
    torch = pytest.importorskip("torch")
    w = torch.randn(2, 24, 64, device=device)
    if kind == "act-order":
        weight = with_act_order(24, 64, lambda x: torch.from_numpy(x).to(device))
    else:
        weight = tirk.quantize(w, "int8") if kind == "experts" else tirk.quantize(w[0], kind)
    dense, ends = weight.dense(), torch.tensor([2, 5], dtype=torch.int32, device=device)

    def ours(x, bias):
        if kind == "experts":
            return tirk.grouped_matmul(x, weight, ends) + bias
        return tirk.linear(x, weight, bias, activation="silu")

    def plain(x, bias):
        if kind == "experts":
            return torch.cat([x[:2].float() @ dense[0].T, x[2:].float() @ dense[1].T]) + bias
        return torch.nn.functional.silu(x.float() @ dense.T + bias)

    inputs = [torch.randn(*n, device=device).half().requires_grad_() for n in ((5, 64), (24,))]
    results = []
    for function in (plain, ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        y = function(*inputs).float()
        results.append([y, *torch.autograd.grad(y.sum(), inputs)])
    for found in results[1:]:
        for got, wanted in zip(found, results[0], strict=True):
            assert (got - wanted).float().norm() <= 2**-9 * wanted.float().norm()
    with torch.no_grad():  # the second call is a remembered one
        assert all(torch.equal(ours(*inputs).float(), results[1][0]) for _ in range(2))


@slow
@pytest.mark.parametrize("arch", [SM_80, SM_90A, SM_100A, SM_120A], ids=str)
@pytest.mark.parametrize("m", [1, 100, 4096])
def test_chosen_schedules_build_cleanly(m, arch):
    program = quantized(drawn("int4 zeros", 16, 64)._format, Use("bfloat16", "bfloat16"))
    kernel = tirk.build(program, decoded.quantized((m, 4096, 8192), 4, False, arch, 132), arch=arch)
    assert "lop3" in kernel.ptx and not kernel.resources.spill_bytes
    assert not kernel.resources.notices


def test_refusals():
    weight, x = drawn("int4", 8, 64), np.ones((2, 64), np.float16)
    assert tirk.linear(x[:0], weight).shape == (0, 8)
    for call, message in [
        (lambda: tirk.linear(x.astype(np.float32), weight), "float16 or bfloat16, not float32"),
        (lambda: tirk.linear(x[:, :32], weight), r"x must be \(..., K\)"),
        (lambda: tirk.linear(x, weight, x[0]), r"bias must have the shape \(8,\)"),
        (lambda: tirk.linear(x, weight, precision="tf32"), "leave it out"),
        (lambda: tirk.linear(x, drawn("int4", 2, 8, 64)), r"weight \(N, K\)"),
        (lambda: tirk.grouped_matmul(x, weight, [2]), r"b \(groups, N, K\)"),
        (lambda: tirk.grouped_matmul(x, weight, [2], split="k"), 'only split="rows"'),
        (lambda: tirk.grouped_matmul(x, drawn("int4", 1, 8, 64), [3]), r"offsets\[0\] is 3"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
