"""Architectures of timm, with seeded weights unless real ones are asked for."""

from __future__ import annotations

from typing import Any

from benchgrid.core.errors import nearest
from benchgrid.worker.models.built import Built, classifier


def from_timm(entry: dict[str, Any], batch_size: int, mode: str) -> Built:
    import timm

    name = entry["timm"]
    if ":" not in name and not timm.is_model(name):
        raise ValueError(f"unknown timm model '{name}'. {nearest(name, timm.list_models())}")
    module = timm.create_model(name, pretrained=bool(entry.get("pretrained")), **entry["args"])
    channels, *sides = module.pretrained_cfg["input_size"]
    sides = entry["args"].get("img_size", sides)
    shape = entry["input_shape"] or [
        entry["args"].get("in_chans", channels),
        *([sides] * 2 if isinstance(sides, int) else sides),
    ]
    return classifier(module, shape, module.num_classes, batch_size)
