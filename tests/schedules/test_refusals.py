"""What can't be scheduled is refused before compiling, with the statement or the numbers."""

import os
import subprocess
import sys

import pytest
import tvm
from tvm import tirx
from tvm.script import tirx as T

import tir_kernels as tirk
from schedules import ir, marks
from tests.schedules import programs
from tests.schedules.small import scheduled, small
from tir_kernels import schedules
from tir_kernels.codegen import binary

PROBLEM = tirk.Problem(shape=256)


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setattr(binary, "compile_cuda", lambda *_: pytest.fail("it reached the compiler"))


def refused(schedule, *words, program=PROBLEM, arch="sm_90a"):
    with pytest.raises(tirk.ScheduleError) as error:
        tirk.build(program, schedule, arch=arch)
    assert [word for word in words if word not in str(error.value)] == [], error.value


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("wgmma:tile=128x256x64,stages=5", ["245,760", "232,448"]),
        ("wgmma:tile=256x256x64,stages=2", ["256 registers", "232 are allowed"]),
        ("wgmma:tile=192x256x64,stages=2,store=deferred", ["192 registers", "160 are allowed"]),
        ("wgmma:tile=192x256x64,stages=3", ["154 registers", "starts with 128"]),
        ("wgmma:tile=96x256x64", ["along M", "96", "64"]),
        ("wgmma:tile=128x256x24", ["along K", "24", "16"]),
        ("wgmma:tile=128x256x64,consumers=3", ["256", "3 workers"]),
        ("wgmma:tile=512x64x16,consumers=8", ["1,152", "1,024"]),
        ("wgmma:cluster=4x4", ["16 blocks", "8"]),
        ("wgmma:stages=1", ["1 stages", "at least 2"]),
        ("wgmma:stages=0", ["stages is 0"]),
        ("wgmma:raster=0", ["raster is 0"]),
        ("wgmma:swizzle=0", ["swizzle"]),
        ("wgmma:swizzle=16", ["16", "128"]),
        ("wgmma:copy=cp.async,specialize=off", ["TMA", "cp.async"]),
        ("wgmma:persist=off,store=deferred", ["persist"]),
        ("mma:tile=32x32x32,form=mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", ["float16"]),
        ("mma:form=m16n8k16", ["no form has the opcode"]),
        ("simt:threads=64x32", ["2,048", "1,024"]),
        ("simt:tile=128x128x4,copy=cp.async", ["16 bytes", "8 elements"]),
        ("simt:tile=99999x128x8", ["99999", "1024"]),
    ],
)
def test_illegal_knobs(schedule, words):
    refused(schedule, *words)


@pytest.mark.parametrize(
    ("schedule", "arch", "words"),
    [
        ("wgmma", "sm_80", ["sm_80 lacks", "wgmma_m64n256k16", "mma schedule"]),
        ("wgmma", "sm_100a", ["sm_100a lacks", "wgmma_m64n256k16"]),
        ("mma:stages=4", "sm_89", ["131,072", "101,376"]),
        ("mma", "sm_75", ["mma_m16n8k16", "simt schedule"]),
    ],
)
def test_what_the_gpu_lacks(schedule, arch, words):
    refused(schedule, *words, arch=arch)


def test_a_block_too_shallow_for_its_instruction():
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, block=(16, 8, 8))
        schedules.stage(mm)
        schedules.tensorize(mm, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")

    refused(schedule, "along K", "extent is 8", "instruction's is 16")


@pytest.mark.parametrize(
    ("verbs", "words"),
    [
        ([], ["call tile first"]),
        (["stage"], ["call tile first"]),
        (["tile"], ["call stage"]),
        (["tile", "tile"], ["already"]),
        (["tile", "mma"], ["stage first"]),
        (["tile", "pipeline"], ["call stage first"]),
        (["tile", "stage", "mma", "pipeline"], ["only wgmma"]),
        (["tile", "stage", "store"], ["tensorize"]),
        (["tile", "stage", "mma", "split epilogue"], ["C[", "neither split nor fused"]),
        (["tile", "stage", "mma", "split copy"], ["A_tile[", "not a plain copy"]),
    ],
)
def test_verbs_out_of_place(verbs, words):
    apply = {
        "tile": lambda mm: schedules.tile(mm, (32, 32, 32), (2, 2)),
        "stage": lambda mm: schedules.stage(mm, "cp.async"),
        "mma": lambda mm: schedules.tensorize(mm, "mma"),
        "pipeline": lambda mm: schedules.pipeline(mm, 3, in_flight=1),
        "store": schedules.store,
        "split epilogue": lambda mm: mm.sch.split(mm.sch.get_loops(mm.epilogue)[-1], [None, 4]),
        "split copy": lambda mm: mm.sch.split(mm.sch.get_loops(mm.copies[0])[-1], [None, 4]),
    }

    def schedule(sch):
        mm = schedules.find_matmul(sch)
        for verb in verbs:
            apply[verb](mm)

    refused(schedule, *words)


SOURCE = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((64, 64), "float16"), B: T.Buffer((64, 64), "float16"),
         C: T.Buffer((64, 64), "float32"), log: T.Buffer((64, 64), "float32")):
    S = T.sblock_alloc_buffer((64, 64), "float32")
    for i, j, k in T.grid(64, 64, 64):
        with T.sblock("S"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                S[vi, vj] = T.float32(0)
            S[vi, vj] = S[vi, vj] + A[vi, vk].astype("float32") * B[vj, vk].astype("float32")
            # in the block
        # in the loop
    for i, j in T.grid(64, 64):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = S[vi, vj]
    # at the end
"""
LAST = """for i, j in T.grid(64, 64):
        with T.sblock("last"):
            vi, vj = T.axis.remap("SS", [i, j])
            """


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("# in the block", "log[vi, vj] = T.float32(7)", ["log[vi, vj] = T.float32(7.0)"]),
        ("# in the loop", "log[i, j] = T.float32(7)", ["log[i, j] = T.float32(7.0)"]),
        ("# at the end", "log[0, 0] = T.float32(7)", ["log[0, 0]"]),
        ("# at the end", LAST + "A[vi, vj] = T.float16(1)", ["A[vi, vj] =", "overwrites"]),
        (
            "C[vi, vj] = S[vi, vj]",
            "C[vi, vj] = S[vi, vj] - S[vi, 0]",
            ["S_local[ax0, 0]", "other threads"],
        ),
        ("C[vi, vj] = S[vi, vj]", "C[vi, vj] = S[vi, vj] + S[vj, vi]", ["S[vj, vi]"]),
        ("C[vi, vj] = S[vi, vj]", "C[vi, vj] = S[vi, vj] + C[vj, vi]", ["C[vj, vi]", "overwrite"]),
        ("C[vi, vj] = S[vi, vj]", "C[vi, vj] = log[vi, vj]", ["doesn't use"]),
        ("S[vi, vj] + A", "S[vi, vj] + 1 + A", ["[vi, vj] + T.float32(1.0)", "doesn't compute"]),
        ('A[vi, vk].astype("float32") *', 'T.exp(A[vi, vk].astype("float32")) +', ["T.exp"]),
        ('.astype("float32") * B[vj, vk].astype("float32")', " * B[vj, vk]", ["cast both"]),
    ],
)
def test_a_statement_that_cant_be_kept_is_named(old, new, words):
    assert old in SOURCE
    program = tvm.script.from_source(SOURCE.replace(old, new), {"T": T})
    refused(small("wgmma"), *words, program=program)


@pytest.mark.parametrize("rung", ["mma", "tma", "wgmma"])
@pytest.mark.parametrize("kind", ["store", "call"])
def test_a_stray_statement_in_the_scheduled_k_loop(rung, kind):
    func = scheduled(programs.bias_relu(), small(rung)).mod["main"]
    bias = func.params[2]
    stray, name = {
        "store": (ir.assign(bias[0], bias[0] + tirx.const(1, "float16")), "bias[0] = bias[0]"),
        "call": (tirx.call_extern("int32", "count_step"), "count_step"),
    }[kind]
    body = ir.rewrite_annotated(func.body, marks.STAGES, lambda k: ir.with_body(k, k.body, stray))
    refused(None, name, program=func.with_body(body))


def test_a_loop_over_part_of_its_axis():
    square = T.Buffer((32, 32), "float32")

    @T.prim_func(s_tir=True)
    def half(A: square, B: square, C: square):
        for i, j, k in T.grid(32, 32, 16):
            with T.sblock("dot"):
                vi, vj = T.axis.remap("SS", [i, j])
                vk = T.axis.reduce(32, k)
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] += A[vi, vk] * B[vj, vk]

    refused("simt", "only part of its axis", program=half)


def test_a_verb_given_the_schedule_says_what_it_takes():
    with pytest.raises(TypeError, match=r"tile takes what find_matmul\(sch\) gives"):
        tirk.build(tirk.Problem(), lambda sch: schedules.tile(sch, (64, 64, 32)))


def test_a_refusal_inside_a_rewrite_leaves_the_heap_whole():
    """glibc overwrites freed memory here, so a use after free crashes the process."""
    script = """
import tir_kernels as tirk
from tir_kernels import schedules

def schedule(sch):
    mm = schedules.find_matmul(sch)
    schedules.repack(mm)
    schedules.tile(mm, (64, 64, 32))
    schedules.stage(mm)
    sch.bind(sch.get_loops(sch.get_sblock("B_global_local"))[2], "vthread.x")

for _ in range(3):
    try:
        tirk.build(tirk.Problem(dtype="int8", layout="nn"), schedule, arch="sm_90a")
    except tirk.ScheduleError as error:
        print(error)
"""
    strict = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | strict, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("vthread.x")) == (0, 3), done.stderr
