"""Makes a baseline expect what was observed, with as few rows as will do."""

from collections import Counter, defaultdict
from typing import NamedTuple

from benchgrid.baselines.table import ENV, VARIANT, Baseline, BaselineRow, Key, Values, folded, keys_for
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.record import FINISHED

# Positions in keys_for(cell), from the row for all envs and batch sizes to the cell's own.
WIDEST_FIRST = (3, 1, 2, 0)


class Change(NamedTuple):
    cell: Cell
    before: Values | None
    after: Values


def holds(expected: Values | None, observed: Values) -> bool:
    return expected is not None and all(expected.get(name) == value for name, value in observed.items())


def put(baseline: Baseline, key: Key, observed: Values) -> None:
    row = baseline.rows.setdefault(folded(key), BaselineRow(key, {}))
    # What this run did not measure is kept, unless the cell no longer gets that far.
    row.values = {**row.values, **observed} if observed.get("status", "ok") in FINISHED else dict(observed)


def settle(baseline: Baseline, cells: dict[Cell, Values]) -> None:
    """For cells that differ only in env and batch size."""

    def wrong() -> list[Cell]:
        return [cell for cell, observed in cells.items() if not holds(baseline.expects(cell), observed)]

    touched = {folded(key) for cell in wrong() for key in keys_for(cell)[:4]}
    for position in WIDEST_FIRST:
        for key in dict.fromkeys(keys_for(cell)[position] for cell in wrong()):
            # A row is rewritten only for the cells that no narrower row speaks of.
            governed = [
                cell
                for cell in cells
                if keys_for(cell)[position] == key
                and not any(folded(narrower) in baseline.rows for narrower in keys_for(cell)[:position])
            ]
            outcomes = Counter(tuple(cells[cell].items()) for cell in governed)
            unchallenged = set(governed) <= set(wrong())
            if governed and unchallenged and (len(outcomes) == 1 or position == WIDEST_FIRST[0]):
                put(baseline, key, dict(outcomes.most_common(1)[0][0]))
    for key in sorted(touched & set(baseline.rows), reverse=True):
        drop_if_inherited(baseline, key)


def drop_if_inherited(baseline: Baseline, key: Key) -> None:
    row = baseline.rows[key]
    if row.flaky or row.notes or row.comments:
        return
    # Every env and size that any row names, and one that none does, must read the same without it.
    envs, sizes = ({other[index] for other in baseline.rows} | {"?"} for index in (ENV, ENV + 1))
    probes = [Cell._make((*key[:ENV], env, size)) for env in envs - {""} for size in sizes - {""}]
    before = [baseline.expects(probe) for probe in probes]
    del baseline.rows[key]
    if before != [baseline.expects(probe) for probe in probes]:
        baseline.rows[key] = row


def accept(baseline: Baseline, observed: dict[Cell, Values]) -> list[Change]:
    """Rows that speak of no observed cell stay as they are."""
    before = {cell: baseline.expects(cell) for cell in observed}
    # Rows inherit only within a family, which is all of a cell's key before the variant.
    families: dict[Key, Baseline] = defaultdict(Baseline)
    for key, row in baseline.rows.items():
        families[key[:VARIANT]].rows[key] = row
    groups: dict[Key, dict[Cell, Values]] = defaultdict(dict)
    for cell in sorted(observed, key=lambda cell: (cell.variant != BASE_VARIANT, bool(cell.named_threads))):
        groups[folded(keys_for(cell)[0][:ENV])][cell] = observed[cell]
    for key, cells in groups.items():
        settle(families[key[:VARIANT]], cells)
    baseline.rows = {key: row for family in families.values() for key, row in family.rows.items()}
    return [Change(cell, before[cell], now) for cell, now in observed.items() if not holds(before[cell], now)]
