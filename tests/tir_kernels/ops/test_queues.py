"""Which stream the work of other libraries than torch goes on."""

import numpy as np
import pytest
import tvm_ffi

import tir_kernels as tirk
from tests.schedules.small import small
from tests.tir_kernels.samples import integers, product
from tir_kernels.runtime import arrays

UNNAMED = None


class Foreign:
    """An array whose library may say, as CuPy does, which stream it is using."""

    def __init__(self, array, stream):
        self.array, self.told = array, []
        if stream is not UNNAMED:
            self.__cuda_array_interface__ = {"version": 3, "stream": stream}

    def __dlpack__(self, stream=None):
        self.told.append(stream)
        return self.array.__dlpack__()


@pytest.fixture
def gpu(simulated_gpu, monkeypatch):
    view_of = arrays._dlpack_view
    monkeypatch.setattr(arrays, "_dlpack_view", lambda *x: view_of(*x)._replace(device=0))
    return simulated_gpu


@pytest.mark.parametrize(
    ("streams", "of_tvm_ffi", "log"),
    [
        ((48, 48, 48), 0, [48]),
        ((48, 48, 48), 64, [48]),
        ((1, 1, 1), 0, [0]),
        ((UNNAMED,) * 3, 64, [64]),
        ((UNNAMED,) * 3, 0, ["wait", 0, "wait"]),
        ((48, 48, 1), 0, ["wait", 0, "wait"]),
    ],
    ids=["named", "named twice", "the default", "set by hand", "unknown", "two streams"],
)
def test_work_goes_on_the_librarys_stream_or_is_waited_for(gpu, streams, of_tvm_ffi, log):
    a, b, device = integers((8, 16)), integers((16, 8), seed=1), tvm_ffi.device("cuda", 0)
    for _ in range(2):
        out = np.empty((8, 8), np.float16)
        left, right, target = map(Foreign, (a, b, out), streams)
        with tvm_ffi.use_raw_stream(device, of_tvm_ffi):
            tirk.matmul(left, right, out=target, schedule=small("simt"))
            assert tvm_ffi.get_raw_stream(device) == of_tvm_ffi
        np.testing.assert_array_equal(out, product(a, b))
    assert gpu.log == 2 * log
    assert left.told == [48 if streams[0] == 48 else None]


def test_packing_and_the_product_share_the_stream(gpu):
    a, b, out = integers((8, 40)) > 0, integers((40, 8), seed=1) > 0, np.empty((8, 8), np.int32)
    tirk.binary_matmul(Foreign(a, 48), Foreign(b, 48), "and", out=Foreign(out, 48))
    np.testing.assert_array_equal(out, product(a, b))
    assert gpu.log == [48] * 3
