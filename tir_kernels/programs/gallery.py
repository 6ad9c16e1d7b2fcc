"""Contractions as users write them, for `tirk.einsum`, `tirk bench programs` and `tirk soak`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tvm import te, tirx

Size = Any
_SUM = "float32"


def _product(a: Any, b: Any) -> Any:
    return a.astype(_SUM) * b.astype(_SUM)


def _rounded(sums: Any, dtype: str) -> Any:
    return te.compute(sums.shape, lambda *at: sums[at].astype(dtype), "Y")


def einsum(
    subscripts: str,
    sizes: Mapping[str, Size],
    dtype: str = "bfloat16",
    out_dtype: str | None = None,
) -> tirx.PrimFunc:
    operands, _, result = subscripts.partition("->")
    left, right = operands.split(",")
    a, b = (
        te.placeholder([sizes[letter] for letter in letters], dtype, name)
        for name, letters in (("A", left), ("B", right))
    )
    summed = {x: te.reduce_axis((0, sizes[x]), x) for x in left + right if x not in result}

    def element(*at: Any) -> Any:
        axes = dict(zip(result, at, strict=True)) | summed
        term = _product(a[tuple(map(axes.get, left))], b[tuple(map(axes.get, right))])
        return te.sum(term, list(summed.values()))

    sums = te.compute([sizes[letter] for letter in result], element, "Sum")
    return te.create_prim_func([a, b, _rounded(sums, out_dtype or dtype)])


def convolution(
    batch: Size, side: int, channels: int, stride: int = 1, dtype: str = "float16"
) -> tirx.PrimFunc:
    """3 x 3 with a padding of 1. The image is NHWC, and the filter OHWI."""
    image = te.placeholder((batch, side, side, channels), dtype, "X")
    filters = te.placeholder((channels, 3, 3, channels), dtype, "W")
    r, s, c = (te.reduce_axis((0, n), name) for n, name in ((3, "r"), (3, "s"), (channels, "c")))

    def padded(n: Any, y: Any, x: Any) -> Any:
        is_inside = tirx.all(y >= 0, y < side, x >= 0, x < side)
        return tirx.if_then_else(is_inside, image[n, y, x, c], tirx.const(0, dtype))

    def element(n: Any, p: Any, q: Any, o: Any) -> Any:
        pixel = padded(n, p * stride + r - 1, q * stride + s - 1)
        return te.sum(_product(pixel, filters[o, r, s, c]), [r, s, c])

    length = (side - 1) // stride + 1
    sums = te.compute((batch, length, length, channels), element, "Sum")
    return te.create_prim_func([image, filters, _rounded(sums, dtype)])


def _layer(shape: tuple[Size, ...], dtype: str, read: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """X, W and their product, in which `read(X, i, k)` is the first factor."""
    m, n, k = shape
    x = te.placeholder((m, k), dtype, "X")
    return x, *_times(x, n, "", read)


def _times(x: Any, columns: Size, suffix: str, read: Callable[..., Any]) -> tuple[Any, Any]:
    """New weights, and x times them."""
    m, k = x.shape
    w, along = te.placeholder((columns, k), x.dtype, f"W{suffix}"), te.reduce_axis((0, k), "k")

    def element(i: Any, j: Any) -> Any:
        return te.sum(_product(read(x, i, along), w[j, along]), along)

    return w, te.compute((m, columns), element, f"Sum{suffix}")


def _plainly(x: Any, i: Any, k: Any) -> Any:
    return x[i, k]


def plain(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    x, w, sums = _layer(shape, dtype, _plainly)
    return te.create_prim_func([x, w, _rounded(sums, dtype)])


def gated(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    """silu(x W) * (x W2)."""
    x, w, gate = _layer(shape, dtype, _plainly)
    other, up = _times(x, shape[1], "2", _plainly)
    both = te.compute(up.shape, lambda *at: gate[at] * tirx.sigmoid(gate[at]) * up[at], "Gated")
    return te.create_prim_func([x, w, other, _rounded(both, dtype)])


def gated_int4(shape: tuple[Size, ...], group: int = 32, dtype: str = "bfloat16") -> tirx.PrimFunc:
    """relu(x W) * (x V), with the rows of both in one array of 4-bit codes, 8 to a word."""
    m, n, k = shape
    x = te.placeholder((m, k), dtype, "X")
    codes = te.placeholder((2 * n, k // 8), "uint32", "Q")
    scales = te.placeholder((2 * n, k // group), dtype, "S")

    def times(first: Size, name: str) -> Any:
        along = te.reduce_axis((0, k), "k")

        def element(i: Any, j: Any) -> Any:
            code = codes[first + j, along // 8] >> (along % 8 * 4).astype("uint32")
            centred = (code & tirx.const(15, "uint32")).astype(dtype) - tirx.const(8, dtype)
            return te.sum(_product(x[i, along], centred * scales[first + j, along // group]), along)

        return te.compute((m, n), element, name)

    gate, up, zero = times(0, "Gate"), times(n, "Up"), tirx.const(0, _SUM)
    both = te.compute((m, n), lambda *at: tirx.max(gate[at], zero) * up[at], "Gated")
    return te.create_prim_func([x, codes, scales, _rounded(both, dtype)])


def chained(shape: tuple[Size, ...], hidden: int = 128, dtype: str = "bfloat16") -> tirx.PrimFunc:
    """relu(x W) W2."""
    m, n, k = shape
    x, w, first = _layer((m, hidden, k), dtype, _plainly)
    zero = tirx.const(0, _SUM)
    active = te.compute(first.shape, lambda *at: tirx.max(first[at], zero).astype(dtype), "Active")
    other, second = _times(active, n, "2", _plainly)
    return te.create_prim_func([x, w, other, _rounded(second, dtype)])


def gathered(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    rows = te.placeholder(shape[:1], "int32", "rows")
    x, w, sums = _layer(shape, dtype, lambda x, i, k: x[rows[i], k])
    return te.create_prim_func([x, w, rows, _rounded(sums, dtype)])


def triangular(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    """Row i sums only up to k = i, as causal attention's second product does."""
    zero = tirx.const(0, dtype)
    x, w, sums = _layer(shape, dtype, lambda x, i, k: tirx.if_then_else(k <= i, x[i, k], zero))
    return te.create_prim_func([x, w, _rounded(sums, dtype)])


def causal(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    """Columns past the diagonal get -inf, as causal attention's scores do."""
    x, w, sums = _layer(shape, dtype, _plainly)
    lowest = tirx.const(float("-inf"), _SUM)
    masked = te.compute(sums.shape, lambda i, j: tirx.Select(j <= i, sums[i, j], lowest), "Masked")
    return te.create_prim_func([x, w, _rounded(masked, dtype)])


def rope(shape: tuple[Size, ...], head: int = 128, dtype: str = "bfloat16") -> tirx.PrimFunc:
    """Each pair of columns turns by an angle for its row and its place in the head."""
    x, w, sums = _layer(shape, dtype, _plainly)
    cos, sin = (te.placeholder((shape[0], head // 2), _SUM, name) for name in ("cos", "sin"))

    def turned(i: Any, j: Any) -> Any:
        other = tirx.Select(j % 2 == 0, -sums[i, j ^ 1], sums[i, j ^ 1])
        return sums[i, j] * cos[i, j % head // 2] + other * sin[i, j % head // 2]

    result = _rounded(te.compute(sums.shape, turned, "Turned"), dtype)
    return te.create_prim_func([x, w, cos, sin, result])


def with_squares(shape: tuple[Size, ...], dtype: str = "bfloat16") -> tirx.PrimFunc:
    """Also each row's sum of squares, for the norm that follows."""
    x, w, sums = _layer(shape, dtype, _plainly)
    j = te.reduce_axis((0, shape[1]), "j")
    squares = te.compute(shape[:1], lambda i: te.sum(sums[i, j] * sums[i, j], j), "squares")
    return te.create_prim_func([x, w, _rounded(sums, dtype), squares])
