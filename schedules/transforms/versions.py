"""Preparing a function whose blocks overwrite one buffer in turn, as in C = relu(C + bias)."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tvm import s_tir, tirx

from .. import ir
from ..errors import ScheduleError
from .recognise import covers, plain_blocks


def single_assignment(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """The same function with one writer for each buffer, which is all that TVM can schedule.

    Any function but a plain sequence of blocks that each write a whole buffer is left as it is.
    """
    try:
        blocks = plain_blocks(func)
    except ScheduleError:
        return func
    root, writers = func.body.block, Counter(block.body.buffer for block in blocks)
    is_plain = len(blocks) == len(ir.statements(root.body))
    if not is_plain or not all(map(_replaces_buffer, blocks)):
        return func
    body, added = root.body, []
    latest: dict[ir.Buffer, ir.Buffer] = {}
    for block in blocks:
        target = block.body.buffer
        writers[target] -= 1
        version = target
        if writers[target]:
            version = ir.declare(
                f"{target.name}_{block.name_hint}", target.shape, target.dtype, "global"
            )
            added.append(version)
        written = {**latest, target: version}
        body = ir.swap(
            body, block, _renamed(block, latest if block.init is None else written, written)
        )
        latest = written
    return ir.with_root(func, body, added) if added else func


def _replaces_buffer(block: Any) -> bool:
    """A sum that starts from the buffer's old value has to stay in that buffer."""
    is_sum = any(axis.iter_type == axis.CommReduce for axis in block.iter_vars)
    starts_afresh = isinstance(block.init, tirx.BufferStore) and not ir.find(block.init, ir.Load)
    return covers(block, ir.element(block.body)) and starts_afresh == is_sum


def _renamed(block: Any, read: dict[Any, Any], written: dict[Any, Any]) -> Any:
    def regions(old: list[Any], names: dict[Any, Any]) -> list[Any]:
        return [tirx.BufferRegion(names.get(r.source, r.source), r.region) for r in old]

    def store(old: ir.Stmt) -> ir.Stmt:
        def load(node: ir.Expr) -> ir.Expr:
            return read.get(node.source, node.source)[tuple(node.indices)]

        return tirx.BufferStore(
            written[old.buffer], ir.rewrite(old.value, ir.Load, load), old.indices
        )

    return s_tir.SBlock(
        block.iter_vars,
        regions(block.reads, read),
        regions(block.writes, written),
        block.name_hint,
        store(block.body),
        None if block.init is None else store(block.init),
        annotations=block.annotations,
    )
