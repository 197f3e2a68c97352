"""Normalize each attention head. A view is only a split, so the schedule passes through it to the flat input."""

import numpy as np

import fuser
from fuser import ops

HEADS, SIZE = 12, 64


def build():
    f = fuser.Fusion()
    x = f.input("x", ("tokens", HEADS * SIZE))
    heads = ops.tanh(x).view((x.shape[0], HEADS, SIZE))
    y = heads * ops.rsqrt(ops.sum(heads * heads, axis=2, keepdims=True))
    heads.name, y.name = "heads", "y"
    f.output(y)

    y.merge(0).split(1, 32)  # a warp for each head of each token
    propagator = fuser.TransformPropagator(y).run()
    fuser.parallelize_like(y.parallelize(0, "blockIdx.x").parallelize(2, "threadIdx.x"))
    fuser.inline_most(f)
    return f, propagator


def main():
    f, propagator = build()
    print(propagator, f.inputs["x"], sep="\n\n")

    x = np.random.default_rng(0).standard_normal((5, HEADS * SIZE), dtype=np.float32)
    (y,) = fuser.run(f, [x])
    heads = np.tanh(x).reshape(5, HEADS, SIZE)
    np.testing.assert_allclose(y, heads / np.linalg.norm(heads, axis=2, keepdims=True), rtol=1e-5)
    print("matches NumPy")


if __name__ == "__main__":
    main()
