"""The errors that fuser raises, and the line of user code that they point to."""

from __future__ import annotations

import sys
from pathlib import Path
from types import FrameType

_PACKAGE = __name__.partition(".")[0]


def user_line() -> str:
    """The innermost caller outside fuser and NumPy, as `model.py:12`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (_PACKAGE, "numpy", "contextlib"):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class FuserError(Exception):
    """The base of all of fuser's errors. The message ends with the user's line that made the failing call."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.line = user_line()

    def __str__(self) -> str:
        return f"{super().__str__()} [at {self.line}]"


class DefinitionError(FuserError):
    """The math is wrong: shapes, dtypes, or an unsupported operation."""


class ScheduleError(FuserError):
    """A schedule is illegal, or cannot be proved to keep the result."""


class InputError(FuserError):
    """The arguments of a call do not fit the fusion."""


class DeviceError(FuserError):
    """There is no GPU, a package is missing, or a compile failed."""


class KernelFault(FuserError):
    """The emulator saw a race, a missed barrier, or a stray, misaligned or unwritten access."""
