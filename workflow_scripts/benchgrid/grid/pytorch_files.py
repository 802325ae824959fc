"""Applies PyTorch's own benchmark settings to a suite: torchbench.yaml, its siblings, and the model lists."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchgrid.core.cell import MODES
from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.text import count
from benchgrid.grid.schema import Rule
from benchgrid.grid.suite import Suite
from benchgrid.grid.yamlfile import load_mapping

# The lists only name models. The figures are those that PyTorch's runner gives each list.
HALF = ("fp16", "amp")
TOLERANCES = [
    ("higher", 1e-3, PRECISIONS, "cuda.train"),
    ("even_higher", 8e-2, PRECISIONS, "cuda.train"),
    ("higher_fp16", 1e-2, HALF, None),
    ("higher_bf16", 1e-2, ["bf16"], None),
    ("higher_training", 2e-2, PRECISIONS, "train"),
    ("higher_inference", 4e-3, PRECISIONS, "eval"),
    ("higher_inference_cpu", 5e-3, PRECISIONS, "cpu.eval"),
    ("even_higher", 8e-2, HALF, None),
]
SKIPS: dict[str, tuple[dict[str, list[str]], str]] = {
    "skip.all": ({}, "skips it"),
    "skip.test.training": ({"mode": ["train"]}, "skips it in training"),
    "only_training": ({"mode": ["eval"]}, "runs it only in training"),
    "only_inference": ({"mode": ["train"]}, "runs it only in inference"),
    "only_fp32": ({"precision": ["bf16", "fp16", "amp"]}, "runs it only in fp32"),
}
UNSTEADY = ("non_deterministic", "accuracy.skip.eager_not_deterministic")
SECTIONS = {"skip", "tolerance", "batch_size", "accuracy", "only_training", "only_inference", "only_fp32"}


def flattened(value: Any) -> Iterator[str]:
    """Aliases nest lists in lists, and an anchor may be empty."""
    if isinstance(value, list):
        for item in value:
            yield from flattened(item)
    elif value is not None:
        yield str(value)


class PytorchSettings:
    def __init__(self, path: Path, suite: Suite) -> None:
        self.path, self.suite, self.data = path, suite, load_mapping(path)
        if not SECTIONS & set(self.data):
            raise UsageError(f"{path}: this is not one of PyTorch's files. Name one such as torchbench.yaml.")

    def at(self, key: str) -> Any:
        value: Any = self.data
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def models(self, key: str) -> list[str]:
        return [name for name in flattened(self.at(key)) if name in self.suite.models]

    def numbers(self, key: str) -> dict[str, int]:
        found = self.at(key) or {}
        if not isinstance(found, dict) or not all(type(n) is int and n > 0 for n in found.values()):
            raise UsageError(f"{self.path}: {key}: expected `model: number` lines, each number above 0.")
        return {name: number for name, number in found.items() if name in self.suite.models}

    def rules(self, key: str, fields: dict[str, list[str]], words: str) -> list[Rule]:
        names, reason = self.models(key), f"{self.path.name} {words}"
        return [Rule.model_construct(None, model=names, reason=reason, **fields)] if names else []

    def apply(self, device: str, listed: dict[str, int]) -> None:
        suite = self.suite
        on_device: tuple[dict[str, list[str]], str] = {}, f"skips it on {device}"
        for key, (fields, words) in {**SKIPS, f"skip.device.{device}": on_device}.items():
            suite.skip += self.rules(key, fields, words)
        for key in UNSTEADY:
            suite.flaky += self.rules(key, {}, "lists it as not deterministic")
        for name, divisor in self.numbers("batch_size.divisors").items():
            if name in listed and not suite.models[name].fixed_batch_size:
                suite.models[name].batch_size = {"default": max(listed[name] // divisor, 1)}
        for key, mode in (("training", "train"), ("inference", "eval")):
            for name, size in self.numbers(f"batch_size.{key}").items():
                suite.models[name].batch_size = {**suite.models[name].batch_size, f"{device}.{mode}": size}
        for key, tolerance, precisions, scope in TOLERANCES:
            modes = [mode for mode in MODES if scope in (None, mode, f"{device}.{mode}")]
            for name in self.models(f"tolerance.{key}"):
                suite.least_tolerances.update(
                    {(name, mode, precision): tolerance for mode in modes for precision in precisions}
                )


def read_list(path: Path) -> dict[str, int]:
    """Lines of a name and a batch size, with a comma or a space between."""
    sizes = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        fields = [field for field in re.split(r'[\s,;"]+', line.partition("#")[0]) if field]
        if fields and not (len(fields) == 2 and fields[1].isdecimal() and int(fields[1])):
            raise UsageError(f"{path}, line {number}: expected a name and a batch size, as in resnet18,16.")
        sizes.update({fields[0]: int(fields[1])} if fields else {})
    return sizes


def apply_pytorch_files(suite: Suite, files: list[str], device: str) -> Iterator[str]:
    """Changes the suite, and yields notices."""
    paths = [Path(file).expanduser() for file in files]
    settings = {
        path: PytorchSettings(path, suite) for path in paths if path.suffix.casefold() in (".yaml", ".yml")
    }
    for name in (name for each in settings.values() for name in each.models("dont_change_batch_size")):
        suite.models[name].fixed_batch_size = True
    listed: dict[str, int] = {}
    for path in (path for path in paths if path not in settings):
        sizes = read_list(path)
        if set(sizes).isdisjoint(suite.models):
            raise UsageError(f"{path} names no model of the suite {suite.name}. Set suite= to match it.")
        if absent := [name for name in sizes if name not in suite.models]:
            yield f"{path.name} names {count(len(absent), 'model')} not in the suite: {', '.join(absent)}."
        listed |= {name: size for name, size in sizes.items() if name in suite.models}
    suite.listed = list(listed) or suite.listed
    for name, size in listed.items():
        if not suite.models[name].fixed_batch_size:
            suite.models[name].batch_size = {"default": size}
    for each in settings.values():
        each.apply(device, listed)
