"""A TorchBench checkout as a suite. Its files are read, and none is imported."""

import ast
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.cell import MODES
from benchgrid.core.devices import DEVICES, is_nvidia, local_hardware
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file
from benchgrid.core.text import digest
from benchgrid.grid.config import Config
from benchgrid.grid.probe import git
from benchgrid.grid.source import parse
from benchgrid.grid.yamlfile import load_mapping

IMPORTED = re.compile(rb"^\s*(?:import|from) (\w+)", re.MULTILINE)
SMALLER_ON_CPU = re.compile(
    r'if device == "cpu":\s+self.DEFAULT_EVAL_BSIZE = '
    r"(?:(\d+)$|max\(1, int\(self.DEFAULT_EVAL_BSIZE / (\d+))",
    re.MULTILINE,
)
QUICK_MODELS = ("lennard_jones", "phlippe_resnet", "nvidia_deeprecommender")


class Checkout(NamedTuple):
    root: Path
    commit: str

    @property
    def package(self) -> Path:
        return self.root / "torchbenchmark"


def open_checkout(given: str, config: Config) -> Checkout:
    root = Path(given).expanduser().absolute()
    root = root.parent if root.name == "torchbenchmark" and (root / "models").is_dir() else root
    if not any((root / "torchbenchmark" / "models").glob("*/__init__.py")):
        problem = f"{given} has no torchbenchmark/models. Name a checkout of pytorch/benchmark."
        raise config.refuse("torchbench_dir", problem)
    commit = git(root, "rev-parse", "--short=12", "HEAD").decode().strip() if (root / ".git").exists() else ""
    return Checkout(root, commit or "of an unknown commit")


def classes_in(path: Path) -> dict[str, ast.ClassDef]:
    tree = parse(path)
    return {node.name: node for node in (tree.body if tree else []) if isinstance(node, ast.ClassDef)}


def members(node: ast.ClassDef | None, known: dict[str, ast.ClassDef]) -> dict[str, Any]:
    """A class's constants and methods, with those that it inherits."""
    found: dict[str, Any] = {}
    for base in reversed(node.bases if node else []):
        found |= members(known.get(ast.unparse(base)), known)
    for item in node.body if node else []:
        if isinstance(item, ast.FunctionDef):
            found[item.name] = item
        elif isinstance(item, (ast.Assign, ast.AnnAssign)) and isinstance(item.value, ast.Constant):
            found[ast.unparse(item.targets[0] if isinstance(item, ast.Assign) else item.target)] = (
                item.value.value
            )
    return found


def only_refuses(method: ast.FunctionDef | None) -> bool:
    last = method.body[-1] if method else None
    return isinstance(last, (ast.Raise, ast.Return)) and "NotImplementedError" in ast.unparse(last)


def read_metadata(folder: Path) -> dict[str, Any]:
    try:
        return load_mapping(folder / "metadata.yaml")
    except UsageError:
        return {}  # TorchBench's own class reads it too, and the cell reports what is wrong


def batch_sizes(folder: Path, known: dict[str, Any], metadata: dict[str, Any], gpu: str) -> dict[str, int]:
    sizes = {mode: size for mode in MODES if (size := known.get(f"DEFAULT_{mode.upper()}_BSIZE"))}
    if smaller := SMALLER_ON_CPU.search((folder / "__init__.py").read_text(errors="replace")):
        sizes["cpu.eval"] = int(smaller[1] or max(1, sizes.get("eval", 1) // int(smaller[2])))
    if known.get("ALLOW_CUSTOMIZE_BSIZE", True):
        for device, name in (("cpu", "cpu"), ("cuda", gpu)):
            advised = (metadata.get("devices") or {}).get(name) or {}
            sizes |= {f"{device}.{m}": advised[key] for m in MODES if (key := f"{m}_batch_size") in advised}
    return sizes


def skip_rules(name: str, known: dict[str, Any], metadata: dict[str, Any], gpu: str) -> list[dict[str, Any]]:
    rules = [
        {"model": name, "mode": mode, "reason": f"TorchBench has no {mode} test for it"}
        for mode in MODES
        if known and (only_refuses(known.get(mode)) or not known.get(f"DEFAULT_{mode.upper()}_BSIZE"))
    ]
    for absent in metadata.get("not_implemented") or []:
        device, mode = absent.get("device"), absent.get("test")
        device = "cuda" if device and device == gpu else device
        if device in (None, *DEVICES) and mode in (None, *MODES):
            reason = "its metadata.yaml lists this as not implemented"
            rules.append({"model": name, "device": device, "mode": mode, "reason": reason})
    return rules


def as_suite_file(checkout: Checkout, device: str) -> dict[str, Any]:
    bases: dict[str, ast.ClassDef] = {}
    for path in sorted(checkout.package.glob("util/**/model*.py")):
        bases |= classes_in(path)
    gpu = ""
    with suppress(UsageError):  # a login node may have nvidia-smi, and no driver
        gpu = (local_hardware(device) if is_nvidia(device) else None) or ""
    models, rules = {}, []
    for path in sorted(checkout.package.glob("models/*/__init__.py")):
        name, own, metadata = path.parent.name, classes_in(path), read_metadata(path.parent)
        known = members(own.get("Model"), bases | own)
        on_cuda = {f"cuda.{m}": p for m in MODES if (p := known.get(f"DEFAULT_{m.upper()}_CUDA_PRECISION"))}
        models[name] = {
            "torchbench": name,
            "batch_size": batch_sizes(path.parent, known, metadata, gpu),
            "fixed_batch_size": known.get("ALLOW_CUSTOMIZE_BSIZE") is False,
            "default_precision": {**on_cuda, "default": "native"},
            "tags": ["quick"] if name in QUICK_MODELS else [],
        }
        rules += skip_rules(name, known, metadata, gpu)
    return {"name": "torchbench", "models": models, "skip": rules}


@cache
def code_in(folder: Path) -> tuple[str, frozenset[str]]:
    """A fingerprint of the folder's code, and the modules that it imports."""
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".yaml") and path.is_file())
    imported = {name.decode() for path in files for name in IMPORTED.findall(path.read_bytes())}
    return digest([hash_file(path) for path in files]), frozenset(imported)
