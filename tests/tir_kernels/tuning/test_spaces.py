import itertools
import threading

import numpy as np
import pytest

import tir_kernels as tirk
from intrinsics.archs import SM_80, SM_90A
from schedules import choose
from tests.tir_kernels import samples
from tir_kernels.tuning.durations import seconds_in
from tir_kernels.tuning.search import expected_cost
from tir_kernels.tuning.spaces import space_of
from tir_kernels.tuning.tune import tune

PROBLEM = tirk.Problem()
LOCK = threading.Lock()


def mine(sch, stages=2):
    pass


def names(space, schedule=None):
    return [c.schedule for c in space_of(PROBLEM, SM_90A, None, space, schedule).candidates]


def test_each_way_to_give_a_space():
    tiles = {"tile": [(64, 64, 64), "64X64x64", [64, 128, 64]], "stages": np.array([3])}
    assert names(tiles) == ["wgmma", *(f"wgmma:tile=64x{n}x64,stages=3" for n in (64, 128))]
    assert names({"stages": [None, 2]}, "mma:raster=4")[1:] == [
        "mma:raster=4",
        "mma:stages=2,raster=4",
    ]
    assert names({"stages": range(2, 4)}, mine) == ["wgmma", "mine(stages=2)", "mine(stages=3)"]
    assert names(mine) == names(None, mine) == ["wgmma", "mine()"]
    mixed = ["simt", lambda sch: 0, lambda sch: 1, ("mma", {"stages": 2}), {"persist": False}]
    assert names(mixed)[1:] == [
        *("simt", "<lambda>()", "<lambda>#2()", "mma:stages=2", "wgmma:persist=off")
    ]


def test_the_usual_space_starts_from_the_ranking_of_choose():
    problem = tirk.Problem(shape=(64, 512, 16384))
    space = space_of(problem, SM_90A, 132, None, None)
    ranking = [
        str(tirk.schedules.recipes.resolve(c.spec)) for c in choose.ranked(problem, SM_90A, 132)
    ]
    order = sorted(space.candidates, key=lambda c: expected_cost(c.point, space.leads))
    assert space.default.schedule == order[0].schedule == ranking[0]
    assert set(ranking[:8]) < {candidate.schedule for candidate in order}
    assert len({candidate.point["split"] for candidate in order}) > 2


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("fp16", (167, 3184, 7744)), ("fp32", (640, 896, 3328)), ("fp64", (2, 9728, 10752))],
)
def test_the_usual_space_only_sums_along_k_as_one_of_its_leads_does(dtype, shape):
    """These leads differ in so many knobs that their product is past the limit of a space."""
    space = space_of(tirk.Problem(shape=shape, dtype=dtype), SM_90A, 132, None, None)

    def ways(points):
        return {(p["split"] == "1", p["through"], p["stream_k"]) for p in points}

    of_leads = ways(point for point, _ in space.leads)
    assert len(of_leads) > 1
    assert ways(candidate.point for candidate in space.candidates) == of_leads


@pytest.mark.parametrize(
    ("dtype", "arch", "family", "depth"),
    [
        ("int4", SM_90A, "wgmma", "128"),
        ("fp16", SM_80, "mma", "64"),
        ("fp32", SM_90A, "simt", "32"),
    ],
)
def test_the_usual_space_follows_the_type_and_the_gpu(dtype, arch, family, depth):
    space = space_of(tirk.Problem(dtype=dtype), arch, None, None, None)
    assert {candidate.point["schedule"] for candidate in space.candidates} == {family}
    assert max(int(c.point["tile"].split("x")[2]) for c in space.candidates) == int(depth)


def test_the_usual_space_keeps_what_the_default_is_fast_by():
    for problem in (tirk.Problem(dtype="fp32"), tirk.Problem("tropical", shape=64)):
        candidates = space_of(problem, SM_90A, 132, None, None).candidates
        assert {candidate.knobs["copy"] for candidate in candidates[1:]} == {"cp.async"}
    assert len({candidate.point["share"] for candidate in candidates}) > 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"space": {"stagse": [2]}}, ValueError, "did you mean 'stages'"),
        ({"space": {"stages": ["many"]}}, ValueError, "write a whole number"),
        ({"space": {"stages": []}}, ValueError, "between 1 and 500 values"),
        ({"space": {"stages": itertools.count()}}, ValueError, "between 1 and 500 values"),
        ({"space": dict.fromkeys(("stages", "raster"), range(400))}, ValueError, "160,000 cand"),
        ({"space": []}, ValueError, "has 0 candidates"),
        ({"space": 60}, TypeError, "a space is a dict"),
        ({"space": [3]}, TypeError, "a schedule is a recipe's name"),
        ({"space": {"tile": [1]}, "schedule": mine}, TypeError, r"can't call mine\(sch, tile"),
        ({"space": lambda sch: LOCK}, TypeError, "make that object inside the function"),
        ({"budget": "soon"}, ValueError, "such as 60s"),
        ({"budget": -1}, ValueError, "a time above 0"),
        ({"jobs": 0}, ValueError, "at least 1"),
        ({"program": "wgmma"}, TypeError, "tune takes a Problem"),
        ({"program": samples.by_hand()}, ValueError, "no golden"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        tune(**{"program": PROBLEM, "backend": "sim"} | arguments)
    assert not list(tmp_path.iterdir())


def test_times_as_people_type_them():
    spellings = (90, np.int64(90), "90", " 90 S", "1.5m", "1 min 30 sec", "1m30s", "0.025h")
    assert {seconds_in("budget", text) for text in spellings} == {90}
    with pytest.raises(ValueError, match="budget is '90ms'"):
        seconds_in("budget", "90ms")
