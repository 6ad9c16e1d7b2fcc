"""Schedules for products with quantized, sparse or block-scaled weights."""

from __future__ import annotations

import intrinsics
from intrinsics.archs import Arch
from intrinsics.dtypes import DType

from .. import resources
from ..cost import ROW_BYTES, usable_sms
from ..problem import Shape

_TOKEN_TILES = (8, 16, 32, 64, 128, 256)
_MOST_STAGES = 8
# Past so many bits a weight, groups are so small that a deep step's scales would spill.
_MOST_BITS = 9
# With fewer, a step twice as deep pays.
_DEEP_BITS = 4.5
# Each part of a split keeps so many entries of K.
_LEAST_DEPTH = 1024
# A tile is small enough once it gives work to this share of the SMs.
_FILLED = 0.75


def quantized(
    shape: Shape,
    bits: float,
    is_grouped: bool,
    arch: Arch,
    sm_count: int | None,
    is_transposed: bool = False,
) -> str:
    """`shape` is (tokens, N, K), and a weight takes so many `bits` with its share of the scales."""
    m, n, k = shape
    if not arch.has_cp_async:
        return "simt:copy=threads"
    if is_grouped:
        return "mma:tile=64x128x64,warps=1x4"

    def tiles(rows: int, tokens: int) -> int:
        return -(-n // rows) * -(-m // tokens)

    if not arch.has_wgmma:
        tokens = next((size for size in (16, 32, 64) if m <= size), 128)
        split = _split(tiles(128, tokens), k, sm_count)
        return f"mma:tile={tokens}x128x64,warps=1x4,split={split}"
    enough = _FILLED * (sm_count or 0)
    tokens = next((size for size in _TOKEN_TILES if m <= size), _TOKEN_TILES[-1])
    tokens = min(tokens, 128) if tiles(128, tokens) < enough else tokens
    # A step's fixed cost shows when its wgmmas are narrow. Transposed codes take more registers.
    depth = {256: 64, 128: 128}.get(tokens, 256 if k >= _LEAST_DEPTH else 128)
    depth = 64 if is_transposed or bits > _MOST_BITS else depth

    def parts(rows: int) -> int:
        """For a cluster, of which fewer fit if it is large."""
        most = _split(tiles(rows, tokens), k, sm_count)
        fits = (
            n for n in range(most, 1, -1) if tiles(rows, tokens) * n <= usable_sms(sm_count or 1, n)
        )
        return next(fits, 1)

    if tokens <= 16 and bits >= 8:  # only memory limits these
        return wgmma((64, tokens, depth), bits, arch, parts(64))
    if tokens <= 64 and parts(128) > 1:  # adding up the parts costs more with each token
        return wgmma((128, tokens, depth), bits, arch, parts(128))
    if (
        tokens <= 16
        and depth == 256
        and bits < _DEEP_BITS
        and tiles(128, tokens) <= (sm_count or 0)
    ):
        return wgmma((64, tokens, 2 * depth), bits, arch)  # one wave, of up to two CTAs an SM
    rows = 64 if tokens > 16 and tiles(128, tokens) < enough else 128
    return wgmma((rows, tokens, depth), bits, arch, parts(rows))


def wgmma(tile: Shape, bits: float, arch: Arch, split: int = 1) -> str:
    """The tile is (weights' rows, tokens, K). The half bit more is for padding."""
    rows, tokens, depth = tile
    stage = int(depth * (rows * (bits + 0.5) / 8 + tokens * 2)) + 4 * rows
    beside = resources.BARRIER_BYTES + resources.inbox_bytes(rows, tokens, split)
    beside += 2 * resources.STAGING_PER_WARPGROUP * (tokens >= 128 and split == 1)
    stages = min(resources.stages_that_fit(arch, stage, beside), _MOST_STAGES)
    if tokens <= 16:  # with half of an SM's shared memory, a second CTA can start beside it
        stages = min(stages, 3 if depth > 256 else 4 if depth > 128 else _MOST_STAGES)
    spec = f"wgmma:tile={rows}x{tokens}x{depth},stages={stages},overlap=on"
    if split > 1:
        return f"{spec},split={split},through=cluster,store=threads"
    return spec + ",persist=off" * (tokens <= 16)


def _split(tiles: int, k: int, sm_count: int | None) -> int:
    most = min((sm_count or 1) // tiles, k // _LEAST_DEPTH)
    return next((parts for parts in (8, 4, 2) if parts <= most), 1)


def sparse(shape: Shape, dtype: DType, arch: Arch, sm_count: int | None) -> str:
    m, n, k = shape
    if not any(form.sparse and form.a == dtype for form in intrinsics.forms(arch)):
        return "simt:copy=threads"
    if not arch.has_wgmma:
        return "mma"
    if m > 128:
        return "wgmma"
    tokens = next(size for size in _TOKEN_TILES[1:] if m <= size)
    depth, split = 2 * ROW_BYTES * 8 // dtype.bits, _split(-(-n // 128), k, sm_count)
    return f"wgmma:tile=128x{tokens}x{depth},split={split}"


def block_scaled(shape: Shape, is_grouped: bool, arch: Arch, sm_count: int | None) -> str:
    """A tile's columns divide a block's or are whole blocks, so that few of B's scales are live."""
    m, n, k = shape
    if not any(form.a.is_fp8 for form in intrinsics.forms(arch)):
        return "simt:copy=threads"
    if not arch.has_wgmma:
        return "mma"
    if is_grouped:
        return "wgmma:tile=128x128x128,stages=5"
    # Upright, the tile would have twice the scales, which leave the TMA store no room.
    if m > 64 and -(-m // 128) * -(-n // 256) >= _FILLED * (sm_count or 0) and n > 128:
        return f"wgmma:tile=128x256x128,consumers=1x2,stages=4,cluster={2 if m > 128 else 1}x1"
    rows = 64 if m <= 64 else 128
    split, stages = _split(-(-m // rows) * -(-n // 128), k, sm_count), 7 if rows == 64 else 5
    return f"wgmma:tile={rows}x128x128,stages={stages},cluster=1x1,split={split}"
