"""Each finding, on a kernel that has it and on the same kernel cured."""

import itertools
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import intrinsics
import tir_kernels as tirk
from intrinsics import archs
from tests.tir_kernels import samples
from tests.tir_kernels.inspection import slow
from tir_kernels.codegen import nvrtc, toolchain
from tir_kernels.inspection import findings, occupancy, traffic
from tir_kernels.inspection.subject import Subject


def review(program, schedule=None, arch="sm_90a"):
    return findings.review(Subject.of(tirk.build(program, schedule, arch=arch), sm_count=132))


def found(*arguments, **options):
    """By kind, the first of each."""
    return {each.kind: each for each in reversed(review(*arguments, **options).findings)}


@pytest.mark.parametrize("schedule", ["mma", "wgmma"])
def test_the_best_recipes_have_no_finding(schedule):
    reviewed = review(tirk.Problem(), schedule)
    assert (reviewed.findings, reviewed.unchecked) == ([], [])


@pytest.mark.lengthy
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_fp64_fragments_are_loaded_without_bank_conflicts(layout):
    assert "bank conflicts" not in found(tirk.Problem(dtype="fp64", layout=layout))


def test_spills():
    assert list(found(slow.crowded)) == ["spills"]


def test_an_array_in_local_memory():
    assert "256 bytes of stack" in found(slow.indexed)["local memory"].what


def test_setmaxnreg_ignored_and_its_cure():
    finding = found(slow.reshares(least_blocks=0))["setmaxnreg ignored"]
    assert "C7508" in finding.what
    assert "tirx.launch_bounds_min_blocks_per_sm" in finding.cure
    assert not found(slow.reshares(least_blocks=2))


def test_serialised_wgmma_is_reported_on_a_cache_hit_too(empty_cache, monkeypatch):
    program = slow.wgmmas(calls=True)
    nvrtc.compiler()
    compiled = found(program)["wgmma serialised"]
    assert "C7510" in compiled.what
    assert "printf" in compiled.cure
    monkeypatch.setattr(nvrtc, "_run", None)
    assert found(program)["wgmma serialised"] == compiled


def test_a_write_to_the_sums_of_a_running_wgmma():
    assert set(found(slow.wgmmas(writes=True))) == {"wgmma serialised", "wgmma wait added"}
    assert not found(slow.wgmmas())


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("form", "arch", "emulated"),
    [
        ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_90a", True),
        ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_89", False),
        ("m16n8k64.row.col.s32.s4.s4.s32", "sm_90a", True),
        ("m16n8k64.row.col.s32.s4.s4.s32", "sm_80", False),
        ("m16n8k256.row.col.s32.b1.b1.s32.xor.popc", "sm_90a", True),
        ("m16n8k256.row.col.s32.b1.b1.s32.xor.popc", "sm_80", False),
        ("m16n8k256.row.col.s32.b1.b1.s32.and.popc", "sm_90a", False),
        ("m8n8k4.row.col.f32.f16.f16.f32", "sm_90a", True),
        ("m8n8k4.row.col.f32.f16.f16.f32", "sm_75", False),
        ("m8n8k4.row.col.f64.f64.f64.f64", "sm_90a", False),
    ],
)
def test_an_instruction_that_this_gpu_emulates(form, arch, emulated):
    kinds = found(intrinsics.lookup(f"mma.sync.aligned.{form}").probe(), arch=arch)
    assert ("emulated instruction" in kinds) == emulated
    assert "no tensor cores" not in kinds


@pytest.mark.lengthy
def test_no_tensor_cores_where_they_were_meant():
    small = "simt:tile=32x32x8,threads=8x4"
    assert "--schedule wgmma" in found(tirk.Problem(), small)["no tensor cores"].cure
    assert "no tensor cores" in found(samples.with_epilogue(samples.bias_relu), small)
    assert "no tensor cores" in found(samples.by_hand())
    assert "removed it" in found(slow.unreachable)["no tensor cores"].cause
    assert "no tensor cores" not in found(tirk.Problem(dtype="fp32"), small)


def test_bank_conflicts_tell_an_unswizzled_recipe():
    conflicts = review(tirk.Problem(), "mma:swizzle=0").findings
    assert [(each.kind, each.what.split()[2]) for each in conflicts] == [
        ("bank conflicts", "A_tile"),
        ("bank conflicts", "B_tile"),
    ]
    assert all("(8.0x)" in each.what and "ldmatrix" in each.statement for each in conflicts)


def test_bank_conflicts_by_hand():
    finding = found(slow.transpose(swizzled=False))["bank conflicts"]
    assert "loads of tile take 1,024 wavefronts where 32 would do" in finding.what
    assert not found(slow.transpose(swizzled=True))


def test_uncoalesced_loads():
    (finding,) = review(slow.strided).findings
    assert "loads of X take 1,024 sectors where 128 would do" in finding.what


@pytest.mark.parametrize(
    ("size", "stride", "wavefronts", "sectors"),
    [
        (4, 4, (1, 1), (4, 4)),
        (4, 0, (1, 1), (1, 1)),
        (2, 2, (1, 1), (2, 2)),
        (4, 8, (2, 1), (8, 4)),
        (4, 132, (1, 1), (32, 4)),
        (8, 8, (2, 2), (8, 8)),
        (16, 16, (4, 4), (16, 16)),
        (16, 64, (16, 4), (32, 16)),
        (16, 144, (4, 4), (32, 16)),
    ],
)
def test_the_counts_of_one_warps_access(size, stride, wavefronts, sectors):
    lanes = np.arange(32)
    access = SimpleNamespace(starts=lanes * stride, size=size, threads=lanes)
    assert traffic.wavefronts(access, lanes * 0) == wavefronts
    assert traffic.sectors(access, lanes * 0) == sectors


def test_low_occupancy():
    finding = found(tirk.Problem(), "mma:tile=32x64x128,warps=1x2,stages=5")["low occupancy"]
    assert "holds 2 warps" in finding.what
    assert "for lack of shared memory" in finding.cause


@pytest.mark.parametrize("schedule", ["wgmma", "tma"])
def test_wave_fit_counts_tiles_even_if_blocks_are_persistent(schedule):
    tile = f"{schedule}:tile=128x256x64"
    spills_over, fits = tirk.Problem(shape=(1536, 3072, 64)), tirk.Problem(shape=(1536, 2816, 64))
    assert found(spills_over, tile)["wave fit"].what == "144 tiles keep 132 SMs 55% busy"
    assert not found(fits, tile)


def test_wave_fit_knows_that_stream_k_shares_the_last_wave():
    reviewed = review(tirk.Problem(shape=(1536, 3072, 512)), "wgmma:tile=128x256x64,stream_k=on")
    assert reviewed.fits[0].filling == "132 runs of steps keep 132 SMs 100% busy"
    assert "wave fit" not in {finding.kind for finding in reviewed.findings}


def test_what_the_simulator_cant_run_is_said_to_be_unchecked():
    (note,) = review(slow.wgmmas(calls=True)).unchecked
    assert note.startswith("bank conflicts and coalescing")


def test_blocks_per_sm_agree_with_nvidias_calculator(tmp_path):
    (tmp_path / "occupancy.cpp").write_text(
        """#include <cuda_occupancy.h>
        #include <iostream>
        int main() {
          cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state;
          gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.warpSize = 32; gpu.numSms = 1;
          gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.sharedMemPerBlock = 49152;
          kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
          size_t capability, threads, &bytes = kernel.maxDynamicSharedSizeBytes;
          while (std::cin >> capability >> gpu.sharedMemPerBlockOptin
                 >> gpu.sharedMemPerMultiprocessor >> gpu.maxThreadsPerMultiprocessor
                 >> threads >> kernel.numRegs >> bytes) {
            gpu.computeMajor = capability / 10; gpu.computeMinor = capability % 10;
            gpu.reservedSharedMemPerBlock = capability < 80 ? 0 : 1024;
            cudaOccResult fit;
            cudaOccMaxActiveBlocksPerMultiprocessor(&fit, &gpu, &kernel, &state, threads, bytes);
            std::cout << fit.activeBlocksPerMultiprocessor << " ";
          }
        }"""
    )
    compiler = toolchain.tool("g++") or pytest.skip("there is no g++")
    includes = [f"-I{folder}" for folder in toolchain.include_dirs()]
    subprocess.run([compiler, *includes, "occupancy.cpp"], cwd=tmp_path, check=True)
    cases = list(
        itertools.product(archs.ALL, (32, 48, 96, 384), (16, 41, 100, 168), (0, 6436, 33000, 65536))
    )
    lines = (
        f"{a.capability} {a.shared_bytes} {a.sm_shared_bytes} {a.sm_threads} {t} {r} {s}\n"
        for a, t, r, s in cases
    )
    theirs = subprocess.check_output(tmp_path / "a.out", input="".join(lines), text=True).split()
    assert [occupancy.blocks_per_sm(*case)[0] for case in cases] == list(map(int, theirs))
