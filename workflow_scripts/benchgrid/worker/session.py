"""Runs one job, a cell or a reference, and writes its result."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import signal
import sys
import tempfile
import traceback
import weakref
from pathlib import Path
from typing import Any

from benchgrid.core.files import write_json
from benchgrid.core.record import Record
from benchgrid.core.spec import Spec
from benchgrid.worker.bytecode import keep_bytecode_for
from benchgrid.worker.channel import Channel
from benchgrid.worker.cores import confine_to
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.gc_pause import gc_paused


def run_job(job: dict[str, Any], channel: Channel) -> Record:
    spec = Spec.from_json(job["spec"])
    if not spec.auto_env:
        confine_to(job["cores"])  # with no variable to say, libraries size their pools from the mask
    os.environ["BENCHGRID_SCRATCH"] = job["scratch"]
    channel.enter("importing")
    keep_bytecode_for("torch")
    with gc_paused():
        import torch

    if spec.sets_threads:
        torch.set_num_threads(len(job["cores"]))  # MKL would cap the variables at the physical cores
    if "parts" in job:
        from benchgrid.worker.checks.reference import compute_reference

        return compute_reference(spec, Path(job["reference"]), job["parts"], channel)
    from benchgrid.worker.measure import Measurement

    return Measurement(spec, job, channel).run()


def remove_temporary_folders() -> None:
    """The interpreter's exit would, and we skip it. An import of torch.distributed makes one."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        with contextlib.suppress(Exception):
            owner = finalizer.peek()[0]
            if issubclass(type(owner), tempfile.TemporaryDirectory):
                owner.cleanup()


def serve(job: dict[str, Any]) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # at a time-out the launcher asks where we are
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # the kernel should end us, not the sweep
    channel = Channel(Path(job["scratch"]))
    if not channel.connected:
        # Started by hand: an exception is left to the debugger.
        print(json.dumps(run_job(job, channel), indent=1))
        return
    try:
        result = run_job(job, channel)
    except Exception as error:
        traceback.print_exc()
        result = describe_failure(error)
    write_json(Path(job["scratch"]) / "result.json", result)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    remove_temporary_folders()
    os._exit(0)  # tearing torch down takes seconds, and a model's threads could block it
