"""Every schedule runs with no false alarm."""

import numpy as np
import pytest

from schedules.recipes import LADDER, RECIPES
from tests.tir_kernels.simulator.building import lowered, operands
from tir_kernels.simulator import simulate

# Each shape is ragged on all axes, and has 5 x 3 tiles and 8 steps of K: with three stages the ring
# wraps twice in one tile. Clusters of two get 3 x 3 tiles, so on four SMs a block has four or five.
SMALL = {
    "simt": ("tile=32x32x8,threads=8x4", (150, 88, 60)),
    "mma": ("tile=32x32x16", (150, 88, 120)),
    "wgmma": ("tile=128x64x32,stages=3", (600, 184, 232)),
}
ORDERS = {2: "early", 3: "late", 4: "random"}


def check(spec, shape, sm_count, realigned=(), **problem):
    arrays, expected = operands(shape, **problem)
    build = lowered(spec, realigned, **problem)
    simulate(build, arrays, sm_count=sm_count, seed=sm_count, landing=ORDERS[sm_count])
    np.testing.assert_array_equal(arrays[-1], expected)


@pytest.mark.lengthy
@pytest.mark.parametrize("sm_count", ORDERS)
@pytest.mark.parametrize("rung", LADDER)
def test_every_rung(rung, sm_count):
    knobs, shape = SMALL[RECIPES[rung].family]
    check(f"{rung}:{knobs}", shape, sm_count)


@pytest.mark.parametrize("family", SMALL)
def test_rows_that_start_anywhere_go_through_workspace(family):
    check(f"{family}:{SMALL[family][0]}", (37, 41, 67), 3, ("A", "B", "C"))


def test_the_sm_count_sets_a_persistent_grid():
    build, (arrays, _) = lowered(f"persistent:{SMALL['wgmma'][0]}"), operands((128, 256, 32))
    one, four, many = (simulate(build, arrays, sm_count=count) for count in (1, 4, 132))
    assert one < four == many
