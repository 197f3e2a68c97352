"""Locks that survive `fork`."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager

# A fork waits for whoever plans or compiles, so no child starts with a half-imported module or a library's lock held.
# It is one lock for all of that, since a fork that took several could meet a thread that takes them in another order.
COMPILING = threading.RLock()
os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)


class ProcessLock:
    """`with lock():` is re-entrant. A child gets a lock of its own, since no thread of its would release the old."""

    def __init__(self) -> None:
        self._locks: dict[int, AbstractContextManager[object]] = {}

    def __call__(self) -> AbstractContextManager[object]:
        return self._locks.setdefault(os.getpid(), threading.RLock())
