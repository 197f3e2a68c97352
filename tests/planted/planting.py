"""Plant a fault in this process, by giving one function the code of its changed text. No file is touched."""

import inspect
import pkgutil
import textwrap
from dataclasses import dataclass
from types import CodeType


@dataclass(frozen=True)
class Fault:
    """In the function `site` of fuser, `new` stands for `old`. Each device names the test that must then fail on it."""

    effect: str
    site: str
    old: str
    new: str
    emulator: str = ""
    cpu: str = ""

    @property
    def function(self):
        return inspect.unwrap(pkgutil.resolve_name(f"fuser.{self.site}"))

    def code(self):
        """The faulty function's, or a `LookupError` if the fault no longer applies."""
        source = textwrap.dedent(inspect.getsource(self.function))
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"{self.site} has {self.old!r} {count} times, not once; update tests/planted/faults.py")
        changed = f"from __future__ import annotations\n{source.replace(self.old, self.new)}"
        module = compile(changed, self.function.__code__.co_filename, "exec")
        (code,) = (constant for constant in module.co_consts if isinstance(constant, CodeType))
        return code

    def plant(self):
        """For good, since caches go on to hold its kernels."""
        self.function.__code__ = self.code()
