"""The job that times a model's cells once they are checked, and goes on until their verdicts can be given."""

import os
import sys
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from benchgrid.analysis.further_sets import further_sets
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say
from benchgrid.core.record import Record
from benchgrid.core.rounds import failure_note, read_sets
from benchgrid.launch import kept_code
from benchgrid.launch.cell import publish
from benchgrid.launch.fork_servers import allow_fork_servers
from benchgrid.launch.hardware import NoDeviceError, claim
from benchgrid.launch.turns import Turns
from benchgrid.pipeline.task import Task
from benchgrid.timing.model_timer import ModelTimer
from benchgrid.timing.process_set import ProcessSets
from benchgrid.timing.timed_model import TimedModel, by_model

# A set that a busy host spoils counts for nothing, and so would be asked for again and again.
MOST_TRIES = 2


def settle_verdicts(timer: ModelTimer, task: Task) -> None:
    tries: Counter[object] = Counter()
    announced = set()
    while wanted := [
        each
        for each in further_sets(timer.model, task.settings, task.stored, task.measured_cells)
        if tries[each] < MOST_TRIES
    ]:
        for each in wanted:
            if each.is_recheck and each.cells not in announced:
                announced.add(each.cells)
                say(
                    f"Timing {each.cells[-1].label} again: it looks worse than in the stored run.",
                    file=sys.stdout,
                )
            if all(map(timer.model.has_times, each.cells)):  # one may have failed in another's set
                timer.add_set(each.cells, each.number)
            tries[each] += 1


def time_model(task: Task) -> list[str]:
    """Returns the files of the model's sets, within the run's folder."""
    (slots,) = by_model(task.slots)
    model, spec, settings = TimedModel(slots), task.slots[0].spec, task.settings
    failure_note(task.root, spec.cell).unlink(missing_ok=True)
    cells = model.sound if task.renew else model.untimed
    if cells or further_sets(model, settings, task.stored, task.measured_cells):
        allow_fork_servers()
        specs = [*(model.specs[cell] for cell in model.sound), *model.controls.values()]
        try:
            devices = max(each.variant.devices for each in specs)
            with claim(spec.cell.device, spec.device_row, 1, devices) as unit, closing(Turns()) as turns:
                sets = ProcessSets(settings, turns, unit, datetime.now(UTC).isoformat())
                granted_mb = task.resources.get("mem_mb") if "SLURM_JOB_ID" in os.environ else None
                timer = ModelTimer(model, sets, int(granted_mb or 0))
                if cells:
                    timer.time_cells(cells)
                settle_verdicts(timer, task)
            timer.remove_unused_sets()
        except NoDeviceError as error:
            if not cells:
                raise UsageError(f"{error}.") from None
            for cell in cells:
                publish(slots[cell][0], Record("error", str(error), lost=True), settings)
        kept_code.remove_oldest()
    return [str(path.relative_to(task.root)) for path in read_sets(task.root, spec.cell)]
