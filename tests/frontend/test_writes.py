"""Assignments to the arrays that a function makes itself."""

import numpy as np

from tests.frontend.compare import traces
from tests.support.running import normal

KEYS = (
    np.s_[1:-1, 1:-1],
    np.s_[0],
    np.s_[:, -1],
    np.s_[::2, ::-1],
    np.s_[None, 2:, -2::-3],
    np.s_[...],
    np.s_[9:],
    (1, 1),
)


def test_slice_assignment_holds_for_every_size(device):
    def function(x, s):
        results = []
        for key in KEYS:
            filled, copied = x.copy(), np.zeros_like(x)
            filled[key], copied[key] = s, x[key] * 2
            results += [filled, copied]
        return results

    traces(function, device, *[(normal(*shape), 1.5) for shape in ((5, 7), (6, 9), (3, 2))])


def test_augmented_assignment_keeps_the_dtype_and_is_seen_through_aliases_and_slices(device):
    def function(x):
        y = alias = x * 2
        row, before = y[1], y.copy()
        y += np.float64(0.5)
        y[:, 1:] -= y[:, :-1]
        row *= 3
        flat = (x + 1).reshape(-1)
        flat /= 2
        np.exp(flat, out=flat)
        return alias, row, before, flat

    traces(function, device, (normal(4, 6),))


def test_a_scalar_is_replaced_not_written(device):
    def function(k):
        first = total = k[0]
        total += k.sum() / 2
        return first, total

    traces(function, device, (np.arange(1, 5),))


def test_masks_and_indices_can_be_assigned_one_value(device):
    def function(x, labels):
        clipped, rows, columns, gradient = x.copy(), x.copy(), x.copy(), np.exp(x)
        clipped[x < 0] = 0
        rows[x[:, 0] > 0] = x[0]
        columns[:, [0, -1]] = 7
        gradient[np.arange(len(x)), labels] -= 1
        return clipped, rows, columns, gradient

    traces(function, device, (normal(4, 6), np.array([5, 0, -1, 2])), (normal(1, 3), np.array([1])))


def test_the_diagonal_can_be_filled(device):
    def function(x, value):
        y = x * 2
        np.fill_diagonal(y, value)
        return y

    assert traces(function, device, (normal(4, 6), np.inf), (normal(5, 3), 0.0)) == 1
