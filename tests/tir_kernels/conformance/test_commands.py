import json
from pathlib import Path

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


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("", "", 0, "against the form's reference"),
        ("[thread // 4, r * 4", "[thread // 4 ^ 1, r * 4", 1, "wrong result on random inputs"),
        ('"bfloat16"', '"float16"', 2, 'remove its attribute "tirk.probe"'),
    ],
)
def test_a_saved_probe_is_held_to_its_reference(tmp_path, backend, old, new, status, message):
    script = tirk("intrinsics", "show", "mma.sp", "m16n8k32", "bf16", "--part", "probe").stdout
    (tmp_path / "mine.py").write_text(script.replace(old, new))
    result = tirk("run", "--program", f"{tmp_path}/mine.py:probe", "--backend", backend)
    assert result.exit_code == status and message in result.output


def test_run_takes_a_hand_written_kernel_and_respells_an_old_one(tmp_path, backend):
    example = Path(__file__).parents[3] / "examples" / "handwritten_mma.py"
    result = tirk("run", "--program", f"{example}:fp16_m16n8k16", "--backend", backend)
    assert result.exit_code == 0 and "exactly" in result.stdout
    (tmp_path / "old.py").write_text(
        example.read_text().replace("ptx_legacy.mma", "ptx.mma.legacy")
    )
    result = tirk("run", "--program", f"{tmp_path}/old.py:fp16_m8n8k4")
    assert result.exit_code == 2 and "write T.ptx_legacy.mma" in result.stderr
