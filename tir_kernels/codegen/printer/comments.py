"""Comments on the roles, the loops and the waits, from what their statements read and write."""

from __future__ import annotations

from dataclasses import dataclass

from intrinsics import copies, exchanges, sync
from intrinsics.mma.instruction import Instruction
from intrinsics.tcgen05 import primitives as tcgen05
from schedules.ir.printing import joined

from . import syntax as c
from .origins import does_work
from .plan import Plan
from .syntax import Stmt, Symbol

_MOVES = {
    copies.TmaLoad: "load {reads} into {writes} by TMA",
    copies.TmaStore: "store {reads} to {writes} by TMA",
    copies.CopyAsync: "copy {reads} into {writes} by cp.async",
    copies.LoadMatrix: "load {writes} from {reads} by ldmatrix",
    copies.StoreMatrix: "stage {reads} in {writes} by stmatrix",
    exchanges.StoreAsync: "send {reads} to the CTA that adds them up",
    exchanges.StoreGlobal: "leave {reads} in {writes}",
    exchanges.LoadShared: "load another CTA's sums from {reads}",
    exchanges.LoadGlobal: "load another CTA's sums from {reads}",
    tcgen05.Load: "load {writes} from {reads}",
    tcgen05.Copy: "copy {reads} to tensor memory",
}


@dataclass(frozen=True)
class Role:
    """Threads that run code of their own, and the buffers and mbarriers that they use."""

    name: str
    threads: str
    work: list[str]
    reads: list[str]
    writes: list[str]
    waits_on: list[str]
    signals: list[str]
    meets_at_cta_barrier: bool


def activities(block: list[Stmt]) -> list[str]:
    """What the statements do, with those of one kind in one phrase."""
    kinds: dict[tuple[str, ...], list[Stmt]] = {}
    for stmt in filter(does_work, c.walk(block)):
        phrase = _phrase(stmt)
        # The two operands' moves share a phrase, if they take the same way.
        way = [name.rpartition("_")[2] for name in stmt.writes if stmt.primitive is None]
        kinds.setdefault((phrase, *way), []).append(stmt)
    return [
        phrase.format(
            reads=joined(name for x in stmts for name in x.reads if name not in x.writes),
            writes=joined(name for stmt in stmts for name in stmt.writes),
        )
        for (phrase, *_), stmts in kinds.items()
    ]


def _phrase(stmt: Stmt) -> str:
    if isinstance(stmt.primitive, Instruction):
        return f"multiply {{reads}} into {{writes}} by {stmt.primitive.form.family}"
    if type(stmt.primitive) in _MOVES:
        return _MOVES[type(stmt.primitive)]
    if stmt.kind == "assign" and not stmt.reads:
        return "compute {writes}" if c.symbols(stmt.exprs[1:]) else "initialise {writes}"
    if set(stmt.writes) & set(stmt.reads):
        return "update {writes} from {reads}" if len(stmt.reads) > 1 else "update {writes}"
    computes = stmt.kind != "assign" or any(
        part.op in ("effect", "cast") or ("float" in part.dtype and part.op in ("+", "-", "*", "/"))
        for part in c.parts(stmt.exprs[1])
    )
    return "compute {writes} from {reads}" if computes else "copy {reads} to {writes}"


def _sentence(phrases: list[str]) -> str:
    return f"{', then '.join(phrases)}."


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def purpose(block: list[Stmt], changed: list[Symbol]) -> tuple[str, str]:
    """A name for a function of these statements, which set the `changed` variables; its comment."""
    names = [symbol.hint for symbol in changed]
    if work := activities(block):
        verb = work[-1].partition(" ")[0]
        *others, target = dict.fromkeys(x.writes[0] for x in c.walk(block) if does_work(x))
        if others and len(work) == 1:  # A_tile and B_tile are tiles
            target = f"{target.rpartition('_')[2]}s"
        return f"{verb}_{target}", _capital(_sentence(work))
    if names and all(name.endswith(("slot", "phase")) for name in names):
        return "next_stage", "Go on to a pipeline's next stage. The phase flips with each lap."
    if any(name.endswith("_tile") for name in names):
        return "locate_tile", f"Work out {joined(names)} from a tile's number."
    return (f"find_{names[0]}", f"Work out {joined(names)}.") if names else ("synchronise", "")


def annotate(body: list[Stmt], plan: Plan, threads: int) -> list[Role]:
    """Give the statements their comments, and say which roles the kernel has."""
    _Waits(body).annotate(body)
    _Headings(body, plan).annotate(body)
    for stmt in body:
        test = stmt.exprs[0] if stmt.kind == "if" and stmt.orelse else None
        is_split = test and test.op == "<" and test.args[0].value == sync.WarpUniform.name
        if test and is_split and (count := c.constant(test.args[1])):
            roles = [(stmt.body, _role("Consumers", f"threads 0 to {count - 1}", stmt.body))]
            for own in (
                each for each in stmt.orelse if each.kind == "if" and each.exprs[0].op == "=="
            ):
                issues = any(isinstance(x.primitive, Instruction) for x in c.walk([own]))
                thread = _threads(own)
                roles.append(([own], _role("MMA issuer" if issues else "Producer", thread, [own])))
            for block, role in roles:
                heading = f"{role.name} ({role.threads}): {_sentence(role.work)}"
                block[0].heading = f"{heading} {block[0].heading}".strip()
            stmt.heading = "From here on, each role runs its own code."
            return [role for _, role in roles]
    return [_role("All threads", f"threads 0 to {threads - 1}", body)]


def _threads(role: Stmt) -> str:
    """Who passes a role's test, `thread == n` or `thread / size == n`, and any election inside."""
    (test,), inner = role.exprs, role.body[0]
    team, number = test.args[0], c.constant(test.args[-1]) or 0
    if inner.kind == "if" and any(x.value == sync.ElectOne.name for x in inner.exprs[0].args):
        return f"one thread of warp {number}"
    size = c.constant(team.args[-1]) if team.op in ("/", ">>") else None
    if size is None:
        return f"thread {number}"
    size = size if team.op == "/" else 1 << size
    return f"threads {number * size} to {(number + 1) * size - 1}"


def _role(name: str, threads: str, block: list[Stmt]) -> Role:
    stmts = list(c.walk(block))
    waits = [x for x in stmts if isinstance(x.primitive, sync.BarrierWait)]
    others = [x for x in stmts if x.primitive and x not in waits]
    arrivals = [x for x in others if not isinstance(x.primitive, sync.BarrierInit)]
    if name == "Consumers" and not any(isinstance(x.primitive, Instruction) for x in stmts):
        name = "Epilogue" if any(isinstance(x.primitive, tcgen05.Load) for x in stmts) else name
    # A deferred store is written before the statement that gives it its values.
    working = list(filter(does_work, stmts))
    staged = {n for x in working if isinstance(x.primitive, copies.StoreMatrix) for n in x.reads}
    stores = [x for x in working if staged & {*x.reads} or isinstance(x.primitive, copies.TmaStore)]
    return Role(
        name,
        threads,
        activities([x for x in working if x not in stores] + stores),
        list(dict.fromkeys(buffer for x in working for buffer in x.reads)),
        list(dict.fromkeys(buffer for x in working for buffer in x.writes)),
        list(dict.fromkeys(str(barrier.memory) for barrier in _barriers(waits))),
        list(dict.fromkeys(str(barrier.memory) for barrier in _barriers(arrivals))),
        any(isinstance(x.primitive, sync.BlockSync) for x in stmts),
    )


def _barriers(stmts: list[Stmt]) -> list[Symbol]:
    used = c.symbols(expr for stmt in stmts for expr in stmt.exprs)
    return [symbol for symbol in used if symbol.region and symbol.region.awaited]


class _Headings:
    def __init__(self, body: list[Stmt], plan: Plan) -> None:
        self.plan = plan
        self.outputs = {op.number for op in plan.operations if op.is_output and plan.pipelines}
        inside = [x for loop in c.walk(body) if self._is_mainloop(loop) for x in c.walk(loop.body)]
        is_deferred = any(isinstance(x.primitive, copies.TmaStore) for x in inside)
        stores = filter(self._is_epilogue, inside if is_deferred else ())
        self.deferred = {name for stmt in stores for name in stmt.writes}

    def _is_mainloop(self, stmt: Stmt) -> bool:
        return stmt.kind == "for" and stmt.symbol in self.plan.mainloops

    def _is_epilogue(self, stmt: Stmt) -> bool:
        return bool(stmt.origins) and stmt.origins <= self.outputs

    def annotate(self, block: list[Stmt], in_mainloop: bool = False) -> None:
        previous = ""
        for stmt in block:
            inner = list(c.walk([stmt]))
            if self._is_mainloop(stmt):
                work = [x for x in inner if does_work(x) and not self._is_epilogue(x)]
                stmt.heading = f"Mainloop: in each step, {_sentence(activities(work))}"
                is_simple = len(activities(work)) == 1
                others = [x for x in stmt.body if not is_simple or self._is_epilogue(x)]
                self.annotate(others, in_mainloop=True)
            elif not stmt.origins or any(self._is_mainloop(x) or _is_wait(x) for x in inner):
                if stmt.kind == "for" and stmt.symbol and stmt.symbol.hint == "wave":
                    stmt.remark = "A persistent CTA takes one tile in each wave."
                elif stmt.kind == "for" and stmt.symbol and stmt.symbol.hint == "early":
                    stmt.heading = f"Fill the first stages: {_sentence(activities([stmt]))}"
                    continue
                elif barriers := _barriers([x for x in inner if _is_init(x)]):
                    beside = ", while the other warps find the tile" * bool(stmt.orelse)
                    names = joined(x.hint for x in barriers)
                    stmt.heading = f"Set up the mbarriers {names}{beside}."
                    continue
                self.annotate(stmt.body, in_mainloop)
                self.annotate(stmt.orelse, in_mainloop)
            elif work_done := activities([stmt]):
                heading = self._heading(stmt, _sentence(work_done), in_mainloop)
                stmt.heading, previous = "" if heading == previous else heading, heading

    def _heading(self, stmt: Stmt, work: str, in_mainloop: bool) -> str:
        if not self._is_epilogue(stmt):
            return _capital(work)
        if not any(self.deferred.intersection(x.writes) for x in c.walk([stmt])):
            return _capital(work) if in_mainloop else f"Epilogue: {work}"
        which = "a piece of the previous tile" if in_mainloop else "the pieces that are left"
        return f"Deferred epilogue, for {which}: {work}"


def _is_wait(stmt: Stmt) -> bool:
    return isinstance(stmt.primitive, sync.BarrierWait | tcgen05.Wait | exchanges.TakeFlag)


def _is_init(stmt: Stmt) -> bool:
    return isinstance(stmt.primitive, sync.BarrierInit)


class _Waits:
    """Goes through the statements in their order, and keeps the work that is under way."""

    def __init__(self, body: list[Stmt]) -> None:
        self.stmts = list(c.walk(body))
        declared = [stmt for stmt in body if stmt.kind == "declare" and stmt.symbol]
        self.shared = {x.symbol.memory for x in declared if x.symbol and x.symbol.region}

    def annotate(self, body: list[Stmt]) -> None:
        for place, stmt in enumerate(self.stmts):
            if stmt.primitive:
                stmt.remark = self._remark(stmt, self.stmts[:place][::-1])
        for stmt in self.stmts:
            if stmt.kind == "for" and [type(x.primitive) for x in stmt.body] == [sync.PinRegister]:
                pinned = joined(stmt.body[0].writes)
                stmt.remark = f"Keep the compiler from moving uses of {pinned} across this point."

    def _latest(self, kind: type, before: list[Stmt]) -> Stmt:
        """The nearest such statement before, or else the first that follows."""
        found = (x for x in before + self.stmts if isinstance(x.primitive, kind))
        return next(found, Stmt("do", []))

    def _remark(self, stmt: Stmt, before: list[Stmt]) -> str:
        primitive, pending = stmt.primitive, getattr(stmt.primitive, "pending", 0)
        latest = "the latest group" if pending == 1 else f"the latest {pending} groups"
        but = f", but for {latest}" * bool(pending)
        awaited = [x.region.awaited for x in _barriers([stmt]) if x.region]
        match primitive:
            case sync.BarrierWait():
                return f"Wait until {joined(awaited or ['this phase of the mbarrier is over'])}."
            case sync.BarrierArrive() | sync.BarrierArriveAt() if awaited:
                return f"Signal that {joined(awaited)}."
            case copies.CopyAsyncArrive():
                return "Arrive once this thread's copies have landed."
            case tcgen05.Commit() if awaited:
                return f"Have the tensor core signal when {joined(awaited)}."
            case sync.WgmmaWait():
                sums = joined(self._latest(Instruction, before).writes)
                return f"Wait until the wgmmas into {sums} have finished{but}."
            case copies.CopyAsyncWait():
                copying = (x for x in self.stmts if isinstance(x.primitive, copies.CopyAsync))
                tiles = joined(name for x in copying for name in x.writes)
                return f"Wait until this thread's copies into {tiles} have landed{but}."
            case copies.TmaStoreWait():
                staging = joined(self._latest(copies.TmaStore, before).reads)
                done = "have read" if primitive.read else "have finished with"
                return f"Wait until the TMA stores {done} {staging}{but}."
            case tcgen05.Wait():
                registers = joined(self._latest(tcgen05.Transfer, before).writes)
                return f"Wait until this warp's transfers have reached {registers}."
            case exchanges.RaiseFlag():
                return "Signal that this warp's sums are in workspace."
            case exchanges.TakeFlag():
                return "Wait until the other CTA's warp has left its sums in workspace."
            case sync.GridWait():
                return "Wait until the stream's previous kernel has ended."
            case sync.BlockSync():
                return f"Wait until all threads {self._done(before)}."
            case sync.ClusterWait():
                return f"Wait until all CTAs of the cluster {self._done(before)}."
            case sync.NamedArrive():
                return "Let the next warpgroup, which waits at this barrier, take its last steps."
            case sync.WarpSync():
                return "Wait for the warp's other lanes."
        return ""

    def _done(self, before: list[Stmt]) -> str:
        """What a barrier among threads separates from what follows it."""
        for place, stmt in enumerate(before):
            if _is_init(stmt):
                return "can see that the mbarriers are set up"
            if isinstance(stmt.primitive, tcgen05.Allocate):
                return "can see where tensor memory was allocated"
            if isinstance(stmt.primitive, sync.BlockSync | sync.ClusterWait):
                before = before[:place]
                break
        work = [x for x in before if does_work(x)]
        written = [name for x in work for name in x.writes if name in self.shared]
        tiles = [x for s in self.stmts if does_work(s) for x in s.reads if x in self.shared]
        if written and not any(name in x.reads for x in work for name in written):
            return f"have filled their part of {joined(reversed(written))}"
        tiles += [name for x in work if isinstance(x.primitive, tcgen05.Load) for name in x.reads]
        return f"have finished with {joined(tiles)}" if tiles else "are here"
