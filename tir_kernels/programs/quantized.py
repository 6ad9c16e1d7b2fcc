"""Products with quantized weights, as plain loops: a block that decodes, and a matmul.

The codes lie in the order in which a warp's threads hold them as an operand. So one 16-byte load
gives a thread all its codes for a block of K, and a register's two codes are 16 bits apart.
"""

from math import lcm
from typing import Any, NamedTuple

from tvm import tirx
from tvm.script import tirx as T

from intrinsics import dtypes, minifloats
from intrinsics.dtypes import E2M1, F16
from schedules.transforms.new_blocks import without_unread

from .activations import Layer
from .arrays import matrix
from .grouped import kept

Expr = Any

# A warp's rows of an operand, and the words that its threads load together.
SLAB_ROWS, SLAB_WORDS = 16, 128
# NVFP4's scales are kept as the exponent and three fraction bits of a float16, four to a word.
E5M3, E5M3_PER_WORD = "e5m3", 4
# Such weights are decoded this much too small, which saves a product. `factors` make up for it.
E5M3_SHORTFALL = 2**7
# A scale up to this stays finite when it takes over the factor that e2m1's moved bits lack.
SMALL_SCALE = 2


class Format(NamedTuple):
    """How weights are stored. A `code` is "uint4", "int8" or "e2m1".

    A weight is (code - zero) * scale * factor. Scales and zero points are for `group` entries of a
    row, or for all of it, and factors for a row. With `is_sorted`, K is stored in another order.
    With `is_wide`, some scale lies outside float16's range; with `is_small`, none is above 2.
    """

    code: str
    group: int | None
    scale_type: str | None
    has_zeros: bool = False
    has_factors: bool = False
    is_sorted: bool = False
    is_wide: bool = False
    is_small: bool = False

    @property
    def bits(self) -> int:
        return 8 if self.code == "int8" else 4

    @property
    def stored_bits(self) -> float:
        """For each weight, with its share of the scales and zero points."""
        scale = {E5M3: 8, "float32": 32}.get(str(self.scale_type), 16)
        return self.bits + ((scale + 8 * self.has_zeros) / self.group if self.group else 0)

    @property
    def block(self) -> int:
        """The entries of K in one load."""
        return SLAB_WORDS * 32 // SLAB_ROWS // self.bits

    @property
    def granule(self) -> int | None:
        """If K is a multiple of this, nothing has to be masked at its end."""
        both = lcm(self.block, self.group or 1)
        return both if both in (self.block, self.group) else None

    def is_whole(self, k: int) -> bool:
        return self.granule is not None and k % self.granule == 0


class Use(NamedTuple):
    """What a product does with the weights.

    `is_transposed` sums along N, for a gradient. `dense_rows` is for x and the result, if they have
    strides. K `is_whole` if it is a multiple of the format's granule.
    """

    dtype: str
    out_dtype: str
    is_whole: bool = True
    layer: Layer = Layer()
    is_grouped: bool = False
    is_transposed: bool = False
    dense_rows: tuple[bool, bool] | None = None


class Stored(NamedTuple):
    """The arrays of quantized weights, or their buffers. Each may have the experts first."""

    codes: Any
    scales: Any = None
    zeros: Any = None
    factors: Any = None
    order: Any = None


def quantized(stored_as: Format, use: Use) -> tirx.PrimFunc:
    """It takes x, the arrays of `Stored` that the format has, any offsets or bias, and y."""
    M, N, count = (tirx.Var(name, "int32") for name in ("M", "N", "K_granules"))
    K = count * stored_as.granule if use.is_whole else tirx.Var("K", "int32")
    experts = [tirx.Var("groups", "int32")] * use.is_grouped
    types = _buffer_types(stored_as, experts, N, K, count if use.is_whole else None)
    columns, depth = (K, N) if use.is_transposed else (N, K)
    spatial, sorts_x = "S" * len(experts), stored_as.is_sorted and not use.is_transposed
    x_rows, y_rows = use.dense_rows or (None, None)

    def decoded(stored: Stored, expert: list[Expr], column: Expr, along: Expr) -> Expr:
        if not use.is_transposed:
            return weight(stored_as, stored, expert, column, along, use.dtype)
        value = weight(stored_as, stored, expert, along, column, use.dtype)
        if not stored_as.has_factors:
            return value
        return (value.astype("float32") * stored.factors[(*expert, along)]).astype(use.dtype)

    def finished(total: Expr, factors: Any, bias: Any, expert: list[Expr], column: Expr) -> Expr:
        if stored_as.has_factors and not use.is_transposed:
            total *= factors[(*expert, column)]
        return use.layer.applied(total, bias, None, column)

    @T.prim_func(s_tir=True)
    def quantized_matmul(
        x: matrix("x", (M, depth), use.dtype, x_rows),  # type: ignore[valid-type]
        codes: types.codes,  # type: ignore[name-defined]
        scales: types.scales,  # type: ignore[name-defined]
        zeros: types.zeros,  # type: ignore[name-defined]
        factors: types.factors,  # type: ignore[name-defined]
        order: types.order,  # type: ignore[name-defined]
        offsets: T.Buffer(experts or (1,), "int32", align=1),  # type: ignore[valid-type]
        bias: T.Buffer((N,), use.layer.bias_type or "float32", align=1),  # type: ignore[valid-type]
        y: matrix("y", (M, columns), use.out_dtype, y_rows),  # type: ignore[valid-type]
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        x_sorted = T.sblock_alloc_buffer((M, depth), use.dtype)
        W = T.sblock_alloc_buffer((*experts, columns, depth), use.dtype)
        Sum = T.sblock_alloc_buffer((*experts, M, columns), "float32")
        if sorts_x:
            for i, k in T.grid(M, depth):
                with T.sblock("sort"):
                    vi, vk = T.axis.remap("SS", [i, k])
                    x_sorted[vi, vk] = x[vi, T.min(T.max(order[vk], 0), depth - 1)]
        for *g, j, k in T.grid(*experts, columns, depth):
            with T.sblock("decode"):
                *vg, vj, vk = T.axis.remap(spatial + "SS", [*g, j, k])
                W[*vg, vj, vk] = decoded(Stored(codes, scales, zeros, factors), vg, vj, vk)
        for *g, i, j, k in T.grid(*experts, M, columns, depth):
            with T.sblock("product"):
                *vg, vi, vj, vk = T.axis.remap(spatial + "SSR", [*g, i, j, k])
                with T.init():
                    Sum[*vg, vi, vj] = T.float32(0)
                Sum[*vg, vi, vj] += _term([x, x_sorted][sorts_x][vi, vk], W[*vg, vj, vk])
        for *g, i, j in T.grid(*experts, M, columns):
            with T.sblock("round"):
                *vg, vi, vj = T.axis.remap(spatial + "SS", [*g, i, j])
                y[vi, vj] = kept(
                    finished(Sum[*vg, vi, vj], factors, bias, vg, vj), y[vi, vj], offsets, vg
                )

    used = (
        *(True, True, stored_as.scale_type, stored_as.has_zeros, stored_as.has_factors),
        *(sorts_x, use.is_grouped, use.layer.bias_type, True),
    )
    func = quantized_matmul
    parameters = [x for x, is_used in zip(func.params, used, strict=True) if is_used]
    return without_unread(tirx.PrimFunc(parameters, func.body, func.ret_type, attrs=func.attrs))


def _term(x: Expr, w: Expr) -> Expr:
    return x.astype("float32") * w.astype("float32")


def _buffer_types(stored_as: Format, experts: list[Expr], n: Expr, k: Expr, count: Expr) -> Stored:
    def runs(length: int) -> Expr:
        if count is None or stored_as.granule is None:
            return (k + (length - 1)) // length
        return count if stored_as.granule == length else count * (stored_as.granule // length)

    def array(dtype: str, *shape: Expr) -> Any:
        return T.Buffer((*experts, *shape), dtype, align=1)

    slabs, is_in_words = (n + (SLAB_ROWS - 1)) // SLAB_ROWS, stored_as.scale_type == E5M3
    groups = runs(stored_as.group * (E5M3_PER_WORD if is_in_words else 1)) if stored_as.group else 1
    scale_type = "int32" if is_in_words else stored_as.scale_type or "float32"
    return Stored(
        array("int32", runs(stored_as.block), slabs, SLAB_WORDS),
        array(scale_type, groups, slabs * SLAB_ROWS),
        array("int8", groups, slabs * SLAB_ROWS),
        array("float32", n),
        T.Buffer((k,), "int32", align=1),
    )


def weight(
    stored_as: Format, stored: Stored, expert: list[Expr], n: Expr, k: Expr, dtype: str
) -> Expr:
    """The weight at (n, k) in a 16-bit type, without its row's factor."""
    code = _code(stored_as, stored.codes, expert, n, k)
    group = k // stored_as.group if stored_as.group else 0
    if stored_as.scale_type == E5M3:
        scales = stored.scales[(*expert, k // stored_as.block, n)]
        return _nvfp4(code, scales, k % stored_as.block // stored_as.group, dtype)
    if stored_as.code == "e2m1":
        value = minifloats.value(E2M1, code).astype(dtype)
    elif stored_as.code == "int8":
        value = code.astype("int8").astype(dtype)
        if stored_as.has_zeros:
            value -= stored.zeros[(*expert, group, n)].astype(dtype)
    elif stored_as.has_zeros:  # GPTQ's first version can hold 16
        value = (code & _word(15)).astype(dtype)
        value -= (stored.zeros[(*expert, group, n)].astype("int32") & 31).astype(dtype)
    else:
        value = (code & _word(15)).astype(dtype) - tirx.const(8, dtype)
    if stored_as.scale_type is None:
        return value
    scale = stored.scales[(*expert, group, n)]
    if stored_as.is_wide and dtype == F16.carrier:
        return (value.astype("float32") * scale.astype("float32")).astype(dtype)
    scale = scale if stored_as.scale_type == dtype else scale.astype("float32").astype(dtype)
    if stored_as.is_small:
        missing = minifloats.rebias(E2M1, dtypes.parse(dtype))
        return _moved_bits(code, dtype) * (scale * tirx.const(missing, dtype))
    return value * scale


def _code(stored_as: Format, codes: Any, expert: list[Expr], n: Expr, k: Expr) -> Expr:
    """A word with the code lowest. A thread has rows r and r + 8, and two k of each 8."""
    eighth, per_word = k % stored_as.block // 8, 8 // stored_as.bits
    lane = n % 8 * 4 + k % 8 // 2
    word = codes[(*expert, k // stored_as.block, n // SLAB_ROWS, lane * 4 + eighth // per_word)]
    shift = (eighth % per_word * 2 + n % SLAB_ROWS // 8) * stored_as.bits + k % 2 * 16
    return word.astype("uint32") >> shift.astype("uint32")


def _nvfp4(code: Expr, scales: Expr, place: Expr, dtype: str) -> Expr:
    """Both factors are only moved bits, and their product is exact."""
    half = dtypes.parse(dtype)
    missing = minifloats.rebias(E2M1, half)
    exponent = int(missing * minifloats.rebias(F16, half) / E5M3_SHORTFALL).bit_length() - 1
    byte = scales.astype("uint32") >> (place * 8).astype("uint32") & _word(255)
    bits = byte * _word(1 << half.fraction_bits - 3) + _word(exponent << half.fraction_bits)
    return _moved_bits(code, dtype) * tirx.reinterpret(dtype, bits.astype("uint16"))


def _moved_bits(code: Expr, dtype: str) -> Expr:
    """What an e2m1 code reads as when its bits are put in the lowest exponents of a float."""
    missing = minifloats.rebias(E2M1, dtypes.parse(dtype))
    return minifloats.value(E2M1, code).astype(dtype) * tirx.const(1 / missing, dtype)


def _word(number: int) -> Expr:
    return tirx.const(number, "uint32")
