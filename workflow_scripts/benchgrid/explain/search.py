"""Finds a smallest set of operators that still fails, in few trials."""

from collections.abc import Callable
from itertools import pairwise

Fails = Callable[[list[int]], bool]
# A fault that needs more operators than this is spread over them, and none is worth trying to drop.
MOST_THINNED = 48


def split(operators: list[int], parts: int) -> list[list[int]]:
    ends = [len(operators) * part // parts for part in range(parts + 1)]
    return [operators[start:end] for start, end in pairwise(ends) if start < end]


def across_the_middle(operators: list[int], fails: Fails) -> list[int]:
    """Where neither half fails. Operators that fail together are mostly near each other."""
    middle, reach = len(operators) // 2, 1
    while reach < middle and not fails(operators[middle - reach : middle + reach]):
        reach *= 3
    return operators[middle - reach : middle + reach] if reach < middle else operators


def shortest_start(operators: list[int], fails: Fails) -> list[int]:
    passing, failing = 0, len(operators)
    while failing - passing > 1:
        length = (passing + failing) // 2
        passing, failing = (passing, length) if fails(operators[:length]) else (length, failing)
    return operators[:failing]


def thinned(operators: list[int], fails: Fails) -> list[int]:
    """Without those between the two ends that play no part."""
    size = len(operators) - 2
    while size > 0:
        start = 1
        while start < len(operators) - 1:
            fewer = operators[:start] + operators[min(start + size, len(operators) - 1) :]
            operators, start = (fewer, start) if fails(fewer) else (operators, start + size)
        size //= 2
    return operators


def smallest_failing(operators: list[int], fails: Fails) -> list[int]:
    """`operators` fail together. `fails` may be asked the same again, and should remember."""
    while len(operators) > 1 and (half := next(filter(fails, split(operators, 2)), None)):
        operators = half
    operators = shortest_start(across_the_middle(operators, fails), fails)
    operators = shortest_start(operators[::-1], lambda last: fails(last[::-1]))[::-1]
    return thinned(operators, fails) if len(operators) <= MOST_THINNED else operators
