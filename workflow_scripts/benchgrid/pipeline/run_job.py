"""What a rule runs: `run_job.py RULE FLAG` for the task beside that flag, or `RULE RUN` for a later stage.

A job ends well once it has left an outcome, even that of a cell that failed. Each imports only what it needs.
"""

import gc
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until there is something to clean up
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.core.checksums import refuse_edited
from benchgrid.core.errors import USERS_ERRORS, UsageError, describe
from benchgrid.core.files import write_atomically
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.output import say
from benchgrid.core.ranks import DEVICES_PER_NODE
from benchgrid.core.run import Run
from benchgrid.core.typed_json import parsed
from benchgrid.launch import parent
from benchgrid.launch.outcome import clear_outcome
from benchgrid.launch.scratch import remove_abandoned_folders
from benchgrid.pipeline.jobs import RULES, Job
from benchgrid.pipeline.run_folder import remove_verdicts, store_plan
from benchgrid.pipeline.task_files import DRAFT
from benchgrid.pipeline.verdict import pass_gate


def build(job: Job) -> None:
    from benchgrid.launch.build_env import build_env

    try:
        packages, problem = build_env(job.slots[0].spec.python, job.requirements), ""
    except UsageError as error:  # only its own cells are lost, and the others are still timed
        packages, problem = "", str(error)
        say(f"benchgrid: {error}", file=sys.stdout)
    write_atomically(job.root / f"envs/{job.stem}.log", problem)
    write_atomically(job.root / f"envs/{job.stem}.txt", packages)


def measure(job: Job) -> bool:
    from benchgrid.cluster.notes import may_pass_next_time
    from benchgrid.launch.cell import measure_cell

    for slot in job.slots:
        if slot.spec.extras:
            refuse_edited(slot.dumps)
        clear_outcome(slot)
    records = [measure_cell(slot, job.settings) for slot in job.slots]
    # On a cluster another node, or more memory, may do.
    return not (job.resources and any(not each.finished and may_pass_next_time(each) for each in records))


def recheck(job: Job) -> None:
    from benchgrid.analysis.stored import StoredCosts, needs_recompiling
    from benchgrid.launch.cell import measure_cell

    run, spec = Run.open(job.root, DRAFT), job.slots[0].spec
    if needs_recompiling(run, spec, parsed(StoredCosts, job.stored[spec.fingerprint])):
        say(f"Compiling {spec.cell.label} again: it looks slower than in the stored run.", file=sys.stdout)
        for slot in run.recheck_slots(spec):
            measure_cell(slot, job.settings)


def run_job(job: Job) -> bool:
    """Returns whether it ends well."""
    if nodes := job.resources.get("nodes"):
        os.environ[DEVICES_PER_NODE] = str(job.devices // int(nodes))
    remove_verdicts(job.root)
    if job.rule == "measure_cell":
        return measure(job)
    if job.rule == "compute_reference":
        from benchgrid.launch.reference import compute_reference

        spec = job.slots[0].spec
        for note in (job.root / spec.reference).glob("*.json") if job.is_stale or job.is_done else []:
            note.unlink()
        compute_reference(job.root, spec, job.precisions, job.settings)
    elif job.rule == "time_model":
        from benchgrid.pipeline.time_model import time_model

        time_model(job)
    elif job.rule == "serve_model":
        from benchgrid.pipeline.serve_model import serve_model

        serve_model(job)
    elif job.rule == "keep_earlier":
        from benchgrid.analysis.history import keep_earlier

        keep_earlier(Run.open(job.root, DRAFT))
    elif job.rule == "build_env":
        build(job)
    else:
        recheck(job)
    return True


def main(rule: str, path: str, *options: str) -> bool:
    """A stage's options are as NAME=NUMBER."""
    if rule in RULES:
        remove_abandoned_folders()  # on whichever host the job runs
        return run_job(Job.read(Path(path).with_suffix(".json")))
    # These two are run by every sweep, and need none of the other stages' imports.
    if rule == "pass_gate":
        return pass_gate(Path(path))
    if rule == "store_plan":
        remove_verdicts(Path(path))
        store_plan(Run.open(Path(path), DRAFT))
        return True
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # no stage multiplies matrices, and idle threads would spin
    from benchgrid.pipeline.stages import run_stage

    given = {name: int(number) for name, _, number in (each.partition("=") for each in options)}
    return run_stage(rule, Path(path), bool(given.get("accept_lost")), given.get("cores", 1))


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
    finally:
        gc.freeze()  # or Python would search all objects for cycles before it ends
