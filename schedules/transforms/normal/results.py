"""The outputs, as one block over the matmul's own axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import tirx

from ... import ir, marks
from ...ir import Buffer, Expr, Stmt, Var, affine, epilogues
from ...ir.arithmetic import wrap_integers, wrapped_value
from ...ir.epilogues import Reduction
from ...ir.nests import negated
from ...ir.ops import Access
from ...ir.views import View, in_range, with_views
from ..blocks import refuse
from ..new_blocks import block_over
from .operands import is_whole, view_of
from .statements import Statement
from .sums import Axes


@dataclass(frozen=True)
class _Fold:
    """`terms` is folded along the matmul's rows (`axis` -2) or its columns (-1)."""

    kind: str
    axis: int
    terms: Statement


class Results:
    """Until `epilogue`, a product's result is a buffer with an axis for each of the program's."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._func = func
        self.products: dict[Buffer, Buffer] = {}
        self._folds: dict[Buffer, _Fold] = {}
        self._views: list[View] = []
        self._reductions: list[Reduction] = []
        self._neighbours: list[Expr] = []

    @property
    def parameters(self) -> list[Buffer]:
        return [view.buffer for view in self._views] + [x.buffer for x in self._reductions]

    def is_derived(self, value: Expr) -> bool:
        return bool(_loads(value, self.products) or _loads(value, self._folds))

    def accumulator(self, result: Buffer) -> Buffer:
        return self.products[result]

    def add_product(self, each: Statement, axes: Axes) -> Expr:
        if not self.products:
            self._axes = axes
            names = [axis.name for axis in axes.batch] + ["vi", "vj"]
            self._extents = dict(zip(map(ir.index, names), axes.shape, strict=False))
        sizes = [[own.sizes(group) for group in own.groups[:-1]] for own in (axes, self._axes)]
        if not ir.same(*sizes):
            refuse(each.written, "is a second product of another shape; build it separately")
        is_output = any(map(each.target.source.same_as, self._func.params))
        taken = {x.name for x in (*self.products, *self._func.params)}
        name = ir.fresh_name(each.target.source.name + "_sum" * is_output, taken)
        result = ir.declare(name, axes.sizes(axes.spatial), each.target.ty.dtype, "global")
        self.products[result] = ir.declare(name, axes.shape[:-1], result.dtype, "global")
        return result[tuple(axes.spatial)]

    def anchored(self, each: Statement) -> dict[Var, Expr] | None:
        """The statement's axes in terms of the first product's."""
        found = self._anchor(each)
        return found and found[1]

    def _anchor(self, each: Statement) -> tuple[Expr, dict[Var, Expr], list[Expr]] | None:
        """The load of a result that tells which thread stores, with what `inverse` gives for it."""
        known, found = affine.analyzer(each.axes), []
        for load in _loads([each.value, each.where], self.products):
            indices = [affine.reduced(index, known) for index in load.indices]
            at = self._axes.spatial
            fresh = [ir.index(axis.name) for axis in at]
            if solved := affine.inverse(indices, load.source.shape, each.axes, fresh):
                back = dict(zip(fresh, at, strict=True))
                values = {axis: ir.substitute(value, back) for axis, value in solved[0].items()}
                found.append((load, values, list(ir.substitute(solved[1], back))))
        return min(found, key=lambda x: (-len(x[1]), len(x[2])), default=None)

    def add_fold(self, each: Statement, kind: str) -> Expr:
        if _loads(each.value, self._folds):
            refuse(each.written, _NEEDS_WHOLE_ROWS)
        values = self.anchored(each) or {}
        kept = ir.substitute(list(each.target.indices), values)
        summed = ir.substitute(each.summed, values)
        for axis, own, other in (
            (-1, self._axes.n, self._axes.m),
            (-2, self._axes.m, self._axes.n),
        ):
            staying = [*self._axes.batch, *other]
            if not affine.used(kept, own) and not affine.used(summed, staying):
                shape = self._axes.sizes(staying)
                totals = ir.declare("total", shape, each.target.ty.dtype, "global")
                self._folds[totals] = _Fold(kind, axis, each)
                anchor = self._anchor(each)
                assert anchor is not None
                places = dict(zip(self._axes.spatial, anchor[0].indices, strict=True))
                known = affine.analyzer(each.axes)
                return totals[tuple(known.simplify(places[x]) for x in staying)]
        refuse(
            each.written,
            "must reduce all of the product's rows or all of its columns, and nothing else; build"
            " it as a function of its own",
        )

    def epilogue(self, outputs: Sequence[Statement]) -> Stmt:
        written = {each.target.source for each in outputs}
        stores = []
        for each in outputs:
            parts = [each.value, each.where, list(each.target.indices)]
            if not self.is_derived(parts):
                refuse(each.written, "doesn't use the matmul's result; build it separately")
            for load in _loads(parts, written):
                if not ir.same(load, each.target):
                    refuse(
                        each.written,
                        f"reads elements of {load.source.name} that other threads overwrite; write"
                        " to another buffer",
                    )
            is_folded = bool(_loads(parts, self._folds))
            stores.append(self._reduction(each) if is_folded else self._output(each))
        used = {load.source for load in ir.find([value for _, value in stores], ir.Load)}
        if not outputs or not used >= set(self.products.values()):
            refuse(self._func.body, "has a product whose result reaches no output; take it out")
        value = stores[0][1] if len(stores) == 1 else epilogues.outputs(stores)
        return block_over("epilogue", self._extents, ir.assign(stores[0][0], value))

    def _output(self, each: Statement) -> tuple[Expr, Expr]:
        if self.is_derived(list(each.target.indices)):
            refuse(each.written, "stores where the product's result says; build that separately")
        old = Var("old", each.target.ty.dtype)
        value = ir.replace(each.value, each.target, old)
        parts = ir.branches(value)
        chooses = bool(parts and parts[2].same_as(old))
        self._require_each_once(
            each, chooses, ir.uses(parts[:2] if parts and chooses else value, old)
        )
        value, target, valid = self._in_matmul_axes(replace(each, value=value))
        element = self._element(target, valid)
        return element, ir.substitute(value, {old: element})

    def _require_each_once(self, each: Statement, chooses: bool, reads_old: bool) -> None:
        """Threads store in any order. Entries of a batch may share an output, if each chooses."""
        indices, shape = list(each.target.indices), list(each.target.source.shape)
        loaded = [n for n, index in enumerate(indices) if ir.find(index, ir.Load)]
        if loaded and reads_old:
            refuse(
                each.written,
                "adds to rows that an array chooses, so a repeated row would be a race; store them"
                " apart, and add them up afterwards",
            )
        plain = [n for n in range(len(indices)) if n not in loaded]
        own = [indices[n] for n in plain], [shape[n] for n in plain]
        solved = affine.inverse(*own, each.axes, own[0])
        told = [*(solved[0] if solved else ()), *ir.find([indices[n] for n in loaded], Var)]
        left = [x for x, n in each.axes.items() if ir.static(n) != 1 and not affine.used(x, told)]
        values = self.anchored(each) or {}
        is_shared = chooses and len(left) == 1 and left[0] in values
        if left and not (is_shared and affine.used(values[left[0]], self._axes.batch)):
            refuse(
                each.written, "is not elementwise: it must write each element of its buffer once"
            )

    def _in_matmul_axes(self, each: Statement) -> tuple[Expr, Expr, list[Expr]]:
        """Its value, its target, and the conditions under which it stores."""
        anchor = self._anchor(each)
        moving = [axis for axis, extent in each.axes.items() if ir.static(extent) != 1]
        if anchor is None or len(anchor[1]) < len(moving):
            refuse(
                each.written,
                "is not elementwise: no element of the product's result tells which one it stores",
            )
        own, values, conditions = anchor
        fused = list(self._extents)
        digits = self._axes.digits(fused)
        known = affine.analyzer(self._extents)

        def moved(node: Any) -> Any:
            return ir.substitute(ir.substitute(node, values), digits)

        def tidy(index: Expr) -> Expr:
            return index if ir.find(index, (ir.Load, ir.Call)) else known.simplify(index)

        valid = [tidy(ir.substitute(test, digits)) for test in conditions]

        def visit(node: Expr, mutator: Any) -> Expr:
            if isinstance(node, ir.Load) and node.source in self.products:
                element = self.products[node.source][tuple(fused)]
                if ir.same(node.indices, own.indices):
                    return element
                places = [tidy(index) for index in moved(list(node.indices))]
                return self._neighbour(each, element, places, path)
            if isinstance(node, ir.Load):
                return node.source[tuple(tidy(mutator.mutate(index)) for index in node.indices)]
            if isinstance(node, tirx.Var):
                return moved(node)
            if not (parts := ir.choice_parts(node)):
                return mutator.default_mutate(node)
            test, sides = mutator.mutate(parts[0]), []
            for side, holds in zip(parts[1:], (test, negated(test)), strict=True):
                path.append(holds)
                sides.append(mutator.mutate(side))
                path.pop()
            is_select = isinstance(node, tirx.Select)
            return (tirx.Select if is_select else tirx.if_then_else)(test, *sides)

        path = list(valid)
        value, target, where = ir.mutate([each.value, each.target, each.where], [(ir.Expr, visit)])
        if _loads(where, self.products.values()):
            refuse(each.written, "has a T.where on the product's result; use `if`")
        return value, target, [*valid, *where]

    def _neighbour(self, each: Statement, own: Expr, places: list[Expr], path: list[Expr]) -> Expr:
        *_, column = fused = list(self._extents)
        digits, at = self._axes.digits(fused), dict(zip(self._axes.spatial, places, strict=True))
        other = affine.fused([at[axis] for axis in self._axes.n], self._axes.sizes(self._axes.n))
        in_row = all(ir.equal(at[x], digits[x]) for x in (*self._axes.batch, *self._axes.m))
        if not in_row or affine.evaluated(other, {column: 0}) is None:
            refuse(
                each.written,
                f"is not elementwise: it needs other elements of {own.source.name}, and only those"
                " at fixed places in the same row can be had",
            )
        tests = [x for x in path if affine.evaluated(x, {column: 0}) is not None]
        other = tirx.Select(tirx.all(*tests), other, column) if tests else other
        self._neighbours.append(other)
        return epilogues.neighbour(own, len(self._neighbours) - 1)

    def _element(self, target: Expr, valid: list[Expr]) -> Expr:
        fused = list(self._extents)
        *batch, i, j = fused
        for own in ([*batch, i, j], [*batch, j, i], *[[i, j]] * (len(batch) == 1)):
            if not valid and is_whole(target, own, self._extents):
                return target.source[tuple(own)]
        # A loaded index that is out of range stores nothing.
        valid = valid + [bound for bound in in_range(target) if ir.find(bound, ir.Load)]
        value = Access.of(target, valid).value
        self._views.append(view_of(self._name(target, "view"), value, fused, self._extents))
        return self._views[-1].buffer[tuple(fused)]

    def _name(self, target: Expr, suffix: str) -> str:
        taken = {buffer.name for buffer in (*self.parameters, *self._func.params)}
        return ir.fresh_name(f"{target.source.name}_{suffix}", taken)

    def _reduction(self, each: Statement) -> tuple[Expr, Expr]:
        totals, *others = _loads(each.value, self._folds) or [None]
        if totals is None or _loads(each.value, self.products):
            refuse(each.written, _NEEDS_WHOLE_ROWS)
        if each.where or not all(ir.same(totals, other) for other in others):
            refuse(each.written, "must store one reduction's totals whole; store each by itself")
        fold, fused = self._folds[totals.source], list(self._extents)
        digits = self._axes.digits(fused)
        staying = [*self._axes.batch, *(self._axes.m if fold.axis == -1 else self._axes.n)]
        at = [digits[axis] for axis in staying]
        solved = affine.inverse(list(totals.indices), totals.source.shape, each.axes, at)
        if (
            solved is None
            or solved[1]
            or affine.used([each.value, each.target], _rest(each, solved))
        ):
            refuse(each.written, "must store each of the reduction's totals once")
        self._require_each_once(each, False, False)
        total = Var("total", totals.ty.dtype)
        result, target = ir.substitute(
            [ir.replace(each.value, totals, total), each.target], solved[0]
        )
        result = wrapped_value(self._func, result, self._extents)
        term, _, valid = self._in_matmul_axes(replace(fold.terms, target=totals.source[tuple(at)]))
        if valid:
            term = tirx.if_then_else(
                tirx.all(*valid), term, epilogues.identity(fold.kind, term.ty.dtype)
            )
        shape = list(self._extents.values())
        terms = ir.declare(self._name(target, "terms"), shape, total.ty.dtype, "global")
        own = {axis: ir.index(axis.name.removeprefix("v") or "i") for axis in fused}
        target, result = ir.substitute([target, result], own)
        self._reductions.append(
            Reduction(terms, list(own.values()), fold.axis, fold.kind, total, target, result)
        )
        return terms[tuple(fused)], term

    def declared(self, func: tirx.PrimFunc, operands: list[View]) -> tirx.PrimFunc:
        """The function, with its views, reductions and neighbours."""
        func = with_views(func, [*operands, *self._views])
        func = epilogues.with_reductions(func, self._reductions)
        if self._neighbours:
            (old, count), column = list(self._extents.items())[-1], ir.index("j")
            listed = [[column, count, ir.substitute(x, {old: column})] for x in self._neighbours]
            func = func.with_attr(marks.NEIGHBOURS, listed)
        return wrap_integers(func, is_program=True, but_sums=True)


_NEEDS_WHOLE_ROWS = (
    "needs both the product's result and a reduction of it, which is known only once every tile"
    " has been summed; store both, and finish in a function of its own"
)


def _loads(root: Any, buffers: Any) -> list[Expr]:
    wanted = set(buffers)
    return ir.find(root, ir.Load, lambda load: load.source in wanted)


def _rest(each: Statement, solved: tuple[dict[Var, Expr], list[Expr]]) -> list[Var]:
    return [axis for axis in each.axes if axis not in solved[0]]
