"""What shortens a kernel whose CTAs take one tile each."""

import re
from types import SimpleNamespace

import pytest

import schedules
import tir_kernels as tirk
from schedules.ir.pipelines import pipelines
from schedules.lowering.pipeline import stagger
from schedules.recipes import families, resolve
from tir_kernels import Problem


def built(knobs, **flags):
    return tirk.build(Problem(**flags), f"wgmma:persist=off,{knobs}", arch="sm_90a")


def body_of(kernel):
    return kernel.cuda.partition("__global__")[2].partition("\n}\n")[0]


@pytest.mark.parametrize(
    "knobs",
    [
        "tile=128x32x32,stages=2,cluster=1x1",
        "tile=192x32x32,stages=4,cluster=1x2",
        "tile=128x32x32,stages=3,in_flight=0,split=2,through=cluster",
    ],
)
def test_staggered_warpgroups_are_right_with_few_steps_and_with_many(knobs, backend):
    kernel = built(f"{knobs},stagger=on")
    assert "bar.arrive" in kernel.ptx
    for k in (8, 64, 328):
        tirk.check(kernel, (200, 72, k), backend=backend)


def test_holding_back_one_more_step_would_deadlock(monkeypatch):
    def with_a_stage_more(launch):
        return [SimpleNamespace(loop=x.loop, stages=4, in_flight=1) for x in pipelines(launch)]

    monkeypatch.setattr(stagger, "pipelines", with_a_stage_more)
    kernel = built("tile=128x40x32,stages=3,cluster=1x1,stagger=on")
    with pytest.raises(tirk.KernelFault, match="deadlock"):
        tirk.check(kernel, (128, 40, 320), backend="sim")


def test_a_lone_warpgroup_has_nobody_to_wait_for():
    knobs = "tile=64x64x64,cluster=1x1"
    assert built(f"{knobs},stagger=on").ptx == built(knobs).ptx


@pytest.mark.parametrize(
    ("spec", "verb", "cure"),
    [
        ("wgmma:tile=128x64x64", "stagger", "leave out persist"),
        ("tma:tile=128x64x64", "stagger", "specialize_warps"),
        ("wgmma:tile=64x64x64,copy=cp.async,cluster=1x1", "evict_first", 'copy="tma"'),
    ],
)
def test_where_it_cannot_apply_a_knob_gives_way_and_a_verb_is_refused(spec, verb, cure):
    plain, asked = (tirk.build(Problem(), x, arch="sm_90a") for x in (spec, f"{spec},{verb}=on"))
    assert asked.ptx == plain.ptx

    def schedule(sch):
        mm = schedules.find_matmul(sch)
        knobs = resolve(spec).knobs_for(mm)
        families.wgmma(mm, knobs)
        getattr(schedules, verb)(mm)

    with pytest.raises(tirk.ScheduleError, match=cure):
        tirk.build(Problem(), schedule, arch="sm_90a")


@pytest.mark.parametrize(
    ("cluster", "conditions"),
    [("1x1", {"A": "N <= 32", "B": "M <= 64"}), ("2x1", {"A": "N <= 32", "B": "M <= 128"})],
)
def test_an_operand_is_evicted_first_only_if_one_cluster_reads_it(cluster, conditions, backend):
    kernel = built(f"tile=64x32x64,cluster={cluster},evict_first=on")
    loads = re.findall(r"_evict\(.*?&(\w)_map[^;]*, ([^,;]*)\);", body_of(kernel))
    assert dict(loads) == conditions
    tirk.check(kernel, (40, 72, 136), backend=backend)


@pytest.mark.parametrize(
    "knobs",
    [
        "tile=64x40x32,cluster=2x1",
        "tile=64x40x32,cluster=4x2,swap=on,by_warpgroup=on",
        "tile=64x40x32,cluster=2x2,specialize=off,stages=3",
    ],
)
def test_ctas_take_turns_to_fetch_a_tile_that_they_cannot_divide(knobs, backend):
    kernel = built(knobs)
    assert "== cluster_rank()" in kernel.cuda
    tirk.check(kernel, (136, 200, 296), backend=backend)


@pytest.mark.parametrize("knobs", ["tile=64x56x64", "tile=128x48x64,swap=on,by_warpgroup=on"])
def test_a_narrow_tile_is_stored_in_one_piece(knobs, backend):
    kernel = built(f"{knobs},cluster=1x1")
    assert kernel.ptx.count("cp.async.bulk.tensor.2d.global") == 1
    tirk.check(kernel, (136, 152, 72), backend=backend)


@pytest.mark.parametrize("knobs", ["tile=128x48x64,stages=10", "tile=128x80x64,stages=8"])
def test_where_stages_leave_no_room_for_wide_pieces_narrow_ones_serve(knobs, backend):
    tirk.check(built(f"{knobs},store=tma"), (136, 152, 72), backend=backend)


@pytest.mark.parametrize("knobs", ["cluster=1x1", "cluster=1x2", "split=2,through=cluster"])
def test_other_warps_find_the_tile_while_the_first_sets_up(knobs, backend):
    kernel = built(f"tile=64x16x32,raster=3,overlap=on,{knobs}")
    prologue = body_of(kernel).partition("grid_wait")[0]
    assert re.search(r"mbarrier_init_fence\(\);\s*}\s*} else {\s*locate_tile", prologue)
    assert prologue.count("block_sync") + prologue.count("cluster_wait") == 1
    for m in (64, 192, 320):  # a short band, a whole one, and both
        tirk.check(kernel, (m, 56, 72), backend=backend)
