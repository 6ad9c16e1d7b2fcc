"""The golden of a user's prim_func: the same function, unscheduled, on TVM's llvm target."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
import tvm
from tvm import tirx

from schedules import ir, marks
from schedules.transforms.block_scales import with_block_scales

from ..codegen.signature import Names, written_parameters
from ..runtime.arrays import Array, numpy_type
from . import indices, inputs, loops
from .bounds import FP8_EPSILON, is_fp8, sum_epsilon, sum_error
from .contractions import Contraction, has_further_sum, with_given_sums
from .cpu import on_cpu
from .expected import Case, Expected, Interval
from .product import ISOLATED, LARGE, RANDOM

# Past the first, about a second's work, numpy gives the sum of products and LLVM runs the rest.
WHOLE_FUNCTION_LIMIT = 2**28
STEP_LIMIT = 2**32
# The roundings allowed between the sum and the output, maths functions' errors included.
_ROUNDINGS = 8
INTEGERS, BITS = "small integers", "random bits"


@lru_cache(maxsize=1)
def cases(func: tirx.PrimFunc, sizes: tuple[tuple[str, int], ...], seed: int) -> tuple[Case, ...]:
    golden, rng = _Golden(func, dict(sizes)), np.random.default_rng(seed)
    return tuple(golden.case(rng, data) for data in golden.kinds_of_data())


def exact_case(func: tirx.PrimFunc, sizes: dict[str, int], seed: int) -> Case:
    """The first case alone, of small integers."""
    with np.errstate(all="ignore"):
        return _Golden(func, sizes).case(np.random.default_rng(seed), INTEGERS)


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
        self.sums = Contraction.find(func)
        self.sum = self.sums[0] if self.sums else None
        self.domains = indices.domains(func, sizes)
        steps = loops.steps(func, sizes)
        self.runs_whole = self.sum is None or steps <= WHOLE_FUNCTION_LIMIT
        if self.runs_whole and steps > STEP_LIMIT:
            raise ValueError(
                f"this program's golden would take {steps:,} steps on the CPU, and at most"
                f" {STEP_LIMIT:,} are allowed; check a smaller shape"
            )
        extents = (x.extent for x in ir.find(func.body, tirx.For))
        self._longest_loop = max(map(loops.extent_at(func, sizes), extents), default=1)
        self.terms = self.sum.terms(sizes) if self.sum else self._longest_loop

    @cached_property
    def whole(self) -> Any:
        return on_cpu(self.func)

    @cached_property
    def after_sums(self) -> Any:
        return on_cpu(with_given_sums(self.sums))

    @cached_property
    def _has_scaled_fp8_sums(self) -> bool:
        """Tensor cores sum each block of such products in fewer bits than float32 has."""
        has_fp8 = any(is_fp8(parameter.dtype) for parameter in self.parameters)
        return has_fp8 and not with_block_scales(self.func).same_as(self.func)

    @property
    def _operand_type(self) -> str:
        return self.parameters[self.sum.operands[0]].dtype if self.sum else ""

    def kinds_of_data(self) -> list[str]:
        kinds = [INTEGERS, RANDOM]
        if any(self._takes_any_bits(i) for i in range(len(self.parameters))):
            kinds.append(BITS)
        if self.sum and self.sum.summed_axes() and not self.domains.keys() & self.sum.operands:
            a, b = (self.parameters[i].dtype for i in self.sum.operands)
            if all(map(inputs.is_float, (a, b, self.sum.accumulator))):
                kinds.append(ISOLATED)
            elif all("int" in dtype for dtype in (a, b, self.sum.accumulator)):
                kinds += [LARGE] if inputs.outgrows_float32(self.terms, (a, b)) else []
        return kinds

    def _takes_any_bits(self, i: int) -> bool:
        parameter = self.parameters[i]
        is_integers = parameter.dims is not None and "int" in parameter.dtype
        return is_integers and not (parameter.is_packed or i in self.domains or self._is_fresh(i))

    def _is_fresh(self, i: int) -> bool:
        return bool(self.written[i]) and not loops.reads_first(self.func, self.func.params[i])

    def case(self, rng: np.random.Generator, data: str) -> Case:
        arguments = self._arguments(rng, data)
        exact = data == INTEGERS and not self._rounds_integers()
        nearby: list[list[Any]] = []
        if self.sum and not (exact and self.runs_whole):
            result, *nearby = self._outcomes(arguments, data, exact)
        if self.runs_whole:
            result = self.whole(arguments)
        outputs: dict[int, Expected] = {
            i: self._interval(result[i], [other[i] for other in nearby], exact, data)
            for i, parameter in enumerate(self.parameters)
            if parameter.dims is not None and self.written[i] is not False
        }
        bound = "within the error bound" if self.sum else "within an estimate of rounding"
        how = f"every element, {'exactly' if exact else bound}"
        return Case(data, how, arguments, outputs)

    def _arguments(self, rng: np.random.Generator, data: str) -> list[Any]:
        numbers = inputs.scalars(self.parameters, self.sizes)
        stored = [str(store.buffer.ty.dtype) for store in ir.find(self.func.body, tirx.BufferStore)]
        coarsest = max(map(inputs.epsilon, stored), default=0.0)
        if self.sum:
            coarsest = max(coarsest, sum_epsilon(self._operand_type, self.sum.accumulator))
        if has_further_sum(self.func, self.sums):  # it may square the results, and must stay exact
            coarsest = max(coarsest, math.sqrt(self._longest_loop * inputs.epsilon("float32")) / 2)
        arguments: list[Any] = []
        for i, parameter in enumerate(self.parameters):
            shape, dtype = parameter.shape(self.sizes), parameter.dtype
            is_operand = self.sum is None or any(i in each.operands for each in self.sums)
            if parameter.dims is None:
                arguments.append(numbers[parameter.name])
            elif self._is_fresh(i):
                arguments.append(inputs.poisoned(shape, dtype))
            elif i in self.domains:
                arguments.append(self.domains[i].drawn(rng, shape, dtype))
            elif data == INTEGERS:
                terms = self.terms if is_operand else 1
                arguments.append(inputs.small_integers(rng, shape, dtype, terms, coarsest))
            elif data == BITS and self._takes_any_bits(i):
                arguments.append(inputs.random_bits(rng, shape, dtype))
            elif data == LARGE and is_operand:
                arguments.append(inputs.large_integers(rng, shape, dtype))
            else:
                arguments.append(inputs.random_values(rng, shape, dtype))
        if self.sum and data == ISOLATED:
            self._isolate(self.sum, arguments, rng)
        return arguments

    def _isolate(self, sums: Contraction, arguments: list[Any], rng: np.random.Generator) -> None:
        parts = zip(sums.factors(arguments, self.sizes), sums.summed_axes() or (), strict=True)
        a, b = (np.moveaxis(part, axis, -1) for part, axis in parts)
        rows, types = (a[..., 0].size, b[..., 0].size), (a.dtype.name, b.dtype.name)
        for view, values in zip(
            (a, b), inputs.isolating(rng, rows, self.terms, types), strict=True
        ):
            view[...] = values.reshape(view.shape)

    def _outcomes(self, arguments: list[Any], data: str, exact: bool) -> list[list[Any]]:
        """The buffers with the true sums, then with each combination of their extremes."""
        extent = loops.extent_at(self.sums[0].func, self.sizes)
        bounds: list[list[Array]] = []
        added = list(with_given_sums(self.sums).params)[len(arguments) :]
        zeros = [np.zeros([*map(extent, x.shape)], numpy_type(str(x.dtype))) for x in added]

        def run() -> list[list[Any]]:
            true = tuple(own[0] for own in bounds)
            extremes = product(*(own[1:] or own for own in bounds))
            choices = [true, *extremes] if any(len(own) > 1 for own in bounds) else [true]
            shown, later = zeros[: -len(self.sums)], zeros[-len(self.sums) :][len(bounds) :]
            return [self.after_sums([*arguments, *shown, *own, *later]) for own in choices]

        for each in self.sums:
            operands = run() if max(each.operands) >= len(arguments) else [arguments]
            bounds.append(self._bounds(each, operands, data, exact))
        return run()

    def _bounds(
        self, contraction: Contraction, operands: list[list[Any]], data: str, exact: bool
    ) -> list[Array]:
        """The true sum of products, then the lowest and highest that a right kernel may act on.

        `operands` are the true buffers, and then any others that a right kernel may multiply.
        """
        arguments, *others = operands
        accumulator = numpy_type(contraction.accumulator)
        a, b = (x.astype(accumulator) for x in contraction.factors(arguments, self.sizes))

        def summed(left: Array, right: Array, dtype: Any) -> Array:
            operands = left.astype(dtype), right.astype(dtype)
            return np.asarray(np.einsum(contraction.subscripts, *operands, optimize=True))

        if not inputs.is_float(contraction.accumulator):
            factors = contraction.factors(arguments, self.sizes)
            return [_wrapped_sum(contraction.subscripts, factors, accumulator)]
        integers = data == INTEGERS and not others
        is_isolated = data == ISOLATED and contraction is self.sum
        terms = inputs.ISOLATED if is_isolated else contraction.terms(self.sizes)
        total = summed(a, b, np.float32 if integers else np.float64)
        if exact:
            return [total.astype(accumulator)]
        # What is added to the sum is rounded with it; no input is larger than this.
        addends = 5.0
        error = _ROUNDINGS * self._epsilon_after_sum() * (np.abs(total) + addends)
        if not integers:
            magnitude = summed(np.abs(a), np.abs(b), np.float32) + addends
            fast = bool(self.func.attrs.get(marks.FAST_SUMS, False))
            operand = str(contraction.func.params[contraction.operands[0]].dtype)
            error += magnitude * sum_error(terms, contraction.accumulator, operand, fast)
        if others:
            off_a, off_b = (
                np.max([np.abs(x.astype(accumulator) - true) for x in own], axis=0)
                for true, *own in zip(
                    (a, b), *(contraction.factors(x, self.sizes) for x in others), strict=True
                )
            )
            error += summed(off_a, np.abs(b) + off_b, np.float32)
            error += summed(np.abs(a), off_b, np.float32)
        return [np.asarray(total + sign * error).astype(accumulator) for sign in (0, -1, 1)]

    @np.errstate(all="ignore")
    def _interval(self, value: Array, nearby: list[Array], exact: bool, data: str) -> Interval:
        dtype = value.dtype.name
        if inputs.is_float(dtype):
            value = value.astype(np.float32 if value.itemsize < 4 else value.dtype)
        if exact:
            return Interval(value, value)
        if not inputs.is_float(dtype):
            return Interval(
                np.minimum.reduce([value, *nearby]), np.maximum.reduce([value, *nearby])
            )
        ends = [value, *(other.astype(value.dtype) for other in nearby)]
        if data == ISOLATED and not self._arithmetic():  # so that the last rounding shows too
            return Interval(np.minimum.reduce(ends), np.maximum.reduce(ends))
        size = np.nan_to_num(np.abs(value), nan=0, posinf=0)
        spread = np.zeros_like(value)
        for other in ends[1:]:
            spread = np.fmax(spread, np.abs(other - value))
        if self.sum is None:
            spread += sum_error(self.terms, "float32") * size.max(initial=0)
            spread += _ROUNDINGS * self._epsilon_after_sum() * size.max(initial=0)
            spread += self._epsilon_of_casts(dtype) * size.max(initial=0)
            spread += _ROUNDINGS * FP8_EPSILON * self._has_scaled_fp8_sums * size.max(initial=0)
        # The output's own rounding may fall the other way.
        spread += size * (inputs.epsilon(dtype) + _ROUNDINGS * inputs.epsilon(value.dtype.name))
        spread += float(ml_dtypes.finfo(numpy_type(dtype)).smallest_subnormal)
        low, high = value - spread, value + spread
        # An output that only just overflows may also stay finite.
        low = np.where(np.isinf(value), np.fmin.reduce(ends), low)
        high = np.where(np.isinf(value), np.fmax.reduce(ends), high)
        if data == BITS:  # whether such large values overflow depends on the order of a sum
            return Interval(
                *(
                    np.where(np.isfinite(value), x, end)
                    for x, end in ((low, -np.inf), (high, np.inf))
                )
            )
        return Interval(low, high)

    def _arithmetic(self) -> list[Any]:
        """The float operations, other than the sums of products."""
        kinds = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tvm.ir.Call)
        own = [part for each in self.sums for part in (each.store.value, each.term)]
        return [
            node
            for node in ir.find((self.sum or self).func.body, kinds)
            if inputs.is_float(str(getattr(node.ty, "dtype", "")))
            and not any(node.same_as(part) for part in own)
            and "if_then_else" not in getattr(getattr(node, "op", None), "name", "")
        ]

    def _epsilon_after_sum(self) -> float:
        return max((inputs.epsilon(str(x.ty.dtype)) for x in self._arithmetic()), default=0.0)

    def _epsilon_of_casts(self, output: str) -> float:
        """An intermediate in a coarser type than the output's may be rounded the other way."""
        casts = ir.find(self.func.body, tirx.Cast, lambda x: inputs.is_float(str(x.value.ty.dtype)))
        coarsest = max((inputs.epsilon(str(cast.ty.dtype)) for cast in casts), default=0.0)
        return coarsest if coarsest > inputs.epsilon(output) else 0.0

    def _rounds_integers(self) -> bool:
        """Whether CUDA and LLVM may differ on small integers: they fuse and widen differently."""
        constants = [float(constant.value) for constant in ir.find(self.func.body, tirx.FloatImm)]
        return any(abs(c) < 2**10 and c * 2**6 % 1 for c in constants) or any(
            isinstance(node, tirx.Div | tvm.ir.Call)
            or (isinstance(node, tirx.Mul) and numpy_type(str(node.ty.dtype)).itemsize < 4)
            for node in self._arithmetic()
        )


def _wrapped_sum(subscripts: str, factors: list[Array], accumulator: Any) -> Array:
    """Exactly, modulo 2^64: float64 multiplies quickly, and holds the sums of 16-bit pieces."""

    def pieces(x: Array) -> list[Array]:
        wide, count = x.astype(np.int64), max(x.itemsize // 2, 1)
        low = [wide >> 16 * n & 0xFFFF for n in range(count - 1)]
        return [piece.astype(np.float64) for piece in (*low, wide >> 16 * (count - 1))]

    total: Any = np.int64(0)
    for (i, a), (j, b) in product(*(enumerate(pieces(x)) for x in factors)):
        if 16 * (i + j) < 8 * accumulator.itemsize:
            part = np.asarray(np.einsum(subscripts, a, b, optimize=True)).astype(np.int64)
            total = total + (part << 16 * (i + j))
    return np.asarray(total).astype(accumulator)
