"""What differs between two sides beside their times: settings, graphs, and the phases of compiling."""

import re
from itertools import zip_longest

from benchgrid.core.typed_json import Json

ABSENT = "(absent)"
MOST_PHASES, SHORTEST_PHASE_S = 12, 0.02
# Compilers number their nodes, so one more node early on would make all later lines differ.
NUMBERED_NAME = re.compile(r"(?<=[A-Za-z])[_.]\d+\b|\[num_users=\d+\]")


def different_settings(ours: Json, theirs: Json) -> dict[str, list[str]]:
    """A setting of torch that only one version has says nothing of what changed. A variable does."""
    a, b = ({**each["versions"], **each["settings"]} for each in (ours, theirs))
    return {
        name: [a.get(name, ABSENT), b.get(name, ABSENT)]
        for name in {**a, **b}
        if a.get(name) != b.get(name) and ((name in a and name in b) or not name.startswith("torch._"))
    }


def first_difference(ours: list[str], theirs: list[str]) -> Json | None:
    for number, graphs in enumerate(zip_longest(ours, theirs, fillvalue=""), 1):
        for line, sides in enumerate(
            zip_longest(*(each.splitlines() for each in graphs), fillvalue=ABSENT), 1
        ):
            if len({NUMBERED_NAME.sub("", each).strip() for each in sides}) > 1:
                return {"graph": number, "line": line, "sides": [each.strip() for each in sides]}
    return None


def longest_phases(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, list[float | None]]:
    """Those that take longest on either side, and those that the cell loses most in."""
    longest = {name: max(ours.get(name, 0), theirs.get(name, 0)) for name in {**ours, **theirs}}
    by_length = sorted(
        (name for name in longest if longest[name] > SHORTEST_PHASE_S), key=lambda n: -longest[n]
    )
    by_loss = sorted(by_length, key=lambda name: theirs.get(name, 0) - ours.get(name, 0))
    chosen = {*by_length[: MOST_PHASES // 2], *by_loss[:MOST_PHASES]}
    return {name: [ours.get(name), theirs.get(name)] for name in by_length if name in chosen}
