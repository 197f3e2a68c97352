"""What `x.__array_namespace__()` returns: NumPy's own namespace, except that the arrays that it creates are traced."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from fuser.frontend.modules import CONVERSIONS, FILLED
from fuser.frontend.proxy import FUNCTIONS


class _Namespace(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in (*FILLED, *CONVERSIONS, "take", "arange", "finfo", "iinfo"):
            return FUNCTIONS[name]
        if name in ("__path__", "__file__"):
            raise AttributeError(name)
        return getattr(np, name)


_NAMESPACE = _Namespace("fuser.array_api")
FUNCTIONS["array_namespace"] = lambda: _NAMESPACE
