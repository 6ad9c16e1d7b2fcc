"""Real kernels, really checked on the simulator, with times that are made up."""

from contextlib import nullcontext

from tir_kernels.tuning.kernel_lab import KernelLab


class PretendingLab(KernelLab):
    """The less shared memory, the faster."""

    def __init__(self, program, shape, arch, backend):
        super().__init__(program, shape, arch, "sim")
        self.timed = True

    def timer(self, kernels):
        return nullcontext(lambda *_: [1e-6 + k.outcome.shared_bytes * 1e-9 for k in kernels])
