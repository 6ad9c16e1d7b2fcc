"""Following a program's statements, until each output is an expression in its products' results."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tvm import s_tir, tirx

from intrinsics import microscaling

from ... import ir
from ...ir import Buffer, Expr, Stmt, Var, affine
from ...ir.arithmetic import wrapped_value
from ...ir.epilogues import FOLDS
from ..blocks import ProgramRefused, refuse
from ..chains import MOST_FUSED, size
from ..new_blocks import block_over
from . import statements, sums
from .operands import Operands, kept_in_range
from .results import Results
from .statements import Statement, are_apart


class _OtherKind(Exception):
    """The program is a chained product or a search, which `find_matmul` has the last word on."""


def rewritten(func: tirx.PrimFunc) -> tirx.PrimFunc | None:
    """None if it has no product, or is of a kind that has no such form."""
    bound = ir.find(func.body, tirx.For, lambda loop: loop.thread_binding is not None)
    if bound or not isinstance(func.body, s_tir.SBlockRealize):
        return None
    bare, found = statements.read(func)

    def followed(vector_is_row: bool) -> tirx.PrimFunc | None:
        program = _Program(bare, vector_is_row)
        try:
            for each in found:
                program.follow(each)
        except _OtherKind:
            return None
        return program.function(func.body.block) if program.results.products else None

    try:
        return followed(vector_is_row=False)
    except ProgramRefused:  # neighbours must lie along a row, even if there is only one
        return followed(vector_is_row=True)


class _Program:
    def __init__(self, bare: tirx.PrimFunc, vector_is_row: bool) -> None:
        self._bare, self._parameters, self._vector_is_row = bare, set(bare.params), vector_is_row
        self._definitions: dict[Buffer, list[Statement]] = defaultdict(list)
        self._helpers: list[Stmt] = []
        self._operands, self.results = Operands(bare), Results(bare)
        self._products: list[Stmt] = []
        self._first: sums.Axes | None = None
        choices = filter(None, map(ir.chosen, ir.find(bare.body, tirx.BufferStore)))
        self._has_groups = any(ir.find(test, ir.Load) for test, _ in choices)

    def follow(self, each: Statement) -> None:
        if not each.summed:
            self._define(replace(each, value=self._inlined(each.value, each)))
            return
        if affine.inverse(*_place(each.target), each.spatial, each.target.indices) is None:
            refuse(each.written, "must sum into an element that its other axes index, each once")
        total = Var("total", each.target.ty.dtype)
        value = ir.replace(each.value, each.target, total)
        if not ir.uses(value, total):
            refuse(each.written, "must combine a term with what it stores, as in C[i, j] += ...")
        if ir.uses(value, each.target.source):
            refuse(each.written, "reads other elements of what it sums into")
        own_loads = len(sums.outer_loads(value))
        value = self._inlined(value, each)
        start = self._inlined(each.target if each.init is None else each.init, each)
        if self.results.is_derived(value):
            self._reduce(each, value, total, start)
        elif own_loads > 1:
            self._multiply(each, value, total, start)
        else:
            self._keep_as_helper(each, value, total, start)

    def _define(self, each: Statement) -> None:
        where = (wrapped_value(self._bare, self._inlined(x, each), each.axes) for x in each.where)
        each = replace(each, where=list(where))
        if (nodes := size(each.value)) > MOST_FUSED:
            refuse(each.written, f"would have {nodes:,} operations and operands once it is fused")
        self._definitions[each.target.source].append(each)

    def _inlined(self, value: Expr, reader: Statement) -> Expr:
        def element(load: Expr) -> Expr:
            return self._read(load, self._definitions.get(load.source, []), reader)

        return ir.rewrite(value, ir.Load, element)

    def _read(self, load: Expr, definitions: list[Statement], reader: Statement) -> Expr:
        if not definitions:
            exists = load.source in self._parameters or ir.stores(self._helpers, load.source)
            return load if exists else tirx.const(0, load.ty.dtype)
        *earlier, last = definitions
        if are_apart(load, last.target):
            return self._read(load, earlier, reader)
        solved = affine.inverse(*_place(last.target), last.axes, load.indices)
        if solved is None or not _gives_all(solved[0], last):
            refuse(
                reader.written,
                f"reads {load.source.name}, which an earlier block scatters or writes more than"
                " once; only an output may be written so",
            )
        is_in_place = reader.target.source.same_as(load.source)
        if is_in_place and not ir.same(load.indices, reader.target.indices):
            refuse(reader.written, "reads elements that it overwrites; write to another buffer")
        values, conditions = solved
        value = _renamed(ir.substitute(last.value, values))
        known = affine.analyzer(reader.axes)
        tests = [x for x in conditions if not known.can_prove(x)]
        tests += ir.substitute(last.where, values)
        if not tests:
            return value
        return tirx.if_then_else(tirx.all(*tests), value, self._read(load, earlier, reader))

    def _multiply(self, each: Statement, value: Expr, total: Var, start: Expr) -> None:
        found, is_sum = sums.terms(each, value, total)
        if each.where and not (is_sum and all(_is_plain(term) for term in found)):
            refuse(each.written, "has a T.where, and is no sum of products; mask with `if`")
        found = [sums.oriented(each, term, self._first, self._vector_is_row) for term in found]
        found, where = sums.masked(each, found)
        axes = sums.sorted_axes(each, found, self._first, self._has_groups)
        self._first = self._first or axes
        if len(affine.used(list(each.target.indices), each.axes)) < _moving(each.spatial):
            refuse(each.written, "must sum into an element that its other axes index, each once")
        is_constant = not ir.find(start, (ir.Load, Var))
        if not is_sum and (ir.find(start, ir.Load) or len(self._products) > 0):
            raise _OtherKind
        # What a sum starts from is added to it at the end.
        starts_inside = not is_sum or (is_constant and len(found) == 1 and found[0].sign > 0)
        result = None if starts_inside or ir.is_zero(start) else start
        for term in found:
            sums_at = self.results.add_product(each, axes)
            first = start if starts_inside else tirx.const(0, total.ty.dtype)
            self._products.append(self._product_block(each, axes, term, sums_at.source, first))
            if result is None and term.sign > 0:
                result = sums_at
            else:
                before = tirx.const(0, total.ty.dtype) if result is None else result
                result = (tirx.Add if term.sign > 0 else tirx.Sub)(before, sums_at)
        self._define(replace(each, axes=each.spatial, summed=[], value=result, where=where))

    def _product_block(
        self, each: Statement, axes: sums.Axes, term: sums.Term, result: Buffer, start: Expr
    ) -> Stmt:
        names = [axis.name for axis in axes.batch] + ["vi", "vj", "vk"]
        fused = [ir.index(name) for name in names]
        extents, digits = dict(zip(fused, axes.shape, strict=True)), axes.digits(fused)
        *batch, i, j, k = fused
        operands = (kept_in_range(self._bare, operand, each.axes) for operand in term.operands)
        loads = [
            self._operands.load(side, ir.substitute(operand, digits), [*batch, row, k], extents)
            for side, operand, row in zip("ab", operands, (i, j), strict=True)
        ]
        element = self.results.accumulator(result)[(*batch, i, j)]
        values = {**digits, term.total: element, **dict(zip(term.names, loads, strict=True))}
        update = ir.assign(element, ir.substitute(term.update, values))
        if term.scales:
            scales = (
                self._operands.spread(ir.substitute(scale, digits), [*batch, row, k], extents)
                for scale, row in zip(term.scales, (i, j), strict=True)
            )
            update = ir.assign(element, element + microscaling.term(*loads, *scales))
        init = ir.assign(element, ir.substitute(start, digits))
        name = each.name + f"_{len(self._products)}" * bool(self._products)
        return block_over(name, extents, update, init, [k])

    def _reduce(self, each: Statement, value: Expr, total: Var, start: Expr) -> None:
        fold = next((name for name, kind in FOLDS.items() if isinstance(value, kind)), None)
        sides = [side for side in (value.a, value.b) if not side.same_as(total)] if fold else []
        solved = self.results.anchored(replace(each, value=value))
        if solved is None or not _gives_all(solved, replace(each, value=value)):
            raise _OtherKind
        if fold is None or len(sides) != 1 or ir.uses(sides[0], total):
            refuse(each.written, "reduces a product's result by other than a sum, T.max or T.min")
        term = wrapped_value(self._bare, sides[0], each.axes)
        totals = self.results.add_fold(replace(each, value=term), fold)
        value = totals if fold == "sum" and ir.is_zero(start) else FOLDS[fold](start, totals)
        self._define(replace(each, axes=each.spatial, summed=[], value=value, where=[]))

    def _keep_as_helper(self, each: Statement, value: Expr, total: Var, start: Expr) -> None:
        """A sum along an input's rows stays a block, and so a launch of its own."""
        target = each.target.source
        if each.where or target in self._parameters or target in self._definitions:
            raise _OtherKind
        update = ir.assign(each.target, ir.substitute(value, {total: each.target}))
        units = {axis: n for axis, n in each.axes.items() if ir.static(n) == 1}
        if units:
            raise _OtherKind
        init = ir.assign(each.target, start)
        self._helpers.append(block_over(each.name, each.axes, update, init, each.summed))

    def function(self, root: s_tir.SBlock) -> tirx.PrimFunc:
        outputs = [
            each
            for buffer, definitions in self._definitions.items()
            if buffer in self._parameters
            for each in _surviving(definitions)
        ]
        self._operands.require_unwritten(outputs)
        epilogue = self.results.epilogue(outputs)
        body = ir.seq(self._helpers, self._operands.helpers, self._products, epilogue)
        hidden = {*self._parameters, *self.results.parameters}
        written = dict.fromkeys(store.buffer for store in ir.find(body, tirx.BufferStore))
        temporaries = [buffer for buffer in written if buffer not in hidden]
        block = s_tir.SBlock([], [], [], root.name_hint, body, None, temporaries)
        func = self._bare.with_body(s_tir.SBlockRealize([], True, block))
        return self.results.declared(func, self._operands.views)


def _place(element: Expr) -> tuple[list[Expr], list[Expr]]:
    return list(element.indices), list(element.source.shape)


def _moving(axes: dict[Var, Expr]) -> int:
    return sum(ir.static(extent) != 1 for extent in axes.values())


def _gives_all(values: dict[Var, Expr], each: Statement) -> bool:
    return len(values) == _moving(each.axes)


def _is_plain(term: sums.Term) -> bool:
    return sum(1 for _ in affine.signed_terms(term.update)) == 2 and isinstance(
        term.update.b, tirx.Mul
    )


def _renamed(value: Expr) -> Expr:
    """A value that is inlined twice needs names of its own each time."""
    names = {let.var: Var(let.var.name, let.var.ty) for let in ir.find(value, tirx.Let)}
    return ir.substitute(value, names) if names else value


def _surviving(definitions: list[Statement]) -> list[Statement]:
    """An output's stores, without those that a later one overwrites whole."""
    kept: list[Statement] = []
    for each in definitions:
        anywhere = [ir.index("at") for _ in each.target.indices]
        solved = affine.inverse(*_place(each.target), each.axes, anywhere)
        if solved is not None and not solved[1] and not each.where:
            kept.clear()
        elif not all(are_apart(each.target, other.target) for other in kept):
            name = each.target.source.name
            refuse(each.written, f"writes a part of {name} again; write each element once")
        kept.append(each)
    return kept
