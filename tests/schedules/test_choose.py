import math
import re
from statistics import geometric_mean

import numpy as np
import pytest

import tir_kernels as tirk
from intrinsics.archs import SM_80, SM_90A
from schedules.choose import choose, for_products, ranked, ranking, rejected
from schedules.choose.menu import shortlist
from schedules.recipes import resolve
from scripts import fit_costs
from tir_kernels.programs import gallery


def knobs(shape, sm_count=132):
    return resolve(choose(tirk.Problem(shape=shape), SM_90A, sm_count)).knobs


@pytest.mark.parametrize("dtype", ["fp16", "e4m3", "int8", "int4"])
@pytest.mark.parametrize("size", [4096, 8192])
def test_a_large_square_gets_the_recipe_as_it_is(size, dtype):
    assert choose(tirk.Problem(shape=size, dtype=dtype), SM_90A, 132) == "wgmma"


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
    assert knobs(1024).overlap
    assert knobs(2048).overlap
    assert knobs((4, 8192, 8192)).overlap and not knobs((4, 5120, 8192)).overlap


def test_rows_that_straddle_cache_lines_are_fetched_less_often():
    assert knobs(1000).cluster != (1, 1)


def test_a_large_gated_layer_keeps_its_multicast_and_starts_early():
    chosen = resolve(for_products(tirk.Problem(shape=(4096, 14336, 4096)), 2, SM_90A, 132)).knobs
    assert chosen.cluster == (2, 1) and chosen.overlap


@pytest.mark.parametrize(
    ("n", "k", "overlapped"),
    [(4096, 1024, {"1x1", "2x1", "1x2"}), (4096, 4096, {"1x2"}), (12288, 4096, {"2x1", "1x2"})],
)
def test_a_deep_persistent_kernel_does_not_start_early_if_that_parts_its_readers(n, k, overlapped):
    losers = rejected(tirk.Problem(shape=(4096, n, k)), SM_90A, 132)
    some = [resolve(x.spec).knobs for x in losers if re.search("192x128x64.*cluster=", x.spec)]
    assert {"{}x{}".format(*x.cluster) for x in some if x.persist and x.overlap} == overlapped


@pytest.mark.parametrize("most", [1, 64])
def test_masked_results_get_no_stream_k_which_would_compute_them_all(most):
    shape = (4608, 4096, 16384)
    plain, causal = (
        [choice.spec for choice in ranked(program(shape), SM_90A, 132, most)]
        for program in (gallery.plain, gallery.causal)
    )
    assert any("stream_k" in spec for spec in plain)
    assert len(causal) > 1 and not any("stream_k" in spec for spec in causal)


@pytest.mark.lengthy
@pytest.mark.parametrize("tile", ["128x152", "256x168"])
def test_a_wide_tile_may_have_any_multiple_of_eight_columns(tile, backend):
    losers = rejected(tirk.Problem(shape=(1536, 1672, 2048)), SM_90A, 132)
    spec = next(choice.spec for choice in losers if f"tile={tile}x" in choice.spec)
    kernel = tirk.build(tirk.Problem(shape=(264, 312, 72)), spec, arch="sm_90a")
    assert not kernel.resources.spill_bytes
    tirk.check(kernel, backend=backend)


def test_a_result_whose_rows_are_odd_is_stored_from_swapped_tiles():
    assert knobs((4095, 4097, 4099)).swap


def test_only_a_deep_k_is_split():
    assert knobs((128, 128, 65536)).split > 1
    assert knobs((128, 128, 256)).split == 1


def test_the_choice_follows_the_gpu():
    assert knobs(1024, sm_count=16).tile > knobs(1024, sm_count=132).tile
    assert choose(tirk.Problem(shape=8192), SM_80, 108) == "mma"
    assert choose(tirk.Problem(shape=1024), SM_80, 108) == "mma:tile=128x128x64"
    assert choose(tirk.Problem(shape=1024), SM_90A) == "wgmma"


@pytest.mark.parametrize(
    ("n", "k", "layout"), [(4096, 4096, "nt"), (5000, 5000, "nn"), (136, 65536, "tn")]
)
def test_every_value_of_m_shares_sixteen_kernels(n, k, layout):
    heights = {*range(1, 100, 3), *range(100, 9000, 89)}
    problems = (tirk.Problem(shape=(m, n, k), layout=layout) for m in heights)
    assert 4 <= len({choose(problem, SM_90A, 132) for problem in problems}) <= 16


def test_a_single_row_may_be_as_long_as_an_array_can_be():
    assert knobs((1, 1, 2**30)).split > 1
    assert knobs((1, 2**27, 8)).split == 1


@pytest.mark.parametrize(
    ("flags", "knob", "reason"),
    [
        ({"shape": 4096}, "tile=64x64x128", "x the time, limited by"),
        ({"shape": 4096}, "split=2", "more than one wave"),
        ({"shape": (64, 64, 256)}, "split=2", "under 2 steps"),
        ({"shape": (16, 4096, 4096)}, "cluster=2x1", "each cluster would have no tile"),
        ({"shape": 4096, "dtype": "e4m3"}, "tile=128x256", "no registers for the promoted sums"),
        ({"shape": 4096, "dtype": "fp64"}, "tile=32x32", "x the time"),
    ],
)
def test_each_rejected_candidate_has_its_reason(flags, knob, reason):
    problem = tirk.Problem(**flags)
    first, *others = (choice.spec for choice in ranked(problem, SM_90A, 132))
    losers = rejected(problem, SM_90A, 132)
    assert [choice.spec for choice in losers[: len(others)]] == others
    assert first not in {choice.spec for choice in losers}
    assert any(knob in choice.spec and reason in choice.reason for choice in losers)


def test_a_faster_tile_that_the_shortlist_lacks_says_so():
    problems = (tirk.Problem(shape=(m, 5000, 5000)) for m in range(100, 2000, 50))
    nearest = [rejected(problem, SM_90A, 132)[0].reason for problem in problems]
    assert any("not among the 16 kernels" in reason for reason in nearest)


def test_the_shortlist_drops_what_is_missed_least():
    cycles = np.array([[9, 1, 1.01, 9], [9, 9, 1, 9], [2, 9, 9, 1]])
    assert shortlist(cycles, np.ones(3), most=4, kept=[0]) == [0, 1, 2, 3]
    assert shortlist(cycles, np.ones(3), most=3, kept=[0]) == [0, 2, 3]
    assert shortlist(cycles, np.ones(3), most=2, kept=[0]) == [0, 2]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("flags", "knob"),
    [
        ({"shape": (128, 2048, 16384)}, "through=cluster"),
        ({"shape": 1000, "layout": "nn"}, "swap=on"),
        ({"shape": 8192, "dtype": "tf32"}, "stream_k=on"),
        ({"shape": 8192, "dtype": "fp64", "layout": "nn"}, "specialize=on"),
        ({"shape": 8192, "dtype": "fp32"}, "repack=on"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_large_problems_get_is_right_on_a_ragged_one(flags, knob, backend):
    spec = choose(tirk.Problem(**flags), SM_90A, 132)
    assert knob in spec
    kernel = tirk.build(tirk.Problem(**flags | {"shape": (70, 132, 40)}), spec, arch="sm_90a")
    tirk.check(kernel, backend=backend)


@pytest.mark.parametrize(("dtype", "tile"), [("fp32", "tile=64x64"), ("fp64", "tile=32x32")])
def test_small_products_of_wide_types_get_small_tiles(dtype, tile):
    assert tile in choose(tirk.Problem(shape=512, dtype=dtype), SM_90A, 132)


@pytest.mark.lengthy
@pytest.mark.parametrize(("m", "rows"), [(35, 48), (65, 80), (96, 48)])
def test_a_thin_fp64_product_gets_a_tile_that_its_rows_fill(m, rows, backend):
    spec = choose(tirk.Problem(shape=(m, 3712, 4992), dtype="fp64"), SM_90A, 132)
    assert resolve(spec).knobs.tile[0] == rows
    kernel = tirk.build(tirk.Problem(shape=(m, 132, 136), dtype="fp64"), spec, arch="sm_90a")
    assert not kernel.resources.spill_bytes
    tirk.check(kernel, backend=backend)


def test_three_consumers_get_only_the_stages_that_fit_beside_a_wide_result():
    problem = tirk.Problem(shape=3072, out_dtype="fp32")
    spec = next(x.spec for x in ranked(problem, SM_90A, 132) if "tile=192x192" in x.spec)
    assert "cp.async.bulk.tensor.2d.global" in tirk.build(problem, spec, arch="sm_90a").ptx


def test_a_streamed_tile_with_wide_results_does_not_spill():
    spec = "wgmma:tile=128x192x64,stream_k=on"
    assert not tirk.build(tirk.Problem(out_dtype="fp32"), spec, arch="sm_90a").resources.spill_bytes


def test_a_function_of_fixed_sizes_is_fitted_like_its_problem():
    shape = (128, 8192, 8192)
    fitted = choose(tirk.Problem(shape=shape), SM_90A, 132)
    assert choose(gallery.plain(shape), SM_90A, 132) == fitted != "wgmma"
    assert ranked(gallery.plain(shape), SM_90A, 132)[-1].spec == "wgmma"


def test_the_stored_constants_rank_the_stored_timings_well():
    races = fit_costs.races()
    for model in (ranking.WGMMA, ranking.WIDE):
        own = [race for race in races if ranking.model_for(race.problem) is model]
        judged = fit_costs.Table(model, own).judged(ranking.constants()[model.name])
        for ratios in judged.values():
            assert geometric_mean(to_best for to_best, _ in ratios) > 0.95


def test_the_model_ranks_long_kernels_best_with_their_energy():
    races = [race for race in fit_costs.races() if str(race.problem.dtype) == "bf16"]
    long = fit_costs.Table(ranking.WGMMA, [race for race in races if race.baseline > 100])
    stored = ranking.constants()["wgmma"]
    free = stored | {name: 0 for name in stored if name.endswith("_energy")}
    to_best = [geometric_mean(x for x, _ in long.judged(c)["bf16"]) for c in (stored, free)]
    assert to_best[0] > 0.995 > to_best[1]


@pytest.mark.lengthy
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
