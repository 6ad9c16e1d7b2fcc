"""Contractions that are no plain matmul: each is one launch on tensor cores, and right."""

import numpy as np
import pytest
from tvm import te, tirx, topi

import tir_kernels as tirk
from tir_kernels import schedules
from tir_kernels.programs import gallery

from .contractions import (
    PLAIN,
    RESULT,
    block,
    layer,
    product,
    program,
    rotated_with_maximum,
    triangular,
)
from .fused import small_integers
from .small import small

M = tirx.Var("M", "int32")


def launches(kernel):
    return kernel.ptx.count(".entry")


def ran(func, inputs, backend, *shapes, schedule=None):
    kernel = tirk.build(func, schedule, arch="sm_90a")
    outputs = [np.full(shape, -7, np.float32) for shape in shapes]
    kernel(*inputs, *outputs, backend=backend)
    return kernel, *outputs


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def from_topi(operation, *shapes):
    inputs = [te.placeholder(shape, "float16", f"P{n}") for n, shape in enumerate(shapes)]
    return te.create_prim_func([*inputs, operation(*inputs)])


def einsum(subscripts, **sizes):
    return gallery.einsum(subscripts, sizes)


GALLERY = {
    "scores": lambda: einsum("bshd,bthd->bhst", b=2, s=M, t=M, h=2, d=64),
    "permuted": lambda: einsum("abkc,kd->adbc", a=M, b=2, c=64, k=32, d=24),
    "two of each": lambda: einsum("akbl,lckd->abcd", a=3, b=32, c=2, d=64, k=2, l=64),
    "matrix times vector": lambda: einsum("ik,k->i", i=M, k=72),
    "vector times matrix": lambda: einsum("k,kj->j", j=M, k=72),
    "strided convolution": lambda: gallery.convolution(2, 7, 16, stride=2),
    "convolution by TMA": lambda: gallery.convolution(1, 32, 64),
    "thin convolution": lambda: gallery.convolution(1, 6, 3),
    "gathered": lambda: gallery.gathered((M, 64, 72)),
    "rope": lambda: gallery.rope((M, 64, 64), head=32),
    "rope that ends within a fragment": lambda: gallery.rope((M, 54, 64), head=18),
    "rope for one token": lambda: gallery.rope((1, 64, 64), head=32),
    "causal": lambda: gallery.causal((M, M, 64)),
    "triangular": lambda: gallery.triangular((M, 64, M)),
    "broadcast batch": lambda: from_topi(
        lambda x, w: topi.nn.batch_matmul(x, w, out_dtype="float32"), (1, 7, 64), (2, 48, 64)
    ),
    "grouped heads": lambda: from_topi(
        lambda q, k: te.compute(
            (4, 40, 40),
            lambda h, i, j: te.sum(
                q[h, i, (d := te.reduce_axis((0, 64)))] * k[h // 2, j, d], axis=d
            ),
        ),
        *((4, 40, 64), (2, 40, 64)),
    ),
    "conv1d": lambda: from_topi(
        lambda x, w: topi.nn.conv1d_nwc(x, w, 2, 1, 2, out_dtype="float32"), (2, 21, 8), (3, 8, 16)
    ),
    "heads of a symbolic sequence": lambda: from_topi(
        lambda x, w: topi.transpose(
            topi.reshape(topi.nn.dense(x, w, None, "float32"), (M, 3, 16)), (1, 0, 2)
        ),
        *((M, 64), (48, 64)),
    ),
    "rotated halves": lambda: layer(
        {"X": "(M, 64)", "W": "(288, 64)", "Y": '(M, 288), "float32"'},
        block("Y[vi, vj] = acc[vi, vj] - acc[vi, vj // 96 * 96 + (vj + 48) % 96]", "M", 288),
        shape=("M", 288, 64),
    ),
    "one array twice": lambda: layer(
        {"X": "(M, 64)", "Y": '(M, M), "float32"'},
        term=product("X[vi, vk]", "X[vj, vk]"),
        shape=("M", "M", 64),
    ),
    "interleaved gates": lambda: layer(
        PLAIN | {"Y": '(M, 32), "float32"'},
        block("Y[vi, vj] = T.max(acc[vi, 2 * vj], 0) * acc[vi, 2 * vj + 1]", "M", 32),
    ),
    "two outputs": lambda: layer(
        PLAIN | RESULT | {"G": "(M, 64)"},
        block("Y[vi, vj] = acc[vi, vj]", "M", 64),
        block('G[vi, vj] = T.Cast("float16", T.max(Y[vi, vj], 0))', "M", 64),
    ),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("name", GALLERY)
def test_one_launch_on_tensor_cores(name, backend):
    func = GALLERY[name]()
    kernel = tirk.build(func, arch="sm_90a")
    # A filter of three channels is repacked.
    assert (launches(kernel), "wgmma" in kernel.ptx) == (1 + (name == "thin convolution"), True)
    is_symbolic = any(isinstance(n, tirx.Var) for buffer in func.params for n in buffer.shape)
    rows = 3 if name == "permuted" else 264 if name in ("causal", "triangular") else 40
    tirk.check(kernel, shape={"M": rows} if is_symbolic else None, backend=backend)


@pytest.mark.parametrize(
    ("name", "copies"), [("two of each", 0), ("convolution by TMA", 0), ("gathered", 1)]
)
def test_tma_takes_what_it_can(name, copies):
    ptx = tirk.build(GALLERY[name](), arch="sm_90a").ptx
    assert "cp.async.bulk.tensor" in ptx
    assert ("cp.async.cg" in ptx) == copies


def test_a_dilated_convolution_of_ones(backend):
    func = from_topi(
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 0, 3, "float32"), (1, 9, 9, 8), (3, 3, 8, 8)
    )
    ones = [np.ones(shape, np.float16) for shape in ((1, 9, 9, 8), (3, 3, 8, 8))]
    kernel, y = ran(func, ones, backend, (1, 3, 3, 8))
    assert launches(kernel) == 1
    np.testing.assert_array_equal(y, 72)


@pytest.mark.parametrize("family", ["simt", "mma", "wgmma"])
def test_a_row_out_of_range_reads_zeros_and_is_not_stored(family, backend):
    func = layer(
        {"X": "(9, 64)", "W": "(64, 64)", "I": '(M,), "int32"', "J": '(M,), "int32"'}
        | {"Y": '(7, 64), "float32"'},
        block("Y[J[vi], vj] = acc[vi, vj]", "M", 64),
        term=product("X[I[vi], vk]", "W[vj, vk]"),
    )
    x, w = small_integers((9, 64), (64, 64))
    sources, targets = np.int32([8, 8, -1, 9, 2**31 - 1, 0, 1]), np.int32([5, 0, 1, 2, 3, -1, 7])
    _, y = ran(func, [x, w, sources, targets], backend, (7, 64), schedule=small(family))
    right = np.full((7, 64), -7.0)
    right[[5, 0]], right[1:4] = np.dot(*wide(w, x[8])), 0
    np.testing.assert_array_equal(y, right)


def test_a_row_that_is_scattered_to_twice_is_a_race():
    func = layer(
        PLAIN | {"J": '(M,), "int32"'} | RESULT, block("Y[J[vi], vj] = acc[vi, vj]", "M", 64)
    )
    with pytest.raises(tirk.KernelFault, match="race"):
        ran(func, [*small_integers((40, 64), (64, 64)), np.int32([0] * 40)], "sim", (40, 64))


def test_64_bit_products_stay_wide_when_64_bit_indices_are_narrowed(backend):
    a, b = (te.placeholder([tirx.const(n, "int64") for n in (2, 3, 4)], "int32", x) for x in "AB")
    c, k = (te.reduce_axis((0, n), name) for n, name in zip(a.shape[1:], "ck", strict=True))

    def element(i, j):
        return te.sum(a[i, c, k].astype("int64") * b[j, c, k].astype("int64"), [c, k])

    func = te.create_prim_func([a, b, te.compute([a.shape[0]] * 2, element)])
    x, y = np.full((2, 3, 4), 2**29, np.int32), np.zeros((2, 2), np.int64)
    tirk.build(func, small("simt"), arch="sm_90a")(x, x, y, backend=backend)
    np.testing.assert_array_equal(y, 12 * 2**58)


@pytest.mark.parametrize("schedule", [None, "mma", "tcgen05"])
def test_two_products_into_one_accumulator(schedule, backend):
    arrays = dict.fromkeys(["A1", "A2"], '(M, 256), "bfloat16"')
    arrays |= dict.fromkeys(["B1", "B2"], '(64, 256), "bfloat16"')
    terms = (product(f"A{n}[vi, vk]", f"B{n}[vj, vk]") for n in "12")
    func = layer(arrays | RESULT, term=" + ".join(terms), shape=("M", 64, 256))
    kernel = tirk.build(func, schedule, arch="sm_100a" if schedule == "tcgen05" else "sm_90a")
    a, b = (np.ones((rows, 256), "bfloat16") for rows in (8, 64))
    y = np.zeros((8, 64), np.float32)
    kernel(a, a + a, b, b, y, backend="sim" if schedule == "tcgen05" else backend)
    np.testing.assert_array_equal(y, 768)


def test_a_complex_product(backend):
    def part(one, other):
        return product(f"A[vi, vk, {one}]", f"B[vj, vk, {other}]")

    sums = (
        f"Y[vi, vj, 0] += {part(0, 0)} - {part(1, 1)}\nY[vi, vj, 1] += {part(0, 1)} + {part(1, 0)}"
    )
    start = "Y[vi, vj, 0] = T.float32(0)\n            Y[vi, vj, 1] = T.float32(0)"
    arrays = {"A": "(M, 64, 2)", "B": "(64, 64, 2)", "Y": '(M, 64, 2), "float32"'}
    func = program(arrays, block(sums, "M", 64, 64, summed="k", init=start, axes="ijk"))
    a, b = small_integers((24, 64, 2), (64, 64, 2))
    _, y = ran(func, [a, b], backend, (24, 64, 2))
    left, right = (x[..., 0] + 1j * x[..., 1] for x in wide(a, b))
    np.testing.assert_array_equal(y[..., 0] + 1j * y[..., 1], left @ right.T)


@pytest.mark.parametrize("family", ["simt", "mma", "wgmma"])
def test_a_neighbour_and_a_maximum(family, backend):
    x, w = small_integers((72, 64), (64, 64))
    func, schedule = rotated_with_maximum(), small(family)
    kernel, y, top = ran(func, [x, w], backend, (72, 64), (72,), schedule=schedule)
    sums = np.dot(*wide(x, w.T))
    assert launches(kernel) == 2
    np.testing.assert_array_equal(y, sums - sums[:, np.arange(64) ^ 1])
    np.testing.assert_array_equal(top, sums.max(1))


def test_each_column_is_summed_and_finished(backend):
    func = layer(
        PLAIN | {"Y": '(64,), "float32"'},
        'squares = T.sblock_alloc_buffer((64,), "float32")',
        block(
            "squares[vj] += acc[vi, vj] * acc[vi, vj]",
            *("M", 64),
            summed="i",
            init="squares[vj] = T.float32(0)",
        ),
        block("Y[vi] = squares[vi] * T.float32(0.5)", 64),
    )
    x, w = small_integers((200, 64), (64, 64))
    _, y = ran(func, [x, w], backend, (64,))
    np.testing.assert_array_equal(y, (np.dot(*wide(x, w.T)) ** 2).sum(0) / 2)


def test_steps_that_a_mask_empties_are_not_read(backend):
    """0 x NaN would show in the first tile of rows, had it read W's last columns."""
    x, w = small_integers((256, 256), (64, 256))
    right = np.tril(*wide(x)) @ wide(w)[0].T
    w[:, 64:] = np.nan
    _, y = ran(triangular(), [x, w], backend, (256, 64), schedule="wgmma:tile=64x64x64,cluster=1x1")
    np.testing.assert_array_equal(y[:64], right[:64])


def test_experts_gather_and_scatter_their_own_rows(backend):
    arrays = {"X": "(50, 64)", "W": "(3, 64, 64)", "ends": '(4,), "int32"'}
    arrays |= {"I": '(M,), "int32"', "J": '(M,), "int32"'} | RESULT
    term = product("X[I[vi], vk]", "W[vg, vj, vk]")
    func = program(
        arrays,
        'sums = T.sblock_alloc_buffer((3, M, 64), "float32")',
        block(
            f"sums[vg, vi, vj] += {term}",
            *(3, "M", 64, 64),
            summed="k",
            init="sums[vg, vi, vj] = T.float32(0)",
            axes="gijk",
        ),
        block(
            "if ends[vg] <= vi and vi < ends[vg + 1]:\n    Y[J[vi], vj] = sums[vg, vi, vj]",
            *(3, "M", 64),
            axes="gij",
        ),
    )
    rng, ends = np.random.default_rng(0), np.int32([0, 70, 70, 200])
    x, w = small_integers((50, 64), (3, 64, 64))
    sources, targets = rng.integers(0, 50, 200, np.int32), rng.permutation(200).astype(np.int32)
    inputs = [x, w, ends, sources, targets]
    kernel, y = ran(func, inputs, backend, (200, 64))
    experts = np.searchsorted(ends, np.arange(200), "right") - 1
    assert launches(kernel) == 1 and "group_start" in kernel.cuda
    np.testing.assert_array_equal(
        y[targets], np.einsum("ik,ijk->ij", *wide(x[sources], w[experts]))
    )


def test_a_schedule_of_verbs_takes_a_convolution(backend):
    def mine(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, (64, 64, 64))
        schedules.stage(mm, "tma", 128)
        schedules.tensorize(mm, "wgmma")
        schedules.pipeline(mm, 2)

    tirk.check(tirk.build(gallery.convolution(1, 5, 16), mine, arch="sm_90a"), backend=backend)


def test_a_schedule_of_stock_primitives_keeps_the_programs_blocks(backend):
    def mine(sch):
        for name in ("Sum", "Y"):
            sch.bind(sch.fuse(*sch.get_loops(sch.get_sblock(name))[:4]), "blockIdx.x")

    tirk.check(tirk.build(gallery.convolution(1, 3, 2), mine, arch="sm_90a"), backend=backend)


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ([block("Y[vi // 2, vj] = acc[vi, vj]", "M", 64)], "each element of its buffer once"),
        ([block("Y[J[vi], vj] += acc[vi, vj]", "M", 64)], "repeated row"),
        ([block("Y[vi, vj] = acc[vi, vj] + acc[0, vj]", "M", 64)], "same row"),
        (
            [
                'top = T.sblock_alloc_buffer((M,), "float32")',
                block("top[vi] += acc[vi, vj]", "M", 64, summed="j", init="top[vi] = 0.0"),
                block("Y[vi, vj] = acc[vi, vj] / top[vi]", "M", 64),
            ],
            "once every tile has been summed",
        ),
    ],
)
def test_what_is_refused_gets_its_reason(blocks, words):
    with pytest.raises(tirk.ScheduleError, match=words):
        tirk.build(layer(PLAIN | {"J": '(M,), "int32"'} | RESULT, *blocks), arch="sm_90a")
