"""TMA stores of tiles of any multiple of 8, upright and transposed."""

import pytest

import tir_kernels as tirk
from tir_kernels import Problem


@pytest.mark.lengthy
@pytest.mark.parametrize("swap", ["off", "on,by_warpgroup=on"])
@pytest.mark.parametrize(
    "knobs",
    [
        "tile=64x72x32",
        "tile=128x104x32,store=deferred",
        "tile=128x80x32,consumers=1,persist=off",
        "tile=64x184x32,store=tma",
        "tile=64x88x32,ping_pong=on",
    ],
)
def test_a_last_piece_takes_the_columns_that_are_left(knobs, swap, backend):
    kernel = tirk.build(Problem(), f"wgmma:{knobs},cluster=1x1,swap={swap}", arch="sm_90a")
    assert kernel.cuda.count("CUtensorMap C_map") >= 2
    tirk.check(kernel, (200, 216, 40), backend=backend)


def test_a_group_may_end_in_a_last_piece(backend):
    problem = Problem("grouped", shape=(100, 88, 32), groups=3)
    tirk.check(tirk.build(problem, "wgmma:tile=64x88x32,store=tma", arch="sm_90a"), backend=backend)


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ("tile=64x64x32", "a transposed tile"),
        ("tile=64x64x32,swap=on,split=2,through=cluster", "isn't split in a cluster"),
        ("tile=64x64x32,swap=on,store=threads", "leave out store=threads"),
    ],
)
def test_a_warpgroup_stages_only_what_it_can(knobs, reason):
    with pytest.raises(tirk.ScheduleError, match=reason):
        tirk.build(Problem(), f"wgmma:{knobs},cluster=1x1,by_warpgroup=on", arch="sm_90a")
