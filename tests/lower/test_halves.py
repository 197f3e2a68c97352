"""Under a hand schedule every tensor has a buffer, which must not round a half that has yet to be rounded."""

import numpy as np

import fuser
from fuser import ops
from tests.support.running import normal


def test_a_product_of_halves_is_moved_unrounded(run):
    f, x = fuser.Fusion(), normal(8, dtype=np.float16)
    source = f.input("x", (8,), "float16")
    y = ops.astype(ops.pad(ops.flip(source * source), (1, 0), constant_values=3), "float32")
    f.output(y.parallelize(0, "serial"))
    exact = x.astype(np.float64)[::-1] ** 2
    np.testing.assert_array_equal(run(f, [x])[0], np.pad(exact, (1, 0), constant_values=3))
