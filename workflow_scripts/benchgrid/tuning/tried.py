"""What became of each cell that a search has tried, and which of that still holds in a later call."""

from dataclasses import dataclass, field

from benchgrid.core.cell import Cell
from benchgrid.core.record import Record
from benchgrid.core.serving import Deployment
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest


@dataclass
class Tried:
    cell: Cell
    identity: str
    """Of the record by which it was judged."""
    dropped: str = ""
    """Why. Empty for a finalist."""
    deployments: list[Deployment] = field(default_factory=list)
    """Of a finalist."""
    seconds: float = 0
    """That it took to check it and to start its servers."""
    shortfall: float | None = None
    """By how much it misses a limit on its answers, or as a share of it, that on memory."""
    has_lost: bool = False
    """It was dropped for being slower than the finalists."""
    is_settled: bool = True
    """False if it failed, or lost on a busy host. The next call then tries it again."""


def evidence_digest(spec: Spec, record: Record) -> str:
    """Of all by which a cell is judged."""
    return digest([spec.fingerprint, spec.tolerance, record.origin.ended])


def still_valid(earlier: list[Tried], identities: dict[Cell, str]) -> dict[Cell, Tried]:
    """A loss counts only while its model's finalists are still among the cells."""
    present = [each for each in earlier if identities.get(each.cell) == each.identity]
    reopened = {each.cell.model for each in earlier if each.deployments and each not in present}
    return {
        each.cell: each
        for each in present
        if each.is_settled and not (each.has_lost and each.cell.model in reopened)
    }
