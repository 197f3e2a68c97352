"""The ufuncs of `scipy.special`, which `cupyx.scipy.special` has too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuser.errors import DefinitionError
from fuser.frontend.library.operations import as_inexact, ops
from fuser.ir.dtypes import FLOAT64

# The Chebyshev series of (1 + 2z) exp(z^2) erfc(z) in t = (z - 4) / (z + 4), from its values at 64 Chebyshev nodes in
# 50-digit arithmetic. That function stays between 1 and 1.3 for z >= 0, so the series has a small relative error.
_ERFC_SERIES = (
    *(1.1774832005374487, -0.007260796620301901, -0.081265123236185, 0.06009212804122225, -0.02875393558027666),
    *(0.01059566336347286, -0.003136927294554264, 0.0007456494372536184, -0.0001369696503010054),
    *(1.7183861600300937e-05, -7.158364623450346e-07, -2.4261399442449534e-07, 5.5765709395703566e-08),
    *(-2.1057869513809494e-09, -1.1717889351884957e-09, 1.9098355172456688e-10, 1.408871764208813e-11),
    *(-6.901108320480815e-12, 9.167958364111294e-14, 2.1454508286554553e-13, -1.4716575027010623e-14),
    *(-6.668675118770408e-15, 7.504598509880083e-16, 2.22009300666632e-16),
)
_FLOAT32_TERMS = 13
_ERFC_UNDERFLOWS = 28


def _erfc(x: Any) -> Any:
    """`1 - erf(x)` would lose every digit in the tail. This loses about `x^2` epsilons, as that square rounds."""
    if x.dtype.kind == "c":
        raise DefinitionError(f"jit traces erfc and ndtr only of real numbers, not {x.dtype}; take .real first")
    z = ops.minimum(abs(x), _ERFC_UNDERFLOWS)
    t = (z - 4) / (z + 4)
    powers = np.polynomial.chebyshev.cheb2poly(_ERFC_SERIES if x.dtype == FLOAT64 else _ERFC_SERIES[:_FLOAT32_TERMS])
    series = 0.0
    for coefficient in powers[::-1].tolist():
        series = series * t + coefficient
    tail = ops.exp(-z * z) * (series / (1 + 2 * z))
    return ops.where(x < 0, 2 - tail, tail)


SPECIAL: dict[str, Callable[..., Any]] = {
    "erf": lambda x: ops.erf(as_inexact(x)),
    "erfc": lambda x: _erfc(as_inexact(x)),
    "expit": lambda x: ops.sigmoid(as_inexact(x)),
    "log_expit": lambda x: -ops.logaddexp(0, -as_inexact(x)),
    "ndtr": lambda x: 0.5 * _erfc(as_inexact(x) * -math.sqrt(0.5)),
}
