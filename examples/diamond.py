"""Two paths lead from x to y. The short one loses the columns in a sum, so propagation takes the long one."""

import numpy as np

import fuser
from fuser import ops


def build():
    f = fuser.Fusion()
    x = f.input("x", ("rows", "cols"))
    short = ops.sum(x, axis=1)[:, None]
    long = ops.exp(ops.tanh(x * x))
    y = short + long
    short.name, long.name, y.name = "short", "long", "y"
    f.output(y)

    x.split(1, 128)
    propagator = fuser.TransformPropagator(x).run()
    fuser.parallelize_like(y.parallelize(0, "blockIdx.x").parallelize(2, "threadIdx.x"))
    fuser.inline_most(f)
    return f, propagator


def main():
    f, propagator = build()
    print(propagator)

    x = np.random.default_rng(0).random((6, 300), dtype=np.float32)
    (y,) = fuser.run(f, [x])
    np.testing.assert_allclose(y, x.sum(axis=1, keepdims=True) + np.exp(np.tanh(x * x)), rtol=1e-5)
    print("matches NumPy")


if __name__ == "__main__":
    main()
