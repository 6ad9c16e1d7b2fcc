"""A call's arrays and numbers, put into the simulated GPU's memory and taken back out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx

from intrinsics import dtypes, registers
from schedules import ir
from schedules.lowering.lowered import Lowered

from ..runtime.signature import Names, Parameter, Signature
from . import values
from .context import key
from .lanes import Array, Value
from .machine import Gpu
from .memory import Memory

# Each element of such an array is one item of numpy's, and they are packed here.
_SUB_BYTE = {"int4": dtypes.S4, "uint4": dtypes.U4, "int1": dtypes.B1, "uint1": dtypes.B1}


class Arguments:
    """`variables` are the host function's parameters and sizes, and `values` what they hold."""

    def __init__(self, gpu: Gpu, lowered: Lowered, given: Sequence[Any]) -> None:
        names = Names()
        own, workspace = names.parameters(lowered.parameters), names.parameters(lowered.workspace)
        signature = Signature(own, workspace, lowered.takes_sm_count)
        if len(given) != len(own):
            raise TypeError(f"the kernel takes {signature}, and got {len(given)} arguments")
        for parameter, value in zip(own, given, strict=True):
            _require_type(parameter, value)
        sizes = signature.bind(
            [v if p.dims is None else v.shape for p, v in zip(own, given, strict=True)]
        )
        self.variables: list[Any] = list(lowered.host.params)
        self.values: list[Value] = []
        self._arrays: list[tuple[Parameter, Array, Memory]] = []
        for parameter, value in zip(
            own + workspace, [*given, *[None] * len(workspace)], strict=True
        ):
            if parameter.dims is None:
                self.values.append(_number(value, parameter.dtype))
                continue
            bits = _SUB_BYTE[parameter.dtype].bits if parameter.dtype in _SUB_BYTE else 0
            memory = Memory.of(
                parameter.name, parameter.shape(sizes), bits or 8 * parameter.item_bytes
            )
            self.values.append(gpu.allocate(memory))
            if value is not None:
                memory.initialised = True
                self._arrays.append((parameter, value, memory))
        self.values += [_number(gpu.sm_count, "int32")] * lowered.takes_sm_count
        for variable, parameter in zip(lowered.host.params, own + workspace, strict=False):
            if parameter.dims is not None:
                for size in ir.find(variable.ty.shape, tirx.Var):
                    self._define(size, sizes[str(names.size(size))])
                self._define_layout(variable, parameter.shape(sizes))

    def _define(self, variable: Any, number: int) -> None:
        if isinstance(variable, tirx.Var) and key(variable) not in map(key, self.variables):
            self.variables.append(variable)
            self.values.append(_number(number, str(variable.ty.dtype)))

    def _define_layout(self, buffer: Any, shape: tuple[int, ...]) -> None:
        """Every array is laid out compactly, in row-major order."""
        self._define(buffer.ty.elem_offset, 0)
        for axis, stride in enumerate(buffer.ty.strides):
            compact = int(np.prod(shape[axis + 1 :]))
            self._define(stride, compact)
            if isinstance(stride, tirx.IntImm) and int(stride) != compact and shape[axis] > 1:
                raise ValueError(
                    f"{buffer.name} is declared with the strides {list(buffer.ty.strides)}, and the"
                    " simulator takes only compact arrays; declare the padding in its shape"
                )

    def upload(self) -> None:
        for parameter, array, memory in self._arrays:
            items = np.ascontiguousarray(array).reshape(-1)
            if dtype := _SUB_BYTE.get(parameter.dtype):
                whole = np.concatenate([items, np.zeros(-len(items) % 8, items.dtype)])
                items = registers.pack(whole, dtype, "uint8")
            octets = items.view(np.uint8)[: memory.size]
            memory.data[: len(octets)] = octets

    def download(self) -> None:
        changed = [entry for entry in self._arrays if entry[2].changed]
        for parameter, array, _ in changed:
            if not array.flags.writeable:
                raise ValueError(f"{parameter.name} is written, but is read-only; pass a copy")
        for parameter, array, memory in changed:
            dtype = _SUB_BYTE.get(parameter.dtype)
            items = registers.unpack(memory.data, dtype) if dtype else memory.data.view(array.dtype)
            array[...] = items[: array.size].reshape(array.shape)


def _number(number: Any, dtype: str) -> Value:
    kind = values.parse(dtype)
    if kind is None or kind.count > 1:
        raise TypeError(f"the simulator takes no parameter of type {dtype}")
    return values.constant(number, kind.dtype)


def _require_type(parameter: Parameter, value: Any) -> None:
    if parameter.dims is None:
        if not isinstance(value, int | float | np.number):
            raise TypeError(f"the kernel takes {parameter}, and got {type(value).__name__}")
        return
    wanted = _SUB_BYTE[parameter.dtype].carrier if parameter.dtype in _SUB_BYTE else parameter.dtype
    if not isinstance(value, np.ndarray) or str(value.dtype) != wanted:
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f"{parameter.name} must be a numpy array of {wanted}, not {found}")
