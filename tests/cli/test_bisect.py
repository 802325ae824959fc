import math

from hypothesis import given
from hypothesis import strategies as st

from benchgrid.cli.bisect import first_bad
from benchgrid.cli.check import BAD, GOOD, UNDECIDED


@given(
    st.integers(2, 40).flatmap(
        lambda n: st.tuples(st.just(n), st.integers(1, n - 1), st.sets(st.integers(1, n)))
    )
)
def test_bisecting_envs_narrows_to_the_first_bad_one(case):
    count, culprit, broken = case
    tried = []

    def check(position):
        tried.append(position)
        return UNDECIDED if position in broken else BAD if position >= culprit else GOOD

    suspects = first_bad(count, check)
    assert culprit in suspects
    assert set(suspects[:-1]) <= broken
    assert broken or len(tried) <= math.ceil(math.log2(count))
