"""Keeps the folder of a model's advised deployment in the run, and no other."""

import json
import shutil
from contextlib import suppress

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.results import Models
from benchgrid.analysis.serving import rate_of
from benchgrid.core.checksums import listed_in, not_ours, rewriting, times_in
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
        return True  # an earlier folder stays, since there is none to take its place
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_whole = all((folder / name).exists() for name in listed_in(folder))
        return is_whole and json.loads((folder / "settings.json").read_bytes())["measured"]["id"] == id_of(
            best
        )
    return False


def id_of(served: Served) -> str:
    return digest([served.cell, served.deployment, served.by_window])


def ship(run: Run, served_model: ServedModel, turns: Turns, unit: str | None) -> None:
    if is_shipped(run, served_model) or not (best := advised(run, served_model)):
        return
    model, settings = served_model.model, run.plan.settings
    folder = shipped_folder(run.root, best.cell.model)
    kept = kept_folder(model.slots[best.cell][0], model.records[best.cell][0], settings, turns, unit) / FOLDER
    for name in times_in(kept).keys() - listed_in(folder).keys():
        if (folder / name).exists():
            raise not_ours(folder / name)
    with rewriting(folder):
        shutil.copytree(kept, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        measured = {
            "requests_per_s": [round(each or 0, 2) for each in rate_of(best) or ()],
            "latency_ms": settings.limits.latency_ms,
            "id": id_of(best),
        }
        own = json.loads((folder / "settings.json").read_bytes())
        write_settings(folder, {**own, **best.deployment._asdict(), "measured": measured})
