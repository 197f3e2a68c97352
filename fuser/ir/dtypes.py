"""The supported dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuser.errors import DefinitionError
from fuser.ir.operations import DType

BOOL, INT64, UINT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "uint64", "float32", "float64"))
DTYPES: tuple[DType, ...] = (
    BOOL,
    *(np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    FLOAT32,
    FLOAT64,
)
_SUPPORTED = {dtype: dtype for dtype in DTYPES}


def as_dtype(dtype: Any) -> DType:
    """The supported dtype that a name, a NumPy type or a NumPy dtype stands for."""
    try:
        found = None if dtype is None else np.dtype(dtype)  # NumPy would take None for float64
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found not in _SUPPORTED:
        named = repr(dtype) if found is None else found
        raise DefinitionError(f"the dtype {named} is not supported; use one of {', '.join(map(str, DTYPES))}")
    return _SUPPORTED[found]


def floating(dtype: DType) -> DType:
    """The dtype of `sin` of this one. Where NumPy's is float16, it is float32."""
    return np.promote_types(dtype, FLOAT32)


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def statistic(name: str, real: DType) -> DType:
    """A tuple that a reduction folds as one value. Only the automatic schedulers make these."""
    fields = {"exponentials": ("top", "sum"), "moments": ("count", "mean", "squares", "unused")}[name]
    return np.dtype([(field, real) for field in fields])
