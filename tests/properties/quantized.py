"""Drawing a product whose weights are decoded from packed codes, or which has scales along K."""

from .contractions import INNER, Contraction
from .nests import cast, op

FP8 = "float8_e4m3fn"


class Quantized(Contraction):
    """Codes use every bit. Scales and zero points are small integers, so the sums are exact."""

    def _kinds(self):
        return [self._decoded] * 3 + [self._block_scaled]

    def _matrices(self, operand_type, depths):
        self.operand_type, self.wide, self.has_infinities = operand_type, "float32", False
        self.known, self.sides = set(), ("", "i", "j")
        self._axis("i", INNER), self._axis("j", INNER[2:], False), self._axis("k", depths, False)

    def _by_group(self, dtype, axis, group, order=1, values=None):
        """A load of one value for each `group` of K. An `order` of -1 stores K first."""
        shape = [self.sizes[axis], self._number(-(-self._size("k") // group))][::order]
        drawn = values and values([int(size.value(self.program.sizes)) for size in shape])
        at = self.at[axis], op(self.at["k"], "//", group)
        return self._parameter(dtype, shape, drawn)[at[::order]]

    def _decoded(self):
        rng = self.rng
        self._matrices(rng.choice(["float16", "bfloat16"]), (32, 64, 96, 104, 128, 256))
        x = self._operand("ik")
        term = self._term(x, self._weight())
        if rng.random() < 0.25:
            term = op(term, "-", self._term(x, self._weight()))
        return self._sum(term, "ij", "k")

    def _weight(self):
        rng = self.rng
        dtype, order = self.operand_type, rng.choice((1, 1, -1))
        word, width = rng.choice([("uint32", 32), ("uint32", 32), ("uint8", 8)])
        bits, group = rng.choice((2, 4, 4, 8)), rng.choice((16, 32, 48, 128))
        words = self._by_group(
            word, "j", width // bits, order, lambda shape: self.data.integers(0, 2**width, shape)
        )
        shift = cast(op(op(self.at["k"], "%", width // bits), "*", bits), word)
        code = op(op(words, ">>", shift), "&", 2**bits - 1)
        if rng.random() < 0.25:
            weight = self._parameter(dtype, [self._number(2**bits)])[cast(code, self.index)]
        else:
            is_centred = rng.random() < 0.5
            zero = 2 ** (bits - 1) if is_centred else self._by_group(dtype, "j", group, order)
            weight = op(cast(code, dtype), "-", zero)
        weight = op(weight, "*", self._by_group(dtype, "j", group, order))
        if rng.random() < 0.5:
            decoded = self._temporary(dtype, self._shape("jk"))
            self._block(decoded, self._all("jk"), weight, "jk")
            weight = decoded[self._all("jk")]
        return weight

    def _block_scaled(self):
        self._matrices(FP8, (128, 192, 256, 384))
        group, order = self.rng.choice((64, 128, 128)), self.rng.choice((1, -1))
        of_a, of_b = (self._by_group("float32", axis, group, order) for axis in "ij")
        term = self._term(self._operand("ik"), self._operand("jk"))
        return self._sum(op(term, "*", op(of_a, "*", of_b)), "ij", "k")
