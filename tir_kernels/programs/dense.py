"""The dense matmul of every type, as plain loops with symbolic sizes."""

from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from intrinsics import markers
from schedules import marks
from schedules.problem import FAST, SCALAR, TENSOR, Problem


def dense(problem: Problem) -> tirx.PrimFunc:
    """C = A @ B, times the scales. It takes A, B, the scales that the problem has, and C.

    Types narrower than a byte come in words, which K then counts.
    """
    M, N, K = (tirx.Var(name, "int32") for name in "MNK")
    types = markers.Types(problem.dtype, problem.b_dtype, problem.accumulator, problem.bitop)
    a_type, b_type = markers.storage_type(types.a), markers.storage_type(types.b)
    accumulator, out_type = types.d.carrier, problem.out_dtype.carrier
    scale_type = problem.scale_dtype.carrier

    def a_order(row: object, k: object) -> tuple[object, object]:
        return (row, k) if problem.layout[0] == "n" else (k, row)

    def b_order(k: object, column: object) -> tuple[object, object]:
        return (k, column) if problem.layout[1] == "n" else (column, k)

    def scale(kind: str | None, extent: object) -> Any:
        if kind in (None, SCALAR):
            return getattr(T, scale_type)
        return T.Buffer((1 if kind == TENSOR else extent,), scale_type, align=1)

    def finished(total: Any, *scales: tuple[Any, Any]) -> Any:
        factors = [
            given if kind == SCALAR else given[0 if kind == TENSOR else index]
            for kind, (given, index) in zip((problem.scale_a, problem.scale_b), scales, strict=True)
            if kind
        ]
        if factors or (problem.out_dtype.is_float and not types.d.is_float):
            total = total.astype(scale_type)
        if factors:
            # The scales meet first, so that the transposed product has the same bits.
            total *= factors[0] * factors[1] if len(factors) > 1 else factors[0]
        return total.astype(out_type)

    @T.prim_func(s_tir=True)
    def matmul(
        A: T.Buffer(a_order(M, K), a_type, align=1),  # type: ignore[valid-type]
        B: T.Buffer(b_order(K, N), b_type, align=1),  # type: ignore[valid-type]
        scale_a: scale(problem.scale_a, M),  # type: ignore[valid-type]
        scale_b: scale(problem.scale_b, N),  # type: ignore[valid-type]
        C: T.Buffer((M, N), out_type, align=1),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        Sum = T.sblock_alloc_buffer((M, N), accumulator)
        for i, j, k in T.grid(M, N, K):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Sum[vi, vj] = T.Cast(accumulator, 0)
                Sum[vi, vj] += markers.term(types, A[a_order(vi, vk)], B[b_order(vk, vj)])
        for i, j in T.grid(M, N):
            with T.sblock("round"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = finished(Sum[vi, vj], (scale_a, vi), (scale_b, vj))

    used = (True, True, problem.scale_a, problem.scale_b, True)
    parameters = [
        parameter for parameter, wanted in zip(matmul.params, used, strict=True) if wanted
    ]
    func = tirx.PrimFunc(parameters, matmul.body, matmul.ret_type, attrs=matmul.attrs)
    return func.with_attr(marks.FAST_SUMS, True) if problem.accumulate == FAST else func
