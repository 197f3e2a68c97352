"""The supported dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuser.ir.operations import DType


def as_dtype(dtype: Any) -> DType:
    return np.dtype(dtype)
