"""A case: a kernel's arguments, and the values that its outputs may take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..runtime.arrays import Array
from .inputs import is_poison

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
