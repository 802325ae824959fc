"""Finds a stored run's secrets again, in the config and suite that it was planned from."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.core.errors import UsageError
from benchgrid.core.secrets import KNOWN, arguments_as_stored, as_stored
from benchgrid.grid.schema import as_variables
from benchgrid.grid.yamlfile import load_mapping


def mappings_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from mappings_in(each)


def conceal_all_in(document: Any) -> None:
    for mapping in mappings_in(document):
        arguments_as_stored([mapping.get("args"), mapping.get("options")])
        if isinstance(mapping.get("env"), dict):
            as_stored(as_variables(mapping["env"]))


def recall_secrets(files: list[str]) -> None:
    """A file that is gone or has changed gives none, and the user is then asked for them."""
    for file in files:
        with suppress(UsageError, ValueError):
            conceal_all_in(load_mapping(Path(file)))


if __name__ == "__main__":
    # For the command that `benchgrid repro` prints: DIGEST FILE...
    recall_secrets(sys.argv[2:])
    if sys.argv[1] not in KNOWN:
        sys.exit(f"benchgrid: the secret is no longer in {' or '.join(sys.argv[2:])}. Run the sweep again.")
    print(KNOWN[sys.argv[1]].value, end="")
