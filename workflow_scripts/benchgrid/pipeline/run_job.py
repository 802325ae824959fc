"""What a rule runs: `python run_job.py RULE OUTPUT` to measure, and `RULE RUN` for a later stage."""

import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until there is something to clean up
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.core.errors import USERS_ERRORS, UsageError, describe
from benchgrid.core.files import write_atomically, write_json
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.output import say
from benchgrid.core.ranks import DEVICES_PER_NODE
from benchgrid.core.run import Run
from benchgrid.launch import parent
from benchgrid.launch.scratch import remove_abandoned_folders
from benchgrid.pipeline.task import OUTPUTS, Task
from benchgrid.pipeline.verdict import Verdict, write_passed


def measure(task: Task) -> bool:
    from benchgrid.cluster.notes import may_pass_next_time
    from benchgrid.launch.cell import measure_cell
    from benchgrid.pipeline.run_folder import stand_in_for_records

    records = [measure_cell(slot, task.settings) for slot in task.slots]
    if task.may_be_retried and any(not each.finished and may_pass_next_time(each) for each in records):
        return False
    stand_in_for_records(task)
    return True


def run_task(task: Task, output: Path) -> bool:
    spec = task.slots[0].spec
    if nodes := task.resources.get("nodes"):
        os.environ[DEVICES_PER_NODE] = str(task.devices // int(nodes))
    if task.rule == "build_env":
        from benchgrid.launch.build_env import build_env

        try:
            packages = build_env(spec.python, task.requirements)
        except UsageError as error:  # only its own cells are lost, and the others are still timed
            say(f"benchgrid: {error}", file=sys.stdout)
            packages = ""
        write_atomically(output, packages)
    elif task.rule == "compute_reference":
        from benchgrid.launch.reference import compute_reference

        for note in output.parent.glob("*.json") if task.renew else []:
            note.unlink()
        compute_reference(task.root, spec, task.precisions, task.settings)
    elif task.rule == "recheck_cell":
        from benchgrid.analysis.stored import needs_recompiling
        from benchgrid.launch.cell import measure_cell

        run = Run.open(task.root)
        slots = run.recheck_slots(spec) if needs_recompiling(run, spec, task.stored[spec.fingerprint]) else []
        if slots:
            say(
                f"Compiling {spec.cell.label} again: it looks slower than in the stored run.", file=sys.stdout
            )
        for slot in slots:
            measure_cell(slot, task.settings)
        write_json(output, {"records": [slot.relative(".json") for slot in slots]})
    elif task.rule == "time_model":
        from benchgrid.pipeline.run_folder import stand_in_for_records
        from benchgrid.pipeline.time_model import time_model

        sets = time_model(task)
        stand_in_for_records(task)
        write_json(output, {"sets": sets})
    else:
        return measure(task)
    return True


def main(rule: str, path: str, *options: str) -> bool:
    if rule in OUTPUTS:
        remove_abandoned_folders()  # on whichever host the job runs
        return run_task(Task.for_output(Path(path)), Path(path))
    if rule == "pass_gate":  # the only job of a call that has nothing to do, so it imports no other stage
        say(*Verdict.read(Path(path)).lines, file=sys.stdout)
        return write_passed(Path(path))
    from benchgrid.pipeline.stages import run_stage

    return run_stage(rule, Path(path), accept_lost="True" in options)


if __name__ == "__main__":
    collect_rarely()
    parent.ends_with_parent = True
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # leave through the clean-up, as for Ctrl-C
    try:
        sys.exit(0 if main(*sys.argv[1:]) else 1)
    except (KeyboardInterrupt, parent.ParentGoneError):
        sys.exit(130)
    except USERS_ERRORS as error:
        sys.exit(f"benchgrid: {describe(error)}")
