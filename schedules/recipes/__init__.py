"""Whole schedules by name: a family and its knobs. The ladder climbs one idea at a time."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..marks import CP_ASYNC, TMA
from . import knobs as knob_text
from .knobs import Knobs

if TYPE_CHECKING:
    from tvm import s_tir, tirx

    from intrinsics.archs import Arch

    from ..transforms.matmul import Matmul

__all__ = ["BLACKWELL_LADDER", "LADDER", "RECIPES", "Recipe", "Spec", "resolve"]

MAX_SPEC_LENGTH = 1000

_SHARED = ("copy", "swizzle", "stages", "raster", "split", "persist", "blocks_per_sm")
_IN_REGISTERS = (*_SHARED, "through", "stream_k")
_HOPPER = (
    *("in_flight", "specialize", "ping_pong", "swap", "cluster"),
    *("store", "by_warpgroup", "overlap", "late_release", "evict_first", "stagger"),
)
_BLACKWELL = ("specialize", "accumulators", "pair", "cluster", "store", "overlap")
_FAMILY_KNOBS = {
    "simt": ("tile", "threads", "unroll", "share", *_IN_REGISTERS, "repack", "as_integers"),
    "mma": ("tile", "warps", "form", *_IN_REGISTERS, "specialize", "load_ahead"),
    "wgmma": ("tile", "consumers", "form", "a_source", *_IN_REGISTERS, *_HOPPER),
    "tcgen05": ("tile", *_SHARED, *_BLACKWELL),
}


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    family: str
    defaults: Knobs

    @property
    def knobs(self) -> dict[str, str]:
        """Each knob's default, as it would be typed."""
        names = _FAMILY_KNOBS[self.family]
        return {name: knob_text.spell(getattr(self.defaults, name)) for name in names}


@dataclass(frozen=True)
class Spec:
    """A recipe with its knobs set; `given` are those that were named. Call it on a schedule.

    With an `arch`, a default may use all of that GPU's shared memory.
    """

    recipe: Recipe
    knobs: Knobs
    given: frozenset[str]
    arch: Arch | None = field(default=None, compare=False)

    def prepare(self, func: tirx.PrimFunc) -> tirx.PrimFunc:
        """The loop nest to schedule: `func`, or its like that this recipe's instructions can do."""
        from ..transforms.decodes import with_named_decode
        from ..transforms.normal import as_matmul
        from ..transforms.rewrites import for_tensor_cores
        from .fitting import form_asked

        family = self.recipe.family
        func = as_matmul(func if family == "simt" else with_named_decode(func))
        return func if family == "simt" else for_tensor_cores(func, form_asked(family, self.knobs))

    def __call__(self, sch: s_tir.Schedule) -> None:
        from ..transforms.recognise import find_matmul
        from . import families

        mm = find_matmul(sch)
        getattr(families, self.recipe.family)(mm, self.knobs_for(mm))

    def knobs_for(self, mm: Matmul) -> Knobs:
        """With the defaults that follow from the program."""
        from .fitting import fitted, largest_mma

        knobs = fitted(self.recipe.family, self.knobs, self.given, mm)
        is_plain_mma = self.recipe.name == "mma" and not self.given
        return largest_mma(knobs, mm, self.arch) if is_plain_mma else knobs

    def __str__(self) -> str:
        texts = replace(self.recipe, defaults=self.knobs).knobs
        named = [f"{name}={text}" for name, text in texts.items() if name in self.given]
        return self.recipe.name + f":{','.join(named)}" * bool(named)


def _climb(*rungs: tuple[str, str, str, dict[str, Any]]) -> dict[str, Recipe]:
    """Each rung has the knobs of the one below, but for its own changes."""
    recipes, knobs = {}, Knobs()
    for name, family, summary, changes in rungs:
        knobs = replace(knobs, **changes)
        recipes[name] = Recipe(name, summary, family, knobs)
    return recipes


RECIPES = _climb(
    (
        "simt",
        "simt",
        "register tiles and plain multiply-adds",
        {"tile": (128, 128, 32), "swizzle": 0},
    ),
    (
        "ldmatrix",
        "mma",
        "mma, fed by ldmatrix from swizzled shared memory",
        {"tile": (128, 128, 64), "swizzle": 128},
    ),
    (
        "mma",
        "mma",
        "a cp.async pipeline, with fragments loaded ahead",
        {"copy": CP_ASYNC, "stages": 3, "raster": 8},
    ),
    (
        "tma",
        "wgmma",
        "wgmma, fed by TMA",
        {"tile": (128, 256, 64), "copy": TMA, "stages": 4, "raster": 1},
    ),
    ("specialized", "wgmma", "producer and consumer warps", {"specialize": True}),
    ("in-flight", "wgmma", "a wgmma group kept in flight", {"in_flight": 1}),
    ("persistent", "wgmma", "persistent CTAs, rasterised", {"persist": True, "raster": 8}),
    ("multicast", "wgmma", "clusters that share their loads", {"cluster": (2, 1)}),
    ("tma-store", "wgmma", "a TMA-store epilogue", {"store": TMA}),
    ("wgmma", "wgmma", "the store deferred under the next tile", {"store": None}),
)
LADDER = tuple(RECIPES)
_ON_BLACKWELL = _climb(
    (
        "tcgen05-tma",
        "tcgen05",
        "tcgen05, fed by TMA and issued by one thread",
        {"tile": (128, 256, 64), "copy": TMA, "stages": 4, "store": None},
    ),
    ("tcgen05-specialized", "tcgen05", "warps that load, issue and store", {"specialize": True}),
    ("tcgen05-buffered", "tcgen05", "two accumulators in tensor memory", {"accumulators": 2}),
    ("tcgen05-persistent", "tcgen05", "persistent CTAs", {"persist": True, "raster": 8}),
    ("tcgen05", "tcgen05", "pairs of CTAs that share each mma", {"pair": True, "stages": 6}),
)
BLACKWELL_LADDER = tuple(_ON_BLACKWELL)
RECIPES |= _ON_BLACKWELL


def resolve(spec: str) -> Spec:
    """The schedule that "wgmma" or "wgmma:stages=3,tile=128x256x64" names."""
    if len(spec) > MAX_SPEC_LENGTH:
        raise ValueError(
            f"a schedule's name may have {MAX_SPEC_LENGTH} characters, not {len(spec):,}"
        )
    name, _, settings = spec.partition(":")
    recipe = RECIPES[_known("schedule", name.strip().lower().replace("_", "-"), RECIPES)]
    changes: dict[str, Any] = {}
    # A comma starts a new knob only before a name, so that tile=128,256,64 works too.
    for setting in filter(str.strip, re.split(r"[,;](?=\s*(?:[^\s\d]|$))", settings)):
        knob, equals, text = setting.partition("=")
        knob = _known(
            f"knob of {recipe.name}", knob.strip().lower().replace("-", "_"), recipe.knobs
        )
        if not equals or knob in changes:
            raise ValueError(
                f"give {knob} one value, as in {recipe.name}:{knob}={recipe.knobs[knob]}"
            )
        changes[knob] = knob_text.parse(knob, text)
    return Spec(recipe, replace(recipe.defaults, **changes), frozenset(changes))


def _known(what: str, name: str, names: Iterable[str]) -> str:
    if name not in names:
        near = difflib.get_close_matches(name, list(names), n=1)
        hint = f"did you mean {near[0]!r}? " if near else ""
        raise ValueError(f"{name[:40]!r} is no {what}; {hint}use one of {', '.join(names)}")
    return name
