"""What is likely to make a build slow, each with its cause and its cure."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from intrinsics import Form
from schedules import choose, recipes
from schedules.errors import ScheduleError
from schedules.lowering import driver
from schedules.transforms.versions import single_assignment

from ..codegen.resources import Resources
from ..kernel import matmul_like
from . import assembly, occupancy
from .detours import detours
from .occupancy import Fit
from .subject import Subject
from .traffic import Traffic

# Above these a count becomes a finding. Sectors that are half used are how mma's fragments are
# stored, and the next store fills them in L2.
MOST_WAVEFRONTS, MOST_SECTORS = 1.25, 2.0
LEAST_BUSY = 0.75

_SERIALISED_CURE = (
    "leave the accumulators and A's registers alone from wgmma.fence until wgmma.wait_group, on"
    " every path, and index them only by constants"
)
# ptxas's reasons for serialising wgmma, by a phrase of each.
_SERIALISED_CURES = {
    "function call": "take printf, assert and other external calls out of the whole kernel",
    "insufficient register": f"use a smaller tile or more consumers, and {_SERIALISED_CURE}",
    "divergent": "make each branch round a wgmma uniform in a way that ptxas can see: take its"
    " condition from a shuffle of lane 0. A printf between the fence and the wait has this effect"
    " too",
}


@dataclass(frozen=True)
class Finding:
    kind: str
    kernel: str | None
    what: str
    cause: str
    cure: str
    statement: str | None = None

    def __str__(self) -> str:
        head = f"{self.kind}{f' in {self.kernel}' if self.kernel else ''}: {self.what}"
        lines = [head, f"  cause: {self.cause}", f"  cure: {self.cure}"]
        wrapped = [textwrap.fill(line, 100, subsequent_indent="    ") for line in lines]
        return "\n".join(wrapped + [f"  at: {self.statement}"] * bool(self.statement))


@dataclass(frozen=True)
class Review:
    """`unchecked` says what could not be looked for, and why."""

    findings: list[Finding]
    fits: list[Fit]
    unchecked: list[str]

    def __str__(self) -> str:
        notes = [f"not checked: {note}" for note in self.unchecked]
        return "\n\n".join(([*map(str, self.findings)] or ["no findings"]) + notes)


def review(subject: Subject) -> Review:
    said, used = subject.executable.binary.resources.notices, subject.resources
    found = [*notices(said, used), *local_memory(used), *_tensor_cores(subject)]
    found += (Finding(kind, None, *words) for kind, *words in detours(subject))
    unchecked = []
    if isinstance(sample := subject.sample, str):
        unchecked.append(f"bank conflicts and coalescing, since the simulator says: {sample}")
    else:
        found += filter(None, map(waste, sample.traffic))
        unchecked += [f"the later accesses of {name}, which is long" for name in sample.unfinished]
    if isinstance(fits := occupancy.fits(subject), str):
        unchecked.append(f"occupancy and wave fit, since {fits}")
        fits = []
    return Review([*found, *_filling(subject, fits)], fits, unchecked)


def notices(said: Sequence[str], kernels: Iterable[str]) -> Iterator[Finding]:
    # The first of those that differ only in a line's number stands for all.
    for notice in reversed({re.sub(r"line \d+", "", n): n for n in reversed(said)}.values()):
        kernel = next((name for name in kernels if f"'{name}'" in notice), None)
        what = f"ptxas says: {notice}"
        if "setmaxnreg" in notice and "ignored" in notice:
            yield Finding(
                "setmaxnreg ignored",
                kernel,
                what,
                "ptxas moves registers between warpgroups only if it knows how many each starts"
                " with, and each role fits what it is left. Here all keep an equal share",
                "give the kernel launch bounds with a least number of blocks an SM"
                " (tirx.launch_bounds_min_blocks_per_sm), take out printf and assert, and"
                " leave the role that gives registers up enough for its work",
            )
        elif "wgmma" in notice and "serialized" in notice:
            cures = (cure for phrase, cure in _SERIALISED_CURES.items() if phrase in notice)
            yield Finding(
                "wgmma serialised",
                kernel,
                what,
                "ptxas can't prove that the registers are safe while a wgmma runs, so it waits for"
                " each before it starts the next, and the tensor cores idle in between",
                next(cures, _SERIALISED_CURE),
            )
        elif "is injected" in notice:
            yield Finding(
                "wgmma wait added",
                kernel,
                what,
                "a register of a running wgmma is used, so ptxas has put in a wait or a fence",
                _SERIALISED_CURE,
            )
        else:
            yield Finding(
                "ptxas notice",
                kernel,
                what,
                "ptxas changed or questioned the code that it was given",
                "find the place with --stage ptx and --stage sass",
            )


def local_memory(resources: dict[str, Resources]) -> Iterator[Finding]:
    for kernel, used in resources.items():
        if used.spill_bytes:
            yield Finding(
                "spills",
                kernel,
                f"each thread spills {used.spill_bytes:,} bytes",
                f"more values are live at once than its {used.registers} registers hold, so some go"
                " to local memory and back",
                "give each thread less: a smaller tile, more workers, or a store that isn't"
                " deferred. Fewer threads or blocks on an SM leave each more registers",
            )
        if used.stack_bytes > used.spill_bytes + 8:  # a frame is rounded up
            yield Finding(
                "local memory",
                kernel,
                f"each thread has {used.stack_bytes:,} bytes of stack",
                "registers can't be indexed, so an array whose index isn't a constant lives in"
                " memory. So do printf's arguments, and the slow path of sin, cos and tan",
                "unroll the loops that index local arrays (sch.unroll), or keep such an array in"
                " shared memory",
            )


def _tensor_cores(subject: Subject) -> Iterator[Finding]:
    listings = assembly.instructions(subject.sass)
    used = {name: assembly.tensor_core_opcodes(listing) for name, listing in listings.items()}
    emulated = [
        (kernel, form, *why)
        for kernel, forms in subject.forms.items()
        for form in forms
        if (why := _emulation(form, " ".join(used[kernel])))
    ]
    for kernel, form, cause, cure in emulated:
        what = f"{subject.arch} has no {form.opcode}"
        yield Finding("emulated instruction", kernel, what, f"ptxas {cause}", cure)
    if any(used.values()) or emulated:
        return
    if re.search(r"\b(wg)?mma[._]", subject.executable.binary.cuda):
        cause = "the source has one, and the compiler removed it: it can't be reached, or is unused"
        cure = "check the conditions round it, and that its result is stored"
    elif family := _better_family(subject):
        cause = f"this is a matmul that {family} can do, and it is left to plain multiply-adds"
        cure = f"use --schedule {family}, or add schedules.tensorize(mm, {family!r})"
    else:
        return
    yield Finding("no tensor cores", None, "the SASS has no tensor-core instruction", cause, cure)


def _emulation(form: Form, opcodes: str) -> tuple[str, str] | None:
    """How it is emulated and what to use instead, if the SASS lacks the instruction itself."""
    if form.warpgroup:
        return None
    if form.a.is_fp8 and "QMMA" not in opcodes:
        return "widens fp8 to fp16 for each one", "use wgmma on Hopper, or widen the operands once"
    if form.a.bits == 4 and not re.search(r"\.[SU]4\b", opcodes):
        return "unpacks the nibbles for each one", "widen the operands to int8 once, beforehand"
    if form.bit_op == "xor" and "XOR" not in opcodes:
        cure = "use and.popc: popc(a ^ b) is popc(a) + popc(b) - 2 popc(a & b)"
        return "makes it of two and.popc products", cure
    if form.products > 1 and "HMMA.884" not in opcodes:
        return "makes it of shuffles and plain multiply-adds", "use m16n8k8 or m16n8k16"
    return None


def _better_family(subject: Subject) -> str | None:
    kernel = subject.kernel
    if kernel.problem:
        program = kernel.problem
    elif driver.has_threads(kernel.program):
        program = matmul_like(kernel, subject.sizes, None)  # type: ignore[assignment]
    else:
        program = single_assignment(kernel.program)
    try:
        family = program and recipes.resolve(choose.choose(program, kernel.arch)).recipe.family
    except ScheduleError:  # it is no matmul
        return None
    return family if family and family != "simt" else None


def waste(traffic: Traffic) -> Finding | None:
    is_shared = traffic.scope == "shared"
    if traffic.ratio <= (MOST_WAVEFRONTS if is_shared else MOST_SECTORS):
        return None
    what = (
        f"{traffic.direction} of {traffic.buffer} take {traffic.taken:,}"
        f" {'wavefronts' if is_shared else 'sectors'} where {traffic.needed:,} would do"
        f" ({traffic.ratio:.1f}x)"
    )
    if is_shared:
        kind, cause, cure = (
            "bank conflicts",
            "a warp's lanes use different words of one bank, as when they go down a column of rows"
            " that are a multiple of 128 bytes long, and the bank serves them in turn",
            "swizzle the tile: the knob swizzle=128, or schedules.stage(mm, swizzle=128). By hand,"
            " xor the column with the row, or pad the rows with sch.storage_align",
        )
    else:
        kind, cause, cure = (
            "uncoalesced access",
            "global memory moves in sectors of 32 bytes, and a warp's lanes use little of each",
            "give neighbouring lanes neighbouring addresses, up to 16 bytes each, going through"
            " shared memory if need be (schedules.stage, schedules.store)",
        )
    return Finding(kind, traffic.kernel, what, cause, cure, traffic.worst_statement)


def _filling(subject: Subject, fits: list[Fit]) -> Iterator[Finding]:
    for fit in fits:
        if fit.warps < occupancy.SCHEDULERS:
            yield Finding(
                "low occupancy",
                fit.kernel,
                f"an SM holds {fit.warps} warps, and has {occupancy.SCHEDULERS} schedulers",
                f"a block takes {fit.shared_bytes:,} bytes of shared memory and {fit.registers}"
                f" registers a thread, and only {fit.resident} fit, for lack of {fit.limit}",
                "use more workers in a block, or fewer stages or a smaller tile",
            )
    # Helper launches are brief, and their blocks small.
    main = max(fits, key=lambda fit: (bool(subject.forms[fit.kernel]), fit.registers), default=None)
    if main and main.busy < LEAST_BUSY:
        last = main.tiles - (main.waves - 1) * main.sm_count
        yield Finding(
            "wave fit",
            main.kernel,
            main.filling,
            f"wave {main.waves}, the last, has work for {last} of them, and takes as long as a"
            " full one",
            f"choose a tile that makes just under a multiple of {main.sm_count} tiles at this"
            " shape, which is usually a smaller one",
        )
