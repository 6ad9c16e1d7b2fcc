"""The knobs that recipes take, and their spelling in a schedule's name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from ..marks import AUTO, CP_ASYNC, ENGINES, SPLIT_WAYS, STORES, THREADS, WORKSPACE

DEFERRED = "deferred"
_TRUTHS = {"on": True, "true": True, "yes": True, "1": True}
_TRUTHS |= {"off": False, "false": False, "no": False, "0": False}


def _integers(*lengths: int) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        parts = re.split(r"\s*[x\u00d7*,]\s*", text.strip("()[] "))
        if len(parts) not in lengths or not all(re.fullmatch(r"[0-9]{1,6}", p) for p in parts):
            examples = {1: "2", 2: "2x1", 3: "128x256x64"}
            raise ValueError(" or ".join(examples[length] for length in lengths))
        return tuple(map(int, parts))

    return parse


def _integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise ValueError("a whole number")
    return int(text)


def _switch(text: str) -> bool:
    if text not in _TRUTHS:
        raise ValueError("on or off")
    return _TRUTHS[text]


def _word(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        word = CP_ASYNC if re.fullmatch(r"cp[-_]?async", text) else text
        if word not in allowed:
            raise ValueError(" or ".join(allowed))
        return word

    return parse


def _or_auto(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: None if text == AUTO else parse(text)


def _knob(default: Any, parse: Callable[[str], Any]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Knobs:
    """None is "auto": the recipe works it out from the others. docs/schedules.md explains each."""

    tile: tuple[int, ...] = _knob((128, 128, 64), _integers(3))
    threads: tuple[int, ...] = _knob((16, 16), _integers(2))
    warps: tuple[int, ...] = _knob((2, 2), _integers(2))
    consumers: tuple[int, ...] | None = _knob(None, _or_auto(_integers(1, 2)))
    copy: str = _knob(THREADS, _word(*ENGINES))
    swizzle: int = _knob(128, _integer)
    form: str | None = _knob(None, _or_auto(str))
    a_source: str | None = _knob(None, _or_auto(_word("smem", "reg")))
    stages: int = _knob(1, _integer)
    in_flight: int = _knob(0, _integer)
    specialize: bool = _knob(False, _switch)
    ping_pong: bool = _knob(False, _switch)
    swap: bool = _knob(False, _switch)
    persist: bool = _knob(False, _switch)
    blocks_per_sm: int = _knob(1, _integer)
    share: int = _knob(1, _integer)
    unroll: bool | None = _knob(None, _or_auto(_switch))
    raster: int = _knob(1, _integer)
    split: int = _knob(1, _integer)
    cluster: tuple[int, ...] = _knob((1, 1), _integers(1, 2))
    store: str | None = _knob(THREADS, _or_auto(_word(*STORES, DEFERRED)))
    accumulators: int = _knob(1, _integer)
    pair: bool = _knob(False, _switch)
    overlap: bool = _knob(False, _switch)
    repack: bool = _knob(False, _switch)
    as_integers: bool = _knob(False, _switch)
    through: str = _knob(WORKSPACE, _word(*SPLIT_WAYS))
    stream_k: bool = _knob(False, _switch)
    load_ahead: bool = _knob(False, _switch)
    late_release: bool = _knob(False, _switch)
    by_warpgroup: bool = _knob(False, _switch)
    evict_first: bool = _knob(False, _switch)
    stagger: bool = _knob(False, _switch)


def parse(name: str, text: str) -> Any:
    (parser,) = (knob.metadata["parse"] for knob in fields(Knobs) if knob.name == name)
    try:
        return parser(text.strip().lower())
    except ValueError as expected:
        raise ValueError(f"can't read {name}={text.strip()[:40]!r}; write {expected}") from None


def spell(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return AUTO if value is None else str(value)
