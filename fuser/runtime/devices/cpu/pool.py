"""The threads that share a kernel's indices along "cores". `pool.ll` is their native part."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

from fuser.errors import DeviceError
from fuser.lower.cpu.processors import processor_named
from fuser.runtime import disk
from fuser.runtime.devices.cpu.compiler import Library, cache_key, compile_object

LEAST_WORK = 250_000  # instructions that repay waking a thread, or letting go of the GIL
MOST_THREADS = 1024
RANGES_PER_THREAD = 32

_IMPORTS = (
    "PyMem_RawCalloc",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
)
_pointer, _count = ctypes.c_void_p, ctypes.c_int64
_Range = ctypes.CFUNCTYPE(None, _pointer, _count, _count)


class _Host(threading.local):
    """A library that calls kernels between its own OpenMP loops sets `team`: `GOMP_parallel`'s address, and its size.

    Its threads spin for milliseconds after each loop, so ours would only fight them for the cores.
    """

    team: tuple[int, int] | None = None


host = _Host()


def run(kernel: int, arguments: tuple[Any, ...], count: int, work: int) -> None:
    """Run a kernel's range function over `count` indices, without the GIL."""
    objects = id(arguments) + tuple.__basicsize__
    threads = min(count, work // LEAST_WORK, thread_count())
    if (team := host.team) is not None:
        threads = min(threads, team[1])
    if threads > 1 and team is not None:
        _pool.run_in_team(team[0], kernel, objects, count, threads)
    elif threads > 1:
        _pool.run(kernel, objects, count, threads)
    else:
        _Range(kernel)(objects, 0, count)


def requested_threads() -> int | None:
    text = os.environ.get("FUSER_NUM_THREADS", "").strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 9 and 1 <= int(text) <= MOST_THREADS):
        raise DeviceError(
            f"FUSER_NUM_THREADS is {text!r}; set it to a whole number from 1 to {MOST_THREADS}, or unset it"
        )
    return int(text) if text else None


def thread_count() -> int:
    """As requested, or else one for each CPU that this thread may use."""
    if requested := requested_threads():
        return requested
    if _in_dask_task():
        return 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, cpu_quota(), MOST_THREADS)


def _in_dask_task() -> bool:
    """A worker of dask.distributed runs a task on every core already."""
    get_worker = getattr(sys.modules.get("distributed"), "get_worker", None)
    try:
        return get_worker is not None and get_worker() is not None
    except ValueError:
        return False


@functools.cache
def cpu_quota(root: str = "/sys/fs/cgroup") -> int:
    """A container's limit, in whole CPUs."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in Path(root, name).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0 and period > 0:
            return -(-quota // period)
    return MOST_THREADS


def source(triple: str) -> str:
    if triple.startswith("x86_64"):
        pause = "call void @llvm.x86.sse2.pause()"
    else:
        pause = "call void @llvm.aarch64.isb(i32 15)" if triple.startswith(("aarch64", "arm64")) else ""
    return Path(__file__).with_name("pool.ll").read_text().replace("$triple", triple).replace("$pause", pause)


class _Pool:
    """Workers never end and hold no Python state, so the interpreter leaves without waiting for them."""

    def __init__(self) -> None:
        self._functions: tuple[Any, ...] | None = None
        self.forget_workers()

    def forget_workers(self) -> None:
        """A child of a fork has none, whatever they were doing."""
        self._lock, self._state, self._workers = threading.Lock(), None, 0

    def run(self, kernel: int, objects: int, count: int, threads: int) -> None:
        with self._lock:
            self._functions = create, hire, share, _ = self._functions or self._compile()
            self._state = self._state or create()
            if not self._state:
                raise MemoryError
            while self._workers < threads - 1 and hire(self._state, self._workers):
                self._workers += 1
        helpers = min(threads - 1, self._workers)
        share(self._state, kernel, objects, count, max(count // (threads * RANGES_PER_THREAD), 1), helpers)

    def run_in_team(self, parallel: int, kernel: int, objects: int, count: int, threads: int) -> None:
        with self._lock:
            self._functions = self._functions or self._compile()
        self._functions[-1](parallel, kernel, objects, count, max(count // (threads * RANGES_PER_THREAD), 1), threads)

    @staticmethod
    def _compile() -> tuple[Any, ...]:
        text = source(processor_named("cpu").triple)
        library = Library(disk.cached(cache_key(text), lambda: compile_object(text)), _IMPORTS)
        functions = (
            ctypes.PYFUNCTYPE(_pointer)(library.address("fuser_create")),
            ctypes.PYFUNCTYPE(_count, _pointer, _count)(library.address("fuser_hire")),
            ctypes.CFUNCTYPE(None, *[_pointer] * 3, *[_count] * 3)(library.address("fuser_share")),
            ctypes.CFUNCTYPE(None, *[_pointer] * 3, *[_count] * 3)(library.address("fuser_share_in_team")),
        )
        library.keep_for_good()
        return functions


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.forget_workers)
