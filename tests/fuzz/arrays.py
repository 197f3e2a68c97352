"""The arrays of a random call. Floats are sixteenths, so that most arithmetic on them is exact in any order."""

import math

import numpy as np

from fuser.ir.dtypes import as_dtype, is_inexact

WRITABLE = ("dense",) * 6 + ("offset", "strided", "padded", "reversed", "transposed")
LAYOUTS = (*WRITABLE, "repeated")


def array(shape, dtype, layout="dense", seed=0, bound=9, holes=False):
    """Random values that lie in memory as `layout` says. Integers are in `[-bound, bound)`; holes are NaN and ±inf."""
    rng, dtype = np.random.default_rng(seed), as_dtype(dtype)

    def values(*shape):
        if not is_inexact(dtype):
            return np.asarray(rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(-bound, bound, shape))
        parts = rng.integers(-32, 33, (2, *shape)) / 16
        if dtype.kind == "c":
            return np.asarray(parts[0] + 1j * parts[1])
        special = rng.choice([[np.nan], [-np.inf], [np.inf, -np.inf, np.nan]][seed % 3], shape)
        return np.where(holes & (rng.random(shape) < 0.1), special, parts[0])

    return _laid_out(lambda *shape: values(*shape).astype(dtype), shape, layout, seed)


class Output:
    """An `array` to write to, inside memory whose other bytes must stay as they are."""

    def __init__(self, shape, dtype, layout):
        def values(*shape):
            self.memory = np.full((math.prod(shape) + 128) * dtype.itemsize, 0xA5, np.uint8).view(dtype)
            return self.memory[64:-64].reshape(shape)

        self.array = _laid_out(values, shape, layout, sum(shape))

    def is_intact(self):
        """This wipes the array."""
        self.array.view(f"V{self.array.itemsize}")[...] = b"\xa5" * self.array.itemsize
        return (self.memory.view(np.uint8) == 0xA5).all()


def _laid_out(values, shape, layout, seed):
    if not shape or layout == "dense":
        return values(*shape)
    *rows, width = shape
    axis = seed % len(shape)
    match layout:
        case "offset":
            return values(math.prod(shape) + 2)[1 + seed % 2 :][: math.prod(shape)].reshape(shape)
        case "strided":
            return values(*rows, width * 2)[..., ::2]
        case "padded":
            return values(*rows, width + 1 + seed % 4)[..., :width]
        case "reversed":
            return np.flip(values(*shape), axis)
        case "transposed":
            return values(*shape[::-1]).T
    return np.broadcast_to(values(*shape[:axis], 1, *shape[axis + 1 :]), shape)
