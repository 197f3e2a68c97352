"""Build a fusion from functions that take a library, and compare its outputs with NumPy's."""

import ml_dtypes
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
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    info = ml_dtypes.finfo(want.dtype)
    with np.errstate(all="ignore"):
        ours, theirs = (np.stack([a.real, a.imag]).astype(float) for a in (got, want))
        size = np.abs(np.where(np.isfinite(theirs), theirs, 0)).max(axis=0)  # a complex error is of the larger part
        allowed = atol + ulps * (float(info.eps) * size + float(info.smallest_subnormal))
        right = (ours == theirs) | (abs(ours - theirs) <= allowed) | np.isnan(ours) & np.isnan(theirs)
    assert right.all(), f"{label}: {_differences(got, want, right)}"
    # C leaves the sign of a complex result's zero open where the other part is NaN.
    zeros = (ours == 0) & (theirs == 0) & ~np.isnan(theirs).any(axis=0) & signed_zeros
    right = ~zeros | (np.signbit(ours) == np.signbit(theirs))
    assert right.all(), f"{label}, sign of zero: {_differences(got, want, right)}"


def _differences(got, want, right):
    wrong = ~right.all(axis=0)
    return f"{got[wrong][:5]} is not {want[wrong][:5]}, at {np.argwhere(wrong)[:5].tolist()}"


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
