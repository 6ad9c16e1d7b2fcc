"""A mixture-of-experts layer, forward and backward: six grouped products, and no loop over experts.

python scripts/moe_layer.py [TOKENS EXPERTS WIDTH HIDDEN]

With torch's tensors only the forward half is needed, since autograd makes the same four products.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

import tir_kernels as tirk

Array = Any
CHOICES = 2


class Layer(NamedTuple):
    """Token t goes to the experts `chosen[t]`, and their answers are weighted by `gates[t]`."""

    x: Array  # (tokens, width)
    up: Array  # (experts, width, hidden)
    down: Array  # (experts, hidden, width)
    gates: Array  # (tokens, CHOICES)
    chosen: Array  # (tokens, CHOICES)


def grouped(layer: Layer, of_y: Array) -> dict[str, Array]:
    """The output y, and from its gradient `of_y` those of x, the weights and the gates."""
    x, up, down, gates, chosen = layer
    # A row for each choice of each token, sorted so that an expert's rows are neighbours.
    order = np.argsort(chosen, axis=None, kind="stable")
    offsets = np.cumsum(np.bincount(chosen.ravel(), minlength=len(up)))
    token, gate = order // CHOICES, gates.ravel()[order, None]

    def by_token(rows: Array) -> Array:
        return rows[np.argsort(order)].reshape(len(x), CHOICES, -1).astype(np.float32)

    hidden = np.maximum(tirk.grouped_matmul(x[token], up, offsets), 0)
    answers = tirk.grouped_matmul(hidden, down, offsets)

    of_answers = of_y[token] * gate
    of_hidden = tirk.grouped_matmul(of_answers, down.mT, offsets) * (hidden > 0)
    return {
        "y": (by_token(answers) * gates[..., None]).sum(1),
        "x": by_token(tirk.grouped_matmul(of_hidden, up.mT, offsets)).sum(1),
        "up": tirk.grouped_matmul(x[token].T, of_hidden, offsets, split="k"),
        "down": tirk.grouped_matmul(hidden.T, of_answers, offsets, split="k"),
        "gates": (by_token(answers) * of_y[:, None]).sum(2),
    }


def looped(layer: Layer, of_y: Array) -> dict[str, Array]:
    """The same in numpy, an expert at a time."""
    x, up, down, gates, chosen = layer
    like = {"y": x, "x": x, "up": up, "down": down, "gates": gates}
    found = {name: np.zeros(array.shape) for name, array in like.items()}

    def product(a: Array, b: Array) -> Array:
        return (a.astype(float) @ b.astype(float)).astype(x.dtype).astype(float)

    for expert in range(len(up)):
        token, choice = np.nonzero(chosen == expert)
        gate = gates[token, choice, None]
        hidden = np.maximum(product(x[token], up[expert]), 0)
        answers, of_answers = product(hidden, down[expert]), of_y[token] * gate
        of_hidden = product(of_answers, down[expert].T) * (hidden > 0)
        found["y"][token] += answers * gate
        found["x"][token] += product(of_hidden, up[expert].T)
        found["up"][expert] = product(x[token].T, of_hidden)
        found["down"][expert] = product(hidden.T, of_answers)
        found["gates"][token, choice] = (answers * of_y[token]).sum(1)
    return found


def main(tokens: int = 90, experts: int = 5, width: int = 32, hidden: int = 48) -> None:
    rng = np.random.default_rng(0)

    def drawn(*shape: int) -> Array:
        """Small integers, whose sums are exact in any order."""
        return rng.integers(-1, 2, shape).astype(np.float16)

    scores = rng.normal(size=(tokens, experts)) - np.arange(experts) ** 1.5 / 2  # a skewed router
    chosen = np.argsort(-scores)[:, :CHOICES]
    gates = (2 + drawn(tokens, CHOICES)) / 4
    weights = drawn(experts, width, hidden), drawn(experts, hidden, width)
    layer, of_y = Layer(drawn(tokens, width), *weights, gates, chosen), drawn(tokens, width)
    ours, theirs = grouped(layer, of_y), looped(layer, of_y)
    for name, expected in theirs.items():
        np.testing.assert_array_equal(ours[name], expected, err_msg=name)
    print(f"rows for each expert: {np.bincount(chosen.ravel(), minlength=experts).tolist()}")
    print("the output and every gradient equal those of a loop over the experts")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
