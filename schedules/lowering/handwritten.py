"""A function that already has its threads goes through TVM's stock passes."""

from __future__ import annotations

from tvm import tirx

from intrinsics.archs import Arch

from .lowered import Lowered, run_pipeline


def lower_handwritten(func: tirx.PrimFunc, arch: Arch) -> Lowered:
    dialect = "s_tir" if func.attrs.get("s_tir", False) else "tirx"
    return run_pipeline(func, arch, *tirx.get_tir_pipeline(dialect))
