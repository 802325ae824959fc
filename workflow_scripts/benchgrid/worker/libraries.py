"""Architectures of torchvision, timm and transformers, with seeded weights and no download."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Built(NamedTuple):
    module: torch.nn.Module
    inputs: Any
    labels: torch.Tensor | None = None
    """Of a classifier, which then trains with cross-entropy."""


def classifier(module: torch.nn.Module, shape: list[int], classes: int, batch_size: int) -> Built:
    return Built(module, torch.randn(batch_size, *shape), torch.randint(classes, (batch_size,)))


def from_torchvision(entry: dict[str, Any], batch_size: int, mode: str) -> Built:
    import torchvision

    module = torchvision.models.get_model(entry["torchvision"], weights=None, **entry["args"])
    shape = entry["input_shape"] or [3, 224, 224]
    return classifier(module, shape, entry["args"].get("num_classes", 1000), batch_size)


def from_timm(entry: dict[str, Any], batch_size: int, mode: str) -> Built:
    import timm

    module = timm.create_model(entry["timm"], pretrained=False, **entry["args"])
    shape = entry["input_shape"] or module.pretrained_cfg["input_size"]
    return classifier(module, shape, module.num_classes, batch_size)


def from_transformers(entry: dict[str, Any], batch_size: int, mode: str) -> Built:
    import transformers

    architecture = getattr(transformers, entry["transformers"])
    config = architecture.config_class(**entry["args"])
    config.use_cache = False
    module = architecture(config)
    tokens = (batch_size, entry["sequence_length"] or 512)
    inputs = {"input_ids": torch.randint(config.vocab_size, tokens)}
    if mode == "train":
        inputs["labels"] = torch.randint(config.vocab_size, tokens)
    return Built(module, inputs)


LIBRARIES: dict[str, Callable[[dict[str, Any], int, str], Built]] = {
    "torchvision": from_torchvision,
    "timm": from_timm,
    "transformers": from_transformers,
}
