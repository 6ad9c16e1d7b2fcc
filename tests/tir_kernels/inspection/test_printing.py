"""The printed tile IR and CUDA. `scripts/test -k golden_file --update-goldens` rewrites them."""

import ast
import math
import re
from itertools import accumulate
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tvm.script import tirx as T

import tir_kernels as tirk
from schedules import ir
from tests.schedules import fused
from tests.tir_kernels import samples
from tests.tir_kernels.inspection.test_export import renamed
from tir_kernels.codegen.printer import spelling, syntax
from tir_kernels.inspection import stages
from tir_kernels.inspection.subject import Subject
from tir_kernels.programs.block_scaled import block_scaled

SIMT = "simt:tile=32x32x8,threads=8x4"
GOLDEN = {
    "simt": (tirk.Problem(), SIMT),
    "mma": (tirk.Problem(), "mma"),
    "wgmma": (tirk.Problem(), "wgmma"),
    "fp8": (tirk.Problem(dtype="e4m3"), "wgmma:tile=128x32x128"),
    "grouped": (tirk.Problem("grouped"), "wgmma:tile=64x32x64"),
    "split_k": (tirk.Problem(), "wgmma:tile=64x32x64,split=4"),
    "ping_pong": (tirk.Problem(), "wgmma:tile=64x32x64,ping_pong=on"),
    "fp64": (tirk.Problem(dtype="fp64"), "mma:tile=32x32x16"),
    "tropical": (tirk.Problem("tropical", argmax=True), SIMT),
}


def build(program=None, schedule=None):
    return tirk.build(program or tirk.Problem(), schedule, arch="sm_90a")


@pytest.mark.parametrize(
    ("name", "suffix"),
    [(name, "tiles") for name in GOLDEN]
    + [(name, "cu") for name in ("simt", "mma", "wgmma", "grouped", "fp64")],
)
def test_golden_file(name, suffix, pytestconfig):
    kernel = build(*GOLDEN[name])
    subject = Subject.of(kernel)
    printed = stages.text(subject, "tiles") + "\n"
    if suffix == "cu":  # one kernel shows the support code and the asm for all
        printed = kernel.cuda if name == "fp64" else subject.printed.including("ptx.cuh")
    path = Path(__file__).with_name("printed") / f"{name}.{suffix}"
    if pytestconfig.getoption("--update-goldens"):
        path.write_text(printed)
    same = printed == path.read_text()  # pytest is slow to diff texts this long
    assert same, f"{path.name} has changed; run with --update-goldens, and read git diff"


def without_comments(cuda):
    return re.sub(r"//.*|/\*\w+=\*/", "", cuda)


def bodies(cuda):
    """The code of each kernel and of the functions that it calls, the kernel's own last."""
    return re.findall(r'(?ms)^(?:static|extern "C") .*?^}$', without_comments(cuda))


READABLE = {
    "top": lambda: build(schedule="wgmma"),
    "mma": lambda: build(schedule="mma"),
    "grouped": lambda: build(*GOLDEN["grouped"]),
    "int4": lambda: build(tirk.Problem(dtype="int4"), "mma"),
    "tcgen05": lambda: tirk.build(tirk.Problem(), "tcgen05", arch="sm_100a"),
    "nvfp4": lambda: tirk.build(block_scaled("nvfp4"), "tcgen05", arch="sm_100a"),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("name", READABLE)
def test_a_kernel_is_narrow_shallow_and_explained(name):
    kernel = READABLE[name]()
    lines, code = kernel.cuda.splitlines(), "\n".join(bodies(kernel.cuda))
    assert max(map(len, lines)) <= 120
    assert max(accumulate((x == "(") - (x == ")") for x in code)) <= 4
    assert not re.search(r"asm|\b(i|j|k|ax\d)_\d|shared_base [+-]|\d{6}|0x", code)
    offsets = {region.offset for region in Subject.of(kernel).printed.kernels[0].regions}
    assert not re.search(rf"\+ ({'|'.join(map(str, offsets - {0}))})\b", code)
    assert kernel.cuda.index("__global__") < kernel.cuda.index('asm volatile("{ .reg .u64 wide')
    for heading in ("Problem", "Schedule of", "Shared memory", "Mainloop: ", "Epilogue"):
        assert f"// {heading}" in kernel.cuda
    waits = [n for n, line in enumerate(lines) if re.match(r"  .*(_wait|_sync)\w*\(", line)]
    assert waits and all("// Wait " in "".join(lines[n - 2 : n + 1]) for n in waits)


def test_the_top_kernel_is_short_and_says_each_thing_once():
    kernel = build(schedule="wgmma")
    *functions, body = bodies(kernel.cuda)
    assert len([line for line in body.splitlines() if line.strip()]) < 160
    assert "".join([*functions, body]).count("stmatrix_x4(") == 1
    assert "_smem(Sum_local, a_descriptor, b_descriptor," in body
    assert ".global .align" not in kernel.ptx, "a constant has taken up memory"


def test_comments_follow_the_operations():
    cuda = " ".join(build(fused.two_depths(), "wgmma").cuda.replace("//", "").split())
    loads = re.findall(r"of warp \d+\): load \w+ and \w+ into (\w+ and \w+) by", cuda)
    assert len(set(loads)) == 2
    assert set(re.findall(r"until TMA has filled this stage of (\w+ and \w+)\.", cuda)) == {*loads}


@pytest.mark.parametrize(
    "names",
    [
        {"A": "x\n#error */ \\", "B": "y ??/", "M": "m\r#error", "K": "{0} \1((((("},
        {"A": "descriptor", "B": "constexpr", "C": "shared", "M": "TILE_N", "K": "thread"},
        {"A": "a" * 200, "B": "a" * 201, "C": "wgmma_fence", "M": "SharedRegion", "K": "k_step"},
    ],
    ids=["text", "our names", "long names"],
)
def test_users_names_stay_in_their_comments_and_identifiers(names, backend):
    program = renamed(tirk.Problem().program(), names)
    kernel = build(program, "wgmma:tile=64x32x64")
    assert kernel.cuda.isascii() and "#error" not in kernel.cuda and "\\" not in kernel.cuda
    assert max(map(len, kernel.cuda.splitlines())) <= 120
    a, b = samples.integers((8, 16)), samples.integers((24, 16), seed=1)
    c = np.zeros((8, 24), "float16")
    kernel(a, b, c, backend="ptx" if backend == "sim" else backend)
    assert (c == samples.product(a, b.T)).all()


def expression(text):
    """Python's own parser gives the tree, which has no parentheses."""

    def tree(node):
        if isinstance(node, ast.BinOp):
            return syntax.binary(SIGNS[type(node.op)], tree(node.left), tree(node.right))
        if isinstance(node, ast.Call):
            return syntax.cast(tree(node.args[0]), node.func.id)
        if isinstance(node, ast.Name):
            return syntax.name(syntax.Symbol(node.id), "int64" if node.id == "wide" else "int32")
        return syntax.number(ast.literal_eval(node))

    return tree(ast.parse(text, mode="eval").body)


SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.RShift: ">>", ast.BitAnd: "&"}


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("((a * b) + c) - d", "a * b + c - d"),
        ("a + (b + c)", "a + (b + c)"),
        ("a * (b / c)", "a * (b / c)"),
        ("((a + 1) >> 2) & 3", "((a + 1) >> 2) & 3"),
        ("int64(a) * wide", "a * wide"),
        ("int64(a) * int64(b)", "int64_t(a) * b"),
        ("int64(a) * int64(4)", "int64_t(a) * 4"),
        ("int64(4) * int64(a)", "4 * int64_t(a)"),
        ("uint32(a) >> uint32(4)", "uint32_t(a) >> 4"),
        ("a - -2147483648", "a - int(-2147483647 - 1)"),
    ],
)
def test_only_parentheses_and_casts_that_change_nothing_are_dropped(given, printed):
    assert spelling.draft(expression(given)) == printed


def test_a_pass_that_calls_one_of_tvms_intrinsics_gets_tvms_printer(backend):
    def fence(func):
        threads = ir.launches.thread_loop(func.body)
        fenced = ir.with_body(threads, threads.body, T.cuda.thread_fence())
        return func.with_body(ir.swap(func.body, threads, fenced))

    own = tirk.schedules.Pass("fence", fence, phase="memory")
    kernel = tirk.build(tirk.Problem(shape=(8, 8, 8)), SIMT, arch="sm_90a", passes=[own])
    assert "__threadfence" in kernel.cuda and Subject.of(kernel).printed is None
    tirk.check(kernel, backend=backend)


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_functions_that_cuda_lacks_for_16_bit_floats(dtype, backend):
    def finish(total, *_):
        x = T.Cast(dtype, total / 64)
        return T.erf(x) + T.tanh(x)

    kernel = build(samples.with_epilogue(finish, dtype), "simt:tile=8x8x8,threads=8x4")
    assert Subject.of(kernel).printed is not None
    x, w, y = (samples.integers((8, 8), dtype, seed) for seed in range(3))
    kernel(x, w, np.zeros(8, "float32"), y, backend="ptx" if backend == "sim" else backend)
    exact = samples.product(x, w.T) / 64
    expected = np.vectorize(math.erf)(exact) + np.tanh(exact)
    np.testing.assert_allclose(
        y.astype(float), expected, rtol=2 * float(ml_dtypes.finfo(y.dtype).eps)
    )


def test_a_hand_written_kernel_keeps_tvms_prelude_only_if_it_needs_it():
    def cuda(function):
        @T.prim_func(s_tir=True)
        def kernel(X: T.Buffer((32,), "float16")):
            t = T.launch_thread("threadIdx.x", 32)
            X[t] = function(X[t])

        return build(kernel).cuda

    assert "(herf, erf)" in cuda(T.erf)
    assert "herf" not in cuda(T.exp)
