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
    scale = ops.rsqrt(squares[:, None] / WIDTH + eps)
    y = h * scale * weight
    h.name, squares.name, scale.name, y.name = "h", "squares", "scale", "y"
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
    print(propagator, end="\n\n")

    rng = np.random.default_rng(0)
    x, residual = rng.standard_normal((2, 64, WIDTH), dtype=np.float32)
    weight = rng.standard_normal(WIDTH, dtype=np.float32)
    inputs = [x, residual, weight, 1e-6]
    print(fuser.explain(f, inputs), end="\n\n")

    try:
        h, y = fuser.run(f, inputs, device="cuda")
        print("ran on the GPU")
    except fuser.DeviceError as error:
        h, y = fuser.run(f, inputs, device="emulator")
        print(f"ran on the emulator, because {str(error).partition(';')[0]}")

    exact = x.astype(np.float64) + residual
    normed = exact / np.sqrt(np.mean(exact**2, axis=1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(h, exact, rtol=1e-6)
    np.testing.assert_allclose(y, normed, rtol=1e-5)
    print(f"matches NumPy: the largest error is {np.abs(y - normed).max():.1e}")


if __name__ == "__main__":
    main()
