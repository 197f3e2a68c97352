"""A transpose through 32x32 tiles of shared memory, so that a warp both reads and writes along a row."""

import numpy as np

import fuser

TILE, ROWS_AT_ONCE = 32, 8


def build():
    f = fuser.Fusion()
    x = f.input("x", ("rows", "cols"))
    y = x.T
    y.name = "y"
    f.output(y)
    tile = fuser.cache_after(x).set_memory("shared")

    # Both share the loop over tiles: [tiles, 32, 32].
    y.split(1, TILE).split(0, TILE).reorder({1: 2}).merge(0).parallelize(0, "blockIdx.x")
    fuser.compute_at(tile, y, 1)

    # Within a tile, each runs its threads along its own rows.
    tile.reorder({1: 2})
    for tensor in (tile, y):
        tensor.split(1, ROWS_AT_ONCE)
        tensor.parallelize(1, "unroll").parallelize(2, "threadIdx.y").parallelize(3, "threadIdx.x")
    return f


def main():
    f, x = build(), np.random.default_rng(0).standard_normal((100, 70), dtype=np.float32)
    print(f, fuser.explain(f, [x]).kernels[0].source, sep="\n\n")
    (y,) = fuser.run(f, [x])
    np.testing.assert_array_equal(y, x.T)
    print("matches NumPy")


if __name__ == "__main__":
    main()
