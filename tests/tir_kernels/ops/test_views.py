"""numpy.matmul's rules, and views that are used where they lie."""

import numpy as np
import pytest

import tir_kernels as tirk
from tests.schedules.small import small
from tests.tir_kernels.samples import integers, product
from tir_kernels.ops import dispatch
from tir_kernels.ops.arrangement import Arrangement
from tir_kernels.runtime import backends
from tir_kernels.runtime.arrays import view_of
from tir_kernels.runtime.executable import Executable

SIMT, WGMMA = small("simt"), small("wgmma")


@pytest.fixture
def launched(monkeypatch):
    """The executables that get simulated."""
    seen, simulate = [], Executable.simulate
    monkeypatch.setattr(Executable, "simulate", lambda *x: (seen.append(x[0]), simulate(*x)))
    return seen


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((8,), (8,)),
        ((8,), (8, 8)),
        ((5, 8), (8,)),
        ((8,), (3, 8, 8)),
        ((2, 3, 5, 8), (8,)),
        ((2, 3, 5, 8), (2, 3, 8, 8)),
        ((2, 1, 5, 8), (3, 8, 8)),
        ((2, 1, 2, 1, 8), (1, 3, 1, 8, 8)),
        ((0, 5, 8), (1, 8, 8)),
        ((2, 5, 0), (0, 8)),
        ((0,), (0,)),
    ],
    ids=str,
)
def test_shapes_follow_numpy(a, b, backend):
    a, b = integers(a), integers(b, seed=1)
    c = tirk.matmul(a, b, schedule=SIMT, backend=backend)
    assert (type(c), c.shape, c.dtype) == (type(a @ b), (a @ b).shape, np.float16)
    np.testing.assert_array_equal(c, product(a, b))


@pytest.mark.lengthy
def test_narrow_types_broadcast_too(backend):
    a, b = integers((2, 5, 70)) > 0, integers((2, 70, 8), seed=1) > 0
    counts = tirk.binary_matmul(a, b, backend=backend)
    np.testing.assert_array_equal(counts, (a[..., None] ^ b[:, None]).sum(-2))
    weights = tirk.pack(b[0], "b1", axis=0)
    counts = tirk.binary_matmul(a[0, 0], weights, "and", backend=backend)
    np.testing.assert_array_equal(counts, product(a[0, 0], b[0]))


def test_bools_are_packed_on_the_gpu_from_any_view(in_place):
    a, b = (integers((2, 5, 141)) > 0)[:, ::-1, 1::2], (integers((2, 70, 8), seed=1) > 0)[::-1]
    out = np.empty((2, 5, 8), np.int32)
    in_place(tirk.binary_matmul, a, b, out=out)
    np.testing.assert_array_equal(out, (a[..., None] ^ b[:, None]).sum(-2))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "b",
    [
        np.int8([[1, 3], [2, 4]]).T,
        np.int8([[1, 9, 2], [3, 9, 4]])[:, ::2],
        np.int8([[4, 3], [2, 1]])[::-1, ::-1],
    ],
    ids=["transposed", "step 2", "step -1"],
)
def test_int8_views(b, in_place):
    out = np.empty((1, 2), np.int32)
    in_place(tirk.matmul, np.int8([[2, 3]]), b, out=out)
    assert out.tolist() == [[11, 16]]


def test_broadcast_operands_and_a_strided_out(in_place):
    a = np.broadcast_to(integers((1, 1, 24)), (2, 16, 24))
    b = np.broadcast_to(integers((2, 24, 1), seed=1), (2, 24, 8))
    around = np.full((2, 18, 16), 99, np.float16)
    out = around[::-1, 1:-1, ::2]
    in_place(tirk.matmul, a, b, out=out, schedule=WGMMA)
    np.testing.assert_array_equal(out, product(a, b))
    assert (around == 99).sum() == around.size - out.size


def test_transposed_slices_of_16_bit_types_are_not_copied(as_if_on_gpu, launched):
    a, b = integers((2, 40, 32))[:, 3:, 8:27].mT, integers((2, 24, 48), seed=1)[:, 8:, :37].mT
    around = np.full((2, 24, 32), 99, np.float16)
    out = around[:, 2:21, 8:24]
    as_if_on_gpu(tirk.matmul, a, b, out=out, schedule=WGMMA)
    np.testing.assert_array_equal(out, product(a, b))
    assert (around == 99).sum() == around.size - out.size
    (executable,) = launched
    assert len(executable.binary.kernels) == 1


def test_a_warm_call_plans_nothing_and_follows_its_new_arguments(in_place, monkeypatch):
    for seed in range(2):
        a, b = integers((8, 16), seed=seed), integers((16, 24), "float16", seed + 2)
        out, rows = np.empty((24, 8), np.float16).T, np.float32([1, seed, 4 - seed, -1] * 4)[::2]
        in_place(tirk.matmul, a, b, out=out, scale_a=rows, scale_b=seed + 1, schedule=SIMT)
        np.testing.assert_array_equal(out, product(a, b) * rows[:, None] * (seed + 1))
        monkeypatch.setattr(Arrangement, "of", None)


def test_out_may_interleave_with_an_input_but_not_overlap_it(in_place):
    both, b = integers((8, 16)), integers((8, 8), seed=1)
    a, out = both[:, :8], both[:, 8:]
    in_place(tirk.matmul, a, b, out=out, schedule=SIMT)
    np.testing.assert_array_equal(out, product(a, b))
    before = both.copy()
    with pytest.raises(ValueError, match="a and out overlap"):
        in_place(tirk.matmul, a, b, out=a, schedule=SIMT)
    np.testing.assert_array_equal(both, before)


def test_on_the_host_an_overlapping_out_is_as_in_numpy(backend):
    x = integers((3, 8, 8))
    expected = product(x, x[::-1])
    tirk.matmul(x, x[::-1], out=x, schedule=SIMT, backend=backend)
    np.testing.assert_array_equal(x, expected)


def test_fields_of_records_and_foreign_byte_orders(backend):
    records = np.zeros((8, 8), [("tag", "u1"), ("value", "f2")])
    a, b = records["value"], integers((8, 16), seed=1).astype(">f2")[::-1, ::2]
    a[...] = integers((8, 8))
    np.testing.assert_array_equal(tirk.matmul(a, b, schedule=SIMT, backend=backend), product(a, b))


def test_no_terms_zero_just_the_view(in_place):
    around = np.full((2, 4, 6), 99, np.float16)
    out = around[:, ::-2, 1::2]
    in_place(tirk.matmul, integers((2, 2, 0)), integers((0, 3)), out=out)
    assert not out.any()
    assert (around == 99).sum() == around.size - out.size
    vector = np.ones(5, np.float32)
    in_place(tirk.matmul, integers((3, 0), "f4"), integers((0,), "f4"), out=vector[::2])
    assert vector.tolist() == [0, 1, 0, 1, 0]


def test_a_shared_b_makes_one_tall_product():
    a, b, c = np.empty((2, 3, 5, 8), "f2"), np.empty((8, 4), "f2"), np.empty((2, 3, 5, 4), "f2")
    arranged = Arrangement.of(view_of(a, "a"), view_of(b, "b"), [view_of(c, "out")])
    assert [view.shape for view in arranged.views] == [(30, 8), (8, 4), (30, 4)]


@pytest.mark.parametrize("step", [1, -1], ids=["by TMA", "by a helper"])
def test_offsets_past_32_bits(step, as_if_on_gpu, sparse_array):
    a = sparse_array((2, 8, 16), np.float16, (2**32 + 32, 32, 2))
    a[...], b, out = integers(a.shape), integers((2, 16, 8), seed=1), np.empty((2, 8, 8), "f2")
    as_if_on_gpu(tirk.matmul, a[::step], b, out=out, schedule=WGMMA)
    np.testing.assert_array_equal(out, product(a[::step], b))


def test_two_hundred_heights_share_at_most_ten_kernels(monkeypatch):
    asked = set()
    monkeypatch.setattr(backends, "sm_count", lambda *_: 132)
    monkeypatch.setattr(dispatch, "_best", dispatch._best.__wrapped__)
    monkeypatch.setattr(dispatch, "_kernel", lambda *key: asked.add(key) or (lambda *_, **__: None))
    a, b = np.empty((200, 4096), np.float16), np.empty((4096, 4096), np.float16)
    for m in range(1, 201):
        tirk.matmul(a[:m], b, backend="sim")
    assert 1 < len(asked) <= 10


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((37, 16, 8), (37, 8, 16)),
        ((1153, 16), (16, 16)),
        pytest.param((65_537, 16, 8), (65_537, 8, 16), marks=pytest.mark.gpu),
        pytest.param((8_388_609, 16), (16, 16), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_more_entries_or_tiles_than_a_grids_axis_holds(a, b, backend):
    """The first two are the last two in small."""
    a, b = integers(a), integers(b, seed=1)
    c = tirk.matmul(a, b, schedule=WGMMA if backend == "sim" else None, backend=backend)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.gpu
def test_a_batch_of_more_than_two_to_the_31_elements():
    torch = pytest.importorskip("torch")
    with tirk.gpu_lock():
        a = torch.randint(-3, 4, (33, 16, 8192), dtype=torch.int8, device="cuda")
        b = torch.randint(-3, 4, (33, 8192, 8192), dtype=torch.int8, device="cuda")
        for weights in (b.mT, b):
            last = tirk.matmul(a, weights)[-1]
            assert torch.equal(last.double(), a[-1].double() @ weights[-1].double())
