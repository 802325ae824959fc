"""Models of transformers, by class, by id or from a folder, with the inputs and labels of their task."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.errors import suggest
from benchgrid.core.samples import Sample, samples_in
from benchgrid.core.tasks import LANGUAGE_MODEL, Task, task_of
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.loading import parameters_of
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.text import Text
from benchgrid.worker.workloads.decoding import Inputs

TOKENS, AUDIO_SAMPLES = 512, 16000
MOST_TIMED_BATCHES = 8
Entry = dict[str, Any]


def vocabulary(module: Any) -> int:
    return module.config.get_text_config(decoder=True).vocab_size


def saved_with(entry: Entry, name: str) -> Any:
    """The JSON file of that name beside the model's weights, if there is one."""
    from transformers.utils import cached_file

    try:
        path = entry.get("huggingface") and cached_file(
            entry["huggingface"], name, revision=entry.get("revision")
        )
    except OSError:
        return None
    return json.loads(Path(path).read_bytes()) if path else None


def token_count(module: Any, entry: Entry) -> int:
    longest = getattr(module.config.get_text_config(), "max_position_embeddings", None) or 0
    if hasattr(getattr(module.base_model, "embeddings", None), "padding_idx"):
        longest -= 2  # as in RoBERTa
    room = longest - (entry.get("new_tokens") or 0)
    # Cut elsewhere, a long request would get another embedding than Sentence Transformers gives it.
    own = entry.get("traffic") and saved_with(entry, "sentence_bert_config.json")
    usual = (own or {}).get("max_seq_length") or TOKENS
    return entry["sequence_length"] or (min(usual, room) if room > 0 else usual)


def main_input(module: Any, entry: Entry, batch_size: int) -> Inputs:
    config, name = module.config, module.main_input_name
    if name == "input_ids":
        return {name: torch.randint(vocabulary(module), (batch_size, token_count(module, entry)))}
    if entry["input_shape"]:
        shape = entry["input_shape"]
    elif name == "input_features" and hasattr(config, "max_source_positions"):
        shape = [config.num_mel_bins, 2 * config.max_source_positions]
    elif name == "input_values":
        shape = [entry["sequence_length"] or AUDIO_SAMPLES]
    elif name == "pixel_values":
        images = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
        side = getattr(images, "image_size", 224)
        shape = [getattr(images, "num_channels", 3), *([side] * 2 if isinstance(side, int) else side)]
    else:
        raise ValueError(f"this model takes {name}: give the entry an `input_shape`, or use a factory")
    return {name: torch.randn(batch_size, *shape)}


def labels_for(module: Any, tokens: tuple[int, int]) -> Inputs:
    """Those with which the model computes the loss of its task."""
    task, (batch_size, length) = type(module).__name__, tokens
    if task.endswith("QuestionAnswering"):
        return {name: torch.randint(length, (batch_size,)) for name in ("start_positions", "end_positions")}
    if task.endswith("Classification"):
        classes, shape = module.config.num_labels, tokens if "Token" in task else (batch_size,)
        return {"labels": torch.randint(classes, shape) if classes > 1 else torch.randn(shape)}
    if task.endswith("CTC"):
        return {"labels": torch.randint(1, vocabulary(module), (batch_size, 8))}
    if module.can_generate() or "LM" in task:
        return {"labels": torch.randint(vocabulary(module), tokens)}
    return {}


def for_its_task(module: Any, entry: Entry, inputs: Inputs, batch_size: int, mode: str) -> Inputs:
    text = inputs.get("input_ids")
    tokens = (batch_size, (entry["sequence_length"] or 128) if text is None else text.shape[1])
    labels = labels_for(module, tokens) if mode == "train" else {}
    decodes = "decoder_input_ids" in parameters_of(module) and "Classification" not in type(module).__name__
    if decodes and not labels:
        is_real = "attention_mask" in inputs
        inputs["decoder_input_ids"] = (
            inputs["input_ids"].clone() if is_real else torch.randint(vocabulary(module), tokens)
        )
    return {**inputs, **labels}


def task_of_module(module: Any) -> Task:
    return task_of(module.config.to_dict(), type(module).__name__)


def samples_for(module: Any, entry: Entry, file: str) -> list[Sample]:
    task = LANGUAGE_MODEL if module.can_generate() else task_of_module(module)
    return samples_in(Path(entry["folder"], file), task)


def batches_of_text(
    module: Any, entry: Entry, samples: list[Sample], batch_size: int, mode: str
) -> Iterator[Inputs]:
    text, tokens = Text(entry, samples), token_count(module, entry)
    if new_tokens := entry.get("new_tokens"):
        return text.prompts(batch_size, tokens, new_tokens)
    batches = text.batches(batch_size, tokens, parameters_of(module))
    return (for_its_task(module, entry, inputs, batch_size, mode) for inputs in batches)


def takes_text(module: Any) -> bool:
    return module.main_input_name == "input_ids"


def with_inputs(module: Any, entry: Entry, batch_size: int, mode: str) -> Built:
    if new_tokens := entry.get("new_tokens"):
        if not module.can_generate():
            raise ValueError(f"{type(module).__name__} cannot generate: take `new_tokens` out of the entry")
        module.generation_config = type(module.generation_config)()  # a checkpoint's own may stop early
    else:
        for config in (module.config, module.config.get_text_config(decoder=True)):
            config.use_cache = False
    if entry.get("text") and takes_text(module) and not entry.get("traffic"):
        batches = batches_of_text(module, entry, samples_for(module, entry, entry["text"]), batch_size, mode)
        timed = list(itertools.islice(batches, 1 if new_tokens else MOST_TIMED_BATCHES))
        return Built(module, timed if timed[1:] else timed[0])
    inputs = main_input(module, entry, batch_size)
    if new_tokens:
        inputs["script"] = torch.randint(1, vocabulary(module), (batch_size, new_tokens))
        return Built(module, inputs)
    return Built(module, for_its_task(module, entry, inputs, batch_size, mode))


def architecture_named(name: str) -> Any:
    import transformers

    with gc_paused():  # its classes load on first use
        if not hasattr(transformers, name):
            raise ValueError(f"transformers has no class '{name}'. {suggest(name, dir(transformers))}")
    return getattr(transformers, name)


def from_transformers(entry: Entry, batch_size: int, mode: str) -> Built:
    architecture = architecture_named(entry["transformers"])
    config = architecture.config_class(**entry["args"])
    if entry["input_shape"] and hasattr(config, "max_source_positions"):
        config.max_source_positions = entry["input_shape"][-1] // 2
    return with_inputs(architecture(config), entry, batch_size, mode)


def from_huggingface(entry: Entry, batch_size: int, mode: str) -> Built:
    import transformers

    name, trusted = entry["huggingface"], bool(entry.get("trust_remote_code"))
    where = {"revision": entry.get("revision"), "trust_remote_code": trusted}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **where, **entry["args"])
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        fix = "if you trust it, add `trust_remote_code: true` to the entry"
        raise ValueError(f"{name} wants to run code of its own: {fix}") from None
    own = tuple(config.architectures or [""])
    remote = [
        auto
        for auto, code in getattr(config, "auto_map", {}).items()
        if trusted and auto.startswith("AutoModel") and code.endswith(own)
    ]
    with gc_paused():
        known = [each for each in config.architectures or [] if hasattr(transformers, each)]
    chosen = entry.get("architecture") or [*remote, *known, "AutoModel"][0]
    architecture = architecture_named(chosen)
    if entry.get("pretrained"):
        module = architecture.from_pretrained(name, config=config, dtype=torch.float32, **where)
    elif chosen.startswith("Auto"):
        module = architecture.from_config(config, dtype=torch.float32, trust_remote_code=trusted)
    else:
        module = architecture(config)
    return with_inputs(module, entry, batch_size, mode)
