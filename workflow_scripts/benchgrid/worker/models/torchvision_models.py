"""Architectures of torchvision, with seeded weights unless real ones are asked for."""

from __future__ import annotations

from typing import Any

import torch

from benchgrid.core.errors import nearest
from benchgrid.worker.loading import parameters_of
from benchgrid.worker.models.built import Built, classifier

VISION_SHAPES = {"optical_flow": [3, 256, 256], "detection": [3, 320, 320]}


def detector(module: torch.nn.Module, shape: list[int], batch_size: int, mode: str) -> Built:
    images = list(torch.rand(batch_size, *shape))
    if mode == "eval":
        return Built(module, (images,))
    height, width = shape[1:]
    target = {
        "boxes": torch.tensor([[width / 4, height / 4, width / 2, height / 2]]),
        "labels": torch.ones(1, dtype=torch.int64),
        "masks": torch.ones(1, height, width, dtype=torch.uint8),
        "keypoints": torch.tensor([width / 3, height / 3, 1]).repeat(1, 17, 1),
    }
    return Built(module, (images, [target] * batch_size), loss=lambda losses: sum(losses.values()))


def from_torchvision(entry: dict[str, Any], batch_size: int, mode: str) -> Built:
    from torchvision import models

    name = entry["torchvision"].strip().casefold()
    if name not in models.list_models():
        raise ValueError(
            f"unknown torchvision model '{entry['torchvision']}'. {nearest(name, models.list_models())}"
        )
    builder = models.get_model_builder(name)
    weights = models.get_model_weights(name).DEFAULT if entry.get("pretrained") else None
    options = {"weights": weights}
    if "weights_backbone" in parameters_of(builder):
        options["weights_backbone"] = None  # by default it is downloaded
    module = builder(**{**options, **entry["args"]})
    task = builder.__module__.split(".")[2]
    published = next(iter(models.get_model_weights(name)), None)
    side = getattr(published.transforms(), "crop_size", [224])[0] if published else 224
    usual = [3, 16, side, side] if task == "video" else [3, side, side]
    shape = entry["input_shape"] or VISION_SHAPES.get(task, usual)
    if task == "detection":
        return detector(module, shape, batch_size, mode)
    if task == "optical_flow":
        return Built(module, tuple(torch.randn(2, batch_size, *shape)))
    if task == "segmentation":
        return Built(module, torch.randn(batch_size, *shape), torch.randint(2, (batch_size, *shape[1:])))
    classes = entry["args"].get("num_classes", 400 if task == "video" else 1000)
    return classifier(module, shape, classes, batch_size)
