"""Which schedule to use when none is named."""

from __future__ import annotations

from intrinsics.archs import Arch

from .problem import Problem


def choose(problem: Problem | None, arch: Arch) -> str:
    """The best family that the GPU has. `problem` is None for a user's own function."""
    if arch.has_wgmma:
        return "wgmma"
    return "mma" if arch.has_cp_async else "simt"
