"""Operations that move elements without changing them, on static and symbolic sizes."""

import numpy as np
import pytest

from fuser import ops
from tests.ops.compare import assert_same, declare, distinct, same_as_numpy

pytestmark = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])


@pytest.mark.parametrize(
    "formulas",
    [
        ["xp.permute_dims(x, (2, 0, -2))", "xp.moveaxis(x, -1, 0)", "xp.moveaxis(x, (0, 1), (1, 2))"],
        ["x.T", "xp.moveaxis(x, -2, -1)"],
        ["xp.reshape(x, (x.shape[0] * x.shape[1], -1))", "xp.reshape(x, -1)", "xp.reshape(x, (-1, 1, 2))"],
        ["xp.squeeze(xp.expand_dims(x, (0, -1)), 0)", "xp.copy(x)"],
        ["xp.broadcast_to(x[:, :1], (2, *x.shape))", "xp.broadcast_arrays(x[0], x[:, :1])[0]"],
        ["xp.flip(x)", "xp.flip(x, axis=1)", "xp.flip(x[:1], axis=(0, -1))"],
        ["xp.roll(x, 1, axis=2)", "xp.roll(x, -7, axis=1)", "xp.roll(x, 3, axis=0)", "xp.roll(x, 0, axis=0)"],
        ["xp.roll(x, (1, -2), axis=(0, 2))", "xp.roll(x, (1, 2), axis=1)", "xp.roll(x, 1, axis=(0, 1))"],
        ["xp.roll(x, 7)", "xp.roll(x, x.shape[1] // 2, axis=1)", "xp.roll(x, x.shape[0] - x.shape[1], axis=2)"],
        ["xp.repeat(x, 3, axis=1)", "xp.repeat(x[:1], x.shape[1], axis=0)", "xp.repeat(x, 2)"],
        ["xp.tile(x, (2, 3))", "xp.tile(x[0, :1], (2, 3, 1))", "xp.tile(x, 0)", "xp.repeat(x, 0, axis=0)"],
        ["xp.pad(x, 1)", "xp.pad(x + 1, ((0, 0), (2, 0), (0, 3)), constant_values=-np.inf)"],
        ["xp.pad(x[:1], (1, 2), constant_values=7)", "xp.pad(x, [[x.shape[0]]])", "xp.pad(x[9:], 1)"],
        [f"xp.pad(x, ((2, 1), (0, 0), (0, 2)), '{mode}')" for mode in ("edge", "reflect", "symmetric", "wrap")],
        ["xp.concat([x, -x, x[:1]])", "xp.concat([x[:, 9:], x[:, 1:]], axis=1)", "xp.concat([x, x[0]], axis=None)"],
        ["xp.concat([-x[..., x.shape[2] // 2 :], x[..., : x.shape[2] // 2]], axis=-1) * x"],
        ["xp.stack([x, x * 2, -x], axis=-1)", "xp.stack([x])", "xp.stack([x[0, 0, 0], x[1, 1, 1]])"],
        ["xp.sum(xp.pad(x, 1, constant_values=2), axis=1)", "xp.max(xp.concat([x, -x], axis=2), axis=2)"],
    ],
    ids=lambda formulas: formulas[0],
)
def test_elements_land_where_numpy_puts_them(run, formulas, symbolic):
    same_as_numpy(run, formulas, distinct(3, 5, 4), symbolic=symbolic)


def test_concat_promotes_all_parts_at_once_and_keeps_negative_zero_and_nan(run, symbolic):
    arrays = np.array([-5, 6], "int16"), np.array([1, 2, 60_000], "uint16"), np.array([-0.0, np.nan], "float32")
    same_as_numpy(run, ["xp.concat([x, y, z])", "xp.concat([z, y, x])"], *arrays, symbolic=symbolic)


def test_an_empty_axis_joins_rolls_and_tiles(run, symbolic):
    formulas = ["xp.concat([x, y, x])", "xp.roll(x, 2, axis=0)", "xp.tile(x, 2)", "xp.flip(x)"]
    same_as_numpy(run, formulas, distinct(0), distinct(3), symbolic=symbolic)


def test_unstack_parts_an_axis_whose_size_is_known(run, symbolic):
    a = distinct(4, 3)
    fusion, (x,) = declare([a], symbolic)
    fusion.output(*ops.unstack(ops.broadcast_to(x, (x.shape[0], 3)), axis=-1))
    for got, want in zip(run(fusion, [a]), a.T, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    "formulas",
    [
        ["xp.take(x, y, axis=0)", "xp.take(x * 2, z, axis=-1)"],
        ["xp.take(x, y)", "xp.take(x, y[1], axis=1)", "xp.take(x[:1], y * 0, axis=0)"],
        ["xp.take_along_axis(x, z, axis=1)", "xp.take_along_axis(x[:1], z, axis=1)"],
        ["xp.take_along_axis(x, y[:, None], axis=0)", "xp.take_along_axis(x, z[:, :1], axis=-1)"],
    ],
    ids=lambda formulas: formulas[0],
)
def test_gathers_count_from_either_end(run, formulas, symbolic):
    indices = np.array([2, -1, 0, -3, 2, 1]), np.array([[4, 0], [1, 1], [3, 2]], "uint8")
    same_as_numpy(run, formulas, distinct(3, 5), *indices, symbolic=symbolic)
