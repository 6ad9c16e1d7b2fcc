"""What the ops are given: matrices, packed or not, and scales."""

from __future__ import annotations

import math
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

from intrinsics.dtypes import DType
from schedules.problem import COLUMN, ROW, SCALAR, TENSOR

from ..packing.packed import Packed, words_of
from ..runtime import arrays
from ..runtime.arrays import View
from .results import require_beside


def is_traced(*given: Any) -> bool:
    """Whether torch has to see the call: to record it, for a gradient, or on special tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_compiling():
        return True
    for x in given:
        if x is not None and isinstance(x, torch.Tensor):
            is_plain = type(x) is torch.Tensor or type(x) is torch.nn.Parameter
            if not is_plain or (x.requires_grad and torch.is_grad_enabled()):
                return True
    native = torch._C
    # make_fx and its like, torch.jit.trace, and torch.vmap.
    return bool(
        native._len_torch_dispatch_stack()
        or native._is_tracing()
        or native._are_functorch_transforms_active()
    )


class Matrix(NamedTuple):
    """`shape` and `dtype` are the entries', and `view` is of `array`, which may hold words."""

    shape: tuple[int, ...]
    dtype: str
    view: View
    array: Any

    @classmethod
    def of(cls, given: Any, name: str, k_axis: int) -> Matrix:
        if not isinstance(given, Packed):
            view = arrays.view_of(given, name)
            return cls(view.shape, view.dtype, view, given)
        if given.axis != k_axis:
            raise ValueError(
                f"{name} is packed along axis {given.axis}, and its K is axis {k_axis}; pack it"
                f" with axis={k_axis}, or pass {name}.T if that is what you mean"
            )
        return cls(given.shape, given.dtype, given._view(), given.words)

    def stored(self, dtype: DType, k_axis: int) -> View:
        """As a kernel takes it: narrow entries are packed. `k_axis` is -1 or -2."""
        if dtype.bits >= 8 or self.view.dtype == "uint32":
            return self.view
        if k_axis == -1 or len(self.shape) == 1:
            return words_of(self.view, dtype)
        return words_of(self.view.transposed(), dtype).transposed()


class Scale(NamedTuple):
    """`values` is None, a number, or a view of one axis. Of a vector, `kind` says along what."""

    kind: str | None = None
    values: Any = None

    @classmethod
    def of(cls, given: Any, name: str, shape: tuple[int, int], beside: View, dtype: DType) -> Scale:
        """`shape` is (M, 1) for A's, and (1, N) for B's."""
        if given is None:
            return cls()
        if isinstance(given, numbers.Real):
            return cls(SCALAR, float(given))
        if isinstance(given, list | tuple | np.generic) and not isinstance(given, View):
            given = np.asarray(given)
        view, count = arrays.view_of(given, name), math.prod(shape)
        along = ROW if name == "scale_a" else COLUMN
        is_one = view.shape in ((), (1,), (1, 1))
        if not is_one and view.shape not in (shape, (count,)):
            raise ValueError(
                f"{name} must be a scalar or have a value for each {along}, in the shape {(count,)}"
                f" or {shape}, not {view.shape}"
            )
        if not (is_one and view.device is None):
            require_beside(beside, view, name)
        if view.device is None:
            if not np.can_cast(view.numpy().dtype, np.float64):
                raise TypeError(f"{name} must hold real numbers, not {view.dtype}")
            vector = view.numpy().astype(dtype.numpy).reshape(-1)
            if is_one:
                return cls(SCALAR, float(vector[0]))
            return cls(along, arrays.view_of(vector, name))
        if view.dtype != dtype.carrier:
            raise TypeError(f"on the GPU, {name} must be {dtype.carrier}, not {view.dtype}")
        if is_one:
            return cls(TENSOR, view._replace(shape=(1,), strides=(view.item_bytes,)))
        stride = view.strides[view.shape.index(count)]
        return cls(along, view._replace(shape=(count,), strides=(stride,)))

    def transposed(self) -> Scale:
        return self._replace(kind={ROW: COLUMN, COLUMN: ROW}.get(str(self.kind), self.kind))
