"""What `benchgrid tune` keeps in a run: what it has tried, and the config that selects its finalists."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchgrid.core.cell import Cell
from benchgrid.core.checksums import not_ours
from benchgrid.core.files import write_atomically, write_json
from benchgrid.core.record import FORMAT
from benchgrid.core.typed_json import Json, dumped, loaded, parsed
from benchgrid.tuning.tried import Tried

FOLDER = "tuning"
STATE, CONFIG, LOG = f"{FOLDER}/search.json", f"{FOLDER}/config.yaml", f"{FOLDER}/checks.log"
HEAD = "# Written anew by every call of benchgrid tune. It follows your own config files.\n"


@dataclass
class State:
    terms: str
    """A digest of the settings by which cells were dropped."""
    tried: list[Tried] = field(default_factory=list)
    load_budget: float | None = None
    format: int = FORMAT


def read_state(root: Path, terms: str) -> State:
    """Under other terms, or from a damaged file, the search starts again. The cells' records still serve."""
    if not (root / STATE).exists() and any((root / name).exists() for name in (CONFIG, LOG)):
        raise not_ours(root / FOLDER, "Move it away, or choose another folder with results= and run=")
    with suppress(OSError, ValueError):
        if (state := parsed(State, loaded((root / STATE).read_bytes()))).terms == terms:
            return state
    return State(terms)


def write_state(root: Path, state: State) -> None:
    write_json(root / STATE, {"format": state.format, **dumped(State, state)})


def selector_of(cell: Cell) -> Json:
    fields = {name: getattr(cell, name) for name in ("model", "backend", "precision", "variant", "env")}
    return {name: glob.escape(value).replace(",", "?") for name, value in fields.items()} | {
        "batch_size": cell.batch_size
    }


def write_config(root: Path, config: Mapping[str, Any]) -> None:
    text = yaml.safe_dump(
        dict(config), sort_keys=False, default_flow_style=None, allow_unicode=True, width=200
    )
    write_atomically(root / CONFIG, HEAD + text)
