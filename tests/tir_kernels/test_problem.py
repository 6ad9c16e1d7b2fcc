import json
import subprocess
import sys

import numpy as np
import pytest

import tir_kernels as tirk
from intrinsics.dtypes import BF16, F16, F32


@pytest.mark.parametrize(
    "spelling",
    ["128x256x64", "128X256X64", "128,256,64", " 128 x 256 x 64 ", "(128, 256, 64)", "128 256 64"]
    + ["128\u00d7256\u00d764", "128*256*64", (128, 256, 64), np.array([128, 256, 64])],
    ids=repr,
)
def test_shapes_as_people_type_them(spelling):
    assert tirk.Problem(shape=spelling).shape == (128, 256, 64)


@pytest.mark.parametrize("spelling", [4096, "4096", "4_096", np.int64(4096)])
def test_one_size_stands_for_three(spelling):
    assert tirk.Problem(shape=spelling).shape == (4096, 4096, 4096)


@pytest.mark.parametrize("spelling", ["fp16", "FLOAT16", "f16", "Half", "fp16, half", np.float16])
def test_a_type_goes_by_any_of_its_names(spelling):
    problem = tirk.Problem(dtype=spelling)
    assert problem == tirk.Problem(dtype="fp16")
    assert (problem.dtype, problem.out_dtype) == (F16, F16)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"shape": "128x256"}, "2 sizes"),
        ({"shape": "8,192"}, "2 sizes"),
        ({"shape": "1,024,000"}, "can't read"),
        ({"shape": "4k"}, "can't read"),
        ({"shape": ""}, "can't read"),
        ({"shape": "0x8x8"}, "at least 1"),
        ({"shape": -4}, "at least 1"),
        ({"shape": (65536, 8, 32768)}, "A 2,147,483,648 elements"),
        ({"dtype": "int64"}, "'int64' is not supported; use one of fp64, fp32"),
        ({"dtype": "fp17"}, "unknown element type"),
        ({"dtype": "fp16,bf16"}, "not supported"),
        ({"out_dtype": "int32"}, "out_dtype 'int32' is not supported"),
        ({"dtype": "int8,int4"}, "mix e4m3 with e5m2, int8 with uint8, int4 with uint4"),
        ({"dtype": "bf16", "accumulate": "float16"}, "accumulate 'float16' is not supported"),
        ({"dtype": "tf32", "precision": "fp32"}, "precision fp32 is for fp32 operands, not tf32"),
        ({"dtype": "fp32", "precision": "high"}, "use one of fp32, tf32"),
        ({"op": "matmul", "dtype": "b1"}, "the op binary takes b1"),
        ({"op": "binary", "bitop": "or"}, "use one of xor, and"),
        ({"op": "binary", "scale_a": "row"}, "takes no scales"),
        ({"scale_b": "row"}, "scalar, tensor, column"),
        ({"op": "conv"}, "op 'conv' is not supported"),
        ({"layout": "row"}, "nn, nt, tn, tt"),
        ({"arch": "sm_35"}, "unknown architecture"),
    ],
    ids=str,
)
def test_what_is_not_supported_is_named(flags, message):
    with pytest.raises(ValueError, match=message):
        tirk.Problem(**flags)


@pytest.mark.parametrize(
    ("flags", "same"),
    [
        ({"dtype": "tf32"}, {"dtype": "float32", "precision": "TF32"}),
        ({"dtype": "int1"}, {"op": "binary", "bitop": "XOR", "out_dtype": "int32"}),
        ({"dtype": "fp8"}, {"dtype": "e4m3,e4m3", "accumulate": "fp32", "out_dtype": "bf16"}),
        ({"accumulate": "half"}, {"dtype": "fp16", "accumulate": np.float16}),
        ({"dtype": "s4, u4", "scale_a": "row"}, {"dtype": ("int4", "uint4"), "scale_a": "Row"}),
    ],
    ids=str,
)
def test_two_spellings_of_one_problem(flags, same):
    problem = tirk.Problem(**flags)
    assert problem == tirk.Problem(**same)
    assert problem == tirk.Problem(**json.loads(json.dumps(problem.keywords())))


def test_problems_with_other_programs_have_other_names():
    options = {"b_dtype": "e5m2", "accumulate": "fast", "scale_a": "tensor", "scale_b": "tensor"}
    problems = [tirk.Problem(dtype="e4m3", **{name: value}) for name, value in options.items()]
    problems += [tirk.Problem(dtype=dtype) for dtype in ("e4m3", "fp32", "tf32")]
    problems += [tirk.Problem(bitop=bitop) for bitop in ("xor", "and")]
    assert len(set(map(str, problems))) == len(problems)


def test_packed_operands_are_limited_by_their_words():
    problem = tirk.Problem(dtype="b1", shape=(65536, 8, 65537))
    assert problem.stored_shape == (65536, 8, 2049)
    assert problem.flops == 2 * 65536 * 8 * 65537


def test_a_shape_is_whole_numbers():
    with pytest.raises(TypeError, match="integer"):
        tirk.Problem(shape=(1.5, 2, 3))


def test_the_program_follows_types_and_layout():
    problem = tirk.Problem(dtype=BF16, out_dtype=F32, layout="TN")
    buffers = [(str(p.ty.dtype), [n.name for n in p.ty.shape]) for p in problem.program().params]
    assert buffers == [("bfloat16", ["K", "M"]), ("bfloat16", ["K", "N"]), ("float32", ["M", "N"])]


def test_a_problem_and_the_commands_load_nothing_slow():
    code = (
        "import sys, tir_kernels, tir_kernels.cli; tir_kernels.Problem(shape=8);"
        "print({'tvm', 'tvm_ffi', 'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("flags", "op", "dtype"),
    [
        ({"groups": 4}, "grouped", "bf16"),
        ({"split": "K", "dtype": "half"}, "grouped", "fp16"),
        ({"argmax": True}, "tropical", "fp32"),
        ({"semiring": "Min_Plus", "dtype": "i64"}, "tropical", "int64"),
    ],
)
def test_an_ops_own_keywords_imply_it(flags, op, dtype):
    problem = tirk.Problem(**flags)
    assert (problem.op, problem.dtype.name) == (op, dtype)
    assert tirk.Problem(**problem.keywords()) == problem


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"op": "matmul", "groups": 4}, "groups is for the op grouped"),
        ({"groups": 4, "batch": 2}, "batch is for the op matmul, and this op is grouped"),
        ({"groups": 2**21}, "from 1 to 1,048,576"),
        ({"split": "k", "dtype": "int8"}, "use one of bf16, fp16"),
        ({"op": "tropical", "dtype": "fp16"}, "use one of fp32, fp64, int32, int64"),
        ({"semiring": "min-mul"}, "use one of max-plus, min-plus, max-mul"),
    ],
)
def test_what_an_op_lacks_is_named(flags, message):
    with pytest.raises(ValueError, match=message):
        tirk.Problem(**flags)
