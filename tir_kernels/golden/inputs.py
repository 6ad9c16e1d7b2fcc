"""Data for checks and benchmarks. Values are looked up in a table, which is quick for any type."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ..runtime.arrays import Array, numpy_type
from ..runtime.signature import Parameter, Sizes

# Every bit set: NaN in each float type.
POISON = 0xFF
# How many different matrices a batch takes turns among. A prime, so that no index which wraps at a
# power of two meets the same one.
PERIOD = 13

_TABLE = 2**16
_SIGMAS = 10


def is_float(dtype: str) -> bool:
    return "float" in dtype


def epsilon(dtype: str) -> float:
    """The gap between 1 and the next value; 0 for integers."""
    return float(ml_dtypes.finfo(numpy_type(dtype)).eps) if is_float(dtype) else 0.0


def poisoned(shape: tuple[int, ...], dtype: str) -> Array:
    item = np.full(numpy_type(dtype).itemsize, POISON, np.uint8).view(numpy_type(dtype))
    return np.broadcast_to(item[0:1].reshape(()), shape)


def is_poison(array: Array) -> Array:
    bits = np.dtype(f"u{array.itemsize}")
    return np.asarray(array.view(bits) == np.iinfo(bits).max)


def small_integers(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: str, terms: int, coarsest: float
) -> Array:
    """Integers in -3..3, so small or sparse that a sum of `terms` products needs no rounding.

    `coarsest` is the largest epsilon that the sum meets. An error of 1 then always shows.
    """
    variance = 2 / coarsest / _SIGMAS / math.sqrt(terms) if coarsest else math.inf
    reach = max((r for r in (1, 2, 3) if r * (r + 1) / 3 <= variance), default=0)
    if reach:
        table = np.resize(np.arange(-reach, reach + 1), _TABLE)
    else:
        table = np.zeros(_TABLE, int)
        pairs = max(1, int(variance * _TABLE / 2))
        table[: 2 * pairs] = np.resize([-1, 1], 2 * pairs)
    return _drawn(rng, shape, dtype, table)


def random_values(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Standard normal floats, or integers that fit any 8-bit type."""
    table = rng.standard_normal(_TABLE) if is_float(dtype) else rng.integers(-127, 128, _TABLE)
    return _drawn(rng, shape, dtype, table)


def random_bits(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Integers over the type's whole range."""
    size = math.prod(shape) * numpy_type(dtype).itemsize
    octets = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)
    return np.asarray(octets[:size].view(numpy_type(dtype)).reshape(shape))


def scalars(parameters: list[Parameter], sizes: Sizes) -> dict[str, int]:
    """A value for each scalar parameter: its size if it is one, else 2, 3 and so on."""
    names = [parameter.name for parameter in parameters if parameter.dims is None]
    return {name: sizes.get(name, 2 + place) for place, name in enumerate(names)}


def _drawn(rng: np.random.Generator, shape: tuple[int, ...], dtype: str, table: Array) -> Array:
    if numpy_type(dtype) == np.bool_:
        table = table > 0
    elif dtype.startswith("uint"):
        table = np.abs(table)
    values = table.astype(numpy_type(dtype))
    picks = rng.integers(0, _TABLE, math.prod(shape), np.uint16)
    return values.view(f"u{values.itemsize}")[picks].view(values.dtype).reshape(shape)
