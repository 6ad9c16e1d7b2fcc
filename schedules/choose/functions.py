"""What a user's prim_func has in common with a dense problem, read off its IR."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from tvm import tirx

from intrinsics.archs import Arch

from .. import ir
from ..problem import Problem
from ..transforms.matmul import Matmul
from ..transforms.plainness import arrays_are_plain, types_are_plain


def types_like(mm: Matmul, arch: Arch) -> Problem | None:
    """A dense problem with the product's types and layout, if there is one."""
    if not types_are_plain(mm):
        return None
    k = mm.sch.get(mm.block).iter_vars[-1].var
    a, b = (ir.uses(load.indices[-1], k) for load in mm.operands())
    layout = ("n" if a else "t") + ("t" if b else "n")
    result = mm.sch.get([mm.block, *mm.elementwise][-1]).body.buffer
    try:
        types = str(mm.a.dtype), str(mm.b.dtype)
        return Problem("matmul", types, out_dtype=str(result.dtype), layout=layout, arch=arch)
    except ValueError:
        return None


def has_masked_results(mm: Matmul) -> bool:
    """Whether the epilogue chooses by a result's place, and so may have no use for some sums."""
    stores = [mm.sch.get(block).body for block in (mm.block, *mm.elementwise)]
    made = {store.buffer for store in stores}
    nodes = ir.find(stores[1:], (tirx.Select, ir.Call))
    tests = [parts[0] for node in nodes if (parts := ir.choice_parts(node))]
    return any(not ir.find(test, ir.Load, lambda load: load.source in made) for test in tests)


def problem_like(mm: Matmul, arch: Arch) -> Problem | None:
    """With its sizes too. They must be fixed, and the operands and the result plain arrays."""
    batches = [axis.dom.extent for axis in mm.sch.get(mm.block).iter_vars[:-3]]
    sizes = [ir.static(extent) or 0 for extent in (*mm.extents, *batches)]
    like = types_like(mm, arch) if arrays_are_plain(mm) and all(sizes) else None
    m, n, k, batch = *sizes[:3], prod(sizes[3:])
    try:
        return like and replace(like, shape=(m, n, k), batch=batch if batch > 1 else None)
    except ValueError:  # too large for a Problem
        return None
