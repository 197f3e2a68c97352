"""NumPy's arrays, and kernels as built-in functions."""

from __future__ import annotations

import contextlib
import ctypes
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuser.codegen.code import Code
from fuser.runtime import disk
from fuser.runtime.devices.cpu import pool
from fuser.runtime.devices.cpu.compiler import Library, cache_key, compile_object
from fuser.runtime.devices.interface import Dim3, Launch, Launcher
from fuser.runtime.homes import HOST, Home

_NO_CONTEXT = contextlib.nullcontext()
_METH_FASTCALL = 0x80
_BUILTIN_NAME = ctypes.create_string_buffer(b"kernel")
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Cpu:
    """This machine. Another `architecture` must be one whose instructions it has."""

    architecture: str = "cpu"

    def __post_init__(self) -> None:
        pool.requested_threads()  # a bad setting is an error now, not at some later call that is large

    def active(self) -> AbstractContextManager[object]:
        return _NO_CONTEXT

    def home_for(self, home: Home) -> Home:
        return home if home.gpu is None else HOST

    def bind(self, launcher: Launcher, grid: Dim3, block: Dim3, sizes: Sequence[Any], home: Home) -> Launch:
        if sizes[-1] < pool.LEAST_WORK:
            return launcher.inline  # type: ignore[attr-defined, no-any-return]
        return lambda *arguments: launcher(grid, block, arguments)

    def load(self, code: Code) -> Launcher:
        return launcher_of(code.name, disk.kernel(cache_key(code.source), lambda: compile_object(code.source)))


def launcher_of(name: str, image: bytes) -> Launcher:
    """The launcher's `inline(*arguments)` is all that a call with less than `pool.LEAST_WORK` need do."""
    library = Library(image, ("Py_IncRef",))
    ranged, least = library.address(f"{name}_range"), np.int64(pool.LEAST_WORK)
    method = struct.pack("PPiP", ctypes.addressof(_BUILTIN_NAME), library.address(name), _METH_FASTCALL, 0)
    inline: Callable[..., object] = _new_builtin(method, (method, library), None)  # which keeps both alive

    def launch(grid: Dim3, block: Dim3, arguments: Sequence[Any]) -> None:
        if arguments[-1] < least:
            inline(*arguments)
        else:
            pool.run(ranged, tuple(arguments), grid[0], int(arguments[-1]))

    launch.inline = inline  # type: ignore[attr-defined]
    return launch
