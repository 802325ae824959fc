import os

import pytest

from benchgrid.core.errors import UsageError
from benchgrid.launch.forked_map import forked_map

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.mark.parametrize("cores", [1, 2])
def test_values_come_in_order_and_from_forks_only_with_several_cores(cores):
    values = list(forked_map(lambda item: (item, os.getpid()), "abcde", cores))
    assert [(item, pid == os.getpid()) for item, pid in values] == [(item, cores == 1) for item in "abcde"]


def test_a_forks_error_is_raised_in_its_parent():
    def refuse(item):
        raise UsageError(f"{item} is too new")

    with pytest.raises(UsageError, match="a is too new"):
        list(forked_map(refuse, "ab", 2))
