"""What the runtime needs of a device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from fuser.codegen.code import Code

Array = Any  # a NumPy or a CuPy array
Dim3 = tuple[int, int, int]

# Takes the grid, the block, and per parameter an array of this device or a NumPy scalar of the parameter's dtype.
Launcher = Callable[[Dim3, Dim3, Sequence[Any]], object]


class Device(Hashable, Protocol):
    @property
    def architecture(self) -> str:
        """What kernels are made for, such as "sm_90" or "cpu"."""

    def active(self) -> AbstractContextManager[object]:
        """The context in which to call the methods below."""

    def receive(self, array: Array) -> Array:
        """The array itself if it lives on this device, else a copy that does."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A new C-contiguous array whose address is a multiple of 16."""

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """As `empty`, filled with zeros."""

    def load(self, code: Code) -> Launcher:
        """Compile a kernel. The caller keeps the result for reuse."""
