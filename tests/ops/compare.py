"""Build a fusion from functions that take a library, and compare its outputs with NumPy's."""

import numpy as np

from fuser import ops
from fuser.ir.fusion import Fusion


def declare(arrays, symbolic=True):
    """A fusion with an input for each array. Symbolic axes share a name where their sizes are equal."""
    fusion = Fusion()
    shapes = [[f"n{size}" if symbolic and size != 1 else size for size in array.shape] for array in arrays]
    return fusion, [fusion.input(f"x{i}", shapes[i], array.dtype) for i, array in enumerate(arrays)]


def assert_same(got, want, label="", ulps=0, atol=0.0, signed_zeros=True):
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    info = np.finfo(want.dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, want, ulps * info.eps, atol + ulps * info.smallest_subnormal, err_msg=label)
    zeros = (want == 0) & (got == 0) & signed_zeros
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]), err_msg=f"{label}: sign of zero")


def same_as_numpy(run, formulas, *arrays, symbolic=True, **tolerance):
    """Each formula is Python source in `xp` (the library) and `x`, `y`, `z` (the arrays). All share one fusion."""
    fusion, tensors = declare(arrays, symbolic)
    fusion.output(*(evaluate(formula, ops, tensors) for formula in formulas))
    for formula, got in zip(formulas, run(fusion, list(arrays)), strict=True):
        with np.errstate(all="ignore"):
            want = evaluate(formula, np, arrays)
        assert_same(got, want, formula, **tolerance)


def evaluate(formula, library, values):
    return eval(formula, {"xp": library, "np": np, **dict(zip("xyz", values, strict=False))})


def distinct(*shape, dtype="float32"):
    """No two elements are equal and none is 0, so any misplaced one shows."""
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
