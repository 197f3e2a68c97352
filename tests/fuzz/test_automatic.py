import pytest

from tests.fuzz import automatic


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_is_never_refused_and_always_right(run, seed):
    automatic.check(automatic.draw(seed), run)
