import runpy
from pathlib import Path

import numpy as np
import pytest

import tir_kernels as tirk
from tests.tir_kernels.samples import integers
from tir_kernels.golden import tropical
from tir_kernels.runtime.executable import Executable

SCRIPT = Path(__file__).parents[3] / "scripts" / "shortest_paths.py"
GPU = pytest.mark.gpu
# One kernel, whatever the shape.
TILE = "simt:tile=16x16x16,threads=4x4,share=8,copy=cp.async,stages=2"


def by_numpy(a, b, semiring="max-plus"):
    with np.errstate(all="ignore"):
        left, right = a[..., :, :, None], b[..., None, :, :]
        terms = left * right if semiring == "max-mul" else left + right
    if semiring == "min-plus":
        return terms.min(-2), terms.argmin(-2)
    return terms.max(-2), terms.argmax(-2)


def assert_both_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def both(a, b, semiring="max-plus", schedule=TILE, **options):
    return tirk.tropical_matmul(a, b, semiring, return_argmax=True, schedule=schedule, **options)


def test_padding_is_not_zero(backend):
    a, b = np.full((4, 11), -1, np.float32), np.full((11, 4), -2, np.float32)
    c = tirk.tropical_matmul(a, b, backend=backend)
    assert (c.dtype, c.tolist()) == (np.float32, [[-3] * 4] * 4)


@pytest.mark.lengthy
def test_an_integers_minimum_absorbs(backend):
    z = np.iinfo(np.int32).min
    for a, b, expected in (
        ([[z, 5]], [[-3], [1]], (6, 1)),
        ([[z]], [[z]], (z, 0)),
        ([[z]], [[2**30]], (z, 0)),
    ):
        assert both(np.int32(a), np.int32(b), backend=backend) == expected


@pytest.mark.parametrize(
    "schedule",
    [
        TILE,
        "simt:tile=32x32x8,threads=8x4",
        pytest.param(None, marks=GPU),
        pytest.param("simt:tile=128x64x32,threads=16x16,copy=cp.async,stages=2", marks=GPU),
    ],
)
def test_the_first_of_equal_maxima_wins(schedule, backend):
    a, b = np.zeros((4, 300), np.float32), np.zeros((300, 4), np.float32)
    a[:, [7, 130, 299]] = 1
    values, first = both(a, b, schedule=schedule, backend=backend)
    assert (first.dtype, np.unique(first).tolist(), np.unique(values).tolist()) == ("i4", [7], [1])


@pytest.mark.parametrize(
    ("dtype", "semiring"),
    [
        ("f4", "max-plus"),
        pytest.param("f4", "max-mul", marks=GPU),
        pytest.param("f4", "min-plus", marks=GPU),
        pytest.param("f8", "max-plus", marks=GPU),
        pytest.param("f8", "max-mul", marks=GPU),
    ],
)
def test_subnormals_infinities_and_nan_are_numpys(dtype, semiring, backend):
    tiny = np.finfo(dtype).smallest_subnormal
    a = integers((8, 12), dtype) * tiny
    b = integers((12, 8), dtype, seed=1) * (1 if semiring == "max-mul" else tiny)
    assert_both_equal(both(a, b, semiring, backend=backend), by_numpy(a, b, semiring))
    a[1, 3], a[2, 5], a[3, 7], b[5, 1], b[9, 2] = np.nan, np.inf, -np.inf, -np.inf, np.nan
    assert_both_equal(both(a, b, semiring, backend=backend), by_numpy(a, b, semiring))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("dtype", "semiring"),
    [
        ("i4", "max-plus"),
        pytest.param("i4", "min-plus", marks=GPU),
        ("i8", "max-plus"),
        pytest.param("i8", "min-plus", marks=GPU),
        pytest.param("i4", "max-mul", marks=GPU),
        pytest.param("i8", "max-mul", marks=GPU),
    ],
)
def test_integers_on_either_side_of_the_quick_paths_edge(dtype, semiring, backend):
    limits = np.iinfo(dtype)
    edge = 2 ** (limits.bits // 2 - 1 if semiring == "max-mul" else limits.bits - 4)
    infinity = tropical.zero(dtype, semiring)
    for far in (edge - 1, edge, edge + 1, limits.max - 1):
        for sign in (1, -1):
            # Every pair of these meets in some result, with no better term to hide it.
            values = np.array([sign * far, infinity, 1 - edge, edge - 1], dtype)
            a = np.repeat(values[:, None], 4, axis=1)
            b = a.T.copy()
            assert_both_equal(
                both(a, b, semiring, backend=backend), tropical.product(a, b, semiring)
            )


@pytest.mark.parametrize(
    ("a", "b"),
    [((8,), (8,)), ((8,), (8, 4)), ((3, 4, 8), (8, 4)), ((2, 1, 2, 4, 8), (3, 1, 8, 4))],
    ids=str,
)
def test_shapes_follow_numpy(a, b, backend):
    a, b = integers(a, "f4"), integers(b, "f4", seed=1)
    found = both(a, b, backend=backend)
    expected = by_numpy(np.atleast_2d(a), b[:, None] if b.ndim == 1 else b)
    assert [(type(x) is np.ndarray, x.shape) for x in found] == [(b.ndim > 1, (a @ b).shape)] * 2
    assert_both_equal(found, [x.reshape((a @ b).shape) for x in expected])


def padded(x, by):
    return np.pad(x, by, constant_values=np.nan)[(slice(by, -by),) * x.ndim]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "spread",
    [
        pytest.param(lambda a, b: (padded(a, 4), padded(b, 4)), id="padded"),
        pytest.param(lambda a, b: (padded(a, 1), padded(b, 1)), id="unaligned"),
        pytest.param(lambda a, b: (np.broadcast_to(a[:1], a.shape), b), id="zero stride"),
        pytest.param(lambda a, b: (a[::-1, :, ::2], b.mT.copy().mT[:, ::2]), id="stepped"),
    ],
)
def test_a_batch_is_one_launch_from_the_callers_memory(spread, in_place, monkeypatch):
    launches, launch_at = [], Executable.launch_at
    monkeypatch.setattr(
        Executable, "launch_at", lambda *x: (launches.append(x[0].binary), launch_at(*x))[1]
    )
    a, b = spread(integers((9, 17, 20), "f4"), integers((9, 20, 12), "f4", seed=1))
    around = np.full((11, 19, 20), np.nan, np.float32)
    out = around[1:-1, 1:-1, 4:-4], np.full((9, 17, 12), -7, np.int32)
    in_place(both, a, b, out=out)
    assert_both_equal(out, by_numpy(a, b))
    assert np.isnan(around).sum() == around.size - out[0].size
    assert [(len(x.kernels), x.signature.workspace) for x in launches] == [(1, [])]


def test_out_may_be_by_columns_or_on_the_host_an_input(backend):
    a = integers((8, 8), "f4")
    expected, out = by_numpy(a, a), np.empty((8, 8), np.float32).T
    found = both(a, a, out=out, backend=backend)
    assert found[0] is out
    assert_both_equal(found, expected)
    assert_both_equal(both(a, a, out=a, backend=backend), expected)


@pytest.mark.parametrize(
    ("dtype", "semiring", "zero"),
    [("f4", "max-plus", -np.inf), ("i4", "min-plus", 2**31 - 1), ("i4", "max-mul", 0)]
    + [("f8", "min-plus", np.inf), ("i8", "max-plus", -(2**63))],
)
def test_no_terms_give_the_semirings_zero(dtype, semiring, zero, in_place):
    a, b = np.ones((3, 0), dtype), np.ones((0, 2), dtype)
    around, first = np.full((3, 4), 99, dtype), np.zeros((3, 2), np.int32)
    in_place(both, a, b, semiring=semiring, out=(around[:, ::2], first))
    assert (around.tolist(), first.tolist()) == ([[zero, 99] * 2] * 3, [[-1] * 2] * 3)
    assert_both_equal(both(a, b, semiring), (around[:, ::2], first))
    assert both(b, b.T, semiring)[1].shape == (0, 0)


def test_strides_past_two_to_the_31_elements(as_if_on_gpu, sparse_array):
    a = sparse_array((2, 4, 8), "float32", (2**33 + 64, 32, 4))
    a[...], b = integers(a.shape), integers((2, 8, 4), "f4", seed=1)
    out = np.empty((2, 4, 4), np.float32), np.empty((2, 4, 4), np.int32)
    as_if_on_gpu(both, a, b, out=out)
    assert_both_equal(out, by_numpy(a, b))


@GPU
def test_more_entries_than_a_grids_axis_holds(backend):
    a, b = integers((8 * 65_536 + 1, 2, 4), "f4"), integers((8 * 65_536 + 1, 4, 4), "f4", seed=1)
    assert_both_equal(both(a, b, schedule=None, backend=backend), by_numpy(a, b))


ONES = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"semiring": "min-mul"}, ValueError, "use one of max-plus, min-plus, max-mul"),
        ({"b": ONES.astype("f8")}, TypeError, "of float32 and float64"),
        ({"a": ONES.astype("f2"), "b": ONES.astype("f2")}, TypeError, "use one of fp32, fp64"),
        ({"b": ONES[:3]}, ValueError, "a has 4 columns and b has 3 rows"),
        ({"out": ONES.astype("f8")}, TypeError, "out is float64"),
        ({"out": (ONES, ONES)}, TypeError, "with return_argmax a pair"),
        ({"out": (ONES, ONES), "return_argmax": True}, TypeError, r"out\[1\] is float32"),
        ({"out": (ONES, ONES.view("i4")), "return_argmax": True}, ValueError, "overlap"),
    ],
    ids=["semiring", "mixed", "type", "inner", "out", "pair", "argmax's type", "pair overlaps"],
)
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        tirk.tropical_matmul(**{"a": ONES, "b": ONES} | change)
    assert (ONES == 1).all()


@pytest.mark.lengthy
def test_shortest_paths_equal_scipys(backend, monkeypatch, capsys):
    pytest.importorskip("scipy")
    monkeypatch.setenv("TIRK_BACKEND", backend)
    runpy.run_path(str(SCRIPT))["main"](*[500] * (backend == "gpu"))
    assert "every path equals scipy's" in capsys.readouterr().out
