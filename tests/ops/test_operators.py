"""Python's operators, numbers and sizes as operands, and broadcasting."""

import numpy as np
import pytest

from fuser import ops
from fuser.errors import DefinitionError, InputError
from fuser.ir.dtypes import DTYPES
from fuser.ir.fusion import Fusion
from tests.ops.compare import assert_same, declare, distinct, evaluate, same_as_numpy

BINARY = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">="]
NUMBERS = ["True", "5", "1.5", "np.int8(5)", "np.uint64(5)", "np.float32(5)", "np.float64(5)", "np.array(5, 'int16')"]


def test_every_operator_works_from_either_side(run):
    formulas = [form.format(sign) for sign in BINARY for form in ("x {} y", "5 {} y", "np.int8(5) {} y", "x {} 2")]
    formulas += ["-x", "+x", "~x", "abs(x)", "divmod(x, y)[0]", "divmod(7, y)[1]"]
    same_as_numpy(run, formulas, np.array([-7, 0, 3, 9], "int32"), np.array([2, 1, 3, 5], "int32"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_python_numbers_are_weak_and_numpys_are_not(dtype):
    a = np.ones(2, dtype)
    _, tensors = declare([a])
    forms = [form.format(sign) for sign in BINARY for form in ("x {} {{}}", "{{}} {} x")] + ["xp.where(x, x, {})"]
    for formula in (form.format(number) for form in forms for number in NUMBERS):
        try:
            want = evaluate(formula, np, [a]).dtype
        except TypeError:
            with pytest.raises(DefinitionError):
                evaluate(formula, ops, tensors)
        else:
            assert evaluate(formula, ops, tensors).dtype == want, formula


def test_a_scalar_stays_weak_through_operators_but_not_through_functions():
    fusion = Fusion()
    x, weak, typed = fusion.input("x", ("n",)), fusion.scalar("weak"), fusion.scalar("typed", "float64")
    assert (x * (1 - weak**2 / x.shape[0])).dtype == (np.float32(1) * (1 - 0.5**2 / 3)).dtype
    assert (x * ((weak > 0) * 0.5)).dtype == (np.float32(1) * ((0.5 > 0) * 0.5)).dtype
    assert (x * ops.sqrt(weak)).dtype == (np.float32(1) * np.sqrt(0.5)).dtype
    assert (x * (typed + 1)).dtype == (np.float32(1) * (np.float64(1) + 1)).dtype


def test_scalars_are_computed_at_each_call(run):
    fusion = Fusion()
    x, rate = fusion.input("x", ("n",)), fusion.scalar("rate")
    fusion.output(x * (1 - rate**3) / x.shape[0], rate * 2)
    for a, value in ((distinct(5), 0.9), (distinct(7), -2.0)):
        scaled, doubled = run(fusion, [a, value])
        assert_same(scaled, a * (1 - value**3) / a.size, ulps=1)
        assert_same(doubled, value * 2)


def test_a_symbolic_size_acts_as_a_python_int(run):
    formulas = ["x / x.shape[1]", "x.shape[1] * x", "x.shape[0] - y", "y // (x.shape[0] * x.shape[1] - 1)"]
    same_as_numpy(run, formulas, distinct(3, 5), distinct(3, 5, dtype="int8"))


def test_a_size_that_does_not_fit_the_dtype_is_refused_at_the_call(run):
    fusion, (x,) = declare([np.ones(200, "int8")])
    fusion.output(x + x.shape[0])
    with pytest.raises(InputError, match="must fit in int8"):
        run(fusion, [np.ones(200, "int8")])


@pytest.mark.parametrize("symbolic", [False, True])
def test_operands_broadcast_from_the_last_axis(run, symbolic):
    formulas = ["x + y", "y * z", "xp.where(y > 2, x, z)"]
    same_as_numpy(run, formulas, distinct(2, 3, 1), distinct(5), distinct(), symbolic=symbolic)


def test_a_primitive_on_equal_ranks_makes_one_tensor():
    fusion = Fusion()
    x, y, scalar = fusion.input("x", ("n", 1), "int8"), fusion.input("y", (4, "m")), fusion.scalar("scalar")
    for formula in ("x + y", "y * 2.0", "y - z", "xp.sum(x, axis=0)", "x.T", "x[1:, None]", "xp.where(x, y, 0)"):
        count = len(fusion.tensors)
        evaluate(formula, ops, [x, y, scalar])
        assert len(fusion.tensors) == count + 1, formula


def test_a_static_size_is_preferred_to_the_symbolic_one_that_must_equal_it():
    fusion = Fusion()
    assert (fusion.input("x", ("n",)) + fusion.input("y", (4,))).shape == (4,)


def test_clip_takes_either_bound_and_lets_nan_through(run):
    formulas = ["xp.clip(x, -1, 2)", "xp.clip(x, min=y)", "xp.clip(x, max=0.5)", "xp.clip(x)", "xp.clip(x, 3, 1)"]
    formulas += ["xp.clip(y, -1000, 1)", "xp.clip(y, 1, 1000)", "xp.clip(y, 0.5, 1.5)", "xp.clip(y, max=x)"]
    same_as_numpy(run, formulas, np.array([-3, 0.25, np.nan, 9], "float32"), np.array([-2, 0, 1, 100], "int8"))


def test_a_real_tensor_is_its_own_real_part_and_conjugate(run):
    formulas = [f"xp.{name}({operand})" for name in ("real", "imag", "conj") for operand in "xy"]
    same_as_numpy(run, formulas, np.array([np.nan, -2], "float32"), np.array([True, False]))


def test_astype_without_copy_returns_a_tensor_that_needs_no_cast():
    x = Fusion().input("x", ("n",))
    assert ops.astype(x, "float32", copy=False) is x
    assert ops.astype(x, np.float32) is not x


def test_a_fraction_or_power_of_a_size_promotes_like_a_python_float(run):
    sizes = ["n ** -0.5", "1 / n", "n * 0.5", "n / 4", "(0.5 - n) / (n - 1.5)", "-(2.0**n) + n", "n**2", "n**-1"]
    formulas = [f"x * ({size})".replace("n", "x.shape[0]") for size in sizes]
    same_as_numpy(run, formulas, np.arange(1, 8, dtype="float32"), ulps=1)
