"""What the library is written with: `fuser.ops`, lifted from tensors to proxies, concrete arrays and numbers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import fuser.ops
from fuser.errors import DefinitionError
from fuser.frontend.array import Traced
from fuser.frontend.nesting import leaves, mapped
from fuser.frontend.number import Number
from fuser.frontend.proxy import FUNCTIONS, Proxy, call, pinned
from fuser.frontend.trace import current
from fuser.ir.arguments import as_axes
from fuser.ir.dtypes import FLOAT64, floating, is_inexact
from fuser.ir.tensor import TensorView
from fuser.runtime.arrays import is_array

# What the parameters of `fuser.ops` take, by name. All others take constants.
_OPERANDS = frozenset(("x", "x1", "x2", "condition", "min", "max", "weight", "bias", "eps"))
_ARRAYS = frozenset(("indices", "arrays"))
_SIZES = frozenset(("shape", "shift", "repeats", "repetitions", "pad_width"))

_signature = functools.cache(inspect.signature)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic)


def as_array(value: Any) -> Any:
    """As `np.asarray`: a traced array is itself, and a concrete one is captured."""
    trace = current()
    if isinstance(value, Traced):
        value.check_active()
        return value
    if isinstance(value, Number):
        operand = value.as_operand()
        if isinstance(operand, TensorView):
            return Traced(trace, fuser.ops.astype(operand, operand.dtype))
        value = operand
    if is_array(value):
        return Traced(trace, trace.capture(value), owner="a concrete array, only to one like np.zeros_like(x)")
    if any(isinstance(entry, Proxy) and (entry.stands_for_array or entry.varies) for entry in leaves(value)):
        return call("stack", list(value))
    return Traced(trace, trace.capture(np.asarray(pinned(value))))


def as_value(value: Any) -> Any:
    return value if value is None or is_number(value) else as_array(value)


def promotable(value: Any) -> Any:
    """What `np.result_type` needs to know of a value."""
    if isinstance(value, Number):
        return type(value.example)(0)
    return value.dtype if isinstance(value, np.ndarray | Traced) else value


def as_float(x: Any) -> Any:
    """Integers in the smallest float dtype that holds them, as for a ufunc."""
    x = as_array(x)
    return x.astype(floating(x.dtype), copy=False)


def as_inexact(x: Any, dtype: Any = None) -> Any:
    """In the given dtype, or else with all integers in float64, as for a mean."""
    x = as_array(x)
    return x.astype((x.dtype if is_inexact(x.dtype) else FLOAT64) if dtype is None else dtype, copy=False)


def as_sizes(value: Any) -> Any:
    """The value with an expression in sizes, or else a constant, for each proxy in it."""

    def lowered(entry: Any) -> Any:
        return entry.as_size() if isinstance(entry, Number) else pinned(entry)

    return mapped(lowered, value)


def define(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`Trace.define`, from traced arrays to traced arrays."""
    trace = current()
    args, kwargs = mapped(lambda value: value.tensor if isinstance(value, Traced) else value, (args, kwargs))
    return mapped(lambda tensor: Traced(trace, tensor), trace.define(operation, *args, **kwargs))


def operate(operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A function of `fuser.ops`, on proxies, concrete arrays and numbers."""
    bound = _signature(operation).bind(*args, **kwargs)
    given = bound.arguments
    for name, value in given.items():
        if name in _OPERANDS:
            given[name] = value.as_operand() if isinstance(value, Number) else as_value(value)
        elif name in _ARRAYS:
            given[name] = as_array(value) if name == "indices" else tuple(map(as_array, value))
        else:
            given[name] = as_sizes(value) if name in _SIZES else pinned(value)
    if given and not any(isinstance(value, Traced | TensorView) for value in leaves(given)):
        # Only a tensor tells an operation its fusion. A Python number stays weak.
        name, first = next(iter(given.items()))
        if is_number(first):
            given[name] = tensor = as_array(first).tensor
            tensor.weak = type(first) in (int, float, complex)
            current().slot_of[tensor] = current().tape.constant(first)
    return define(operation, *bound.args, **bound.kwargs)


class _Lifted:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(operate, getattr(fuser.ops, name))


ops = _Lifted()
FUNCTIONS["operate"] = operate


def store(name: str, result: Any, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    """Put a result in `out`, as a ufunc does."""
    out = as_array(out[0] if isinstance(out, tuple) else out)
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise DefinitionError(
            f"{name} gives {result.dtype}, which cannot be stored in {out.tensor.mention}, of {out.dtype}; "
            "write `y = y + z` for `y += z`, or cast with .astype"
        )
    result = result.astype(out.dtype, copy=False)
    out.write(fitted(result if where is True else ops.where(where, result, out), out))
    return out


def fitted(value: Any, like: Any) -> Any:
    """The value, broadcast to the shape of another array."""
    return value if value.tensor.shape == like.tensor.shape else ops.broadcast_to(value, like.shape)


def axes_of(a: Any, axis: Any, rank: int | None = None) -> list[int]:
    return as_axes(a.tensor, axis, rank)
