"""Which loops of a producer match its consumer's."""

from fuser import ops
from tests.support.schedules import start


def matched(producer, consumer):
    """The consumer's loop for each of the producer's, or None."""
    (edge,) = (edge for edge in consumer.producer_edges() if edge.producer is producer)
    match = edge.match()
    places = {match.label[axis]: place for place, axis in enumerate(consumer.loop) if match.label[axis] is not None}
    return [places.get(match.label[axis]) for axis in producer.loop]


def test_axes_pair_by_meaning_and_not_by_extent():
    _, x = start((4, 4, 4))
    assert matched(x, ops.permute_dims(x, (2, 0, 1))) == [1, 2, 0]


def test_a_broadcast_pairs_with_a_full_axis():
    _, x, w = start((3, 1), (3, 5))
    assert matched(x, x + w) == [0, 1]


def test_a_reduced_axis_pairs_with_its_producer_and_not_with_its_consumer():
    _, x = start((3, 5))
    total = ops.sum(x, axis=0)
    assert (matched(x, total), matched(total, -total)) == ([0, 1], [None, 0])


def test_squeezed_and_new_axes_are_unpaired():
    _, x = start((1, 5))
    assert matched(x, ops.squeeze(x, axis=0)) == [None, 0]
    assert matched(x, ops.expand_dims(x, axis=0)) == [1, 2]


def test_splits_match_only_with_the_same_factor_on_the_same_side():
    _, x = start((16,))
    x.split(0, 4)
    assert matched(x, (-x).split(0, 4)) == [0, 1]
    assert matched(x, (-x).split(0, 8)) == [None, None]
    assert matched(x, (-x).split(0, 4, inner=False)) == [None, None]


def test_merges_match_only_in_the_same_order():
    _, x = start((4, 4))
    x.merge(0, 1)
    assert (matched(x, (-x).merge(0, 1)), matched(x, (-x).merge(1, 0))) == ([0], [None])


def test_a_merge_with_a_piece_of_an_unpaired_broadcast_is_its_other_operand():
    _, x = start((12,))
    row = ops.expand_dims(x.split(0, 4), axis=0).split(0, 2).merge(1).split(1, 4)
    assert [int(axis.extent) for axis in row.loop] == [1, 6, 4]
    assert matched(x, row) == [1, 2]


def test_a_merge_with_a_paired_broadcast_counts():
    _, x, w = start((3, 1), (3, 5))
    y = (x + w).merge(0)
    assert matched(x, y) == [None, None]
    assert matched(x.merge(0), y) == [0]


def test_loops_match_the_steps_of_a_view():
    _, x = start((4, 6))
    view = x.view((3, 8))
    assert matched(x, view) == [None, None]
    assert matched(x.merge(0).split(0, 8), view) == [0, 1]
