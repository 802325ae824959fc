import math

from hypothesis import given
from hypothesis import strategies as st

from benchgrid.explain.differences import different_settings, first_difference, longest_phases
from benchgrid.explain.search import smallest_failing, split


@given(st.integers(1, 2000), st.data())
def test_the_operators_that_fail_together_are_found_in_few_trials(size, data):
    first = data.draw(st.integers(0, size - 1))
    needed = {first, *data.draw(st.sets(st.integers(first, min(first + 12, size - 1)), max_size=2))}
    asked = set()

    def fails(some):
        asked.add(tuple(some))
        return needed <= set(some)

    assert smallest_failing(list(range(size)), fails) == sorted(needed)
    assert len(asked) <= 2 * math.log2(size) + 2 + 30 * (len(needed) > 1)


@given(st.integers(2, 500), st.data())
def test_of_two_faults_one_is_found_alone(size, data):
    faults = data.draw(st.sets(st.integers(0, size - 1), min_size=2, max_size=2))
    assert smallest_failing(list(range(size)), lambda some: bool(faults & set(some))) == [min(faults)]


@given(st.integers(0, 50), st.integers(1, 9))
def test_parts_hold_each_operator_once(size, parts):
    found = split(list(range(size)), parts)
    assert [each for part in found for each in part] == list(range(size))
    assert len(found) == min(size, parts)


def test_graphs_differ_where_they_do_and_not_in_their_numbering():
    ours, theirs = "a_1 = mul(x)\nb = relu(a_1)", "a_7 = mul(x)\nb = silu(a_7)"
    assert first_difference([ours], [ours.replace("_1", "_2")]) is None
    assert first_difference([ours], [theirs]) == {
        "graph": 1,
        "line": 2,
        "sides": ["b = relu(a_1)", "b = silu(a_7)"],
    }
    assert first_difference([ours, ours], [ours])["graph"] == 2


def test_a_setting_that_only_one_torch_has_is_left_out():
    ours = {"versions": {"torch": "2.9"}, "settings": {"torch._a.new": "1", "torch._a.b": "1", "$X": "1"}}
    theirs = {"versions": {"torch": "2.8"}, "settings": {"torch._a.b": "2"}}
    assert different_settings(ours, theirs) == {
        "torch": ["2.9", "2.8"],
        "torch._a.b": ["1", "2"],
        "$X": ["1", "(absent)"],
    }


def test_a_short_phase_that_grew_is_listed_beside_the_long_ones():
    theirs = {f"phase {n}": 10.0 + n for n in range(30)}
    assert longest_phases({**theirs, "pass": 1.0}, {**theirs, "pass": 0.1})["pass"] == [1.0, 0.1]
