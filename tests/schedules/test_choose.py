import math

import pytest

import tir_kernels as tirk
from intrinsics.archs import SM_80, SM_90A
from schedules.choose import choose, ranked
from schedules.recipes import resolve


def knobs(shape, sm_count=132):
    return resolve(choose(tirk.Problem(shape=shape), SM_90A, sm_count)).knobs


@pytest.mark.parametrize("size", [4096, 8192])
def test_a_large_square_gets_the_recipe_as_it_is(size):
    assert choose(tirk.Problem(shape=size), SM_90A, 132) == "wgmma"


@pytest.mark.parametrize(
    "shape", [(1024, 1024, 1024), (1, 8192, 8192), (16, 14336, 4096), (128, 128, 65536)]
)
def test_a_product_of_few_large_tiles_still_fills_the_gpu(shape):
    chosen = knobs(shape)
    m, n = shape[1::-1] if chosen.swap else shape[:2]
    waves = -(-m // chosen.tile[0]) * -(-n // chosen.tile[1]) * chosen.split / 132
    assert waves >= 0.75 * math.ceil(waves)


def test_a_few_rows_become_the_columns_and_a_short_kernel_starts_early():
    assert knobs((1, 8192, 8192)).swap
    assert not knobs((8192, 1, 8192)).swap
    assert knobs(2048).overlap


def test_rows_that_straddle_cache_lines_are_fetched_less_often():
    assert knobs(1000).cluster != (1, 1)


def test_only_a_deep_k_is_split():
    assert knobs((128, 128, 65536)).split > 1
    assert knobs((128, 128, 256)).split == 1


def test_the_choice_follows_the_gpu():
    assert knobs(1024, sm_count=16).tile > knobs(1024, sm_count=132).tile
    assert choose(tirk.Problem(shape=1024), SM_80, 108) == "mma"
    assert choose(tirk.Problem(shape=1024), SM_90A) == "wgmma"


@pytest.mark.parametrize("size", [1024, 4096, 8192])
@pytest.mark.parametrize("step", [1, 8, 41])
def test_two_hundred_values_of_m_share_ten_kernels(size, step):
    problems = (tirk.Problem(shape=(n * step, size, size)) for n in range(1, 201))
    assert len({choose(problem, SM_90A, 132) for problem in problems}) <= 10


@pytest.mark.parametrize(
    "flags",
    [
        {"dtype": "bf16", "layout": "tn"},
        {"dtype": "e4m3"},
        {"dtype": "int4"},
        {"dtype": "tf32", "layout": "nn"},
    ],
    ids=lambda flags: flags["dtype"],
)
@pytest.mark.parametrize("shape", [(8, 200, 4096), (200, 380, 72)])
def test_what_is_chosen_is_right(flags, shape, backend):
    problem = tirk.Problem(shape=shape, **flags)
    best = ranked(problem, SM_90A, 4 if shape[0] > 8 else 16)[0]
    assert best.spec != "wgmma"
    tirk.check(tirk.build(problem, best.spec, arch="sm_90a"), backend=backend)
