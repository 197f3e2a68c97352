"""The functions of NumPy and CuPy that no protocol dispatches, such as `np.asarray` and `cupy.concatenate`.

While a function is traced, those modules have a class that hands out wrappers, to the tracing thread alone. Their
contents never change, every other thread gets their own functions, and a wrapper acts only on a proxy.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from fuser.frontend.proxy import FUNCTIONS, Proxy, call, contents, dispatch
from fuser.frontend.trace import ACTIVE
from fuser.runtime.locks import ProcessLock

_MODULES = ("numpy", "cupy", "cupy.linalg")
_FILLED = ("zeros", "ones", "empty", "full")
_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")
_IN_NUMPY = frozenset((*_FILLED, *_CONVERSIONS, "take", "isscalar"))

_lock = ProcessLock()
_traces = 0


class _Intercepted(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if ACTIVE.get() is None:
            return found
        home, _, inner = super().__getattribute__("__name__").partition(".")
        # Classes must stay themselves, and ufuncs, which have `nin`, dispatch on their own.
        is_function = callable(found) and not (isinstance(found, type) or hasattr(found, "nin") or name[0] == "_")
        wanted = name in _IN_NUMPY if home == "numpy" else is_function and name != "get_array_module"
        return _wrapper(f"{inner}.{name}" if inner else name, found) if wanted else found


@contextmanager
def intercepting() -> Iterator[None]:
    global _traces
    with _lock():
        _traces += 1
        _change_class(ModuleType, _Intercepted)
    try:
        yield
    finally:
        with _lock():
            _traces -= 1
            if not _traces:
                _change_class(_Intercepted, ModuleType)


def _change_class(old: type, new: type) -> None:
    for module in map(sys.modules.get, _MODULES):
        if type(module) is old:
            module.__class__ = new


@functools.cache
def _wrapper(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        proxies = [value for value in contents((args, kwargs)) if isinstance(value, Proxy)]
        if not proxies:
            return original(*args, **kwargs)
        # An array of a traced shape is traced, so that it can be assigned to and needs no memory.
        if name in _FILLED or name == "isscalar" or (name in _CONVERSIONS and any(one.varies for one in proxies)):
            return call(name, *args, **kwargs)
        return dispatch(name, original, args, kwargs)

    return wrapper


class _Namespace(ModuleType):
    """The array API standard: NumPy's own namespace, except that the arrays that it creates are traced."""

    def __getattr__(self, name: str) -> Any:
        if name in (*_FILLED, *_CONVERSIONS, "take", "arange", "finfo", "iinfo"):
            return FUNCTIONS[name]
        if name in ("__path__", "__file__"):
            raise AttributeError(name)
        return getattr(sys.modules["numpy"], name)


_NAMESPACE = _Namespace("fuser.array_api")
FUNCTIONS["array_namespace"] = lambda: _NAMESPACE
