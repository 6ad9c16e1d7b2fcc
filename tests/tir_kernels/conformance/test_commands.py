import json

import pytest
from typer.testing import CliRunner

from tir_kernels.cli import app
from tir_kernels.conformance.check import Checker, Verdict

FP16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"


def tirk(*arguments):
    return CliRunner().invoke(app, list(arguments))


def test_list():
    listed = json.loads(tirk("intrinsics", "list", "--arch", "sm_80", "--json").stdout)
    assert len(listed) == 115
    assert (FP16, "reg") in {(form["opcode"], form["a_source"]) for form in listed}
    assert tirk("intrinsics", "list", "m8n8k128", "xor").stdout.split()[1:] == [
        "reg",
        "sm_75+",
        "emulated",
    ]


def test_show_draws_the_layouts_and_prints_the_probe_and_its_sass():
    shown = tirk("intrinsics", "show", FP16).stdout
    assert "m=9 T4:a1 T5:a1 T6:a1 T7:a1 T4:a3" in " ".join(shown.split())
    assert "def probe(" in shown and "HMMA.16816.F32" in shown


def test_show_prints_a_probe_alone_ready_to_save():
    result = tirk("intrinsics", "show", "wgmma.sp", "--part", "probe")
    assert result.stdout.startswith("from tvm") and "first of 1056" in result.stderr


def test_check(backend):
    result = tirk("intrinsics", "check", "m8n8k128", "--backend", backend, "--jobs", "1", "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["checked"], summary["failed"]) == (0, 2, 0)


def test_check_exits_with_1_and_names_what_failed(monkeypatch):
    monkeypatch.setattr(Checker, "check_all", lambda _, forms, *__: [Verdict(forms[0], ["why"])])
    result = tirk("intrinsics", "check", FP16, "--backend", "sim")
    assert result.exit_code == 1 and result.stdout.startswith("FAILED why\n0 of 1 forms pass")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "m16n8k17"], "no form matches"),
        (["list", "--arch", "sm_12"], "unknown architecture"),
        (["show"], "say which form"),
        (["check", "wgmma", "--arch", "sm_80"], "try sm_90a"),
        (["check", FP16, "--backend", "tpu"], "auto, gpu, sim"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    result = tirk("intrinsics", *arguments)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.gpu
def test_bench_times_each_matching_form():
    timings = json.loads(tirk("bench", "intrinsics", "m64n64k16", "bf16", "--json").stdout)[
        "timings"
    ]
    assert [row["a_source"] for row in timings] == ["smem", "reg"]
    assert all(row["latency_cycles"] > 0 for row in timings)
