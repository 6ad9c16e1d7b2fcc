"""What is asked for, apart from how it is scheduled."""

from __future__ import annotations

import operator
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from intrinsics import archs, dtypes
from intrinsics.archs import Arch
from intrinsics.dtypes import BF16, F16, F32, DType

Shape = tuple[int, int, int]

# Kernels index with int32.
MAX_ELEMENTS = 2**31 - 1
LAYOUTS = ("nn", "nt", "tn", "tt")

# op -> input type -> the result types that it can give, the default first
_RESULTS = {"matmul": {F16: (F16, BF16, F32), BF16: (BF16, F16, F32)}}


@dataclass(frozen=True, init=False)
class Problem:
    """C = A @ B, with A of M x K and B of K x N; `shape` is (M, N, K).

    `layout` has a letter for A and one for B: n is stored as written, t transposed. Without an
    `arch`, it is built for this machine's GPU.
    """

    op: str
    dtype: DType
    shape: Shape
    out_dtype: DType
    layout: str
    arch: Arch | None

    def __init__(
        self,
        op: str = "matmul",
        dtype: object = "fp16",
        shape: int | str | Iterable[int] = 4096,
        *,
        out_dtype: object = None,
        layout: str = "nt",
        arch: str | Arch | None = None,
    ) -> None:
        op = _one_of("op", str(op).strip().lower(), _RESULTS)
        operand = _one_of(f"{op}'s dtype", _operand_type(dtype), _RESULTS[op])
        results = _RESULTS[op][operand]
        result = results[0] if out_dtype is None else dtypes.parse(out_dtype)
        vars(self).update(
            op=op,
            dtype=operand,
            shape=parse_shape(shape),
            out_dtype=_one_of(f"with {operand} inputs, out_dtype", result, results),
            layout=_one_of("layout", str(layout).strip().lower(), LAYOUTS),
            arch=None if arch is None else archs.parse(arch),
        )

    @property
    def flops(self) -> int:
        m, n, k = self.shape
        return 2 * m * n * k

    def __str__(self) -> str:
        size = "x".join(map(str, self.shape))
        return f"{self.op} {size} {self.dtype} -> {self.out_dtype}, layout {self.layout}"


def parse_shape(spelling: int | str | Iterable[int]) -> Shape:
    """(M, N, K) from 4096, "128x256x64", "128,256,64" or three integers."""
    sizes = _integers(spelling)
    if len(sizes) not in (1, 3):
        raise ValueError(f"shape {spelling!r} has {len(sizes)} sizes; give MxNxK, or one for all")
    m, n, k = sizes if len(sizes) == 3 else sizes * 3
    if min(m, n, k) < 1:
        raise ValueError(f"shape {spelling!r}: every size must be at least 1")
    for name, elements in (("A", m * k), ("B", k * n), ("C", m * n)):
        if elements > MAX_ELEMENTS:
            raise ValueError(
                f"shape {m}x{n}x{k} gives {name} {elements:,} elements, and at most"
                f" {MAX_ELEMENTS:,} are allowed; split the product"
            )
    return m, n, k


def _integers(spelling: Any) -> list[int]:
    if isinstance(spelling, str):
        text = unicodedata.normalize("NFKC", spelling).strip().strip("()[]").strip()
        parts = re.split(r"\s*[xX\u00d7*,]\s*|\s+", text)
        # No leading zeros: 1,024,000 is more likely one number than three.
        if not all(re.fullmatch(r"-?(0|[1-9][0-9_]{0,20})(?<!_)", part) for part in parts):
            raise ValueError(f"can't read the shape {spelling!r}; write 4096 or 128x256x64")
        return [int(part) for part in parts]
    try:
        sizes = spelling if isinstance(spelling, Iterable) else [spelling]
        return [operator.index(size) for size in sizes]
    except TypeError:
        raise TypeError(f"a shape is one integer or three, not {spelling!r}") from None


def _operand_type(spelling: object) -> DType:
    """The one type in "fp16", "fp16,fp16" or a pair of types."""
    parts = spelling.split(",") if isinstance(spelling, str) else spelling
    given = [dtypes.parse(part) for part in (parts if isinstance(parts, list | tuple) else [parts])]
    if len(given) not in (1, 2):
        raise ValueError(f"dtype {spelling!r}: give one type, or one for A and one for B")
    if given[0] != given[-1]:
        raise ValueError(f"A of {given[0]} with B of {given[1]} is not supported; use one type")
    return given[0]


def _one_of(what: str, given: Any, allowed: Iterable[Any]) -> Any:
    if given not in allowed:
        choices = ", ".join(map(str, allowed))
        raise ValueError(f"{what} {str(given)!r} is not supported; use one of {choices}")
    return given
