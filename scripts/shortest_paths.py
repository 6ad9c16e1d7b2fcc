"""All pairs' shortest paths, with the paths themselves, by squaring in the min-plus semiring.

python scripts/shortest_paths.py [VERTICES]

It needs scipy, whose answer it must equal.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

import tir_kernels as tirk

Matrix = NDArray[np.int32]

NO_EDGE = np.iinfo(np.int32).max  # min-plus takes it for infinity
NO_VERTEX = -9999  # as scipy has it


def shortest_paths(weights: Matrix) -> tuple[Matrix, Matrix]:
    """The distance from i to j, and the vertex before j on the way there."""
    vertices = np.arange(len(weights), dtype=np.int32)
    distances, before = weights.copy(), np.where(weights < NO_EDGE, vertices[:, None], NO_VERTEX)
    distances[vertices, vertices], before[vertices, vertices] = 0, NO_VERTEX
    # Each round doubles the number of edges that a path may have.
    for _ in range(len(weights).bit_length()):
        joined, via = tirk.tropical_matmul(distances, distances, "min-plus", return_argmax=True)
        is_shorter = joined < distances
        if not is_shorter.any():
            break
        distances, before = joined, np.where(is_shorter, before[via, vertices], before)
    return distances, before


def path(before: Matrix, start: int, end: int) -> list[int]:
    """`end` must be reachable."""
    backwards = [end]
    while backwards[-1] != start:
        backwards.append(int(before[start, backwards[-1]]))
    return backwards[::-1]


def random_graph(count: int) -> Matrix:
    """About three edges leave each vertex. The weights vary so widely that no two paths tie."""
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 2**22, (count, count), np.int32)
    return np.where(rng.random((count, count)) < 3 / count, weights, NO_EDGE)


def main(count: int = 48) -> None:
    weights = random_graph(count)
    distances, before = shortest_paths(weights)
    theirs = shortest_path(np.where(weights < NO_EDGE, weights, 0), return_predecessors=True)
    is_reached = distances < NO_EDGE
    np.testing.assert_array_equal(np.where(is_reached, distances, np.inf), theirs[0])
    np.testing.assert_array_equal(before, theirs[1])
    start, end = divmod(int(np.where(is_reached, distances, -1).argmax()), count)
    print(f"{is_reached.sum():,} of {count**2:,} pairs are connected; every path equals scipy's")
    print(f"the longest is {distances[start, end]:,}: {path(before, start, end)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
