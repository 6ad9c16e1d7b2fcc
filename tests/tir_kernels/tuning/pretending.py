"""A program that is quick to build, and a lab that really checks but makes its times up."""

from contextlib import nullcontext

from tvm.script import tirx as T

from tir_kernels.tuning.kernel_lab import KernelLab


@T.prim_func(s_tir=True)
def double(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")):
    for i in range(64):
        with T.sblock("double"):
            vi = T.axis.spatial(64, i)
            Y[vi] = X[vi] * T.float32(2)


def right(sch, threads):
    blocks, inner = sch.split(sch.get_loops(sch.get_sblock("double"))[0], [None, threads])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")


class PretendingLab(KernelLab):
    """The less shared memory, the faster."""

    def __init__(self, program, shape, arch, backend):
        super().__init__(program, shape, arch, "sim")
        self.timed = True

    def timer(self, kernels):
        return nullcontext(lambda *_: [1e-6 + k.outcome.shared_bytes * 1e-9 for k in kernels])
