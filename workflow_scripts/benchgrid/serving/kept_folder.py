"""Finds the folder that a cell's checked process wrote."""

from dataclasses import replace
from pathlib import Path

from benchgrid.core.record import Record, may_be_timed, outcome_of
from benchgrid.core.run import Slot
from benchgrid.core.serving import NO_FOLDER
from benchgrid.core.settings import Settings
from benchgrid.launch import kept_code
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.log import Log
from benchgrid.launch.turns import Turns


class NotServedError(Exception):
    pass


class TransientError(NotServedError):
    """The host may be to blame, so the next call tries again."""


def kept_folder(slot: Slot, record: Record, settings: Settings, turns: Turns, unit: str | None) -> Path:
    """If the user's cache has lost it, the cell is compiled and checked again, and its record stays."""
    if (folder := kept_code.serving_folder_for(record)).exists():
        folder.touch()  # so that it is not the next to be removed
        return folder
    if not any(note.startswith(NO_FOLDER) for note in record.notes):
        plain = slot._replace(spec=replace(slot.spec, extras=[]))
        cell = CellProcess(plain, settings, turns, unit, Log(slot.control_log, append=True))
        with cell.alive():
            anew = cell.check(shares_gpu=False)
            kept_code.keep_for_serving(cell.worker.scratch, record)
        if not may_be_timed(anew):
            raise NotServedError(f"made again for its folder, it ended as {': '.join(outcome_of(anew))}")
        record = record if folder.exists() else anew
    if not folder.exists():
        raise NotServedError(next((note for note in record.notes if note.startswith(NO_FOLDER)), NO_FOLDER))
    return folder
