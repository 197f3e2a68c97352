"""The element-wise functions of the array API standard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from fuser.errors import DefinitionError
from fuser.ir.arguments import on_tensor, traceable
from fuser.ir.dtypes import BOOL, as_dtype, extremes
from fuser.ir.elementwise import Value, apply, cast, rounded
from fuser.ir.tensor import TensorView

F = TypeVar("F", bound=Callable[..., TensorView])


def _named(function: F, name: str, doc: str | None = None) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"Element-wise `{name}`, with NumPy's results and promotion."
    return function


def _unary(primitive: str, doc: str | None = None) -> Callable[[TensorView], TensorView]:
    def function(x: TensorView, /) -> TensorView:
        return apply(primitive, x)

    return traceable(_named(function, primitive, doc))


def _binary(primitive: str) -> Callable[[Value, Value], TensorView]:
    def function(x1: Value, x2: Value, /) -> TensorView:
        return apply(primitive, x1, x2)

    return traceable(_named(function, primitive))


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
add = _binary("add")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atan2 = _binary("atan2")
atanh = _unary("atanh")
bitwise_and = _binary("bitwise_and")
bitwise_invert = _unary("bitwise_invert")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
ceil = _unary("ceil")
copysign = _binary("copysign")
cos = _unary("cos")
cosh = _unary("cosh")
divide = _binary("divide")
equal = _binary("equal")
erf = _unary("erf", "The error function of each element.")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor")
floor_divide = _binary("floor_divide")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
less = _binary("less")
less_equal = _binary("less_equal")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_not = _unary("logical_not")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
negative = _unary("negative")
nextafter = _binary("nextafter")
not_equal = _binary("not_equal")
positive = _unary("positive")
pow = _binary("pow")
reciprocal = _unary("reciprocal")
remainder = _binary("remainder")
round = _unary("round")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)` of each element.")
sign = _unary("sign")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
subtract = _binary("subtract")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")


@traceable
def where(condition: Value, x1: Value, x2: Value, /) -> TensorView:
    """`x1` where the condition is not zero, else `x2`."""
    return apply("where", condition, x1, x2)


@on_tensor
def astype(x: TensorView, dtype: Any, /, *, copy: bool = True, device: None = None) -> TensorView:
    """Cast to a dtype, rounding even to float16. Without `copy`, a tensor that already has it is returned as it is."""
    if device is not None:
        raise DefinitionError(f"astype cannot move {x.mention} to {device!r}; pass the device to fuser.run")
    target = as_dtype(dtype)
    return rounded(x, target) if copy or x.weak or target != x.dtype else x


@on_tensor
def clip(x: TensorView, /, min: Value | None = None, max: Value | None = None) -> TensorView:
    """Limit each element to `[min, max]`. `max` wins where the two cross, and NaN wins over both."""
    lowest, highest = extremes(x.dtype)
    result = x
    # As in NumPy, an int that limits nothing need not fit the dtype.
    if min is not None and not (x.dtype.kind in "iu" and isinstance(min, int) and min <= lowest):
        result = maximum(result, min)
    if max is not None and not (x.dtype.kind in "iu" and isinstance(max, int) and max >= highest):
        result = minimum(result, max)
    return cast(x, x.dtype) if result is x else result


@on_tensor
def real(x: TensorView, /) -> TensorView:
    """The real part, which for a real dtype is the value."""
    return apply("real", x) if x.dtype.kind == "c" else cast(x, x.dtype)


@on_tensor
def imag(x: TensorView, /) -> TensorView:
    """The imaginary part, which for a real dtype is 0."""
    return apply("imag", x) if x.dtype.kind == "c" else where(False, x, x.dtype.type(0))


@on_tensor
def conj(x: TensorView, /) -> TensorView:
    """The complex conjugate, which for a real dtype is the value."""
    if x.dtype.kind == "c":
        return apply("conj", x)
    return cast(x, as_dtype("int8") if x.dtype == BOOL else x.dtype)
