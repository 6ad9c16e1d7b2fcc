"""A linear layer with its bias and ReLU is one kernel. On a GPU, this also times what they cost.

python scripts/fused_epilogue.py [MxNxK ...]
"""

import sys

from tvm import tirx
from tvm.script import tirx as T

import tir_kernels as tirk

M, N, K = (tirx.Var(name, "int32") for name in "MNK")


@T.prim_func(s_tir=True)
def layer(
    X: T.Buffer((M, K), "float16"),
    W: T.Buffer((N, K), "float16"),
    bias: T.Buffer((N,), "float16"),
    Y: T.Buffer((M, N), "float16"),
) -> None:
    dot = T.sblock_alloc_buffer((M, N), "float32")
    biased = T.sblock_alloc_buffer((M, N), "float32")
    for m, n, r in T.grid(M, N, K):
        with T.sblock("gemm"):
            row, col, red = T.axis.remap("SSR", [m, n, r])
            with T.init():
                dot[row, col] = T.float32(0)
            dot[row, col] += X[row, red].astype("float32") * W[col, red].astype("float32")
    for m, n in T.grid(M, N):
        with T.sblock("add_bias"):
            row, col = T.axis.remap("SS", [m, n])
            biased[row, col] = dot[row, col] + bias[col].astype("float32")
    for m, n in T.grid(M, N):
        with T.sblock("relu"):
            row, col = T.axis.remap("SS", [m, n])
            Y[row, col] = T.max(biased[row, col], T.float32(0)).astype("float16")


def main(shapes: list[str]) -> None:
    fused, plain = (tirk.build(program, "wgmma") for program in (layer, tirk.Problem()))
    checked = tirk.check(fused)
    print(f"{fused.ptx.count('.entry')} kernel, {fused.resources}; right on the {checked.backend}")
    for shape in shapes if checked.backend == "gpu" else []:
        with_it, without = tirk.benchmark([fused, plain], shape, baseline=False)
        cost = with_it.seconds / without.seconds - 1
        print(f"{shape}: {with_it}, against {without}: {cost:+.1%} on {with_it.machine}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["4096", "8192"])
