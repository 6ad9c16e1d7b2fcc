"""Sweep stages against the tile: python scripts/sweep_stages.py [MxNxK]"""

import sys

import tir_kernels as tirk

problem = tirk.Problem(dtype="fp16", shape=sys.argv[1] if sys.argv[1:] else 4096)
space = {"tile": ["128x128x64", "128x256x64"], "stages": [3, 4, 5]}
rows = tirk.tune(problem, space, budget=None, schedule="wgmma")
print(rows)
rows.plot("stages.png")
