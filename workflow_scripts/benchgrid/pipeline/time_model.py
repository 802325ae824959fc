"""The job that times a model's cells once they are checked, and goes on until their verdicts can be given."""

import os
import sys
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from benchgrid.analysis.further_sets import FurtherSet, further_sets
from benchgrid.analysis.stored import StoredCosts
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say
from benchgrid.core.record import Record
from benchgrid.core.record_parts import Loss
from benchgrid.core.rounds import failure_note
from benchgrid.core.typed_json import parsed
from benchgrid.launch import kept_code
from benchgrid.launch.fork_servers import allow_fork_servers
from benchgrid.launch.hardware import NoDeviceError, claim
from benchgrid.launch.outcome import publish
from benchgrid.launch.turns import Turns
from benchgrid.pipeline.jobs import Job
from benchgrid.timing.model_timer import ModelTimer
from benchgrid.timing.process_set import ProcessSets
from benchgrid.timing.timed_model import TimedModel, by_model

# A set that a busy host spoils counts for nothing, and so would be asked for again and again.
MOST_TRIES = 2


def sets_for_verdicts(model: TimedModel, job: Job) -> list[FurtherSet]:
    return further_sets(model, job.settings, parsed(dict[str, StoredCosts], job.stored), job.measured_cells)


def granted_mb() -> int:
    """By Slurm, to this job. 0 elsewhere."""
    per_cpu = int(os.getenv("SLURM_MEM_PER_CPU", 0)) * int(os.getenv("SLURM_CPUS_ON_NODE", 0))
    return int(os.getenv("SLURM_MEM_PER_NODE", per_cpu))


def settle_verdicts(timer: ModelTimer, job: Job) -> None:
    tries: Counter[object] = Counter()
    announced = set()
    while wanted := [each for each in sets_for_verdicts(timer.model, job) if tries[each] < MOST_TRIES]:
        for each in wanted:
            if each.is_recheck and each.cells not in announced:
                announced.add(each.cells)
                say(
                    f"Timing {each.cells[-1].label} again: it seems to differ from the stored run.",
                    file=sys.stdout,
                )
            if all(map(timer.model.has_times, each.cells)):  # one may have failed in another's set
                timer.add_set(each.cells, each.number)
            tries[each] += 1


def time_model(job: Job) -> None:
    (slots,) = by_model(job.slots)
    model, spec, settings = TimedModel(slots), job.slots[0].spec, job.settings
    failure_note(job.root, spec.cell).unlink(missing_ok=True)
    cells = model.untimed or (model.sound if job.is_done else [])
    if cells or sets_for_verdicts(model, job):
        allow_fork_servers()
        specs = [*(model.specs[cell] for cell in model.sound), *model.controls.values()]
        try:
            devices = max(each.variant.devices for each in specs)
            with claim(spec.cell.device, spec.device_row, 1, devices) as unit, closing(Turns()) as turns:
                sets = ProcessSets(settings, turns, unit, datetime.now(UTC).isoformat())
                timer = ModelTimer(model, sets, granted_mb())
                if cells:
                    timer.time_cells(cells)
                settle_verdicts(timer, job)
            timer.remove_unused_sets()
        except NoDeviceError as error:
            if not cells:
                raise UsageError(f"{error}.") from None
            for cell in cells:
                publish(slots[cell][0], Record("error", str(error), lost=Loss()), settings)
        kept_code.remove_oldest()
