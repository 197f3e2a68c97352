"""CuPy's functions, on a stand-in that dispatches as CuPy 14 does: in its ufuncs and reductions, and nowhere else."""

import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fuser
from tests.frontend.compare import assert_same
from tests.support import fake_cupy
from tests.support.running import normal

X, W = normal(4, 6), normal(6, seed=1)


class Ufunc:
    def __init__(self, name, nin):
        self.name, self.nin = name, nin

    def __call__(self, *args, **kwargs):
        taker = next(arg for arg in args if hasattr(arg, "__cupy_override_elementwise_kernel__"))
        return taker.__cupy_override_elementwise_kernel__(self, *args, **kwargs)


def concatenate(tup, axis=0):
    raise TypeError("Only cupy arrays can be concatenated")


@pytest.fixture
def cp(monkeypatch):
    cupy = fake_cupy.install(monkeypatch)
    cupy.exp, cupy.divide = Ufunc("cupy_exp", 1), Ufunc("cupy_true_divide", 2)
    cupy.sum = lambda a, axis=None, dtype=None, out=None, keepdims=False: a.sum(axis, dtype, out, keepdims)
    cupy.get_array_module = lambda *args: cupy if any(isinstance(arg, cupy.ndarray) for arg in args) else np
    cupy.concatenate = cupy.sort = types.FunctionType(concatenate.__code__, {"__name__": "cupy._manipulation.join"})
    return cupy


def test_cupy_code_runs_on_the_gpu_with_what_it_captures(cp):
    with cp.cuda.Device(1):
        x, weight = cp.asarray(X), cp.asarray(W)

    @fuser.jit
    def function(x):
        xp = cp.get_array_module(x)
        assert xp is cp
        e = xp.exp(cp.asarray(x)) * weight + np.arange(6, dtype=np.float32)
        return xp.concatenate([e, cp.divide(e, cp.sum(x * x, axis=1, keepdims=True))], 1)

    result, e = function(x), np.exp(X) * W + np.arange(6, dtype=np.float32)
    assert result.device.id == 1
    assert_same(result.get(), np.concatenate([e, e / (X * X).sum(1, keepdims=True)], 1))


def test_a_reduction_kernel_dispatches(cp):
    def function(x):
        return x.__cupy_override_reduction_kernel__(Ufunc("cupy_nansum", 1), 1, None, None, True)

    assert_same(fuser.jit(function, device="emulator")(X), X.sum(1, keepdims=True))


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 9), ("float64", 26)])
def test_special_functions_keep_their_digits_in_the_tails(device, dtype, reach):
    exact = {
        "erf": math.erf,
        "erfc": math.erfc,
        "ndtr": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
        "expit": lambda x: 1 / (1 + math.exp(-x)),
        "log_expit": lambda x: -np.logaddexp(0, -x),
    }
    x = np.append(np.linspace(-reach, reach, 1001), [-np.inf, np.inf, np.nan]).astype(dtype)
    fused = fuser.jit(lambda x: {name: Ufunc(f"cupyx_scipy_special_{name}", 1)(x) for name in exact}, device=device)
    for name, got in fused(x).items():
        with np.errstate(invalid="ignore"):
            want = np.array([exact[name](value) for value in x.tolist()])
        assert got.dtype == dtype
        np.testing.assert_array_equal(got[-3:], want[-3:], name)
        epsilons = 8 + 2 * x[:-3] ** 2 * (name in ("erfc", "ndtr"))
        assert (abs(got[:-3] - want[:-3]) <= epsilons * np.finfo(dtype).eps * abs(want[:-3])).all(), name


def test_other_threads_and_later_code_see_the_modules_own_functions(cp):
    own = cp.concatenate, np.asarray

    def function(x):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: (cp.concatenate, np.asarray)).result() == own
        return x

    fuser.jit(function).fusion(X)
    assert type(cp) is type(np) is types.ModuleType


def test_what_cupy_cannot_trace_is_named(cp):
    imported = cp.concatenate
    for function, message in (
        (lambda x: cp.sort(x), "cannot trace sort"),
        (lambda x: Ufunc("my_kernel", 1)(x), "the kernel my_kernel"),
        (lambda x: imported([x, x], 0), r"write it as cupy.concatenate\("),
    ):
        with pytest.raises(fuser.DefinitionError, match=message):
            fuser.jit(function).fusion(X)
