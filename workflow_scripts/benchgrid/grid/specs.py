"""A cell's spec, with the fingerprint under which its record is reused."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file
from benchgrid.core.kernelbench import CANDIDATES_CLASS
from benchgrid.core.quality import is_function
from benchgrid.core.revision import Revision
from benchgrid.core.samples import samples_in
from benchgrid.core.secrets import arguments_as_stored, as_stored
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest, slug
from benchgrid.core.traffic import OWN_INPUTS, is_table, lengths_in
from benchgrid.core.variants import Variant
from benchgrid.grid.axes import Axes
from benchgrid.grid.checkout import code_in
from benchgrid.grid.config import Config
from benchgrid.grid.entry import LIBRARIES
from benchgrid.grid.method import method_version
from benchgrid.grid.model_files import known_task
from benchgrid.grid.revisions import installed_copies
from benchgrid.grid.schema import selects
from benchgrid.grid.source import Source, read_source
from benchgrid.grid.suite import Suite

ALWAYS_IMPORTED = {"python", "torch", "numpy"}
CUDA_PACKAGES = ("triton", "nvidia_", "pytorch_triton")
FLAG_LISTS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


class InstalledCopyError(UsageError):
    pass


def merge_variables(*layers: dict[str, str]) -> dict[str, str]:
    """Later layers win, except that lists of flags add up. A secret is replaced by its digest."""
    merged: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            merged[name] = f"{merged[name]} {value}" if name in FLAG_LISTS and name in merged else value
    return as_stored(merged)


def saved_model(name: str, folder: Path, where: str) -> Path | None:
    """None for an id on the Hub."""
    path = folder / Path(name).expanduser()
    if (path / "config.json").is_file():
        return path
    if path.is_dir() or name.startswith((".", "/", "~")):
        raise UsageError(f"{where}.huggingface: {path} has no config.json. Name a folder of save_pretrained.")
    return None


@cache
def folder_state(folder: Path) -> list[Any]:
    """Weights are too large to read in every call, and their size and time stand for them."""
    files = [(path, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
    return [hash_file(path) if at.st_size < 2**20 else (at.st_size, at.st_mtime_ns) for path, at in files]


class SpecMaker:
    """With a `revision`, the suite is that one's, and all code of its repository is taken from it."""

    def __init__(self, config: Config, suite: Suite, axes: Axes, revision: Revision | None = None) -> None:
        self.config, self.suite, self.axes, self.revision = config, suite, axes, revision
        self.folder = suite.path.absolute().parent
        self.directory = revision.counterpart(Path.cwd()) if revision else Path.cwd()
        self.variable_rules = [
            (rule.when.fields() if rule.when else {}, rule.env) for rule in config.variables
        ]
        self._read_source = cache(lambda target, folder, env: read_source(target, folder, axes.envs[env]))
        self._installed_copies = cache(lambda revision, path: set(installed_copies(revision, path)))
        self._model_of: Callable[[Cell, str], tuple[Any, Any, Any]] = cache(self.model_of)

    def source(self, target: str, folder: Path, env: str, where: str) -> Source:
        file, _, name = target.rpartition(":")
        if self.revision and os.path.isabs(file):
            target = f"{self.revision.counterpart(file)}:{name}"
        try:
            return self._read_source(target, folder, env)
        except ValueError as problem:
            raise UsageError(f"{where}: {problem}") from None

    def entry_of(self, cell: Cell, precision: str) -> dict[str, Any]:
        model = self.suite.models[cell.model].for_cell(cell.device, cell.mode, precision)
        model["args"] = arguments_as_stored(model["args"])
        if least := self.suite.least_tolerances.get((cell.model, cell.mode, precision)):
            model["tolerance"] = max(
                least, model["tolerance"] or self.axes.precision_rows[precision].tolerance
            )
        return model

    def model_of(self, cell: Cell, precision: str) -> tuple[dict[str, Any], list[Any], set[str]]:
        """The entry for the worker, what identifies it wherever it lies, and the modules that it imports."""
        entry, where = self.suite.models[cell.model], f"{self.suite.path}: models.{cell.model}"
        model = self.entry_of(cell, precision)
        identity: list[Any] = [{**model, "tolerance": None}]
        modules = ALWAYS_IMPORTED | {name for name in LIBRARIES if name in model}
        optimizer = (model["optimizer"] or {}).get("name", "")
        targets = {key: model.get(key) for key in ("factory", "step", "loss")}
        targets |= {
            key: model[key] for key in ("quality", "quality_data", "traffic") if is_function(model.get(key))
        }
        for key, target in {**targets, "optimizer": ":" in optimizer and optimizer}.items():
            if target:
                source = self.source(target, self.folder, cell.env, f"{where}.{key}")
                model[key] = {**model[key], "name": source.target} if key == "optimizer" else source.target
                identity.append(source.hashes)
                modules |= source.libraries
                # A factory that is told these may build another model for each, so they share no reference.
                told = {"device": cell.device, "precision": precision} if key == "factory" else {}
                identity += [told[name] for name in told if name in (source.parameters or told)]
        texts = [
            (key, model[key])
            for key in ("text", "quality_data", "traffic")
            if model.get(key, OWN_INPUTS) != OWN_INPUTS and key not in targets
        ]
        for key, name in [*(("files", name) for name in entry.files), *texts]:
            if not (path := self.folder / name).is_file():
                raise UsageError(f"{where}.{key}: there is no file {path}. Correct the path.")
            if key == "traffic" and is_table(path):
                lengths_in(path)
            elif key == "traffic" and not entry.huggingface:
                raise UsageError(
                    f"{where}.traffic: texts need the tokenizer of a `huggingface` id or folder. "
                    "Name one, or give a table of lengths or a function."
                )
            elif key != "files":
                task = known_task(model, saved_model(model["huggingface"], self.folder, where))
                samples_in(path, task)  # refused now, and not by each cell
            identity.append(hash_file(path))
        if entry.huggingface:
            modules.add("transformers")
            if saved := saved_model(entry.huggingface, self.folder, where):
                model["huggingface"] = str(saved)
                identity.append(folder_state(saved))
        if entry.kernelbench:
            source = self.source(f"{entry.kernelbench}:__name__", self.folder, cell.env, where)
            identity = [{**identity[0], "kernelbench": source.hashes}]
            modules |= source.libraries
        if checkout := self.suite.checkout:
            model["checkout"] = str(checkout.root)
            for folder in ("util", f"models/{cell.model}"):
                state, imported = code_in(checkout.package / folder)
                identity += [state, checkout.commit]
                modules |= imported
        return {**model, "folder": str(self.folder), "source": self.suite.source}, identity, modules

    def own_code(self, target: str | None, cell: Cell, where: str, modules: set[str]) -> list[Any]:
        """The hashes of a module or function that `define` names. What it imports is added to `modules`."""
        if not target:
            return []
        target = target if ":" in target else f"{target}:__name__"
        source = self.source(target, self.directory, cell.env, f"config: define.{where}")
        modules |= source.libraries
        return [source.hashes]

    def rewrite_of(self, cell: Cell, variant: Variant) -> Source | None:
        if variant.is_candidate:
            # One that lacks the class fails in its own row.
            path = self.suite.candidates[cell.plain_variant][cell.model]
            source = self.source(f"{path}:__name__", path.parent, cell.env, "config: candidates")
            return source._replace(target=f"{path}:{CANDIDATES_CLASS}")
        where = f"config: define.variants.{cell.plain_variant}.rewrite"
        return self.source(variant.rewrite, self.directory, cell.env, where) if variant.rewrite else None

    def refuse_installed_copies(self, revision: Revision, name: str, modules: set[str]) -> None:
        env = self.axes.envs[name]
        if copies := self._installed_copies(revision, tuple(env.path)) & set(env.versions_of(modules)):
            raise InstalledCopyError(
                f"{min(copies)} is installed as a copy of this repository, so {name} and the working tree "
                "would run the same code. Install it as editable: pip install -e ."
            )

    def make(self, cell: Cell, precision: str, memory_mb: int | None) -> Spec:
        config, axes = self.config, self.axes
        backend, variant, env = axes.backend_of(cell), axes.variant_of(cell), axes.envs[cell.env]
        variant = variant.for_entry(bool(self.suite.models[cell.model].traffic) and cell.mode == "eval")
        of_all_backends = self._model_of(cell._replace(backend="", variant=""), precision)
        model, identity, modules = (each.copy() for each in of_all_backends)
        own_precision = (
            vars(axes.precision_rows[precision]) if precision in config.define.precisions else None
        )
        if own_precision:
            transform = self.own_code(own_precision["transform"], cell, f"precisions.{precision}", modules)
            identity += [precision, {**own_precision, "tolerance": None}, transform]
        if axes.device_row.is_nvidia:
            modules |= {name for name in env.versions if name.startswith(CUDA_PACKAGES)}

        rules = [(when, values) for when, values in self.variable_rules if selects(when, cell, precision)]
        own = self.suite.models[cell.model].env
        variables = merge_variables(axes.passed_variables, own, *(values for _, values in rules), variant.env)
        variant = replace(variant, env=as_stored(variant.env), compile=arguments_as_stored(variant.compile))
        backend = replace(backend, options=arguments_as_stored(backend.options))
        # The reference serves all of a model's cells, so it gets only what all of them get.
        shared = [values for when, values in rules if not {"backend", "precision", "variant"} & set(when)]
        reference_variables = merge_variables(axes.passed_variables, own, *shared)
        reference_device = "cpu" if axes.device_row.reference_on_cpu else cell.device
        common = [method_version(), identity, cell.mode, cell.batch_size, config.seed]
        if self.revision:  # what it imports while it runs may differ, where all that we have read is the same
            common.append(self.revision.commit)
            self.refuse_installed_copies(self.revision, cell.env, modules)
        if cell.mode == "train":
            common.append(config.check_steps)
        shares = [variant.devices] if variant.parallel and not backend.xla else []  # see SharesInTurn
        reference = digest([common, reference_device, reference_variables, env.versions_of(modules), *shares])

        compiler: list[Any] = [vars(backend)]
        modules |= {"torch_xla", "libtpu"} if backend.xla else set()
        modules |= {cell.backend} if backend.compiler else set()
        modules |= {*backend.family.packages, *axes.device_row.packages}
        for target in (backend.module, backend.compiler if ":" in (backend.compiler or "") else None):
            compiler += self.own_code(target, cell, f"backends.{cell.backend}", modules)
        if own_device := axes.own_device:
            compiler += [
                own_device,
                self.own_code(own_device["module"], cell, f"devices.{cell.device}", modules),
            ]
        effect = {name: value for name, value in vars(variant).items() if name not in ("when", "xla")}
        if rewrite := self.rewrite_of(cell, variant):
            variant, modules = replace(variant, rewrite=rewrite.target), modules | rewrite.libraries
            compiler.append(rewrite.hashes)
        threads = cell.named_threads or config.most_threads
        settings = [config.auto_env, threads, config.steps, config.budget, config.uncertainty_percent]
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
            threads=threads,
            seed=config.seed,
            steps=config.steps,
            budget_s=config.budget,
            measure=config.measure,
            extras=config.extras,
            directory=str(self.directory),
            revision=self.revision,
            own_precision=own_precision,
            own_device=own_device,
            memory_mb=memory_mb,
            uncertainty=config.uncertainty_percent / 100,
            replicates=config.replicates,
            check_steps=config.check_steps,
        )
