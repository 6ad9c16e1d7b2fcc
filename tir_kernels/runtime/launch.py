"""A binary loaded on a GPU, and launched on raw addresses through tvm-ffi."""

from __future__ import annotations

import ctypes
import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi

from schedules.lowering.lowered import Lowered

from ..errors import KernelFault
from . import driver
from .binary import Binary
from .failures import Attempt
from .signature import Parameter, Sizes

Allocator = Callable[[int, int], AbstractContextManager[int]]

_INT64S = ctypes.POINTER(ctypes.c_int64)


class _DLTensor(ctypes.Structure):
    """DLPack's struct. Filling it in ourselves lets any address stand for any shape."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", _INT64S),
        ("strides", _INT64S),
        ("byte_offset", ctypes.c_uint64),
    )

    def __tvm_ffi_opaque_ptr__(self) -> int:
        return ctypes.addressof(self)


def load(binary: Binary, gpu: driver.Gpu) -> Any:
    """The host function, with the kernels behind it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "host.ll")
        path.write_text(binary.host, encoding="utf-8")
        host = tvm.runtime.load_module(str(path))
    described = json.dumps({"func_info": binary.kernels})
    kernels = tvm.get_global_func("runtime.LoadMetaDataFromJSON")(described)
    if binary.arch.capability == gpu.capability:
        code, form = binary.cubin.image, "cubin"
    else:
        code, form = binary.cubin.ptx.encode() + b"\0", "ptx"
    host.import_module(tvm.get_global_func("ffi.Module.create.cuda")(code, form, kernels, {}))
    return host["main"]


class Launch:
    """A loaded binary at given sizes. Call it inside `with gpu:`; it checks nothing.

    `lower` is called only to describe a failure.
    """

    def __init__(
        self,
        main: Any,
        binary: Binary,
        gpu: driver.Gpu,
        sizes: Sizes,
        lower: Callable[[], Lowered] | None = None,
    ) -> None:
        signature = binary.signature
        self.gpu = gpu
        self._binary, self._sizes, self._lower = binary, sizes, lower
        self._main = main
        self._device = tvm_ffi.device("cuda", gpu.index)
        self._workspace = [buffer.nbytes(sizes) for buffer in signature.workspace]
        self._last = [gpu.sm_count] * signature.takes_sm_count
        self._tensors = [
            None if parameter.dims is None else self._tensor(parameter, sizes)
            for parameter in signature.parameters + signature.workspace
        ]

    def __call__(
        self, values: Sequence[Any], stream: int = 0, allocate: Allocator = driver.allocated
    ) -> None:
        """`values` has an address for each buffer, and a number for each scalar."""
        if not self._workspace:
            return self._enqueue(values, stream)
        with ExitStack() as stack:
            scratch = [stack.enter_context(allocate(size, stream)) for size in self._workspace]
            self._enqueue([*values, *scratch], stream)

    def run_alone(self, values: Sequence[Any]) -> None:
        """Wait before and after, so that a fault is known to be this call's own."""
        driver.synchronize()
        try:
            self(values)
            driver.synchronize()
        except KernelFault:
            if fault := driver.sticky_fault():
                raise KernelFault(self._attempt(values).faulted(fault)) from None
            raise

    def _attempt(self, values: Sequence[Any]) -> Attempt:
        given = zip(self._binary.signature.parameters, values, strict=False)
        addresses = {p.name: value for p, value in given if p.dims is not None}
        return Attempt(self._binary, self._lower, self._sizes, self.gpu.sm_count, addresses)

    def _enqueue(self, values: Sequence[Any], stream: int) -> None:
        arguments = []
        for template, value in zip(self._tensors, values, strict=True):
            if template is None:
                arguments.append(value)
            else:
                # A copy, since other threads may be inside the same call.
                arguments.append(tensor := _DLTensor.from_buffer_copy(template))
                tensor.data = value
        try:
            with tvm_ffi.use_raw_stream(self._device, stream):
                self._main(*arguments, *self._last)
        except RuntimeError as error:
            said = self._attempt(values).refused(str(error), driver.sticky_fault(stream))
            raise KernelFault(said) from None

    def _tensor(self, buffer: Parameter, sizes: Sizes) -> _DLTensor:
        shape, dtype = buffer.shape(sizes), tvm_ffi.dtype(buffer.dtype)
        strides = [stride // buffer.item_bytes for stride in buffer.byte_strides(sizes)]
        vector = ctypes.c_int64 * len(shape)
        return _DLTensor(
            None,
            self._device.dlpack_device_type(),
            self._device.index,
            len(shape),
            dtype.type_code,
            dtype.bits,
            dtype.lanes,
            vector(*shape),
            vector(*strides),
        )
