"""Lengths of time, as people type them."""

from __future__ import annotations

import math
import re

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d+\.?\d*|\.\d+)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|$)\s*"
_LONGEST = 40


def seconds_in(what: str, given: float | str | None) -> float:
    """From 90, "90s", "1.5 min" or "1h30m". None and "none" are for ever."""
    text = str(given).strip().lower()
    if text in ("none", "inf"):
        return math.inf
    seconds = math.nan
    if isinstance(given, int | float):
        seconds = given
    elif len(text) <= _LONGEST and re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(n) * _UNITS[unit[:1]] for n, unit in re.findall(_PART, text))
    if not seconds > 0:
        raise ValueError(
            f"{what} is {text[:_LONGEST]!r}; give a time above 0, such as 60s, 5m or 1h, or none"
        )
    return seconds
