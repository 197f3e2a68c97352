"""Run a function once on proxies, and keep what is needed to repeat the call without it."""

from __future__ import annotations

import contextvars
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuser.errors import DefinitionError, FuserError
from fuser.frontend.arguments import declare, parts, rebuilt
from fuser.frontend.array import Traced
from fuser.frontend.guards import Guards
from fuser.frontend.library.operations import as_array
from fuser.frontend.modules import intercepted
from fuser.frontend.nesting import leaves
from fuser.frontend.number import Number
from fuser.frontend.proxy import Proxy
from fuser.frontend.trace import ACTIVE, Trace
from fuser.ir.tensor import TensorView
from fuser.runtime.arrays import is_array
from fuser.runtime.signature import BoundFusion

Builder: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]


@dataclass(frozen=True)
class Recording:
    """`result` makes what the function returns, from the fusion's outputs and the slots of the guards."""

    fusion: BoundFusion
    guards: Guards
    result: Builder
    plain: type | None  # `Traced` if it returns one array, `tuple` if a tuple of nothing but arrays

    def for_shapes(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The slots for `guards.for_numbers`, if the recording holds for arrays of these shapes."""
        values = self.guards.values(inputs)
        if not all(requirement.holds(values) for requirement in self.fusion.sizes.requirements):
            return None
        slots = self.guards.for_shapes(values)
        return slots if isinstance(slots, list) else None


def record(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Recording:
    """It runs in a context of its own, so that the trace ends however the function does, by a Ctrl-C too."""
    return contextvars.copy_context().run(_record, function, args, kwargs)


def _record(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Recording:
    ACTIVE.set(trace := Trace(getattr(function, "__name__", "a jitted function")))
    containers: list[tuple[str, Any, dict[Any, Any]]] = []
    outputs: list[TensorView] = []
    returned: list[int] = []
    args = [declare(trace, name, value, containers) for name, value in zip(_names(function), args, strict=False)]
    kwargs = {name: declare(trace, name, value, containers) for name, value in kwargs.items()}
    try:
        value = intercepted(function, args, kwargs)
    except Exception as error:
        _explain_cupy(error)
        raise
    for name, container, given in containers:
        now = parts(container) or {}
        if now.keys() != given.keys() or any(now[at] is not part for at, part in given.items()):
            raise DefinitionError(f"{trace.name} writes to its argument {name}; return the new values instead")
    result = _builder(value, outputs, returned)
    plain = Traced if is_array(value) else tuple if type(value) is tuple and all(map(is_array, value)) else None
    trace.finish(outputs)
    return Recording(trace.fusion, trace.tape.finish(returned), result, plain)


def _names(function: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    yield from (one.name for one in parameters if one.kind < one.VAR_POSITIONAL)
    rest = next((one.name for one in parameters if one.kind == one.VAR_POSITIONAL), "arg")
    yield from (f"{rest}{place}" for place in itertools.count())


def _builder(value: Any, outputs: list[TensorView], returned: list[int]) -> Builder:
    """How to make the value again. Its arrays are appended to `outputs`, and its numbers' slots to `returned`."""
    if isinstance(value, Number):
        value.check_active()
        returned.append(slot := value.slot)
        return lambda arrays, slots: slots[slot]
    if is_array(value):
        place = len(outputs)
        outputs.append(as_array(value).tensor)
        return lambda arrays, slots: arrays[place]
    if (inside := parts(value)) is not None:
        builders = [_builder(part, outputs, returned) for part in inside.values()]
        like = rebuilt(value, [None] * len(builders))
        return lambda arrays, slots: rebuilt(like, [build(arrays, slots) for build in builders])
    if value is None or isinstance(value, str | int | float | np.generic | np.dtype):
        return lambda arrays, slots: value
    raise DefinitionError(
        f"a jitted function cannot return a {type(value).__name__}; "
        "return arrays and numbers, or tuples, lists, dicts or dataclasses of them"
    )


def _explain_cupy(error: Exception) -> None:
    """A function of CuPy's that was imported by name fails in its own words on a traced array."""
    for frame, _ in traceback.walk_tb(None if isinstance(error, FuserError) else error.__traceback__):
        inside = frame.f_globals.get("__name__", "").partition(".")[0] in ("cupy", "cupyx")
        if inside and any(isinstance(value, Proxy) for value in leaves(dict(frame.f_locals))):
            name = frame.f_code.co_name
            raise DefinitionError(
                f"jit cannot trace this call of CuPy's {name}; write it as cupy.{name}(...) or numpy.{name}(...), "
                "or call it outside the jitted function"
            ) from error
