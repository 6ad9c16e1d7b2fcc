"""Drawing a contraction: an einsum, a convolution or a masked product, and what models do after."""

from functools import reduce
from math import prod

import numpy as np

from .nests import Array, Block, Program, cast, const, name, numpy_type, op, select

TYPES = (
    *[("float16", "float32")] * 7,
    *[("int8", "int32")] * 2,
    ("bfloat16", "float32"),
    ("float32", "float32"),
    ("float64", "float64"),
)
INNER, OUTER = (1, 3, 8, 16, 16, 24, 32, 32, 64, 64, 72), (1, 2, 2, 3, 4)


class Contraction:
    """An axis is a letter. `sizes` has each one's extent, and `at` its variable."""

    def __init__(self, rng):
        self.rng, self.data = rng, np.random.default_rng(rng.getrandbits(32))
        self.index = "int64" if rng.random() < 0.2 else "int32"
        self.program, self.sizes, self.at = Program({}, self.index), {}, {}
        self.operand_type, self.wide = rng.choice(TYPES)
        self.has_infinities = "float" in self.wide and rng.random() < 0.3
        sums, axes = rng.choice(self._kinds())()
        self._outputs(sums, axes)

    def _outputs(self, sums, axes):
        epilogues = [self._plain] * 2 + [self._permuted, self._reshaped, self._scattered]
        epilogues += [self._neighbours, self._sliced, self._reduced, self._reduced, self._causal]
        for _ in range(self.rng.choice((1, 1, 1, 2))):
            self.rng.choice(epilogues)(sums[self._all(axes)], axes)

    def _kinds(self):
        return [self._einsum] * 3 + [self._convolution] * 2 + [self._masked]

    def _number(self, value):
        return const(value, self.index)

    def _axis(self, letter, choices, may_be_symbolic=True):
        value = self.rng.choice(choices)
        self.sizes[letter] = self._number(value)
        if may_be_symbolic and self.rng.random() < 0.25:
            self.program.sizes[letter.upper()] = value
            self.sizes[letter] = name(letter.upper(), self.index)
        self.at[letter] = name(f"v{letter}", self.index)
        return letter

    def _size(self, letter):
        return int(self.sizes[letter].value(self.program.sizes))

    def _is_fixed(self, letter):
        return letter.upper() not in self.program.sizes

    def _all(self, axes):
        return tuple(self.at[axis] for axis in axes)

    def _parameter(self, dtype, shape, values=None):
        array = Array(f"P{len(self.program.parameters)}", dtype, tuple(shape))
        if values is None:
            values = self.data.integers(-2, 3, self.program.shape(array)).astype(float)
            if self.has_infinities and "float" in dtype:
                values.flat[self.data.integers(0, values.size)] = np.inf
        self.program.parameters.append(array)
        self.program.arguments.append(values.astype(numpy_type(dtype)))
        return array

    def _temporary(self, dtype, shape):
        self.program.temporaries.append(Array(f"U{len(self.program.temporaries)}", dtype, shape))
        return self.program.temporaries[-1]

    def _shape(self, axes):
        return tuple(self.sizes[axis] for axis in axes)

    def _block(self, target, indices, value, axes, summed="", **parts):
        counters = {axis: name(axis, self.index) for axis in axes + summed}
        loops = [(counters[x], self._number(0), self.sizes[x]) for x in counters]
        bound = [(self.at[x], x in summed, self.sizes[x], counters[x]) for x in counters]
        text = f"block{len(self.program.blocks)}"
        block = Block(text, loops, bound, target, indices, value, serial=set(summed), **parts)
        self.program.blocks.append(block)

    def _shuffled(self, axes, chance):
        return "".join(self.rng.sample(axes, len(axes))) if self.rng.random() < chance else axes

    def _operand(self, axes, batch=""):
        """A load along these axes, which may be gathered, sliced, broadcast or grouped."""
        shape, indices = [], []
        for axis in axes:
            size, at, count = self.sizes[axis], self.at[axis], self._size(axis)
            kind = self.rng.random() if self._is_fixed(axis) or axis in self.known else 1
            if kind < 0.08:
                rows = self._parameter("int32", [size], self.data.integers(0, 11, count))
                size, at = self._number(11), rows[at]
            elif kind < 0.14:
                start = self.rng.choice((0, 3, 8))
                size, at = self._number(count + 16), op(at, "+", start)
            elif kind < 0.3 and axis in batch:
                size, at = self._number(-(-count // 2)), op(at, "//", 2)
            else:
                self.known.add(axis)
            shape, indices = [*shape, size], [*indices, at]
        if self.rng.random() < 0.1:
            place = self.rng.randint(0, len(shape))
            shape.insert(place, self._number(self.rng.choice((1, 2))))
            indices.insert(place, self._number(0))
        load = self._parameter(self.operand_type, shape)[tuple(indices)]
        if self.rng.random() > 0.15:
            return load
        copy = self._temporary(self.operand_type, self._shape(axes))
        self._block(copy, self._all(axes), load, axes)
        return copy[self._all(axes)]

    def _term(self, a, b):
        return op(cast(a, self.wide), "*", cast(b, self.wide))

    def _sum(self, term, axes, summed, **parts):
        sums = self._temporary(self.wide, self._shape(axes))
        start = const(0, self.wide)
        if self.rng.random() < 0.1:
            start = self._parameter(self.wide, self._shape(axes[-1:]))[self.at[axes[-1]]]
        total = op(sums[self._all(axes)], "+", term)
        self._block(sums, self._all(axes), total, axes, summed, init=start, **parts)
        return sums, axes

    def _group(self, letters, count):
        own = letters[:count]
        return "".join(self._axis(x, INNER if x == own[-1] else OUTER) for x in own)

    def _einsum(self):
        rng, self.known = self.rng, set()
        batch = "".join(self._axis(x, OUTER[:4]) for x in "gh"[: rng.choice((0, 0, 1, 1, 2))])
        m = self._group("ai", rng.choice((1, 1, 2)))
        n = self._group("bj", rng.choice((0, 1, 1, 1, 1, 2)))
        k = self._group("ck", rng.choice((1, 1, 2)))

        def product(summed):
            orders = (rng.choice([own + summed, summed + own]) for own in (m, n))
            a, b = (self._operand(self._shuffled(batch + own, 0.3), batch) for own in orders)
            return self._term(a, b)

        term, axes = product(k), self._shuffled(batch + m + n, 0.3)
        if rng.random() < 0.1:
            term = op(term, rng.choice("+-"), product(k))
        sums, axes = self._sum(term, axes, k)
        if rng.random() < 0.1:
            more = op(sums[self._all(axes)], "+", product(self._group("l", 1)))
            self._block(sums, self._all(axes), more, axes, "l")
        self.sides = batch, m, n
        return sums, axes

    def _convolution(self):
        rng, self.known = self.rng, set()
        self._axis("g", OUTER), self._axis("j", INNER), self._axis("c", (3, 8, 16, 32, 64), False)
        dimensions = rng.choice((1, 2))
        places, taps, padded = "pq"[:dimensions], "rs"[:dimensions], "yx"[:dimensions]
        stride, dilation, pad = rng.choice((1, 1, 2)), rng.choice((1, 1, 2)), rng.choice((0, 1, 2))
        sides, windows = [], []
        for place, tap, whole in zip(places, taps, padded, strict=True):
            self._axis(place, (2, 5, 8, 32) if place == places[-1] else (1, 2, 3), False)
            self._axis(tap, (1, 2, 3), False)
            reach = (self._size(place) - 1) * stride + (self._size(tap) - 1) * dilation + 1
            sides.append(max(reach - 2 * pad, 1))
            self._axis(whole, [sides[-1] + 2 * pad], False)
            moved = op(self.at[place], "*", stride), op(self.at[tap], "*", dilation)
            windows.append(op(moved[0], "+", moved[1]))
        shape = [self.sizes["g"], *map(self._number, sides), self.sizes["c"]]
        image, g, c = self._parameter(self.operand_type, shape), self.at["g"], self.at["c"]

        def padding(at):
            tests = [op(self._number(pad), "<=", x) for x in at]
            tests += [op(x, "<", side + pad) for x, side in zip(at, sides, strict=True)]
            load = image[(g, *(op(x, "-", pad) for x in at), c)]
            is_inside = reduce(lambda a, b: op(a, "and", b), tests)
            return select(is_inside, load, const(0, self.operand_type), "if_then_else")

        a = padding(windows)
        if rng.random() < 0.6:
            axes = f"g{padded}c"
            copy = self._temporary(self.operand_type, self._shape(axes))
            self._block(copy, self._all(axes), padding(self._all(padded)), axes)
            a = copy[(g, *windows, c)]
        b = self._operand(rng.choice([f"j{taps}c", f"{taps}cj"]))
        self.sides = "", f"g{places}", "j"
        return self._sum(self._term(a, b), f"g{places}j", f"{taps}c")

    def _masked(self):
        rng, self.known, self.has_infinities = self.rng, set(), False
        for axis in "ijk":
            self._axis(axis, (24, 72, 136, 200) if axis != "j" else INNER)
        a, b = (self._operand(self._shuffled(axes, 0.3)) for axes in ("ik", "jk"))
        self.sides, shift = ("", "i", "j"), rng.choice((0, 0, 5, 70))
        if rng.random() < 0.3:
            where = op(name("k", self.index), "<=", op(name("i", self.index), "+", shift))
            return self._sum(self._term(a, b), "ij", "k", where=where)
        i, k = self._all("ik")
        below, above = op(k, "<=", op(i, "+", shift)), op(op(i, "-", shift), "<", k)
        test = rng.choice([below, above, op(below, "and", above), op(op(k, "%", 3), "!=", 0)])
        a = select(test, a, const(0, self.operand_type), rng.choice(["Select", "if_then_else"]))
        return self._sum(self._term(a, b), "ij", "k")

    def _finished(self, x, axes):
        if self.rng.random() < 0.4:
            axis = self.rng.choice(axes)
            x = op(x, "+", self._parameter(self.wide, self._shape(axis))[self.at[axis]])
        return cast(x, "float16") if self.wide == "float32" and self.rng.random() < 0.6 else x

    def _output(self, value, axes, shape=None, indices=None, **parts):
        target = self._parameter(value.dtype, shape or self._shape(axes))
        self._block(target, indices or self._all(axes), value, axes, **parts)

    def _plain(self, x, axes):
        self._output(self._finished(x, axes), axes)

    def _permuted(self, x, axes):
        self._output(self._finished(x, axes), self._shuffled(axes, 1))

    def _with(self, x, axes, axis, index):
        """The same sums, at another index along one axis."""
        array = self.program.temporaries[int(x.text[1 : x.text.index("[")])]
        return array[tuple(index if own == axis else self.at[own] for own in axes)]

    def _fresh(self, size):
        letter = next(x for x in "tuvwzef" if x not in self.sizes)
        return self._axis(letter, [size], False)

    def _reshaped(self, x, axes):
        """The last axis is divided in two, or the first two are joined."""
        last, count = axes[-1], self._size(axes[-1])
        if self._is_fixed(last) and count % 8 == 0:
            outer, inner = self._fresh(count // 4), self._fresh(4)
            x = self._with(x, axes, last, op(op(self.at[outer], "*", 4), "+", self.at[inner]))
            own = self._shuffled(axes[:-1] + outer + inner, 0.3)
            return self._output(self._finished(x, own), own)
        if len(axes) < 2 or not all(map(self._is_fixed, axes[:2])):
            return self._plain(x, axes)
        inner, (first, second, *rest) = self._size(axes[1]), self._all(axes)
        shape = [self._number(prod(map(self._size, axes[:2]))), *self._shape(axes[2:])]
        return self._output(x, axes, shape, (op(op(first, "*", inner), "+", second), *rest))

    def _scattered(self, x, axes):
        count, (first, *rest) = self._size(axes[0]), self._all(axes)
        order = self.data.permutation(count + 3)[:count]
        rows = self._parameter("int32", self._shape(axes[0]), order)
        shape = [self._number(count + 3), *self._shape(axes[1:])]
        self._output(self._finished(x, axes), axes, shape, (rows[first], *rest))

    def _neighbours(self, x, axes):
        last, count = axes[-1], self._size(axes[-1])
        if not self._is_fixed(last) or count % 16:
            return self._plain(x, axes)
        column, kind = self.at[last], self.rng.choice(["pairs", "halves", "gates"])
        if kind == "pairs":
            return self._output(op(x, "-", self._with(x, axes, last, op(column, "^", 1))), axes)
        if kind == "halves":
            up, down = (self._with(x, axes, last, op(column, sign, 8)) for sign in "+-")
            other = select(op(op(column, "%", 16), "<", 8), up, down, "if_then_else")
            return self._output(op(x, "-", other), axes)
        half = self._fresh(count // 2)
        gate, up = (
            self._with(x, axes, last, op(op(self.at[half], "*", 2), "+", n)) for n in (0, 1)
        )
        return self._output(op(gate, "max", op(up, "+", up)), axes[:-1] + half)

    def _sliced(self, x, axes):
        axis = self.rng.choice(axes)
        if not self._is_fixed(axis) or self._size(axis) < 3:
            return self._plain(x, axes)
        start = self.rng.choice([0, 1, self._size(axis) // 2])
        part = self._fresh(self._size(axis) - start - self.rng.randint(0, 1))
        own = axes.replace(axis, part)
        x = self._with(x, axes, axis, op(self.at[part], "+", start))
        return self._output(self._finished(x, own), own)

    def _reduced(self, x, axes):
        along = self.rng.choice(self.sides[1:])
        kept = "".join(axis for axis in axes if axis not in along)
        if not along or not kept:
            return self._plain(x, axes)
        fold, is_output = self.rng.choice(["+", "max", "min"]), self.rng.random() < 0.6
        totals = (self._parameter if is_output else self._temporary)(self.wide, self._shape(kept))
        total, start = totals[self._all(kept)], const(self.rng.choice((0, 3)), self.wide)
        self._block(totals, self._all(kept), op(total, fold, x), kept, along, init=start)
        return None if is_output else self._plain(op(total, "+", total), kept)

    def _causal(self, x, axes):
        if not self.sides[2]:
            return self._plain(x, axes)
        row, column = (self.at[side[-1]] for side in self.sides[1:])
        test = op(column, self.rng.choice(["<=", ">"]), op(row, "+", self.rng.choice((0, -40))))
        if self.rng.random() < 0.5:
            return self._output(x, axes, condition=test)
        return self._output(select(test, x, const(-9, self.wide), "if_then_else"), axes)
