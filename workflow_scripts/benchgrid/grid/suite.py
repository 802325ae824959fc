"""A suite file: its models, and the rules that skip some of their cells."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, NonNegativeFloat, PositiveInt, field_validator, model_validator

from benchgrid.core.cell import MODES
from benchgrid.core.devices import DEVICES
from benchgrid.core.errors import UsageError, choose, suggest
from benchgrid.core.packaged import WORKFLOW, built_in_suites
from benchgrid.core.precisions import PRECISION_ALIASES, PRECISIONS
from benchgrid.grid.config import Config
from benchgrid.grid.schema import (
    Listed,
    Rule,
    Rules,
    Strict,
    Text,
    Variables,
    as_list,
    name_matches,
    one_of,
    validate,
)
from benchgrid.grid.yamlfile import load_mapping

LIBRARIES = ("torchvision", "timm", "transformers")
SOURCES = ("factory", *LIBRARIES)
SCOPES = [f"{device}.{mode}" for device in DEVICES for mode in MODES] + [*DEVICES, *MODES, "default"]
QUICK = "quick"


def as_scoped(value: Any) -> dict[str, Any]:
    scoped = value if isinstance(value, dict) else {"default": value}
    return {choose(scope, SCOPES, "device or mode"): each for scope, each in scoped.items()}


Value = TypeVar("Value")
Scoped = Annotated[dict[str, Value], BeforeValidator(as_scoped)]


def in_scope(scoped: dict[str, Any], device: str, mode: str, fallback: Any = None) -> Any:
    return next((scoped[s] for s in (f"{device}.{mode}", device, mode, "default") if s in scoped), fallback)


class Entry(Strict):
    factory: Text | None = None
    torchvision: Text | None = None
    timm: Text | None = None
    transformers: Text | None = None
    args: dict[str, Any] = {}
    input_shape: list[PositiveInt] | None = None
    sequence_length: Scoped[PositiveInt] = {}
    batch_size: Scoped[PositiveInt] = {}
    default_precision: Scoped[Annotated[str, one_of(PRECISIONS, "precision", PRECISION_ALIASES)]] = {}
    optimizer: dict[str, Any] = {"name": "SGD", "lr": 0.01}
    tolerance: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None
    env: Variables = {}
    files: Listed[str] = []
    tags: Listed[str] = []

    @field_validator("optimizer", mode="before")
    @classmethod
    def named_optimizer(cls, value: Any) -> Any:
        if isinstance(value, dict) and not isinstance(value.get("name"), str):
            raise ValueError("name the optimizer, as in {name: Adam, lr: 0.001}.")
        return {"name": value} if isinstance(value, str) else value

    @field_validator("tolerance")
    @classmethod
    def tolerance_by_precision(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {choose(name, PRECISIONS, "precision", PRECISION_ALIASES): v for name, v in value.items()}
        return value

    @model_validator(mode="after")
    def one_source(self) -> Self:
        if sum(bool(getattr(self, source)) for source in SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(SOURCES)}, as in `factory: models.py:ranker`.")
        return self

    def for_cell(self, device: str, mode: str, precision: str) -> dict[str, Any]:
        """What the worker needs of the entry."""
        return {
            **{source: getattr(self, source) for source in SOURCES if getattr(self, source)},
            "args": self.args,
            "input_shape": self.input_shape,
            "sequence_length": in_scope(self.sequence_length, device, mode),
            "optimizer": self.optimizer if mode == "train" else None,
            "tolerance": self.tolerance.get(precision)
            if isinstance(self.tolerance, dict)
            else self.tolerance,
        }


class SuiteFile(Strict):
    name: Text | None = None
    defaults: dict[str, Any] = {}
    models: dict[Text, Any]
    skip: Rules[Rule] = []
    flaky: Rules[Rule] = []


@dataclass
class Suite:
    name: str
    path: Path
    models: dict[str, Entry]
    skip: list[Rule]
    flaky: list[Rule]

    def matching(self, patterns: list[str]) -> set[str]:
        """Raises ValueError for a pattern that matches nothing."""
        tags = {tag.casefold() for entry in self.models.values() for tag in entry.tags}
        chosen: set[str] = set()
        for pattern in patterns:
            if pattern.strip() in self.models:
                chosen.add(pattern.strip())
                continue
            for word in as_list(pattern):
                found = {
                    name
                    for name, entry in self.models.items()
                    if name_matches(word, name) or word.casefold() in ("all", *map(str.casefold, entry.tags))
                }
                if not found:
                    nearest = suggest(word, [*self.models, *sorted(tags)])
                    raise ValueError(f"no model or tag of the suite {self.name} matches '{word}'. {nearest}")
                chosen |= {word} if word in self.models else found
        return chosen

    def select(self, config: Config) -> list[str]:
        has_quick = any(QUICK in entry.tags for entry in self.models.values())
        sets = []
        for key, patterns in (
            ("models", config.models or [QUICK if has_quick else "all"]),
            ("exclude", config.exclude),
        ):
            try:
                sets.append(self.matching(patterns))
            except ValueError as problem:
                raise config.refuse(key, problem) from None
        if not sets[0] - sets[1]:
            raise config.refuse("exclude", "this leaves no model. Exclude less, or add models=all.")
        return [name for name in self.models if name in sets[0] - sets[1]]


def find_suite(config: Config) -> Path:
    if config.suite.casefold() in built_in_suites():
        return WORKFLOW / "suites" / f"{config.suite.casefold()}.yaml"
    path = Path(config.suite).expanduser()
    if not path.is_file():
        nearby = [str(each) for each in sorted(path.parent.glob("*.y*ml"))]
        problem = f"'{config.suite}' is neither a built-in suite nor a file."
        raise config.refuse("suite", f"{problem} {suggest(config.suite, [*built_in_suites(), *nearby])}")
    return path


def load_suite(path: Path) -> Suite:
    file = validate(SuiteFile, load_mapping(path), lambda key: str(path))
    if not file.models:
        raise UsageError(
            f"{path}: models: there are none. Add one, as in `ranker: {{factory: models.py:ranker}}`."
        )
    models: dict[str, Entry] = {}
    folded: dict[str, str] = {}
    for name, entry in file.models.items():
        if not name or not name.isprintable() or folded.setdefault(name.casefold(), name) != name:
            problem = "must be one line, and differ from the others by more than letter case"
            raise UsageError(f"{path}: models: the name {name!r} {problem}. Rename it.")
        entry = {"factory": entry} if isinstance(entry, str) else entry or {}
        merged = {**file.defaults, **entry} if isinstance(entry, dict) else entry
        models[name] = validate(Entry, merged, lambda key: str(path), f"models.{name}")
    return Suite(file.name or path.stem, path, models, file.skip, file.flaky)
