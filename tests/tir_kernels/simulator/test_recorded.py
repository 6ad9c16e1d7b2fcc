"""Every rung gives the bits that a real GPU gave. scripts/record_rungs.py makes the recording."""

import numpy as np
import pytest

from scripts import record_rungs
from tests.tir_kernels.simulator.building import lowered
from tir_kernels.conformance.recording import Recording, digest
from tir_kernels.simulator import simulate


@pytest.mark.lengthy
@pytest.mark.parametrize("name", record_rungs.CASES)
def test_the_result_is_the_gpus_bit_for_bit(name):
    rung, problem = record_rungs.CASES[name]
    arrays = record_rungs.arrays(problem)
    build = lowered(rung, dtype=problem.dtype, out_dtype=problem.out_dtype, layout=problem.layout)
    simulate(build, arrays)
    assert np.isfinite(arrays[-1]).all()
    assert digest(arrays[-1]) == Recording.load(record_rungs.RECORDING).digests[name]
