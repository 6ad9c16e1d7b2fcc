"""Calling an op on views of numpy arrays, with the same views in a GPU's memory."""

from collections import defaultdict
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest

import tir_kernels as tirk
from tir_kernels.ops import dispatch
from tir_kernels.runtime import arrays, backends, driver, strides
from tir_kernels.runtime.executable import Executable


class SimulatedLaunch:
    """Gets what a GPU's launch gets: addresses, and the sizes that give the strides."""

    gpu = nullcontext()

    def __init__(self, executable, sizes, device):
        self.executable, self.sizes = executable, sizes

    def __call__(self, raw, stream, allocate):
        def argument(p, value):
            if p.dims is None:
                return value
            geometry = p.shape(self.sizes), p.byte_strides(self.sizes)
            return strides.array_at(value, *geometry, arrays.numpy_type(p.dtype), None)

        self.executable.simulate(list(map(argument, self.executable.signature.parameters, raw)))


def on_device(array, shift=0):
    view = arrays.view_of(array, "array")
    return view._replace(device=0, address=view.address + shift, owner=None)


@pytest.fixture
def as_if_on_gpu(monkeypatch):
    """Host memory goes the way of a GPU's, up to the launch itself."""
    monkeypatch.setattr(Executable, "launch_at", lambda *given: SimulatedLaunch(*given))
    # No plan made here outlives the test, since kernels do.
    plans = defaultdict(dict)
    own = property(plans.__getitem__, lambda self, value: vars(self).update(_plans=value))
    monkeypatch.setattr(Executable, "_plans", own, raising=False)
    monkeypatch.setattr(dispatch, "_routes", {})
    monkeypatch.setattr(backends, "sm_count", lambda *_: None)
    monkeypatch.setattr(arrays, "queue_of", lambda _: (0, None))
    monkeypatch.setattr(
        arrays, "empty_beside", lambda _, shape, dtype: kept(arrays.aligned_empty(shape, dtype))
    )
    alive = []

    def kept(array):
        alive.append(array)
        return on_device(array)

    def call(op, a, b, *, out, **options):
        moved = {k: on_device(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
        op(on_device(a), on_device(b), out=on_device(out), **moved)

    return call


def _on_gpu(op, a, b, *, out, **options):
    """Each array's whole parent goes to the GPU, and comes back."""
    with tirk.gpu_lock(), driver.gpu(), ExitStack() as stack:
        parents = {}

        def moved(array):
            parent = array
            while isinstance(parent.base, np.ndarray):
                parent = parent.base
            start = parent.ctypes.data
            if start not in parents:
                address = stack.enter_context(driver.allocated(parent.nbytes + 16)) + start % 16
                driver.upload(address, parent)
                parents[start] = parent, address
            return on_device(array, parents[start][1] - start)

        options = {k: moved(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
        op(moved(a), moved(b), out=moved(out), **options)
        driver.synchronize()
        for parent, address in parents.values():
            driver.download(parent, address)


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def in_place(request):
    """Calls `op(a, b, out=out)` as on a GPU's own arrays."""
    return _on_gpu if request.param == "gpu" else request.getfixturevalue("as_if_on_gpu")
