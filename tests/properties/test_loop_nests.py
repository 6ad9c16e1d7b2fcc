"""Any loop nest, under any recipe, is refused with a cause or gives the right result."""

import itertools
import random

from tir_kernels.golden.cpu import on_cpu

from .contractions import Contraction
from .judging import assert_evaluated_alike, parsed, refusal_or_right
from .programs import Drawing
from .quantized import FP8, Quantized

RECIPES = {
    "simt": {
        "tile": ["16x16x16", "32x32x8", "32x16x32"],
        "threads": ["4x4", "8x4", "2x8"],
        "copy": ["threads", "threads", "cp.async"],
        "stages": [1, 2, 3],
    },
    "mma": {
        "tile": ["32x32x32", "64x32x32", "32x32x64"],
        "copy": ["threads", "cp.async", "tma"],
        "stages": [1, 2, 3],
        "persist": ["off", "on"],
    },
    "wgmma": {
        "tile": ["64x32x64", "128x64x32", "64x64x64"],
        "swap": ["off", "off", "on"],
        "cluster": ["1x1", "2x1", "1x2"],
        "store": ["auto", "auto", "threads"],
    },
}


def drawn(seed, draw=lambda rng: Drawing(rng, oddness=0.2)):
    rng = random.Random(seed)
    drawing = draw(rng)
    has_tensor_cores = drawing.operand_type in ("float16", "bfloat16", "int8", "uint8", FP8)
    family = rng.choice(["simt", "mma", "wgmma", "wgmma", None] if has_tensor_cores else ["simt"])
    if family is None:
        return drawing.program, None
    knobs = RECIPES[family] | {"split": [1, 1, 1, 2, 3]}
    settings = (f"{knob}={rng.choice(values)}" for knob, values in knobs.items())
    return drawing.program, f"{family}:{','.join(settings)}"


def test_a_drawn_loop_nest_is_refused_or_right(seed, backend, record_property):
    program, schedule = drawn(seed)
    print(program.source, program.sizes, schedule, sep="\n")
    record_property("refusal", refusal_or_right(program, schedule, backend))


def test_a_drawn_contraction_is_refused_or_right(seed, backend, record_property):
    program, schedule = drawn(seed, Contraction)
    print(program.source, program.sizes, schedule, sep="\n")
    record_property("refusal", refusal_or_right(program, schedule, backend))


def test_a_drawn_quantized_product_is_refused_or_right(seed, backend, record_property):
    program, schedule = drawn(seed, Quantized)
    print(program.source, program.sizes, schedule, sep="\n")
    record_property("refusal", refusal_or_right(program, schedule, backend))


def test_the_golden_of_check_agrees_with_the_evaluator(seed):
    programs = (drawn(each)[0] for each in itertools.count(seed, 10**6))
    program = next(each for each in programs if not each.may_read_unwritten and parsed(each))
    assert_evaluated_alike(program, on_cpu(parsed(program))(program.arguments))
