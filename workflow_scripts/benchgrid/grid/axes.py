"""Turns the names in the config into backends, variants and envs, and refuses those that name nothing."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from benchgrid.core.backends import BACKENDS, Backend, backend_named
from benchgrid.core.devices import detect_device
from benchgrid.core.errors import UsageError, choose, suggest
from benchgrid.core.variants import VARIANTS, Variant
from benchgrid.grid.config import Config, VariantDefinition
from benchgrid.grid.envs import BUILT_IN_ENVS, Env, open_env
from benchgrid.grid.schema import Selector, distinct, name_matches
from benchgrid.grid.suite import Suite

# For an env that is not built yet, whose torch cannot be asked.
USUAL_COMPILERS = ("aot_eager", "aot_eager_decomp_partition", "cudagraphs", "tvm")


@dataclass
class Axes:
    device: str
    backends: dict[str, Backend]
    variants: dict[str, Variant]
    envs: dict[str, Env]
    passed_variables: dict[str, str]
    speedup_over: str | None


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
    )


def all_variants(config: Config) -> dict[str, Variant]:
    for name, definition in config.define.variants.items():
        if definition.mode and definition.options:
            raise config.refuse(
                f"define.variants.{name}", "torch.compile takes `mode` or `options`. Keep one."
            )
    variants = dict(VARIANTS)
    for name, definition in config.define.variants.items():
        variants[name] = defined_variant(definition)
    return variants


def all_backends(config: Config, envs: Iterable[Env]) -> dict[str, Backend]:
    registered = [name for env in envs for name in env.backends or USUAL_COMPILERS]
    backends = {name: backend_named(name) for name in [*BACKENDS, *registered]}
    for name, given in config.define.backends.items():
        backends[name] = Backend(given.compiler or name, given.xla, given.module, given.options)
    return backends


def check_selectors(config: Config, suite: Suite, known: dict[str, list[str]]) -> None:
    """A misspelt rule would silently match nothing."""
    selectors: list[tuple[str, str, Selector | None]] = []
    for key in ("skip", "flaky"):
        selectors += [(str(suite.path), key, rule) for rule in getattr(suite, key)]
        selectors += [("", key, rule) for rule in getattr(config, key)]
    selectors += [("", "variables", rule.when) for rule in config.variables]
    selectors += [("", f"define.variants.{name}", each.when) for name, each in config.define.variants.items()]
    for file, key, selector in selectors:
        fields = selector.fields() if selector else {}
        if not any(name_matches(pattern, suite.name) for pattern in fields.get("suite", ["*"])):
            continue
        for column, names in known.items():
            for pattern in fields.get(column, []):
                if any(name_matches(pattern, name) for name in names):
                    continue
                hint = suggest(pattern, names)
                # A suite may be shared between configs, and name what only some of them define.
                if not file or column == "model" or hint.startswith("Did you mean"):
                    problem = f"no {column} matches '{pattern}'. {hint}"
                    raise UsageError(f"{file}: {key}: {problem}") if file else config.refuse(key, problem)


def resolve_axes(config: Config, suite: Suite) -> Axes:
    env_names = [*BUILT_IN_ENVS, *config.define.envs]
    envs = {name: open_env(name, config) for name in chosen(config, "envs", config.envs, env_names, "env")}
    backends, variants = all_backends(config, envs.values()), all_variants(config)
    known = {"model": [*suite.models], "backend": [*backends], "variant": [*variants], "env": env_names}
    check_selectors(config, suite, known)
    over = chosen(config, "speedup_over", filter(None, [config.speedup_over]), backends, "backend")
    return Axes(
        detect_device() if config.device == "auto" else config.device,
        {name: backends[name] for name in chosen(config, "backends", config.backends, backends, "backend")},
        {name: variants[name] for name in chosen(config, "variants", config.variants, variants, "variant")},
        envs,
        {
            name: value
            for name, value in os.environ.items()
            if any(name_matches(p, name) for p in config.pass_env)
        },
        over[0] if over else None,
    )
