"""Running one launch: which strand goes next, when asynchronous work lands, and deadlocks."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .findings import Finding, Kind, finding
from .machine import Cluster, Launch, Strand, Warpgroup

_START_STEPS = 100
_LONGEST_TURN = 24
# With random landing, the chance that one piece of asynchronous work lands after a turn.
_LANDING_CHANCE = 0.5
# How often polling loops may go round while nothing changes, before that counts as a deadlock.
_PATIENCE = 5000
_LISTED_WAITS = 12
# A read of unwritten memory that one of these follows was only a symptom.
_EXPLANATIONS = (Kind.RACE, Kind.EXPECT_TX)


@np.errstate(all="ignore")
def estimate(launch: Launch) -> int:
    """The steps that the whole launch will take, if its other blocks are like its first."""
    groups = Cluster(launch, 0).blocks[0].groups
    steps = sum(launch.program.tree.survey(group.strands[0]) + _START_STEPS for group in groups)
    return steps * math.prod(launch.grid)


# Idle lanes compute on whatever they hold, and the GPU has no floating-point exceptions.
@np.errstate(all="ignore")
def run(launch: Launch) -> None:
    timeline = launch.gpu.timeline
    timeline.launched_at = timeline.now
    try:
        _Scheduler(launch).run()
    except Finding as found:
        if launch.suspicion is None or found.kind in _EXPLANATIONS:
            raise
    if launch.suspicion:
        raise launch.suspicion


class _Scheduler:
    """Each SM holds one block at a time, and clusters start in order as SMs fall free."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.random = launch, launch.gpu.random
        self.unstarted: Iterator[int] = iter(range(math.prod(launch.clusters)))
        self.groups: list[Warpgroup] = []
        self.idle_since, self.idle_turns = -1, 0
        for _ in range(max(launch.gpu.sm_count // math.prod(launch.cluster), 1)):
            self._start_cluster()

    def run(self) -> None:
        launch = self.launch
        while self.groups:
            strand = self._choose(held_back=False)
            if strand is None and launch.suspicion:
                if self._land_one():
                    continue
                strand = self._choose(held_back=True)
            if strand:
                self._turn(strand)
                if launch.gpu.landing == "random" and self.random.random() < _LANDING_CHANCE:
                    self._land_one()
            elif not self._land_one() and not self._poll_again():
                raise self._deadlock()
        while self._land_one():
            pass

    def _start_cluster(self) -> None:
        number = next(self.unstarted, None)
        if number is not None:
            blocks = Cluster(self.launch, number).blocks
            self.groups += [group for block in blocks for group in block.groups]

    def _choose(self, held_back: bool) -> Strand | None:
        """In a random warpgroup, the strand furthest behind, so that it rejoins the others."""
        first = self.random.randrange(len(self.groups))
        for group in self.groups[first:] + self.groups[:first]:
            if group.held_back != held_back:
                continue
            ready = [s for s in group.strands if s.wait is None or s.wait.over()]
            if ready:
                strand = min(ready, key=lambda s: s.next)
                for other in ready:
                    if other is not strand and other.next == strand.next:
                        strand.absorb(other)
                strand.wait = None
                return strand
        return None

    def _turn(self, s: Strand) -> None:
        instructions, group = self.launch.program.instructions, s.group
        for _ in range(self.random.randint(1, _LONGEST_TURN)):
            instructions[s.next](s)
            if s.wait or not s.lanes or group.held_back:
                break
            if len(group.strands) > 1 and any(
                other is not s and other.wait is None and other.next <= s.next
                for other in group.strands
            ):
                break
        if not group.strands:
            self.groups.remove(group)
            if not any(block.running for block in group.block.cluster.blocks):
                self._retire(group.block.cluster)

    def _retire(self, cluster: Cluster) -> None:
        self._start_cluster()
        # Break the cycles: its arrays are too large to wait for the collector.
        for block in cluster.blocks:
            block.groups.clear()
        cluster.blocks.clear()

    def _land_one(self) -> bool:
        flights = self.launch.flights
        while flights:
            flight = flights.pop(self.random.randrange(len(flights)))
            if not flight.landed:
                flight.land()
                return True
        return False

    def _strands(self) -> list[Strand]:
        return [strand for group in self.groups for strand in group.strands]

    def _poll_again(self) -> bool:
        if self.idle_since != self.launch.progress:
            self.idle_since, self.idle_turns = self.launch.progress, 0
        self.idle_turns += 1
        pollers = [s for s in self._strands() if s.wait and s.wait.polling]
        if self.idle_turns > _PATIENCE:
            return False
        for strand in pollers:
            strand.wait = None
        return bool(pollers)

    def _deadlock(self) -> Finding:
        waits = [(s, s.wait) for s in self._strands() if s.wait]
        waits.sort(key=lambda entry: (entry[1].kind() == Kind.DEADLOCK, entry[0].clocks.serial))
        lines = [
            f"\n  {s.name()}: waiting for {wait.reason()}\n    at: {s.site}"
            for s, wait in waits[:_LISTED_WAITS]
        ]
        if len(waits) > _LISTED_WAITS:
            lines.append(f"\n  and {len(waits) - _LISTED_WAITS} more")
        return finding(waits[0][1].kind(), f"no thread can go on{''.join(lines)}")
