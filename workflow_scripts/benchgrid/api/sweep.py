"""The process of one call: reads a config on its stdin, and runs the rules' jobs one after the other.

The caller's process then keeps its variables, signals and imports as they were.
"""

import json
import signal
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.api.call import REFUSAL
from benchgrid.baselines import locate
from benchgrid.cluster.profile import Site
from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.files import write_atomically
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.output import say
from benchgrid.launch import parent
from benchgrid.pipeline import stages
from benchgrid.pipeline.call import Call
from benchgrid.pipeline.invocation import DirectInvocation
from benchgrid.pipeline.job_progress import JobProgress
from benchgrid.pipeline.run_folder import store_plan
from benchgrid.pipeline.run_job import run_job
from benchgrid.pipeline.verdict import mark_as_passed


def sweep(config: dict[str, Any]) -> None:
    call = Call(DirectInvocation(), Site({}), config)
    store_plan(run := call.run)
    progress = JobProgress(call, call.wanted.to_run)
    for job in call.wanted.to_run:
        progress.begin(job)
        run_job(job)
        write_atomically(job.root / job.flag, "")
        progress.end(job)
    stages.verdict_of(run, stages.report(run, locate.to_read(run.plan.settings))).save(run)
    mark_as_passed(run.root)


if __name__ == "__main__":
    collect_rarely()
    parent.ends_with_parent = True
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # leave through the clean-up, as for Ctrl-C
    try:
        sweep(json.load(sys.stdin))
    except (KeyboardInterrupt, parent.ParentGoneError):
        sys.exit(130)
    except USERS_ERRORS as error:
        say(f"{REFUSAL}{json.dumps(describe(error))}")
        sys.exit(2)
