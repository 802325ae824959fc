"""Expands the config into the grid, and says why a cell gets no job."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchgrid.core.cell import Cell
from benchgrid.core.devices import DEVICES, usable_cores
from benchgrid.core.precisions import MODEL_DEFAULT, PRECISIONS
from benchgrid.core.run import Plan, PlannedCell, Run
from benchgrid.core.variables import changes_a_cell, warnings_for
from benchgrid.grid.axes import Axes, resolve_axes
from benchgrid.grid.config import Config
from benchgrid.grid.schema import Rule, distinct, selects
from benchgrid.grid.specs import SpecMaker
from benchgrid.grid.suite import Suite, find_suite, in_scope, load_suite

STORED_SETTINGS = {"replicates", "timeout", "memory_limit_mb", "lock_clocks", "measure", "baseline", "gate"}
STORED_SETTINGS |= {"artifact", "threshold", "compare_budget", "alternate"}


@dataclass
class Planning:
    run: Run
    axes: Axes
    notices: list[str]


def why_impossible(cell: Cell, precision: str, axes: Axes) -> str | None:
    backend, variant = axes.backends[cell.backend], axes.variants[cell.variant]
    devices = PRECISIONS[precision].devices
    if DEVICES[cell.device].xla_only and not backend.xla:
        return f"{cell.backend} cannot run on a {cell.device.upper()}: only XLA backends do"
    if backend.xla and (lacking := axes.envs[cell.env].lacks_xla(cell.device)):
        return lacking
    if devices and cell.device not in devices:
        return f"{precision} exists only on {' and '.join(devices)}"
    if variant.xla not in (None, backend.xla):
        return f"{cell.variant} {'applies only' if variant.xla else 'does not apply'} to XLA backends"
    if (variant.compile or variant.dynamic_batch) and not backend.compiler:
        return f"{cell.variant} applies only to backends of torch.compile"
    if not selects(variant.when, cell, precision):
        wanted = " and ".join(f"{name} is {' or '.join(map(str, v))}" for name, v in variant.when.items())
        return f"{cell.variant} applies only where {wanted}"
    if variant.dynamic_batch and cell.batch_size == 1:
        return "PyTorch never treats a size of 1 as dynamic: set batch_sizes=2 or more"
    return None


def expand(config: Config, suite: Suite, axes: Axes) -> Iterator[PlannedCell]:
    maker, device = SpecMaker(config, suite, axes), axes.device

    def prepared(rules: list[Rule]) -> list[tuple[dict[str, list[str]], str]]:
        return [(rule.fields(), rule.reason) for rule in rules]

    skips = [] if config.no_skip else prepared([*config.skip, *suite.skip])
    flaky = prepared([*config.flaky, *suite.flaky])
    for (position, model), mode in itertools.product(enumerate(suite.select(config)), config.modes):
        entry = suite.models[model]
        sizes = config.batch_sizes or [in_scope(entry.batch_size, device, mode, 1)]
        shard = position % config.shard[1] + 1 if config.shard else 1
        for rest in itertools.product(axes.backends, axes.precisions, axes.variants, axes.envs, sizes):
            cell = Cell(suite.name, model, mode, device, *rest)
            precision = cell.precision
            if precision == MODEL_DEFAULT:
                precision = in_scope(entry.default_precision, device, mode, "fp32")
            skipped, unsteady = (
                next((why for fields, why in rules if selects(fields, cell, precision)), "")
                for rules in (skips, flaky)
            )
            reason = why_impossible(cell, precision, axes) or skipped
            yield PlannedCell(cell, None if reason else maker.make(cell, precision), reason, unsteady, shard)


def notices_for(plan: Plan, axes: Axes, config: Config) -> Iterator[str]:
    specs = [planned.spec for planned in plan.cells if planned.spec]
    if stray := sorted(set(filter(changes_a_cell, os.environ)) - set(axes.passed_variables)):
        yield f"Cells do not get {', '.join(stray)} from your shell. To pass on: pass_env={','.join(stray)}"
    for variables in distinct([tuple(spec.variables.items()) for spec in specs]):
        yield from warnings_for(dict(variables))
    if config.threads and config.threads > len(usable_cores()):
        yield f"threads={config.threads}, but a cell gets only its host's cores: {len(usable_cores())} here."
    if not plan.cells:
        yield "This shard has no model: there are more shards than models."
    elif not specs:
        yield f"Every cell is skipped. The first: {plan.cells[0].reason}."
    elif config.measure == "time" and not axes.compare and plan.settings["speedup_over"] not in axes.backends:
        yield f"No speed-ups: they are over {plan.settings['speedup_over']}, which is not among the backends."


def make_plan(config: Config, command: list[str]) -> Planning:
    suite = load_suite(find_suite(config))
    axes = resolve_axes(config, suite)
    for name, env in axes.envs.items():
        if "torch" not in env.versions and not env.requirements:
            fix = "Use ./run, install benchgrid[models], or name your own Python under define.envs."
            raise config.refuse("envs", f"the env {name} has no torch. {fix}")
    settings = {
        **config.model_dump(include=STORED_SETTINGS),
        "suite": suite.name,
        "device": axes.device,
        "compare": axes.compare,
        "directory": os.getcwd(),
        "speedup_over": axes.speedup_over or ("lazy" if DEVICES[axes.device].xla_only else "eager"),
        # Expanded here, where CI's variables are set.
        "fetch_command": os.path.expandvars(config.fetch_command),
    }
    plan = Plan(list(expand(config, suite, axes)), settings, config.shard, command)
    # Of all shards, since their verdicts are read together.
    settings["pairs"] = sum(bool(a.spec and b.spec) for a, b in Plan(plan.grid, settings).pairs)
    # A suite's name is text, not a path.
    folder = config.run or suite.name.replace("/", "_").lstrip(".") or "run"
    run = Run(Path(config.results).expanduser() / folder, plan)
    return Planning(run, axes, distinct(list(notices_for(plan, axes, config))))
