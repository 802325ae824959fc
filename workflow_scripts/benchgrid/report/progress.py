"""What the terminal shows during a sweep: what it is going to do, and a line for each finished cell."""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from benchgrid.core.cell import CURRENT_ENV, Cell
from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.output import say
from benchgrid.core.pair import Pair
from benchgrid.core.record import Record, outcome_word, times_count
from benchgrid.core.record_parts import Pairing
from benchgrid.core.run import Plan, Run, Slot
from benchgrid.core.text import count, one_line, visible
from benchgrid.launch.intervals import step_ratio

MOST_REASONS = 10


@contextmanager
def plain_errors() -> Iterator[None]:
    """sys.exit prints a message alone, where Snakemake would add a stack to an exception."""
    try:
        yield
    except USERS_ERRORS as error:
        sys.exit(visible(f"benchgrid: {describe(error)}"))


def opening_line(plan: Plan, work: Mapping[str, int]) -> str:
    head = f"{count(len(plan.cells), 'cell')} of {plan.settings.suite} on {plan.settings.device}"
    head += " (shard {}/{})".format(*plan.shard) if plan.shard else ""
    head += f", {len(plan.replicates)} processes each" if len(plan.replicates) > 1 else ""
    parts = {**work, "skipped": sum(not planned.spec for planned in plan.cells)}
    listed = ", ".join(f"{number} {words}" for words, number in parts.items() if number)
    return ": ".join(filter(None, ["benchgrid", head, listed]))


def again_lines(reasons: Mapping[Cell, str], opening: str) -> list[str]:
    """One for each reason."""
    cells = defaultdict(list)
    for cell, reason in reasons.items():
        cells[reason].append(cell)
    lines = [
        f"{opening}, since {reason}: {first.label}" + f" and {len(others)} more" * bool(others)
        for reason, (first, *others) in cells.items()
    ]
    left = len(lines) - MOST_REASONS
    return lines if left <= 0 else [*lines[:MOST_REASONS], f"... and for {count(left, 'more reason')}"]


def time_left(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def over_control(cell: Cell, pairing: Pairing) -> str:
    if not pairing.speedup:
        return ", speed-up withheld" if pairing.withheld else ", unpaired"
    apart = {name: value for name, value in pairing.cell.items() if value != getattr(cell, name)}
    control = " ".join(f"b{value}" if name == "batch_size" else value for name, value in apart.items())
    speedup, low, high = pairing.speedup
    return f", {speedup:.2f}x ({low:.2f} to {high:.2f}) over {control}"


class Progress:
    """`jobs` has each job's processes, and whether they run together as a pair, which gets one line."""

    def __init__(self, run: Run, jobs: list[tuple[list[Slot], bool]], effort: float) -> None:
        self.run, self.effort, self.spent, self.finished = run, effort, 0.0, 0
        labels = [label for job in jobs for label in self._labels(*job)]
        self.total, self.width = len(labels), max(map(len, labels), default=0)
        self._started_at = time.monotonic()

    def _labels(self, slots: list[Slot], together: bool) -> list[str]:
        if together:
            return [slots[0].spec.cell.label_shared_with(slots[-1].spec.cell)]
        numbered = len(self.run.plan.replicates) > 1
        return [slot.spec.cell.label + f" #{slot.replicate}" * numbered for slot in slots]

    def show(self, slots: list[Slot], together: bool) -> None:
        labels, records = self._labels(slots, together), [slot.outcome_or_missing() for slot in slots]
        if together:
            settings = self.run.plan.settings
            stored = Pair(slots[0].spec, slots[-1].spec).read(self.run.root, settings)
            ratio = step_ratio(stored or [], settings.pairs)
            detail = (
                f"{settings.compare.b} takes {ratio.value:.3f} times as long"
                if ratio and settings.compare
                else ""
            )
            self._show_line(labels[0], min(records, key=times_count), detail)
            return
        for label, slot, record in zip(labels, slots, records, strict=True):
            samples, compile_s = record.samples_ms, record.metrics.get("compile_s")
            detail = f"{statistics.median(samples):.4g} ms" if samples else ""
            detail += over_control(slot.spec.cell, record.pairing) if record.pairing else ""
            self._show_line(label, record, detail + (f", compiled in {compile_s:.1f} s" if compile_s else ""))

    def show_reference(self, cell: Cell) -> None:
        label = f"{cell.model} {cell.mode} b{cell.batch_size}" + f" {cell.env}" * (cell.env != CURRENT_ENV)
        say(f"{'':{2 * len(str(self.total)) + 3}} reference for {label}")

    def _show_line(self, label: str, record: Record, detail: str) -> None:
        accuracy = record.accuracy
        word = outcome_word(record.status, accuracy.verdict if accuracy else None)
        detail = one_line(record.reason or (accuracy and accuracy.reason) or detail, 110)
        self.finished += 1
        remaining = (time.monotonic() - self._started_at) * (self.effort / max(self.spent, 1) - 1)
        left = f"  (about {time_left(remaining)} left)" if self.finished < self.total else ""
        counter = f"[{self.finished:>{len(str(self.total))}}/{self.total}]"
        say(f"{counter} {word:<7} {label:<{self.width}}  {detail}{left}".rstrip())
