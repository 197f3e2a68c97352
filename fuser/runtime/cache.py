"""The kernels that this process has compiled, found again by their source."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from fuser.codegen.code import Code
from fuser.runtime.devices.interface import Device, Launcher

MOST_KERNELS = 1024

_lock = threading.Lock()
_loaded: dict[tuple[Device, Code], Launcher] = {}  # the least recently used first
_compiles = 0


@dataclass(frozen=True)
class CacheInfo:
    compiles: int


def cache_info() -> CacheInfo:
    """`.compiles` is the number of kernels compiled in this process."""
    return CacheInfo(_compiles)


def load(device: Device, code: Code) -> Launcher:
    global _compiles
    with _lock:
        launcher = _loaded.pop((device, code), None)
        if launcher is None:
            launcher = device.load(code)
            _compiles += 1
        _loaded[device, code] = launcher
        if len(_loaded) > MOST_KERNELS:
            del _loaded[next(iter(_loaded))]
        return launcher
