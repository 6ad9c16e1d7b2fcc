"""The GPU, through the CUDA driver: what it is, and its memory."""

from __future__ import annotations

import ctypes
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as cu

from intrinsics import archs
from intrinsics.archs import Arch

from ..codegen import toolchain
from ..errors import KernelFault

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OLDEST_DRIVER = 13000
# A kernel's faults. The driver repeats one at every later call, for as long as the process lives.
_STICKY = re.compile(
    r"CUDA_ERROR_(ILLEGAL_(ADDRESS|INSTRUCTION)|MISALIGNED_ADDRESS|INVALID_(ADDRESS_SPACE|PC)"
    r"|LAUNCH_(FAILED|TIMEOUT)|HARDWARE_STACK_ERROR|ASSERT)"
)


def call(function: Any, *args: Any) -> Any:
    """Call the driver, and give its result or raise."""
    status, *results = function(*args)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory; use a smaller shape, or free some")
    if status:
        said = f"the GPU reports {status.name} (in {function.__name__})"
        if _STICKY.fullmatch(status.name):
            said += ": a kernel that ran earlier faulted, and the process has to be restarted"
        raise KernelFault(said)
    return results[0] if results else None


def sticky_fault(stream: int = 0) -> str | None:
    """The fault that some kernel has left the current context with, if any."""
    (status,) = cu.cuStreamQuery(cu.CUstream(stream))
    return str(status.name) if _STICKY.fullmatch(status.name) else None


class Gpu:
    """One device. Driver calls go inside `with gpu:`, which restores the caller's context."""

    def __init__(self, index: int) -> None:
        device = call(cu.cuDeviceGet, index)

        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call(cu.cuDeviceGetAttribute, which, device))

        self.index = index
        self.name: str = call(cu.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.sm_count = attribute("MULTIPROCESSOR_COUNT")
        self.l2_bytes = attribute("L2_CACHE_SIZE")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.has_memory_pools = bool(attribute("MEMORY_POOLS_SUPPORTED"))
        self._device = device
        self._context = None

    def __enter__(self) -> Gpu:
        # Made at first use: a context takes time and memory, and compiling needs none.
        if self._context is None:
            self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        call(cu.cuCtxPushCurrent, self._context)
        return self

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()

    def runs(self, arch: Arch) -> bool:
        if arch.is_specific:
            return arch.capability == self.capability
        return arch.capability <= self.capability

    @cached_property
    def arch(self) -> Arch | None:
        fitting = (a for a in archs.ALL if self.runs(a) and a.shared_bytes <= self.shared_bytes)
        return max(fitting, key=lambda arch: arch.capability, default=None)


def gpu(index: int = 0) -> Gpu:
    return _gpu(index)


@cache
def uuid_of(index: int) -> str | None:
    """As nvidia-smi spells it; None if there is no such GPU. It needs neither a context nor TVM."""
    try:
        call(cu.cuInit, 0)
        found = call(cu.cuDeviceGetUuid, call(cu.cuDeviceGet, index))
    except (RuntimeError, OSError, KernelFault):
        return None
    return f"GPU-{uuid.UUID(bytes=bytes(found.bytes))}"


def current() -> Gpu:
    """The GPU whose context is current."""
    return _gpu(int(call(cu.cuCtxGetDevice)))


@cache
def _gpu(index: int) -> Gpu:
    if reason := why_no_gpu():
        raise ValueError(f"this needs a GPU, and none is usable: {reason}")
    return Gpu(index)


def version_number() -> int:
    """The newest CUDA that the driver supports: 13010 is 13.1."""
    return int(call(cu.cuDriverGetVersion))


def driver_version() -> str:
    number = version_number()
    return f"{number // 1000}.{number % 1000 // 10}"


@cache
def why_no_gpu() -> str | None:
    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError):
        return "NVIDIA's driver (libcuda.so.1) is not installed"
    if status:
        return f"the CUDA driver reports {status.name}"
    if version_number() < _OLDEST_DRIVER:
        return f"the driver is for CUDA {driver_version()}, and 13.0 is needed"
    if (first := Gpu(0)).arch is None:
        return f"the {first.name} is older than {archs.ALL[0]}"
    return _load_tvm_cuda()


def _load_tvm_cuda() -> str | None:
    """If TVM was imported before libcudart could be found, its CUDA half is still to be loaded."""
    import tvm

    if tvm.get_global_func("ffi.Module.create.cuda", allow_missing=True) is None:
        toolchain.load_cudart()
        try:
            ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / "libtvm_runtime_cuda.so"))
        except OSError as error:
            return f"TVM's CUDA runtime doesn't load: {error}"
    return None


@contextmanager
def allocated(size: int, stream: int = 0) -> Iterator[int]:
    """The address of memory for the work put on `stream` meanwhile, even in a captured graph."""
    size, queue = max(size, 1), cu.CUstream(stream)
    is_pooled = current().has_memory_pools  # a fractional vGPU has no pools
    if not is_pooled and is_capturing(stream):
        raise ValueError(
            "this kernel needs workspace, which a CUDA graph can't allocate on a GPU without"
            " memory pools; pass torch's tensors, or call it outside the capture"
        )
    address = call(cu.cuMemAllocAsync, size, queue) if is_pooled else call(cu.cuMemAlloc, size)
    try:
        yield int(address)
    finally:
        # These fail only after a fault, which has been raised already.
        if is_pooled:
            cu.cuMemFreeAsync(address, queue)
        else:
            cu.cuStreamSynchronize(queue)
            cu.cuMemFree(address)


def upload(address: int, array: NDArray[Any]) -> None:
    """Copy a contiguous array, in order with the default stream."""
    if array.nbytes:
        call(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)


def upload_on(stream: int, address: int, array: NDArray[Any]) -> None:
    """The driver has copied memory that isn't pinned by the time it returns."""
    call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, cu.CUstream(stream))


def is_capturing(stream: int) -> bool:
    status = call(cu.cuStreamIsCapturing, cu.CUstream(stream))
    return bool(status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)


def download(array: NDArray[Any], address: int) -> None:
    if array.nbytes:
        call(cu.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)


def synchronize(stream: int = 0) -> None:
    call(cu.cuStreamSynchronize, cu.CUstream(stream))


def synchronize_all() -> None:
    call(cu.cuCtxSynchronize)
