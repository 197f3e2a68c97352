"""The fake CuPy's streams. All work is finished when its call returns; `log` shows how it would have been ordered."""

import itertools
import threading

log = []  # ("launch" or "zeros" or "synchronize", stream), or ("wait", stream, the stream that it waits for)
_handles = itertools.count(0x1000, 0x10)
_entered = threading.local()


class Stream:
    def __init__(self, non_blocking=False, *, ptr=None):
        self.ptr, self.capturing = next(_handles) if ptr is None else ptr, False

    @classmethod
    def from_external(cls, foreign):
        return cls(ptr=foreign.__cuda_stream__()[1])

    def __enter__(self):
        vars(_entered).setdefault("stack", []).append(self)
        return self

    def __exit__(self, *exception):
        _entered.stack.pop()

    def is_capturing(self):
        return self.capturing

    def record(self):
        return self.ptr

    def wait_event(self, event):
        log.append(("wait", self.ptr, event))

    def synchronize(self):
        log.append(("synchronize", self.ptr))


def get_current_stream():
    return (getattr(_entered, "stack", None) or [Stream(ptr=0)])[-1]
