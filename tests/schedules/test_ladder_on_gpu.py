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

# Not tirk.check, whose guard bands would hide a near miss from memcheck.
MEMCHECK = f"""
import numpy as np
import tir_kernels as tirk
from schedules.recipes import LADDER
for rung in LADDER:
    kernel = tirk.build(tirk.Problem(), rung)
    for m, n, k in ({RAGGED}, {UNALIGNED}):
        a, b, c = (np.ones(shape, np.float16) for shape in ((m, k), (n, k), (m, n)))
        kernel(a, b, c, backend="gpu")
        assert (c == k).all()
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
    # cuda-bindings asks the driver for functions that it may lack, which counts as an API error.
    flags = ["--tool=memcheck", "--error-exitcode=9", "--report-api-errors=no"]
    command = ["compute-sanitizer", *flags, sys.executable]
    done = subprocess.run([*command, "-c", MEMCHECK], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert done.stdout.count("checked") == len(LADDER)
    assert "ERROR SUMMARY: 0 errors" in done.stdout
