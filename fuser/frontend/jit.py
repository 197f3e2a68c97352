"""`jit`: find the recording that serves a call, or make one, and run its program."""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, cast, overload

from numpy import ndarray

from fuser.errors import DefinitionError
from fuser.frontend.arguments import key_of
from fuser.frontend.library.operations import as_array
from fuser.frontend.recording import Recording, record
from fuser.frontend.trace import ACTIVE, mapped
from fuser.ir.fusion import Fusion
from fuser.runtime.arrays import is_array
from fuser.runtime.devices.choice import check_name
from fuser.runtime.program import Program, compile
from fuser.runtime.signature import BoundFusion

MOST_TRACES = 256
MOST_SHAPES = 1024


@dataclass(eq=False)
class _Entry:
    pattern: Hashable
    recording: Recording
    owner: object  # kept alive, since its id is in the pattern
    program: Program | None = None


class Jitted:
    """A function that runs as fused kernels."""

    def __init__(self, function: Callable[..., Any], device: str | None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._device = function, device
        self._lock = threading.RLock()
        self._entries: list[_Entry] = []  # the newest first
        # Readers take no lock, so a value here is replaced and never changed.
        self._by_shapes: dict[Hashable, tuple[tuple[_Entry, list[Any]], ...]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(None, args, kwargs)

    def fusion(self, /, *args: Any, **kwargs: Any) -> Fusion:
        """A copy of the Fusion that serves this call. Its inputs are the array and number arguments, in order."""
        return self._fusion(None, args, kwargs)

    def __get__(self, owner: object, kind: type | None = None) -> Jitted | Method:
        return self if owner is None else Method(self, owner)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where it has replaced its function in a module; recordings stay behind."""
        name = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (Jitted, (self._function, self._device))  # type: ignore[comparison-overlap]

    def _call(self, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if ACTIVE.get() is not None:
            args, kwargs = mapped(lambda value: as_array(value) if is_array(value) else value, (args, kwargs))
            return self._bound(owner)(*args, **kwargs)
        entry, slots, inputs = self._find(owner, args, kwargs)
        recording = entry.recording
        if entry.program is None:
            if not recording.fusion.outputs:
                return recording.result((), slots)
            with self._lock:
                entry.program = entry.program or compile(recording.fusion, inputs, device=self._device)
        return recording.result(entry.program(*inputs), slots)

    def _fusion(self, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Fusion:
        recording = self._find(owner, args, kwargs)[0].recording
        fusion = cast(BoundFusion, recording.fusion.copy())
        fusion.precondition = recording.guards.check
        return fusion

    def _bound(self, owner: object) -> Callable[..., Any]:
        return self._function if owner is None else types.MethodType(self._function, owner)

    def _find(
        self, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Entry, list[Any], list[Any]]:
        """The entry for a call, the slots of its guards, and the inputs of its fusion."""
        inputs: list[Any] = []
        values = (*args, *kwargs.values()) if kwargs else args
        described: list[Any] = [id(owner), *kwargs]
        for value in values:
            if type(value) is ndarray:  # saves a call for the commonest argument
                inputs.append(value)
                described.append((value.dtype, value.shape))
            else:
                described.append(key_of(value, inputs))
        key = tuple(described)
        for entry, start in self._by_shapes.get(key, ()):
            if isinstance(slots := entry.recording.guards.for_numbers(start, inputs), list):
                return entry, slots, inputs
        pattern = id(owner), tuple(kwargs), *[key_of(value, [], _ones) for value in values]
        with self._lock:
            for entry in self._entries:
                if entry.pattern == pattern and (found := self._admit(entry, key, inputs)) is not None:
                    return entry, found, inputs
            entry = _Entry(pattern, record(self._bound(owner), args, kwargs), owner)
            self._entries.insert(0, entry)
            if len(self._entries) > MOST_TRACES:
                self._entries.pop()
                self._by_shapes = {}
            found = self._admit(entry, key, inputs)
            assert found is not None, "a recording holds for the call that it was made from"
            return entry, found, inputs

    def _admit(self, entry: _Entry, key: Hashable, inputs: list[Any]) -> list[Any] | None:
        """If the entry serves the call, note that for the next one with these shapes, and return the slots."""
        start = entry.recording.for_shapes(inputs)
        if start is None or not isinstance(slots := entry.recording.guards.for_numbers(start, inputs), list):
            return None
        others = [pair for pair in self._by_shapes.get(key, ()) if pair[0] is not entry]
        self._by_shapes[key] = (entry, start), *others
        if len(self._by_shapes) > MOST_SHAPES:
            del self._by_shapes[next(iter(self._by_shapes))]
        return slots


@dataclass(frozen=True, eq=False)
class Method:
    """A jitted function on an object, which is no input: like a closure, it is read when the function is traced."""

    __func__: Jitted
    __self__: object

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__._call(self.__self__, args, kwargs)

    def fusion(self, /, *args: Any, **kwargs: Any) -> Fusion:
        return self.__func__._fusion(self.__self__, args, kwargs)

    @property
    def __name__(self) -> str:
        return self.__func__._function.__name__


@overload
def jit(function: Callable[..., Any], /, *, device: str | None = None) -> Jitted: ...
@overload
def jit(*, device: str | None = None) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, *, device: str | None = None) -> Any:
    """Trace a function of NumPy or CuPy arrays into a Fusion, and run that in its place.

    Sizes and Python numbers are run-time values unless the code needs them as constants. Globals and closures are
    read when the function is traced.
    """
    check_name(device)
    if function is None:
        return functools.partial(jit, device=device)
    if not callable(function):
        raise DefinitionError(f"jit needs a function, not {function!r}; name a device as jit(device=...)")
    return Jitted(function, device)


def _ones(shape: tuple[int, ...]) -> Hashable:
    return tuple(size == 1 for size in shape)
