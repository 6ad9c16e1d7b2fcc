"""How two builds differ."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from . import assembly
from .snapshot import RESOURCES, Snapshot

IDENTICAL, REORDERED, DIFFERENT = "identical", "reordered", "different"
_VERDICTS = {
    IDENTICAL: "identical: the same instructions, launched the same way",
    REORDERED: "reordered: the same instructions, in another order or with other registers",
    DIFFERENT: "different",
}


@dataclass(frozen=True)
class Comparison:
    """Each pair is the left build's and the right one's. `opcodes` has only what changed."""

    verdict: str
    builds: tuple[str, str]
    compilers: tuple[str, str]
    figures: dict[str, tuple[int, int]]
    opcodes: dict[str, tuple[int, int]]
    launches: tuple[list[str], list[str]]
    diff: str

    def summary(self) -> str:
        lines = [
            f"left   {self.builds[0]}",
            f"right  {self.builds[1]}",
            "",
            _VERDICTS[self.verdict],
        ]
        if len(set(self.compilers)) > 1:
            lines.append("The compilers differ too: {} and {}.".format(*self.compilers))
        figures = {name.replace("_", " "): pair for name, pair in self.figures.items()}
        width = max(map(len, [*figures, *self.opcodes]))
        for heading, table in (("", figures), ("opcode", self.opcodes)):
            lines += ["", f"{heading:<{width}} {'left':>9} {'right':>9}"] * bool(table)
            for name, (left, right) in table.items():
                change = f" {right - left:+9,}" * (left != right)
                lines.append(f"{name:<{width}} {left:9,} {right:9,}{change}")
        if self.launches[0] != self.launches[1]:
            lines.append("")
            for side, launches in zip(("left", "right"), self.launches, strict=True):
                lines += [f"{side} launches {launch}" for launch in launches]
        return "\n".join(lines)


def compare(left: Snapshot, right: Snapshot, stage: str = "sass") -> Comparison:
    """The verdict is on the SASS and the launches; `stage` is what the text diff is of."""
    ours, theirs = _listings(left), _listings(right)
    alike = (left.arch, left.launches, left.resources["shared_bytes"]) == (
        right.arch,
        right.launches,
        right.resources["shared_bytes"],
    )
    if alike and ours == theirs:
        verdict = IDENTICAL
    elif alike and [*map(assembly.unordered, ours)] == [*map(assembly.unordered, theirs)]:
        verdict = REORDERED
    else:
        verdict = DIFFERENT
    before, after = (assembly.opcodes(itertools.chain(*side)) for side in (ours, theirs))
    names = sorted(before | after, key=lambda name: (-abs(after[name] - before[name]), name))
    figures = {"instructions": (before.total(), after.total())}
    figures |= {name: (left.resources[name], right.resources[name]) for name in RESOURCES}
    if stage == "sass":
        texts = [_lines(ours), _lines(theirs)]
    else:
        texts = [getattr(side, stage).splitlines() for side in (left, right)]
    return Comparison(
        verdict,
        (left.title, right.title),
        (left.compiler, right.compiler),
        figures,
        {name: (before[name], after[name]) for name in names if before[name] != after[name]},
        (left.launches, right.launches),
        "\n".join(unified(texts[0], texts[1], f"left.{stage}", f"right.{stage}")),
    )


def unified(before: list[str], after: list[str], left: str = "", right: str = "") -> Iterable[str]:
    return difflib.unified_diff(before, after, left, right, n=2, lineterm="")


def _listings(build: Snapshot) -> list[list[str]]:
    listings = assembly.instructions(build.sass)
    launched = [listings.pop(name) for name in build.kernels if name in listings]
    return launched + list(listings.values())


def _lines(listings: list[list[str]]) -> list[str]:
    return [line for n, listing in enumerate(listings) for line in (f"// kernel {n + 1}", *listing)]
