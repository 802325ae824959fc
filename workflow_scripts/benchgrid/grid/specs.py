"""A cell's spec, with the fingerprint under which its record is reused."""

from pathlib import Path
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.devices import DEVICES
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file
from benchgrid.core.spec import METHOD_VERSION, Spec
from benchgrid.core.text import digest, slug
from benchgrid.grid.axes import Axes
from benchgrid.grid.config import Config
from benchgrid.grid.schema import selects
from benchgrid.grid.source import Source, read_source
from benchgrid.grid.suite import LIBRARIES, Suite

ALWAYS_IMPORTED = {"python", "torch", "numpy"}
CUDA_PACKAGES = ("triton", "nvidia_", "pytorch_triton")
FLAG_LISTS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


def merge_variables(*layers: dict[str, str]) -> dict[str, str]:
    """Later layers win, except that lists of flags add up."""
    merged: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            merged[name] = f"{merged[name]} {value}" if name in FLAG_LISTS and name in merged else value
    return merged


class SpecMaker:
    def __init__(self, config: Config, suite: Suite, axes: Axes) -> None:
        self.config, self.suite, self.axes = config, suite, axes
        self.folder = suite.path.absolute().parent
        self.variable_rules = [
            (rule.when.fields() if rule.when else {}, rule.env) for rule in config.variables
        ]
        self._sources: dict[tuple[str, Path, str], Source] = {}

    def source(self, target: str, folder: Path, env: str, where: str) -> Source:
        if (target, folder, env) not in self._sources:
            try:
                self._sources[target, folder, env] = read_source(target, folder, self.axes.envs[env])
            except ValueError as problem:
                raise UsageError(f"{where}: {problem}") from None
        return self._sources[target, folder, env]

    def model_of(self, cell: Cell, precision: str) -> tuple[dict[str, Any], list[Any], set[str]]:
        """The entry for the worker, what identifies it wherever it lies, and the modules that it imports."""
        entry, where = self.suite.models[cell.model], f"{self.suite.path}: models.{cell.model}"
        model = entry.for_cell(cell.device, cell.mode, precision)
        identity: list[Any] = [{**model, "tolerance": None}]
        modules = ALWAYS_IMPORTED | {name for name in LIBRARIES if name in model}
        targets = {"factory": entry.factory, "optimizer": (model["optimizer"] or {}).get("name")}
        for key, target in targets.items():
            if target and (key == "factory" or ":" in target):
                source = self.source(target, self.folder, cell.env, f"{where}.{key}")
                model[key] = source.target if key == "factory" else {**model[key], "name": source.target}
                identity.append(source.hashes)
                modules |= source.libraries
        for name in entry.files:
            if not (self.folder / name).is_file():
                raise UsageError(f"{where}.files: there is no file {self.folder / name}. Correct the path.")
            identity.append(hash_file(self.folder / name))
        return {**model, "folder": str(self.folder)}, identity, modules

    def make(self, cell: Cell, precision: str) -> Spec:
        config, axes = self.config, self.axes
        backend, variant, env = axes.backends[cell.backend], axes.variants[cell.variant], axes.envs[cell.env]
        model, identity, modules = self.model_of(cell, precision)
        if cell.device == "cuda":
            modules |= {name for name in env.versions if name.startswith(CUDA_PACKAGES)}

        rules = [(when, values) for when, values in self.variable_rules if selects(when, cell, precision)]
        own = self.suite.models[cell.model].env
        variables = merge_variables(axes.passed_variables, own, *(values for _, values in rules), variant.env)
        # The reference serves all of a model's cells, so it gets only what all of them get.
        shared = [values for when, values in rules if not {"backend", "precision", "variant"} & set(when)]
        reference_variables = merge_variables(axes.passed_variables, own, *shared)
        reference_device = "cpu" if DEVICES[cell.device].xla_only else cell.device
        common = [METHOD_VERSION, identity, cell.mode, cell.batch_size, config.seed]
        reference = digest([common, reference_device, reference_variables, env.versions_of(modules)])

        compiler: list[Any] = [vars(backend)]
        modules |= {"torch_xla", "libtpu"} if backend.xla else set()
        modules |= {cell.backend} if backend.compiler else set()
        for target in (backend.module and f"{backend.module}:__name__", backend.compiler):
            if target and ":" in target:
                source = self.source(target, Path.cwd(), cell.env, f"config: define.backends.{cell.backend}")
                compiler.append(source.hashes)
                modules |= source.libraries
        effect = {name: value for name, value in vars(variant).items() if name not in ("when", "xla")}
        settings = [config.auto_env, config.threads, config.steps, config.budget, model["tolerance"]]
        return Spec(
            cell=cell,
            fingerprint=digest(
                [common, cell, precision, compiler, effect, variables, settings, env.versions_of(modules)]
            ),
            model=model,
            precision=precision,
            backend=backend,
            variant=variant,
            python=env.python,
            variables=variables,
            reference=f"references/{slug(cell.model)}/{cell.mode}-{reference}",
            reference_variables=reference_variables,
            auto_env=config.auto_env,
            threads=config.threads,
            seed=config.seed,
            steps=config.steps,
            budget_s=config.budget,
            measure=config.measure,
            extras=config.extras,
        )
