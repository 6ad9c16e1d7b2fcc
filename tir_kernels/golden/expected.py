"""A case: a kernel's arguments, and the values that its outputs may take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..runtime.arrays import Array
from .inputs import is_poison

EDGE = 8
_MAP_ROWS, _MAP_COLUMNS, _EXAMPLES = 16, 64, 4


class Expected(Protocol):
    def wrong(self, got: Array) -> Array:
        """A mask of the elements that are known to be wrong."""

    def allowed(self, index: tuple[int, ...]) -> Interval: ...


@dataclass(frozen=True)
class Interval:
    """Each element lies in [low, high]. NaN bounds ask for NaN; (-inf, inf) allows anything."""

    low: Array
    high: Array

    def wrong(self, got: Array) -> Array:
        with np.errstate(invalid="ignore"):
            values = got.astype(self.low.dtype)
        wrong = np.asarray(~((self.low <= values) & (values <= self.high)))
        if wrong.any():
            free = np.isnan(self.low) | ((self.low == -np.inf) & (self.high == np.inf))
            wrong &= ~(free & np.isnan(values))
        return wrong

    def allowed(self, index: tuple[int, ...]) -> Interval:
        return Interval(self.low[index], self.high[index])

    def __str__(self) -> str:
        low, high = _spelled(self.low), _spelled(self.high)
        return low if low == high else f"{low} to {high}"


@dataclass(frozen=True)
class Sampled:
    """The edges and some other rows and columns, in full. `interval` takes rows and columns.

    If poison `is_never_right`, an element that was never written shows anywhere.
    """

    interval: Callable[[Any, Any], Interval]
    rows: Array
    columns: Array
    in_rows: Interval
    in_columns: Interval
    is_never_right: bool

    @classmethod
    def of(
        cls,
        shape: tuple[int, int],
        interval: Callable[[Any, Any], Interval],
        count: int,
        is_never_right: bool,
    ) -> Sampled:
        rng = np.random.default_rng(0)
        rows, columns = (
            np.unique(np.r_[-EDGE:EDGE, rng.integers(0, extent, count)] % extent)
            for extent in shape
        )
        intervals = interval(rows, slice(None)), interval(slice(None), columns)
        return cls(interval, rows, columns, *intervals, is_never_right)

    def wrong(self, got: Array) -> Array:
        wrong = is_poison(got) & self.is_never_right
        wrong[self.rows] |= self.in_rows.wrong(got[self.rows])
        wrong[:, self.columns] |= self.in_columns.wrong(got[:, self.columns])
        return wrong

    def allowed(self, index: tuple[int, ...]) -> Interval:
        return self.interval(*(np.array([at]) for at in index)).allowed((0, 0))


@dataclass(frozen=True)
class Gathered:
    """Each part is what some of the rows hold, which are listed in rising order."""

    parts: list[tuple[Array, Expected]]

    def wrong(self, got: Array) -> Array:
        wrong = np.ones(got.shape, bool)
        for rows, part in self.parts:
            wrong[rows] = part.wrong(got[rows])
        return wrong

    def allowed(self, index: tuple[int, ...]) -> Interval:
        rows, part = next(pair for pair in self.parts if index[0] in pair[0])
        return part.allowed((int(np.searchsorted(rows, index[0])), *index[1:]))


@dataclass(frozen=True)
class Cycle:
    """A batch whose entries are these, over and over."""

    entries: list[Expected]

    def wrong(self, got: Array) -> Array:
        wrong, period = np.empty(got.shape, bool), len(self.entries)
        for turn, entry in enumerate(self.entries):
            alike = got[turn::period]
            at_once = isinstance(entry, Interval)
            wrong[turn::period] = entry.wrong(alike) if at_once else list(map(entry.wrong, alike))
        return wrong

    def allowed(self, index: tuple[int, ...]) -> Interval:
        return self.entries[index[0] % len(self.entries)].allowed(index[1:])


@dataclass(frozen=True)
class Case:
    """`outputs` is by position in `arguments`; no other array may change. `how` is for people."""

    data: str
    how: str
    arguments: list[Any]
    outputs: dict[int, Expected]


def describe_failure(name: str, got: Array, wrong: Array, expected: Expected) -> str:
    count, unwritten = int(wrong.sum()), int((wrong & is_poison(got)).sum())
    lines = [f"{count:,} of the {got.size:,} elements of {name} are wrong"]
    if unwritten:
        lines[0] += f", and {unwritten:,} of those were never written"
    places = np.flatnonzero(wrong)
    for place in places[np.linspace(0, count - 1, min(count, _EXAMPLES)).astype(int)]:
        index = tuple(int(i) for i in np.unravel_index(place, got.shape))
        lines.append(
            f"  {name}{list(index)} is {_spelled(got[index])}, not {expected.allowed(index)}"
        )
    return "\n".join([*lines, *_picture(wrong.reshape(-1, got.shape[-1] if got.ndim else 1))])


def _spelled(value: Any) -> str:
    """With enough digits to tell neighbours apart."""
    if value.dtype.kind in "iu":
        return str(value)
    digits = 9 if "float" in value.dtype.name and value.itemsize <= 4 else 17
    return f"{float(value):.{digits}g}"


def _picture(wrong: Array) -> list[str]:
    """Cells are a power of two each way, so that they line up with tiles and fragments."""
    height, width = (
        1 << (-(-extent // most) - 1).bit_length()
        for extent, most in zip(wrong.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)
    )
    rows, columns = (np.flatnonzero(wrong.any(axis)) for axis in (1, 0))
    lines = [
        f"They lie in rows {rows[0]}-{rows[-1]} and columns {columns[0]}-{columns[-1]}."
        f" A cell is {height} x {width}: # all wrong, + some, . none"
    ]
    for top in range(0, wrong.shape[0], height):
        band = wrong[top : top + height]
        cells = (band[:, left : left + width] for left in range(0, band.shape[1], width))
        marks = "".join("#" if cell.all() else "+" if cell.any() else "." for cell in cells)
        lines.append(f"{top:>8} {marks}")
    return lines
