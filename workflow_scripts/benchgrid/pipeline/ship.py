"""Keeps the folder of a model's advised deployment in the run, and no other."""

import json
import shutil
from contextlib import suppress

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.results import Models
from benchgrid.analysis.serving import rate_of
from benchgrid.core.checksums import listed_in, rewriting
from benchgrid.core.run import Run
from benchgrid.core.serving import FOLDER, Served, shipped_folder, write_settings
from benchgrid.core.text import digest
from benchgrid.launch.turns import Turns
from benchgrid.serving.kept_folder import kept_folder
from benchgrid.serving.served_model import ServedModel


def advised(run: Run, served_model: ServedModel) -> Served | None:
    models = Models(run)
    cells = next(each for each in models.cells if any(one.cell in served_model.model.slots for one in each))
    (advice,) = advise(models.results_of(cells), [], run.plan.settings.limits)
    return advice.served


def is_shipped(run: Run, served_model: ServedModel) -> bool:
    folder = shipped_folder(run.root, next(iter(served_model.model.slots)).model)
    if not (best := advised(run, served_model)):
        return not listed_in(folder)
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_whole = all((folder / name).exists() for name in listed_in(folder))
        return is_whole and json.loads((folder / "settings.json").read_bytes())["measured"]["id"] == id_of(
            best
        )
    return False


def id_of(served: Served) -> str:
    return digest([served.cell, served.deployment, served.by_window])


def ship(run: Run, served_model: ServedModel, turns: Turns, unit: str | None) -> None:
    if is_shipped(run, served_model):
        return
    model, settings, best = served_model.model, run.plan.settings, advised(run, served_model)
    folder = shipped_folder(run.root, next(iter(model.slots)).model)
    kept = best and kept_folder(model.slots[best.cell][0], model.records[best.cell][0], settings, turns, unit)
    with rewriting(folder):
        if best and kept:
            shutil.copytree(kept / FOLDER, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
            rate = rate_of(best)
            measured = {
                "requests_per_s": rate and [round(each or 0, 2) for each in rate],
                "latency_ms": settings.limits.latency_ms,
                "id": id_of(best),
            }
            own = json.loads((folder / "settings.json").read_bytes())
            write_settings(folder, {**own, **best.deployment._asdict(), "measured": measured})
