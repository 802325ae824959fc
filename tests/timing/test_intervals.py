import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.timing import intervals

times = st.lists(st.floats(1e-3, 1e6), min_size=2, max_size=12)


@pytest.mark.parametrize(
    ("confidence", "freedom", "tabled"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 5, 2.571), (0.99, 10, 3.169), (0.95, 120, 1.980)],
)
def test_t_matches_the_tables(confidence, freedom, tabled):
    assert intervals.t_critical(confidence, freedom) == pytest.approx(tabled, abs=1e-3)


def test_one_process_gives_no_interval():
    assert intervals.typical([3.0]) == (3.0, None, None)
    assert intervals.ratio([6.0], [3.0, 3.0]) == (pytest.approx(2.0), None, None)


@given(times, st.floats(0.01, 100))
def test_an_estimate_lies_in_its_interval_and_scales_with_its_unit(values, unit):
    value, low, high = intervals.typical(values)
    assert low <= value <= high
    assert intervals.typical([each * unit for each in values]).value == pytest.approx(value * unit)


@given(times, times)
def test_a_ratio_read_the_other_way_is_its_inverse(above, below):
    forward, backward = intervals.ratio(above, below), intervals.ratio(below, above)
    assert forward.value * backward.value == pytest.approx(1)
    assert forward.low * backward.high == pytest.approx(1)


def test_intervals_cover_the_truth_as_often_as_they_say():
    generator = random.Random(0)
    draws = [[math.exp(generator.gauss(0, 0.1)) for _ in range(4)] for _ in range(2000)]
    covered = sum(low <= 1 <= high for _, low, high in map(intervals.typical, draws))
    assert covered / len(draws) == pytest.approx(0.95, abs=0.015)


def test_the_trimmed_interval_covers_the_truth_and_ignores_a_few_wild_values():
    generator, covered = random.Random(0), 0
    for _ in range(1500):
        values = [generator.gauss(0, 1) for _ in range(14)]
        error, freedom = intervals.trimmed_error(values)
        covered += abs(intervals.trimmed_mean(values)) <= intervals.t_critical(0.95, freedom) * error
    assert covered / 1500 == pytest.approx(0.95, abs=0.02)
    assert intervals.trimmed_mean([1, 1, 1, 1, 1, 1, 1, 1, 50, 900]) == 1


def test_a_geomean_is_no_surer_than_its_surest_model():
    widths = [[0.1] * 400, [0.01, 0.1, 0.1, 0.1]]
    means = [intervals.geomean([intervals.around(0, width) for width in each]) for each in widths]
    assert [math.log(each.high) for each in means] == pytest.approx([0.1, 0.0434], abs=1e-4)
