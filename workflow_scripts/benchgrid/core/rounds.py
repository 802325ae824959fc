"""A set of rounds as it is stored: what each of a model's processes gave while they took turns."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core.cell import Cell
from benchgrid.core.files import write_atomically
from benchgrid.core.record import FORMAT, check_format
from benchgrid.core.text import DIGEST_LENGTH, canonical_json, digest, hash_blocks, slug
from benchgrid.core.typed_json import Json, loaded, parsed

FOLDER, DIGEST = "rounds", "[0-9a-f]" * DIGEST_LENGTH


@dataclass
class ProcessTimes:
    """Of one process. If it has no `usual_ms`, `withheld` says why."""

    side: str
    """Names the checked code in all sets. Its records have the same name as `timed_as`."""
    cell: Json
    fingerprint: str
    turns: list[list[float]] = field(default_factory=list)
    """For each: its round, its number of steps, and their median and mean in milliseconds."""
    warm_steps: int = 0
    """Untimed, at the start of each turn."""
    retaken: int = 0
    """Disturbed turns."""
    seconds: float = 0
    """Of all its turns."""
    peak_mem_mb: float | None = None
    shares: dict[str, list[float]] = field(default_factory=dict)
    """For each part of a step: the logarithm of its share, that one's variance, and the turns behind it."""
    threads: int | None = None
    checksum: str | None = None
    withheld: str = ""
    busy: bool = False
    """The host is to blame for that, so the next call times the cell again."""

    # The estimator's, in logarithms but for the first.
    usual_ms: float | None = None
    """Its step, while the host is as it usually was in this set."""
    blocks: list[float | None] = field(default_factory=list)
    """How far each block of rounds pulls that from the other processes'. None where it had no turn."""
    excess: float = 0
    """Of its mean step over its usual one."""
    mean_blocks: list[float | None] = field(default_factory=list)
    """As `blocks`, for the mean."""
    by_load: list[list[float | None]] = field(default_factory=list)
    """In the calmer and in the busier half of the rounds: how far it was from its usual in each block."""
    load_shift: float = 0
    """How much longer its step was in the busier half."""


@dataclass
class RoundSet:
    """One process of each side, started anew."""

    job: str
    """When the job began that took it."""
    processes: list[ProcessTimes]
    paired: bool = True
    """False if only one process could live at a time."""
    rounds_s: list[float] = field(default_factory=list)
    """When each round began, after the first."""
    host_blocks: list[float] = field(default_factory=list)
    """How far each block of rounds pulls all times alike."""
    number: int = 0
    """Within its job."""

    def save(self, root: Path) -> Path:
        """Under the digest of its data, by which a damaged file is known."""
        data = {"format": FORMAT, **vars(self), "processes": list(map(vars, self.processes))}
        content = canonical_json(data)
        path = root / f"{stem_for(Cell.of(self.processes[0].cell))}-{hash_blocks([content])}.json"
        write_atomically(path, content)
        return path


def stem_for(cell: Cell) -> str:
    """How the files of its model and mode begin, within a run's folder."""
    return f"{FOLDER}/{slug(cell.model)}/{cell.mode}"


def failure_note(root: Path, cell: Cell) -> Path:
    """Of a job for its model and mode that a cluster ended."""
    return root / f"{stem_for(cell)}.failed.json"


def read_sets(root: Path, cell: Cell) -> dict[Path, RoundSet]:
    """Of its model and mode, without `turns`. A damaged one is left out, so its cells are timed again."""
    sets = {}
    for path in sorted(root.glob(f"{stem_for(cell)}-{DIGEST}.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            data = loaded(content := path.read_bytes())
            check_format(data, path)
            # Its bytes are quicker to hash, and give the same digest unless the file was laid out anew.
            if path.stem.endswith(hash_blocks([content])) or path.stem.endswith(digest(data)):
                processes = [{**each, "turns": []} for each in data["processes"]]
                sets[path] = parsed(RoundSet, {**data, "processes": processes})
    return sets


def stored_rounds(root: Path) -> list[Path]:
    """With the pairs of released versions. A project that is its run's folder may keep other files there."""
    return sorted([*root.glob(f"{FOLDER}/*/*-{DIGEST}.json"), *root.glob(f"pairs/*/{DIGEST}.json")])
