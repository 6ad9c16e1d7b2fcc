"""Arrays that are on the GPU already: in place, on the caller's stream."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm

import tir_kernels as tirk
from tests.tir_kernels.samples import integers, product

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    """Torch queues work behind our back, so the lock is held throughout."""
    torch = pytest.importorskip("torch")
    with tirk.gpu_lock():
        yield torch
        torch.cuda.synchronize()


@pytest.fixture(scope="module", autouse=True)
def compiled_outside_the_lock():
    for shape in (256, (256, 256, 100), 4096):
        tirk.build(tirk.Problem(shape=shape))


def on_gpu(torch, *shape):
    return torch.randint(-3, 4, shape, device="cuda").half()


def right(c, a, b):
    return bool((c == (a.double() @ b.double()).to(c.dtype)).all())


def test_torch_in_and_torch_out(torch):
    a, b = on_gpu(torch, 256, 256), on_gpu(torch, 256, 256).T
    c = tirk.matmul(a, b)
    assert (c.device, c.dtype) == (a.device, a.dtype)
    assert right(c, a, b)
    by_columns = torch.empty_like(c).T
    assert right(tirk.matmul(a, b, out=by_columns), a, b)
    assert not tirk.matmul(a[:, :0], b[:0], out=c).any()
    assert right(tirk.matmul(a.cpu(), b.cpu()), a.cpu(), b.cpu())


def test_arrays_off_16_bytes_with_nan_beside_them(torch):
    memory = torch.full((3, 256 * 256 + 8), torch.nan, device="cuda").half()
    a, b, c = (row[1:-7].view(256, 256) for row in memory)
    a[...], b[...] = on_gpu(torch, 256, 256), on_gpu(torch, 256, 256)
    tirk.matmul(a, b.T, out=c)
    assert right(c, a, b.T)
    assert memory.isnan().sum() == 3 * 8


@pytest.mark.parametrize("k", [256, 100, 16384], ids=["aligned", "padded", "split"])
def test_a_side_stream_and_a_graph_replayed_on_new_data(torch, k):
    a, b = on_gpu(torch, 256, k), on_gpu(torch, 256, k).T
    tirk.matmul(a, b)  # compiling would outlast the sleep
    side = torch.cuda.Stream()
    for rows in (256, 255):  # a call that is remembered, then a new one
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            a.add_(1)
            c = tirk.matmul(a[:rows], b)
        side.synchronize()
        assert right(c, a[:rows], b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [tirk.matmul(a[:rows], b) for rows in (256, 254)]
    for _ in range(2):
        a.copy_(on_gpu(torch, 256, k))
        graph.replay()
        assert all(right(c, a[: len(c)], b) for c in results)


def test_a_new_threads_first_cuda_call(torch):
    kernel = tirk.build(tirk.Problem(shape=256))
    for _ in ("cold", "warm"):
        a, b, c = (on_gpu(torch, 256, 256) for _ in range(3))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(kernel, a, b, c).result()
        with ThreadPoolExecutor(1) as thread:
            made = thread.submit(tirk.matmul, a, b.T).result()
        assert right(c, a, b.T)
        assert right(made, a, b.T)


def test_a_second_gpu_is_used_and_not_left_current(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    a, b = on_gpu(torch, 256, 256), on_gpu(torch, 256, 256).T
    for place in (0, 1, 1):
        c = tirk.matmul(a.to(place), b.to(place))
        assert (c.device.index, torch.cuda.current_device()) == (place, 0)
        assert right(c.to(0), a, b)
    with pytest.raises(ValueError, match="a is on GPU 0 and b is on GPU 1"):
        tirk.matmul(a, b.to(1))


def test_attentions_views_and_empty_batches(torch):
    queries, keys, _ = on_gpu(torch, 2, 200, 3, 4, 64).permute(2, 0, 3, 1, 4)
    for b in (keys.mT, keys[:, :1].mT.expand(2, 4, 64, 200)):
        assert right(tirk.matmul(queries, b), queries, b)
    assert tirk.matmul(queries[:0], keys[:0].mT).shape == (0, 4, 200, 200)


def test_what_cant_be_used_in_place_is_refused(torch):
    a, b = on_gpu(torch, 256, 256), on_gpu(torch, 256, 256).T
    with pytest.raises(ValueError, match="a is on GPU 0 and b is on the CPU"):
        tirk.matmul(a, b.cpu())
    kernel = tirk.build(tirk.Problem(shape=256))
    with pytest.raises(ValueError, match="must be contiguous"):
        kernel(on_gpu(torch, 256, 512)[:, ::2], a, torch.empty_like(a))
    with pytest.raises(ValueError, match="overlap"):
        tirk.matmul(a, b, out=a)
    with pytest.raises(ValueError, match="host memory"):
        tirk.matmul(a, b, backend="sim")


def test_a_hundred_runs_beside_other_work_all_equal_the_golden(torch):
    a, b = on_gpu(torch, 4096, 4096), on_gpu(torch, 4096, 4096).T
    golden, noise = (a.double() @ b.double()).half(), on_gpu(torch, 2048, 2048)
    c, side = torch.empty_like(golden), torch.cuda.Stream()
    torch.cuda.synchronize()
    for run in range(100):
        with torch.cuda.stream(side):
            for _ in range(run % 5):
                (noise @ noise).mul_(0.5)
        tirk.matmul(a, b, out=c.fill_(torch.nan))
        assert torch.equal(c, golden), f"run {run}"


@pytest.mark.parametrize("library", ["tvm", "cupy", "jax.numpy"])
def test_other_libraries_arrays(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    a, b = integers((256, 100)), integers((100, 256), seed=1)
    if library == "tvm":
        put, get = (lambda x: tvm.runtime.tensor(x, tvm.cuda())), (lambda x: x.numpy())
    else:
        put = pytest.importorskip(library).asarray
        get = (lambda x: x.get()) if library == "cupy" else np.asarray
    c = tirk.matmul(left := put(a), put(b))
    assert type(c) is type(left)
    np.testing.assert_array_equal(get(c), product(a, b))


def test_cupys_side_stream_and_reversed_view(torch):
    cupy = pytest.importorskip("cupy")
    a, b = integers((256, 256)), integers((256, 256), seed=1)
    late, left, right = map(cupy.asarray, (a, np.zeros_like(a), b))
    out = tirk.matmul(left[::-1], right)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(200_000_000)
        left.data.copy_from_device_async(late.data, late.nbytes)
        tirk.matmul(left[::-1], right, out=out)
        np.testing.assert_array_equal(out.get(), product(a[::-1], b))


def test_code_for_an_older_gpu_runs_from_its_ptx():
    assert tirk.check(tirk.build(tirk.Problem(shape=256, arch="sm_80"))).backend == "gpu"


def test_a_graph_outlives_a_kernel_first_called_in_its_capture(torch):
    a, b, c = (on_gpu(torch, 256, 256) for _ in range(3))
    kernel, graph = tirk.build(tirk.Problem(shape=256), "wgmma:stages=2"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(a, b, c)
    del kernel
    gc.collect()
    graph.replay()
    assert right(c, a, b.T)
