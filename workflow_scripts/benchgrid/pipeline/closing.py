"""The end of a call: what its jobs could not do, and what the user is told."""

from pathlib import Path

from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.run import Run
from benchgrid.pipeline import stages
from benchgrid.report import terminal

STAGES = ("aggregate", "diff", "plot")


def fault_lines(folder: Path, refusals: list[str]) -> list[str]:
    """What jobs said that could not even leave a record."""
    logs = (path for path in folder.glob("*/*.log") if path.stat().st_size)
    said = [path.read_text(errors="replace").strip() for path in logs]
    said += [f"Slurm refused a job: {why} Correct the profile." for why in refusals]
    return [f"benchgrid: {text}" for text in dict.fromkeys(said)]


def final_verdict(run: Run, folder: Path, updating: Path | None, accept_lost: bool) -> stages.Verdict:
    """After a failed cell the stages have not run, and after a baseline's update they are out of date."""
    if not updating and all((folder / f"{stage}.done").exists() for stage in STAGES):
        return stages.Verdict.saved_in(folder)
    results, accepted = collect(run), []
    stages.aggregate(run, results)
    if updating:
        acceptance = stages.update_baseline(run, results, updating, accept_lost)
        accepted = ["", *terminal.acceptance_lines(acceptance, updating, "accept_lost=true")]
    diff = stages.judge_and_show(run, results, locate.to_read(run.plan.settings))
    verdict = stages.verdict_of(run, diff, "update_baseline" if updating else None)
    return verdict._replace(lines=[*accepted, *verdict.lines])
