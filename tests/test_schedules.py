import pytest

from mmdgen.schedules import Adaptive, Constant, Halving, InverseSqrt, LinearToZero


@pytest.mark.parametrize(
    "schedule, expected",
    [
        (Constant(2.0), [2, 2, 2, 2]),
        (Constant(2.0, until=2), [2, 2, 0, 0]),
        (Halving(2.0, every=2), [2, 2, 1, 1]),
        (InverseSqrt(2.0), [2, 2**0.5, 2 / 3**0.5, 1]),
        (LinearToZero(2.0), [2, 1.5, 1, 0.5]),
        (LinearToZero(2.0, steps=2), [2, 1, 0, 0]),
    ],
)
def test_schedules(schedule, expected):
    assert [schedule(step, 4) for step in range(4)] == pytest.approx(expected)


def test_the_adaptive_schedule_takes_the_largest_level_that_passes():
    schedule = Adaptive(2.0, constant=1.0, every=10)
    assert schedule(0, 100, lambda beta: 0.1) == 1.0  # 16 * 0.1 >= beta² up to 1.26
    assert schedule(5, 100, lambda beta: 0.0) == 1.0
    assert schedule(10, 100, lambda beta: 0.0) == 0.0
    assert schedule(80, 100, lambda beta: 1e9) == 0.0
