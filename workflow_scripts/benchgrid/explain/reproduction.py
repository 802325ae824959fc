"""Shrinks a failing case, writes it as a script, and runs that before offering it."""

import re
import subprocess
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from benchgrid.core.files import write_atomically
from benchgrid.core.findings import ERROR, NORMAL, REAL, TIMEOUT, UNIFORM, WRONG, Case, Outcome
from benchgrid.explain.outcomes import EXCEPTION, PATIENCE, Outcomes
from benchgrid.explain.side import BudgetSpentError
from benchgrid.launch.cleanup import run_on_exit
from benchgrid.launch.environment import whole_environment

MOST_LINES = 60
MOST_SIZES_TRIED = 5


class NoReproductionError(Exception):
    pass


def simpler_cases(trials: Outcomes, case: Case) -> list[Case]:
    """That fail in the same way, the simplest first. The last has the model's own values."""
    symptom = trials.outcome(case)
    sizes = trials.side.ask_about_operators("sizes", **asdict(case))["sizes"]
    for made_up in (replace(case, values=values) for values in (NORMAL, UNIFORM)):
        # Statistics need many elements.
        if not case.random and trials.fails_like(smallest := replace(made_up, shrunk=sizes), symptom):
            return [smallest, made_up, case]
        if trials.fails_like(small := made_up, symptom):
            for size in [] if case.random else sizes[:MOST_SIZES_TRIED]:
                smaller = replace(small, shrunk=[*small.shrunk, size])
                small = smaller if trials.fails_like(smaller, symptom) else small
            return [small, case] if small == made_up else [small, made_up, case]
    return [case]


def shows_the_fault(trials: Outcomes, script: Path, outcome: Outcome) -> bool:
    """Eager's half must run, and the backend's fail as it did in the trial."""
    side, limit_s = trials.side, trials.side.budget.left_s()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [side.spec.python, script.name],
            cwd=script.parent,
            env=whole_environment(side.spec, side.spec.variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with run_on_exit(f"kill -9 -{process.pid}"):
            try:
                status = process.wait(limit_s)
            except subprocess.TimeoutExpired:
                raise BudgetSpentError from None
        output.seek(0)
        printed = output.read().decode(errors="replace")
    signs = {WRONG: ["wrong by"], ERROR: EXCEPTION.findall(outcome.reason)[:1], TIMEOUT: ["TimeoutExpired"]}
    return status == 1 and all(sign in printed for sign in ["eager:", *signs.get(outcome.kind, [])])


def write_reproduction(trials: Outcomes, case: Case, title: str, script: Path) -> None:
    """The real inputs are saved beside it if no others show the fault."""
    side, symptom = trials.side, trials.outcome(case)
    problem = "as a script of its own, the same operators do not fail"
    for each in simpler_cases(trials, case):
        if not trials.fails_like(each, symptom):
            continue
        outcome = trials.outcome(each)
        text = side.ask_about_operators(
            "script",
            case=asdict(each),
            outcome=asdict(outcome),
            title=re.sub(r"\s+", " ", title),
            limit_s=PATIENCE * trials.limit_s,
            path=str(script.absolute()),
        )["text"]
        if len(text.splitlines()) > MOST_LINES:
            problem = f"it would take over {MOST_LINES} lines"
            break
        if side.spec.device_row.is_tpu:
            side.stop()  # a TPU serves one process
        write_atomically(script, text)
        trials.progress(f"running {script.name}" + (", on the real values" if each.values == REAL else ""))
        if shows_the_fault(trials, script, outcome):
            return
    for suffix in (".py", ".pt"):
        script.with_suffix(suffix).unlink(missing_ok=True)
    raise NoReproductionError(problem)
