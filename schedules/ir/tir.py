"""Finding things in TIR, changing them and building more."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from intrinsics import ptx

from ..errors import ScheduleError

Expr: TypeAlias = tvm.ir.Expr
Var: TypeAlias = tirx.Var
# A buffer is a variable whose type has the shape, the element type and the scope.
Buffer: TypeAlias = tirx.Var
Load: TypeAlias = tvm.ir.TensorLoad
Call: TypeAlias = tvm.ir.Call
Stmt: TypeAlias = tirx.Stmt
Loop: TypeAlias = tirx.For
# What a search or a rewrite takes: a statement, an expression or a list of them.
Node: TypeAlias = Stmt | Expr | list[Stmt] | list[Expr]
Visitors: TypeAlias = Sequence[tuple[Any, Callable[..., Any]]]

QUOTE_LIMIT = 200

# An error raised in a pass crosses TVM's C++, which keeps only the types that it knows.
tvm_ffi.register_error("tirk.ScheduleError", ScheduleError)


def _traverse(traversal: Callable[..., Any], root: Node, visitors: Visitors, **options: Any) -> Any:
    """An error that crosses one of tvm-ffi's traversals corrupts the heap, so it waits outside."""
    errors: list[BaseException] = []
    is_walk = traversal is tvm_ffi.structural_walk

    def guarded(visit: Callable[..., Any]) -> Callable[..., Any]:
        def call(node: Node, mutator: Any = None) -> Any:
            try:
                if not errors:
                    return visit(node) if mutator is None else visit(node, mutator)
            except BaseException as error:
                errors.append(error)
            return None if is_walk else node

        return call

    result = traversal(root, [(kind, guarded(visit)) for kind, visit in visitors], **options)
    if errors:
        raise errors[0]
    return result


def mutate(root: Node, visitors: Visitors) -> Any:
    """Put `visit(node, mutator)` for each outermost node of a kind. It may go on by the mutator."""
    return _traverse(tvm_ffi.structural_mutate, root, visitors)


def find(root: Node, kind: Any, keep: Callable[[Any], bool] = lambda node: True) -> list[Any]:
    """The nodes of a kind, outer ones first."""
    found: list[Any] = []

    def visit(node: Any) -> None:
        if keep(node):
            found.append(node)

    _traverse(tvm_ffi.structural_walk, root, [(kind, visit)], order="pre")
    return found


def rewrite(root: Node, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Put `change(node)` for each node of a kind, inner ones first. None keeps a node."""

    def changed(node: Any) -> Any:
        result = change(node)
        return node if result is None else result

    return _traverse(tvm_ffi.structural_map, root, [(kind, changed)])


def swap(root: Node, old: Stmt, new: Stmt) -> Any:
    def visit(node: Stmt, mutator: Any) -> Stmt:
        return new if node.same_as(old) else mutator.default_mutate(node)

    return mutate(root, [(type(old), visit)])


def replace(root: Node, old: Expr, new: Expr) -> Any:
    """Put `new` for each expression that is spelled like `old`."""
    return rewrite(root, type(old), lambda node: new if same(node, old) else None)


def substitute(root: Node, values: Mapping[Any, Expr]) -> Any:
    exprs = {var: const(value) for var, value in values.items()}
    return rewrite(root, tirx.Var, exprs.get)


def uses(root: Node, var: Any) -> bool:
    return bool(find(root, tirx.Var, var.same_as))


def same(left: Any, right: Any) -> bool:
    return bool(tvm_ffi.structural_equal(left, right))


def simplify(expr: Expr) -> Expr:
    return tvm.sym.Analyzer().simplify(const(expr))


def equal(left: Expr, right: Expr) -> bool:
    """Whether two indices are provably the same number."""
    return static(simplify(const(left) - const(right))) == 0


def static(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def const(value: Expr) -> Expr:
    return tirx.const(value, "int32") if isinstance(value, int) else value


def quote(node: Any) -> str:
    """A statement as a message can name it: its first store or call, on one line."""
    leaves = find(node, (tirx.BufferStore, tirx.Evaluate)) if isinstance(node, tirx.Stmt) else []
    text = str((leaves or [node])[0].script()).strip().splitlines()[-1].strip()
    return f"`{text[:QUOTE_LIMIT]}{'...' * (len(text) > QUOTE_LIMIT)}`"


def statements(stmt: Stmt) -> list[Stmt]:
    return list(tirx.stmt_list(stmt))


def seq(*parts: Stmt | Expr | Iterable[Stmt | Expr] | None) -> Stmt:
    """One statement from statements, calls and lists of them; None stands for nothing."""
    flat: list[Stmt] = []
    for part in parts:
        if isinstance(part, tirx.Stmt):
            flat += [stmt for stmt in statements(part) if not is_empty(stmt)]
        elif isinstance(part, tvm.ir.Expr):
            flat.append(tirx.Evaluate(part))
        elif part is not None:
            flat += [stmt for stmt in statements(seq(*part)) if not is_empty(stmt)]
    return tirx.stmt_seq(*flat) if flat else tirx.Evaluate(0)


def is_empty(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm)


def when(condition: Expr | None, *parts: Any) -> Stmt:
    """The parts, if the condition holds or there is none."""
    return seq(*parts) if condition is None else tirx.IfThenElse(condition, seq(*parts), None)


def index(name: str) -> Any:
    return tirx.Var(name, "int32")


def loop(var: Any, extent: Expr, *body: Any, annotations: Mapping[str, Any] | None = None) -> Stmt:
    return tirx.For(var, 0, const(extent), tirx.ForKind.SERIAL, seq(*body), annotations=annotations)


def unrolled(name: str, extent: int, body: Callable[[Expr], Any]) -> Stmt:
    """A loop that the CUDA compiler unrolls, so that arrays it indexes can be registers."""
    if extent == 1:
        return seq(body(const(0)))
    var = index(name)
    return tirx.For(var, 0, extent, tirx.ForKind.UNROLLED, seq(body(var)))


def with_body(old: Stmt, *body: Any, annotations: Mapping[str, Any] | None = None) -> Stmt:
    """A loop like `old` around another body, with further annotations."""
    annotations = {**old.annotations, **(annotations or {})}
    return tirx.For(
        old.loop_var, old.min, old.extent, old.kind, seq(*body), old.thread_binding, annotations
    )


def without_annotations(root: Node, keys: Iterable[str]) -> Node:
    """The same loops, with these annotations taken off them."""
    unwanted = set(keys)

    def strip(old: Loop) -> Loop | None:
        kept = {key: value for key, value in old.annotations.items() if key not in unwanted}
        if len(kept) == len(old.annotations):
            return None
        head = old.loop_var, old.min, old.extent, old.kind
        return tirx.For(*head, old.body, old.thread_binding, kept)

    return rewrite(root, tirx.For, strip)


def with_extent(old: Stmt, extent: Expr) -> Stmt:
    return loop(old.loop_var, extent, old.body, annotations=old.annotations)


def inside_loops(loops: Sequence[Stmt], *body: Any) -> Stmt:
    """The body in loops like these, outermost first."""
    return with_body(loops[0], inside_loops(loops[1:], *body)) if loops else seq(*body)


def nest(stmt: Stmt) -> tuple[list[Stmt], Stmt]:
    """The loops of a perfect nest, and what lies inside them."""
    loops = []
    while isinstance(stmt, tirx.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def iteration(number: Expr, loops: Sequence[Stmt]) -> dict[Any, Expr]:
    """The variables of a nest of fixed loops, in the iteration with this number."""
    extents = [int(each.extent) for each in loops]
    return {
        each.loop_var: tirx.truncmod(tirx.truncdiv(number, prod(extents[n + 1 :])), extents[n])
        for n, each in enumerate(loops)
    }


def around(root: Node, stmt: Stmt) -> Stmt:
    """The sequence that a statement is directly part of."""
    (found,) = find(root, tirx.SeqStmt, lambda node: any(map(stmt.same_as, node.seq)))
    return found


def guard_outputs(root: Node, condition: Callable[[Expr], Expr]) -> Any:
    """Store to global memory only where the condition holds of the element."""

    def guard(store: Stmt) -> Stmt | None:
        return when(condition(element(store)), store) if store.buffer.scope() == "global" else None

    return rewrite(root, tirx.BufferStore, guard)


def annotated(root: Node, key: str) -> list[Stmt]:
    """The loops that have an annotation."""
    return find(root, tirx.For, lambda node: key in node.annotations)


def rewrite_annotated(root: Node, key: str, change: Callable[[Stmt], Stmt | None]) -> Any:
    return rewrite(root, tirx.For, lambda node: change(node) if key in node.annotations else None)


def fresh_name(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2))
    return next(each for each in numbered if each not in taken)


def declare(name: str, shape: Sequence[Expr], dtype: Any, scope: str, **options: Any) -> Buffer:
    return tirx.decl_buffer(tuple(shape), dtype, name, scope=scope, layout=None, **options)


def assign(element: Expr, value: Expr) -> Stmt:
    return tirx.BufferStore(element.source, const(value), list(element.indices))


def element(store: Stmt) -> Expr:
    """The element that a store writes, as a load."""
    return store.buffer[tuple(store.indices)]


def branches(value: Expr) -> list[Expr] | None:
    """The condition and the two values of an `if_then_else`."""
    is_choice = isinstance(value, tvm.ir.Call) and value.op.name == "prim.if_then_else"
    return list(value.args) if is_choice else None


def choice_parts(value: Expr) -> list[Expr] | None:
    """The condition and the two values of a `Select` or of an `if_then_else`."""
    if isinstance(value, tirx.Select):
        return [value.condition, value.true_value, value.false_value]
    return branches(value)


def chosen(store: Stmt) -> tuple[Expr, Expr] | None:
    """The condition and the value, of a store that otherwise leaves its element as it was."""
    parts = branches(store.value)
    return (parts[0], parts[1]) if parts and same(parts[2], element(store)) else None


def is_zero(value: Expr) -> bool:
    return isinstance(value, tirx.IntImm | tirx.FloatImm) and value.value == 0


def is_shared(buffer: Buffer) -> bool:
    return bool(buffer.scope().startswith("shared"))


def itemsize(buffer: Buffer) -> int:
    return int(buffer.dtype.itemsize)


def static_shape(buffer: Buffer) -> tuple[int, ...]:
    return tuple(int(extent) for extent in buffer.shape)


def relocate(root: Node, buffer: Buffer, place: Callable[..., Expr]) -> Any:
    """Send each load and store of a buffer to the element `place(indices)`."""

    def load(node: Expr) -> Expr:
        return place(list(node.indices)) if node.source.same_as(buffer) else node

    def store(node: Stmt) -> Stmt:
        return (
            assign(place(list(node.indices)), node.value) if node.buffer.same_as(buffer) else node
        )

    return _traverse(tvm_ffi.structural_map, root, [(Load, load), (tirx.BufferStore, store)])


def redirect(root: Node, old: Buffer, new: Buffer, *leading: Expr) -> Any:
    """Send each access to the same element of another buffer, after any leading indices."""
    return relocate(root, old, lambda at: new[(*leading, *at)])


def primitives(root: Node) -> list[tuple[ptx.Primitive, list[Expr]]]:
    """Each call of one of our primitives, as its record and arguments."""
    return [found for call in find(root, tvm.ir.Call) if (found := ptx.decode(call))]


def stores(root: Node, buffer: Buffer) -> list[Stmt]:
    return find(root, tirx.BufferStore, lambda store: store.buffer.same_as(buffer))


def reallocate(root: Node, buffer: Buffer, *new: Stmt) -> Any:
    """Put other statements, or none, in place of a buffer's allocation."""
    return rewrite(
        root, tirx.AllocBuffer, lambda n: seq(*new) if n.buffer.same_as(buffer) else None
    )


def strides(buffer: Buffer) -> list[Expr]:
    """In elements, for each axis."""
    shape = list(buffer.shape)
    return list(buffer.strides) or [const(prod(shape[n + 1 :])) for n in range(len(shape))]


def has_dense_rows(buffer: Buffer) -> bool:
    return static(strides(buffer)[-1]) == 1


def region(load: Expr) -> Any:
    return tirx.BufferRegion(
        load.source, [tvm.ir.Range.from_min_extent(i, 1) for i in load.indices]
    )


def with_root(func: tirx.PrimFunc, body: Stmt, more: Iterable[Buffer]) -> tirx.PrimFunc:
    """The function with another body in its root block, and further buffers allocated there."""
    old = func.body.block
    buffers = [*old.alloc_buffers, *more]
    root = s_tir.SBlock([], [], [], old.name_hint, body, None, buffers, [], old.annotations)
    return func.with_body(s_tir.SBlockRealize([], True, root))
