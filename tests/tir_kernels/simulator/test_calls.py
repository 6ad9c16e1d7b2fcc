"""What a call takes and refuses: arguments, launches, the work limit, unknown operations."""

import pickle

import numpy as np
import pytest
from tvm.script import tirx as T

from tests.tir_kernels.simulator.running import assert_finds, counting, lower, zeros
from tir_kernels import KernelFault
from tir_kernels.simulator import Kind, require_within_limit, simulate


@T.prim_func(s_tir=True)
def scaled_rows(a: T.handle, out: T.handle, scale: T.float32):
    rows, columns = T.int32(), T.int32()
    A = T.match_buffer(a, (rows, columns), "float32")
    Out = T.match_buffer(out, (rows,), "float32")
    assert columns > 1, "a row needs two columns"
    for b in T.thread_binding((rows + 31) // 32, "blockIdx.y"):
        for t in T.thread_binding(32, "threadIdx.x"):
            if 32 * b + t < rows:
                for j in range(columns):
                    Out[32 * b + t] += A[32 * b + t, j] * scale


@pytest.fixture(scope="module")
def rows():
    return lower(scaled_rows)


def call(count=40, columns=5):
    return [np.broadcast_to(np.float32(1), (count, columns)), zeros(count, "float32"), 2.0]


def test_sizes_come_from_the_arrays_whatever_their_strides(rows):
    a, out = counting((7, 40), "float32").T[::-1], zeros(80, "float32")
    simulate(rows, [a, out[::2], 0.5])
    np.testing.assert_array_equal(out.reshape(40, 2), np.column_stack([a.sum(1) / 2, [0] * 40]))


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        (call()[:2], {}, TypeError, "got 2 arguments"),
        ([zeros((40, 5)), *call()[1:]], {}, TypeError, "A must be .* float32, not int32"),
        ([*call()[:2], "2"], {}, TypeError, "scale: float32, and got str"),
        ([call(41)[0], *call()[1:]], {}, ValueError, r"Out must have the shape \(41,\)"),
        ([call()[0], call()[0][:, 0], 2.0], {}, ValueError, "Out is written, but is read-only"),
        (call(columns=1), {}, ValueError, "a row needs two columns"),
        (call(), {"sm_count": 0}, ValueError, "sm_count"),
        (call(), {"landing": "soon"}, ValueError, "'early', 'late', 'random'"),
        (call(), {"max_steps": -1}, ValueError, "max_steps must be a positive"),
    ],
)
def test_bad_arguments(rows, arrays, options, error, message):
    with pytest.raises(error, match=message):
        simulate(rows, arrays, **options)


def test_the_estimate_grows_with_the_work(rows):
    small, long, tall = (
        simulate(rows, call(*shape)) for shape in ((32, 100), (32, 400), (128, 100))
    )
    assert tall == 4 * small and 3.5 * small < long < 4 * small


def test_too_much_work_is_refused_before_it_starts(rows, monkeypatch):
    monkeypatch.delenv("TIRK_SIM_STEPS", raising=False)
    for attempt in (simulate, require_within_limit):
        with pytest.raises(
            ValueError, match=r"limit is 100,000,000.*smaller shape.*TIRK_SIM_STEPS="
        ):
            attempt(rows, call(40_000, 40_000))


def test_the_limit_can_be_moved(rows, monkeypatch):
    steps = simulate(rows, call())
    monkeypatch.setenv("TIRK_SIM_STEPS", f" {steps - 1:,} ")
    with pytest.raises(ValueError, match="limit") as refusal:
        simulate(rows, call())
    monkeypatch.setenv("TIRK_SIM_STEPS", str(refusal.value).split("=")[-1].split()[0])
    assert simulate(rows, call()) == steps
    monkeypatch.setenv("TIRK_SIM_STEPS", "lots")
    with pytest.raises(ValueError, match="TIRK_SIM_STEPS must be a positive number"):
        simulate(rows, call())


def test_a_grid_that_cuda_refuses(rows):
    assert_finds(rows, call(32 * 65536, 2), Kind.LAUNCH, r"its grid \(1, 65536, 1\)", [(0, "late")])


def doing(step):
    @T.prim_func
    def kernel(Out: T.Buffer((32,), "uint32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        Out[t] = T.uint32(1)
        step(Out[t], t)

    return lower(kernel)


SOURCE = "__device__ void twice(unsigned& x) { x *= 2; }"


@pytest.mark.parametrize(
    ("step", "kind", "pattern"),
    [
        (lambda x, t: T.ptx["brev.b32"](x, x), Kind.UNSUPPORTED, "can't run brev.b32"),
        (lambda x, t: T.cuda.grid_sync(), Kind.UNSUPPORTED, "cuda.grid_sync"),
        (lambda x, t: T.call_extern("void", "launch_rocket"), Kind.UNSUPPORTED, "launch_rocket"),
        (lambda x, t: T.cuda.func_call("twice", x, source_code=SOURCE), Kind.UNSUPPORTED, "twice"),
        (lambda x, t: T.cuda.trap_when_assert_failed(t < 20), Kind.TRAP, "thread 20"),
        (
            lambda x, t: T.cuda.trap_when_assert_failed(9 // (t - 7) != 6),
            Kind.OPERAND,
            "7.*by zero",
        ),
        (lambda x, t: T.ptx.bar.sync(T.uint32(16), 32), Kind.OPERAND, "barrier 16"),
        (lambda x, t: T.ptx.wgmma.fence.sync.aligned(), Kind.DIVERGENCE, "only 32 threads"),
    ],
)
def test_what_stops_a_kernel_is_named(step, kind, pattern):
    assert_finds(doing(step), [zeros(32, "uint32")], kind, pattern)


def test_a_finding_is_a_kernel_fault_that_can_leave_its_process():
    with pytest.raises(KernelFault) as caught:
        simulate(doing(lambda x, t: T.cuda.trap_when_assert_failed(t < 0)), [zeros(32, "uint32")])
    assert pickle.loads(pickle.dumps(caught.value)).kind == Kind.TRAP
