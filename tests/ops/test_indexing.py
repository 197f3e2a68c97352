"""Basic indexing."""

import itertools

import numpy as np
import pytest

from fuser.errors import InputError
from fuser.ir.fusion import Fusion
from fuser.ir.integers import Values
from fuser.ir.operations import coordinate
from tests.ops.compare import assert_same, declare, distinct, same_as_numpy

BOUNDS = [None, *range(-4, 5)]
SLICES = [slice(*parts) for parts in itertools.product(BOUNDS, BOUNDS, (1, 2, 3, -1, -2))]


def places(sliced, known):
    """Where a 1-d slice reads its operand."""
    (index,) = sliced.operation.index
    return [Values({**known, coordinate(0): i})(index) for i in range(Values(known)(sliced.shape[0]))]


@pytest.mark.parametrize("size", range(6))
def test_every_slice_of_a_static_size_is_pythons(size):
    x = Fusion().input("x", (size,))
    for key in SLICES:
        assert places(x[key], {}) == list(range(size)[key]), key


def test_every_slice_of_a_symbolic_size_is_pythons_or_a_single_element_that_must_exist():
    for key in SLICES:
        fusion = Fusion()
        x = fusion.input("x", ("n",))
        sliced = x[key]
        for size in range(8):
            known = {x.shape[0]: size}
            if all(requirement.holds(Values(known)) for requirement in fusion.sizes.requirements):
                assert places(sliced, known) == list(range(size)[key]), (key, size)
            else:
                assert (sliced.shape, len(range(size)[key])) == ((1,), 0), (key, size)


def test_bounds_may_be_sizes():
    def bounds(n, m):
        return [None, 1, -2, n // 2, n, n - 1, n + 3, m, -m, -(n // 2), n - m, -n // 2, 1 - m]

    for start, stop, step in itertools.product(range(13), range(13), (1, 2, -1)):
        fusion = Fusion()
        x, y = fusion.input("x", ("n",)), fusion.input("y", ("m",))
        given = bounds(*x.shape, *y.shape)
        sliced = x[given[start] : given[stop] : step]
        for n, m in itertools.product((0, 1, 2, 7), (0, 3, 9)):
            known, plain = {x.shape[0]: n, y.shape[0]: m}, bounds(n, m)
            if all(requirement.holds(Values(known)) for requirement in fusion.sizes.requirements):
                assert places(sliced, known) == list(range(n)[plain[start] : plain[stop] : step])
            else:
                assert (n, m) != (7, 3)


def test_the_slices_of_a_stencil_have_one_extent_and_plain_offsets():
    x = Fusion().input("x", ("n",))
    slices = [x[:-2], x[1:-1], x[2:]]
    assert {str(sliced.shape[0]) for sliced in slices} == {"max(n - 2, 0)"}
    assert [sliced.operation.index[0] - coordinate(0) for sliced in slices] == [0, 1, 2]
    assert x[:3].shape == x[-3:].shape


def test_a_slice_of_one_element_broadcasts():
    x = Fusion().input("x", ("n",))
    assert {x[key].root[0].kind for key in (np.s_[:1], np.s_[-1:], np.s_[3:4], np.s_[:-2:-1])} == {"broadcast"}


def test_only_whole_axes_are_paired():
    x = Fusion().input("x", ("a", "b", 1, "c", "d"))
    assert x[0, None, :, :, 1:, ::-1].operation.pairs == ((1, 1), (2, 2))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "formulas",
    [
        ["x[1:-1, 2:] + x[2:, :-2] * x[:-2, 1:-1]"],
        ["x[::-1, ::-1] - x[:1] * x[:, -1:]"],
        ["x[::2, 5:0:-2]", "x[-100:100:2, 1::2]"],
        ["x[-1] + x[2, ...]", "x[x.shape[0] - 2]"],
        ["x[None, ..., 3, None]", "x[1, 2]", "x[9:]"],
        ["x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :]", "x[-x.shape[0] // 2 :]"],
        ["(x * 2)[1:][::2, None][:, 0, :3]"],
    ],
    ids=lambda formulas: formulas[0],
)
def test_kernels_read_what_numpy_reads(run, formulas, symbolic):
    same_as_numpy(run, formulas, distinct(5, 6), symbolic=symbolic)


def test_a_stencil_is_empty_on_a_short_input(run):
    fusion, (x,) = declare([distinct(5)])
    fusion.output(x[2:] - x[:-2])
    for a in map(distinct, (5, 3, 2, 1, 0)):
        assert_same(run(fusion, [a])[0], a[2:] - a[:-2])


@pytest.mark.parametrize("key", [3, -4, slice(3, 4)], ids=str)
def test_an_element_past_a_symbolic_size_is_refused_at_the_call(run, key):
    fusion, (x,) = declare([distinct(3)])
    fusion.output(x[key])
    with pytest.raises(InputError, match="out of range for axis 0"):
        run(fusion, [distinct(3)])
