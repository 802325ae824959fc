"""Commands that follow from a run, built from the one that was typed."""

import os

from benchgrid.analysis.deploy import Advice
from benchgrid.core.cell import Cell
from benchgrid.core.redaction import shell_command
from benchgrid.core.revision import PREFIX, is_revision
from benchgrid.core.run import Plan
from benchgrid.grid.config import typed_entries

# These belong to the whole sweep, not to one of its cells.
SWEEP_KEYS = (
    *("compare", "envs", "baseline", "results", "run", "shard", "exclude", "replicates", "gate"),
    *("history", "label", "fresh"),
)

AXES = ("backend", "precision", "variant", "env")


def typed_values(words: list[str], flag: str) -> list[str]:
    values, inside = [], False
    for word in words:
        if word.startswith("-"):
            inside = word.startswith(flag)
        elif inside:
            values.append(word)
    return values


def selecting(plan: Plan, cell: Cell) -> dict[str, str]:
    """The typed settings, narrowed to one cell but for its env."""
    settings = {key: value for key, value in typed_entries(plan.command).items() if key not in SWEEP_KEYS}
    chosen = {
        "models": cell.model,
        "modes": cell.mode,
        "backends": cell.backend,
        "precisions": cell.precision,
    }
    return settings | chosen | {"variants": cell.variant, "batch_sizes": str(cell.batch_size)}


def launcher(plan: Plan) -> list[str]:
    return plan.command[:1] if plan.command and plan.command[0].endswith("run") else []


def config_words(plan: Plan, settings: dict[str, str]) -> list[str]:
    """The config files that were typed, and these settings over them."""
    files = typed_values(plan.command, "--configfile")
    entries = [f"{key}={value}" for key, value in settings.items()]
    return [*(["--configfile", *files] if files else []), "--config", *entries]


def compare_command(plan: Plan, advice: Advice) -> str:
    """What would settle a lead that is within the noise."""
    if advice.served or not (advice.within_noise and advice.best and advice.runner_up and plan.command):
        return ""
    best, other = advice.best.cell, advice.runner_up.cell
    settings = selecting(plan, best) | {"envs": best.env, "run": "compare", "baseline": "none"}
    axes = [axis for axis in AXES if getattr(best, axis) != getattr(other, axis)]
    for axis in axes:
        settings[f"{axis}s"] = f"{getattr(other, axis)},{getattr(best, axis)}"
    if axes:
        settings["compare"] = settings.pop(f"{axes[0]}s")
    # Turns compare along one axis. Across more, or across batch sizes, replicates must decide.
    if len(axes) != 1 or best.batch_size != other.batch_size:
        sizes = dict.fromkeys(map(str, (other.batch_size, best.batch_size)))
        settings |= {"batch_sizes": ",".join(sizes), "replicates": "5"}
    profiles = typed_values(plan.command, "--profile")
    words = [*launcher(plan), "benchgrid", "run", *(["--profile", profiles[0]] if profiles else [])]
    return shell_command([*words, *config_words(plan, settings)])


def check_command(plan: Plan, cell: Cell, good: str, metric: str) -> str:
    """For git bisect run, in the checkout that the cell's env is built from."""
    # It is typed in another folder.
    folder = plan.settings.directory
    words = [os.path.normpath(os.path.join(folder, each)) for each in launcher(plan)]
    words += ["benchgrid", "check", "--directory", folder, "--good", good, "--env", cell.env]
    if metric != "step_ms":
        words += ["--metric", metric]
    return shell_command([*words, *config_words(plan, selecting(plan, cell))])


def bisect_command(plan: Plan, cell: Cell, good: str, metric: str) -> str:
    """From a good revision to the cell's. The working tree comes after the last commit."""
    last = [cell.env] if is_revision(cell.env) else [f"{PREFIX}HEAD", cell.env]
    words = [*launcher(plan), "benchgrid", "bisect", good, *last, "--metric", metric]
    return shell_command([*words, *config_words(plan, selecting(plan, cell))])
