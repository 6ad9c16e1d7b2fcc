import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels import samples
from tir_kernels.golden import inputs, program
from tir_kernels.programs import gallery

SIZES = (("rows", 9), ("depth", 200), ("outputs", 17))
IN_NUMPY = {
    samples.bias_relu: lambda total, bias, earlier: np.maximum(total + bias, 0),
    samples.beta: lambda total, bias, earlier: total * 0.3 + earlier * 0.7,
    samples.sigmoid: lambda total, bias, earlier: 1 / (1 + np.exp(-(total / 8 + bias))),
}


@pytest.mark.parametrize("limit", [program.WHOLE_FUNCTION_LIMIT, 0], ids=["whole", "sum by numpy"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("epilogue", IN_NUMPY)
def test_the_golden_admits_the_true_result_and_little_else(epilogue, dtype, limit, monkeypatch):
    monkeypatch.setattr(program, "WHOLE_FUNCTION_LIMIT", limit)
    for case in program.cases(samples.with_epilogue(epilogue, dtype), SIZES, 0):
        with np.errstate(invalid="ignore"):
            x, w, bias, earlier = (array.astype(np.float64) for array in case.arguments)
        true = IN_NUMPY[epilogue](x @ w.T, bias, earlier)
        (expected,) = case.outputs.values()
        assert not expected.wrong(true.astype(case.arguments[3].dtype)).any()
        assert expected.wrong(true * 1.03 + 0.02 * np.sign(true + 1e-30)).all()
        is_exact = case.data == "small integers" and epilogue is samples.bias_relu
        assert ("exactly" in case.how) == is_exact == np.array_equal(expected.low, expected.high)
        assert inputs.is_poison(case.arguments[3]).all() == (epilogue is not samples.beta)


def test_a_sum_on_top_of_the_output_over_part_of_the_operands(monkeypatch):
    @T.prim_func(s_tir=True)
    def accumulate(
        A: T.Buffer((12, 4), "float32"),
        B: T.Buffer((12, 5), "float32"),
        C: T.Buffer((5, 4), "float32"),
    ):
        for k, i, j in T.grid(10, 4, 5):
            C[j, i] += A[k, i] * B[k, j]

    monkeypatch.setattr(program, "WHOLE_FUNCTION_LIMIT", 0)
    for case in program.cases(accumulate, (), 0):
        a, b, c = case.arguments
        assert not case.outputs[2].wrong(c + b[:10].T @ a[:10]).any()
        assert case.outputs[2].wrong(c + b.T @ a).any()


def test_a_program_that_is_no_matmul():
    exact, random = program.cases(samples.axpy, (("n", 50),), 0)
    for case in (exact, random):
        alpha, x, y = case.arguments
        assert list(case.outputs) == [2]
        assert not case.outputs[2].wrong(y + alpha * x).any()
        assert case.outputs[2].wrong(y + alpha * x + 0.001).all()
    assert "estimate" in random.how


def test_what_cant_be_its_own_golden_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="written for the GPU"):
        program.cases(samples.by_hand(), (), 0)
    monkeypatch.setattr(program, "STEP_LIMIT", 1000)
    with pytest.raises(ValueError, match="2,048 steps on the CPU, and at most 1,000"):
        program.cases(samples.axpy, (("n", 2048),), 0)


def test_small_integers_keep_a_long_rows_sum_of_squares_exact():
    case = program.exact_case(gallery.with_squares((8, 4096, 1024), "float16"), {}, seed=0)
    x, w = (array.astype(np.float64) for array in case.arguments[:2])
    squares = ((x @ w.T) ** 2).sum(1)
    assert 2**16 < squares.max() < 2**24
    np.testing.assert_array_equal(case.outputs[3].low, squares)
