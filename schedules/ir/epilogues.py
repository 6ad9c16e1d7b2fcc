"""What an epilogue can say beyond one elementwise store, while TVM still takes it for one.

TVM's primitives move and inline a block only if it has one store, and reads each accumulator at
its own element. So further outputs and neighbouring columns are markers in that store's value,
which `form_epilogues` replaces. A reduction is a store to a parameter that folds what it is given.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from .. import ir, marks
from . import Buffer, Expr, Var, affine

OUTPUTS, NEIGHBOUR = "tirk.outputs", "tirk.neighbour"
for _name in (OUTPUTS, NEIGHBOUR):
    tvm.ir.register_op_attr(_name, "TCallEffectKind", int(tirx.CallEffectKind.Pure.value))
    tvm.ir.register_op_attr(_name, "TScriptPrinterName", _name)

# With a symbolic number of columns, a neighbour's place is checked for at least so many.
_LEAST_CHECKED = 2**14

FOLDS = {"sum": tirx.Add, "max": tirx.Max, "min": tirx.Min}


@dataclass(frozen=True)
class Reduction:
    """What is stored to `buffer` is folded along its rows (`axis` -2) or its columns (-1).

    `target` then gets `result`, in which `total` is the fold. Both are in terms of `axes`.
    """

    buffer: Buffer
    axes: Sequence[Var]
    axis: int
    fold: str
    total: Var
    target: Expr
    result: Expr


@dataclass(frozen=True)
class Neighbour:
    """Of the result's `count` columns, `column` reads the accumulator in `other`."""

    column: Var
    count: Expr
    other: Expr

    @cached_property
    def _places(self) -> Any:
        constants = (abs(int(x.value)) for x in ir.find(self.other, tirx.IntImm))
        sampled = max(_LEAST_CHECKED, min(4 * max(constants, default=0), 2**20))
        own = np.arange(ir.static(self.count) or sampled)
        return np.broadcast_to(affine.evaluated(self.other, {self.column: own}), own.shape)

    def stays_within(self, width: int) -> bool:
        """Whether each run of so many columns has its neighbours in itself, and all runs alike."""
        own = np.arange(len(self._places))
        places = self._places - own // width * width
        return bool(np.all((places >= 0) & (places < width) & (places == places[own % width])))

    def reads_inside(self, width: int) -> bool:
        """Whether the columns that pad the result to this width would read inside it too."""
        places = affine.evaluated(self.other, {self.column: np.arange(width)})
        return bool(np.all((places >= 0) & (places < width)))


def identity(fold: str, dtype: Any) -> Expr:
    if fold == "sum":
        return tirx.const(0, dtype)
    if "float" in str(dtype):
        return tirx.const(float("-inf" if fold == "max" else "inf"), dtype)
    return tirx.min_value(str(dtype)) if fold == "max" else tirx.max_value(str(dtype))


def outputs(stores: Sequence[tuple[Expr, Expr]]) -> Expr:
    """Each pair is an element and the value that it gets."""
    parts = [part for pair in stores for part in pair]
    return tirx.call_intrin(parts[0].ty.dtype, OUTPUTS, *parts)


def neighbour(own: Expr, number: int) -> Expr:
    """The accumulator in the same row as `own`, and in the column that `columns` has for it."""
    return tirx.call_intrin(own.ty.dtype, NEIGHBOUR, own, number)


def markers(root: ir.Node, *names: str) -> list[Expr]:
    wanted = names or (OUTPUTS, NEIGHBOUR)
    return ir.find(root, tvm.ir.Call, lambda call: getattr(call.op, "name", None) in wanted)


def reductions(func: tirx.PrimFunc) -> dict[Buffer, Reduction]:
    return {
        buffer: Reduction(buffer, list(axes), int(axis), str(fold), *rest)
        for buffer, axes, axis, fold, *rest in func.attrs.get(marks.REDUCTIONS, [])
    }


def columns(func: tirx.PrimFunc) -> list[Neighbour]:
    return [Neighbour(*fields) for fields in func.attrs.get(marks.NEIGHBOURS, [])]


def with_reductions(func: tirx.PrimFunc, added: Sequence[Reduction]) -> tirx.PrimFunc:
    if not added:
        return func
    listed = [[x.buffer, list(x.axes), x.axis, x.fold, x.total, x.target, x.result] for x in added]
    parameters = [*func.params, *(each.buffer for each in added)]
    func = tirx.PrimFunc(parameters, func.body, attrs=func.attrs)
    return func.with_attr(marks.REDUCTIONS, listed)
