"""Functions that rearrange, join and split arrays. Where NumPy may return a view, the result is marked as one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fuser.errors import DefinitionError
from fuser.frontend.array import Traced
from fuser.frontend.library.entries import Array, Out, Static, implements, only
from fuser.frontend.library.operations import as_array, axes_of, ops
from fuser.frontend.proxy import FUNCTIONS, call, pinned
from fuser.ir.arguments import listed

FUNCTIONS["shape"] = lambda a: as_array(a).shape
FUNCTIONS["ndim"] = lambda a: as_array(a).ndim
FUNCTIONS["size"] = lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[axis]


def along(a: Any, axis: Any, entry: Any) -> Any:
    """`a` indexed on one axis."""
    (place,) = axes_of(a, axis)
    return a[(*[slice(None)] * place, entry)]


@implements("copy")
def _copy(a: Array, order: Any = "K") -> Any:
    return Traced(a.trace, a.tensor)


@implements("reshape")
def _reshape(a: Array, shape: Any, order: Static = "C", *, copy: Static = None) -> Any:
    only("reshape", "order", order, "C", "F")
    result = ops.reshape(a, shape) if order == "C" else ops.reshape(a.T, listed(shape)[::-1]).T
    return result if copy else result.view_of(a)


@implements("ravel")
def _ravel(a: Array, order: Static = "C") -> Any:
    return _reshape(a, a.size, order)


@implements("transpose", "permute_dims")
def _transpose(a: Array, axes: Static = None) -> Any:
    return ops.permute_dims(a, range(a.ndim)[::-1] if axes is None else axes).view_of(a)


@implements("matrix_transpose", "linalg.matrix_transpose")
def _matrix_transpose(x: Array) -> Any:
    return _swapaxes(x, -2, -1)


@implements("swapaxes")
def _swapaxes(a: Array, axis1: Static, axis2: Static) -> Any:
    (one,), (other,) = axes_of(a, axis1), axes_of(a, axis2)
    return _transpose(a, [{one: other, other: one}.get(axis, axis) for axis in range(a.ndim)])


@implements("moveaxis")
def _moveaxis(a: Array, source: Static, destination: Static) -> Any:
    return ops.moveaxis(a, source, destination).view_of(a)


@implements("expand_dims")
def _expand_dims(a: Array, axis: Static = 0) -> Any:
    return ops.expand_dims(a, axis).view_of(a)


@implements("squeeze")
def _squeeze(a: Array, axis: Static = None) -> Any:
    ones = [place for place, size in enumerate(a.shape) if size == 1] if axis is None else axis
    return ops.squeeze(a, ones).view_of(a)


@implements("broadcast_to")
def _broadcast_to(array: Array, shape: Any) -> Any:
    return ops.broadcast_to(array, shape).view_of(array)


@implements("broadcast_arrays")
def _broadcast_arrays(*args: Any) -> Any:
    arrays = [as_array(arg) for arg in args]
    return tuple(wide.view_of(array) for wide, array in zip(ops.broadcast_arrays(*arrays), arrays, strict=True))


@implements("meshgrid")
def _meshgrid(*xi: Any, indexing: Static = "xy", sparse: Static = False) -> Any:
    only("meshgrid", "indexing", indexing, "xy", "ij")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        ops.expand_dims(_ravel(x), [axis for axis in range(len(xi)) if axis != place])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(lines) if sparse else ops.broadcast_arrays(*lines)


def _at_least(rank: int, a: Any) -> Any:
    a = as_array(a)
    if a.ndim >= rank:
        return a
    return _expand_dims(a, {(3, 1): (0, 2), (3, 2): 2}.get((rank, a.ndim), range(rank - a.ndim)))


def _each_at_least(rank: int) -> Callable[..., Any]:
    return lambda *arrays: _at_least(rank, *arrays) if len(arrays) == 1 else tuple(_at_least(rank, a) for a in arrays)


FUNCTIONS.update({f"atleast_{rank}d": _each_at_least(rank) for rank in (1, 2, 3)})


@implements("flip")
def _flip(m: Array, axis: Static = None) -> Any:
    return ops.flip(m, axis=axis).view_of(m)


FUNCTIONS["flipud"] = lambda m: _flip(m, 0)
FUNCTIONS["fliplr"] = lambda m: _flip(m, 1)


@implements("roll")
def _roll(a: Array, shift: Any, axis: Static = None) -> Any:
    return ops.roll(a, shift, axis=axis)


@implements("repeat")
def _repeat(a: Array, repeats: Any, axis: Static = None) -> Any:
    if isinstance(repeats, int | np.integer):
        return ops.repeat(a, repeats, axis=axis)
    length = a.size if axis is None else a.shape[axes_of(a, axis)[0]]
    return ops.take(a, np.repeat(np.arange(int(length)), pinned(repeats)), axis=axis)


@implements("tile")
def _tile(A: Array, reps: Any) -> Any:
    return ops.tile(A, reps)


@implements("pad")
def _pad(array: Array, pad_width: Any, mode: Static = "constant", *, constant_values: Static = 0) -> Any:
    if np.ndim(constant_values) == 0:
        return ops.pad(array, pad_width, mode, constant_values=np.asarray(constant_values).item())
    # The later axis decides the corners.
    widths, fills = (np.broadcast_to(pairs, (array.ndim, 2)) for pairs in (pinned(pad_width), constant_values))
    for axis, side in itertools.product(range(array.ndim), range(2)):
        one = np.zeros_like(widths)
        one[axis, side] = widths[axis, side]
        array = ops.pad(array, one.tolist(), mode, constant_values=fills[axis, side].item())
    return array


@implements("concatenate", "concat")
def _concatenate(arrays: Any, axis: Static = 0, out: Out = None, *, dtype: Static = None) -> Any:
    return ops.concat([call("asarray", array, dtype) for array in arrays], axis=axis)


@implements("stack")
def _stack(arrays: Any, axis: Static = 0, out: Out = None, *, dtype: Static = None) -> Any:
    return ops.stack([call("asarray", array, dtype) for array in arrays], axis=axis)


@implements("hstack")
def _hstack(tup: Any, *, dtype: Static = None) -> Any:
    arrays = [_at_least(1, array) for array in tup]
    return _concatenate(arrays, min(arrays[0].ndim - 1, 1), dtype=dtype)


@implements("vstack")
def _vstack(tup: Any, *, dtype: Static = None) -> Any:
    return _concatenate([_at_least(2, array) for array in tup], 0, dtype=dtype)


@implements("dstack")
def _dstack(tup: Any) -> Any:
    return _concatenate([_at_least(3, array) for array in tup], 2)


@implements("column_stack")
def _column_stack(tup: Any) -> Any:
    return _concatenate([a if a.ndim > 1 else _at_least(2, a).T for a in map(as_array, tup)], 1)


@implements("append")
def _append(arr: Array, values: Array, axis: Static = None) -> Any:
    return _concatenate([arr, values], axis)


@implements("unstack")
def _unstack(x: Array, *, axis: Static = 0) -> Any:
    return tuple(along(x, axis, place) for place in range(x.shape[axes_of(x, axis)[0]]))


@implements("array_split")
def _array_split(ary: Array, indices_or_sections: Any, axis: Static = 0) -> Any:
    cuts = indices_or_sections
    if isinstance(cuts, int | np.integer):
        count = int(cuts)
        each, extra = divmod(ary.shape[axes_of(ary, axis)[0]], count)
        cuts = [each * place + min(place, int(extra)) for place in range(1, count)]
        cuts.append(each * count + int(extra))
        return [along(ary, axis, slice(start, stop)) for start, stop in itertools.pairwise([None, *cuts])]
    return [along(ary, axis, slice(start, stop)) for start, stop in itertools.pairwise([None, *cuts, None])]


@implements("split")
def _split(ary: Array, indices_or_sections: Any, axis: Static = 0) -> Any:
    size = ary.shape[axes_of(ary, axis)[0]]
    if isinstance(indices_or_sections, int | np.integer) and size % int(indices_or_sections):
        raise DefinitionError(f"cannot split {size} elements into {indices_or_sections} equal parts; use array_split")
    return _array_split(ary, indices_or_sections, axis)


FUNCTIONS["hsplit"] = lambda ary, sections: _split(ary, sections, min(ary.ndim - 1, 1))
FUNCTIONS["vsplit"] = lambda ary, sections: _split(ary, sections, 0)
