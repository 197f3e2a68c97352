"""The circular functions, their inverses, and hypot."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from fuser.codegen.llvm.math.lanes import Lanes, at_least, at_most, fma, libm, rounder, sign_of, sqrt, unless, where
from fuser.codegen.llvm.math.polynomials import ASIN, ATAN, COS, COT, SIN, horner
from fuser.ir.dtypes import FLOAT64

_HALF_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945") / 2
_REDUCIBLE = 2.0**18  # beyond it, a float32 count of quarter turns is off by more than the polynomials allow


@functools.cache
def _half_pi_parts(*widths: int) -> list[float]:
    """Floats with these numbers of significant bits, each nearest to what those before it leave of pi / 2."""
    parts, rest = [], _HALF_PI
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        part = round(rest / unit) * unit
        parts.append(float(part))
        rest -= part
    return parts


def _quarter_turns(a: Lanes) -> tuple[Lanes, Lanes]:
    """`n`, of which only the low bits count, and `a - n pi / 2`."""
    lifted = fma(a, 2 / math.pi, rounder(a))
    # Without FMA, the products are exact only for short parts in float64.
    dtype, widths = (a.dtype, [a.limits.nmant + 1] * 3) if a.has_fma else (FLOAT64, [35, 35, 53])
    n, rest = (lifted - rounder(a)).convert(dtype), a.convert(dtype)
    for part in _half_pi_parts(*widths):
        rest = fma(n, -part, rest)
    return lifted.bits, rest.convert(a.dtype)


def _sine(n: Lanes, r: Lanes) -> Lanes:
    """sin(n pi / 2 + r)"""
    z = r * r
    value = where(n << r.width - 1 < 0, horner(z, (1, *COS[r.width])), fma(r * z, horner(z, SIN[r.width]), r))
    return value ^ sign_of((n << r.width - 2).view(r.dtype))


def _unless_huge(name: str, x: Lanes, value: Lanes) -> Lanes:
    return unless(abs(x) > _REDUCIBLE, [value], lambda: [libm(name, x)])[0]


def sin(x: Lanes) -> Lanes:
    return _unless_huge("sin", x, _sine(*_quarter_turns(abs(x))) ^ sign_of(x))


def cos(x: Lanes) -> Lanes:
    n, r = _quarter_turns(x)
    return _unless_huge("cos", x, _sine(n + 1, r))


def tan(x: Lanes) -> Lanes:
    n, r = _quarter_turns(abs(x))
    c, odd = horner(r * r, (1, *COT[x.width])), n << x.width - 1 < 0
    return _unless_huge("tan", x, where(odd, -c, r) / where(odd, r, c) ^ sign_of(x))


def _half_asin(a: Lanes) -> tuple[Lanes, Lanes]:
    """Whether `a` is above 1/2; and then acos(a) / 2, else asin(a)."""
    steep = a > 0.5
    z = where(steep, fma(a, -0.5, 0.5), a * a)
    t = where(steep, sqrt(z), a)
    return steep, fma(t * z, horner(z, ASIN[a.width]), t)


def asin(x: Lanes) -> Lanes:
    steep, angle = _half_asin(abs(x))
    return where(steep, fma(angle, -2, math.pi / 2), angle) | sign_of(x)


def acos(x: Lanes) -> Lanes:
    steep, angle = _half_asin(abs(x))
    return where(steep, where(x < 0, fma(angle, -2, math.pi), angle + angle), math.pi / 2 - (angle | sign_of(x)))


def _first_quadrant(steep: Lanes, t: Lanes) -> Lanes:
    """The angle whose cotangent is `t` where it is steep, and whose tangent is `t` elsewhere."""
    z = t * t
    angle = fma(t * z, horner(z, ATAN[t.width]), t)
    return where(steep, math.pi / 2 - angle, angle)


def atan(x: Lanes) -> Lanes:
    a = abs(x)
    return _first_quadrant(a > 1, at_most(a, 1 / a)) | sign_of(x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    ratio = at_most(rise, run) / at_least(run, rise)
    ratio = where(rise.equals(run), (run > 0).convert(x.dtype), ratio)  # also for two zeros, or two infinities
    angle = _first_quadrant(rise > run, ratio)
    return where(x.bits < 0, math.pi - angle, angle) | sign_of(y)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Scaled by a power of two, so that the squares neither overflow nor vanish."""
    a, b, tiny = abs(x), abs(y), float(x.limits.tiny)
    unit = at_most(at_least(at_least(a, b), tiny), 1 / tiny) & math.inf
    inverse = ((x.like(1).bits << 1) - unit.bits).view(x.dtype)
    u, v = a * inverse, b * inverse
    return where(a.equals(math.inf) | b.equals(math.inf), math.inf, sqrt(fma(u, u, v * v)) * unit)
