"""Results as a baseline: for accepting them, and for judging one run by another."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from benchgrid.analysis.history import read_point
from benchgrid.analysis.result import Result
from benchgrid.analysis.results import collect
from benchgrid.analysis.stored import StoredRun
from benchgrid.baselines.csvfile import read_baseline
from benchgrid.baselines.locate import Location
from benchgrid.baselines.pytorch_csv import PytorchBaseline, read_pytorch_baseline
from benchgrid.baselines.table import ENV, Baseline, Key, Values, folded, keys_for
from benchgrid.baselines.update import Change, accept
from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.metrics import DEFAULT_GATE, GATEABLE
from benchgrid.core.run import Plan, Run

# More often the machine's doing than the model's.
LOST = ("timeout", "missing")


@dataclass
class Acceptance:
    changes: list[Change]
    declined: list[Result]


def is_lost(result: Result) -> bool:
    return result.row.status in LOST or bool(result.record.lost) or result.record.found_the_disk_full


def is_declined(result: Result, lost_too: bool) -> bool:
    return result.record.found_the_disk_full if lost_too else is_lost(result)


def observed(result: Result, metrics: Iterable[str]) -> Values:
    return {name: result.row[name] for name in metrics if result.row[name] is not None}


def remembered_siblings(baseline: Baseline, cell: Cell, envs: set[str]) -> list[Cell]:
    """The envs and sizes at which this cell was accepted before. A run in new envs stands in for the old."""
    scopes = baseline.context.get(folded(keys_for(cell)[0][:ENV]), {}).get("scopes", [])
    stands_in = not envs & {env for env, _ in scopes}
    return [cell._replace(env=cell.env if stands_in else env, batch_size=size) for env, size in scopes]


def accept_results(
    baseline: Baseline, results: list[Result], gate: Iterable[str], lost_too: bool
) -> Acceptance:
    # A column that the file already has is kept true, whatever this run gates.
    wanted = {*DEFAULT_GATE, *gate, *(name for row in baseline.rows.values() for name in row.values)}
    metrics = [name for name in GATEABLE if name in wanted]
    accepted, declined = [], []
    for result in results:
        expected = baseline.expects(result.cell)
        is_flaky = result.planned.flaky or baseline.flaky(result.cell)
        if not result.planned.spec or (is_flaky and expected):
            continue
        if not is_declined(result, lost_too):
            accepted.append(result)
        elif result.row.status != (expected or {}).get("status"):
            declined.append(result)
    taken = {result.cell: observed(result, metrics) for result in accepted}
    # A row for all sizes or envs also speaks of cells that gave no result now, and must go on doing so.
    envs = {result.cell.env for result in results}
    siblings = {cell: remembered_siblings(baseline, cell, envs) for cell in taken}
    covered = [*(result.cell for result in results if result.planned.spec), *chain(*siblings.values())]
    kept = {cell: values for cell in covered if cell not in taken and (values := baseline.expects(cell))}
    changes = accept(baseline, {**kept, **taken})
    scopes: dict[Key, set[tuple[str, int]]] = defaultdict(set)
    for result in reversed(accepted):
        key = folded(keys_for(result.cell)[0][:ENV])
        scopes[key] |= {(cell.env, cell.batch_size) for cell in (result.cell, *siblings[result.cell])}
        baseline.context[key] = {**result.context, "scopes": sorted(scopes[key])}
    return Acceptance(changes, declined)


class Expectations(NamedTuple):
    location: Location
    baseline: Baseline
    run: StoredRun | None = None


def load_expectations(location: Location, follows_history: bool) -> Expectations:
    if not location.path.is_dir():
        return Expectations(location, read_pytorch_baseline(location.path) or read_baseline(location.path))
    baseline = Baseline()
    results = [
        result
        for result in collect(Run.open(location.path), condensed=True)
        if result.row.status != "missing"
    ]
    if follows_history and (point := read_point(location.path)) and not point.is_good:
        # Nobody has accepted its failures, and to mend one is no reason to fail.
        results, location = [result for result in results if result.sound], location._replace(shipped=True)
    accept_results(baseline, results, GATEABLE, lost_too=True)
    return Expectations(location, baseline, StoredRun(results))


def checked_expectations(location: Location | None, plan: Plan) -> Expectations | None:
    """A baseline that judges no cell would pass any run."""
    if not location:
        return None
    expectations = load_expectations(location, plan.settings.follows_history)
    baseline = expectations.baseline
    if isinstance(baseline, PytorchBaseline) and not any(baseline.covers(p.cell) for p in plan.grid):
        scope = " ".join(baseline.scope.values())
        fix = "Name the file for this run's backend and mode."
        raise UsageError(f"baseline: by its name {location.path} is about {scope}, and no cell is. {fix}")
    return expectations
