"""Turns the names in the config into backends, variants and envs, and refuses those that name nothing."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from benchgrid.core.backends import BACKENDS, RUNTIMES, BackendRow, backend_named
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV, Cell, split_threads, with_threads
from benchgrid.core.devices import DEVICES, DeviceRow, defined_device, detect_device
from benchgrid.core.errors import UsageError, choose, suggest
from benchgrid.core.gpus import AMD_DRIVER, refuse_rocm
from benchgrid.core.precisions import MODEL_DEFAULT, PRECISION_ALIASES, PRECISIONS, Precision
from benchgrid.core.revision import is_revision
from benchgrid.core.secrets import CARRIER
from benchgrid.core.settings import Sides
from benchgrid.core.variants import USUAL_DEVICES, VARIANTS, Variant
from benchgrid.grid.config import Config, VariantDefinition
from benchgrid.grid.envs import BUILT_IN_ENVS, XLA_ENV, Env, at_revision, open_env
from benchgrid.grid.revisions import GitError, open_revision
from benchgrid.grid.schema import Selector, distinct, name_matches
from benchgrid.grid.suite import Suite

# For an env that is not built yet, whose torch cannot be asked.
USUAL_COMPILERS = ("aot_eager", "aot_eager_decomp_partition", "cudagraphs", "tvm")
# KernelBench judges a candidate as it is written. A compiler could not trace its kernels.
CANDIDATE = Variant(when={"backend": ["eager"]}, is_candidate=True)


@dataclass
class Axes:
    device: str
    backends: list[str]
    variants: dict[str, Variant]
    """By the names that cells have, which hold the thread count if there are several."""
    envs: dict[str, Env]
    passed_variables: dict[str, str]
    speedup_over: str | None
    precisions: list[str]
    compare: Sides | None
    precision_rows: dict[str, Precision]
    own_device: dict[str, Any] | None
    backend_rows: dict[str, BackendRow]
    variant_rows: dict[str, Variant]
    """These two also have those outside the grid, one of which may be the controls'."""

    def backend_of(self, cell: Cell) -> BackendRow:
        return self.backend_rows[cell.backend]

    def variant_of(self, cell: Cell) -> Variant:
        return self.variant_rows[cell.plain_variant]

    def has(self, cell: Cell) -> bool:
        """Beside other envs, the env `xla` gets only XLA's cells, and those without torch_xla get none."""
        sides, env = self.compare, self.envs.get(XLA_ENV)
        is_built_in = env and str(env.requirements) == BUILT_IN_ENVS[XLA_ENV].requirements
        if not is_built_in or len(self.envs) == 1 or (sides and sides.axis == "env"):
            return True
        # The two sides of a pair share an env.
        backends = (sides.a, sides.b) if sides and sides.axis == "backend" else (cell.backend,)
        if any(self.backend_rows[each].xla for each in backends):
            return cell.env == XLA_ENV or "torch_xla" in self.envs[cell.env].versions
        return cell.env != XLA_ENV

    @property
    def device_row(self) -> DeviceRow:
        return defined_device(**self.own_device) if self.own_device else DEVICES[self.device]


def chosen(config: Config, key: str, words: Iterable[str], valid: Iterable[str], kind: str) -> list[str]:
    try:
        return distinct([choose(word, valid, kind) for word in words])
    except ValueError as problem:
        raise config.refuse(key, problem) from None


def defined_variant(definition: VariantDefinition) -> Variant:
    flags = definition.xla_flags if isinstance(definition.xla_flags, list) else [definition.xla_flags]
    env = dict(definition.env)
    if flags:
        env["XLA_FLAGS"] = " ".join([env.get("XLA_FLAGS", ""), *flags]).strip()
    return Variant(
        env,
        compile=definition.model_dump(
            include={"options", "mode", "fullgraph", "dynamic"}, exclude_defaults=True
        ),
        counter=definition.counter,
        when=definition.when.fields() if definition.when else {},
        xla=True if flags else None,
        parallel=definition.parallel,
        devices=definition.devices or (USUAL_DEVICES if definition.parallel else 1),
        rewrite=definition.rewrite,
        shapes=definition.shapes,
    )


def all_variants(config: Config) -> dict[str, Variant]:
    variants = dict(VARIANTS)
    for name, definition in config.define.variants.items():
        key = f"define.variants.{name}"
        if split_threads(name)[1]:
            raise config.refuse(key, "such a name is kept for the counts of `threads`. Choose another.")
        if definition.mode and definition.options:
            raise config.refuse(key, "torch.compile takes `mode` or `options`. Keep one.")
        if definition.devices and not definition.parallel:
            raise config.refuse(key, "say how its devices work: `parallel: ddp` or fsdp.")
        if definition.rewrite and (definition.parallel or name == BASE_VARIANT):
            problem = "runs on one device" if definition.parallel else f"is compared with {BASE_VARIANT}"
            raise config.refuse(key, f"a rewrite {problem}. Give it a variant of its own.")
        variants[name] = defined_variant(definition)
    return variants


def at_each_count(config: Config, words: Iterable[str], variants: dict[str, Variant]) -> dict[str, Variant]:
    """A word that names its own thread count, as a row of the results does, gets only that one."""
    counts: list[int | None] = [*config.threads] if len(config.threads) > 1 else [None]
    return {
        with_threads(name, threads): variants[name]
        for word, own in map(split_threads, words)
        for name in chosen(config, "variants", [word], variants, "variant")
        for threads in ([own] if own else counts)
    }


def all_precisions(config: Config) -> dict[str, Precision]:
    return PRECISIONS | {
        name: replace(
            PRECISIONS[given.base],
            expect=given.expect,
            tolerance=given.tolerance,
            eager_multiple=0,
            transform=given.transform,
            modes=tuple(given.modes) or None,
        )
        for name, given in config.define.precisions.items()
    }


def device_named(config: Config) -> str:
    device = detect_device() if config.device == "auto" else config.device
    if config.device in ("auto", "cuda") and config.device not in config.define.devices:
        with contextlib.suppress(metadata.PackageNotFoundError):
            refuse_rocm(metadata.version("torch") if AMD_DRIVER.exists() else "")
    return device


def envs_for(config: Config, device: str) -> list[str]:
    """Unless the user names envs: the device's own, if the current one lacks its libraries."""
    row = None if device in config.define.devices else DEVICES[device]
    is_open = config.envs == [CURRENT_ENV] and not config.is_given("envs")
    if is_open and row and row.env and not find_spec(row.packages[0]):
        return [row.env]
    return config.envs


def own_backends(device: str) -> list[str]:
    return list(DEVICES[device].backends) if device in DEVICES else []


def all_backends(config: Config, envs: Iterable[Env]) -> dict[str, BackendRow]:
    registered = [name for env in envs for name in env.backends or USUAL_COMPILERS]
    registered += own_backends(config.device)
    backends = {name: backend_named(name) for name in [*BACKENDS, *RUNTIMES, *registered]}
    for name, given in config.define.backends.items():
        if given.runtime:
            backends[name] = BackendRow(None, False, given.module, given.options, given.runtime)
            continue
        compiler = given.compiler or name
        if ":" not in compiler and not given.module:
            chosen(config, f"define.backends.{name}", [compiler], ["inductor", *registered], "compiler")
        backends[name] = BackendRow(compiler, given.xla, given.module, given.options)
    return backends


def check_selectors(config: Config, suite: Suite, known: dict[str, list[str]]) -> None:
    """A misspelt rule would silently match nothing."""
    selectors: list[tuple[str, str, Selector | None]] = []
    for key in ("skip", "flaky"):
        selectors += [(str(suite.path), key, rule) for rule in getattr(suite, key)]
        selectors += [("", key, rule) for rule in getattr(config, key)]
    selectors += [("", key, rule.when) for key in ("variables", "serving") for rule in getattr(config, key)]
    selectors += [("", f"define.variants.{name}", each.when) for name, each in config.define.variants.items()]
    for file, key, selector in selectors:
        fields = selector.fields() if selector else {}
        if not any(name_matches(pattern, suite.name) for pattern in fields.get("suite", ["*"])):
            continue
        for column, names in known.items():
            for pattern in fields.get(column, []):
                # A rule for one thread count must not stop a run that leaves this count out.
                wanted = split_threads(pattern)[0] if column == "variant" else pattern
                counts = [None, *config.threads] if column == "variant" else [None]
                if any(name_matches(wanted, with_threads(name, n)) for name in names for n in counts):
                    continue
                hint = suggest(wanted, names)
                # A suite may be shared between configs, and name what only some of them define.
                if not file or column == "model" or hint.startswith("Did you mean"):
                    problem = f"no {column} matches '{pattern}'. {hint}"
                    raise UsageError(f"{file}: {key}: {problem}") if file else config.refuse(key, problem)


def sides_of(config: Config, names: dict[str, list[str]]) -> Sides | None:
    """Which of the axes `compare` is about, and its two values."""
    if not config.compare:
        return None
    if len(config.compare) != 2:
        raise config.refuse("compare", "name two things, as in compare=previous,current.")
    found: list[dict[str, str]] = [{}, {}]
    for word, axes in zip(config.compare, found, strict=True):
        for axis, valid in names.items():
            plain, threads = split_threads(word) if axis == "variant" else (word, None)
            with contextlib.suppress(ValueError):
                name = choose(plain, valid, axis, PRECISION_ALIASES if axis == "precision" else None)
                axes[axis] = with_threads(name, threads)
        if not axes:
            hint = suggest(word, [name for valid in names.values() for name in valid])
            hint += f" For a revision, write git:{word}."
            raise config.refuse("compare", f"'{word}' is no variant, env, backend or precision. {hint}")
    shared = [axis for axis in found[0] if axis in found[1]]
    if len(shared) != 1:
        kinds = " and ".join(
            f"{word} ({' or '.join(axes)})" for word, axes in zip(config.compare, found, strict=True)
        )
        raise config.refuse("compare", f"{kinds} must be of one and the same kind.")
    axis = shared[0]
    if found[0][axis] == found[1][axis]:
        raise config.refuse("compare", "both sides are the same. To see the noise, define an empty variant.")
    a, b = (each[axis] for each in found)
    counts = {split_threads(side)[1] for side in (a, b)}
    if len(counts) > 1 and None in counts and len(config.threads) > 1:
        raise config.refuse("compare", "only one side names a thread count. Name one on both, or on neither.")
    # Fewer threads are slower by no one's fault.
    return Sides(axis, a, b, gates=axis in ("variant", "env") and len(counts) == 1)


def resolve_axes(config: Config, suite: Suite, device: str) -> Axes:
    precisions = all_precisions(config)
    own = config.define.devices.get(device)
    env_names = [*BUILT_IN_ENVS, *config.define.envs, *filter(is_revision, [*config.envs, *config.compare])]
    variants = dict.fromkeys(suite.candidates, CANDIDATE) | all_variants(config)

    @cache
    def open_once(name: str) -> Env:
        if not is_revision(name):
            return open_env(name, config)
        key = "compare" if name in config.compare else "envs"
        if suite.source != "own":
            raise config.refuse(key, f"{name} is a revision of your own suite's repository. Name that suite.")
        try:
            return at_revision(open_once(CURRENT_ENV), open_revision(name, suite.path.resolve().parent))
        except GitError as error:
            raise config.refuse(key, error) from None

    takes_its_own_backends = own_backends(device) and config.backends == [*BACKENDS]
    words = {
        "env": envs_for(config, device),
        "variant": config.variants,
        "backend": own_backends(device) if takes_its_own_backends else config.backends,
        "precision": config.precisions,
    }

    def envs_and_backends() -> tuple[dict[str, Env], dict[str, BackendRow]]:
        envs = {name: open_once(name) for name in chosen(config, "envs", words["env"], env_names, "env")}
        return envs, all_backends(config, envs.values())

    names = {"variant": [*variants], "env": env_names, "precision": [*precisions, MODEL_DEFAULT]}
    sides = sides_of(config, {**names, "backend": [*envs_and_backends()[1]] if config.compare else []})
    if sides:
        words[sides.axis] = [sides.a, sides.b]
    envs, backends = envs_and_backends()
    check_selectors(config, suite, {**names, "model": [*suite.models], "backend": [*backends]})
    over = chosen(config, "speedup_over", filter(None, [config.speedup_over]), backends, "backend")
    passed = {
        name: value
        for name, value in os.environ.items()
        if any(name_matches(p, name) for p in config.pass_env) and not name.startswith(CARRIER)
    }
    return Axes(
        device,
        chosen(config, "backends", words["backend"], backends, "backend"),
        at_each_count(config, words["variant"], variants),
        envs,
        passed,
        over[0] if over else None,
        words["precision"],
        sides,
        precisions,
        {"torch_type": own.type or device, "module": own.module} if own else None,
        backends,
        variants,
    )
