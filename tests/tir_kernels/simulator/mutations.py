"""Small edits to lowered kernels. Each takes a kernel's body and gives the edited one."""

from dataclasses import replace

import tvm
import tvm_ffi
from tvm import tirx

from intrinsics import ptx
from schedules import ir


def planted(lowered, *edits):
    """The build with its last kernel edited."""
    functions = dict(lowered.device.functions.items())
    name = max(functions, key=lambda name: name.name_hint)
    for edit in edits:
        body = edit(functions[name].body)
        assert not tvm_ffi.structural_equal(body, functions[name].body), "the edit changed nothing"
        functions[name] = functions[name].with_body(body)
    return replace(lowered, device=tvm.IRModule(functions))


def _each(kind, matches, change, which):
    """Change the nodes that match: all, or those that the slice `which` picks in program order."""

    def edit(body):
        for node in ir.find(body, kind, matches)[which]:
            body = ir.swap(body, node, change(node))
        return body

    return edit


ALL, FIRST, LAST, NOT_LAST = slice(None), slice(1), slice(-1, None), slice(-1)


def _is(wanted, statement):
    found = ptx.decode(statement.value)
    if isinstance(wanted, ptx.Primitive):
        return bool(found) and found[0] == wanted
    return bool(found) and isinstance(found[0], wanted)


def calls(wanted, change, which=ALL):
    """`wanted` is a record or its type, and `change(statement, record, operands)` its successor."""

    def changed(statement):
        record, args = ptx.decode(statement.value)
        return ir.seq(change(statement, record, record.bind(args)))

    return _each(tirx.Evaluate, lambda statement: _is(wanted, statement), changed, which)


def drop(wanted, which=ALL):
    return calls(wanted, lambda *_: None, which)


def instead(wanted, record):
    return calls(wanted, lambda *_: record())


def alter(wanted, which=ALL, **changes):
    """Give some operands a function of what they were."""

    def change(_, record, operands):
        values = [changes.get(name, lambda old: old)(old) for name, old in operands.items()]
        return record(
            *(x for value in values for x in (value if isinstance(value, list) else [value]))
        )

    return calls(wanted, change, which)


def stores(name, change, which=ALL):
    return _each(tirx.BufferStore, lambda store: store.buffer.name == name, change, which)


def drop_stores(name):
    return stores(name, lambda store: ir.seq())


def shift_stores(name, by, which=ALL):
    def shifted(store):
        return tirx.BufferStore(store.buffer, store.value, [store.indices[0] + by])

    return stores(name, shifted, which)


def unguard(name):
    def guards(branch):
        return (
            isinstance(branch.then_case, tirx.BufferStore) and branch.then_case.buffer.name == name
        )

    return _each(tirx.IfThenElse, guards, lambda branch: branch.then_case, ALL)


def rebind(name, change):
    return _each(
        tirx.Bind,
        lambda bind: bind.var.name == name,
        lambda bind: tirx.Bind(bind.var, change(bind.value)),
        ALL,
    )
