"""Runs one task, a cell or a reference, and writes its result."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import tempfile
import traceback
import weakref
from dataclasses import replace
from pathlib import Path

from benchgrid.core.files import write_json
from benchgrid.core.record import Record
from benchgrid.core.worker_task import JOB, WorkerTask
from benchgrid.worker import reads
from benchgrid.worker.bytecode import keep_bytecode_for
from benchgrid.worker.channel import Channel
from benchgrid.worker.cores import confine_to
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.revision import enter_revision


def import_torch(task: WorkerTask, channel: Channel) -> None:
    if not task.spec.auto_env:
        confine_to(task.cores)  # with no variable to say, libraries size their pools from the mask
    os.environ["BENCHGRID_SCRATCH"] = str(task.scratch)
    channel.enter("importing")
    keep_bytecode_for("torch")
    with gc_paused():
        import torch

    reads.is_being_traced = getattr(torch.compiler, "is_dynamo_compiling", reads.never)


def preload_and_fork(task: WorkerTask, channel: Channel) -> WorkerTask:
    """For the task's next server. Returns the rest of this task, and in each forked worker that one's own."""
    from benchgrid.worker import fork_server, resident_pages
    from benchgrid.worker.internals.preloading import preload

    server, *later = task.fork_servers
    task = replace(task, fork_servers=later)
    with gc_paused():
        importlib.import_module(
            "benchgrid.worker." + ("checks.reference" if task.parts else "timed_measurement")
        )
        for name in server.preload:
            preload(name, channel.clock)
    if not resident_pages.can_be_restored():
        return task
    pages = resident_pages.of_this_process() if task.spec.measure == "time" and not task.parts else []
    if fork_server.is_safe() and (
        scratch := fork_server.start_server(Path(server.address), task.scratch, channel.descriptor)
    ):
        reads.READS.write_to(scratch)
        importlib.invalidate_caches()
        channel.scratch = scratch
        channel.enter("importing")
        task = WorkerTask.from_json(json.loads((scratch / JOB).read_bytes()))
        volunteer_for_the_oom_killer(task)
    resident_pages.restore(pages, written_too=not (task.is_timed or task.fork_servers))
    return task


def volunteer_for_the_oom_killer(task: WorkerTask) -> None:
    """The kernel should first end a timed process, which is soon started again, and never the sweep."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000" if task.is_timed else "500")


def run_task(task: WorkerTask, channel: Channel) -> Record:
    import torch

    spec = task.spec
    if spec.sets_threads:
        torch.set_num_threads(len(task.cores))  # MKL would cap the variables at the physical cores
    if spec.revision:
        enter_revision(spec.revision, spec.directory)
    if task.parts:
        from benchgrid.worker.checks.reference import compute_reference

        return compute_reference(spec, task.reference, task.parts, channel, task.fatal_changes)
    if task.explains:
        from benchgrid.worker.explain.server import serve_questions

        return serve_questions(task, channel)
    from benchgrid.worker.measure import Measurement
    from benchgrid.worker.timed_measurement import TimedMeasurement

    kind = TimedMeasurement if task.is_timed else Measurement
    if spec.ranks > 1:
        from benchgrid.worker.parallel.processes import measure_on_ranks

        return measure_on_ranks(task, channel, lambda own, line: kind(own, line).run())
    return kind(task, channel).run()


def remove_temporary_folders() -> None:
    """The interpreter's exit would, and we skip it. An import of torch.distributed makes one."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        with contextlib.suppress(Exception):
            owner = finalizer.peek()[0]
            if issubclass(type(owner), tempfile.TemporaryDirectory):
                owner.cleanup()


def serve(task: WorkerTask) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # at a time-out the launcher asks where we are
    volunteer_for_the_oom_killer(task)
    channel = Channel(task.scratch)
    if not channel.connected:
        # Started by hand: an exception is left to the debugger.
        import_torch(task, channel)
        print(json.dumps(run_task(task, channel).to_json(), indent=1))
        return
    reads.READS.write_to(task.scratch)
    try:
        if task.deployment:
            from benchgrid.worker.shipping.driver import serve_orders

            result = serve_orders(task.dumps, task.deployment, channel)
        else:
            reads.READS.watch()
            import_torch(task, channel)
            while task.fork_servers:
                task = preload_and_fork(task, channel)
            # Only now, since a fork server must not inherit the filter.
            reads.READS.note_loaded_code()
            reads.submit_to_the_file_watcher()
            if task.explains:
                reads.READS.stop()
            result = run_task(task, channel)
    except Exception as error:
        traceback.print_exc()
        result = describe_failure(error)
    reads.READS.note_loaded_code()
    write_json(task.scratch / "result.json", result.to_json())
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    remove_temporary_folders()
    os._exit(0)  # tearing torch down takes seconds, and a model's threads could block it
