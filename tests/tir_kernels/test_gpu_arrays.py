"""Arrays that are on the GPU already: in place, on the caller's stream."""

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


@pytest.mark.parametrize("k", [256, 100], ids=["aligned", "with workspace"])
def test_a_side_stream_and_a_graph_replayed_on_new_data(torch, k):
    a, b = on_gpu(torch, 256, k), on_gpu(torch, 256, k).T
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        a.add_(1)
        c = tirk.matmul(a, b)
    side.synchronize()
    assert right(c, a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = tirk.matmul(a, b)
    a.copy_(on_gpu(torch, 256, k))
    graph.replay()
    assert right(c, a, b)


def test_a_new_threads_first_cuda_call(torch):
    a, b = on_gpu(torch, 256, 256), on_gpu(torch, 256, 256)
    c, kernel = torch.empty_like(a), tirk.build(tirk.Problem(shape=256))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(kernel, a, b, c).result()
    assert right(c, a, b.T)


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


@pytest.mark.parametrize("library", ["tvm", "cupy"])
def test_other_libraries_arrays(library):
    a, b = integers((256, 100)), integers((100, 256), seed=1)
    if library == "tvm":
        put, get = (lambda x: tvm.runtime.tensor(x, tvm.cuda())), (lambda x: x.numpy())
    else:
        put, get = pytest.importorskip("cupy").asarray, (lambda x: x.get())
    np.testing.assert_array_equal(get(tirk.matmul(put(a), put(b))), product(a, b))


def test_code_for_an_older_gpu_runs_from_its_ptx():
    assert tirk.check(tirk.build(tirk.Problem(shape=256, arch="sm_80"))).backend == "gpu"
