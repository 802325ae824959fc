"""One call of `benchgrid tune`. Snakemake checks its cells, and in the end measures the finalists anew."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from benchgrid.core.cell import Cell
from benchgrid.core.devices import usable_cores
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say
from benchgrid.core.serving import shipped_folder, why_not_shipped
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest
from benchgrid.grid.axes import device_named
from benchgrid.grid.config import COMMAND_LINE, Config, load_config
from benchgrid.grid.plan import make_plan
from benchgrid.grid.yamlfile import load_mapping
from benchgrid.launch.locks import locked_beside
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.outputs import refuse_the_users_files_in_a_sweep
from benchgrid.report.serving import earlier_folder_lines
from benchgrid.tuning import files, space
from benchgrid.tuning.race import SURVIVORS
from benchgrid.tuning.search import Search
from benchgrid.tuning.tried import evidence_digest, still_valid

# Of the budget: what is kept for measuring the finalists anew, and of that, what their load may take.
FINAL_SHARE, LOAD_SHARE = 0.3, 0.6
# The first cells are checked even if the budget is too short for them.
LEAST_TIMEOUT_S = 120
NOT_TRIED = "tune did not try it"
# Keys that make no sense in a search, with the value that each must have.
FIXED = {"modes": ["eval"], "measure": "time", "compare": [], "shard": None, "no_skip": False, "fresh": False}


def config_given(paths: list[Path], words: list[str]) -> dict[str, Any]:
    """As Snakemake merges its files and --config."""

    def merge(into: dict[str, Any], more: Mapping[str, Any]) -> None:
        for key, value in more.items():
            if isinstance(value, dict) and isinstance(into.get(key), dict):
                merge(into[key], value)
            else:
                into[key] = value

    given: dict[str, Any] = {}
    for path in paths:
        merge(given, load_mapping(path))
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UsageError(
                f"{COMMAND_LINE}: '{word}' is no KEY=VALUE. Put quotes around a value with spaces."
            )
        try:
            merge(given, {key: yaml.load(text, yaml.BaseLoader)})
        except yaml.YAMLError:
            given[key] = text
    return given


class Tuning:
    def __init__(self, paths: list[Path], words: list[str], budget_s: float, cores: int) -> None:
        self.start, self.paths, self.budget_s, self.cores = time.monotonic(), paths, budget_s, cores
        given = config_given(paths, words)
        self.config = config = load_config(given, paths, [COMMAND_LINE, *words])
        for key, value in FIXED.items():
            if getattr(config, key) != value:
                raise config.refuse(key, "this is for benchgrid run, and not for tune. Leave it out.")
        if config.serving[1:] or any(rule.when for rule in config.serving):
            raise config.refuse("serving", "tune searches the lists of one rule, with no `when`. Join them.")
        # Cells that are checked side by side would spin on each other's cores.
        threads = max(len(usable_cores()) // cores, 1)
        self.own: dict[str, Any] = {**space.searched_axes(config, device_named(config)), "threads": threads}
        """What is laid over the user's config."""
        self.own |= {
            "serving": [{"replicas": 1}],
            # The load decides, so steps are timed only for the sake of a GPU's peak memory.
            "measure": "time" if config.limits.memory_mb and device_named(config) != "cpu" else "accuracy",
        }
        self.words = [word for word in words if word.partition("=")[0] not in (*self.own, "skip", "timeout")]
        self.planning = make_plan(self._config_with(given), [])
        self.run = self.planning.run
        refuse_the_users_files_in_a_sweep(self.run)
        self.specs = self._servable()

    def _config_with(self, given: dict[str, Any]) -> Config:
        config = load_config(given, self.paths, [COMMAND_LINE, *self.words])
        changed = load_config({**given, **self.own})
        for key in self.own:
            setattr(config, key, getattr(changed, key))
        config.mark_as_given(self.own)
        return config

    def _servable(self) -> dict[str, dict[Cell, Spec]]:
        """By model."""
        plan, models = self.run.plan, dict[str, dict[Cell, Spec]]()
        if not space.layouts(self.config, plan.settings.device):
            key = "serving" if self.config.serving else "threads"
            raise self.config.refuse(key, "this host has too few cores for that. Ask for fewer.")
        for planned in plan.cells:
            own = models.setdefault(planned.cell.model, {})
            if planned.spec and planned.deployments:
                own[planned.cell] = planned.spec
        for model, specs in models.items():
            if not specs:
                cells = [each for each in plan.cells if each.cell.model == model]
                spec = next((each.spec for each in cells if each.spec), None)
                why = (
                    cells[0].reason
                    if not spec
                    else why_not_shipped(spec) or "it has a `step` or `new_tokens`"
                )
                raise UsageError(
                    f"{model} cannot be tuned, for want of a folder to ship: {why}. Use benchgrid run."
                )
            if self.config.limits.quality is not None and not next(iter(specs.values())).quality:
                raise self.config.refuse("limits", f"{model} has no `quality` to bound. Give its entry one.")
        return models

    def _write_config(self, kept: Iterable[Cell], why: Mapping[Cell, str], **more: Any) -> None:
        """Its grid is just large enough for the cells that are kept, and for those that have a reason."""
        kept, axes = list(kept), {}
        for axis in ("backend", "precision", "variant"):
            used = {getattr(cell, axis) for cell in (*kept, *why)}
            axes[f"{axis}s"] = [
                each
                for each in dict.fromkeys(getattr(p.cell, axis) for p in self.run.plan.cells)
                if each in used
            ]
        skips = [rule.model_dump(exclude_defaults=True) for rule in self.config.skip] + [
            {**files.selector_of(cell), "reason": why.get(cell, NOT_TRIED)}
            for cell in (planned.cell for planned in self.run.plan.cells if planned.spec)
            if cell not in kept and all(getattr(cell, key[:-1]) in values for key, values in axes.items())
        ]
        files.write_config(
            self.run.root, {**self.own, **axes, "timeout": self.config.timeout, **more, "skip": skips}
        )

    def _snakemake(self, *options: str, output: Any = None) -> int:
        paths = map(str, [*self.paths, self.run.root / files.CONFIG])
        command = [sys.executable, "-m", "benchgrid.cli", "run", *options, "--cores", str(self.cores)]
        command += ["--configfile", *paths, *([COMMAND_LINE, *self.words] if self.words else [])]
        with subprocess.Popen(command, stdout=output, stderr=output) as sweep:
            try:
                return sweep.wait()
            except KeyboardInterrupt:  # it must not outlive this call, and it has its own clean-up
                sweep.send_signal(signal.SIGINT)
                sweep.wait()
                raise

    def _check(self, cells: list[Cell], left_s: float) -> None:
        self._write_config(cells, {}, timeout=min(self.config.timeout, round(max(left_s, LEAST_TIMEOUT_S))))
        with open(log := self.run.root / files.LOG, "w") as output:
            if self._snakemake("--until", "measure_cell", output=output):
                lines = log.read_text(errors="replace").strip().splitlines()
                raise UsageError(
                    "\n".join(["its cells could not be checked:", *lines[-5:], f"The rest is in {log}."])
                )

    def _identities(self, cells: set[Cell]) -> Iterable[tuple[Cell, str]]:
        """Of those whose records still serve: no file that they read has changed since."""
        outcomes = Outcomes(self.planning)
        for spec in (own[cell] for own in self.specs.values() for cell in cells & own.keys()):
            record, _, changed, _ = outcomes.of(self.run.slots(spec)[0])
            if record and not changed:
                yield spec.cell, evidence_digest(spec, record)

    def _notices(self) -> Iterable[str]:
        config = self.config
        if narrowed := [key for key in ("backends", "precisions", "variants") if config.is_given(key)]:
            keys = " and ".join(narrowed)
            yield f"It searches only the {keys} that your config names. Take them out to search all."
        for backend in self.own["backends"]:
            cells = [each for each in self.run.plan.cells if each.cell.backend == backend]
            if cells and not any(each.spec for each in cells):
                yield f"{backend} is not searched: {cells[0].reason}."
        if not (space.bounds_its_loss(config) or config.is_given("precisions")):
            yield "Only fp32 is searched. To let it try lower precisions, set limits.quality or limits.error."
        if not config.limits.latency_ms:
            yield "With no limits.latency_ms, it looks for the most requests a second at any latency."

    def __call__(self) -> int:
        config, root = self.config, self.run.root
        say(
            f"Tuning {', '.join(self.specs)} for about {self.budget_s:g} s.",
            *(f"Note: {each}" for each in self._notices()),
        )
        terms = [config.limits.model_dump(), space.layouts(config, self.run.plan.settings.device)]
        with ExitStack() as lock:
            try:
                lock.enter_context(locked_beside(root / files.STATE, wait=False))
            except TimeoutError:
                raise UsageError(f"another tune is writing to {root}. Wait, or set run=NAME.") from None
            state = files.read_state(
                root, digest([*terms, space.batch_sizes(config), space.waits_ms(config)])
            )
            tried = still_valid(state.tried, dict(self._identities({each.cell for each in state.tried})))

            def save() -> None:
                state.tried = list(tried.values())
                files.write_state(root, state)

            save()
            final_s = min(
                FINAL_SHARE * self.budget_s, len(self.specs) * SURVIVORS * config.load_budget / LOAD_SHARE
            )
            for number, specs in enumerate(self.specs.values(), 1):
                deadline = self.start + (self.budget_s - final_s) * number / len(self.specs)
                Search(self.run, config, specs, tried, save).until(deadline, self._check, self.cores)
            affordable = round(LOAD_SHARE * final_s / len(self.specs) / SURVIVORS, 1)
            state.load_budget = (
                config.load_budget
                if config.is_given("load_budget")
                else max(state.load_budget or 0, affordable)
            )
            save()
            return self._measure_finalists(state)

    def _measure_finalists(self, state: files.State) -> int:
        finalists = [each for each in state.tried if each.deployments]
        if lacking := [model for model in self.specs if all(each.cell.model != model for each in finalists)]:
            for model in lacking:
                own = [each for each in state.tried if each.cell.model == model]
                nearest = min(own, key=lambda each: (each.shortfall is None, each.shortfall), default=None)
                came = (
                    f"Nearest came {nearest.cell.label}: {nearest.dropped}" if nearest else "Raise --budget"
                )
                say(f"For {model}, nothing passes the check and keeps to the limits. {came}.")
                say(*earlier_folder_lines(self.run.root, model))
            if not finalists:
                return 1
        self._write_config(
            [each.cell for each in finalists],
            {each.cell: f"tune dropped it: {each.dropped}" for each in state.tried if each.dropped},
            load_budget=state.load_budget,
            serving=[
                {"when": files.selector_of(each.cell), **deployment._asdict()}
                for each in finalists
                for deployment in each.deployments
            ],
        )
        say("", "Measuring the finalists anew.")
        status = self._snakemake()
        folders = (shipped_folder(self.run.root, model) / "load.py" for model in self.specs)
        return status or int(not all(map(Path.exists, folders)))
