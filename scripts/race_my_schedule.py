"""Race a new schedule against the default: python scripts/race_my_schedule.py [MxNxK]"""

import sys

import tir_kernels as tirk
from tir_kernels import schedules


def crowded(sch, blocks_per_sm):
    """Small tiles and no producer warps, so that one block's stores hide under another's sums."""
    mm = schedules.find_matmul(sch)
    schedules.tile(mm, block=(128, 128, 64), workers=(2, 1))
    schedules.stage(mm, copy="tma", swizzle=128)
    schedules.tensorize(mm, "wgmma")
    schedules.pipeline(mm, stages=3, in_flight=1)
    schedules.persist(mm, raster=8, blocks_per_sm=blocks_per_sm)


problem = tirk.Problem(dtype="fp16", shape=sys.argv[1] if sys.argv[1:] else 4096)
rows = tirk.tune(problem, {"blocks_per_sm": [1, 2]}, budget=None, schedule=crowded)
print(rows)
