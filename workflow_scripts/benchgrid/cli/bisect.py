"""`benchgrid bisect`: a binary search over envs or git revisions, with `check` as its test."""

import argparse
from collections.abc import Callable
from itertools import pairwise

from benchgrid.cli.check import AN_ENV, BAD, GOOD, UNDECIDED, WORDS, Search, add_search_arguments
from benchgrid.core.errors import UsageError
from benchgrid.core.revision import PREFIX, is_revision
from benchgrid.grid.revisions import GitError, commits_between

SUMMARY = "find the first bad env or commit for one cell"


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


def with_commits_between(words: list[str], search: Search) -> list[str]:
    """git:A..B is git:A git:B, and two revisions in a row stand for all the commits from one to the other."""
    envs = [
        each
        for word in words
        for each in (
            [PREFIX + (end or "HEAD") for end in word.removeprefix(PREFIX).split("..", 1)]
            if is_revision(word)
            else [word]
        )
    ]
    if not (revisions := list(filter(is_revision, envs))):
        return envs
    listed = envs[:1]
    try:
        repository = search.repository(revisions[0])
        for before, env in pairwise(envs):
            if is_revision(before) and is_revision(env):
                listed += [PREFIX + commit for commit in commits_between(repository, before, env)]
            listed.append(env)
    except GitError as error:
        raise UsageError(str(error)) from None
    return listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "envs",
        nargs="+",
        metavar="ENV",
        help=f"the envs in order, a good one first, or git:GOOD..BAD. Each is {AN_ENV}",
    )
    add_search_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    search = Search(options)
    envs = with_commits_between(options.envs, search)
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
