"""The golden of a dense matmul, in numpy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from schedules.problem import Problem

from ..runtime.arrays import Array, numpy_type
from . import inputs
from .expected import Case, Expected, Interval

# Up to this many products, 4096^3, every element is compared.
FULL_CHECK_LIMIT = 2**36
_EDGE, _SAMPLES = 8, 112


def sum_error(terms: int, accumulator: str) -> float:
    """How far a sum of products can be off, in any order, as a part of the sum of their sizes.

    Tensor cores truncate, so each addition may lose a whole epsilon and not half of one. The 8 more
    cover a short sum padded to one instruction, and the roundings in working out the bound.
    """
    return float(np.expm1((terms + 8) * inputs.epsilon(accumulator)))


@lru_cache(maxsize=1)
def cases(problem: Problem, seed: int) -> tuple[Case, Case]:
    """The last problem's cases are kept, since many schedules are checked on one problem."""
    m, n, k = problem.shape
    rng = np.random.default_rng(seed)
    shapes = [(m, k)[:: _order(problem, 0)], (k, n)[:: _order(problem, 1)]]
    dtype, coarsest = problem.dtype.carrier, inputs.epsilon(problem.out_dtype.carrier)
    integers = [inputs.small_integers(rng, shape, dtype, k, coarsest) for shape in shapes]
    normal = [inputs.random_values(rng, shape, dtype) for shape in shapes]
    return (
        case_of(problem, integers, "small integers", exact=True),
        case_of(problem, normal, "random data"),
    )


def case_of(problem: Problem, stored: list[Array], data: str, exact: bool = False) -> Case:
    """`stored` is A and B in the problem's layout."""
    m, n, k = problem.shape
    a, b = (x.astype(np.float32) for x in stored)
    product = _Product(
        a if _order(problem, 0) > 0 else a.T,
        b if _order(problem, 1) > 0 else b.T,
        problem.out_dtype.carrier,
        exact,
    )
    how = "exactly" if exact else "within the error bound"
    expected: Expected
    if m * n * k <= FULL_CHECK_LIMIT:
        expected, how = product.interval(), f"every element, {how}"
    else:
        expected = _Sampled.of(product)
        how = f"the edges and sampled rows and columns, {how}" + ", and a checksum of all" * exact
    return Case(data, how, [*stored, inputs.poisoned((m, n), product.out_dtype)], {2: expected})


def _order(problem: Problem, operand: int) -> int:
    return 1 if problem.layout[operand] == "n" else -1


@dataclass(frozen=True)
class _Product:
    a: Array
    b: Array
    out_dtype: str
    exact: bool

    @np.errstate(all="ignore")
    def interval(
        self, rows: Array | slice = slice(None), columns: Array | slice = slice(None)
    ) -> Interval:
        a, b = self.a[rows], self.b[:, columns]
        if self.exact:  # every partial sum is an integer that float32 holds
            value = self._rounded(a @ b)
            return Interval(value, value)
        terms = a.shape[1]
        value, error = np.zeros((2, a.shape[0], b.shape[1]))
        # A thin sample takes K in bands, or widening the other operand would be most of the work.
        band = max(256, 2 * min(value.shape))
        for k in range(0, terms, band):
            left, right = a[:, k : k + band], b[k : k + band]
            value += left.astype(np.float64) @ right.astype(np.float64)
            error += np.abs(left) @ np.abs(right)
        error *= sum_error(terms, "float32")
        error += terms * float(np.finfo(np.float32).smallest_subnormal)
        # Rounding keeps order, so the rounded ends bound the rounded result.
        low, high = self._rounded(value - error), self._rounded(value + error)
        if (overflowed := ~np.isfinite(error)).any():
            decided = ~np.isfinite(value)
            low[overflowed] = np.where(decided, value, -np.inf)[overflowed]
            high[overflowed] = np.where(decided, value, np.inf)[overflowed]
        return Interval(low, high)

    def _rounded(self, values: Array) -> Array:
        return values.astype(np.float32).astype(numpy_type(self.out_dtype)).astype(np.float32)


@dataclass(frozen=True)
class _Sampled:
    """Some rows and columns in full. On exact data, a weighted sum of each row covers the rest."""

    product: _Product
    rows: Array
    columns: Array
    in_rows: Interval
    in_columns: Interval
    weights: Array
    row_sums: Array | None

    @classmethod
    def of(cls, product: _Product) -> _Sampled:
        rng = np.random.default_rng(0)
        m, n = product.a.shape[0], product.b.shape[1]
        rows, columns = (
            np.unique(np.r_[-_EDGE:_EDGE, rng.integers(0, extent, _SAMPLES)] % extent)
            for extent in (m, n)
        )
        weights = np.asarray(rng.integers(1, 1024, n), np.float64)
        sums = _times(product.a, _times(product.b, weights)) if product.exact else None
        intervals = product.interval(rows=rows), product.interval(columns=columns)
        return cls(product, rows, columns, *intervals, weights, sums)

    def wrong(self, got: Array) -> Array:
        wrong = inputs.is_poison(got)
        wrong[self.rows] |= self.in_rows.wrong(got[self.rows])
        wrong[:, self.columns] |= self.in_columns.wrong(got[:, self.columns])
        if self.row_sums is not None:
            suspects = np.flatnonzero(_times(got, self.weights) != self.row_sums)
            wrong[suspects] |= self.product.interval(rows=suspects).wrong(got[suspects])
        return wrong

    def allowed(self, index: tuple[int, ...]) -> Interval:
        row, column = index
        return self.product.interval(np.array([row]), np.array([column])).allowed((0, 0))


@np.errstate(invalid="ignore")
def _times(matrix: Array, vector: Array) -> Array:
    """In float64, where these integer sums are exact; a band at a time, to stay in cache."""
    bands = np.array_split(matrix, -(-matrix.size // 2**20))
    return np.concatenate([band.astype(np.float64) @ vector for band in bands])
