"""Fit the constants of `choose`'s cost models to scripts/timings.csv.xz. It needs no GPU.

python -m scripts.fit_costs

Every fourth shape is first left out of the fit, and judges it: the report compares the time of the
tiling that the model ranks first with the best that was timed, and with cuBLAS. The constants that
are written come from all shapes.
"""

import csv
import json
import lzma
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from intrinsics.archs import SM_90A
from schedules.choose import ranking
from schedules.cost import stacked
from schedules.problem import Problem

TIMINGS = Path(__file__).with_name("timings.csv.xz")
BASELINE = "cuBLAS"
SM_COUNT, CYCLES_PER_MICROSECOND = 132, 1800
# How long DRAM takes. The constants are for the faster card, where tilings differ more.
CARDS = {"NVIDIA H200": 1, "NVIDIA H100 80GB HBM3": 4.8 / 3.35}
# The microseconds that the other kernel adds to a spaced call.
BETWEEN = 1
# Only the order within a shape matters, so most of an error that all its tilings share is forgiven.
FORGIVEN = 0.8
# Beyond this error a timing counts linearly. A constant that no timing decides stays as it was.
USUAL_ERROR, INERTIA = 0.06, 0.02
# An estimate that is too low gets a slow tiling chosen, so it counts for more.
TOO_LOW = 2
# Over so many microseconds, wgmma's tilings differ less and their timings are quieter.
LONG, LONG_WEIGHT = 100, 3


@dataclass(frozen=True)
class Race:
    """One problem on one card. A time is the worse of that back to back and that spaced."""

    card: str
    problem: Problem
    baseline: float
    times: dict[Any, float]


def tiling_of(schedule: str) -> str:
    """Without the knobs that follow from the others and from the shape."""
    return re.sub(",(overlap|evict_first|stagger)=on", "", schedule)


def races() -> list[Race]:
    """Timings of schedules that are no longer candidates are passed over."""
    found: dict[Any, dict[str, float]] = defaultdict(dict)
    with lzma.open(TIMINGS, "rt") as file:
        for *key, schedule, back_to_back, spaced in csv.reader(file):
            worse = max(float(back_to_back) + BETWEEN, float(spaced))
            found[tuple(key)][tiling_of(schedule)] = worse
    every, specs = [], {}
    for (card, dtype, layout, *sizes), times in found.items():
        batch, *shape = map(int, sizes)
        problem = Problem(
            dtype=dtype, layout=layout, shape=shape, batch=batch if batch > 1 else None
        )
        tilings = ranking.model_for(problem).tilings
        if dtype not in specs:
            specs[dtype] = {
                tiling_of(tilings.spec(problem, x, SM_COUNT)): x
                for x in tilings.candidates(problem, SM_90A)
            }
        own = {specs[dtype][spec]: time for spec, time in times.items() if spec in specs[dtype]}
        every += [Race(card, problem, times[BASELINE], own)] * bool(own)
    return every


class Table:
    """Races as arrays, with one entry for each timing."""

    def __init__(self, model: ranking.Model, some: list[Race]) -> None:
        self.model, self.races = model, some
        self.race = np.repeat(np.arange(len(some)), [len(race.times) for race in some])
        works = [model.tilings.work_of(race.problem) for race in some]
        self.work = stacked([works[n] for n in self.race])
        self.tilings = stacked([tiling for race in some for tiling in race.times])
        self.times = np.array([time for race in some for time in race.times.values()])
        self.dram = np.array([CARDS[race.card] for race in some])[self.race]
        # A tiling that is far behind only has to stay there.
        nearness = np.array([min(race.times.values()) for race in some])[self.race] / self.times
        self.counts = np.bincount(self.race)
        self.weights = nearness**2 * np.sqrt(self.counts.mean() / self.counts)[self.race]
        self.weights *= np.where((self.times > LONG) & (model is ranking.WGMMA), LONG_WEIGHT, 1)

    def microseconds(self, constants: dict[str, float]) -> Any:
        own = constants | {"dram_byte": constants["dram_byte"] * self.dram}
        return (
            self.model.estimate(self.work, self.tilings, SM_COUNT, own)[0] / CYCLES_PER_MICROSECOND
        )

    def fitted(self, start: dict[str, float]) -> dict[str, float]:
        first = np.log(list(start.values()))

        def residuals(logs: Any) -> Any:
            errors = np.log(
                self.microseconds(dict(zip(start, np.exp(logs), strict=True))) / self.times
            )
            errors -= FORGIVEN * (np.bincount(self.race, errors) / self.counts)[self.race]
            weights = self.weights * np.where(errors < 0, TOO_LOW, 1)
            return np.append(errors * weights, (logs - first) * INERTIA)

        found = least_squares(residuals, first, loss="soft_l1", f_scale=USUAL_ERROR, max_nfev=50)
        return {name: float(f"{x:.3g}") for name, x in zip(start, np.exp(found.x), strict=True)}

    def judged(self, constants: dict[str, float]) -> dict[str, list[tuple[float, float]]]:
        """For each type, the speed of each first choice over the best one's and over cuBLAS's."""
        estimates, ratios = self.microseconds(constants), defaultdict(list)
        for number, race in enumerate(self.races):
            own = self.race == number
            time = self.times[own][estimates[own].argmin()]
            ratios[str(race.problem.dtype)].append(
                (self.times[own].min() / time, race.baseline / time)
            )
        return ratios


def main() -> None:
    every, constants = races(), ranking.constants()
    left_out = list(dict.fromkeys(race.problem.shape for race in every))
    left_out = set(sorted(left_out)[::4])
    for model in (ranking.WGMMA, ranking.WIDE):
        own = [race for race in every if ranking.model_for(race.problem) is model]
        seen, unseen = (
            Table(model, [x for x in own if (x.problem.shape in left_out) == way])
            for way in (False, True)
        )
        trial = seen.fitted(constants[model.name])
        for dtype, ratios in unseen.judged(trial).items():
            to_best, to_baseline = zip(*ratios, strict=True)
            print(
                f"{dtype}, {len(ratios)} left out: {geometric_mean(to_best):.3f} of the best (least"
                f" {min(to_best):.2f}), {geometric_mean(to_baseline):.3f}x cuBLAS"
                f" (least {min(to_baseline):.2f})"
            )
        constants[model.name] = Table(model, own).fitted(trial)
    ranking.CONSTANTS.write_text(json.dumps(constants, indent=2) + "\n")


if __name__ == "__main__":
    main()
