"""Writes the manual's pages on commands, config keys, columns and variables from the code.

./run python docs/generate_reference.py
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from benchgrid.cli import run
from benchgrid.cli.main import COMMANDS, module_of
from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.metrics import METRICS
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.variables import VARIABLES
from benchgrid.formats.config_keys import config_keys

NOTICE = "<!-- Written by docs/generate_reference.py. Edit the code that it reads, and run it again. -->"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def spelling(action: argparse.Action) -> str:
    """An argument as it is typed, such as `--to DIR`."""
    value = str(action.metavar or action.dest.upper()) + (" ..." if action.nargs == "+" else "")
    return " ".join([*action.option_strings, *([value] if action.nargs != 0 else [])])


def argument_row(action: argparse.Action) -> list[str]:
    if not action.help:
        raise ValueError(f"{spelling(action)} has no help text. Give it one in cli/.")
    choices = ", ".join(f"`{choice}`" for choice in action.choices or ())
    return [f"`{spelling(action)}`", action.help + (f". The choices are {choices}" if choices else "")]


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`benchgrid COMMAND --help` prints the same text. In a checkout, type `./run` before each command."
    for name in COMMANDS:
        module = module_of(name)
        yield f"## benchgrid {name}"
        yield f"{module.SUMMARY[0].upper()}{module.SUMMARY[1:]}."
        if module is run:  # Snakemake parses its arguments
            yield f"```text\n{run.USAGE.replace(f'{WORKFLOW}/', '')}\n```"
            continue
        parser = argparse.ArgumentParser(add_help=False)
        module.add_arguments(parser)
        # argparse has no public list of arguments, and its own usage line differs between Pythons.
        actions = parser._actions
        words = [spelling(each) if each.required else f"[{spelling(each)}]" for each in actions]
        yield f"```text\nbenchgrid {name} {' '.join(words)}\n```"
        yield table(["argument", "meaning"], map(argument_row, actions))


def keys() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "Set a key with `--config KEY=VALUE`, or in a config file. "
        "[How do I choose what to measure?](config.md) shows both, and [the glossary](glossary.md) "
        "explains the terms."
    )
    for section, its_keys in groupby(config_keys(), lambda key: key.section):
        rows = [[f"`{k.name}`", k.meaning, f"`{k.default}`" if k.default else "empty"] for k in its_keys]
        yield f"## {section}"
        yield table(["key", "meaning", "default"], rows)


def columns() -> Iterator[str]:
    yield "# Columns of results.csv"
    yield (
        f"Each row is one cell. These columns say which: {', '.join(f'`{name}`' for name in KEY_COLUMNS)}. "
        "The columns below hold its results, and what was not measured is empty."
    )
    yield (
        "Columns that end in `_low` and `_high` are the two ends of a 95% interval. "
        "Text that a spreadsheet would run as a formula is written with an apostrophe in front."
    )
    rows: list[list[str]] = []
    for name, metric in METRICS.items():
        if metric.meaning:
            rows.append([f"`{name}`", metric.meaning])
        else:
            rows[-1][0] += f", `{name}`"
    yield table(["column", "meaning"], rows)


def variables() -> Iterator[str]:
    yield "# Environment variables"
    yield (
        "The variables below change what torch or XLA do, so a cell does not inherit them from your shell. "
        "The same holds for all that start with `XLA_`, `PJRT_`, `TORCH_`, `TORCHINDUCTOR_`, `OMP_`, `MKL_`, "
        "`MALLOC_` and the like. To give one to a cell, [use the config](config.md#a-cells-environment), "
        "as in `pass_env=TORCH_LOGS`. Variables that only say where things are, such as `TORCH_HOME`, "
        "are inherited."
    )
    yield (
        "The last column says whether version 2.9 still reads the variable; a `dead` one has no effect. "
        "Note that torch_xla reads `1` and `true` as on, but `True` as off."
    )
    rows = [
        [f"`{name}`", f"{known.meaning} {known.advice}".strip(), known.default, known.state]
        for name, known in VARIABLES.items()
    ]
    yield table(["variable", "meaning", "default", "state"], rows)


PAGES = {"commands.md": commands, "config-keys.md": keys, "columns.md": columns, "variables.md": variables}


def text_of(page: str) -> str:
    title, *paragraphs = PAGES[page]()
    return "\n\n".join([title, NOTICE, *paragraphs]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        Path(__file__).with_name(page).write_text(text_of(page))
