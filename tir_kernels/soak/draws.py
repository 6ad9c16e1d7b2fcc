"""Drawing a problem or a layer, and a schedule, from a seed."""

from __future__ import annotations

import math
import random
import shlex
from dataclasses import dataclass, replace
from typing import Any

from intrinsics.archs import Arch
from intrinsics.dtypes import parse
from schedules.problem import GROUPED, LAYOUTS, SEMIRINGS, TROPICAL

from ..problem import Problem
from .layers import BLOCK_SCALED, FUSED, SPARSE, WEIGHTS, Layer

_TYPES: tuple[dict[str, Any], ...] = (
    *({"dtype": dtype} for dtype in ("fp16", "bf16") * 3),
    *({"dtype": dtype} for dtype in ("fp64", "fp32", "tf32", "int8", "uint8,int8", "int4")),
    {"dtype": "fp16", "out_dtype": "fp32"},
    {"dtype": "fp16", "accumulate": "float16"},
    {"dtype": "fp32", "precision": "tf32x3"},
    {"dtype": "e4m3"},
    {"dtype": "e4m3,e5m2", "accumulate": "fast"},
    {"dtype": "b1", "bitop": "and"},
    {"dtype": "b1", "bitop": "xor"},
)
# A result of more elements would spend the time on its golden.
_MOST_RESULTS = 2**24
# These layers' goldens run their loops one step at a time, so K is kept to so many steps in all.
_MOST_STEPS = {"rope": 2**31, "gathered": 2**31, "triangular": 2**31, "gated int4": 3 * 2**29}
# What a seed draws, by its remainder.
KINDS = ("problems", "weights", "problems", "fused")


@dataclass(frozen=True)
class Trial:
    """With no `schedule`, it gets the one that is chosen for `sm_count` SMs."""

    problem: Problem | Layer
    schedule: str | None
    seed: int
    sm_count: int = 1

    @property
    def command(self) -> str:
        """The command line that runs this trial alone."""
        if isinstance(self.problem, Layer):
            return f"tirk soak --arch {self.problem.arch} --seed {self.seed} --count 1"
        words = self.problem.keywords()
        words["dtype"] += f",{words.pop('b_dtype')}"
        words["shape"] = "x".join(map(str, words["shape"]))
        flags = ["--argmax"] if words.pop("argmax", False) else []
        for name, value in (words | {"schedule": self.schedule, "seed": self.seed}).items():
            if value is not None:
                flags += [f"--{name.replace('_', '-')}", str(value)]
        return shlex.join(["tirk", "soak", *flags])


def drawn(seed: int, arch: Arch, sm_count: int) -> Trial:
    """Its tiles fill so many SMs for several waves. A few schedules won't fit, and are refused."""
    rng, kind = random.Random(seed), kind_of(seed)
    problem: Problem | Layer
    if kind == "problems":
        problem, schedule = _scheduled_problem(rng, arch, sm_count)
    else:
        problem, schedule = _scheduled_layer(rng, _layer(rng, kind, arch), sm_count)
    return Trial(problem, schedule, seed, sm_count)


def kind_of(seed: int) -> str:
    return KINDS[seed % len(KINDS)]


def _scheduled_problem(rng: random.Random, arch: Arch, sm_count: int) -> tuple[Problem, str | None]:
    problem = _problem(rng, arch)
    families = ["simt", "mma", "mma", *["wgmma"] * 4 * arch.has_wgmma]
    if problem.op == TROPICAL or problem.dtype.name == "fp32" or not arch.has_cp_async:
        families = ["simt"]
    elif problem.dtype.name == "fp64":
        families = ["simt", "mma", "mma", "mma"]
    family = rng.choice(families)
    # In stored elements. Tensor cores take int4 as int8 on Hopper, and only then is wgmma drawn.
    stored_bits = 8 if family == "wgmma" and problem.dtype.bits == 4 else problem.dtype.bits
    depth = rng.choice((64, 128, 128)) * 8 // (32 if stored_bits < 8 else stored_bits)
    knobs = {"simt": _simt, "mma": _mma, "wgmma": _wgmma}[family](rng, problem, arch)
    rows, columns = knobs["tile"]
    knobs |= {"tile": f"{rows}x{columns}x{depth}", "raster": rng.choice((1, 2, 8))}
    if problem.op not in (GROUPED, TROPICAL) and rng.random() < 0.4:
        knobs |= _along_k(rng, arch, knobs)
    shape = _shape(rng, problem, (rows, columns, depth), sm_count)
    return replace(problem, shape=shape), _spec(family, knobs)


def _layer(rng: random.Random, kind: str, arch: Arch) -> Layer:
    name = rng.choice([*FUSED] if kind == "fused" else [*WEIGHTS, "int4", SPARSE, BLOCK_SCALED])
    layer = Layer(name, rng.choice(("float16", "bfloat16")), arch)
    if name == SPARSE:
        return replace(layer, dtype=rng.choice((layer.dtype, "int8", "float8_e4m3fn")))
    if name == BLOCK_SCALED:
        return replace(layer, dtype="float8_e4m3fn", group=rng.choice((64, 128, 128)))
    if name in ("int4", "int8"):
        group = rng.choice((None, 32, 128, 128))
        return replace(layer, group=group, has_zero_points=rng.random() < 0.4)
    return layer


def _scheduled_layer(rng: random.Random, layer: Layer, sm_count: int) -> tuple[Layer, str | None]:
    """One in three keeps its default schedule. Weights then get few tokens half of the time."""
    arch, like = layer.arch, Problem(dtype=parse(layer.dtype).name)
    family = rng.choice(["mma", *["wgmma"] * 3 * arch.has_wgmma])
    knobs = {"mma": _mma, "wgmma": _wgmma}[family](rng, like, arch)
    # The recipes work these out from the program.
    for name in ("a_source", "in_flight", "swap", "by_warpgroup"):
        knobs.pop(name, None)
    (rows, columns), depth = knobs["tile"], 128 * 8 // like.dtype.bits
    depth *= rng.choice((1, 2)) if layer.kind in WEIGHTS else 1
    if layer.kind in ("gated", "gated int4", "chained"):
        knobs |= (
            {"ping_pong": False, "stagger": False} if family == "wgmma" else {"load_ahead": False}
        )
        knobs |= {"warps": "4x1"} if family == "mma" and layer.kind == "chained" else {}
        columns = min(columns, 128)
    knobs |= {"tile": f"{rows}x{columns}x{depth}", "raster": rng.choice((1, 2, 8))}
    if layer.kind != "chained" and rng.random() < 0.3:
        knobs |= _along_k(rng, arch, knobs)
    m, n, k = _shape(rng, like, (rows, columns, depth), sm_count)
    n, k = n + n % 2, k + -k % 32  # RoPE turns pairs, and fp4 has whole groups
    if layer.kind in _MOST_STEPS:
        k = min(k, _MOST_STEPS[layer.kind] // (m * n * 32) * 32)
    is_default = rng.random() < 1 / 3 or not arch.has_cp_async
    if is_default and layer.kind in WEIGHTS and rng.random() < 0.5:
        m, k = round(2 ** rng.uniform(0, 7)), rng.randint(8, 32) * 128
    return replace(layer, shape=(m, n, k)), None if is_default else _spec(family, knobs)


def _spec(family: str, knobs: dict[str, Any]) -> str:
    return f"{family}:" + ",".join(f"{name}={_spelled(value)}" for name, value in knobs.items())


def _along_k(rng: random.Random, arch: Arch, knobs: dict[str, Any]) -> dict[str, Any]:
    """One of the ways to share a tile's steps."""
    way = rng.choice(("workspace", "stream", *["cluster"] * arch.has_tma))
    if way == "workspace" or knobs.get("ping_pong") or (way == "stream" and knobs.get("stagger")):
        return {"split": rng.choice((2, 3, 4))}
    if way == "stream":
        return {"stream_k": True}
    alone = {"cluster": "1x1"} if "cluster" in knobs else {}
    return {"split": rng.choice((2, 3, 4, 8)), "through": "cluster", **alone}


def _spelled(value: Any) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else str(value)


def _problem(rng: random.Random, arch: Arch) -> Problem:
    kind = rng.random()
    options: dict[str, Any] = {"layout": rng.choice((*LAYOUTS, "nt", "nt")), "arch": arch}
    if kind < 0.05:
        dtype, has_argmax = rng.choice(("fp32", "int32", "fp64")), rng.random() < 0.3
        return Problem(dtype=dtype, semiring=rng.choice(SEMIRINGS), argmax=has_argmax, **options)
    if kind < 0.15:
        split = rng.choice(("rows", "rows", "k"))
        return Problem(
            groups=rng.choice((3, 8) if split == "k" else (5, 40)), split=split, **options
        )
    return Problem(**rng.choice(_TYPES), batch=rng.choice((None,) * 6 + (3,)), **options)


def _simt(rng: random.Random, problem: Problem, arch: Arch) -> dict[str, Any]:
    copies = ["threads", *["cp.async"] * arch.has_cp_async, *["tma"] * arch.has_tma]
    return {
        "tile": rng.choice(((32, 32), (32, 64), (64, 64))),
        "threads": rng.choice(("8x8", "8x16", "16x16")),
        "copy": rng.choice(copies),
        "stages": rng.randint(1, 3),
        "persist": rng.random() < 0.3,
        "blocks_per_sm": rng.choice((1, 2, 3)),
    }


def _mma(rng: random.Random, problem: Problem, arch: Arch) -> dict[str, Any]:
    copy = rng.choice(["threads", "cp.async", "cp.async", *["tma"] * 4 * arch.has_tma])
    stages = rng.randint(1, 4)
    specializes = copy != "threads" and arch.has_tma and rng.random() < 0.5
    return {
        "tile": rng.choice(((64, 64), (64, 64), (32, 64), (128, 64), (64, 128))),
        "warps": rng.choice(("2x2", "2x2", "2x4", "1x4")),
        "copy": copy,
        "swizzle": rng.choice((0, 32, 64, 128, 128)),
        "stages": stages,
        "specialize": specializes,
        "load_ahead": copy != "tma" and stages > 1 and not specializes and rng.random() < 0.6,
        "persist": rng.random() < 0.3,
        "blocks_per_sm": rng.choice((1, 1, 2)),
    }


def _wgmma(rng: random.Random, problem: Problem, arch: Arch) -> dict[str, Any]:
    copy = rng.choice(("tma",) * 6 + ("cp.async", "cp.async", "threads"))
    is_tma, stages, persists = copy == "tma", rng.randint(2, 4), rng.random() < 0.6
    a_source = rng.choice(("smem", "smem", "smem", "reg"))
    takes_turns = is_tma and persists and rng.random() < 0.25
    tiles = ((64, 64), (64, 128), (128, 64), (128, 128), *[(128, 256)] * (not takes_turns))
    tiles += ((64, 56), (128, 48), (64, 112), (128, 80), (128, 144))
    swaps = problem.op != GROUPED and rng.random() < 0.2
    store, specializes = rng.choice(("auto", "auto", "threads")), rng.random() < 0.7
    return {
        "tile": rng.choice(tiles),
        "copy": copy,
        "stages": stages,
        "a_source": a_source,
        "in_flight": rng.randint(0, 1) if a_source == "smem" else 0,
        "specialize": specializes,
        "ping_pong": takes_turns,
        "persist": persists,
        "cluster": rng.choice(("1x1", "1x1", "2x1", "1x2", "2x2", "4x2")) if is_tma else "1x1",
        "swap": swaps,
        "store": store,
        "by_warpgroup": swaps and store == "auto" and problem.out_dtype.bits == 16,
        "stagger": specializes and not persists and rng.random() < 0.7,
        "evict_first": is_tma and rng.random() < 0.3,
        "overlap": rng.random() < (0.2 if persists else 0.7),
        "late_release": specializes and rng.random() < 0.15,
    }


def _shape(
    rng: random.Random, problem: Problem, tile: tuple[int, int, int], sm_count: int
) -> tuple[int, int, int]:
    """Ragged, and in one case of six unaligned. Small tiles get more waves, since SMs hold more."""
    rows, columns, depth = tile
    per_sm = rng.uniform(3, 5) * math.sqrt(max(128 * 128 / (rows * columns), 1))
    entries = problem.batch or (problem.groups if problem.split == "k" else None) or 1
    area = min(per_sm * sm_count * rows * columns, _MOST_RESULTS) / entries
    m = math.sqrt(area) * rng.uniform(0.6, 1.6)
    steps = rng.uniform(1, 4) if problem.op == TROPICAL else rng.uniform(1, 12)
    k = steps * depth * (8 if problem.dtype.bits == 4 else problem.per_stored)
    if problem.split == "k":
        k *= entries / 2
    grain = rng.choice((1, 16, 16, 16, 16, 16))
    grains = grain, grain, grain * problem.per_stored
    first, second, third = (
        math.ceil(n / g) * g for n, g in zip((m, area / m, k), grains, strict=True)
    )
    return first, second, third
