"""Running small hand-written kernels under every kind of interleaving."""

import numpy as np
import pytest

from intrinsics import archs
from schedules.lowering.handwritten import lower_handwritten
from tir_kernels.simulator import Finding, simulate

ORDERS = [(0, "random"), (1, "random"), (2, "early"), (3, "late")]


def lower(func):
    return lower_handwritten(func, archs.SM_90A)


def results(func, *arrays, **options):
    """The arguments after a run, which has to leave the same in every order."""
    lowered, runs = lower(func), []
    for seed, landing in ORDERS:
        runs.append([array.copy() if isinstance(array, np.ndarray) else array for array in arrays])
        simulate(lowered, runs[-1], seed=seed, landing=landing, **options)
    assert len({b"".join(np.asarray(array).tobytes() for array in run) for run in runs}) == 1
    return runs[0]


def assert_finds(lowered, arrays, kind, pattern, orders=ORDERS, **options):
    """In every order, and with the arrays left as they were."""
    before = [np.asarray(array).tobytes() for array in arrays]
    for seed, landing in orders:
        with pytest.raises(Finding, match=f"(?s){pattern}") as caught:
            simulate(lowered, arrays, seed=seed, landing=landing, **options)
        assert caught.value.kind == kind, str(caught.value)
    assert before == [np.asarray(array).tobytes() for array in arrays]


def zeros(shape, dtype="int32"):
    return np.zeros(shape, dtype)


def counting(shape, dtype="int32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)
