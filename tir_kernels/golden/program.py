"""The golden of a user's prim_func: the same function, unscheduled, on TVM's llvm target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import ml_dtypes
import numpy as np
import tvm
from tvm import tirx

from schedules import ir, marks

from ..runtime.arrays import Array, numpy_type
from ..runtime.signature import Names, written_parameters
from . import inputs, loops
from .bounds import sum_epsilon, sum_error
from .expected import Case, Expected, Interval
from .loops import Contraction

# Past the first, about a second's work, numpy gives the sum of products and LLVM runs the rest.
WHOLE_FUNCTION_LIMIT = 2**28
STEP_LIMIT = 2**32
# The roundings allowed between the sum and the output, maths functions' errors included.
_ROUNDINGS = 8


@lru_cache(maxsize=1)
def cases(func: tirx.PrimFunc, sizes: tuple[tuple[str, int], ...], seed: int) -> tuple[Case, Case]:
    golden, rng = _Golden(func, dict(sizes)), np.random.default_rng(seed)
    return golden.case(rng, integers=True), golden.case(rng, integers=False)


class _Golden:
    def __init__(self, func: tirx.PrimFunc, sizes: dict[str, int]) -> None:
        if reason := loops.why_no_golden(func):
            raise ValueError(
                f"the program {reason}; give a reference: a Problem, or plain loops that take the"
                " same arguments"
            )
        self.func, self.sizes = func, sizes
        self.parameters = Names().parameters(func.params)
        self.written = written_parameters(func)
        self.sum = Contraction.find(func)
        steps = loops.steps(func, sizes)
        self.runs_whole = self.sum is None or steps <= WHOLE_FUNCTION_LIMIT
        if self.runs_whole and steps > STEP_LIMIT:
            raise ValueError(
                f"this program's golden would take {steps:,} steps on the CPU, and at most"
                f" {STEP_LIMIT:,} are allowed; check a smaller shape"
            )
        if self.sum:
            self.terms = self.sum.terms(sizes)
        else:
            extent = loops.extent_at(func, sizes)
            self.terms = max((extent(x.extent) for x in ir.find(func.body, tirx.For)), default=1)

    @cached_property
    def whole(self) -> Any:
        return loops.on_cpu(self.func)

    @cached_property
    def after_sum(self) -> Any:
        return loops.on_cpu(self.sum.with_given_sum()) if self.sum else None

    @property
    def _operand_type(self) -> str:
        return self.parameters[self.sum.operands[0]].dtype if self.sum else ""

    def case(self, rng: np.random.Generator, integers: bool) -> Case:
        arguments = self._arguments(rng, integers)
        exact = integers and not self._rounds_integers()
        nearby: list[list[Any]] = []
        if self.sum and not (exact and self.runs_whole):
            result, *nearby = [
                self.after_sum([*arguments, total])
                for total in self._sums(self.sum, arguments, integers, exact)
            ]
        if self.runs_whole:
            result = self.whole(arguments)
        outputs: dict[int, Expected] = {
            i: self._interval(result[i], [other[i] for other in nearby], exact)
            for i, parameter in enumerate(self.parameters)
            if parameter.dims is not None and self.written[i] is not False
        }
        bound = "within the error bound" if self.sum else "within an estimate of rounding"
        how = f"every element, {'exactly' if exact else bound}"
        return Case("small integers" if integers else "random data", how, arguments, outputs)

    def _arguments(self, rng: np.random.Generator, integers: bool) -> list[Any]:
        numbers = inputs.scalars(self.parameters, self.sizes)
        stored = [str(store.buffer.ty.dtype) for store in ir.find(self.func.body, tirx.BufferStore)]
        coarsest = max(map(inputs.epsilon, stored), default=0.0)
        if self.sum:
            coarsest = max(coarsest, sum_epsilon(self._operand_type, self.sum.accumulator))
        arguments: list[Any] = []
        for i, parameter in enumerate(self.parameters):
            shape, dtype = parameter.shape(self.sizes), parameter.dtype
            if parameter.dims is None:
                arguments.append(numbers[parameter.name])
            elif self.written[i] and not loops.reads_first(self.func, self.func.params[i]):
                arguments.append(inputs.poisoned(shape, dtype))
            elif not integers:
                arguments.append(inputs.random_values(rng, shape, dtype))
            else:
                terms = self.terms if self.sum is None or i in self.sum.operands else 1
                arguments.append(inputs.small_integers(rng, shape, dtype, terms, coarsest))
        return arguments

    def _sums(
        self, contraction: Contraction, arguments: Sequence[Any], integers: bool, exact: bool
    ) -> list[Array]:
        """The true sum of products, then the lowest and highest that a right kernel may act on."""
        accumulator = numpy_type(contraction.accumulator)
        a, b = (x.astype(accumulator) for x in contraction.factors(arguments, self.sizes))

        def summed(left: Array, right: Array, dtype: Any) -> Array:
            operands = left.astype(dtype), right.astype(dtype)
            return np.asarray(np.einsum(contraction.subscripts, *operands, optimize=True))

        total = summed(a, b, np.float32 if integers else np.float64)
        if exact or not inputs.is_float(contraction.accumulator):
            return [total.astype(accumulator)]
        # What is added to the sum is rounded with it; no input is larger than this.
        addends = 5.0
        error = _ROUNDINGS * self._epsilon_after_sum() * (np.abs(total) + addends)
        if not integers:
            magnitude = summed(np.abs(a), np.abs(b), np.float32) + addends
            fast = bool(self.func.attrs.get(marks.FAST_SUMS, False))
            error += magnitude * sum_error(
                self.terms, contraction.accumulator, self._operand_type, fast
            )
        return [(total + sign * error).astype(accumulator) for sign in (0, -1, 1)]

    @np.errstate(all="ignore")
    def _interval(self, value: Array, nearby: list[Array], exact: bool) -> Interval:
        dtype = value.dtype.name
        if inputs.is_float(dtype):
            value = value.astype(np.float32 if value.itemsize < 4 else value.dtype)
        if exact:
            return Interval(value, value)
        if not inputs.is_float(dtype):
            return Interval(
                np.minimum.reduce([value, *nearby]), np.maximum.reduce([value, *nearby])
            )
        size = np.nan_to_num(np.abs(value), nan=0, posinf=0)
        spread = np.zeros_like(value)
        for other in nearby:
            spread = np.fmax(spread, np.abs(other.astype(value.dtype) - value))
        if self.sum is None:
            spread += sum_error(self.terms, "float32") * size.max(initial=0)
            spread += _ROUNDINGS * self._epsilon_after_sum() * size.max(initial=0)
        # The output's own rounding may fall the other way.
        spread += size * (inputs.epsilon(dtype) + _ROUNDINGS * inputs.epsilon(value.dtype.name))
        spread += float(ml_dtypes.finfo(numpy_type(dtype)).smallest_subnormal)
        return Interval(value - spread, value + spread)

    def _arithmetic(self) -> list[Any]:
        """The float operations, other than the sum of products."""
        kinds = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tvm.ir.Call)
        own = [self.sum.store.value, self.sum.term] if self.sum else []
        return [
            node
            for node in ir.find(self.func.body, kinds)
            if inputs.is_float(str(getattr(node.ty, "dtype", "")))
            and not any(node.same_as(part) for part in own)
            and "if_then_else" not in getattr(getattr(node, "op", None), "name", "")
        ]

    def _epsilon_after_sum(self) -> float:
        return max((inputs.epsilon(str(x.ty.dtype)) for x in self._arithmetic()), default=0.0)

    def _rounds_integers(self) -> bool:
        """Whether CUDA and LLVM may differ on small integers: they fuse and widen differently."""
        constants = [float(constant.value) for constant in ir.find(self.func.body, tirx.FloatImm)]
        return any(abs(c) < 2**10 and c * 2**6 % 1 for c in constants) or any(
            isinstance(node, tirx.Div | tvm.ir.Call)
            or (isinstance(node, tirx.Mul) and numpy_type(str(node.ty.dtype)).itemsize < 4)
            for node in self._arithmetic()
        )
