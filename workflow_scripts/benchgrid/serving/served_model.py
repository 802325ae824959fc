"""The cells of one model that are to be served, and their stored figures."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from benchgrid.core.cell import Cell
from benchgrid.core.serving import Deployment, Served, read_served, serving_path
from benchgrid.core.settings import Settings
from benchgrid.timing.timed_model import TimedModel


class ServedModel:
    def __init__(
        self, model: TimedModel, wanted: Mapping[Cell, list[Deployment]], settings: Settings
    ) -> None:
        self.model, self.settings = model, settings
        self.wanted = {
            cell: wanted[cell]
            for cell in model.sound
            if wanted.get(cell)
            and all(r.accuracy and r.accuracy.verdict == "pass" for r in model.records[cell])
        }
        """Only one whose answers are right is served."""

    @cached_property
    def path(self) -> Path:
        cells = [(cell, self.model.records[cell][0], own) for cell, own in self.wanted.items()]
        root = next(iter(self.model.slots.values()))[0].root
        return serving_path(root, cells, self.settings.limits.latency_ms, self.settings.load_budget)

    @property
    def is_measured(self) -> bool:
        return (stored := self.stored()) is not None and not any(each.is_retried for each in stored)

    def stored(self) -> list[Served] | None:
        """None if they are still to be measured."""
        return read_served(self.path) if self.wanted else []
