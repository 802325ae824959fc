"""A KernelBench checkout as a suite, and a folder of generated kernels as its rewrites. None is imported."""

import ast
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchgrid.core.backends import BACKENDS
from benchgrid.core.cell import split_threads
from benchgrid.core.kernelbench import CANDIDATE, PROBLEM, assigns_batch_size
from benchgrid.grid.config import Config
from benchgrid.grid.source import parse

NAME = "kernelbench"
# Level 4 downloads whole language models, and runs only if it is named.
USUAL_LEVELS = ("level1", "level2", "level3")
Problems = dict[tuple[int, int], Path]


def find_problems(config: Config) -> Problems:
    """By level and number."""
    if not config.kernelbench_dir:
        raise config.refuse(
            "suite", "name a checkout of ScalingIntelligence/KernelBench: kernelbench_dir=PATH."
        )
    root = Path(config.kernelbench_dir).expanduser().absolute()
    paths = [*root.glob("KernelBench/level*/*.py"), *root.glob("level*/*.py")]
    found = ((PROBLEM.fullmatch(f"{path.parent.name}/{path.name}"), path) for path in paths)
    if not (problems := {(int(name[1]), int(name[2])): path for name, path in found if name}):
        problem = f"{config.kernelbench_dir} has no problem such as KernelBench/level1/19_ReLU.py."
        raise config.refuse("kernelbench_dir", f"{problem} Name a checkout of KernelBench.")
    return dict(sorted(problems.items()))


def name_of(problem: Path) -> str:
    return f"{problem.parent.name}/{problem.stem}"


def value_of(size: ast.expr) -> int | None:
    """Of a whole number, or a product of some."""
    if isinstance(size, ast.BinOp) and isinstance(size.op, ast.Mult):
        return math.prod(value_of(each) or 0 for each in (size.left, size.right)) or None
    return size.value if isinstance(size, ast.Constant) and type(size.value) is int else None


def entry_of(problem: Path) -> dict[str, Any]:
    statements = filter(assigns_batch_size, tree.body if (tree := parse(problem)) else [])
    sizes = [value_of(each.value) for each in statements if isinstance(each, ast.Assign)]
    return {
        NAME: str(problem),
        "batch_size": (sizes and sizes[-1]) or 1,
        "fixed_batch_size": not sizes,
        "tags": [problem.parent.name, problem.stem],
    }


def find_candidates(config: Config, problems: Problems) -> dict[str, dict[str, Path]]:
    """For the variant of each sample, such as sample_0, its file for each problem that has one."""
    if not config.candidates:
        return {}
    folder = Path(config.candidates).expanduser().absolute()
    samples: dict[int, dict[str, Path]] = defaultdict(dict)
    for path in sorted(folder.glob("*.py")):
        if name := CANDIDATE.fullmatch(path.name):
            level, number, sample = map(int, name.groups())
            if not (problem := problems.get((level, number))):
                lacking = f"{path} is for problem {number} of level {level}, which the checkout lacks"
                raise config.refuse("candidates", f"{lacking}. Take it out, or name the right checkout.")
            samples[sample][name_of(problem)] = path
    if not samples:
        lacking = f"{config.candidates} has no file such as level_1_problem_19_sample_0_kernel.py"
        raise config.refuse("candidates", f"{lacking}. Name the folder of one of KernelBench's runs.")
    return {f"sample_{number}": samples[number] for number in sorted(samples)}


def take_its_defaults(config: Config, samples: list[str]) -> None:
    """KernelBench compares in fp32, and with eager."""
    if config.backends == [*BACKENDS] and not config.is_given("backends"):
        config.backends = ["eager"] if samples else ["eager", "inductor"]
    if config.precisions == ["fp32", "bf16"] and not config.is_given("precisions"):
        config.precisions = ["fp32"]
    if samples and "eager" not in config.backends:
        config.backends = ["eager", *config.backends]
    if not {*samples} & {split_threads(name)[0] for name in config.variants}:
        config.variants = [*config.variants, *samples]
