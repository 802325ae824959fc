"""Turns the arguments of `benchgrid.measure` into a suite file and a config."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchgrid.api.objects import save
from benchgrid.core.cell import BASE_VARIANT
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_json
from benchgrid.core.pickles import objects_behind
from benchgrid.core.precisions import PRECISIONS

# Of a suite's entry. The first may be functions.
FUNCTIONS = ("step", "loss", "quality", "quality_data")
OF_TRAINING = ("optimizer", "clip_grad_norm", "accumulate")
ENTRY_KEYS = (*FUNCTIONS, *OF_TRAINING, "tolerance", "input_range", "pretrained", "keep_fp32", "grad_in_eval")
NOT_FOR_AN_OBJECT = (
    "suite",
    "models",
    "exclude",
    "batch_sizes",
    "torchbench_dir",
    "kernelbench_dir",
    "shard",
)
# Someone is waiting for the answer, and the page has its own charts.
DEFAULTS = {"backends": ["eager", "inductor"], "budget": 1, "plots": False}


def modules_of(model: Any) -> list[Any]:
    """The model itself, or those that a function uses."""
    return [
        each for each in (model, *objects_behind(model)) if isinstance(each, sys.modules["torch"].nn.Module)
    ]


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, sys.modules["torch"].Tensor):
        yield value
    elif isinstance(value, (Mapping, tuple, list)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)
    for module in modules_of(value):
        yield from (*module.parameters(), *module.buffers())


def without_the_rest(inputs: Any) -> Any:
    """A slice of a data set would be stored with all of that."""
    if type(inputs) in (tuple, list):
        return type(inputs)(map(without_the_rest, inputs))
    if type(inputs) is dict:
        return {name: without_the_rest(each) for name, each in inputs.items()}
    if (
        type(inputs) is sys.modules["torch"].Tensor
        and str(inputs.layout) == "torch.strided"
        and inputs.is_contiguous()
    ):
        is_a_part = inputs.untyped_storage().nbytes() > inputs.nbytes
        return inputs.detach().clone().requires_grad_(inputs.requires_grad) if is_a_part else inputs
    return inputs


def refuse_patched_classes(model: Any) -> None:
    """A cell would import such a class as its file has it."""
    for kind in {type(layer) for module in modules_of(model) for layer in module.modules()}:
        for base in (each for each in kind.__mro__ if each.__module__ != "__main__"):
            for name, value in vars(base).items():
                if getattr(value, "__globals__", {}).get("__name__") == "__main__":
                    fix = "Make the change in a subclass, or inside a rewrite."
                    raise UsageError(f"{base.__name__}.{name} was replaced in this process alone. {fix}")


def own_precision(tensors: list[Any]) -> str:
    """`native` casts nothing, for a model of several types."""
    types = {str(each.dtype).removeprefix("torch.") for each in tensors if each.is_floating_point()}
    return next((name for name in ("fp32", "bf16", "fp16") if types <= {PRECISIONS[name].dtype}), "native")


def as_plain(value: Any) -> Any:
    """As a config file would have it. A dtype, a device or a class is taken by its name."""
    if isinstance(value, Mapping):
        return {str(key): as_plain(each) for key, each in value.items()}
    if isinstance(value, (tuple, list, set, range)):
        return list(map(as_plain, value))
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.").removesuffix(":0")


def check_arguments(model: Any, rewrites: Any, keys: Mapping[str, Any]) -> None:
    if not callable(model) or isinstance(model, type) or "torch" not in sys.modules:
        raise UsageError(f"the model must be a torch module or a function, and not {model!r:.60}.")
    if not (isinstance(rewrites, Mapping) and all(map(callable, rewrites.values()))):
        raise UsageError('rewrites: give each a name, and a function or module, as in {"fused": fuse}.')
    if key := next((key for key in NOT_FOR_AN_OBJECT if key in keys), None):
        raise UsageError(
            f"{key}: this is for suites. Here the model and its inputs are given, so leave it out."
        )


def name_of(model: Any) -> str:
    return str(getattr(model, "__name__", type(model).__name__)).strip("<>")


def with_rewrites(config: dict[str, Any], rewrites: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    defined = {}
    for number, (name, rewrite) in enumerate(rewrites.items(), 1):
        is_ready = isinstance(rewrite, sys.modules["torch"].nn.Module)
        function = (lambda original, ready=rewrite: ready) if is_ready else rewrite
        defined[str(name)] = {"rewrite": save(function, folder / f"rewrite-{number}", f"the rewrite {name}")}
    define, variants = config.get("define") or {}, config.get("variants") or BASE_VARIANT
    define = {**define, "variants": {**define.get("variants", {}), **defined}}
    return {**config, "define": define, "variants": [variants, *defined]}


def write_request(
    model: Any, inputs: Any, labels: Any, rewrites: Mapping[str, Any], keys: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Returns the config. The suite and the objects go to `folder`."""
    refuse_patched_classes(model)
    inputs, labels = without_the_rest((inputs, labels))
    name, tensors = name_of(model), [*tensors_in(model), *tensors_in(inputs)]
    entry = {
        key: save(value, folder / key, f"the {key}") if callable(value) else as_plain(value)
        for key, value in keys.items()
        if key in ENTRY_KEYS
    }
    entry["factory"] = save(
        lambda batch_size: (model, inputs, labels), folder / "model", "the model or its inputs"
    )
    entry["batch_size"] = next((len(each) for each in tensors_in(inputs) if each.dim() and len(each)), 1)
    # A ready module was made from these very weights, so the check may not move them.
    if any(map(modules_of, rewrites.values())):
        entry["pretrained"] = True
    write_json(folder / "suite.yaml", {"name": name, "models": {name: entry}})
    device = next((each.device.type for each in tensors if each.device.type != "cpu"), "cpu")
    given = {
        key: as_plain(value) for key, value in keys.items() if key not in ENTRY_KEYS and value is not None
    }
    config = {
        **DEFAULTS,
        "precisions": own_precision(tensors),
        "device": device.replace("xla", "auto"),
        **given,
    }
    return with_rewrites({**config, "suite": str(folder / "suite.yaml")}, rewrites, folder)
