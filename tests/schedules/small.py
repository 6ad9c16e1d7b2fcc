"""The recipes with tiles small enough to simulate in a moment."""

import tvm

from schedules.recipes import RECIPES, resolve

KNOBS = {"simt": "tile=32x32x8,threads=8x4", "mma": "tile=32x32x32", "wgmma": "tile=128x64x32"}
FAMILIES = [f"{family}:{knobs}" for family, knobs in KNOBS.items()]


def small(rung):
    return f"{rung}:{KNOBS[RECIPES[rung].family]}"


def scheduled(func, schedule):
    sch = tvm.s_tir.Schedule(func)
    (resolve(schedule) if isinstance(schedule, str) else schedule)(sch)
    return sch
