"""A call's arguments, parted into those that the fusion takes and a key for all the rest."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fuser.errors import InputError
from fuser.frontend.array import Traced
from fuser.frontend.guards import exactly
from fuser.frontend.number import Number, is_int64
from fuser.frontend.proxy import Proxy
from fuser.frontend.trace import Trace
from fuser.ir.dtypes import is_bfloat16
from fuser.runtime.arrays import describe, is_array

_NUMPY_SCALARS = (np.bool_, np.number)
_NUMBERS = (int, float, complex, *_NUMPY_SCALARS)


def parts(value: Any) -> dict[Any, Any] | None:
    """What a tuple, list, dict or dataclass holds. None for anything else."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def rebuilt(like: Any, entries: Sequence[Any]) -> Any:
    """A container like that one, with other parts."""
    if isinstance(like, tuple | list):
        return type(like)(*entries) if hasattr(like, "_fields") else type(like)(entries)
    twin = copy.copy(like)
    put: Any = type(like).__setitem__ if isinstance(like, dict) else object.__setattr__
    for name, entry in zip(parts(like) or (), entries, strict=True):
        put(twin, name, entry)
    return twin


def key_of(value: Any, inputs: list[Any], sizes: Callable[[Any], Hashable] = tuple) -> Any:
    """What a trace may rely on of an argument without a guard. Its arrays and numbers are appended to `inputs`.

    `sizes` gives the part of an array's shape that goes into the key.
    """
    kind = type(value)
    if kind is float or _is_scalar(value):
        inputs.append(value)
        return kind
    if is_array(value):
        inputs.append(value)
        found = value if hasattr(value, "dtype") and hasattr(value, "shape") else describe(value, "an argument")
        return kind, found.dtype, sizes(found.shape)
    if isinstance(value, _NUMBERS):
        inputs.append(value)
    elif holds_array(value):
        return kind, *[(name, key_of(part, inputs, sizes)) for name, part in (parts(value) or {}).items()]
    return _constant_key(value)


def holds_array(value: Any) -> bool:
    return is_array(value) or any(map(holds_array, (parts(value) or {}).values()))


def declare(trace: Trace, name: str, value: Any, containers: list[tuple[str, Any, dict[Any, Any]]]) -> Any:
    """What the function gets for an argument. Declares the inputs that `key_of` finds, and lists the `containers`."""
    if is_array(value):
        return Traced(trace, trace.array_input(name, value), owner=f"its argument {name}")
    if _is_scalar(value):
        slot = trace.tape.argument(len(trace.fusion.inputs), value)
        return Number(trace, slot, trace.scalar_input(name, type(value), weak=not isinstance(value, np.generic)))
    if isinstance(value, _NUMBERS):
        # A bool, an enum member or a huge int is a constant, but keeps its place among the inputs.
        trace.tape.pin(trace.tape.argument(len(trace.fusion.inputs), value))
        trace.scalar_input(name, next((kind for kind in (bool, complex) if isinstance(value, kind)), float), weak=False)
    elif holds_array(value):
        given = {at: declare(trace, f"{name}_{at}", part, containers) for at, part in (parts(value) or {}).items()}
        value = rebuilt(value, list(given.values()))
        containers.append((name, value, given))
    return value


def _is_scalar(value: Any) -> bool:
    """Whether a scalar of the fusion can hold the argument."""
    kind = type(value)
    return kind in (float, complex) or is_int64(value) or issubclass(kind, _NUMPY_SCALARS) or is_bfloat16(kind)


def _constant_key(value: Any) -> Any:
    """Equal values of different types, such as 1 and 1.0, promote differently."""
    if isinstance(value, Proxy):
        return value.pin()
    if isinstance(value, _NUMBERS) or is_bfloat16(type(value)):
        return type(value), exactly(value)
    inside = parts((value.start, value.stop, value.step) if isinstance(value, slice) else value)
    if inside is not None:
        return type(value), *[(name, _constant_key(part)) for name, part in inside.items()]
    if not isinstance(value, Hashable):
        raise InputError(
            f"a jitted function cannot take a {type(value).__name__}; pass NumPy or CuPy arrays, numbers, "
            "tuples, lists, dicts or dataclasses of them, or a hashable constant"
        )
    return type(value), value
