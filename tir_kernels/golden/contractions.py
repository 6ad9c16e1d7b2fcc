"""The sums of products in a user's loop nest, which numpy can compute and bound."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import s_tir, tirx

from schedules import ir
from schedules.transforms.rewrites import with_named_operands

from ..codegen.signature import Sizes
from ..runtime.arrays import Array
from .loops import around, extent_at, place

# The golden runs once for each combination of their lowest and highest values.
MOST_SUMS = 4


@dataclass(frozen=True)
class Contraction:
    """The statement `sum[...] += a[...] * b[...]`, of two parameters of `func`.

    `loops` has the loop of each letter in `subscripts`, which are numpy.einsum's.
    """

    func: tirx.PrimFunc
    store: Any
    operands: list[int]
    subscripts: str
    loops: dict[str, Any]

    @classmethod
    def find(cls, program: tirx.PrimFunc) -> list[Contraction]:
        """All of them in order, if the first multiplies two of the program's parameters.

        A later one may multiply what the program has computed. Such a buffer is then a further
        parameter of their `func`, so that its values can be seen.
        """
        func, given = _with_operands_as_parameters(program), len(program.params)
        stores = ir.find(func.body, tirx.BufferStore)
        sums = [store for store in stores if _added(store) is not None]
        changed = [s for s in stores if place(s.buffer, program.params) >= 0]
        found = [c for store in sums if (c := cls._of(func, store, changed))]
        is_known = found and max(found[0].operands) < given and len(found) <= MOST_SUMS
        return found if is_known and not _mixes_sums(stores, found) else []

    @classmethod
    def _of(cls, func: tirx.PrimFunc, store: Any, changes: list[Any]) -> Contraction | None:
        term = _added(store)
        if not isinstance(term, tirx.Mul):
            return None
        loads = [x.value if isinstance(x, tirx.Cast) else x for x in (term.a, term.b)]
        if not all(isinstance(load, ir.Load) for load in loads):
            return None
        operands = [place(load.source, func.params) for load in loads]
        changed = any(s.buffer.same_as(load.source) for s in changes for load in loads)
        loops = around(store, ir.find(func.body, tirx.For))
        blocks = around(store, ir.find(func.body, s_tir.SBlockRealize))
        conditional = around(store, ir.find(func.body, tirx.IfThenElse)) or not all(
            ir.static(block.predicate) == 1 for block in blocks
        )
        if (
            changed
            or conditional
            or -1 in operands
            or not all(ir.static(loop.min) == 0 for loop in loops)
        ):
            return None

        def letter(index: Any) -> str:
            for block in reversed(blocks):
                at = place(index, [axis.var for axis in block.block.iter_vars])
                index = index if at < 0 else block.iter_values[at]
            at = place(index, [loop.loop_var for loop in loops])
            return "?" if at < 0 else string.ascii_lowercase[at]

        a, b, result = ("".join(map(letter, access.indices)) for access in (*loads, store))
        letters = dict(zip(string.ascii_lowercase, loops, strict=False))
        if set(a + b) != set(letters) or "?" in result or len(set(result)) < len(result):
            return None
        # Cutting the summed loops short must skip nothing else.
        summed = [loop for name, loop in letters.items() if name not in result]
        if not all(
            s.buffer.same_as(store.buffer) for x in summed for s in ir.find(x, tirx.BufferStore)
        ):
            return None
        return cls(func, store, operands, f"{a},{b}->{result}", letters) if summed else None

    @property
    def accumulator(self) -> str:
        return str(self.store.buffer.ty.dtype)

    @property
    def term(self) -> Any:
        return _added(self.store)

    @property
    def summed(self) -> list[Any]:
        result = self.subscripts.partition("->")[2]
        return [loop for letter, loop in self.loops.items() if letter not in result]

    def terms(self, sizes: Sizes) -> int:
        return math.prod(extent_at(self.func, sizes)(loop.extent) for loop in self.summed)

    def summed_axes(self) -> list[int] | None:
        """The axis of each operand that is summed over, if there is just one."""
        operands, _, result = self.subscripts.partition("->")
        summed = set(self.loops) - set(result)
        places = [[n for n, x in enumerate(own) if x in summed] for own in operands.split(",")]
        is_plain = len(summed) == 1 and all(len(own) == 1 for own in places)
        return [own[0] for own in places] if is_plain and len(set(self.operands)) == 2 else None

    def factors(self, arguments: Sequence[Any], sizes: Sizes) -> list[Array]:
        """The parts of a and b that the loops read."""
        extent = extent_at(self.func, sizes)
        axes = self.subscripts.partition("->")[0].split(",")
        return [
            arguments[operand][tuple(slice(extent(self.loops[x].extent)) for x in letters)]
            for operand, letters in zip(self.operands, axes, strict=True)
        ]


def has_further_sum(func: tirx.PrimFunc, sums: Sequence[Contraction]) -> bool:
    """Whether it adds up more than its inputs' products, as a row's sum of squares does."""
    stores = ir.find(func.body, tirx.BufferStore)
    of_inputs = sum(max(each.operands) < len(func.params) for each in sums)
    return sum(_added(store) is not None for store in stores) > max(of_inputs, 1)


def _mixes_sums(stores: list[Any], found: list[Contraction]) -> bool:
    """Whether an output depends on several sums of one product, whose errors would then cancel."""
    derived = {each.store.buffer for each in found}
    for store in (x for x in stores if not any(x.same_as(each.store) for each in found)):
        loads = [load for load in ir.find(store.value, ir.Load) if load.source in derived]
        others = [load for load in loads if not load.source.same_as(store.buffer)]
        first = {load.source: load for load in reversed(others)}
        along = set(ir.find([load.indices for load in others], tirx.Var))
        folds = ir.uses(store.value, store.buffer) and along - set(ir.find(store.indices, tirx.Var))
        if (folds and not ir.chosen(store)) or not all(ir.same(x, first[x.source]) for x in others):
            return True
        derived |= {store.buffer} if loads else set()
    return False


def with_given_sums(sums: list[Contraction]) -> tirx.PrimFunc:
    """Their function with one more parameter for each, which it adds in place of that sum."""
    func, body, parameters = sums[0].func, sums[0].func.body, []
    for each in sums:
        result = each.subscripts.partition("->")[2]
        given = tirx.decl_buffer([each.loops[x].extent for x in result], each.accumulator, "given")
        added = ir.element(each.store) + given[tuple(each.store.indices)]
        body = ir.swap(body, each.store, ir.assign(ir.element(each.store), added))
        parameters.append(given)
    summed = [loop.loop_var for each in sums for loop in each.summed]

    def shorten(loop: Any) -> Any:
        if place(loop.loop_var, summed) < 0:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.min + 1, loop.kind, loop.body)

    body = ir.rewrite(body, tirx.For, shorten)
    return tirx.PrimFunc([*func.params, *parameters], body, attrs=func.attrs)


def _with_operands_as_parameters(program: tirx.PrimFunc) -> tirx.PrimFunc:
    func = with_named_operands(program)
    if not isinstance(func.body, s_tir.SBlockRealize):
        return program
    root, terms = func.body.block, map(_added, ir.find(func.body, tirx.BufferStore))
    products = [term for term in terms if isinstance(term, tirx.Mul)]
    read = {load.source for load in ir.find(products[1:], ir.Load)}
    shown = [buffer for buffer in root.alloc_buffers if buffer in read]
    if not shown:
        return program
    kept = [buffer for buffer in root.alloc_buffers if buffer not in read]
    root = s_tir.SBlock([], [], [], root.name_hint, root.body, None, kept, [], root.annotations)
    body = s_tir.SBlockRealize([], True, root)
    return tirx.PrimFunc([*func.params, *shown], body, attrs=func.attrs)


def _added(store: Any) -> Any:
    """The x of `buffer[i] = buffer[i] + x`, or None."""
    if isinstance(store.value, tirx.Add):
        for old, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
            same = isinstance(old, ir.Load) and old.source.same_as(store.buffer)
            if same and ir.same(old.indices, store.indices):
                return term
    return None
