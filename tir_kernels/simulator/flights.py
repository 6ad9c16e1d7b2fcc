"""Asynchronous work, between its start and its landing.

Races are judged when the work starts, so finding them doesn't depend on when it lands.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .lanes import Array, Lanes

_REMEMBERED_GROUPS = 64


class Flight:
    def __init__(self, land: Callable[[], None]) -> None:
        self._land: Callable[[], None] | None = land

    @property
    def landed(self) -> bool:
        return self._land is None

    def land(self) -> None:
        land, self._land = self._land, None
        if land:
            land()


class Groups:
    """One kind of work that each lane of a warpgroup commits in groups, and then waits for."""

    def __init__(self, width: int) -> None:
        # [age, lane]: when the lane committed that group.
        self._commits = np.zeros((_REMEMBERED_GROUPS, width), np.int32)
        self._flights: list[tuple[Lanes, int, Flight]] = []

    def add(self, lanes: Lanes, time: int, flight: Flight) -> None:
        if not flight.landed:
            self._flights.append((lanes, time, flight))

    def commit(self, lanes: Lanes, time: int) -> None:
        columns = slice(None) if lanes.full else lanes.index
        self._commits[1:, columns] = self._commits[:-1, columns]
        self._commits[0, columns] = time

    def wait(self, lanes: Lanes, pending: int) -> Array:
        """Land all but the newest groups, and give each lane's time up to which that reaches."""
        reach = self._commits[min(pending, _REMEMBERED_GROUPS - 1)] * lanes.mask
        self.land(reach)
        return lanes.pick(reach)

    def land(self, reach: Array) -> None:
        for owners, time, flight in self._flights:
            if not flight.landed and time <= owners.pick(reach).max():
                flight.land()
        self._flights = [entry for entry in self._flights if not entry[2].landed]
