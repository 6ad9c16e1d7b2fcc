"""Small kernels that between them need every pass, and the IR around each pass."""

from functools import cache

import tvm

import tir_kernels as tirk
from intrinsics import archs
from schedules import recipes
from schedules.ir import printing
from schedules.lowering import driver
from schedules.transforms.versions import single_assignment
from tests.schedules import contractions, decoding, fused
from tir_kernels.problem import program_for
from tir_kernels.programs.arrays import Strided
from tir_kernels.programs.block_scaled import block_scaled
from tir_kernels.programs.sparse import sparse

Problem = tirk.Problem
_SIMT = "simt:tile=32x32x8,threads=8x4"

KERNELS = {
    "mma": lambda: (Problem(), "mma:tile=32x32x32"),
    "wgmma": lambda: (Problem(), "wgmma:tile=128x64x64,overlap=on"),
    "one wave": lambda: (
        Problem(),
        "wgmma:tile=128x64x64,cluster=1x1,persist=off,stagger=on,evict_first=on",
    ),
    "split-K": lambda: (Problem(), "mma:tile=32x32x32,split=2"),
    "cluster split": lambda: (Problem(), "wgmma:tile=64x32x64,split=2,through=cluster"),
    "stream-K": lambda: (Problem(), "wgmma:tile=64x32x64,stream_k=on,cluster=1x1"),
    "load ahead": lambda: (Problem(), "mma:tile=32x32x32,load_ahead=on"),
    "fp64": lambda: (Problem(dtype="fp64"), "mma:tile=32x32x16"),
    "repacked": lambda: (Problem(dtype="int8", layout="nn"), "mma:tile=32x32x32"),
    "grouped": lambda: (Problem("grouped", groups=3), "wgmma:tile=64x64x64,store=threads"),
    "gated": lambda: (fused.gated_mlp(), "wgmma:tile=128x64x64"),
    "chained": lambda: (fused.chained(hidden=64), "wgmma"),
    "shared CTA": lambda: (Problem(dtype="fp32"), f"{_SIMT},share=2"),
    "max-plus": lambda: (Problem("tropical"), f"{_SIMT},as_integers=on"),
    "argmax": lambda: (Problem("tropical", "fp64", argmax=True), _SIMT),
    "tcgen05": lambda: (Problem(), "tcgen05-persistent:tile=128x128x64"),
    "block scales": lambda: (block_scaled("mxfp8"), "tcgen05"),
    "convolution": lambda: (contractions.convolution(), "wgmma:tile=64x64x64,store=threads"),
    "statistics": lambda: (contractions.rotated_with_maximum(), "wgmma:tile=64x64x64"),
    "triangular": lambda: (contractions.triangular(), "wgmma:tile=64x64x64"),
    "decoded": lambda: (decoding.w4a16(), "wgmma:tile=64x16x64"),
    "sparse": lambda: (sparse(Problem()), "wgmma:tile=64x16x64"),
    "wide strides": lambda: (program_for(Problem(), Strided()), "mma:tile=32x32x32"),
}


def arch_of(name):
    return archs.SM_100A if KERNELS[name]()[1].startswith("tcgen05") else archs.SM_90A


@cache
def scheduled(name):
    program, spec = KERNELS[name]()
    recipe = recipes.resolve(spec)
    func = program.program() if isinstance(program, Problem) else program
    sch = tvm.s_tir.Schedule(recipe.prepare(single_assignment(func)))
    recipe(sch)
    return sch.mod["main"]


@cache
def around_passes(name):
    """For each pass, the function before it and after it."""
    found = {}

    @tvm.ir.instrument.pass_instrument
    class Recorder:
        def run_before_pass(self, mod, info):
            found[info.name] = [mod["main"]] if "main" in mod else []

        def run_after_pass(self, mod, info):
            found[info.name] += [mod["main"]] if "main" in mod else []

    with tvm.transform.PassContext(instruments=[Recorder()]):
        driver.lower(scheduled(name), arch_of(name))
    return found


def printed_around(name, pass_name):
    return [printing.text(func) for func in around_passes(name)[f"tirk.{pass_name}"]]
