"""How a loop nest becomes a kernel: verbs on a `tvm.s_tir.Schedule`. See docs/schedules.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ScheduleError
from .extension import Pass

if TYPE_CHECKING:
    from .lowering.plain import as_loops
    from .transforms.decodes import fuse_decode
    from .transforms.helpers import repack, swap_operands
    from .transforms.matmul import Matmul, verb
    from .transforms.recognise import find_matmul
    from .transforms.register_tiles import compare_as_integers, load_registers
    from .transforms.rewrites import for_tensor_cores
    from .transforms.staging import (
        buffer_accumulator,
        load_ahead,
        ping_pong,
        pipeline,
        specialize_warps,
        stage,
        stagger,
        store,
    )
    from .transforms.tensorizing import tensorize
    from .transforms.tiling import tile
    from .transforms.work import (
        evict_first,
        multicast,
        order_tiles,
        overlap_launch,
        pair_ctas,
        persist,
        rasterize,
        share_block,
        share_sm,
        split_k,
        stream_k,
        walk_groups,
    )

__all__ = [
    "Matmul",
    "Pass",
    "ScheduleError",
    "as_loops",
    "buffer_accumulator",
    "compare_as_integers",
    "evict_first",
    "find_matmul",
    "for_tensor_cores",
    "fuse_decode",
    "load_ahead",
    "load_registers",
    "multicast",
    "order_tiles",
    "overlap_launch",
    "pair_ctas",
    "persist",
    "ping_pong",
    "pipeline",
    "rasterize",
    "repack",
    "share_block",
    "share_sm",
    "specialize_warps",
    "split_k",
    "stage",
    "stagger",
    "store",
    "stream_k",
    "swap_operands",
    "tensorize",
    "tile",
    "verb",
    "walk_groups",
]

# Importing TVM takes seconds, which `tirk --help` and `Problem` shouldn't pay.
_HOMES = {
    "lowering.plain": ("as_loops",),
    "transforms.decodes": ("fuse_decode",),
    "transforms.helpers": ("repack", "swap_operands"),
    "transforms.register_tiles": ("compare_as_integers", "load_registers"),
    "transforms.rewrites": ("for_tensor_cores",),
    "transforms.matmul": ("Matmul", "verb"),
    "transforms.recognise": ("find_matmul",),
    "transforms.staging": (
        "buffer_accumulator",
        "load_ahead",
        "ping_pong",
        "pipeline",
        "specialize_warps",
        "stage",
        "stagger",
        "store",
    ),
    "transforms.tensorizing": ("tensorize",),
    "transforms.tiling": ("tile",),
    "transforms.work": (
        "evict_first",
        "multicast",
        "order_tiles",
        "overlap_launch",
        "pair_ctas",
        "persist",
        "rasterize",
        "share_block",
        "share_sm",
        "split_k",
        "stream_k",
        "walk_groups",
    ),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
