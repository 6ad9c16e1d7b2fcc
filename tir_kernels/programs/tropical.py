"""The tropical matmul: the dense loops, with a semiring's two operations for + and *."""

from tvm import tirx
from tvm.script import tirx as T

from intrinsics import semirings
from schedules import ir
from schedules.problem import Problem

from .arrays import Arrays, Strided


def tropical(problem: Problem, strided: Strided | None = None) -> tirx.PrimFunc:
    """It takes A, B and C, and then with `argmax` the array for each result's first k."""
    arrays, dtype = Arrays(problem.layout, strided), problem.dtype.carrier
    ring = semirings.lookup(str(problem.semiring), problem.dtype)
    *sizes, K = arrays.sizes
    spatial = "S" * len(sizes)

    @T.prim_func(s_tir=True)
    def tropical_matmul(
        A: arrays.a(dtype),  # type: ignore[valid-type]
        B: arrays.b(dtype),  # type: ignore[valid-type]
        C: arrays.result(dtype),  # type: ignore[valid-type]
        Argmax: arrays.result("int32", "Argmax"),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        for *z, i, j, k in T.grid(*sizes, K):
            with T.sblock("product"):
                *vz, vi, vj, vk = T.axis.remap(spatial + "R", [*z, i, j, k])
                with T.init():
                    C[*vz, vi, vj] = ring.worst
                C[*vz, vi, vj] = ring.best(
                    C[*vz, vi, vj],
                    ring.term(A[arrays.in_a(*vz, vi, vj, vk)], B[arrays.in_b(*vz, vi, vj, vk)]),
                )
        for *z, i, j, k in T.grid(*sizes, K):
            with T.sblock("search"):
                *vz, vi, vj, vk = T.axis.remap(spatial + "R", [*z, i, j, k])
                with T.init():
                    Argmax[*vz, vi, vj] = K
                Argmax[*vz, vi, vj] = T.Select(
                    ring.matches(
                        ring.term(A[arrays.in_a(*vz, vi, vj, vk)], B[arrays.in_b(*vz, vi, vj, vk)]),
                        C[*vz, vi, vj],
                    ),
                    T.min(Argmax[*vz, vi, vj], vk),
                    Argmax[*vz, vi, vj],
                )

    if problem.argmax:
        return tropical_matmul
    func = tropical_matmul
    product, _ = ir.statements(func.body.block.body)
    shorter = tirx.PrimFunc(func.params[:-1], func.body, func.ret_type, attrs=func.attrs)
    return ir.with_root(shorter, product, [])
