import numpy as np
import pytest
from tvm.script import tirx as T

import tir_kernels as tirk
from tests.tir_kernels import samples
from tir_kernels.golden import product, program
from tir_kernels.runtime import lock
from tir_kernels.runtime.executable import Executable

BY_HAND = tirk.Problem(shape=(samples.M, samples.N, samples.K), out_dtype="fp32")


def test_a_right_kernel_passes(backend):
    checked = tirk.check(tirk.build(samples.by_hand()), backend=backend, reference=BY_HAND, runs=2)
    assert checked.backend == backend
    assert list(checked.compared) == ["small integers", "random data", "isolated products"]


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("short sum", "on small integers: .* of the 128 elements of C are wrong"),
        ("unwritten", r"(?s)32 of those were never written.*columns 12-15"),
        ("half accumulator", "on random data"),
    ],
)
def test_a_wrong_kernel_fails(bug, message, backend):
    with pytest.raises(tirk.KernelFault, match=message):
        tirk.check(tirk.build(samples.by_hand(bug)), backend=backend, reference=BY_HAND)


def beyond(array, step):
    """The element `step` places from the start of an array, inside it or not."""
    flat = array.reshape(-1)
    return np.lib.stride_tricks.as_strided(flat, (2,), (step * flat.itemsize,))[1:]


@pytest.mark.parametrize(
    ("mischief", "message"),
    [
        (
            lambda a, c, run: beyond(c, c.size).fill(0),
            "outside C: 4 bytes, between 1 and 4 bytes after",
        ),
        (
            lambda a, c, run: beyond(a, -2).fill(0),
            "outside A: 2 bytes, between 3 and 4 bytes before",
        ),
        (lambda a, c, run: a.fill(9), "changed its input A"),
        (lambda a, c, run: c.fill(9) if run == 2 else None, "run 3 differs from the first"),
        (lambda a, c, run: np.add(c, 0 * beyond(a, a.size), out=c), "is nan"),
    ],
    ids=["after", "before", "input", "race", "reads outside"],
)
def test_the_guards_catch_what_a_gpu_lets_pass(mischief, message, monkeypatch):
    def misbehave(self, values, seed, from_ptx):
        a, b, c = values
        c[...] = samples.product(a, b.T)
        mischief(a, c, seed)

    monkeypatch.setattr(Executable, "simulate", misbehave)
    with pytest.raises(tirk.KernelFault, match=message):
        tirk.check(tirk.build(samples.by_hand()), backend="sim", reference=BY_HAND, runs=3)


def test_goldens_are_worked_out_once_and_outside_the_lock(backend, monkeypatch):
    held, case_of = [], product.case_of
    monkeypatch.setattr(
        product, "case_of", lambda *a, **k: held.append(lock.is_held()) or case_of(*a, **k)
    )
    for _ in range(2):
        tirk.check(tirk.build(samples.by_hand()), backend=backend, reference=BY_HAND, seed=77)
    assert held == [False] * 3


@pytest.mark.lengthy
@pytest.mark.parametrize("epilogue", [samples.bias_relu, samples.beta, samples.sigmoid])
def test_a_users_program_is_its_own_golden(epilogue, backend):
    kernel = tirk.build(samples.with_epilogue(epilogue))
    checked = tirk.check(kernel, "70x24x40", backend=backend)
    assert checked.sizes == {"rows": 70, "outputs": 24, "depth": 40}


def test_an_output_that_only_just_overflows_may_be_infinite_or_not():
    sizes = {"rows": 2, "outputs": 2, "depth": 2}
    golden = program._Golden(samples.with_epilogue(samples.sigmoid), sizes)
    value, nearby = np.float16([-np.inf] * 3), [np.float16([-65504] * 3)]
    allowed = golden._interval(value, nearby, exact=False, data=product.RANDOM)
    assert list(allowed.wrong(np.float16([-np.inf, -65504, -60000]))) == [False, False, True]


def test_an_epilogue_in_place(backend):
    @T.prim_func(s_tir=True)
    def relu(
        A: T.Buffer((24, 32), "float16"),
        B: T.Buffer((32, 16), "float16"),
        C: T.Buffer((24, 16), "float32"),
    ):
        for i, j, k in T.grid(24, 16, 32):
            with T.sblock("dot"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] += T.Cast("float32", A[vi, vk]) * T.Cast("float32", B[vk, vj])
        for i, j in T.grid(24, 16):
            with T.sblock("relu"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.max(C[vi, vj], T.float32(0))

    assert "exactly" in tirk.check(tirk.build(relu), backend=backend).compared["small integers"]


def test_a_probe_is_held_to_its_forms_reference(backend):
    form = tirk.intrinsics.lookup("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    compared = tirk.check(tirk.build(form.probe()), backend=backend).compared
    assert all("the form's reference" in how for how in compared.values())


def test_sizes_can_be_named_and_must_fit(backend):
    axpy = tirk.build(samples.axpy)
    assert tirk.check(axpy, {"n": 33}, backend=backend).sizes == {"n": 33}
    with pytest.raises(ValueError, match=r"give each of the sizes \['n'\]"):
        tirk.check(axpy, {"m": 33}, backend=backend)
    fixed = tirk.build(samples.with_epilogue(samples.bias_relu, shape=(64, 64, 64)))
    with pytest.raises(ValueError, match=r"can't have the shape \(32, 32, 32\)"):
        tirk.check(fixed, 32, backend=backend)
    with pytest.raises(TypeError, match="its reference takes"):
        tirk.check(fixed, 64, backend=backend, reference=BY_HAND)


def test_too_much_to_simulate_is_refused_before_any_golden(monkeypatch):
    monkeypatch.setattr(product, "cases", pytest.fail)
    with pytest.raises(ValueError, match="simulat"):
        tirk.check(tirk.build(tirk.Problem(shape=8192)), backend="sim")
