"""Complex numbers. Each is one integer as wide as both parts, so that it moves and is masked like any other lane."""

from __future__ import annotations

from llvmlite import ir

from fuser.codegen.llvm.math.lanes import Lanes, llvm_type
from fuser.ir.dtypes import complex_of, part_of


def make(real: Lanes, imag: Lanes) -> Lanes:
    count, dtype = real.count, complex_of(real.dtype)
    first, second = (real.builder.bitcast(x.value, ir.VectorType(llvm_type(x.dtype), count)) for x in (real, imag))
    both = real.builder.shuffle(first, second, (lane + side for lane in range(count) for side in (0, count)))
    return real.wrap(real.builder.bitcast(both, llvm_type(dtype, count)), dtype)


def real(z: Lanes) -> Lanes:
    return _part(z, 0)


def imag(z: Lanes) -> Lanes:
    return _part(z, 1)


def add(a: Lanes, b: Lanes) -> Lanes:
    return a.wrap(a.builder.bitcast(a.builder.fadd(_floats(a), _floats(b)), a.value.type))


def multiply(a: Lanes, b: Lanes) -> Lanes:
    (x, y), (u, v) = ((real(z), imag(z)) for z in (a, b))
    return make(x * u - y * v, x * v + y * u)


def _floats(z: Lanes) -> ir.Value:
    return z.builder.bitcast(z.value, llvm_type(part_of(z.dtype), 2 * z.count))


def _part(z: Lanes, side: int) -> Lanes:
    both, dtype = _floats(z), part_of(z.dtype)
    part = z.builder.shuffle(both, both, range(side, 2 * z.count, 2))
    return z.wrap(z.builder.bitcast(part, llvm_type(dtype, z.count)), dtype)
