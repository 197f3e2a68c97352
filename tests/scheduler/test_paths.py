"""Which hops a propagator plans, and what each preserves."""

import math

import pytest

import fuser
from fuser import ops
from tests.support.schedules import loops, start


def plan(reference, **options):
    """Each tensor's source, and what is left there."""
    hops = fuser.TransformPropagator(reference, **options).hops
    assert len({hop.target for hop in hops}) == len(hops)
    return {hop.target: (hop.source.name, " ".join(hop.preserved)) for hop in hops}


def left_at(tensor, reference):
    return plan(reference)[tensor][1]


@pytest.mark.parametrize("lossy_first", [True, False])
@pytest.mark.parametrize("backward", [True, False])
def test_a_long_whole_path_beats_a_short_lossy_one(lossy_first, backward):
    """Breadth-first always takes the short side, and depth-first does in one of the two orders."""
    _, x = start((6, 10))

    def lossy():
        return ops.expand_dims(ops.sum(x, axis=1), axis=1)

    def whole():
        return ops.sin(ops.sin(ops.sin(ops.sin(x))))

    y = lossy() + whole() if lossy_first else whole() + lossy()
    reference, far = (y, x) if backward else (x, y)
    propagator = fuser.TransformPropagator(reference.split(1, 4)).run()
    assert {hop.preserved for hop in propagator.hops} == {("whole", "whole")}
    assert loops(far) == "i6 i3 i4"


def test_the_best_path_may_turn_back_through_an_input():
    _, x, w = start((6, 10), (6, 10))
    column = ops.expand_dims(ops.sum(x, axis=1), axis=1)
    y = column + w
    ops.sin(x) * w
    assert plan(x)[y] == ("w", "whole whole")
    assert plan(x)[column] == (y.name, "whole whole")


def test_more_axes_in_part_beat_fewer_axes_whole():
    _, x = start((4, 6))
    mixed = ops.expand_dims(ops.sum(x.view((3, 8)), axis=1), axis=0)
    kept = ops.expand_dims(ops.sum(x, axis=1), axis=1)
    y = kept + mixed
    assert plan(x)[y] == (mixed.name, "partial partial")


def test_among_paths_that_lose_as_much_the_one_with_more_whole_axes_wins():
    _, x = start((4, 6))
    partly = ops.expand_dims(ops.sum(x.view((4, 3, 2)), axis=2), axis=2)
    wholly = ops.sin(ops.sin(ops.sin(x))).view((4, 3, 2))
    y = partly + wholly
    assert plan(x)[y] == (wholly.name, "whole whole")


def test_hops_come_best_first():
    _, x = start((4, 6, 2))
    -ops.sum(-ops.sum(x, axis=0), axis=0)
    ops.sin(ops.sin(ops.sin(x)))
    assert [hop.preserved.count("lost") for hop in fuser.TransformPropagator(x).hops] == [0, 0, 0, 0, 1, 1, 2]


def test_a_reduced_axis_is_whole_in_the_reduction_and_lost_after_it():
    _, x = start((4, 6))
    total = ops.sum(x, axis=1)
    again = ops.broadcast_to(total[:, None], (4, 6))
    assert (left_at(total, x), left_at(again, x)) == ("whole whole", "whole lost")


def test_an_axis_is_whole_in_a_broadcast_that_pairs_with_it():
    _, x, w = start((4,), (4, 6))
    column = x[:, None]
    y = column + w
    assert (left_at(column, y), left_at(x, y)) == ("whole whole", "whole lost")


def test_an_axis_is_partial_after_an_rfactor():
    _, x = start((4, 24))
    total = ops.sum(x, axis=1).split(1, 8)
    first = fuser.rfactor(total, [1])
    assert (left_at(first, x), left_at(total, x)) == ("whole whole", "whole partial")


@pytest.mark.parametrize("shape", [(4, 6), (5, 5), ("a", "b"), ("a", 6), (4, 6, 3), ("a", "b", "c")])
@pytest.mark.parametrize("reduced", [0, -1])
def test_a_view_that_undoes_a_merge_gives_each_axis_back(shape, reduced):
    _, x = start(shape)
    after = -ops.sum(ops.sin(x.view((math.prod(x.shape),))).view(x.shape), axis=reduced)
    expected = ["whole"] * len(shape)
    expected[reduced] = "lost"
    assert left_at(after, x).split() == expected


def test_a_merge_is_undone_on_the_way_back_too():
    _, x = start(("a",))
    f = x.fusion
    grid = x[:, None] + f.input("w", ("a", "b"))
    y = -grid.view((-1,)).view(grid.shape)
    assert left_at(x, y) == "whole lost"


def test_a_view_gives_back_just_the_axes_at_whose_border_it_splits():
    _, x = start((2, 4, 6))
    after = -ops.sum(x.view((48,)).view((2, 3, 8)), axis=2)
    assert left_at(after, x) == "whole partial partial"


def test_a_stretched_broadcast_has_its_full_size_in_a_later_view():
    _, x, w = start((1, 6, 5), (2, 6, 5))
    after = -ops.sum((x + w).view((60,)).view((6, 10)), axis=1)
    assert left_at(after, x) == "partial partial partial"


def test_position_follows_only_the_axes_behind_those_loops():
    _, x = start((4, 6, 8))
    y = (-x).merge(0).split(0, 5)
    assert plan(y, position=1)[x][1] == "whole whole lost"


def test_within_neither_enters_nor_crosses_other_tensors():
    _, x = start((8,))
    a = ops.sin(x)
    b = ops.sin(a)
    c = ops.sin(b)
    assert list(plan(a, within=[x, c])) == [x]


def test_planning_changes_nothing():
    f, x = start((8,))
    y = (-x).split(0, 2)
    before = str(f)
    fuser.TransformPropagator(y)
    assert str(f) == before
