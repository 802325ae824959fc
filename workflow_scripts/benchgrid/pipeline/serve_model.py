"""The job that puts a model's cells under load, and ships the best."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.core.serving import KEPT, Served, write_served
from benchgrid.launch import kept_code
from benchgrid.launch.hardware import NoDeviceError, claim, first_gpu
from benchgrid.launch.turns import Turns
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.ship import ship
from benchgrid.pipeline.task_files import DRAFT
from benchgrid.pipeline.time_model import granted_mb
from benchgrid.serving.kept_folder import NotServedError
from benchgrid.serving.live import LiveServer, on_this_host
from benchgrid.serving.load_test import LoadTest, note_failure, take_windows
from benchgrid.serving.served_model import ServedModel
from benchgrid.timing.room import fit_in, free_memory, need_of
from benchgrid.timing.timed_model import TimedModel, by_model


def groups_that_fit(model: TimedModel, wanted: list[Served], gpu: str | None) -> Iterator[list[Served]]:
    group: list[Served] = []
    for served in wanted:
        needs = [
            need_of(model.specs[each.cell], model.records[each.cell][0])
            for each in (*group, served)
            for _ in range(each.deployment.replicas)
        ]
        if group and not fit_in(needs, free_memory(gpu, granted_mb())):
            yield group
            group = []
        group.append(served)
    yield group


def serve_together(group: list[Served], job: Job, model: TimedModel, turns: Turns, unit: str | None) -> None:
    settings, tests = job.settings, []
    with ExitStack() as alive:
        for served in group:
            slot, record = model.slots[served.cell][0], model.records[served.cell][0]
            try:
                with turns.between_jobs():
                    server = alive.enter_context(
                        LiveServer(slot, record, served.deployment, settings, turns, unit)
                    )
                    server.wait_until_ready()
                tests.append(LoadTest(server, served, settings.limits.latency_ms, settings.load_budget))
            except NotServedError as error:
                note_failure(served, error)
        with turns.alone():
            take_windows(tests)


def measure(served_model: ServedModel, job: Job, turns: Turns, unit: str | None) -> None:
    model = served_model.model
    named = dict.fromkeys(
        (cell, on_this_host(each, model.specs[cell]))
        for cell, own in served_model.wanted.items()
        for each in own
    )
    wanted = [Served(cell, deployment) for cell, deployment in named]
    for number, group in enumerate(
        groups_that_fit(model, wanted, first_gpu(job.slots[0].spec.device_row, unit))
    ):
        for served in group:
            served.group = number
        serve_together(group, job, model, turns, unit)
    write_served(served_model.path, wanted)


def serve_model(job: Job) -> None:
    run, spec = Run.open(job.root, DRAFT), job.slots[0].spec
    model = TimedModel(by_model(job.slots)[0])
    served_model = ServedModel(model, {each.cell: each.deployments for each in run.plan.cells}, job.settings)
    try:
        with claim(spec.cell.device, spec.device_row) as unit, closing(Turns()) as turns:
            if served_model.wanted and (job.is_done or not served_model.is_measured):
                measure(served_model, job, turns, unit)
            ship(run, served_model, turns, unit)
    except (NoDeviceError, NotServedError) as error:
        raise UsageError(f"{spec.cell.model}: {error}.") from None
    kept_code.remove_oldest(KEPT, spared_days=1)
