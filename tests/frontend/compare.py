"""Compare a jitted function with the same function run by NumPy."""

import numpy as np

import fuser


def assert_same(got, want, label="", tolerance=2e-5):
    if isinstance(want, dict):
        assert list(got) == list(want)
        for name in want:
            assert_same(got[name], want[name], f"{label} {name}", tolerance)
    elif isinstance(want, tuple | list):
        assert type(got) is type(want), label
        for place, (one, other) in enumerate(zip(got, want, strict=True)):
            assert_same(one, other, f"{label} [{place}]", tolerance)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), label
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)
    else:
        assert (type(got), got) == (type(want), want), label


def traces(function, device, *calls):
    """Check each tuple of arguments in turn against NumPy, and return how often the function was traced."""
    runs = []

    def counted(*args):
        runs.append(None)
        return function(*args)

    fused = fuser.jit(counted, device=device)
    for args in calls:
        with np.errstate(all="ignore"):
            want = function(*args)
        assert_same(fused(*args), want)
    return len(runs)
