import json
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from schedules.recipes import LADDER, RECIPES
from tests.tir_kernels.samples import integers, product
from tir_kernels.cli import app
from tir_kernels.runtime import backends, driver

A, B = integers((8, 24)), integers((24, 16), seed=1)
MINE = textwrap.dedent(
    """\
    from tvm.script import tirx as T
    from schedules.recipes import resolve
    from tests.tir_kernels import samples

    print("loading")
    linear = samples.with_epilogue(samples.bias_relu)
    short = samples.by_hand("short sum")
    right = samples.by_hand

    @T.prim_func(s_tir=True)
    def double(X: T.Buffer((32,), "float32")):
        t = T.launch_thread("threadIdx.x", 32)
        X[t] = X[t] * 2  # à la carte

    @T.prim_func(s_tir=True)
    def triple(X: T.Buffer((32,), "float32")):
        for i in range(32):
            X[i] = X[i] * 3

    def mine(sch):
        print("scheduling")
        resolve("simt")(sch)

    def broken(sch):
        sch.no_such_primitive()
    """
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MINE, encoding="utf-8")
    np.save("a.npy", A)
    np.save("b.npy", B)
    return tmp_path


def tirk(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def run(backend):
    def run(flags, status=0):
        return json.loads(tirk(f"run --json --no-time --backend {backend} {flags}", status).stdout)

    return run


def test_the_simulator_says_so_and_gives_no_speed():
    output = tirk("run --backend sim --shape 64").stdout
    assert "simulated" in output
    assert "every element, exactly" in output
    assert "TFLOP" not in output


def test_json(run, backend):
    result = run("--dtype BFloat16 --shape 16X24X32 --layout tn --out-dtype f32 --schedule simt")
    assert (result["ok"], result["backend"]) == (True, backend)
    assert result["schedule"].startswith("simt")
    assert result["problem"] == "matmul 16x24x32 bf16 -> fp32, layout tn"


@pytest.mark.parametrize(
    ("flags", "saved"),
    [
        ("", lambda x: x),
        ("--layout tn", np.asfortranarray),
        ("", lambda x: x.astype(">f2")),
        ("--dtype fp16", lambda x: x.astype(np.int64)),
        ("--out-dtype fp32 --layout tn", lambda x: x.astype(ml_dtypes.bfloat16)),
    ],
    ids=["plain", "by columns", "big-endian", "rounded", "bfloat16"],
)
def test_matrices_from_files(run, flags, saved):
    np.save("a.npy", saved(A))
    np.save("b.npy", saved(B))
    assert run(f"--a a.npy --b b.npy --out result {flags}")["ok"]
    np.testing.assert_array_equal(np.load("result"), product(A, B))


def test_explain_lists_what_lost_and_why(run, monkeypatch):
    monkeypatch.setattr(backends, "sm_count", lambda *_: 132)
    result = run("--shape 16x64x64 --arch sm_90a --explain")
    reasons = {each["schedule"]: each["reason"] for each in result["rejected"]}
    assert result["schedule"] not in reasons
    paired = "wgmma:tile=128x128x64,stages=6,cluster=2x1,overlap=on"
    assert "would have no tile" in reasons[paired]
    assert "x the time" in reasons["wgmma"]


def test_explain_prints_the_nearest_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(backends, "sm_count", lambda *_: 132)
    lines = tirk("run --backend sim --shape 16x64x64 --arch sm_90a --explain").stdout.splitlines()
    assert sum("x the time" in line for line in lines) == 20
    assert any("more: a CTA of each cluster would have no tile" in line for line in lines)
    assert len(lines) < 50


def test_explain_says_why_a_simulated_run_weighs_nothing():
    assert "no SMs to fit" in tirk("run --backend sim --shape 8 --explain").stdout


def test_a_users_schedule_and_program(run):
    result = run("--program mine.py:linear --schedule mine.py:mine --shape 8x16x24")
    assert (result["schedule"], result["sizes"]) == (
        "mine",
        {"rows": 8, "outputs": 16, "depth": 24},
    )


@pytest.mark.parametrize(
    "saved",
    [
        MINE.replace("\n", "\r\n").encode("utf-8-sig"),
        MINE.encode("utf-16"),
        ("# coding: latin-1\n" + MINE.rstrip()).encode("latin-1"),
    ],
    ids=["Notepad", "PowerShell", "declared"],
)
def test_python_files_as_people_save_them(run, folder, saved):
    (folder / "mine.py").write_bytes(saved)
    assert run("--program mine.py:double")["ok"]


def test_a_handwritten_program_says_what_it_was_held_to(run):
    assert "against matmul 8x16x24" in run("--program mine.py:right")["checked"]["random data"]
    assert "no golden" in run("--program mine.py:double")["checked"]["random data"]
    for flags in ("--program mine.py:short", "--program mine.py:double --reference mine.py:triple"):
        result = run(flags, status=1)
        assert result["ok"] is False
        assert "are wrong" in result["error"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --shape 12x", "can't read the shape"),
        ("run --shape 100000", "10,000,000,000 elements"),
        ("run --dtype int3", "unknown element type"),
        ("run --op conv", "not supported"),
        ("run --shape 8192 --backend sim", "assembled, but nothing ran"),
        ("run --backend tpu", "auto, gpu, sim"),
        ("run --schedule fastest", "fastest"),
        ("run --schedule mma --explain", "drop --schedule"),
        ("run --schedule wgmma:stages=5 --arch sm_90a", "232,448"),
        ("run --schedule nowhere.py:f", "there is no file"),
        ("run --schedule mine.py", "write mine.py:NAME; it defines linear"),
        ("run --schedule mine.py:other", "mine.py has no 'other'"),
        ("run --schedule mine.py:linear", "not a function of a Schedule"),
        ("run --schedule mine.py:broken", "mine.py:25: AttributeError"),
        ("run --program mine.py:mine", "missing 1 required"),
        ("run --program mine.py:linear --dtype bf16", "drop --dtype"),
        ("run --program a.npy:f", "a.npy"),
        ("run --a a.npy", "go together"),
        ("run --a a.npy --b a.npy", "M x K and K x N"),
        ("run --a a.npy --b mine.py", "no .npy file"),
        ("run --a a.npy --b gone.npy", "No such file"),
        ("run --a a.npy --b cut.npy", "shorter than its header"),
        ("run --a a.npy --b objects.npy", "objects"),
        ("run --a a.npy --b wide.npy", "add --dtype"),
        ("run --a a.npy --b wide.npy --dtype fp16", "1000000.0 at row 0, column 0 is too large"),
        ("run --a a.npy --b b.npy --shape 8", "the files make"),
        ("run --a a.npy --b b.npy --out b.npy", "overwrite an input"),
        ("run --a a.npy --b b.npy --out no/c.npy", "there is no folder"),
        ("bench ladder --plot ladder.doc", ".png"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(line, message, folder):
    (folder / "cut.npy").write_bytes((folder / "b.npy").read_bytes()[:-10])
    np.save("objects.npy", B.astype(object))
    np.save("wide.npy", np.full(B.shape, 1e6))
    assert message in tirk(line, status=2).stderr


def test_without_a_gpu(monkeypatch):
    monkeypatch.setattr(driver, "why_no_gpu", lambda: "the card is unplugged")
    monkeypatch.delenv("TIRK_BACKEND", raising=False)
    assert "timing needs a GPU" in tirk("bench", status=2).stderr
    assert "unplugged" in json.loads(tirk("run --json --backend gpu", status=2).stdout)["error"]
    findings = {f["name"]: f for f in json.loads(tirk("doctor --json").stdout)["findings"]}
    assert [findings[name]["status"] for name in ("compiler", "gpu", "kernel")] == [
        "ok",
        "note",
        "ok",
    ]
    monkeypatch.setenv("TIRK_BACKEND", "gpu")
    assert "forbids the simulator" in tirk("doctor", status=1).stdout


def test_schedules():
    listed = json.loads(tirk("schedules --json").stdout)
    assert [recipe["name"] for recipe in listed] == list(RECIPES)
    text = tirk("schedules").stdout
    assert all(f"  {name} " in text for name in LADDER)
    assert "stages=" in text


def test_python_m_is_tirk(pytestconfig):
    command = [sys.executable, "-m", "tir_kernels", "--help"]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath).startswith(b"Usage: tirk")


def test_a_report_overwrites_no_other_kind_of_file(tmp_path):
    (tmp_path / "notes.py").write_text("kept")
    result = CliRunner().invoke(app, ["report", "-o", str(tmp_path / "notes.py")])
    assert (result.exit_code, (tmp_path / "notes.py").read_text()) == (2, "kept")


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith("tir-kernels 0.")
