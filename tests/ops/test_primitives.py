"""Every primitive, in every dtype, on the values where implementations tend to differ."""

import math

import numpy as np
import pytest

from fuser.errors import DefinitionError
from fuser.ir.dtypes import DTYPES
from fuser.ir.elementwise import apply
from fuser.ir.primitives import PRIMITIVES
from tests.ops.compare import assert_same, declare, same_as_numpy

EXACT = """abs add astype bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil
    copysign divide equal floor floor_divide greater greater_equal isfinite isinf isnan less less_equal logical_and
    logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive reciprocal
    remainder round sign signbit sqrt square subtract trunc where"""
ROUNDED = """acos acosh asin asinh atan atan2 atanh cos cosh cube erf exp expm1 hypot log log10 log1p log2 logaddexp pow
    quick_reciprocal rsqrt sin sinh tan tanh"""
ULPS = dict.fromkeys(EXACT.split(), 0) | dict.fromkeys(ROUNDED.split(), 4)


def power(base, exponent):
    if np.result_type(base, exponent).kind != "i" or exponent.dtype.kind != "i":
        return np.power(base, exponent)
    inverse = np.where(np.abs(base) == 1, np.power(base, exponent % 2), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


# What NumPy lacks, or leaves to the platform.
REFERENCES = {
    "astype": np.copy,
    "cube": lambda x: np.square(x) * x,
    "erf": lambda x: np.vectorize(math.erf)(x.astype(float)).astype(np.exp(x).dtype),
    "pow": power,
    "quick_reciprocal": lambda x: 1 / x.astype(np.sqrt(x).dtype),
    "reciprocal": lambda x: np.reciprocal(x) if x.dtype.kind == "f" else np.reciprocal(x + (x == 0)) * (x != 0),
    "round": lambda x: x if x.dtype == bool else np.round(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [info.smallest_subnormal, info.tiny, 1 / info.eps + 1, info.max, np.inf]
        positive = np.array([0, 1e-5, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.3, 80, *edges], dtype)
        return np.concatenate([positive, -positive, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -13, -8, -2, -1, 0, 1, 2, 3, 8, info.bits - 1, info.bits, 100, info.max]
    return np.array(sorted({value for value in values if value >= info.min}), dtype)


def all_pairs(first, second):
    a, b = special_values(first), special_values(second)
    return np.repeat(a, b.size), np.tile(b, a.size)


def expected(name, operands):
    """NumPy's result, rounded from float64 where it is inexact; None if it has none."""
    reference = REFERENCES.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        try:
            result = reference(*operands)
        except TypeError:
            return None
        if result.dtype.kind == "f" and ULPS[name]:
            return reference(*(operand.astype("float64") for operand in operands)).astype(result.dtype)
    return result


def check(name, got, want):
    # NumPy's maximum of 0.0 and -0.0 depends on the platform; logaddexp cancels where its result is near 0.
    atol = np.finfo(want.dtype).eps if name == "logaddexp" else 0
    assert_same(got, want, name, ULPS[name], atol, signed_zeros=name not in ("maximum", "minimum", "logaddexp"))


def test_every_primitive_has_an_entry():
    assert set(ULPS) == set(PRIMITIVES)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kernels_give_numpys_values(run, dtype):
    a, b = all_pairs(dtype, dtype)
    fusion, (x, y) = declare([a, b])
    wanted = {}
    for name, primitive in PRIMITIVES.items():
        if (want := expected(name, (a, b, a)[: primitive.arity])) is not None:
            wanted[name] = want
            fusion.output(apply(name, *(x, y, x)[: primitive.arity]))
    for (name, want), got in zip(wanted.items(), run(fusion, [a, b]), strict=True):
        check(name, got, want)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_host_gives_numpys_values(dtype):
    a, b = all_pairs(dtype, dtype)
    for name, primitive in PRIMITIVES.items():
        operands = (a, b, a)[: primitive.arity] if primitive.arity > 1 else (special_values(dtype),)
        if (want := expected(name, operands)) is not None:
            *dtypes, result = primitive.promote([dtype] * primitive.arity)
            columns = [operand.astype(cast) for operand, cast in zip(operands, dtypes, strict=True)]
            check(name, np.array([primitive.evaluate(*row) for row in zip(*columns, strict=True)], result), want)


@pytest.mark.parametrize("name", sorted(PRIMITIVES))
def test_promotion_is_numpys_for_every_pair_of_dtypes(name):
    arity = PRIMITIVES[name].arity
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    _, tensors = declare(arrays)
    for a, x in zip(arrays, tensors, strict=True):
        for b, y in list(zip(arrays, tensors, strict=True))[: None if arity > 1 else 1]:
            if (want := expected(name, (a, b, a)[:arity])) is None:
                with pytest.raises(DefinitionError, match="not defined for"):
                    apply(name, *(x, y, x)[:arity])
            else:
                assert apply(name, *(x, y, x)[:arity]).dtype == want.dtype, (a.dtype, b.dtype)


def test_signed_and_unsigned_64_bit_integers_compare_exactly(run):
    formulas = [f"{a} {sign} {b}" for sign in ("<", "<=", "==", "!=", ">", ">=") for a, b in ("xy", "yx")]
    a, b = all_pairs("int64", "uint64")
    near = np.iinfo("int64").max
    same_as_numpy(run, formulas, np.append(a, near - 1), np.append(b, np.uint64(near)))


def test_an_int_beyond_the_dtype_still_compares(run):
    formulas = ["x < 300", "x == 256", "x != -1", "-1 < x", "x >= 255", "y < 2**70", "y > -(2**70)", "y == 2**63"]
    same_as_numpy(run, [*formulas, "x < x.shape[0]", "x.shape[0] > y"], *all_pairs("uint8", "int64"))


@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "uint64", "float32", "float64"])
def test_casts_wrap_truncate_and_test_for_zero(run, source):
    a = special_values(source)
    targets = [dtype for dtype in DTYPES if a.dtype.kind != "f" or dtype.kind in "bf"]
    fitting = np.resize(np.array([0, 0.99, 1.5, 2.5, 126.9]).astype(source), a.size)
    formulas = [f"xp.astype(x, '{dtype}')" for dtype in targets] + [f"xp.astype(y, '{dtype}')" for dtype in DTYPES]
    same_as_numpy(run, formulas, a, fitting)


def test_constants_keep_every_bit(run):
    numbers = [f"np.{dtype}('{value}')" for dtype in ("float32", "float64") for value in special_values(dtype)[::2]]
    numbers += ["np.float32(-0.0)", "np.float32(-np.inf)", "np.float64(1 / 3)", "np.True_"]
    numbers += [f"np.{d}({v})" for d in DTYPES if d.kind in "iu" for v in (np.iinfo(d).min, np.iinfo(d).max)]
    same_as_numpy(run, [f"xp.where(x, {number}, x)" for number in numbers], np.array([True, False]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_literal_powers_keep_special_values(run, dtype):
    same_as_numpy(run, ["x**2", "x**3", "x**0.5", "x**-1", "x**1", "x**0", "2**x"], special_values(dtype), ulps=4)


def test_small_literal_powers_do_not_call_pow():
    _, (x,) = declare([np.ones(3, "float32")])
    assert "pow" not in [(x**exponent).operation.primitive for exponent in (2, 2.0, 3, 0.5, -1)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maximum_and_minimum_do_not_depend_on_the_order_of_zeros(run, dtype):
    a = np.array([0.0, -0.0], dtype)
    fusion, (x, y) = declare([a, a])
    fusion.output(apply("maximum", x, y), apply("minimum", x, y))
    top, bottom = run(fusion, [a, -a])
    assert (np.signbit(top).tolist(), np.signbit(bottom).tolist()) == ([False, False], [True, True])
