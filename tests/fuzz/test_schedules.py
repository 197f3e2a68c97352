import pytest

from tests.fuzz.schedules import draw

SEEDS = 20


@pytest.mark.parametrize("first", range(0, 2 * SEEDS, SEEDS))
def test_a_random_schedule_is_refused_or_right_and_most_are_accepted(run, first):
    accepted = 0
    for seed in range(first, first + SEEDS):
        case = draw(seed, most_elements=256, most_operations=4)  # NVRTC takes seconds for large serial nests
        try:
            accepted += None in case.check(run)
        except Exception as error:
            error.add_note(f"# seed {seed}\n{case}")
            raise
    assert accepted >= 0.7 * SEEDS
