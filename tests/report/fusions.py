"""The fusions that are looked into."""

import fuser
from fuser import ops


def both_sums():
    """Two kernels, both of which compute `square`."""
    f = fuser.Fusion()
    x = f.input("x", ("m", "n"))
    square = x * x
    rows, columns = ops.sum(square, axis=1), ops.sum(square, axis=0)
    square.name, rows.name, columns.name = "square", "rows", "columns"
    f.output(rows, columns)
    return f


def threads_down_the_columns():
    f = fuser.Fusion()
    y = ops.sin(f.input("x", (32, 64)))
    y.name = "y"
    f.output(y)
    y.parallelize(0, "threadIdx.x")
    return f, fuser.TransformPropagator(y).run()
