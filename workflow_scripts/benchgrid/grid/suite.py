"""A suite file: its models, and the rules that skip some of their cells."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid.core.errors import UsageError, suggest
from benchgrid.core.packaged import WORKFLOW, built_in_suites
from benchgrid.grid import kernelbench
from benchgrid.grid.checkout import Checkout, as_suite_file, open_checkout
from benchgrid.grid.config import Config
from benchgrid.grid.entry import Entry
from benchgrid.grid.schema import (
    Rule,
    Rules,
    Strict,
    Text,
    as_list,
    name_matches,
    validate,
)
from benchgrid.grid.yamlfile import load_mapping

QUICK = "quick"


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
    checkout: Checkout | None = None
    listed: list[str] = field(default_factory=list)
    """The models that run by default, of KernelBench or where one of PyTorch's lists names them."""
    least_tolerances: dict[tuple[str, str, str], float] = field(default_factory=dict)
    """From PyTorch's files, by model, mode and precision."""
    candidates: dict[str, dict[str, Path]] = field(default_factory=dict)
    """Of KernelBench: by variant and model."""

    @cached_property
    def source(self) -> str:
        if any(entry.kernelbench for entry in self.models.values()):
            return "KernelBench"
        if self.checkout:
            return f"checkout {self.checkout.commit}"
        return "built-in" if self.path.resolve().parent == WORKFLOW / "suites" else "own"

    def matching(self, config: Config, key: str, patterns: list[str]) -> set[str]:
        """Refuses the config's `key` for a pattern that matches nothing."""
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
                    problem = f"no model or tag of the suite {self.name} matches '{word}'."
                    raise config.refuse(key, f"{problem} {nearest}")
                chosen |= {word} if word in self.models else found
        return chosen

    def select(self, config: Config) -> list[str]:
        has_quick = any(QUICK in entry.tags for entry in self.models.values())
        wanted = config.models or self.listed or [QUICK if has_quick else "all"]
        chosen = self.matching(config, "models", wanted) - self.matching(config, "exclude", config.exclude)
        if not chosen:
            raise config.refuse("exclude", "this leaves no model. Exclude less, or add models=all.")
        return [name for name in self.models if name in chosen]


def find_suite(config: Config) -> Path:
    if config.suite.casefold() in built_in_suites():
        return WORKFLOW / "suites" / f"{config.suite.casefold()}.yaml"
    path = Path(config.suite).expanduser()
    if not path.is_file():
        nearby = [str(each) for each in sorted(path.parent.glob("*.y*ml"))]
        problem = f"'{config.suite}' is neither a built-in suite nor a file."
        raise config.refuse(
            "suite", f"{problem} {suggest(config.suite, [*built_in_suites(), kernelbench.NAME, *nearby])}"
        )
    return path


def load_suite(path: Path, names: dict[str, list[str]] | None = None) -> Suite:
    return suite_from(load_mapping(path), path, names)


def suite_from(data: dict[str, Any], path: Path, names: dict[str, list[str]] | None) -> Suite:
    file = validate(SuiteFile, data, lambda key: str(path), names=names)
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
        each_length = validate(Entry, merged, lambda key: str(path), f"models.{name}", names).by_length(name)
        if taken := next((each for each in each_length if each != name and each in file.models), None):
            raise UsageError(f"{path}: models: '{taken}' is also one of the lengths of {name}. Rename it.")
        models |= each_length
    return Suite(file.name or path.stem, path, models, file.skip, file.flaky)


def kernelbench_suite(config: Config) -> Suite:
    problems = kernelbench.find_problems(config)
    models = {kernelbench.name_of(path): kernelbench.entry_of(path) for path in problems.values()}
    folder = next(iter(problems.values())).parent.parent
    suite = suite_from(
        {"name": kernelbench.NAME, "models": models}, folder / kernelbench.NAME, config.own_names
    )
    suite.candidates = kernelbench.find_candidates(config, problems)
    tried = {name for files in suite.candidates.values() for name in files}
    suite.listed = [*tried] or [name for name in models if name.startswith(kernelbench.USUAL_LEVELS)]
    kernelbench.take_its_defaults(config, [*suite.candidates])
    return suite


def suite_for(config: Config, device: str) -> Suite:
    if config.suite.casefold() == kernelbench.NAME:
        return kernelbench_suite(config)
    for key in ("kernelbench_dir", "candidates"):
        if getattr(config, key):
            raise config.refuse(key, "this is for KernelBench's problems. Add suite=kernelbench.")
    if not config.torchbench_dir:
        suite = load_suite(find_suite(config), config.own_names)
        if stray := next((name for name, entry in suite.models.items() if entry.torchbench), None):
            raise UsageError(f"{suite.path}: models.{stray}: for a checkout's models, set torchbench_dir=.")
        return suite
    if config.suite.casefold() != "torchbench":
        raise config.refuse("torchbench_dir", "this replaces the suite torchbench. Leave out one of the two.")
    checkout = open_checkout(config.torchbench_dir, config)
    suite = suite_from(as_suite_file(checkout, device), checkout.package, config.own_names)
    suite.checkout = checkout
    for name, built_in in load_suite(find_suite(config)).models.items():
        if name in suite.models:
            suite.models[name].parameters = built_in.parameters
    return suite
