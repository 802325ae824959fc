"""How a Sentence Transformers model makes one embedding of its tokens' states."""

from __future__ import annotations

from benchgrid.core.typed_json import Json
from benchgrid.worker.models.huggingface import saved_with
from benchgrid.worker.shipping.load import POOLINGS


def pooling_of(entry: Json) -> Json | None:
    """None for any other model, and for one with a part that load.py lacks, such as a dense layer."""
    modules = saved_with(entry, "modules.json")
    kinds = [str(each.get("type")).rpartition(".")[2] for each in modules or []]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return None
    config = saved_with(entry, f"{modules[1]['path']}/config.json") or {}
    modes = [
        key.removeprefix("pooling_mode_")
        for key, on in config.items()
        if key.startswith("pooling_mode") and on
    ]
    if len(modes) != 1 or modes[0] not in POOLINGS:
        return None
    return {"mode": modes[0], "normalize": "Normalize" in kinds}
