"""What the terminal shows during a sweep: what it is going to do, and a line for each finished cell."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from benchgrid.core.cell import CURRENT_ENV, Cell
from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.output import say
from benchgrid.core.record import may_be_timed, outcome_of
from benchgrid.core.run import Plan, Run, Slot
from benchgrid.core.text import and_more, count, one_line, visible
from benchgrid.timing.timed_model import TimedModel, by_model

MOST_REASONS = 10


@contextmanager
def plain_errors() -> Iterator[None]:
    """sys.exit prints a message alone, where Snakemake would add a stack to an exception."""
    try:
        yield
    except USERS_ERRORS as error:
        sys.exit(visible(f"benchgrid: {describe(error)}"))
    except KeyboardInterrupt:
        sys.exit(130)


def opening_line(plan: Plan, work: Mapping[str, int]) -> str:
    head = f"{count(len(plan.cells), 'cell')} of {plan.settings.suite} on {plan.settings.device}"
    head += " (shard {}/{})".format(*plan.shard) if plan.shard else ""
    head += f", {len(plan.replicates)} replicates each" if len(plan.replicates) > 1 else ""
    parts = {**work, "skipped": sum(not planned.spec for planned in plan.cells)}
    listed = ", ".join(f"{number} {words}" for words, number in parts.items() if number)
    return ": ".join(filter(None, ["benchgrid", head, listed]))


def again_lines(reasons: Mapping[Cell, str], opening: str) -> list[str]:
    """One for each reason."""
    cells = defaultdict(list)
    for cell, reason in reasons.items():
        cells[reason].append(cell)
    lines = [
        f"{opening}, since {reason}: {first.label}{and_more(len(others))}"
        for reason, (first, *others) in cells.items()
    ]
    left = len(lines) - MOST_REASONS
    return lines if left <= 0 else [*lines[:MOST_REASONS], f"... and for {count(left, 'more reason')}"]


def time_left(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def time_and_speedup(model: TimedModel, cell: Cell) -> str:
    if not model.has_times(cell):
        return "its speed-up is withheld"
    text = f"{model.times.mean_ms(model.sides[cell]):.4g} ms on average"
    control = model.specs[cell].control
    if not (control and (ratio := model.ratio(control.cell, cell))):
        return text
    apart = {name: value for name, value in control.cell._asdict().items() if value != getattr(cell, name)}
    named = " ".join(f"b{value}" if name == "batch_size" else value for name, value in apart.items())
    speedup, low, high = ratio.estimate
    return f"{text}, {speedup:.2f}x ({low:.2f} to {high:.2f}) over {named}"


class Progress:
    """`slots` are the processes that are going to be compiled and checked."""

    def __init__(self, run: Run, slots: list[Slot], effort: float) -> None:
        self.run, self.effort, self.spent, self.finished = run, effort, 0.0, 0
        self.total, self.width = len(slots), max(map(len, map(self._label, slots)), default=0)
        self._indent = " " * (2 * len(str(self.total)) + 3)
        self._started_at = time.monotonic()

    def _label(self, slot: Slot) -> str:
        return slot.spec.cell.label + (f" #{slot.replicate}" if len(self.run.plan.replicates) > 1 else "")

    def show(self, slots: list[Slot]) -> None:
        for slot in slots:
            record = slot.outcome_or_missing()
            (word, cause), compile_s = outcome_of(record), record.metrics.get("compile_s")
            self.finished += 1
            remaining = (time.monotonic() - self._started_at) * (self.effort / max(self.spent, 1) - 1)
            left = f"  (about {time_left(remaining)} left)" if self.finished < self.total else ""
            detail = one_line(cause or (f"compiled in {compile_s:.1f} s" if compile_s else ""), 110)
            counter = f"[{self.finished:>{len(str(self.total))}}/{self.total}]"
            say(f"{counter} {word:<7} {self._label(slot):<{self.width}}  {detail}{left}".rstrip())

    def show_times(self, slots: list[Slot], were_sound: list[Cell]) -> None:
        """Of one model, with the cells that have failed in its rounds."""
        model = TimedModel(by_model(slots)[0])
        width = max(self.width, *(len(cell.label) for cell in model.slots))
        for cell, records in model.records.items():
            if cell in model.sides:
                word, detail = "timed", time_and_speedup(model, cell)
            elif were_sound.count(cell) == len(records) and cell not in model.sound:
                word, detail = outcome_of(min(records, key=may_be_timed))
            else:
                continue
            say(f"{self._indent} {word:<7} {cell.label:<{width}}  {one_line(detail, 110)}")

    def show_reference(self, cell: Cell) -> None:
        env = "" if cell.env == CURRENT_ENV else f" {cell.env}"
        say(f"{self._indent} computed eager's answers for {cell.model} {cell.mode} b{cell.batch_size}{env}")
