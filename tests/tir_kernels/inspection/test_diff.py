import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from tvm.script import tirx as T

import tir_kernels as tirk
from tir_kernels.inspection.diff import compare
from tir_kernels.inspection.snapshot import Snapshot
from tir_kernels.inspection.subject import Subject


def snapshot(program, schedule=None):
    return Snapshot.of(Subject.of(tirk.build(program, schedule, arch="sm_90a"), sm_count=132))


def marks(first, second, blocks=1):
    @T.prim_func(s_tir=True)
    def kernel(X: T.Buffer((64,), "int32")):
        T.launch_thread("blockIdx.x", blocks)
        t = T.launch_thread("threadIdx.x", 32)
        X[t + first * 32] = t
        T.tvm_storage_sync("shared")
        X[t + second * 32] = t

    return kernel


def test_names_and_addresses_dont_count():
    build = snapshot(tirk.Problem(), "wgmma")
    sass = build.sass.replace("main_kernel", "other").replace(".L_x_", ".L_x_7")
    sass = re.sub(r"/\*([0-9a-f]{4})\*/", r"/*1\1*/", sass)
    comparison = compare(build, replace(build, sass=sass, kernels=["other"]))
    assert (comparison.verdict, comparison.diff, comparison.opcodes) == ("identical", "", {})


def test_the_same_instructions_in_another_order():
    comparison = compare(snapshot(marks(0, 1)), snapshot(marks(1, 0)))
    assert (comparison.verdict, comparison.opcodes) == ("reordered", {})
    assert "STG" in comparison.diff


def test_another_constant_or_another_grid_is_different():
    build = snapshot(marks(0, 1))
    assert (
        compare(build, replace(build, sass=build.sass.replace("+0x80", "+0x84"))).verdict
        == "different"
    )
    comparison = compare(build, snapshot(marks(0, 1, blocks=2)))
    assert (comparison.verdict, comparison.diff) == ("different", "")
    assert "right launches grid 2x1x1" in comparison.summary()


@pytest.mark.lengthy
def test_two_schedules(cli):
    assert "identical" in cli("diff", "wgmma", "default").stdout
    result = json.loads(cli("diff", "mma", "wgmma", "--json", status=1).stdout)
    assert result["verdict"] == "different"
    assert (
        result["opcodes"]["HGMMA.64x256x16.F32"][0] == result["opcodes"]["HMMA.16816.F32"][1] == 0
    )
    assert result["figures"]["shared_bytes"][0] == 3 * (128 + 256) * 64 * 2
    shown = cli("diff", "mma", "mma:swizzle=0", "--stage", "cuda", status=1).stdout
    assert re.search(r"(?m)^-.* swizzled = .* \^ ", shown)
    assert "@@" not in cli("diff", "mma", "mma:swizzle=0", "--brief", status=1).stdout


def test_a_saved_build_brings_its_problem(cli):
    cli("show", "--schedule", "mma", "--dtype", "bf16", "--shape", "512", "--save", "old.json")
    assert "identical" in cli("diff", "old.json", "mma").stdout
    assert (
        "HMMA.16816.F32.BF16" in cli("diff", "mma", "old.json", "--dtype", "fp16", status=1).stdout
    )
    Path("old.json").write_text(Path("old.json").read_text(), "utf-16", newline="\r\n")
    assert "identical" in cli("diff", "old.json", "old.json").stdout


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:1000], "can't read"),
        (lambda text: "[" * 100_000, "can't read"),
        (lambda text: "[]", "JSON of another kind"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "its version is 2"),
        (lambda text: text.replace('"sass":', '"lost":'), "'sass' is missing"),
        (lambda text: text.replace('"registers":', '"lost":'), "damaged"),
    ],
)
def test_a_damaged_build_is_refused(cli, spoil, message):
    Path("old.json").write_text(spoil(snapshot(marks(0, 1)).dumps()))
    assert message in cli("diff", "old.json", "old.json", status=2).stderr
