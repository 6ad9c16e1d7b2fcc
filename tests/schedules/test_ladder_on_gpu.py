"""Every rung with its own tiles, on hardware."""

import shutil
import subprocess
import sys

import pytest

import tir_kernels as tirk
from schedules.recipes import LADDER

pytestmark = pytest.mark.gpu

# Ragged on every axis, with an odd count of tile rows and more tiles than an H100 has SMs.
RAGGED = (2120, 2312, 520)
UNALIGNED = (391, 263, 137)

MEMCHECK = f"""
import tir_kernels as tirk
from schedules.recipes import LADDER
for rung in LADDER:
    for shape in ({RAGGED}, {UNALIGNED}):
        tirk.check(tirk.build(tirk.Problem(shape=shape), rung), backend="gpu")
    print("checked", rung)
"""


@pytest.mark.parametrize("shape", [RAGGED, UNALIGNED], ids=["ragged", "unaligned"])
@pytest.mark.parametrize("rung", LADDER)
def test_right_and_the_same_bits_in_twenty_runs(rung, shape):
    kernel = tirk.build(tirk.Problem(shape=shape), rung)
    assert tirk.check(kernel, backend="gpu", runs=20).backend == "gpu"


@pytest.mark.parametrize("layout", ["nn", "tn", "tt"])
@pytest.mark.parametrize("family", ["simt", "mma", "wgmma"])
def test_bf16_in_the_other_orders(family, layout):
    kernel = tirk.build(tirk.Problem(dtype="bf16", shape=RAGGED, layout=layout), family)
    assert tirk.check(kernel, backend="gpu").backend == "gpu"


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_every_rung_is_clean_under_memcheck():
    command = ["compute-sanitizer", "--tool=memcheck", "--error-exitcode=9", sys.executable]
    done = subprocess.run([*command, "-c", MEMCHECK], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert done.stdout.count("checked") == len(LADDER)
    assert "ERROR SUMMARY: 0 errors" in done.stdout
