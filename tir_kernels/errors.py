"""The errors that building and running a kernel raise, beside ScheduleError."""


class CompileError(Exception):
    """NVRTC or ptxas refused a kernel's CUDA, or a tool that compiling needs is missing."""


class KernelFault(Exception):
    """The simulator or the GPU found a fault while a kernel ran."""


class WrongResult(KernelFault, AssertionError):
    """A kernel ran, and what it wrote is not what its golden allows."""
