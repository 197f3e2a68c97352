"""Residual add + RMSNorm, scheduled by hand: one block per row, and the row stays in registers."""

import numpy as np

import fuser
from fuser import ops

WIDTH, THREADS, LANES = 4096, 256, 4


def build():
    f = fuser.Fusion()
    x = f.input("x", ("rows", WIDTH))
    residual = f.input("residual", ("rows", WIDTH))
    weight = f.input("weight", (WIDTH,))
    eps = f.scalar("eps")
    h = x + residual
    squares = ops.sum(h * h, axis=1)
    y = h * ops.rsqrt(squares[:, None] / WIDTH + eps) * weight
    f.output(h, y)

    # Schedule one tensor, [rows, 4096] -> [rows, 4, 256, 4], and carry its loops to all the others.
    y.split(1, LANES).split(1, THREADS)
    propagator = fuser.TransformPropagator(y).run()
    y.parallelize(0, "blockIdx.x").parallelize(2, "threadIdx.x")
    fuser.parallelize_like(y)
    fuser.inline_most(f)
    for tensor in (h, y):
        tensor.parallelize(1, "unroll").parallelize(3, "vectorize")
    return f, propagator


def main():
    f, propagator = build()
    print(propagator)

    rng = np.random.default_rng(0)
    x, residual = rng.standard_normal((2, 64, WIDTH), dtype=np.float32)
    weight = rng.standard_normal(WIDTH, dtype=np.float32)
    inputs = [x, residual, weight, 1e-6]
    print(fuser.explain(f, inputs))

    try:
        device, (h, y) = "the GPU", fuser.run(f, inputs, device="cuda")
    except fuser.DeviceError as error:
        print(f"not on a GPU: {error}")
        device, (h, y) = "the emulator", fuser.run(f, inputs, device="emulator")

    exact = x.astype(np.float64) + residual
    normed = exact / np.sqrt(np.mean(exact**2, axis=1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(h, exact, rtol=1e-6)
    np.testing.assert_allclose(y, normed, rtol=1e-5)
    print(f"ran on {device}: matches NumPy, largest error {np.abs(y - normed).max():.1e}")


if __name__ == "__main__":
    main()
