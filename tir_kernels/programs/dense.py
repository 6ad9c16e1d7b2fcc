"""The dense matmul, as plain loops with symbolic sizes."""

from tvm import tirx
from tvm.script import tirx as T


def dense(
    dtype: str, out_dtype: str, layout: str = "nt", accumulator: str = "float32"
) -> tirx.PrimFunc:
    """C = A @ B. In `layout`, n is an operand stored as it is written and t is one transposed."""
    M, N, K = (tirx.Var(name, "int32") for name in "MNK")

    def a_order(row: object, k: object) -> tuple[object, object]:
        return (row, k) if layout[0] == "n" else (k, row)

    def b_order(k: object, column: object) -> tuple[object, object]:
        return (k, column) if layout[1] == "n" else (column, k)

    @T.prim_func(s_tir=True)
    def matmul(
        A: T.Buffer(a_order(M, K), dtype, align=1),  # type: ignore[valid-type]
        B: T.Buffer(b_order(K, N), dtype, align=1),  # type: ignore[valid-type]
        C: T.Buffer((M, N), out_dtype, align=1),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        Sum = T.sblock_alloc_buffer((M, N), accumulator)
        for i, j, k in T.grid(M, N, K):
            with T.sblock("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Sum[vi, vj] = T.Cast(accumulator, 0)
                Sum[vi, vj] += A[a_order(vi, vk)].astype(accumulator) * B[b_order(vk, vj)].astype(
                    accumulator
                )
        for i, j in T.grid(M, N):
            with T.sblock("round"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = Sum[vi, vj].astype(out_dtype)

    return matmul
