"""The dense matmul of every type, as plain loops with symbolic sizes."""

from typing import Any, NamedTuple

from tvm import tirx
from tvm.script import tirx as T

from intrinsics import markers
from schedules import marks
from schedules.problem import BATCH, FAST, SCALAR, TENSOR, Problem


class Strided(NamedTuple):
    """Buffers with symbolic 64-bit strides, which any view fits.

    Each batch axis is in the operands that it names, "a", "b" or "ab". `dense_rows` says for A, B
    and C whether the last stride is 1, as wide copies need.
    """

    batch_axes: tuple[str, ...] = ()
    dense_rows: tuple[bool, ...] = (True, True, True)


BATCHED = Strided(("ab",))


def dense(problem: Problem, strided: Strided | None = None) -> tirx.PrimFunc:
    """C = A @ B, times the scales. It takes A, B, the scales that the problem has, and C.

    Types narrower than a byte come in words, which K then counts. A batch shares the scales.
    """
    M, N, K = (tirx.Var(name, "int32") for name in "MNK")
    types = markers.Types(problem.dtype, problem.b_dtype, problem.accumulator, problem.bitop)
    a_type, b_type = markers.storage_type(types.a), markers.storage_type(types.b)
    accumulator, out_type = types.d.carrier, problem.out_dtype.carrier
    scale_type = problem.scale_dtype.carrier

    batch_axes, dense_rows = strided or Strided()
    batch = [tirx.Var(f"{BATCH}{n or ''}", "int32") for n in range(len(batch_axes))]

    def entry(operand: str, at: Any) -> tuple[object, ...]:
        return tuple(z for z, has in zip(at, batch_axes, strict=False) if operand in has)

    def a_order(*at: object) -> tuple[object, ...]:
        row, _, k = at[-3:]
        return entry("a", at) + ((row, k) if problem.layout[0] == "n" else (k, row))

    def b_order(*at: object) -> tuple[object, ...]:
        _, column, k = at[-3:]
        return entry("b", at) + ((k, column) if problem.layout[1] == "n" else (column, k))

    def array(name: str, shape: tuple[object, ...], dtype: str, has_dense_rows: bool) -> Any:
        if strided is None:
            return T.Buffer(shape, dtype, align=1)
        strides = [tirx.Var(f"{name}_stride{axis}", "int64") for axis in range(len(shape))]
        last = 1 if has_dense_rows else strides[-1]
        return T.Buffer(shape, dtype, strides=[*strides[:-1], last], align=1)

    def scale(name: str, kind: str | None, extent: object) -> Any:
        if kind in (None, SCALAR):
            return getattr(T, scale_type)
        return array(name, (1 if kind == TENSOR else extent,), scale_type, kind == TENSOR)

    sizes = (*batch, M, N)
    spatial = "S" * len(sizes)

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
        A: array("A", a_order(*sizes, K), a_type, dense_rows[0]),  # type: ignore[valid-type]
        B: array("B", b_order(*sizes, K), b_type, dense_rows[1]),  # type: ignore[valid-type]
        scale_a: scale("scale_a", problem.scale_a, M),  # type: ignore[valid-type]
        scale_b: scale("scale_b", problem.scale_b, N),  # type: ignore[valid-type]
        C: array("C", sizes, out_type, dense_rows[2]),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        Sum = T.sblock_alloc_buffer(sizes, accumulator)
        for *z, i, j, k in T.grid(*sizes, K):
            with T.sblock("product"):
                *vz, vi, vj, vk = T.axis.remap(spatial + "R", [*z, i, j, k])
                with T.init():
                    Sum[*vz, vi, vj] = T.Cast(accumulator, 0)
                Sum[*vz, vi, vj] += markers.term(
                    types, A[a_order(*vz, vi, vj, vk)], B[b_order(*vz, vi, vj, vk)]
                )
        for *z, i, j in T.grid(*sizes):
            with T.sblock("round"):
                *vz, vi, vj = T.axis.remap(spatial, [*z, i, j])
                C[*vz, vi, vj] = finished(Sum[*vz, vi, vj], (scale_a, vi), (scale_b, vj))

    used = (True, True, problem.scale_a, problem.scale_b, True)
    parameters = [
        parameter for parameter, wanted in zip(matmul.params, used, strict=True) if wanted
    ]
    func = tirx.PrimFunc(parameters, matmul.body, matmul.ret_type, attrs=matmul.attrs)
    return func.with_attr(marks.FAST_SUMS, True) if problem.accumulate == FAST else func
