"""Primitives on the host, with literals, and between unlike integers. test_table.py runs each one in kernels."""

import numpy as np
import pytest

from fuser.ir.dtypes import DTYPES, computed
from fuser.ir.elementwise import apply
from fuser.ir.primitives import PRIMITIVES
from tests.ops.compare import declare, same_as_numpy
from tests.ops.table import ELEMENTWISE, all_pairs, expected, special_values
from tests.ops.test_table import check


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "float64"])
def test_the_host_gives_numpys_values(dtype):
    arrays = all_pairs(dtype, dtype)
    for name in (PRIMITIVES.keys() & ELEMENTWISE.keys()) - {"astype", "conj", "imag", "real"}:
        primitive, entry = PRIMITIVES[name], ELEMENTWISE[name]
        want = expected(name, entry, arrays)
        if want is not None and (name, want.dtype) != ("nextafter", "float16"):  # that one is no primitive
            operands = (arrays[1], *arrays) if name == "where" else arrays[: primitive.arity]
            *dtypes, result = primitive.promote([operand.dtype for operand in operands])
            columns = [operand.astype(computed(cast)) for operand, cast in zip(operands, dtypes, strict=True)]
            with np.errstate(over="ignore"):
                got = np.array([primitive.evaluate(*row) for row in zip(*columns, strict=True)], result)
            check(name, got, want, entry.ulps, arrays[0].dtype)


def test_signed_and_unsigned_64_bit_integers_compare_exactly(run):
    formulas = [f"{a} {sign} {b}" for sign in ("<", "<=", "==", "!=", ">", ">=") for a, b in ("xy", "yx")]
    a, b = all_pairs("int64", "uint64")
    near = np.iinfo("int64").max
    same_as_numpy(run, formulas, np.append(a, near - 1), np.append(b, np.uint64(near)))


def test_an_int_beyond_the_dtype_still_compares(run):
    formulas = ["x < 300", "x == 256", "x != -1", "-1 < x", "x >= 255", "y < 2**70", "y > -(2**70)", "y == 2**63"]
    same_as_numpy(run, [*formulas, "x < x.shape[0]", "x.shape[0] > y"], *all_pairs("uint8", "int64"))


def test_constants_keep_every_bit(run):
    numbers = [f"np.{dtype}('{value}')" for dtype in ("float32", "float64") for value in special_values(dtype)[::2]]
    numbers += ["np.float32(-0.0)", "np.float32(-np.inf)", "np.float64(1 / 3)", "np.True_"]
    numbers += ["np.float16(6e-8)", "np.complex64(complex(-0.0, np.inf))", "np.complex128(complex(np.nan, 1 / 3))"]
    numbers += [f"np.{d}({v})" for d in DTYPES if d.kind in "iu" for v in (np.iinfo(d).min, np.iinfo(d).max)]
    same_as_numpy(run, [f"xp.where(x, {number}, x)" for number in numbers], np.array([True, False]))


def test_literal_powers_of_complex_numbers_are_numpys(run):
    a = np.array([1 + 1j, -3 + 0.5j, -4, 2j, 0.25 - 7j], "complex64")
    same_as_numpy(
        run, ["x**2", "x**3", "x**0.5", "x**-1", "x**0", "x**-7", "2**x", "1j**x"], a, ulps=16, signed_zeros=False
    )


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
