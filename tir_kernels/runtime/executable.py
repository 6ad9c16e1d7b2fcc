"""A binary that can be called on arrays: on the GPU in place, through copies, or simulated."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from schedules.lowering.lowered import ALIGNMENT, Lowered

from . import arrays, backends, driver, launch
from .arrays import Array, View
from .binary import Binary
from .launch import Launch
from .signature import Parameter, Sizes

_REMEMBERED_CALLS = 256


@dataclass(frozen=True)
class _Plan:
    """What follows from a call's shapes, strides, types and alignments; worked out once."""

    executable: Executable
    sizes: Sizes
    device: int | None
    launch: Launch | None
    must_not_overlap: list[tuple[int, int]]
    nbytes: list[int]
    has_work: bool


class Executable:
    """`lower` is called only if the simulator needs the IR.

    `realigned` gives the executable to use when the named parameters aren't aligned, and
    `unaligned` is the names that this one was made for.
    """

    def __init__(
        self,
        binary: Binary,
        lower: Callable[[], Lowered],
        realigned: Callable[[tuple[str, ...]], Executable] | None = None,
        unaligned: tuple[str, ...] = (),
    ) -> None:
        self.unaligned = unaligned
        self.binary = binary
        self.signature = binary.signature
        self._lower = lower
        self._realigned = realigned
        self._loaded: dict[int, Any] = {}
        self._plans: dict[Any, _Plan] = {}

    @classmethod
    def of(cls, lowered: Lowered) -> Executable:
        return cls(Binary.of(lowered), lambda: lowered)

    @cached_property
    def lowered(self) -> Lowered:
        return self._lower()

    @cached_property
    def tir(self) -> str:
        return f"{self.lowered.host.script()}\n\n{self.lowered.device.script()}"

    def for_any_alignment(self) -> Executable:
        """This executable, or a sibling that asks nothing of addresses and of rows' lengths."""
        parameters = self.signature.parameters
        sizes = dict.fromkeys([*self.signature.symbols, *(p.name for p in parameters)], 1)
        return self.suited_to(sizes, [1] * len(parameters))

    def suited_to(self, sizes: Sizes, addresses: Sequence[int] | None = None) -> Executable:
        """This executable or a sibling that takes such arrays; without `addresses`, new ones."""
        parameters = self.signature.parameters
        names = tuple(
            parameter.name
            for parameter, address in zip(
                parameters, addresses or [0] * len(parameters), strict=True
            )
            if _misaligned(parameter, sizes, address)
        )
        if not names:
            return self
        if self._realigned is None or any(p.aligned == "start" for p in parameters):
            raise ValueError(
                f"this kernel needs {' and '.join(names)} aligned to {ALIGNMENT} bytes; pass a copy"
            )
        return self._realigned(names).suited_to(sizes, addresses)

    def launch_at(self, sizes: Sizes, device: int = 0) -> Launch:
        if reason := backends.obstacle(self.binary.arch, device):
            raise ValueError(f"the kernel can't run here: {reason}")
        gpu = driver.gpu(device)
        if device not in self._loaded:
            self._loaded[device] = launch.load(self.binary, gpu)
        return Launch(self._loaded[device], self.binary, gpu, sizes, lambda: self.lowered)

    def simulate(self, values: Sequence[Any], seed: int = 0) -> None:
        from ..simulator import simulate

        simulate(self.lowered, list(values), seed=seed)

    def require_simulable(self, sizes: Sizes) -> None:
        from ..simulator import require_within_limit

        require_within_limit(self.lowered, self.stand_ins(sizes))

    def stand_ins(self, sizes: Sizes) -> list[Any]:
        """Arguments of the right shapes and types, which take no memory."""
        return [
            sizes.get(p.name, 1)
            if p.dims is None
            else np.broadcast_to(np.zeros((), arrays.numpy_type(p.dtype)), p.shape(sizes))
            for p in self.signature.parameters
        ]

    def __call__(self, *given: Any, backend: str = "auto") -> None:
        parameters = self.signature.parameters
        if len(given) != len(parameters):
            raise TypeError(f"the kernel takes {self.signature}, and got {len(given)} arguments")
        values = [
            _scalar(parameter, value)
            if parameter.dims is None
            else arrays.view_of(value, parameter.name)
            for parameter, value in zip(parameters, given, strict=True)
        ]
        key = tuple([(v[:5], v.address % ALIGNMENT) if isinstance(v, View) else v for v in values])
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _REMEMBERED_CALLS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(values)
        if plan.device is None:
            self._call_on_host(plan, values, backends.choose(backend, self.binary.arch))
        else:
            self._call_in_place(plan, values, backend)

    def _plan(self, values: Sequence[Any]) -> _Plan:
        parameters = self.signature.parameters
        buffers = {i: value for i, value in enumerate(values) if isinstance(value, View)}
        first = next(iter(buffers))
        device = buffers[first].device
        for i, view in buffers.items():
            if view.device != device:
                raise ValueError(
                    f"{parameters[first].name} is on {buffers[first].place} and"
                    f" {parameters[i].name} is on {view.place}; move them to one device"
                )
            _require_usable(parameters[i], view)
        sizes = self.signature.bind([v.shape if isinstance(v, View) else v for v in values])
        empty = [i for i, view in buffers.items() if 0 in view.shape]
        has_work = any(parameters[i].written is not False for i in buffers if i not in empty)
        if empty and has_work:
            raise ValueError(f"{parameters[empty[0]].name} is empty; sizes must be at least 1")
        # Host arrays are copied to aligned memory, so there only the length of a row counts.
        addresses = None if device is None else [getattr(v, "address", 0) for v in values]
        executable = self.suited_to(sizes, addresses) if has_work else self
        executable.signature.require_indexable(sizes)
        pairs = itertools.combinations(buffers, 2)
        return _Plan(
            executable,
            sizes,
            device,
            None if device is None else executable.launch_at(sizes, device),
            [(i, j) for i, j in pairs if parameters[i].written or parameters[j].written],
            [parameter.nbytes(sizes) for parameter in parameters],
            has_work,
        )

    def _call_in_place(self, plan: _Plan, values: Sequence[Any], backend: str) -> None:
        if backend != "auto" and backends.requested(backend) == "sim":
            raise ValueError("the simulator takes arrays in host memory; copy them to the CPU")
        raw = [value.address if isinstance(value, View) else value for value in values]
        for i, j in plan.must_not_overlap:
            if raw[i] < raw[j] + plan.nbytes[j] and raw[j] < raw[i] + plan.nbytes[i]:
                raise self._overlap(i, j)
        if plan.launch and plan.has_work:
            view = next(value for value in values if isinstance(value, View))
            with plan.launch.gpu:
                plan.launch(raw, *arrays.queue_of(view))

    def _call_on_host(self, plan: _Plan, values: Sequence[Any], backend: str) -> None:
        """The kernel works on copies, so a fault leaves the caller's arrays as they were."""
        parameters = self.signature.parameters
        theirs = {i: value.numpy() for i, value in enumerate(values) if isinstance(value, View)}
        for i, array in theirs.items():
            if parameters[i].written:
                require_writable(array, parameters[i].name)
        for i, j in plan.must_not_overlap:
            if np.shares_memory(theirs[i], theirs[j]):
                raise self._overlap(i, j)
        if not plan.has_work:
            return
        copies = list(values)
        for i, array in theirs.items():
            copies[i] = arrays.aligned_empty(array.shape, parameters[i].dtype)
            copies[i][...] = array
        if backend == "sim":
            plan.executable.simulate(copies)
        else:
            plan.executable._run_on_gpu(copies, plan.sizes)
        for i, array in theirs.items():
            written = parameters[i].written
            if written is None:
                written = copies[i].tobytes() != array.astype(copies[i].dtype).tobytes()
            if written:
                array[...] = copies[i]

    def _run_on_gpu(self, copies: Sequence[Any], sizes: Sizes) -> None:
        run, parameters = self.launch_at(sizes), self.signature.parameters
        with run.gpu, ExitStack() as stack:
            raw = list(map(arrays.as_on_gpu, parameters, copies))
            for i, value in enumerate(raw):
                if isinstance(value, np.ndarray):
                    raw[i] = stack.enter_context(driver.allocated(value.nbytes))
                    driver.upload(raw[i], value)
            run.run_alone(raw)
            for parameter, copy, address in zip(parameters, copies, raw, strict=True):
                if parameter.may_change:
                    driver.download(copy, address)

    def _overlap(self, i: int, j: int) -> ValueError:
        first, second = (self.signature.parameters[index].name for index in (i, j))
        return ValueError(f"{first} and {second} overlap, and one is written; pass a copy")


def require_writable(array: Array, name: str) -> None:
    repeats = any(s == 0 and n > 1 for s, n in zip(array.strides, array.shape, strict=True))
    if not array.flags.writeable or (repeats and array.size):
        raise ValueError(f"{name} is written, but is read-only or broadcast; pass a copy")


def _require_usable(parameter: Parameter, view: View) -> None:
    on_host = view.device is None and parameter.is_packed
    dtype = arrays.numpy_type(parameter.dtype).name if on_host else parameter.dtype
    if view.dtype != dtype:
        raise TypeError(f"{parameter.name} must be {dtype}, not {view.dtype}")
    if view.device is not None and (not view.is_contiguous or view.address % view.item_bytes):
        raise ValueError(
            f"{parameter.name} must be contiguous and row-major on the GPU, and has the shape"
            f" {view.shape} with strides of {view.strides} bytes; pass a contiguous copy"
        )


def _misaligned(parameter: Parameter, sizes: Sizes, address: int) -> bool:
    if parameter.dims is None or parameter.aligned == "nothing":
        return False
    shape = parameter.shape(sizes)
    has_rows = parameter.aligned == "rows" and len(shape) > 1
    pitch = math.prod(shape[-1:]) * parameter.item_bytes if has_rows else 0
    return bool(address % ALIGNMENT or pitch % ALIGNMENT)


def _scalar(parameter: Parameter, value: Any) -> int | float:
    is_float = "float" in parameter.dtype
    if not isinstance(value, numbers.Real if is_float else numbers.Integral):
        raise TypeError(f"the kernel takes {parameter}, and got {type(value).__name__}")
    if is_float:
        return float(value)
    number = int(value)  # type: ignore[call-overload]
    if parameter.dtype != "bool":
        limits = np.iinfo(parameter.dtype)
        if not limits.min <= number <= limits.max:
            raise ValueError(f"{number} doesn't fit {parameter}")
    return int(number)
