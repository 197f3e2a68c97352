"""The workloads, dtypes and shapes that a GPU is measured on."""

import math
from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import Workload, named

SHAPE = (16_384, 4096)
DTYPES = ("float32", "bfloat16")
ROW_LENGTHS = (128, 32_768, 262_144)


@dataclass(frozen=True)
class Case:
    workload: Workload
    dtype: str
    shape: tuple

    @property
    def labels(self):
        return [self.workload.name, self.dtype, f"{self.shape[0]} x {self.shape[1]}"]


def cases(options):
    """The most telling first. Without a `shape`, the row workloads also get other rows, and as many elements."""
    chosen = named(options.only)
    found = [Case(w, dtype, tuple(options.shape or SHAPE)) for dtype in options.dtypes for w in chosen]
    others = [] if options.shape else [(math.prod(SHAPE) // length, length) for length in ROW_LENGTHS]
    return found + [Case(w, dtype, s) for dtype in options.dtypes for s in others for w in chosen if w.by_rows]


def numpy_dtype(name):
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)
