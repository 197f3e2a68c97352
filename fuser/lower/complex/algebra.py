"""Quotients, roots and whole powers. None squares a part where that could overflow before the result does."""

from __future__ import annotations

import math

from fuser.lower.complex.terms import Pair, Term, call, choose, where

MOST_FACTORS = 100  # below this, NumPy multiplies out a whole power


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, with NumPy's order of operations."""
    flat, ratio, size = _ratio(b)
    across = Pair(a.real + a.imag * ratio, a.imag - a.real * ratio)
    upright = Pair(a.real * ratio + a.imag, a.imag * ratio - a.real)
    return choose(is_zero(b), a.scaled(math.inf), choose(flat, across, upright).scaled(1 / size))


def reciprocal(z: Pair) -> Pair:
    flat, ratio, size = _ratio(z)
    return Pair(where(flat, 1, ratio) / size, -where(flat, ratio, 1) / size)


def sign(z: Pair) -> Pair:
    z = z.scaled(call("square", tamer(z)))
    size, real, imag = abs(z), call("isinf", z.real), call("isinf", z.imag)
    axis = Pair(where(real, call("sign", z.real), 0), where(imag, call("sign", z.imag), 0))
    infinite = choose(real & imag, z.like(math.nan, math.nan), axis)
    return choose(size.equals(0), z.like(0, 0), choose(real | imag, infinite, Pair(z.real / size, z.imag / size)))


def sqrt(z: Pair) -> Pair:
    """The larger part comes from a sum that cannot cancel, and the smaller one from that."""
    root = tamer(z)
    tame = z.scaled(root * root)
    larger = call("sqrt", (abs(tame.real) + abs(tame)) * 0.5) / root
    smaller = where(is_zero(z), 0, abs(z.imag) / (larger + larger))
    left = z.real < 0
    result = Pair(where(left, smaller, larger), call("copysign", where(left, larger, smaller), z.imag))
    return choose(call("isinf", z.imag), z.like(math.inf, z.imag), result)


def whole_power(z: Pair, exponent: Term) -> Pair:
    """By squaring, for a whole exponent that is not 0. No factor is 1, which would turn an infinite part into NaN."""
    rest, result = abs(exponent), z
    started = rest < 0
    for _ in range(MOST_FACTORS.bit_length()):
        half = call("floor", rest * 0.5)
        odd = rest > half + half
        result = choose(odd, choose(started, result * z, z), result)
        started, rest, z = started | odd, half, z * z
    return choose(exponent < 0, divide(z.like(1, 0), result), result)


def tamer(z: Pair) -> Term:
    """A power of two whose square scales `z` so that twice its magnitude is finite, and none of its digits are lost."""
    size, limits = call("maximum", abs(z.real), abs(z.imag)), z.real.limits
    return where(size > limits.max / 4, 0.5, where(size < limits.tiny * 4, size.like(1 / limits.eps), 1))


def is_zero(z: Pair) -> Term:
    return z.real.equals(0) & z.imag.equals(0)


def _ratio(z: Pair) -> tuple[Term, Term, Term]:
    """Whether the real part is the larger, the smaller over the larger, and the squared magnitude over the larger."""
    flat = abs(z.real) >= abs(z.imag)
    larger, smaller = where(flat, z.real, z.imag), where(flat, z.imag, z.real)
    ratio = smaller / larger
    return flat, ratio, larger + smaller * ratio
