"""A lock that survives `fork`."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager


class ProcessLock:
    """`with lock():` is re-entrant. A child gets a lock of its own, since no thread of its would release the old."""

    def __init__(self) -> None:
        self._locks: dict[int, AbstractContextManager[object]] = {}

    def __call__(self) -> AbstractContextManager[object]:
        return self._locks.setdefault(os.getpid(), threading.RLock())
