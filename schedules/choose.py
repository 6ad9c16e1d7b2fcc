"""Which schedule to use when none is named."""

from __future__ import annotations

from typing import Any

import intrinsics
from intrinsics.archs import Arch
from intrinsics.dtypes import F32, F64, DType

from .problem import Problem

_NARROW_F64 = "mma:form=mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"


def choose(program: Problem | Any, arch: Arch) -> str:
    """The best family that the GPU has for a Problem, or for a user's own prim_func."""
    operand = program.dtype if isinstance(program, Problem) else _tensor_core_type(program)
    if not arch.has_cp_async:
        return "simt:copy=threads"
    if not any(form.a == operand for form in intrinsics.forms(arch)):
        return "simt"
    if operand == F64:
        return "mma" if arch.capability >= 90 else _NARROW_F64
    return "wgmma" if arch.has_wgmma else "mma"


def _tensor_core_type(func: Any) -> DType:
    """A's type as an instruction would take it; F32, which none takes, if none could."""
    from tvm import s_tir

    from . import ir
    from .transforms.recognise import find_matmul
    from .transforms.tensorizing import computing

    mm = find_matmul(s_tir.Schedule(func))
    forms = computing(mm, "mma")
    return forms[0][0].a if forms and all(map(ir.has_dense_rows, (mm.a, mm.b))) else F32
