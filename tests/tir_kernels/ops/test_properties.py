"""Drawn shapes, views, types and knobs, held to numpy exactly. TIRK_EXAMPLES asks for more."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import tir_kernels as tirk
from tests.tir_kernels.samples import integers, product
from tir_kernels.ops.arrangement import Arrangement
from tir_kernels.ops.broadcasting import result_shape
from tir_kernels.runtime.arrays import numpy_type, view_of

EXAMPLES = int(os.environ.get("TIRK_EXAMPLES", 12))
SEED = int(os.environ.get("TIRK_SEED", 0))
MARKER = 77

# Small integers' sums are exact in these results.
TYPES = [
    ("float16", "float16", {}),
    ("float16", "float32", {}),
    ("bfloat16", "float32", {}),
    ("float32", "float32", {"precision": "tf32"}),
    ("float8_e4m3fn", "float32", {}),
    ("int8", "int32", {}),
    ("int4", "int32", {}),
    ("float32", "float32", {}),
    ("float64", "float64", {}),
]


def drawing(examples):
    """Each example may compile a kernel, so a failure isn't shrunk."""
    options = settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(SEED)(options(test))


@st.composite
def shapes(draw, longest, batch_axes):
    m, n, k = (draw(st.integers(1, longest) | st.sampled_from([1, 8, 16])) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 3), max_size=batch_axes))

    def of(matrix, vector):
        if draw(st.integers(0, 7)) == 7:
            return vector
        kept = batch[draw(st.sampled_from([0, 0, len(batch) // 2, len(batch)])) :]
        return (*[draw(st.sampled_from([size, size, 1])) for size in kept], *matrix)

    return of((m, k), (k,)), of((k, n), (k,))


@st.composite
def views(draw, shape, dtype, may_broadcast=False):
    """A view of that shape, and its parent, which holds the marker."""
    order = draw(st.permutations(range(len(shape))) | st.just(list(range(len(shape)))))
    kinds = ["whole", "whole", "aligned", "offset", "stepped", "reversed"]
    extents, slices = [], []
    for size in (shape[axis] for axis in order):
        extent, taken = {
            "whole": (size, slice(None)),
            "aligned": (-(-size // 16) * 16, slice(size)),
            "offset": (size + 3, slice(1, size + 1)),
            "stepped": (2 * size, slice(None, None, 2)),
            "reversed": (size, slice(None, None, -1)),
            "broadcast": (1, slice(None)),
        }[draw(st.sampled_from(kinds + ["broadcast"] * may_broadcast))]
        extents.append(extent)
        slices.append(taken)
    parent = np.full(extents, 7 if dtype == "int4" else MARKER, numpy_type(dtype))
    return parent[*slices, ...].transpose(np.argsort(order)), parent


@st.composite
def products(draw, dtype, out_dtype, longest, batch_axes):
    """A, B, the view for the result, and that view's parent."""
    operands = []
    for shape in draw(shapes(longest, batch_axes)):
        view, parent = draw(views(shape, dtype, may_broadcast=True))
        if "float" in dtype:
            parent[...] = np.nan
        view[...] = integers(view.shape, dtype, seed=len(operands))
        operands.append(np.broadcast_to(view, shape))
    return *operands, *draw(
        views(np.matmul(*(np.zeros(x.shape) for x in operands)).shape, out_dtype)
    )


@st.composite
def recipes(draw, dtype, options):
    def one_of(*values):
        return draw(st.sampled_from(values))

    split = f"split={one_of(1, 1, 2, 3)}"
    if dtype == "float32" and not options:
        return f"simt:tile={one_of('32x32x8', '64x32x16')},threads=8x4,{split}"
    if dtype == "float64":
        return f"mma:tile=32x32x16,stages={one_of(2, 3)},{split}"
    depth = 128 // numpy_type(dtype).itemsize
    if dtype != "int4" and one_of(False, False, True):
        return f"mma:tile=32x32x{depth // 2},stages={one_of(2, 3)},{split}"
    tile = f"tile={one_of('64x64', '128x64', '64x128')}x{depth}"
    knobs = f"cluster={one_of('1x1', '2x1', '1x2')},store={one_of('auto', 'threads')}"
    return f"wgmma:{tile},stages={one_of(2, 3, 4)},{knobs},{split}"


@pytest.mark.lengthy
@drawing(EXAMPLES)
@given(st.data())
def test_any_view_of_any_type_under_any_knobs(in_place, data):
    dtype, out_dtype, options = data.draw(st.sampled_from(TYPES))
    a, b, out, around = data.draw(products(dtype, out_dtype, longest=150, batch_axes=2))
    in_place(tirk.matmul, a, b, out=out, schedule=data.draw(recipes(dtype, options)), **options)
    np.testing.assert_array_equal(out, product(a, b))
    out[...] = MARKER
    assert (around == MARKER).all()


@drawing(20 * EXAMPLES)
@given(products("float64", "float64", longest=4, batch_axes=4))
def test_an_arrangements_pieces_make_up_the_product(arrays):
    """numpy stands in for the kernel, so this can try many more views."""
    a, b, out, around = arrays
    assert result_shape(a.shape, b.shape) == out.shape
    arranged = Arrangement.of(view_of(a, "a"), view_of(b, "b"), [view_of(out, "out")])
    axes = dict(zip("yz", arranged.strided.batch_axes, strict=False))
    in_a, in_b = ("".join(z for z, has in axes.items() if name in has) for name in "ab")
    in_a += {"n": "ik", "t": "ki"}[arranged.layout[0]]
    in_b += {"n": "kj", "t": "jk"}[arranged.layout[1]]
    for piece in arranged.pieces():
        left, right, result = (view.numpy() for view in piece)
        result[...] = np.einsum(f"{in_a},{in_b}->{''.join(axes)}ij", left, right)
    np.testing.assert_array_equal(out, a @ b)
    out[...] = MARKER
    assert (around == MARKER).all()
