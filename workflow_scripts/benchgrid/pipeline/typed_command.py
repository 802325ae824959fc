"""The command that was typed, and the one that goes on with its run."""

import os
import re
from collections.abc import Iterator


def typed_command(words: list[str]) -> list[str]:
    launcher = list(filter(None, [os.environ.get("BENCHGRID_RUN")]))
    if os.environ.get("BENCHGRID_PACKAGED"):
        return [*launcher, "benchgrid", "run", *words[3:]]  # after the --snakefile that it adds
    return [*launcher, "snakemake", *words[1:]]


def without_forcing(command: list[str]) -> Iterator[str]:
    names_what_to_force = False
    for typed in command:
        word = typed.replace("F", "") if re.fullmatch(r"-[Fknpq]{2,}", typed) else typed
        names_what_to_force = word in ("--forcerun", "-R") or (names_what_to_force and word[:1] != "-")
        if not (names_what_to_force or word in ("--forceall", "-F") or word.startswith("--forcerun=")):
            yield word


def without_fresh(command: list[str]) -> list[str]:
    words = [word for word in command if not word.startswith("fresh=")]
    flag = next((index for index, word in enumerate(words) if word in ("--config", "-C")), None)
    if flag is None:
        return [*words, "--config", "fresh=false"]
    if words == command:  # it is set in a config file
        return [*words[: flag + 1], "fresh=false", *words[flag + 1 :]]
    has_other_keys = any(word[:1] != "-" for word in words[flag + 1 : flag + 2])
    return words if has_other_keys else words[:flag] + words[flag + 1 :]


def continuing(command: list[str], fresh: bool) -> list[str]:
    """The command that goes on with a run, without the words that would throw away what it has measured."""
    words = list(without_forcing(command))
    return without_fresh(words) if fresh else words
