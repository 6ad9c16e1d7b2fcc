"""From a space as a user gives it to its candidates."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tvm import s_tir

from intrinsics.archs import Arch
from schedules import choose, cost, ir, recipes
from schedules.errors import ScheduleError
from schedules.recipes import Spec
from schedules.recipes import knobs as knob_text
from schedules.transforms.recognise import find_matmul
from schedules.transforms.versions import single_assignment

from ..database.records import Candidate
from ..problem import Problem
from .run import Space
from .shipping import pickled

MAX_CANDIDATES = 20_000
MAX_VALUES = 500
# How far down `choose`'s ranking the search takes its lead.
LEADS = 8
_USUAL_SPLITS = (2, 4, 8)

Function = Callable[..., Any]
_NAME = "schedule"
_SHAPES = "a dict of knobs and their values, a function, or a list of schedules"


def space_of(
    program: Any, arch: Arch, sm_count: int | None, space: Any, schedule: str | Function | None
) -> Space:
    """The default is always a candidate, if the program has one, and so is a starting recipe."""
    loops = program.program() if isinstance(program, Problem) else single_assignment(program)
    reader = _Reader(loops, arch)
    try:
        ranking = choose.ranked(program if isinstance(program, Problem) else loops, arch, sm_count)
    except ScheduleError:
        ranking = []
        if schedule is None and (space is None or isinstance(space, Mapping)):
            raise
    chosen = [reader.whole(choice.spec) for choice in ranking[:LEADS]]
    base = ranking[0].spec if schedule is None and ranking else schedule
    first = chosen[:1] + ([reader.whole(schedule)] if isinstance(schedule, str) else [])
    if space is None and isinstance(base, str):
        first += chosen if schedule is None else []
        space = reader.usual_parts(base, [*chosen, *first])
    listed = [candidate for part in _parts(space, base) for candidate in reader.candidates(*part)]
    unique = {candidate.schedule: candidate for candidate in first + listed}
    if schedule is None and chosen:
        # The default may not be the model's best, but it is still the one to start from.
        cycles = [max(choice.cycles or 1, ranking[0].cycles or 1) for choice in ranking]
        leads = [(c.point, math.log(n / cycles[0])) for c, n in zip(chosen, cycles, strict=False)]
    else:
        leads = [((first[-1] if isinstance(schedule, str) else listed[0]).point, 0.0)]
    return Space(list(unique.values()), leads, unique[chosen[0].schedule] if chosen else None)


def _parts(space: Any, base: Any) -> list[tuple[Any, dict[str, list[Any]]]]:
    """Schedules, each with the values of its knobs."""
    if space is None:
        space = {}
    if isinstance(space, Mapping | str) or callable(space):
        space = [space]
    if not isinstance(space, Iterable):
        raise TypeError(f"a space is {_SHAPES}, and this is a {type(space).__name__}")
    given = [_part(item, base) for item in itertools.islice(space, MAX_CANDIDATES + 1)]
    parts = [(own, {str(n): _values(n, v) for n, v in knobs.items()}) for own, knobs in given]
    count = sum(math.prod(map(len, knobs.values())) for _, knobs in parts)
    if not 0 < count <= MAX_CANDIDATES:
        raise ValueError(
            f"the space has {count:,} candidates, and may have 1 to {MAX_CANDIDATES:,};"
            " tune a few knobs at a time"
        )
    return parts


def _part(item: Any, base: Any) -> tuple[Any, Mapping[str, Any]]:
    if isinstance(item, Mapping):
        return base, item
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping):
        return item
    return item, {}


def _values(name: str, given: Any) -> list[Any]:
    """A lone value stands for itself."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    values = list(itertools.islice(given, MAX_VALUES + 1))
    if not 0 < len(values) <= MAX_VALUES:
        raise ValueError(f"give the knob {name} between 1 and {MAX_VALUES} values")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _spelled(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        value = tuple(value)
    return knob_text.spell(getattr(value, "opcode", getattr(value, "__name__", value)))


def _usual_knobs(family: str, depth: int) -> dict[str, list[str]]:
    """What is worth trying in a family. `depth` makes a tile as many bytes deep for any type."""

    def tiles(sides: str, *depths: int) -> list[str]:
        return [f"{side}x{deep}" for side in sides.split() for deep in depths]

    families: dict[str, dict[str, list[Any]]] = {
        "simt": {
            "tile": tiles("64x64 64x128 128x64 128x128 128x256", depth // 2, depth),
            "threads": ["8x16", "16x8", "16x16"],
            "copy": [],  # as its kin have it; with a tile given, the recipe would use threads
            "stages": [1, 2, 3],
            "unroll": [False, True],
            "raster": [1, 8],
        },
        "mma": {
            "tile": tiles("64x64 64x128 128x64 128x128 128x256 256x128", depth // 2, depth),
            "warps": ["2x2", "2x4", "4x2"],
            "stages": [2, 3, 4, 5],
            "raster": [1, 8],
        },
        "wgmma": {
            "tile": tiles("64x64 64x128 64x256 128x64 128x128 128x192 128x256", depth)
            + tiles("192x128 192x192 256x128", depth),
            "stages": [3, 4, 5, 6],
            "cluster": ["1x1", "2x1", "1x2"],
            "persist": [True, False],
            "raster": [1, 4, 8, 16],
        },
    }
    return {name: list(map(_spelled, values)) for name, values in families[family].items()}


class _Reader:
    def __init__(self, loops: Any, arch: Arch) -> None:
        self._loops, self._arch = loops, arch
        self._functions: dict[str, Function] = {}
        self._fitted: dict[str, tuple[Spec, int]] = {}

    def candidates(self, base: Any, knobs: Mapping[str, list[Any]]) -> Iterator[Candidate]:
        settings = (dict(zip(knobs, v, strict=True)) for v in itertools.product(*knobs.values()))
        if isinstance(base, str | Spec):
            return map(partial(self._of_recipe, self._fit(str(base))[0]), settings)
        if not callable(base) or hasattr(base, "script"):
            raise TypeError(
                "a schedule is a recipe's name or a function of a Schedule, and this is a"
                f" {type(base).__name__}"
            )
        return self._of_function(base, settings)

    def whole(self, schedule: str) -> Candidate:
        return next(self.candidates(schedule, {}))

    def usual_parts(self, schedule: str, also: list[Candidate]) -> list[dict[str, list[Any]]]:
        """The default space: every combination of the family's usual knobs, in several parts.

        Other knobs, such as `split`, `through` and `stream_k`, only work in some combinations. So
        there is one part for each combination that a candidate of this family in `also` has.
        A candidate that splits K is also tried with the usual numbers of parts.
        """
        spec, item_bytes = self._fit(schedule)
        family = spec.recipe.family
        usual = _usual_knobs(family, cost.ROW_BYTES // item_bytes)
        kin = [c.point for c in also if recipes.RECIPES[c.point[_NAME]].family == family]
        others = [n for n in spec.recipe.knobs if n not in usual and len({p[n] for p in kin}) > 1]
        groups: dict[tuple[str, ...], list[dict[str, str]]] = {}
        for point in kin:
            groups.setdefault(tuple(point[name] for name in others), []).append(point)
        crossed = [
            {
                name: list(dict.fromkeys([*usual.get(name, ()), *(p[name] for p in points)]))
                for name in [*usual, *others]
            }
            for points in groups.values()
        ]
        split = [
            {name: [point[name]] for name in [*usual, *others]} | {"split": list(_USUAL_SPLITS)}
            for point in kin
            if point["split"] != "1"
        ]
        return crossed + split

    def _fit(self, schedule: str) -> tuple[Spec, int]:
        """With the knobs that it would really use on this program; and an operand's item size."""
        if schedule not in self._fitted:
            spec, item_bytes = recipes.resolve(schedule), 2
            with suppress(ScheduleError):  # for the candidate's own row to report
                mm = find_matmul(s_tir.Schedule(spec.prepare(self._loops)))
                knobs = replace(spec, arch=self._arch).knobs_for(mm)
                spec, item_bytes = replace(spec, knobs=knobs), ir.itemsize(mm.a)
            self._fitted[schedule] = spec, item_bytes
        return self._fitted[schedule]

    def _of_recipe(self, base: Spec, setting: dict[str, Any]) -> Candidate:
        """None leaves a knob to the recipe."""
        words = [
            f"{name}={_spelled(value)}" for name, value in setting.items() if value is not None
        ]
        changed = recipes.resolve(f"{base.recipe.name}:{','.join(words)}")
        knobs = replace(base.knobs, **{n: getattr(changed.knobs, n) for n in changed.given})
        spec = replace(base, knobs=knobs, given=base.given | changed.given)
        point = replace(spec.recipe, defaults=knobs).knobs
        given = {name: text for name, text in point.items() if name in spec.given}
        return Candidate(str(spec), given, {_NAME: spec.recipe.name} | point)

    def _of_function(
        self, function: Function, settings: Iterable[dict[str, Any]]
    ) -> Iterator[Candidate]:
        name, code = self._named(function), pickled(function, function)
        for setting in settings:
            try:
                inspect.signature(function).bind("sch", **setting)
            except TypeError as error:
                arguments = ", ".join(["sch", *(f"{knob}=..." for knob in setting)])
                raise TypeError(f"can't call {name}({arguments}): {error}") from None
            knobs = {knob: _spelled(value) for knob, value in setting.items()}
            text = ", ".join(f"{knob}={value}" for knob, value in knobs.items())
            shipped = code, pickled(setting, function)
            yield Candidate(f"{name}({text})", knobs, {_NAME: name} | knobs, shipped)

    def _named(self, function: Function) -> str:
        """Two functions of one name are told apart by a number."""
        stem = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        names = itertools.chain([stem], (f"{stem}#{n}" for n in itertools.count(2)))
        return next(n for n in names if self._functions.setdefault(n, function) is function)
