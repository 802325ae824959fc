"""The command that runs one cell's worker by hand."""

import os
import re
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchgrid.core.errors import UsageError, suggest
from benchgrid.core.files import write_json
from benchgrid.core.run import PlannedCell, Run, Slot
from benchgrid.core.secrets import CARRIER, KNOWN, is_digest, stand_in_for
from benchgrid.core.spec import Spec
from benchgrid.core.variables import changes_a_cell
from benchgrid.core.worker_task import JOB
from benchgrid.grid import stored_secrets
from benchgrid.launch.cell_process import worker_task
from benchgrid.launch.environment import own_variables, secrets_of_arguments
from benchgrid.launch.process import WORKER


def names(planned: PlannedCell, text: str) -> bool:
    """By its label, its folder or log, or any of its fields in any order."""
    cell = planned.cell
    if f"{cell.folder}/" in f"{text}/":
        return True
    text = text.casefold()
    for field in sorted({*map(str, cell), f"b{cell.batch_size}"}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\s,/:]){re.escape(field.casefold())}(?![^\s,/:])", " ", text)
    return not text.strip(" ,/:")


def find_cell(run: Run, text: str) -> PlannedCell:
    found = [planned for planned in run.plan.cells if names(planned, text)]
    found = [planned for planned in found if planned.cell.label == text] or found
    if not found:
        labels = [planned.cell.label for planned in run.plan.cells]
        raise UsageError(f"{run.root} has no cell '{text}'. {suggest(text, labels)}")
    if len(found) > 1:
        listed = "".join(f"\n  {shlex.quote(planned.cell.label)}" for planned in found[:20])
        raise UsageError(f"'{text}' matches {len(found)} cells of {run.root}. Name one:{listed}")
    return found[0]


def spec_of(run: Run, text: str) -> Spec:
    planned = find_cell(run, text)
    if not planned.spec:
        raise UsageError(
            f"{planned.cell.label} was skipped: {planned.reason}. A rule yields to no_skip=true."
        )
    return planned.spec


def runnable(spec: Spec) -> Spec:
    """With our Python in place of one that is not here, as in a run from another host."""
    return spec if Path(spec.python).exists() else replace(spec, python=sys.executable)


def from_its_file(stand_in: str, run: Run) -> str:
    words = [sys.executable, stored_secrets.__file__, stand_in, *run.plan.settings.secrets_from]
    return f'"$({shlex.join(words)})"'


def assignment(name: str, value: str, run: Run) -> str:
    """The shell that runs the command looks a secret up: in its own variables, or in the user's files."""
    if not (is_digest(value) and name.isidentifier()):
        return shlex.quote(f"{name}={value}")
    if name in os.environ and stand_in_for(os.environ[name]) == value:
        return f'{name}="${name}"'
    if value in KNOWN and run.plan.settings.secrets_from:
        return f"{name}={from_its_file(value, run)}"
    return f'{name}="${{{name}:?is a secret: export it first}}"'


def repro_script(run: Run, text: str) -> str:
    stored_secrets.recall_secrets(run.plan.settings.secrets_from)
    spec = runnable(spec_of(run, text))
    scratch = Path(tempfile.mkdtemp(prefix="benchgrid-repro-"))
    task = replace(
        worker_task(Slot(run.root, spec, 1), scratch), dumps=scratch, is_timed=spec.measure == "time"
    )
    write_json(scratch / JOB, task.to_json())
    list_units = spec.device_row.units
    units = (",".join(list_units()) or None) if list_units else None
    variables = own_variables(spec, scratch, units, is_timed=task.is_timed)
    caches = shlex.join(str(scratch / name) for name in ("inductor", "hlo", "xla", "artifacts"))
    words = [f"-u {name}" for name in sorted(filter(changes_a_cell, os.environ))]
    words += [assignment(name, value, run) for name, value in variables.items()]
    for stand_in in filter(KNOWN.__contains__, secrets_of_arguments(spec)):
        carrier, name = CARRIER + stand_in.partition(":")[2], KNOWN[stand_in].name
        words.append(f"{carrier}={shlex.quote(name)}={from_its_file(stand_in, run)}")
    words.append(shlex.join([spec.python, str(WORKER), str(scratch / JOB)]))
    return "\n".join(
        [
            f"# {spec.cell.label}. It prints its record, and leaves the run as it is.",
            "# For a debugger, add -m pdb after python, or gdb --args before it.",
            f"rm -rf {caches}",
            " \\\n  ".join(["env", *words]),
        ]
    )
