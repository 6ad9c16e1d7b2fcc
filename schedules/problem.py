"""What is asked for, apart from how it is scheduled."""

from __future__ import annotations

import operator
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from intrinsics import archs, dtypes
from intrinsics.archs import Arch
from intrinsics.dtypes import B1, BF16, E4M3, E5M2, F16, F32, F64, S4, S8, S32, TF32, U4, U8, DType

Shape = tuple[int, int, int]

# Kernels index with int32.
MAX_ELEMENTS = 2**31 - 1
WORD_BITS = 32
LAYOUTS = ("nn", "nt", "tn", "tt")
OPS = ("matmul", "binary")
BITOPS = ("xor", "and")
FAST = "fast"
# The name of a batch axis's size in a program.
BATCH = "batch"
# A scale is a number, an array of one element, or a vector with a value for each row or column.
SCALAR, TENSOR, ROW, COLUMN = "scalar", "tensor", "row", "column"


class _Kind(NamedTuple):
    """Types that can be multiplied by each other. The first result is the default."""

    operands: tuple[DType, ...]
    accumulator: DType
    results: tuple[DType, ...]
    other_sums: tuple[str, ...] = ()


_KINDS = {
    operand: kind
    for kind in (
        _Kind((F64,), F64, (F64, F32)),
        _Kind((F32,), F32, (F32, F16, BF16)),
        _Kind((TF32,), F32, (F32, F16, BF16)),
        _Kind((F16,), F32, (F16, BF16, F32), (F16.carrier,)),
        _Kind((BF16,), F32, (BF16, F16, F32)),
        _Kind((E4M3, E5M2), F32, (BF16, F16, F32), (FAST, F16.carrier)),
        _Kind((S8, U8), S32, (S32, F32, F16, BF16)),
        _Kind((S4, U4), S32, (S32, F32, F16, BF16)),
        _Kind((B1,), S32, (S32,)),
    )
    for operand in kind.operands
}


@dataclass(frozen=True, init=False)
class Problem:
    """C = A @ B, with A of M x K and B of K x N; `shape` is (M, N, K). See docs/types.md.

    `layout` has a letter for A and one for B: n is stored as written, t transposed. `op` follows
    from the type, which is fp16 unless the op is "binary". Without an `arch`, it is built for this
    machine's GPU. With a `batch`, A, B and C have a leading axis of so many entries.
    """

    op: str
    dtype: DType
    shape: Shape
    b_dtype: DType
    out_dtype: DType
    accumulate: str | None
    bitop: str | None
    scale_a: str | None
    scale_b: str | None
    layout: str
    arch: Arch | None
    batch: int | None

    def __init__(
        self,
        op: str | None = None,
        dtype: object = None,
        shape: int | str | Iterable[int] = 4096,
        *,
        b_dtype: object = None,
        out_dtype: object = None,
        precision: object = None,
        accumulate: object = None,
        bitop: str | None = None,
        scale_a: str | None = None,
        scale_b: str | None = None,
        layout: str = "nt",
        arch: str | Arch | None = None,
        batch: int | None = None,
    ) -> None:
        op = _word("op", op, OPS)
        if dtype is None:
            dtype = B1 if op == "binary" or (bitop and not op) else F16
        a, b = _operand_types(dtype, b_dtype, precision)
        is_binary = a == B1
        if op and (op == "binary") != is_binary:
            raise ValueError(f"the op binary takes b1, and matmul all other types; got {op} of {a}")
        if bitop is not None and not is_binary:
            raise ValueError(f"bitop is for b1 operands, and these are {a}; leave it out")
        scales = {
            "scale_a": _word("scale_a", scale_a, (SCALAR, TENSOR, ROW)),
            "scale_b": _word("scale_b", scale_b, (SCALAR, TENSOR, COLUMN)),
        }
        vars(self).update(
            op="binary" if is_binary else "matmul",
            dtype=a,
            shape=parse_shape(shape, per_stored(a)),
            b_dtype=b,
            out_dtype=_result_type(a, out_dtype, scaled=any(scales.values())),
            accumulate=_accumulation(a, accumulate),
            bitop=(_word("bitop", bitop, BITOPS) or BITOPS[0]) if is_binary else None,
            **scales,
            layout=_word("layout", str(layout), LAYOUTS),
            arch=None if arch is None else archs.parse(arch),
            batch=_batch(batch),
        )

    @property
    def precision(self) -> str | None:
        return self.dtype.name if self.dtype in (F32, TF32) else None

    @property
    def accumulator(self) -> DType:
        return F16 if self.accumulate == F16.carrier else _KINDS[self.dtype].accumulator

    @property
    def scale_dtype(self) -> DType:
        return F64 if self.dtype == F64 else F32

    @property
    def per_stored(self) -> int:
        return per_stored(self.dtype)

    @property
    def stored_shape(self) -> Shape:
        """The program's sizes: with packed operands, its K counts words."""
        m, n, k = self.shape
        return m, n, -(-k // self.per_stored)

    @property
    def flops(self) -> int:
        m, n, k = self.shape
        return 2 * m * n * k * (self.batch or 1)

    def keywords(self) -> dict[str, Any]:
        """As JSON can hold it, and as `Problem` takes it."""
        return {
            name: {"shape": list(self.shape), "batch": self.batch}.get(name, str(value))
            for name, value in vars(self).items()
            if value is not None
        }

    def __str__(self) -> str:
        """All but the arch: the cache takes this for the program's name."""
        size = "x".join(map(str, self.shape))
        types = ",".join(dict.fromkeys((self.dtype.name, self.b_dtype.name)))
        options = ("layout", "accumulate", "bitop", "scale_a", "scale_b", "batch")
        rest = "".join(f", {name} {value}" for name in options if (value := getattr(self, name)))
        return f"{self.op} {size} {types} -> {self.out_dtype}{rest}"


def per_stored(dtype: DType) -> int:
    """How many entries a stored element holds: types narrower than a byte are packed in words."""
    return WORD_BITS // dtype.bits if dtype.bits < 8 else 1


def parse_shape(spelling: int | str | Iterable[int], per_stored: int = 1) -> Shape:
    """(M, N, K) from 4096, "128x256x64", "128,256,64" or three integers."""
    sizes = _integers(spelling)
    if len(sizes) not in (1, 3):
        raise ValueError(f"shape {spelling!r} has {len(sizes)} sizes; give MxNxK, or one for all")
    m, n, k = sizes if len(sizes) == 3 else sizes * 3
    if min(m, n, k) < 1:
        raise ValueError(f"shape {spelling!r}: every size must be at least 1")
    depth = -(-k // per_stored)
    for name, elements in (("A", m * depth), ("B", depth * n), ("C", m * n), ("K", k)):
        if elements > MAX_ELEMENTS:
            raise ValueError(
                f"shape {m}x{n}x{k} gives {name} {elements:,} elements, and at most"
                f" {MAX_ELEMENTS:,} are allowed; split the product"
            )
    return m, n, k


def _batch(given: Any) -> int | None:
    if given is None:
        return None
    try:
        count = operator.index(given)
    except TypeError:
        raise TypeError(f"batch is a number of matrices, not {given!r}") from None
    if not 1 <= count <= MAX_ELEMENTS:
        raise ValueError(f"batch is {count}, and must be from 1 to {MAX_ELEMENTS:,}")
    return count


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


def _operand_types(spelling: object, second: object, precision: object) -> tuple[DType, DType]:
    """A's and B's types, from "fp16", "int8,uint8" or a pair."""
    parts = spelling.split(",") if isinstance(spelling, str) else spelling
    parts = list(parts) if isinstance(parts, list | tuple) else [parts]
    given = [dtypes.parse(part) for part in parts + ([] if second is None else [second])]
    if len(given) not in (1, 2):
        raise ValueError(f"dtype {spelling!r}: give one type, or one for A and one for B")
    if precision is not None:
        wanted = _one_of("precision", _type_or_word(precision), (F32, TF32))
        if other := next((dtype for dtype in given if dtype not in (F32, wanted)), None):
            raise ValueError(f"precision {wanted} is for fp32 operands, not {other}; leave it out")
        given = [wanted]
    a, b = (_one_of("dtype", dtype, _KINDS) for dtype in (given[0], given[-1]))
    if b not in _KINDS[a].operands:
        mixes = ", ".join(
            " with ".join(map(str, kind.operands))
            for kind in dict.fromkeys(_KINDS.values())
            if len(kind.operands) > 1
        )
        raise ValueError(f"A of {a} with B of {b} is not supported; use one type, or mix {mixes}")
    return a, b


def _result_type(operand: DType, spelling: object, scaled: bool) -> DType:
    results = [result for result in _KINDS[operand].results if result.is_float or not scaled]
    if not results:
        raise ValueError(f"a product of {operand} takes no scales")
    result = results[0] if spelling is None else dtypes.parse(spelling)
    what = f"with {operand} inputs{' and scales' * scaled}, out_dtype"
    found: DType = _one_of(what, F32 if result == TF32 == operand else result, results)
    return found


def _accumulation(operand: DType, spelling: object) -> str | None:
    """None for the usual way, which may also be named."""
    kind, given = _KINDS[operand], _type_or_word(spelling)
    if spelling is None or given == kind.accumulator:
        return None
    allowed = (kind.accumulator.carrier, *kind.other_sums)
    name = given.carrier if isinstance(given, DType) and given != TF32 else str(given)
    return str(_one_of(f"with {operand} inputs, accumulate", name, allowed))


def _type_or_word(spelling: object) -> DType | str:
    try:
        return dtypes.parse(spelling)
    except ValueError:
        return str(spelling).strip().lower()


def _word(what: str, given: object, allowed: Iterable[str]) -> str | None:
    return None if given is None else str(_one_of(what, str(given).strip().lower(), allowed))


def _one_of(what: str, given: Any, allowed: Iterable[Any]) -> Any:
    if given not in allowed:
        choices = ", ".join(map(str, allowed))
        raise ValueError(f"{what} {str(given)!r} is not supported; use one of {choices}")
    return given
