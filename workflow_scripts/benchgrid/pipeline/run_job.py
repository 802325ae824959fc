"""What a rule runs: `python run_job.py RULE OUTPUT` to measure, and `RULE RUN` for a later stage."""

import os
import shutil
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until there is something to clean up
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.files import write_atomically, write_json
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.output import say
from benchgrid.core.ranks import DEVICES_PER_NODE
from benchgrid.core.run import Run
from benchgrid.launch import parent
from benchgrid.launch.scratch import remove_abandoned_folders
from benchgrid.pipeline.task import OUTPUTS, Task
from benchgrid.pipeline.verdict import Verdict, write_passed


def measure(task: Task, output: Path) -> bool:
    from benchgrid.core.pair import Pair
    from benchgrid.launch.cell import measure_cell
    from benchgrid.launch.pair import compare_pair

    if task.rule == "compare_pair":
        records = compare_pair(task.root, Pair(task.slots[0].spec, task.slots[-1].spec), task.settings)
    else:
        records = [measure_cell(slot, task.settings) for slot in task.slots]
    if task.rule == "measure_bundle":
        write_json(output, {"records": [slot.relative(".json") for slot in task.slots]})
    if all(record.finished for record in records):
        return True
    if not task.fails_with_its_cells and not output.exists():
        shutil.copyfile(next(slot.failure for slot in task.slots if slot.failure.exists()), output)
    return not task.fails_with_its_cells


def run_task(task: Task, output: Path) -> bool:
    spec = task.slots[0].spec
    if nodes := task.resources.get("nodes"):
        os.environ[DEVICES_PER_NODE] = str(task.devices // int(nodes))
    if task.rule == "build_env":
        from benchgrid.launch.build_env import build_env

        write_atomically(output, build_env(spec.python, task.requirements))
    elif task.rule == "compute_reference":
        from benchgrid.launch.reference import compute_reference

        for note in output.parent.glob("*.json") if task.renew else []:
            note.unlink()
        compute_reference(task.root, spec, task.precisions, task.settings)
    elif task.rule == "recheck_cell":
        from benchgrid.analysis.stored import needs_recheck
        from benchgrid.launch.cell import measure_cell

        run = Run.open(task.root)
        slots = run.recheck_slots(spec) if task.stored and needs_recheck(run, spec, task.stored) else []
        if slots:
            say(f"Measuring {spec.cell.label} again: it looks worse than in the stored run.", file=sys.stdout)
        for slot in slots:
            measure_cell(slot, task.settings)
        write_json(output, {"records": [slot.relative(".json") for slot in slots]})
    else:
        return measure(task, output)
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
