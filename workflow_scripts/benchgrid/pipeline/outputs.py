"""The files that a run's stages write, and the check that none would take the place of a user's own."""

import os
from collections.abc import Iterable
from pathlib import Path

from benchgrid.analysis.serving import TABLES
from benchgrid.core.checksums import not_ours
from benchgrid.core.errors import UsageError
from benchgrid.core.run import Plan, Run
from benchgrid.core.text import digest, slug
from benchgrid.pipeline.jobs import FOLDER
from benchgrid.pipeline.verdict import VERDICT
from benchgrid.report.ownership import PLOT_FILES, is_in_a_run, refuse_the_users
from benchgrid.report.trend_files import TREND_FILES, TREND_PLOT_FILES, history_of

# What one stage hands to the next.
AGGREGATE, JUDGED = f"{FOLDER}/aggregate.jsonl", f"{FOLDER}/judged.json"
# Which records and rounds the aggregate was made from.
AGGREGATED = f"{FOLDER}/aggregated.txt"
STAGE_FILES = (AGGREGATE, JUDGED)
# A job of each writes logs/RULE.log.
LOCAL_RULES = ["plan", "report", "update_baseline", "store_plan", "aggregate_records", "diff_baseline"]
LOCAL_RULES += ["plot_results", "write_page", "pass_gate"]


def tables_of(plan: Plan) -> list[str]:
    trains = any(planned.cell.mode == "train" for planned in plan.grid)
    serves = any(planned.deployments for planned in plan.grid)
    return ["results.csv", "summary.csv", *(["losses.csv"] if trains else []), *(TABLES if serves else [])]


def diff_files_of(plan: Plan) -> list[str]:
    return ["diff.csv", "diff.md", "junit.xml", *(["compare.csv"] if plan.settings.compare else [])]


def derived_files_of(plan: Plan) -> list[str]:
    """But for the plots, which depend on the figures."""
    return [*tables_of(plan), *diff_files_of(plan), "report.html", "deploy.csv"]


def state_of_records(root: Path) -> str:
    paths = sorted([*root.glob("cells/*/*/*.json"), *root.glob("rounds/*/*.json")])
    states = ((path.name, path.stat()) for path in paths if path.is_file())
    return digest([(name, state.st_size, state.st_mtime_ns) for name, state in states])


def refuse_own_baseline(run: Run) -> None:
    """It would be rewritten before the diff reads it, and so agree with whatever the run found."""
    baseline = Path(run.plan.settings.baseline or "").expanduser()
    own = [run.root, *(run.root / name for name in ("plan.csv", "losses.csv", *derived_files_of(run.plan)))]
    if run.plan.settings.baseline and any(is_same_file(baseline, path) for path in own):
        raise UsageError(
            f"baseline: {baseline} is this run's own, and a run cannot be its own baseline. "
            "Name a copy that you keep elsewhere, or rename this run: run=NAME."
        )


def is_same_file(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve() or (one.exists() and other.exists() and one.samefile(other))


def refuse_the_users_files(run: Run, fix: str, also: Iterable[str] = ()) -> None:
    """Before a command writes the run, or its history."""
    names = ["plan.json", "plan.csv", *derived_files_of(run.plan), *also]
    refuse_the_users(run.root, [*names, *(PLOT_FILES if run.plan.settings.plots else [])], fix)
    if history := history_of(run):
        refuse_the_users(run.root, TREND_PLOT_FILES, fix)
        refuse_the_users(history, TREND_FILES, "name another folder as the history")


def refuse_the_users_files_in_a_sweep(run: Run) -> None:
    """Snakemake also removes each job's log and outputs before it starts, and these show no sign of ours."""
    fix = "choose another folder with results= and run="
    refuse_the_users_files(run, fix, [VERDICT, "passed.txt"])
    envs = {run.root / f"envs/{slug(planned.cell.env)}.txt" for planned in run.plan.cells}
    taken = [path for path in envs if path.exists() and not path.with_suffix(".log").exists()]
    if not is_in_a_run(run.root):
        names = [*(f"logs/{rule}.log" for rule in LOCAL_RULES), FOLDER]
        names += [f"envs/{path.stem}.log" for path in envs]
        taken += [run.root / name for name in names if os.path.lexists(run.root / name)]
    if (plots := run.root / "plots").exists() and not plots.is_dir():
        taken.append(plots)
    if taken:
        raise not_ours(taken[0], f"Move it away, or {fix}")
