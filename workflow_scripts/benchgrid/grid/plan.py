"""Expands the config into the grid, and says why a cell gets no job."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchgrid.core.backends import BACKENDS
from benchgrid.core.cell import Cell
from benchgrid.core.devices import usable_cores
from benchgrid.core.errors import UsageError
from benchgrid.core.precisions import MODEL_DEFAULT, PRECISIONS, WEIGHT_BITS
from benchgrid.core.redaction import command_as_stored, without_credentials
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Plan, PlannedCell, Run
from benchgrid.core.secrets import DIGEST, KNOWN, is_credential
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import parsed
from benchgrid.core.variables import changes_a_cell, warnings_for
from benchgrid.core.workloads import workload_of
from benchgrid.grid.axes import Axes, device_named, resolve_axes
from benchgrid.grid.config import Config
from benchgrid.grid.controls import assign_controls
from benchgrid.grid.deployments import deployments_of
from benchgrid.grid.entry import Entry, in_scope
from benchgrid.grid.envs import NO_XLA, XLA_ENV
from benchgrid.grid.memory import device_memory_mb, host_needed_mb, needed_mb
from benchgrid.grid.probe import git
from benchgrid.grid.pytorch_files import apply_pytorch_files
from benchgrid.grid.revision_suite import suite_at
from benchgrid.grid.schema import distinct, selects
from benchgrid.grid.specs import InstalledCopyError, SpecMaker
from benchgrid.grid.stored_secrets import conceal_all_in
from benchgrid.grid.suite import Suite, suite_for

MOST_PROCESSES = 100_000
LIMITS_NEED = {"quality": "quality", "first_token_ms": "new_tokens", "next_token_ms": "new_tokens"}


@dataclass
class Planning:
    run: Run
    axes: Axes
    notices: list[str]


def why_not_exported(cell: Cell, precision: str, name: str, axes: Axes) -> str | None:
    runtime = axes.backend_of(cell).family
    if cell.mode != "eval":
        return f"{cell.backend} runs an exported model, which has no train step"
    if runtime.devices and cell.device not in runtime.devices:
        return f"{cell.backend} is measured only on {' and '.join(runtime.devices)}"
    packages = runtime.packages
    if cell.device == "cuda" and runtime.cuda_package:
        name, packages = runtime.cuda_package.replace("_", "-"), (runtime.cuda_package, *packages[1:])
    return runtime.lacks.get(precision) or axes.envs[cell.env].lacks_extra(name, packages)


def why_not_parallel(cell: Cell, devices: int, axes: Axes) -> str | None:
    if cell.mode != "train":
        return f"{cell.variant} applies only where mode is train"
    if axes.device_row.torch_type:
        return f"{cell.variant} needs the collectives of a CPU, of CUDA or of torch_xla"
    if cell.batch_size % devices:
        fix = f"set batch_sizes={math.ceil(cell.batch_size / devices) * devices}"
        return f"{devices} devices cannot share a batch of {cell.batch_size} equally: {fix}"
    return None


def why_impossible(cell: Cell, precision: str, axes: Axes, has_traffic: bool) -> str | None:
    backend, variant = axes.backend_of(cell), axes.variant_of(cell).for_entry(has_traffic)
    row = axes.precision_rows[precision]
    devices = row.devices
    if axes.device_row.xla_only and not backend.xla:
        return f"{cell.backend} cannot run on a {cell.device.upper()}: only XLA backends do"
    if (own := axes.device_row.backends) and (
        backend.xla or backend.compiler == "inductor" or backend.runtime
    ):
        return f"{cell.backend} does not run on {cell.device}, whose compiler is the backend {own[-1]}"
    if backend.xla and (lacking := axes.envs[cell.env].lacks_xla(cell.device)):
        return lacking
    if devices and cell.device not in devices:
        return f"{precision} exists only on {' and '.join(devices)}"
    if row.modes and cell.mode not in row.modes:
        return f"{precision} exists only in {' and '.join(row.modes)}"
    if backend.xla and not row.xla:
        return f"{precision} does not apply to XLA backends"
    if backend.runtime and (lacking := why_not_exported(cell, precision, backend.runtime, axes)):
        return lacking
    is_weight_only = precision in WEIGHT_BITS and row is PRECISIONS[precision]
    if is_weight_only and (lacking := axes.envs[cell.env].lacks_extra("torchao", ["torchao"])):
        return lacking
    if backend.xla and axes.own_device and cell.backend in BACKENDS:
        return f"{cell.device} is a device of torch.accelerator, not of torch_xla"
    if variant.xla not in (None, backend.xla):
        return f"{cell.variant} {'applies only' if variant.xla else 'does not apply'} to XLA backends"
    if (
        variant.compile or variant.dynamic_batch or variant.compiles_more_than_the_module
    ) and not backend.compiler:
        return f"{cell.variant} applies only to backends of torch.compile"
    if not selects(variant.when, cell, precision):
        wanted = " and ".join(f"{name} is {' or '.join(map(str, v))}" for name, v in variant.when.items())
        return f"{cell.variant} applies only where {wanted}"
    if (variant.rewrite or variant.is_candidate) and row.transform:
        return (
            f"{precision} rounds a rewrite's weights otherwise than the original's, so it cannot be checked"
        )
    if variant.shapes and not has_traffic:
        return f"{cell.variant} applies only to an entry with `traffic`, in eval"
    if variant.dynamic_batch and cell.batch_size == 1:
        return "PyTorch never treats a size of 1 as dynamic: set batch_sizes=2 or more"
    return why_not_parallel(cell, variant.devices, axes) if variant.parallel else None


def memory_for(
    entry: Entry, cell: Cell, on_xla: bool, room_mb: int | None, devices: int
) -> tuple[int | None, str]:
    """The host memory that the cell needs, and why it cannot run if its device has too little."""
    if not entry.parameters:
        return None, ""
    optimizer, on_cpu = entry.optimizer["name"] if cell.mode == "train" else None, cell.device == "cpu"
    needed = needed_mb(entry.parameters, optimizer, on_xla, on_cpu)
    host_mb = devices * host_needed_mb(entry.parameters, needed, on_cpu)
    needed *= devices if on_cpu else 1
    if room_mb and needed > room_mb:
        digits = int(round(needed / 1024) == round(room_mb / 1024))
        wanted, room = (f"{mb / 1024:.{digits}f} GB" for mb in (needed, room_mb))
        return host_mb, f"it needs about {wanted}, and the device has {room}"
    return host_mb, ""


def check_size(config: Config, suite: Suite, axes: Axes) -> None:
    lists = (suite.select(config), config.modes, axes.backends, axes.precisions, axes.variants, axes.envs)
    cells = math.prod(map(len, lists)) * max(len(config.batch_sizes), 1)
    if cells * config.replicates > MOST_PROCESSES:
        size = f"{cells:,} cells" + (f" of {config.replicates:,} replicates" if config.replicates > 1 else "")
        fix = "Split it into runs, by models= or modes=."
        raise UsageError(f"the grid has {size}, and a run holds at most {MOST_PROCESSES:,} processes. {fix}")


def spec_makers(config: Config, suite: Suite, axes: Axes, notices: list[str]) -> dict[str, SpecMaker]:
    """By env."""
    makers = dict.fromkeys(axes.envs, SpecMaker(config, suite, axes))
    for name, env in axes.envs.items():
        if env.revision:
            theirs, borrowed = suite_at(env, suite, config)
            files = tuple(os.path.relpath(path, env.revision.repository) for path in borrowed)
            makers[name] = SpecMaker(config, theirs, axes, env.revision._replace(borrowed=files))
            if files:
                notices.append(f"{name} lacks {', '.join(files)}, and so takes that from the working tree.")
            if gone := [model for model in theirs.models if model not in suite.models]:
                notices.append(f"Only {name} has {', '.join(gone)}, so that is not compared.")
    return makers


def spec_or_reason(
    maker: SpecMaker, cell: Cell, precision: str, host_mb: int | None
) -> tuple[Spec | None, str]:
    """A model that a revision lacks is new, which is no mistake."""
    if cell.model not in maker.suite.models:
        return None, f"the suite had no such model at {cell.env}"
    try:
        return maker.make(cell, precision, host_mb), ""
    except UsageError as error:
        if not maker.revision or isinstance(error, InstalledCopyError):
            raise
        return None, f"at {cell.env}, " + str(error).replace(f"{maker.revision.folder}/", "")


def expand(
    config: Config, suite: Suite, axes: Axes, on_cluster: bool, notices: list[str]
) -> list[PlannedCell]:
    makers, device = spec_makers(config, suite, axes, notices), axes.device
    skips = [] if config.no_skip else [(rule.fields(), rule.reason) for rule in (*config.skip, *suite.skip)]
    flaky = [(rule.fields(), rule.reason) for rule in (*config.flaky, *suite.flaky)]
    room_mb = config.device_memory_mb or (None if on_cluster else device_memory_mb(device))
    cores = math.inf if on_cluster else len(usable_cores())

    def planned(cell: Cell, shard: int = 1) -> PlannedCell:
        entry, precision = suite.models[cell.model], cell.precision
        if precision == MODEL_DEFAULT:
            precision = in_scope(entry.default_precision, device, cell.mode, "fp32")
        skipped, unsteady = (
            next((why for fields, why in rules if selects(fields, cell, precision)), "")
            for rules in (skips, flaky)
        )
        plain = cell._replace(variant=cell.plain_variant)
        has_traffic = bool(entry.traffic) and cell.mode == "eval"
        reason = why_impossible(plain, precision, axes, has_traffic) or skipped
        if (threads := cell.named_threads) and threads > cores:
            reason = reason or f"{threads} threads need as many cores, and this host has {cores}"
        workload = workload_of(vars(entry), cell.mode)
        if workload.mode != cell.mode:
            reason = f"{workload.name} has no {cell.mode} step"
        variant = axes.variant_of(cell)
        if entry.torchbench and (variant.parallel or variant.compiles_more_than_the_module):
            reason = (
                reason or f"a checkout's model has its own train step, to which {plain.variant} cannot apply"
            )
        if entry.torchbench and variant.rewrite:
            reason = reason or "a checkout's model is held by its own runner, so it cannot be rewritten"
        if variant.is_candidate and cell.model not in suite.candidates[plain.variant]:
            reason = reason or "this sample has no candidate for the problem"
        host_mb, too_large = memory_for(entry, cell, axes.backend_of(cell).xla, room_mb, variant.devices)
        reason = reason or too_large
        spec, reason = (
            (None, reason) if reason else spec_or_reason(makers[cell.env], cell, precision, host_mb)
        )
        return PlannedCell(cell, spec, reason, unsteady, shard, deployments_of(spec, config) if spec else [])

    grid = []
    for (position, model), mode in itertools.product(enumerate(suite.select(config)), config.modes):
        entry = suite.models[model]
        own_size = [in_scope(entry.batch_size, device, mode, 1)]
        sizes = own_size if entry.fixed_batch_size else config.batch_sizes or own_size
        shard = position % config.shard[1] + 1 if config.shard else 1
        for rest in itertools.product(axes.backends, axes.precisions, axes.variants, axes.envs, sizes):
            if axes.has(cell := Cell(suite.name, model, mode, device, *rest)):
                grid.append(planned(cell, shard))
    if config.measure == "time":
        over = control_backend(axes)
        beyond = over in axes.backends or not (axes.compare or axes.device_row.is_tpu)
        assign_controls(grid, over, lambda cell: planned(cell).spec if beyond else None)
    return grid


def control_backend(axes: Axes) -> str:
    return axes.speedup_over or ("lazy" if axes.device_row.xla_only else "eager")


def notices_for(plan: Plan, axes: Axes, config: Config, on_cluster: bool) -> Iterator[str]:
    specs = [planned.spec for planned in plan.cells if planned.spec]
    if stray := sorted(set(filter(changes_a_cell, os.environ)) - set(axes.passed_variables)):
        yield f"Cells do not get {', '.join(stray)} from your shell. To pass on: pass_env={','.join(stray)}"
    for variables in distinct([tuple(spec.variables.items()) for spec in specs]):
        yield from warnings_for(dict(variables))
    if len(config.threads) == 1 and config.threads[0] > (cores := len(usable_cores())) and not on_cluster:
        yield f"threads={config.threads[0]}, but a cell gets only its host's cores: {cores} here."
    for limit, key in LIMITS_NEED.items():
        if limit in plan.settings.limits.given and specs and not any(key in spec.model for spec in specs):
            yield f"No cell can keep to limits.{limit}: that needs an entry with `{key}`, in eval."
    if axes.device != "cuda" and not axes.compare and any(each.reason == NO_XLA for each in plan.cells):
        envs = axes.device_row.env or ",".join([*axes.envs, XLA_ENV])
        yield f"XLA's cells are skipped, since torch_xla is missing. To build them an env (7 GB): envs={envs}"
    if config.history and config.shard:
        yield "A shard is no point of the history. To add the whole run: benchgrid merge --history DIR"
    if not plan.cells:
        yield "This shard has no model: there are more shards than models."
    elif not specs:
        yield f"Every cell is skipped. The first: {plan.cells[0].reason}."
    elif (over := plan.settings.speedup_over) not in axes.backends and not axes.compare:
        controls = {spec.control.cell for spec in specs if spec.control}
        if config.measure == "time" and not controls:
            yield f"No speed-ups: they are over {over}, which is not among the backends."
        elif len(controls) > len({(cell.model, cell.mode) for cell in controls}):
            yield f"To rank precisions, sizes and variants by paired times too, add {over} to the backends."


def settings_of(config: Config, suite: str, device: str, source: str) -> Settings:
    """The settings that follow from the config alone, with no look at the axes or the working directory."""
    keys = config.model_dump(exclude={"compare", "fetch_command"})
    resolved = {"suite": suite, "device": device, "source": source, "speedup_over": "eager"}
    return parsed(Settings, keys | resolved | {"compare_budget": config.seconds_for_a_pair})


def expanded(command: str) -> str:
    """Here, where CI's variables are set. A credential is left for the reader's shell."""

    def value_of(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return (
            found[0] if name not in os.environ or is_credential(name, os.environ[name]) else os.environ[name]
        )

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value_of, without_credentials(command))


def make_plan(config: Config, command: list[str], on_cluster: bool = False) -> Planning:
    device = device_named(config)
    suite = suite_for(config, device)
    if config.serving:
        suite.models = {name: entry.as_served() for name, entry in suite.models.items()}
    notices = list(apply_pytorch_files(suite, config.pytorch_files, device))
    axes = resolve_axes(config, suite, device)
    if fixed := [
        name for name in suite.select(config) if config.batch_sizes and suite.models[name].fixed_batch_size
    ]:
        notices.append(f"The batch size of {', '.join(fixed)} is fixed, so batch_sizes does not apply there.")
    for name, env in axes.envs.items():
        if "torch" not in env.versions and not env.requirements:
            fix = "Use ./run, install benchgrid[models], or name your own Python under define.envs."
            raise config.refuse("envs", f"the env {name} has no torch. {fix}")
    settings = replace(
        settings_of(config, suite.name, axes.device, suite.source),
        compare=axes.compare,
        commit=git(Path(), "rev-parse", "--short=12", "--verify", "--quiet", "HEAD").decode().strip(),
        directory=os.getcwd(),
        speedup_over=control_backend(axes),
        fetch_command=expanded(config.fetch_command),
    )
    check_size(config, suite, axes)
    grid = expand(config, suite, axes, on_cluster, notices)
    conceal_all_in(config.model_dump(include={"variables", "define"}))  # also those that no cell gets
    specs = (planned.spec for planned in grid if planned.spec)
    if KNOWN and any(
        DIGEST.search(str([spec.variables, spec.model, spec.compile_arguments])) for spec in specs
    ):
        settings.secrets_from = [os.path.abspath(path) for path in (*config.files, suite.path)]
    plan = Plan(grid, settings, config.shard, command_as_stored(command))
    # Of all shards, since their verdicts are read together.
    settings.pairs = sum(bool(a.spec and b.spec) for a, b in Plan(plan.grid, settings).pairs)
    if axes.compare and is_revision(axes.compare.a) and not settings.pairs:
        reason = next(planned.reason for planned in grid if not planned.spec)
        raise config.refuse(
            "compare", f"no cell exists on both sides, so nothing would be checked: {reason}."
        )
    # A suite's name is text, not a path.
    folder = config.run or suite.name.replace("/", "_").lstrip(".") or "run"
    run = Run(Path(config.results).expanduser() / folder, plan)
    return Planning(run, axes, distinct([*notices, *notices_for(plan, axes, config, on_cluster)]))
