"""What the library is written with: `fuser.ops` on proxies, and the way to enter a function in the table."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import fuser.ops
from fuser.errors import DefinitionError
from fuser.frontend.array import Traced
from fuser.frontend.number import Number
from fuser.frontend.proxy import FUNCTIONS, Proxy, call, constant, contents
from fuser.frontend.trace import current, mapped
from fuser.ir.arguments import as_axes
from fuser.ir.tensor import TensorView
from fuser.runtime.arrays import is_array

# `implements` converts an argument by its parameter's annotation. It leaves those of type Any as they are.
Array: TypeAlias = Any  # becomes a traced array
Value: TypeAlias = Any  # becomes one too, unless it is None or a number, which may be weak
Static: TypeAlias = Any  # needed as a constant
Out: TypeAlias = None  # `implements` itself stores the result there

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
    if any(isinstance(entry, Proxy) and (entry.stands_for_array or entry.varies) for entry in contents(value)):
        return call("stack", list(value))
    return Traced(trace, trace.capture(np.asarray(constant(value))))


def as_value(value: Any) -> Any:
    return value if value is None or is_number(value) else as_array(value)


def as_sizes(value: Any) -> Any:
    def lowered(entry: Any) -> Any:
        return entry.as_size() if isinstance(entry, Number) else constant(entry)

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
            given[name] = as_sizes(value) if name in _SIZES else constant(value)
    if given and not any(isinstance(value, Traced | TensorView) for value in contents(given)):
        # Only a tensor tells an operation its fusion. A Python number stays weak.
        name, first = next(iter(given.items()))
        if is_number(first):
            given[name] = tensor = as_array(first).tensor
            tensor.weak, current().slot_of[tensor] = (
                type(first) in (int, float, complex),
                current().tape.constant(first),
            )
    return define(operation, *bound.args, **bound.kwargs)


class _Lifted:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(operate, getattr(fuser.ops, name))


ops = _Lifted()
FUNCTIONS["operate"] = operate

_CONVERSIONS = {"Array": as_array, "Value": as_value, "Static": constant}


def implements(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter a function under NumPy's names for it. An argument that it has no parameter for is refused."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        def converting(*args: Any, **kwargs: Any) -> Any:
            signature = _signature(function)
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                taken = ", ".join(signature.parameters)
                raise DefinitionError(f"jit cannot trace this call of {names[0]}: {error}; it takes {taken}") from None
            out = None
            for name, value in bound.arguments.items():
                annotation = signature.parameters[name].annotation
                if annotation == "Out":
                    out, bound.arguments[name] = value, None
                elif annotation in _CONVERSIONS:
                    bound.arguments[name] = _CONVERSIONS[annotation](value)
            result = function(*bound.args, **bound.kwargs)
            return result if out is None else store(names[0], result, out)

        FUNCTIONS.update(dict.fromkeys(names, converting))
        return converting

    return enter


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


def only(name: str, option: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise DefinitionError(f"jit cannot trace {name} with {option}={value!r}; use one of {allowed}")
