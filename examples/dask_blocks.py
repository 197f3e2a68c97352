"""A fused function on every block of a Dask array, on a local cluster. Needs the `dask` extra."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import fuser


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def main():
    x = da.random.default_rng(0).standard_normal((4096, 512), dtype=np.float32, chunks=(512, -1))
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        # With `meta`, Dask need not call the function on empty arrays to learn what it returns.
        result = x.map_blocks(fuser.jit(softmax), meta=np.empty((0, 0), np.float32)).compute()
        np.testing.assert_allclose(result, softmax(x.compute()), rtol=1e-5)
    print("matches NumPy")


if __name__ == "__main__":
    main()
