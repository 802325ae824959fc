import pytest

from benchgrid.worker.timing.warm_up import compile_seconds, warm_up


def test_warm_up_outlasts_a_second_compile_and_charges_only_the_excess():
    durations, now, compiles = iter([5, 0.1, 3, 0.1, 0.1, 0.1]), [0.0], [0]

    def step():
        seconds = next(durations)
        now[0] += seconds
        compiles[0] += seconds > 1

    steps = warm_up(step, lambda: compiles[0], lambda: now[0])
    assert [each.compiled for each in steps] == [True, False, True, False, False, False]
    assert compile_seconds(steps) == pytest.approx(7.8)
