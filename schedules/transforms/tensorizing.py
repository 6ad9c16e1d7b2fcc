"""Putting a tensor-core instruction in place of the innermost loops."""

from __future__ import annotations

from functools import cache
from itertools import product
from math import gcd

import intrinsics
from intrinsics import Form, markers, tensor_intrins
from intrinsics.microscaling import BLOCK_ROWS, BLOCK_SCALES, scale_storage, stored_per_scale
from intrinsics.mma.table import register_forms
from intrinsics.tcgen05 import table as tcgen05
from intrinsics.tcgen05.form import Tcgen05Form
from intrinsics.tensor_intrins import REGISTERS, Spelling

from .. import ir, marks
from ..errors import ScheduleError
from ..problem import MOST_UNPROMOTED
from .decodes import has_sparse_operand, require_sparse_tile
from .matmul import Loop, Matmul, choice, verb

FAMILIES = ("mma", "wgmma", "tcgen05")


@verb
def tensorize(mm: Matmul, form: str | Form, a_source: str | None = None) -> None:
    """Multiply with one form, or the largest of "mma", "wgmma" or "tcgen05" that fits the tile.

    With `a_source="reg"`, wgmma takes A from registers.
    """
    mm.once("tensorize")
    prepared = []
    for each in mm.scheduled:
        if each.is_chained and each is not mm:
            family = form if form in FAMILIES else _candidates(form, mm)[0].family
            prepared.append(_prepare(each, family, "reg"))
        else:
            prepared.append(_prepare(each, form, "reg" if each.is_chained else a_source))
    # Once it has one tensorized block, TVM may refuse to move any other.
    for each, (rows, substep, intrinsic) in zip(mm.scheduled, prepared, strict=True):
        each.block = mm.sch.blockize(rows)
        mm.sch.tensorize(each.block, intrinsic)
        each.substep = substep
        for loop in (substep, each.fragment_m, each.fragment_n):
            mm.sch.unroll(loop)


def _prepare(mm: Matmul, form: str | Form, a_source: str | None) -> tuple[Loop, Loop, str]:
    """Give the outer loop of one instruction, the loop along K around it, and its intrinsic."""
    sch = mm.sch
    if "copies" not in vars(mm):
        raise ScheduleError("tensor cores are fed from shared memory; call tile and stage first")
    loops = mm.i, mm.j, mm.k
    extents = [int(sch.get(loop).extent) for loop in loops]
    chosen, spelling = _choose(mm, form, extents)
    if mm.is_chained and isinstance(chosen, Tcgen05Form):
        raise ScheduleError("a chained product needs its A in registers; use mma or wgmma")
    if mm.is_sparse:
        require_sparse_tile(mm, extents[2])
    elif mm.decode is not None and chosen.warpgroup:
        a_source = a_source or "reg"
    if a_source not in (None, chosen.a_source):
        choice("a_source", a_source, ("smem", "reg") if chosen.warpgroup else (chosen.a_source,))
        chosen = intrinsics.lookup(chosen.opcode, a_source)
    _require_whole_scale_blocks(mm, extents)
    m, n, depth = markers.extents(chosen)
    promoted = 0
    if promotes(mm, chosen):
        most, run = range(MOST_UNPROMOTED // depth, 0, -1), gcd(extents[2], mm.scale_block or 0)
        promoted = next(count for count in most if run % (count * depth) == 0)
    mm.is_promoted = promoted > 0

    (mm.fragment_m, i), (mm.fragment_n, j), (substep, k) = (
        sch.split(loop, [None, size])
        for loop, size in zip(loops, (m, n, depth * (promoted or 1)), strict=True)
    )
    sch.reorder(substep, mm.fragment_m, mm.fragment_n, i, j, k)
    loaded_at = substep
    if chosen.warpgroup and chosen.a_source == "reg" and mm.decode is None:
        # A wgmma reads its registers late, so each substep needs registers of its own.
        loaded_at, substep = sch.split(substep, [1, None])
    for operand, scope in zip(mm.operands(), tensor_intrins.scopes(chosen), strict=True):
        if scope == REGISTERS and operand.source.scope() != REGISTERS:
            load = sch.cache_read(mm.block, mm.read_index(operand.source), REGISTERS)
            sch.compute_at(load, loaded_at, preserve_unit_loops=True)
            mm.note(sch.get_loops(load)[-2], marks.COPY, marks.LDMATRIX)
    return (
        i,
        substep,
        tensor_intrins.register(chosen, spelling, promoted, bool(mm.scale_block), mm.is_sparse),
    )


def _require_whole_scale_blocks(mm: Matmul, extents: list[int]) -> None:
    if not mm.scales or mm.scale_block:
        return
    if not all(spread.is_blocked for spread in mm.scales):
        raise ScheduleError(
            "tensor cores take scales in blocks; schedule schedules.for_tensor_cores(func, form)"
        )
    workers = [int(mm.sch.get(loop).extent) for loop in (mm.worker_m, mm.worker_n)]
    tile = [extent * count for extent, count in zip(extents, [*workers, 1], strict=True)]
    block = [BLOCK_ROWS, BLOCK_ROWS, BLOCK_SCALES * mm.scales[0].per]
    if any(size % unit for size, unit in zip(tile, block, strict=True)):
        raise ScheduleError(
            "scales are staged in whole blocks, so the tile must be a multiple of"
            f" {'x'.join(map(str, block))}, and {'x'.join(map(str, tile))} is not"
        )


def promotes(mm: Matmul, form: Form) -> bool:
    """fp8 wgmma keeps only 13 fraction bits of its fp32 sums, which a program must agree to."""
    attrs = mm.sch.mod[mm.sch.func_working_on].attrs
    if mm.scale_block or attrs.get(marks.PROMOTED_SUMS, False):
        return not isinstance(form, Tcgen05Form)
    is_short = form.warpgroup and form.a.is_fp8 and form.d.bits == 32
    return is_short and not has_fast_sums(mm)


def has_fast_sums(mm: Matmul) -> bool:
    return bool(mm.sch.mod[mm.sch.func_working_on].attrs.get(marks.FAST_SUMS, False))


def computing(mm: Matmul, asked: str | Form) -> list[tuple[Form, Spelling]]:
    """Those of the forms asked for that compute what the matmul's block does."""
    spelled = [(form, _spelling(mm, form)) for form in _candidates(asked, mm)]
    return [(form, spelling) for form, spelling in spelled if spelling is not None]


def _choose(mm: Matmul, asked: str | Form, extents: list[int]) -> tuple[Form, Spelling]:
    matching = computing(mm, asked)
    store = mm.sch.get(mm.block).body
    if not matching and mm.scales:
        raise ScheduleError(
            f"{asked} has no form for these block scales; tcgen05 and sm_120a's mma take MXFP8,"
            " MXFP4 and NVFP4, mma and wgmma take float32 scales for whole instructions, and simt"
            " takes any"
        )
    if not matching and not mm.is_sum:
        raise ScheduleError(
            f"{asked} doesn't compute {ir.quote(store)}: tensor cores only add up products; use"
            " the simt schedule"
        )
    if not matching:
        raise ScheduleError(
            f"{asked} doesn't compute {ir.quote(store)}, with A of {mm.a.dtype}, B of {mm.b.dtype}"
            f" and a sum in {store.buffer.dtype}; cast both operands to the sum's type, then"
            " multiply, and see `tirk intrinsics list` for the types"
        )
    if mm.scales and asked == "tcgen05":  # an instruction's scales start where a block does
        matching = [pair for pair in matching if pair[0].shape[1] % BLOCK_ROWS == 0]
    matching.sort(key=lambda pair: pair[0].shape, reverse=True)
    for form, spelling in matching:
        if not _misfit(form, extents):
            return form, spelling
    raise ScheduleError(_misfit(matching[-1][0], extents))


def _candidates(asked: str | Form, mm: Matmul) -> list[Form]:
    if asked in FAMILIES:
        family = f"{asked}.sp" if mm.is_sparse else asked
        return [form for form in _family(family) if markers.storage_type(form.a) == str(mm.a.dtype)]
    if not isinstance(asked, str | Form):
        raise TypeError(
            f"tensorize takes 'mma', 'wgmma', 'tcgen05', an opcode or a form, not {asked!r}"
        )
    try:
        form = intrinsics.lookup(asked) if isinstance(asked, str) else asked
    except ValueError as error:
        raise ScheduleError(
            f"tensorize takes 'mma', 'wgmma', 'tcgen05' or a form: {error}"
        ) from None
    if not has_sparse_operand(mm) if form.sparse else mm.is_sparse:
        raise ScheduleError(
            f"{form} is dense, and the operand is to stay sparse; name a sparse form"
            if mm.is_sparse
            else f"{form} needs an A that is stored sparse, as tirk.sparsify's; see form.probe()"
        )
    if reason := _why_unscheduled(form):
        raise ScheduleError(f"{form} {reason}")
    return [form]


@cache
def _family(name: str) -> list[Form]:
    """The forms that the family's name stands for."""
    source = "reg" if name.startswith("mma") else "smem"
    return [
        form
        for form in (tcgen05.forms() if name == "tcgen05" else register_forms())
        if (form.family, form.a_source) == (name, source)
        and not (form.satfinite or _why_unscheduled(form))
        # The others are sm_120a's spellings of what every GPU has.
        and (name == "tcgen05" or not form.kind or form.scale)
    ]


def _why_unscheduled(form: Form) -> str | None:
    if form.sparse and (form.chunk != 4 or form.scale or isinstance(form, Tcgen05Form)):
        return "is no mma.sp or wgmma.sp that keeps 2 of each 4 entries; see form.probe()"
    if form.products > 1:
        return "computes no tile of a plain matmul; see form.probe()"
    if form.entry_bits != min(form.a.bits, form.b.bits):
        return "takes padded entries of 4 or 6 bits, which no schedule stages; see form.probe()"
    if not isinstance(form, Tcgen05Form):
        return None
    if (form.shape[0], form.cta_group, form.a_source) != (128, 1, "smem") or form.shape[1] % 16:
        return (
            "is not one that schedules use: those have 128 rows, a multiple of 16 columns and A in"
            " shared memory. For cta_group::2, name the form for one CTA and call pair_ctas"
        )
    return None


def _spelling(mm: Matmul, form: Form) -> Spelling | None:
    """How the block spells this form's sum, if it computes that."""
    block = mm.sch.get(mm.block)
    total, (a, b) = ir.element(block.body), mm.operands()
    types = markers.storage_type(form.a), markers.storage_type(form.b), form.d.carrier
    if tuple(str(load.source.dtype) for load in (a, b, total)) != types:
        return None
    majors = [load.indices[-1].same_as(block.iter_vars[-1].var) for load in (a, b)]
    scales = mm.scale_loads()
    given = {(str(spread.source.dtype), spread.per) for spread in mm.scales}
    taken = {(scale_storage(form), stored_per_scale(form))} if form.scale else set()
    if mm.scale_block and promotes(mm, form) and mm.scale_block % form.shape[2] == 0:
        taken |= {("float32", mm.scale_block)}
    if given != taken:
        return None
    for b_first, sum_last in product((False, True), repeat=2):
        spelling = Spelling(majors[0], majors[1], b_first, sum_last)
        if ir.same(spelling.update(form, total, a, b, *scales), block.body.value):
            return spelling
    return None


def _misfit(form: Form, extents: list[int]) -> str | None:
    for axis, extent, size in zip("MNK", extents, markers.extents(form), strict=True):
        if extent % size:
            block = " x ".join(map(str, extents))
            return (
                f"can't tensorize a worker's {block} block with {form}: along {axis} the block's"
                f" extent is {extent} and the instruction's is {size}; make it a multiple of {size}"
            )
    return None
