"""A function's control flow, as a tree over compiled statements.

A subtree that never waits runs as nested closures, with lanes masked off where they diverge. The
rest becomes a flat list of instructions, so that a strand can stop anywhere in it, and can split.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .findings import Finding, Kind, Site
from .lanes import Value
from .machine import Strand, Wait

Evaluate = Callable[[Strand], Value]
Run = Callable[[Strand], None]
# How far past the limit a kernel may go, since the limit is checked against an estimate.
_WORK_SLACK = 2


@dataclass
class Label:
    at: int = -1


@dataclass
class Code:
    """Each instruction sets the strand's `next`, or its `wait`."""

    instructions: list[Run] = field(default_factory=list)
    end: Label = field(default_factory=Label)
    # For each enclosing loop, where "continue" and "break" go.
    loops: list[dict[str, Label]] = field(default_factory=list)

    def place(self, label: Label) -> Label:
        label.at = len(self.instructions)
        return label

    def add(self, run: Run) -> None:
        after = len(self.instructions) + 1

        def instruction(s: Strand) -> None:
            run(s)
            s.next = after

        self.instructions.append(instruction)

    def jump(self, label: Label, unless: Evaluate | None = None) -> None:
        after = len(self.instructions) + 1

        def instruction(s: Strand) -> None:
            staying = s.lanes.where(unless(s)) if unless else s.lanes.none
            if staying and staying.bits != s.lanes.bits:
                s.split(s.lanes - staying).next = label.at
            s.next = after if staying else label.at

        self.instructions.append(instruction)


@dataclass
class Formula:
    """An expression that steers control. It is `plain` if it needs no data from memory."""

    evaluate: Evaluate
    site: Site
    plain: bool

    def __call__(self, s: Strand) -> Value:
        s.site = self.site
        return self.evaluate(s)

    def guess(self, s: Strand) -> Value:
        """None if it can't be told: the survey skips turns, so it may meet what is undefined."""
        lanes = s.lanes
        try:
            return self(s) if self.plain else None
        except (Finding, TypeError, AttributeError):
            s.lanes = lanes
            return None


class Node:
    """`cost` is the steps of one pass, leaving out loops; `survey` estimates them all."""

    waits = False
    cost = 0

    def closure(self) -> Run:
        raise NotImplementedError

    def flatten(self, code: Code) -> None:
        raise NotImplementedError

    def emit(self, code: Code) -> None:
        if self.waits:
            self.flatten(code)
        else:
            code.add(self.closure())

    def survey(self, s: Strand) -> int:
        """Follow control for `s`, running only the statements that it may depend on."""
        return self.cost


class Action(Node):
    def __init__(self, run: Run, site: Site, cost: int = 1, steers: bool = False) -> None:
        self.run, self.site, self.cost, self.steers = run, site, cost, steers

    def closure(self) -> Run:
        return Sequence([self]).closure()

    def survey(self, s: Strand) -> int:
        if self.steers:
            Formula(self.run, self.site, plain=True).guess(s)
        return self.cost


class Blocking(Node):
    """A step that may hold some or all lanes back. They repeat it when their wait is over."""

    waits = True

    def __init__(self, step: Callable[[Strand], Wait | None], site: Site, cost: int = 1) -> None:
        self.step, self.site, self.cost = step, site, cost

    def flatten(self, code: Code) -> None:
        step, site, after = self.step, self.site, len(code.instructions) + 1

        def instruction(s: Strand) -> None:
            s.site = site
            wait = step(s)
            if wait and wait.lanes.bits == s.lanes.bits:
                s.wait = wait
                return
            if wait:
                s.split(wait.lanes).wait = wait
            s.next = after

        code.instructions.append(instruction)


class Jump(Node):
    waits = True

    def __init__(self, keyword: str) -> None:
        self.keyword = keyword

    def flatten(self, code: Code) -> None:
        code.jump(code.end if self.keyword == "return" else code.loops[-1][self.keyword])


class Sequence(Node):
    def __init__(self, parts: list[Node]) -> None:
        self.parts: list[Node] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, Sequence) else [part]
        self.waits = any(part.waits for part in self.parts)
        self.cost = sum(part.cost for part in self.parts)

    def closure(self) -> Run:
        steps = [
            (part.site, part.run) if isinstance(part, Action) else (None, part.closure())
            for part in self.parts
        ]

        def run(s: Strand) -> None:
            for site, step in steps:
                s.site = site or s.site
                step(s)

        return run

    def flatten(self, code: Code) -> None:
        for part in self.parts:
            part.emit(code)

    def survey(self, s: Strand) -> int:
        return sum(part.survey(s) for part in self.parts)


class Branch(Node):
    def __init__(self, condition: Formula, cost: int, then: Node, otherwise: Node) -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise
        self.waits = then.waits or otherwise.waits
        self.own_cost = cost
        self.cost = cost + min(then.cost, otherwise.cost)

    def closure(self) -> Run:
        condition, then, otherwise = self.condition, self.then.closure(), self.otherwise.closure()

        def run(s: Strand) -> None:
            everyone = s.lanes
            taking = everyone.where(condition(s))
            if taking:
                s.under(taking, then)
            if taking.bits != everyone.bits:
                s.under(everyone - taking, otherwise)

        return run

    def flatten(self, code: Code) -> None:
        otherwise, end = Label(), Label()
        code.jump(otherwise, unless=self.condition)
        self.then.emit(code)
        code.jump(end)
        code.place(otherwise)
        self.otherwise.emit(code)
        code.place(end)

    def survey(self, s: Strand) -> int:
        holds = self.condition.guess(s)
        if holds is None:
            return self.own_cost + max(self.then.survey(s), self.otherwise.survey(s))
        taking = s.lanes.where(holds)
        arms = [(taking, self.then), (s.lanes - taking, self.otherwise)]
        return self.own_cost + sum(s.under(lanes, arm.survey) for lanes, arm in arms if lanes)


def _charge(s: Strand, steps: int) -> None:
    gpu = s.launch.gpu
    gpu.work += steps
    if gpu.work > _WORK_SLACK * gpu.max_work:
        raise s.fault(
            Kind.ENDLESS,
            f"is still looping after {gpu.work:,} steps, far more than the kernel's loops seemed to"
            " need; if they do end, raise TIRK_SIM_STEPS",
        )


@dataclass
class While(Node):
    """`test` has to run before each `condition`. `gap` shrinks to 0 as the loop nears its end."""

    test: Node
    condition: Formula
    gap: Formula | None
    body: Node
    advance: Node

    def __post_init__(self) -> None:
        self.turn = Sequence([self.test, self.body, self.advance])
        self.waits = self.turn.waits

    def _goes_on(self, s: Strand) -> Value:
        holds = self.condition(s)
        _charge(s, self.turn.cost + 1)
        return holds

    def closure(self) -> Run:
        turn = self.turn.closure()

        def run(s: Strand) -> None:
            everyone = s.lanes
            while remaining := s.lanes.where(self._goes_on(s)):
                s.lanes = remaining
                turn(s)
            s.lanes = everyone

        return run

    def flatten(self, code: Code) -> None:
        top, labels = code.place(Label()), {"continue": Label(), "break": Label()}
        self.test.emit(code)
        code.jump(labels["break"], unless=self._goes_on)
        code.loops.append(labels)
        self.body.emit(code)
        code.loops.pop()
        code.place(labels["continue"])
        self.advance.emit(code)
        code.jump(top)
        code.place(labels["break"])

    def _gap(self, s: Strand) -> int | None:
        gap = self.gap.guess(s) if self.gap else None
        return None if gap is None else int(s.lanes.pick(gap).max())

    def survey(self, s: Strand) -> int:
        before = self._gap(s)
        if before is not None and before <= 0:
            return 1
        steps, after = self.turn.survey(s) + 1, self._gap(s)
        if before is None or after is None or after >= before:
            return steps
        return steps * -(-before // (before - after))


@dataclass
class For(Node):
    """Variable `slot` runs up to variable `slot` + 1; `start` sets both."""

    slot: int
    start: Action
    step: Formula
    body: Node

    def __post_init__(self) -> None:
        self.waits = self.body.waits

    @cached_property
    def _general(self) -> While:
        slot, site, plain = self.slot, self.start.site, self.start.steers and self.step.plain

        def advance(s: Strand) -> None:
            s.variables[slot] = s.variables[slot] + self.step(s)

        return While(
            Sequence([]),
            Formula(lambda s: s.variables[slot] < s.variables[slot + 1], site, plain),
            Formula(lambda s: s.variables[slot + 1] - s.variables[slot], site, plain),
            self.body,
            Action(advance, site, steers=plain),
        )

    def closure(self) -> Run:
        slot, start, body = self.slot, self.start.closure(), self.body.closure()
        general, cost = self._general.closure(), self.body.cost + 1

        def run(s: Strand) -> None:
            start(s)
            variables = s.variables
            first, end, step = variables[slot], variables[slot + 1], self.step(s)
            if first.ndim or end.ndim or step.ndim or step <= 0:
                return general(s)
            _charge(s, cost * len(range(first, end, step)))
            for variables[slot] in np.arange(first, end, step, dtype=first.dtype):
                body(s)
            return None

        return run

    def flatten(self, code: Code) -> None:
        self.start.emit(code)
        self._general.emit(code)

    def survey(self, s: Strand) -> int:
        return self.start.survey(s) + self._general.survey(s)
