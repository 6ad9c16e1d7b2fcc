"""The hand-written kernels in examples/, on small integers, whose products are exact."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tvm

import tir_kernels as tirk
from schedules.lowering.handwritten import respelling

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def kernels():
    files = ("handwritten_mma.py", "handwritten_wgmma.py")
    return {name: x for file in files for name, x in runpy.run_path(str(EXAMPLES / file)).items()}


def integers(seed, shape, low=-4, high=5):
    return np.random.default_rng(seed).integers(low, high, shape)


def words(values, bits):
    fields = (values & (1 << bits) - 1).reshape(len(values), -1, 32 // bits)
    return (fields << np.arange(0, 32, bits)).sum(axis=-1).astype(np.uint32)


def run(func, a, b, backend):
    types = [str(parameter.ty.dtype) for parameter in func.params]
    c = np.full([int(size) for size in func.params[2].ty.shape], 77, types[2])
    tirk.build(func)(a.astype(types[0]), b.astype(types[1]), c, backend=backend)
    return c


@pytest.mark.parametrize(
    ("name", "a_shape", "b_shape"),
    [
        ("fp64_m8n8k4", (8, 4), (8, 4)),
        ("fp16_m8n8k4", (4, 8, 4), (4, 8, 4)),
        ("fp16_m16n8k16", (16, 16), (8, 16)),
        ("int8_m8n8k16", (8, 16), (8, 16)),
        ("matmul", (128, 256), (192, 256)),
    ],
)
def test_dense(kernels, backend, name, a_shape, b_shape):
    a, b = integers(0, a_shape), integers(1, b_shape, 0, 256 if "int8" in name else 9)
    np.testing.assert_array_equal(run(kernels[name], a, b, backend), a @ b.swapaxes(-1, -2))


def test_int4(kernels, backend):
    a, b = integers(0, (8, 32), -8, 8), integers(1, (8, 32), -8, 8)
    c = run(kernels["int4_m8n8k32"], words(a, 4), words(b, 4), backend)
    np.testing.assert_array_equal(c, a @ b.T)


def test_b1(kernels, backend):
    a, b = integers(0, (8, 128), 0, 2), integers(1, (8, 128), 0, 2)
    c = run(kernels["b1_m8n8k128"], words(a, 1), words(b, 1), backend)
    np.testing.assert_array_equal(c, (a[:, None] != b).sum(axis=-1))


def test_sparse(kernels, backend):
    a, b = integers(0, (16, 8)), integers(1, (8, 16))
    dense = np.zeros((16, 16))
    dense[:8, 0::2], dense[8:, 1::2] = a[:8], a[8:]
    np.testing.assert_array_equal(run(kernels["sparse_m16n8k16"], a, b, backend), dense @ b.T)


@pytest.mark.parametrize("old", ["T.ptx.mma.legacy", "T.ptx_mma"])
def test_an_old_spelling_gets_the_new_one(old):
    text = (EXAMPLES / "handwritten_mma.py").read_text().split("\n\n\n")[2]
    with pytest.raises(tvm.error.DiagnosticError) as caught:
        tvm.script.from_source(text.replace("T.ptx_legacy.mma", old))
    assert respelling(str(caught.value)).startswith(
        f"{old} is gone in TVM 0.27: write T.ptx_legacy.mma"
    )
    assert respelling("name 'x' is not defined") is None
