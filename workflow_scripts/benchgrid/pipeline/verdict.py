"""What a call of the workflow ends with: the summary, and whether the gate fails."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from benchgrid.baselines import locate
from benchgrid.baselines.locate import accepted_answers_path
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file, write_atomically, write_json
from benchgrid.core.output import say
from benchgrid.core.run import Run

VERDICT = "verdict.json"


def basis_of(run: Run, fails: bool) -> list[str]:
    """What a verdict depends on outside the run, by content: a restored file may look older than the diff."""
    location, history = locate.to_read(run.plan.settings), run.plan.settings.history
    paths = [location.path, location.path / "plan.json", location.path / "results.csv"] if location else []
    paths += [accepted_answers_path(run.plan.settings.suite)] if run.plan.settings.compare else []
    points = sorted(Path(history).expanduser().glob("*/point.json")) if history else []
    hashes = [hash_file.__wrapped__(path) for path in paths if path.is_file()]
    # The advice after a failure repeats the command.
    return [*hashes, *(path.parent.name for path in points), *(run.plan.command if fails else [])]


class Verdict(NamedTuple):
    lines: list[str]
    fails: bool

    def save(self, run: Run) -> None:
        write_json(run.root / VERDICT, {**self._asdict(), "basis": basis_of(run, self.fails)})

    @classmethod
    def read(cls, root: Path) -> "Verdict":
        stored = json.loads((root / VERDICT).read_bytes())
        return cls(stored["lines"], stored["fails"])

    @staticmethod
    def is_outdated(run: Run) -> bool:
        try:
            stored = json.loads((run.root / VERDICT).read_bytes())
            return bool(stored["basis"] != basis_of(run, stored["fails"]))
        except (OSError, ValueError, KeyError, TypeError, UsageError):
            return (run.root / VERDICT).exists()


def mark_as_passed(root: Path) -> bool:
    """Returns whether its verdict passes. Only then is there a passed.txt."""
    lines, fails = Verdict.read(root)
    if not fails:
        write_atomically(root / "passed.txt", "\n".join([*lines[1:], ""]))
    return not fails


def pass_gate(root: Path) -> bool:
    say(*Verdict.read(root).lines, file=sys.stdout)
    return mark_as_passed(root)
