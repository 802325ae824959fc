"""`benchgrid bisect`: a binary search over a list of envs, with `check` as its test."""

import argparse
from collections.abc import Callable

from benchgrid.cli.check import AN_ENV, BAD, GOOD, UNDECIDED, WORDS, Search, add_search_arguments
from benchgrid.core.errors import UsageError

SUMMARY = "find the first bad env for one cell"


def first_bad(count: int, check: Callable[[int], int]) -> list[int]:
    """The positions that may be the first bad one, given that 0 is good and the last is bad."""
    good, bad, skipped = 0, count - 1, set()
    while untried := [position for position in range(good + 1, bad) if position not in skipped]:
        middle = min(untried, key=lambda position: abs(2 * position - good - bad))
        status = check(middle)
        if status == UNDECIDED:
            skipped.add(middle)
        good, bad = (middle if status == GOOD else good), (middle if status == BAD else bad)
    return list(range(good + 1, bad + 1))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("envs", nargs="+", metavar="ENV", help=f"in order, a good one first; each {AN_ENV}")
    add_search_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    search, envs = Search(options), options.envs
    if len(envs) < 2:
        raise UsageError("bisect needs a good env, and then one or more later ones.")
    if (status := search.check(envs[0], envs[-1])) != BAD:
        print(f"Nothing to find: the last env is {WORDS[status]}.")
        return UNDECIDED
    suspects = [
        envs[position] for position in first_bad(len(envs), lambda at: search.check(envs[0], envs[at]))
    ]
    if len(suspects) > 1:
        print(f"The first bad env is one of: {', '.join(suspects)}")
        return UNDECIDED
    print(f"The first bad env is {suspects[0]}")
    return 0
