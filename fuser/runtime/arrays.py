"""What the runtime needs to know of a user's array, without reading its contents."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser.errors import InputError
from fuser.ir.operations import DType
from fuser.lower.context import VECTOR_BYTES
from fuser.runtime.devices.interface import Array

HOST = -1


class Description(NamedTuple):
    """All that a kernel may depend on. `home` is `HOST` or the number of a GPU; strides are in bytes."""

    home: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or _is_cupy(value)


def describe(array: Any, role: str) -> Description:
    if type(array) is np.ndarray or (isinstance(array, np.ndarray) and not hasattr(array, "mask")):
        home = HOST
    elif _is_cupy(array):
        home = array.device.id
    else:
        cure = "fill or drop its masked elements" if isinstance(array, np.ndarray) else "convert it with asarray"
        raise InputError(f"{role} must be a NumPy or CuPy array, not {type(array).__name__}; {cure}")
    return Description(home, array.dtype, array.shape, array.strides, address(array) % VECTOR_BYTES)


def address(array: Array) -> int:
    pointer: int = array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.data.ptr
    return pointer


def is_aligned(description: Description) -> bool:
    """Whether every element starts on a multiple of its size."""
    strides = (stride for stride, size in zip(description.strides, description.shape, strict=True) if size > 1)
    return all(offset % description.dtype.itemsize == 0 for offset in (description.misalignment, *strides))


def dense(shape: tuple[int, ...], dtype: DType, order: Sequence[int], home: int) -> Description:
    """A new array whose axes lie in memory in that order, outermost first."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return Description(home, dtype, shape, tuple(strides), 0)


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the largest stride to the smallest. Those along which nothing moves keep their places."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


def overlaps(one: Array, other: Array) -> bool:
    """Whether the two may share memory, judging by the first and last byte of each."""
    (start, end), (other_start, other_end) = _span(one), _span(other)
    return start < other_end and other_start < end and one.size > 0 and other.size > 0


def share_memory(one: Array, other: Array) -> bool:
    """Exact on the host, where interleaved views are told apart."""
    if isinstance(one, np.ndarray) != isinstance(other, np.ndarray) or not overlaps(one, other):
        return False
    return not isinstance(one, np.ndarray) or bool(np.shares_memory(one, other))


def overlaps_itself(description: Description) -> bool:
    """Whether two elements may be one. No slice or transpose of a plain array is taken for such."""
    reach = description.dtype.itemsize
    for stride, size in sorted(zip(map(abs, description.strides), description.shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in description.shape
        reach += stride * (size - 1)
    return False


def to_host(array: Array) -> np.ndarray[Any, Any]:
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


def _span(array: Array) -> tuple[int, int]:
    reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    first = address(array)
    return first + sum(r for r in reaches if r < 0), first + sum(r for r in reaches if r > 0) + array.dtype.itemsize


def _is_cupy(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)
