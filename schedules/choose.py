"""Which schedule to use when none is named."""

from __future__ import annotations

from typing import Any

from intrinsics.archs import Arch

from .problem import Problem


def choose(program: Problem | Any, arch: Arch) -> str:
    """The best family that the GPU has for a Problem, or for a user's own prim_func."""
    if not arch.has_cp_async or not (isinstance(program, Problem) or _suits_tensor_cores(program)):
        return "simt"
    return "wgmma" if arch.has_wgmma else "mma"


def _suits_tensor_cores(func: Any) -> bool:
    """The recipes' tiles are sized for 16-bit operands with dense rows."""
    from tvm import s_tir

    from . import ir
    from .transforms.recognise import find_matmul
    from .transforms.tensorizing import computing

    mm = find_matmul(s_tir.Schedule(func))
    fit = all(ir.itemsize(operand) == 2 and ir.has_dense_rows(operand) for operand in (mm.a, mm.b))
    return fit and bool(computing(mm, "mma"))
