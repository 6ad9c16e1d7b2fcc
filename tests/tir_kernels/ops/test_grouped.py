import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tir_kernels as tirk
from tests.schedules.small import small
from tests.tir_kernels.samples import integers, product

SCRIPT = Path(__file__).parents[3] / "scripts" / "moe_layer.py"
MARKER = 99
GPU = pytest.mark.gpu


def by_rows(a, b, offsets):
    expected = np.zeros((len(a), b.shape[2]))
    for weights, start, end in zip(b, [0, *offsets], offsets, strict=False):
        expected[start:end] = product(a[start:end], weights)
    return expected


def by_k(a, b, offsets):
    runs = zip([0, *offsets], offsets, strict=False)
    return np.stack([product(a[:, start:end], b[start:end]) for start, end in runs])


def ends(sizes):
    return np.cumsum(sizes, dtype=np.int32)


SIZES = [
    pytest.param([0, 5, 0, 130, 0], id="ragged"),
    pytest.param([0, 0, 0], id="all empty"),
    pytest.param([0] * 200 + [3] + [0] * 198 + [2], id="more than a block's threads"),
]


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("schedule", [None, small("mma")], ids=["chosen", "mma"])
def test_each_group_is_right_and_rows_past_the_last_are_zero(sizes, schedule, in_place):
    offsets = ends(sizes)
    a, b = integers((offsets[-1] + 3, 24)), integers((len(sizes), 24, 16), seed=1)
    a[offsets[-1] :] = np.nan
    out = np.full((len(a), 16), np.nan, np.float16)
    in_place(tirk.grouped_matmul, a, b, offsets=offsets, out=out, schedule=schedule)
    np.testing.assert_array_equal(out, by_rows(a, b, offsets))


@pytest.mark.parametrize("sizes", SIZES[:2])
def test_groups_that_split_k(sizes, in_place):
    offsets = ends(sizes)
    a, b = integers((offsets[-1] + 3, 24)).T, integers((offsets[-1] + 3, 16), seed=1)
    a[:, offsets[-1] :] = b[offsets[-1] :] = np.nan
    out = np.full((len(sizes), 24, 16), np.nan, np.float16)
    in_place(tirk.grouped_matmul, a, b, offsets=offsets, split="k", out=out)
    np.testing.assert_array_equal(out, by_k(a, b, offsets))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "spread",
    [
        pytest.param(lambda b: np.pad(b, 8, constant_values=np.nan)[8:-8, 8:-8, 8:-8], id="padded"),
        pytest.param(lambda b: b.mT.copy().mT, id="by columns"),
        pytest.param(lambda b: np.pad(b, 1, constant_values=np.nan)[1:-1, 1:-1, 1:-1], id="odd"),
        pytest.param(lambda b: b[::-1], id="reversed"),
        pytest.param(lambda b: np.broadcast_to(b[:1], b.shape), id="shared"),
    ],
)
def test_weights_with_any_strides(spread, in_place):
    a, b, offsets = integers((20, 24)), spread(integers((3, 24, 16), seed=1)), ends([7, 0, 12])
    around = np.full((22, 32), MARKER, np.float16)
    out = around[1:-1, 8:-8]
    in_place(tirk.grouped_matmul, a, b, offsets=offsets, out=out)
    np.testing.assert_array_equal(out, by_rows(a, b, offsets))
    assert (around == MARKER).sum() == around.size - out.size


@pytest.mark.parametrize(
    "offsets",
    [[7, 7, 19], np.int64([7, 7, 19]), np.int32([19, 0, 7, 0, 7])[::-2]],
    ids=["on the host", "int64", "a view"],
)
def test_offsets_of_any_kind(offsets, in_place):
    a, b, out = integers((20, 24)), integers((3, 24, 16), seed=1), np.empty((20, 16), np.float16)
    in_place(tirk.grouped_matmul, a, b, offsets=offsets, out=out)
    np.testing.assert_array_equal(out, by_rows(a, b, offsets))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("int8", "int32"),
        pytest.param("bfloat16", "bfloat16", marks=GPU),
        pytest.param("float8_e4m3fn", "bfloat16", marks=GPU),
    ],
)
def test_other_types(dtype, result, backend):
    a, b = integers((20, 16), dtype), integers((3, 16, 16), dtype, seed=1).mT
    c = tirk.grouped_matmul(a, b, [7, 7, 19], backend=backend)
    assert c.dtype.name == result
    np.testing.assert_array_equal(c.astype(float), by_rows(a, b, [7, 7, 19]))


def test_nothing_to_multiply_gives_zeros():
    for a, b, offsets, split, shape in (
        ((0, 8), (2, 8, 4), [0, 0], "rows", (0, 4)),
        ((5, 0), (2, 0, 4), [1, 5], "rows", (5, 4)),
        ((5, 8), (0, 8, 4), [], "rows", (5, 4)),
        ((5, 0), (0, 4), [0, 0], "k", (2, 5, 4)),
        ((5, 8), (8, 4), [], "k", (0, 5, 4)),
    ):
        out = np.ones(shape, np.float16)
        assert tirk.grouped_matmul(integers(a), integers(b), offsets, split=split, out=out) is out
        assert not out.any()


BAD_OFFSETS = [[12, 5, 20], [-4, 5, 20], [5, 12, 21], [2**31 - 1, -(2**31), 2**31 - 1]]


@pytest.mark.parametrize("offsets", [*BAD_OFFSETS, [5, 12, 2**32 + 20]], ids=str)
def test_bad_offsets_are_refused_on_the_host(offsets):
    a, b, out = integers((20, 24)), integers((3, 24, 16)), np.ones((20, 16), np.float16)
    with pytest.raises(ValueError, match=r"offsets\[\d\] is .* a has 20 rows"):
        tirk.grouped_matmul(a, b, offsets, out=out)
    with pytest.raises(ValueError, match="a has 20 columns"):
        tirk.grouped_matmul(a.T, a, offsets, split="k")
    assert (out == 1).all()


@pytest.mark.parametrize("split", ["rows", "k"])
@pytest.mark.parametrize("offsets", BAD_OFFSETS, ids=str)
def test_bad_offsets_on_a_device_cause_no_stray_access(offsets, split, in_place):
    """Overlapping groups may race, so all of them have the same to write."""
    a, weights = np.full((36, 24), np.nan, np.float16), np.full((5, 24, 16), np.nan, np.float16)
    a[8:-8], weights[1:-1] = 1, 1
    operands = (a[8:-8], weights[1:-1]) if split == "rows" else (a[8:-8].T, a[8:-8, :16])
    shape = (20, 16) if split == "rows" else (3, 24, 16)
    around = np.full((3, *shape), MARKER, np.float16)
    options = {"offsets": np.int32(offsets), "split": split, "out": around[1]}
    try:
        in_place(tirk.grouped_matmul, *operands, **options)
    except tirk.KernelFault as fault:  # the simulator stops at such a race
        assert re.match(r"race: .* writes global C\[.* after .*write", str(fault))
    assert (around[::2] == MARKER).all()
    assert not np.isnan(around).any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": [0, 7, 7, 19]}, ValueError, "b has 3 matrices and there are 4 offsets"),
        ({"offsets": [7.0, 7.0, 19.0]}, TypeError, "offsets must hold integers, not float64"),
        ({"offsets": [[7, 7, 19]]}, ValueError, r"\(groups, K, N\) and \(groups,\), not"),
        ({"b": integers((3, 16, 24))}, ValueError, "a has 24 columns and b has 16 rows"),
        ({"split": "k"}, ValueError, r"\(M, K\), \(K, N\)"),
        ({"split": "columns"}, ValueError, "use one of rows, k"),
        ({"a": integers((20, 24), "f4"), "b": integers((3, 24, 16), "f4")}, TypeError, "bf16"),
        ({"out": np.empty((19, 16), "f2")}, ValueError, r"out must have the shape \(20, 16\)"),
    ],
    ids=["count", "floats", "rank", "inner", "split k", "split", "type", "out"],
)
def test_mistakes_are_named(change, error, message):
    given = {"a": integers((20, 24)), "b": integers((3, 24, 16)), "offsets": [7, 7, 19]}
    with pytest.raises(error, match=message):
        tirk.grouped_matmul(**given | change)


def test_weights_past_two_to_the_31_elements(as_if_on_gpu, sparse_array):
    b = sparse_array((3, 16, 16), "int8", (2**31 + 256, 16, 1)).mT
    b[...], a, out = integers(b.shape, seed=1), integers((20, 16), "int8"), np.empty((20, 16), "i4")
    as_if_on_gpu(tirk.grouped_matmul, a, b, offsets=ends([7, 1, 12]), out=out)
    np.testing.assert_array_equal(out, by_rows(a, b, [7, 8, 20]))


@GPU
@pytest.mark.parametrize("split", ["rows", "k"])
def test_4096_experts(split, backend):
    offsets = ends(np.random.default_rng(0).integers(0, 9, 4096))
    a = integers((offsets[-1], 24))
    if split == "rows":
        b, reference = integers((4096, 24, 16), seed=1), by_rows
    else:
        a, b, reference = a.T, integers((offsets[-1], 16), seed=1), by_k
    c = tirk.grouped_matmul(a, b, offsets, split=split, backend=backend)
    np.testing.assert_array_equal(c, reference(a, b, offsets))


def test_the_moe_layer_equals_a_loop_over_experts(backend, monkeypatch, capsys):
    monkeypatch.setenv("TIRK_BACKEND", backend)
    runpy.run_path(str(SCRIPT))["main"]()
    assert "every gradient equal" in capsys.readouterr().out
