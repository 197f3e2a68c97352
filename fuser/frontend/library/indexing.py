"""NumPy's indexing, to read and to assign: basic indices, arrays of integers, and masks where the shape allows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuser.errors import DefinitionError
from fuser.frontend.array import Traced
from fuser.frontend.library.creation import positions
from fuser.frontend.library.operations import (
    Array,
    Out,
    Static,
    as_array,
    as_sizes,
    axes_of,
    define,
    fitted,
    implements,
    only,
    ops,
)
from fuser.frontend.proxy import FUNCTIONS, Proxy, call, constant, contents
from fuser.ir import movement
from fuser.ir.domain import Domain, axis_of
from fuser.ir.elementwise import apply, common_shape, iota, with_rank
from fuser.ir.indexing import remap, subscript
from fuser.ir.integers import Index, symbols
from fuser.ir.operations import Constant, Iota, Lookup, Read, coordinate, looked_up
from fuser.ir.simplify import Condition, substitute
from fuser.ir.tensor import TensorView
from fuser.runtime.arrays import is_array, to_host

_ALL = slice(None)
_COUNTING = (Iota(coordinate(0)), Iota(0))  # the second along an axis of size 1


def _getitem(x: Any, key: Any) -> Any:
    entries = _entries(x, key)
    if any(map(_is_mask, entries)):
        raise DefinitionError(
            f"the shape of {x.tensor.mention} under a boolean mask depends on the data; "
            "keep the shape with np.where(mask, x, fill), or reduce with where=mask"
        )
    if not any(map(is_array, entries)):
        result = define(subscript, x, _basic(entries))
        # An int for every axis gives a scalar, which is a copy.
        return result if result.ndim == 0 and not any(e is ... for e in entries) else result.view_of(x, (key,))
    # Beside an array, an int counts as one too in deciding where the new axes go.
    picks = [place for place, entry in enumerate(entries) if is_array(entry) or isinstance(entry, int | np.integer)]
    together = picks[-1] - picks[0] == len(picks) - 1
    entries = _spelled_out(x, entries)
    kept = [entry for entry in entries if not isinstance(entry, int | np.integer)]
    basic = [_ALL if is_array(entry) else entry for entry in entries]
    x = x if all(entry is _ALL for entry in basic) else define(subscript, x, _basic(basic))
    indices = {axis: _index_array(entry, x.shape[axis]) for axis, entry in enumerate(kept) if is_array(entry)}
    return define(_gather, x, indices, min(indices) if together else 0)


def _setitem(x: Any, key: Any, value: Any) -> None:
    entries, value = _entries(x, key), call("asarray", value, x.dtype)
    if not any(map(is_array, entries)):
        x.write(fitted(define(_assign, x, _basic(_spelled_out(x, entries)), value), x))
        return
    entries = _spelled_out(x, entries)
    arrays = [place for place, entry in enumerate(entries) if is_array(entry)]
    whole = all(isinstance(entry, slice) and entry == _ALL for entry in entries if not is_array(entry))
    first = entries[arrays[0]]
    if whole and len(arrays) == 1 and (_is_mask(first) or first.ndim <= 1):
        # Each chosen place gets the same value, so it does not matter how many there are or if one comes twice.
        chosen = first if _is_mask(first) else _one_hot(as_array(first).reshape(-1), x.shape[arrays[0]]).any(0)
        after = x.ndim - arrays[0] - chosen.ndim
        if chosen.shape != x.shape[arrays[0] : x.ndim - after]:
            raise DefinitionError(f"a mask of shape {chosen.shape} does not fit the shape {x.shape}; make them agree")
        if value.ndim <= after:
            x.write(fitted(ops.where(chosen[(..., *[None] * after)], value, x), x))
            return
    elif value.ndim <= 1 and _is_one_per_row(x, entries):
        x.write(fitted(ops.where(_one_hot(entries[1], x.shape[1]), value[..., None], x), x))
        return
    raise DefinitionError(
        f"jit cannot trace this assignment to {x.tensor.mention} through a mask or an array of indices; "
        "assign one value for all those places, or use np.where(mask, new, old)"
    )


FUNCTIONS.update(getitem=_getitem, setitem=_setitem)


@implements("take")
def _take(a: Array, indices: Array, axis: Static = None, out: Out = None, mode: Static = "raise") -> Any:
    only("take", "mode", mode, "raise", "wrap", "clip")
    if mode != "raise":
        size, indices = a.size if axis is None else a.shape[axes_of(a, axis)[0]], indices.astype(np.int64, copy=False)
        indices = indices % size if mode == "wrap" else indices.clip(0, size - 1)
    return ops.take(a, indices, axis=axis)


@implements("take_along_axis")
def _take_along_axis(arr: Array, indices: Array, axis: Static = -1) -> Any:
    return ops.take_along_axis(arr.ravel() if axis is None else arr, indices, axis=axis or 0)


def _is_mask(entry: Any) -> bool:
    return is_array(entry) and entry.dtype == bool


def _entries(x: Any, key: Any) -> list[Any]:
    """The parts of a key, with lists as arrays, and a concrete mask as the indices that it chooses."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else [key]:
        if isinstance(entry, bool | np.bool_):
            raise DefinitionError(f"jit cannot trace a bool as an index of {x.tensor.mention}; use None for a new axis")
        if isinstance(entry, list | tuple | range):
            traced = any(isinstance(one, Proxy) and one.stands_for_array for one in contents(entry))
            entry = as_array(entry) if traced else np.array(constant(entry), None if len(entry) else np.int64)
        entries.append(to_host(entry) if is_array(entry) and not isinstance(entry, Traced) else entry)
    result: list[Any] = []
    for place, entry in enumerate(entries):
        if _is_mask(entry) and not isinstance(entry, Traced):
            gap = any(earlier is ... for earlier in entries[:place])
            start = x.ndim - _rank(entries[place:]) if gap else _rank(entries[:place])
            if x.shape[start : start + entry.ndim] != entry.shape:
                raise DefinitionError(
                    f"a mask of shape {entry.shape} does not fit the shape {x.shape}; make them agree"
                )
            result += np.nonzero(entry) if entry.ndim == 1 or len(entries) > 1 else [as_array(entry)]
        else:
            result.append(entry)
    return result


def _rank(entries: list[Any]) -> int:
    """How many axes the entries index."""
    return sum(entry.ndim if _is_mask(entry) else entry is not None and entry is not ... for entry in entries)


def _spelled_out(x: Any, entries: list[Any]) -> list[Any]:
    """The entries with full slices for `...` and for the axes that they leave out."""
    gaps = [place for place, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1 or _rank(entries) > x.ndim:
        raise DefinitionError(f"too many indices for the shape {x.shape}; give one for each axis, and ... only once")
    gap = gaps[0] if gaps else len(entries)
    return [*entries[:gap], *[_ALL] * (x.ndim - _rank(entries)), *entries[gap + 1 :]]


def _basic(entries: list[Any]) -> Any:
    steady = [slice(e.start, e.stop, constant(e.step)) if isinstance(e, slice) else e for e in entries]
    return as_sizes(tuple(steady))


def _counts_up(index: Any, size: Any) -> int | None:
    """The axis along which an index array is `arange(size)`, if it is just that."""
    if isinstance(index, Traced):
        return 0 if index.ndim == 1 and index.tensor.operation in _COUNTING and index.shape[0] == size else None
    if index.ndim and index.dtype.kind in "iu" and np.array_equal(index.ravel(), np.arange(max(index.shape))):
        return int(np.argmax(index.shape)) if size == index.size else None
    return None


def _is_one_per_row(x: Any, entries: list[Any]) -> bool:
    """Whether the key is like `[np.arange(n), labels]`."""
    lines = len(entries) == 2 and all(is_array(entry) and entry.ndim == 1 and not _is_mask(entry) for entry in entries)
    return lines and _counts_up(entries[0], x.shape[0]) == 0


def _index_array(index: Any, size: Any) -> Any:
    """`x[np.arange(n), labels]` reads each row of `x` from its own place, which needs no lookup."""
    axis = _counts_up(index, size)
    if axis is None:
        return as_array(index)
    extent = as_sizes(size)
    shape = [extent if place == axis else 1 for place in range(index.ndim)]
    return Traced(size.trace, size.trace.iota(0 if extent == 1 else coordinate(axis), shape))


def _one_hot(indices: Any, size: Any) -> Any:
    """Looking the indices up checks their range, and counts negative ones from the end."""
    places = positions(size)
    return ops.take(places, indices)[..., None] == places


def _gather(x: TensorView, indices: Mapping[int, TensorView], start: int) -> TensorView:
    """Read the given axes at the indices, whose common shape stands at axis `start` of the result."""
    picked = common_shape(list(indices.values()))
    others = [axis for axis in range(x.ndim) if axis not in indices]
    shape = [x.shape[axis] for axis in others]
    shape[start:start] = picked
    places = [*range(start), *range(start + len(picked), len(shape))]
    pairs = dict(zip(others, places, strict=True))
    lookups: dict[int, Lookup] = {}
    for axis, index in indices.items():
        if index.dtype.kind not in "iu":
            raise DefinitionError(f"indices must be integers, but {index.mention} holds {index.dtype}; use .astype")
        own = [
            a for a in range(index.ndim) if index.operation == Iota(coordinate(a)) and index.shape[a] == x.shape[axis]
        ]
        if own and (place := start + len(picked) - index.ndim + own[0]) not in pairs.values():
            pairs[axis] = place
        else:
            ranked = with_rank(index, len(picked))
            lookups[axis] = Lookup(
                movement.expand(ranked, places) if places or ranked.is_scalar else ranked, x.shape[axis]
            )
    at = tuple(coordinate(pairs[a]) if a in pairs else looked_up(list(lookups).index(a)) for a in range(x.ndim))
    read = Read("take", x, at, tuple(sorted(pairs.items())), lookups=tuple(lookups.values()))
    return x.fusion.define(read, Domain.of(map(axis_of, shape)), x.dtype)


def _assign(x: TensorView, key: tuple[Any, ...], value: TensorView) -> TensorView:
    """`x` with the value in the region `x[key]`: a choice by place between `x` and the value, padded to its shape."""
    region = subscript(x, key)
    assert isinstance(region.operation, Read)
    if value.ndim > region.ndim:
        value = movement.squeeze(value, range(value.ndim - region.ndim))
    movement.broadcast(with_rank(value, region.ndim), region.shape)  # only to require that it fits
    if value.ndim:
        order = tuple(0 if entry is None else _ALL if isinstance(entry, slice) else None for entry in key)
        value = with_rank(value, region.ndim)
        value = value if all(entry is _ALL for entry in order) else subscript(value, order)
    extents = iter(region.shape)
    spans = [(entry, next(extents) if entry is None or isinstance(entry, slice) else 1) for entry in key]
    tests: list[TensorView] = []
    moved: dict[int, tuple[Index, Index]] = {}
    mask: list[Condition] = []
    for axis, (entry, count) in enumerate(span for span in spans if span[0] is not None):
        step = (entry.step or 1) if isinstance(entry, slice) else 1
        index, size, here = region.operation.index[axis], x.shape[axis], 0 if x.shape[axis] == 1 else coordinate(axis)
        first = substitute(index, {symbol: 0 for symbol in symbols(index) if symbol.varies})
        last = first + (count - 1) * step
        low, high = (first, last + 1) if step > 0 else (last, first + 1)
        if count == size and (step == 1 or size == 1):
            continue
        places = iota(x, here, [size if other == axis else 1 for other in range(x.ndim)])
        tests += [places >= low] * (low != 0) + [places < high] * (high != size)
        tests += [(places - low) % abs(step) == 0] if abs(step) > 1 else []
        if value.ndim and value.shape[axis] != 1:
            moved[axis] = (here - first if step > 0 else first - here) // abs(step), size
            mask += [Condition(here, low, below=False), Condition(here, high)]
    if moved:
        value = remap("pad", value, moved, tuple(mask), Constant.of(0, x.dtype))
    return apply("where", functools.reduce(operator.and_, tests), value, x) if tests else value
