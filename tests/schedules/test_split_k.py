import pytest

import tir_kernels as tirk
from tests.schedules import programs
from tests.schedules.small import small


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("program", "family", "parts", "shape"),
    [
        (programs.bias_relu, "wgmma", 2, (137, 41, 200)),
        (lambda: programs.alpha_beta((256, 64, 96)), "wgmma", 2, None),
        (programs.transposed_result, "mma", 20, (40, 24, 136)),
        (lambda: programs.batched((40, 24, 136)), "simt", 2, None),
    ],
    ids=["epilogue", "steps that don't divide", "more parts than steps", "batched"],
)
def test_the_epilogue_runs_once_on_the_whole_sum(program, family, parts, shape, backend):
    kernel = tirk.build(program(), f"{small(family)},split={parts}", arch="sm_90a")
    assert kernel.ptx.count(".entry") == 2
    assert "atom" not in kernel.ptx
    tirk.check(kernel, shape, backend=backend)


def test_a_prefetch_stays_inside_a_k_that_needed_no_padding(backend):
    kernel = tirk.build(programs.bias_relu((40, 24, 64)), "ldmatrix:tile=32x32x32,stages=3")
    assert tirk.check(kernel, backend=backend).backend == backend
