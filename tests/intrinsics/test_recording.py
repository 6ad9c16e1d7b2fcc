"""The model against what a real GPU left in its registers."""

import json
import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import intrinsics
from intrinsics.mma.fragments import Layout
from intrinsics.mma.search import search
from intrinsics.model import arithmetic
from intrinsics.model.execution import execute
from tir_kernels.conformance.recording import Recording, digest
from tir_kernels.golden.form_cases import Case, cases, covering_sample

PATH = Path(__file__).with_name("hopper.json.xz")
RECORDED = json.loads(lzma.decompress(PATH.read_bytes()))["digests"]


def agrees(case):
    return digest(case.expected()) == RECORDED[case.name]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "form", intrinsics.forms("sm_90a"), ids=lambda form: f"{form.opcode}-{form.a_source}"
)
def test_reference_and_layouts_give_the_recorded_registers(form):
    assert [case.name for case in cases(form, raw=True) if not agrees(case)] == []


def test_the_simulators_step_gives_the_recorded_registers():
    for form in covering_sample():
        for case in cases(form, raw=True):
            d = execute(case.probe.instruction, *case.operands(), case.probe.accumulate)
            assert digest(d) == RECORDED[case.name], case.name


class SwappedLanes(Layout):
    def owner(self, row, column, matrix=0):
        thread, element = super().owner(row, column, matrix)
        return thread ^ np.isin(thread, (4, 5)), element


@pytest.mark.parametrize(
    "name", ["a_layout", "b_layout", "c_layout", "d_layout", "metadata_layout"]
)
@pytest.mark.parametrize("pattern", ["mma.sp m16n8k32 bf16", "mma.sp m16n8k64 s4"])
def test_swapping_two_lanes_is_noticed(pattern, name):
    form = replace(search(pattern)[0])
    vars(form)[name] = SwappedLanes(**vars(getattr(form, name)))
    assert not agrees(Case(form, raw=True))


@pytest.mark.parametrize(
    ("pattern", "rule", "change"),
    [
        ("m16n8k16 bf16", "WIDE_SUM", {"aligned_bits": 24}),
        ("m16n8k16 bf16", "WIDE_SUM", {"aligned_bits": 26}),
        ("m16n8k8 tf32", "WIDE_SUM", {"result_bits": 22}),
        ("m64n8k32 f32.e4m3.e4m3", "FP8_SUM", {"aligned_bits": 14}),
        ("m64n8k32 f32.e4m3.e4m3", "FP8_SUM", {"result_bits": 23}),
    ],
)
def test_changing_a_rounding_rule_is_noticed(monkeypatch, pattern, rule, change):
    monkeypatch.setattr(arithmetic, rule, replace(getattr(arithmetic, rule), **change))
    assert not agrees(Case(search(pattern)[0], raw=True))


def test_rounding_the_fp64_product_is_noticed(monkeypatch):
    monkeypatch.setattr(arithmetic, "fma", lambda a, b, c: a * b + c)
    assert not agrees(Case(search("m8n8k4 f64")[0], raw=True))


def test_a_recording_in_another_format_is_refused(tmp_path):
    (tmp_path / "new.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match="format 3"):
        Recording.load(tmp_path / "new.json")
