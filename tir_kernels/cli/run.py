"""`tirk run`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import KernelFault, WrongResult
from ..problem import Problem
from . import foreign, options
from .reporting import WRONG, AsJson, print_json

if TYPE_CHECKING:
    from schedules import choose

    from ..kernel import Kernel

DEFAULT_SHAPES = {"gpu": (4096, 4096, 4096), "sim": (256, 256, 128), "ptx": (256, 256, 128)}
# Of about a thousand rejected schedules, so many are printed one by one.
_NEAREST = 20


@options.with_problem_flags
def run(
    flags: options.ProblemFlags,
    schedule: options.Schedule = None,
    program: options.Program = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:prim_func", help="Plain loops to hold a --program to."),
    ] = None,
    backend: options.Backend = "auto",
    a: Annotated[Path | None, typer.Option("--a", metavar="A.npy", help="A, M x K.")] = None,
    b: Annotated[Path | None, typer.Option("--b", metavar="B.npy", help="B, K x N.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="C.npy", help="Save A @ B here.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the test data.")] = 0,
    timed: Annotated[bool, typer.Option("--time/--no-time", help="Time it, on a GPU.")] = True,
    processes: options.Processes = 3,
    as_json: AsJson = False,
    args: foreign.Arguments = None,
    grid: foreign.Grid = None,
    block: foreign.Block = None,
    cluster: foreign.Cluster = None,
    shared_bytes: foreign.SharedBytes = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="List the schedules that lost, each with its reason.")
    ] = False,
) -> None:
    """Build a kernel, run it, check it against its golden and time it.

    The default shape is 4096 on a GPU, and 256x256x128 on the simulator.
    """
    if explain and (schedule or program):
        raise ValueError(
            "--explain tells how a problem's schedule was chosen; drop --schedule and --program"
        )
    launch = foreign.LaunchFlags(args, grid, block, cluster, shared_bytes)
    if launch.apply_to(program, schedule=schedule, a=a, b=b, out=out):
        return foreign.run(str(program), flags, launch, reference, backend, seed, timed, as_json)
    # A mistake shows before the slow imports, unless it takes the files' types to tell.
    problem = flags.problem(shape=1) if flags.dtype or not a else Problem(arch=flags.arch)
    if (a is None) != (b is None) or (out and not a):
        raise ValueError("--a and --b go together, and --out needs them")
    if out and flags.argmax:
        raise ValueError("--out saves the values alone; drop --argmax, or use Python")
    if reference and not program:
        raise ValueError("--reference goes with --program")
    if a and program:
        raise ValueError("--a and --b are for the built-in matmul; call a --program from Python")
    if a and (flags.batch or flags.is_grouped):
        raise ValueError("--a and --b are one matrix each; for a batch or groups, use Python")

    from schedules import choose

    from ..bench.race import benchmark
    from ..kernel import best, build_of
    from ..runtime import backends
    from . import files

    if out:
        files.require_writable("--out", out, a, b, schedule)
    target = problem.arch or backends.default_arch()
    backend = backends.choose(backend, target)
    operands = None
    if a and b:
        problem, operands = _from_files(a, b, flags)
    else:
        problem = flags.problem(shape=DEFAULT_SHAPES[backend])
    choice = best(problem, target, backend) if schedule is None and not program else None
    kernel = build_kernel(flags, problem, choice.spec if choice else schedule, program)
    golden = files.load_program("--reference", reference) if reference else None
    sizes = build_of(kernel).at(flags.shape if program else None, problem.shape)[1]
    result: dict[str, Any] = {
        "ok": True,
        "backend": backend,
        "schedule": kernel.schedule,
        "reason": choice and choice.reason,
        "arch": target.name,
        "problem": f"{program} {build_of(kernel).any_shape.signature}" if program else str(problem),
        "sizes": sizes,
        "resources": asdict(kernel.resources),
    }

    def say(label: str, text: object) -> None:
        if not as_json:
            print(f"{label:<9} {text}".replace("\n", "\n" + " " * 10), flush=True)

    say("problem", result["problem"] + "".join(f" {n}={v}" for n, v in sizes.items() if program))
    say("schedule", f"{kernel.schedule}, for {target}")
    if choice:
        say("because", choice.reason)
    if explain:
        sm_count = backends.sm_count(target, backend)
        losers = choose.rejected(problem, target, sm_count)
        result["rejected"] = [{"schedule": x.spec, "reason": x.reason} for x in losers]
        none = "nothing, since tiles are fitted only to a dense or tropical problem on a Hopper"
        none = none if sm_count else "nothing, since a simulated run has no SMs to fit a tile to"
        say("rejected", "\n".join(_explained(losers)) or none)
    say("kernel", kernel.resources)
    try:
        if operands:
            result["checked"] = _check_operands(kernel, problem, operands, backend, out)
        else:
            result["checked"] = _check(kernel, golden, flags.layout, sizes, backend, seed)
    except KernelFault as fault:
        if not as_json:
            raise
        print_json(result | {"ok": False, "error": str(fault)})
        raise typer.Exit(WRONG) from None
    simulated = f"simulated on the CPU{' from its PTX' * (backend == 'ptx')}, so nothing is timed"
    say("ran", "on the GPU" if backend == "gpu" else simulated)
    say("checked", "\n".join(f"{data}: {how}" for data, how in result["checked"].items()))
    if out:
        say("saved", out)
    if backend == "gpu" and timed:
        timing = benchmark(kernel, sizes if program else None, processes=processes)
        result |= asdict(timing)
        say("time", f"{timing}\n{timing.machine}")
    if as_json:
        print_json(result)


def _explained(losers: list[choose.Choice]) -> list[str]:
    rest = Counter(
        "an estimated time that is longer still"
        if x.reason.startswith("an estimated")
        else x.reason
        for x in losers[_NEAREST:]
    )
    lines = [f"{x.spec}: {x.reason}" for x in losers[:_NEAREST]]
    lines += [f"{count} more: {reason}" for reason, count in rest.most_common()]
    return lines + ["--json lists each with its reason"] * bool(rest)


def build_kernel(
    flags: options.ProblemFlags, problem: Problem, schedule: str | None, program: str | None
) -> Kernel:
    """`problem`'s kernel, or else the --program's, whose types the flags may only repeat."""
    from ..kernel import build, build_of
    from . import files

    if program is None:
        return build(problem, files.load_schedule(schedule))
    for flag in (
        "op",
        "precision",
        "accumulate",
        "bitop",
        "batch",
        "groups",
        "split",
        "semiring",
        "argmax",
    ):
        if flag in flags.given:
            raise ValueError(f"a --program says for itself what it computes; drop --{flag}")
    func = files.load_program("--program", program)
    kernel = build(func, files.load_schedule(schedule), arch=problem.arch)
    signature = build_of(kernel).any_shape.signature
    held = {parameter.dtype for parameter in signature.parameters}
    for flag in ("dtype", "out_dtype"):
        dtype = getattr(problem, flag)
        names = {dtype.carrier, "uint32"} if dtype.bits < 8 else {dtype.carrier}
        if flag in flags.given and not names & held:
            raise ValueError(f"the program takes {signature}; drop --{flag.replace('_', '-')}")
    return kernel


def _from_files(a: Path, b: Path, flags: options.ProblemFlags) -> tuple[Problem, list[Any]]:
    """The problem that two matrices make, and the matrices, of which nothing is read yet."""
    from . import matrices

    left, right = matrices.load("--a", a), matrices.load("--b", b)
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"--a is {left.shape} and --b is {right.shape}; they must be M x K and K x N,"
            " whatever the layout"
        )
    held = left.dtype.name, right.dtype.name
    if not flags.dtype:
        try:
            flags.problem(dtype=held, shape=1)
        except ValueError as error:
            names = ["unnamed bytes" if name == "void8" else name for name in held]
            raise TypeError(
                f"the files hold {names[0]} and {names[1]}; add --dtype, for the type to multiply"
                f" ({error})"
            ) from None
    shape = left.shape[0], right.shape[1], left.shape[1]
    problem = flags.problem(dtype=held, shape=shape)
    if problem.shape != shape:
        raise ValueError(f"--shape is {problem.shape}, and the files make {shape}; leave it out")
    return problem, [left, right]


def _check_operands(
    kernel: Kernel, problem: Problem, operands: list[Any], backend: str, out: Path | None
) -> dict[str, str]:
    from ..checking import check
    from ..golden import product, tropical
    from ..golden.operands import stored
    from ..kernel import build_of
    from . import matrices

    executable, sizes = build_of(kernel).at(None, problem.shape)
    check.backend_for(executable, sizes, backend)
    left = matrices.converted("--a", operands[0], problem.dtype)
    right = matrices.converted("--b", operands[1], problem.b_dtype)
    operands = stored(problem, left, right)
    case = (tropical if problem.semiring else product).case_of(problem, operands, "your data")
    result, *_ = check.verify(executable, sizes, case, backend).values()
    if out:
        matrices.save(out, result)
    return {case.data: case.how}


def _check(
    kernel: Kernel, golden: Any, layout: str | None, sizes: dict[str, int], backend: str, seed: int
) -> dict[str, str]:
    from ..checking.check import check, check_without_golden, has_golden
    from ..kernel import matmul_like

    if golden is not None or has_golden(kernel):
        return check(kernel, sizes, backend=backend, seed=seed, reference=golden).compared
    matmul = matmul_like(kernel, sizes, layout)
    if matmul is None:
        compared = check_without_golden(kernel, sizes, backend, seed)
        return {data: f"{how}; for values, give --reference" for data, how in compared.items()}
    try:
        compared = check(kernel, sizes, backend=backend, seed=seed, reference=matmul).compared
    except WrongResult as fault:
        advice = f"It was held to {matmul}. If it is something else, give --layout or --reference."
        raise WrongResult(f"{fault}\n{advice}") from fault
    return {data: f"{how}, against {matmul}" for data, how in compared.items()}
