"""`benchgrid init`: the files that lead from an empty folder to a first report."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from benchgrid.cli.sample_texts import BY_TASK, SENTENCES
from benchgrid.core.errors import UsageError, suggest
from benchgrid.core.files import write_atomically
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.quality import MEASURES, is_function
from benchgrid.core.tasks import EMBEDDING, Task, task_of
from benchgrid.core.traffic import is_table
from benchgrid.grid.model_files import config_of, model_file

SUMMARY = "write a starter config and suite into this folder"
LOCAL_CONFIG = "benchgrid.yaml"
CONFIG = """\
# `benchgrid run` reads this file. Any key can be overridden, as in: benchgrid run --config modes=train
suite: suite.yaml
backends: [eager, inductor] # also aoti, onnxruntime, openvino, lazy, openxla, or any that torch.compile knows
precisions: [fp32] # also bf16, fp16, amp, tf32, int8, int8_weights, int4_weights
modes: [eval] # also train
"""
TUNING_CONFIG = """\
# `benchgrid tune` reads this file. It searches all backends, precisions and variants unless you name some.
suite: suite.yaml
limits:
  latency_ms: # that 99% of requests must keep to, such as 100
  quality: # the least that a lower precision must keep, such as 0.99; without it, only fp32 is searched
"""
SUITE = """\
name: mine
models:
  {name}: {{{source}, batch_size: {batch_size}}}
  # resnet50: {{torchvision: resnet50, batch_size: 4}}
  # distilgpt2: {{huggingface: distilbert/distilgpt2, pretrained: true, new_tokens: 32}}
"""
MODELS = '''\
import torch


def my_model(batch_size):
    """Put your own model here. Return it with its inputs: a tensor, a tuple, or a dict."""
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 10))
    return model, torch.randn(batch_size, 256)
'''
TEXT_FILE = "text.txt"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json")
UNKNOWN_TASK = """\
The config.json of {model} could not be read, so the entry has no `quality`, and its text may not fit.
Check the name and the connection, or add one of these yourself: {measures}.\
"""


def is_pooled(model: str | Path) -> bool:
    """Sentence Transformers lists a model's parts. Its config may still name the head of its pretraining."""
    parts = model_file(model, "modules.json", download=True)
    return isinstance(parts, list) and any(str(part.get("type")).endswith("Pooling") for part in parts)


def reads_text(model: str | Path, config: dict[str, Any]) -> bool:
    """A model of speech has a vocabulary too, and a preprocessor for its sound."""
    if "text_config" in config:
        return True
    return "vocab_size" in config and model_file(model, "preprocessor_config.json", download=True) is None


def real_inputs(name: str, folder: Path) -> tuple[dict[str, str], Task | None]:
    """The keys of a Hugging Face entry, and its task if that can be told."""
    path = folder / Path(name).expanduser()
    saved = path if path.is_dir() else None
    model, keys = saved or name, {"pretrained": "true"}
    if (config := config_of(model, download=True)) is None:
        print(UNKNOWN_TASK.format(model=name, measures=", ".join(MEASURES)))
        return {**keys, "text": TEXT_FILE}, None
    task = task_of(config)
    if task is not EMBEDDING and is_pooled(model):
        task, keys["architecture"] = EMBEDDING, "AutoModel"
    has_tokenizer = not saved or any((saved / each).exists() for each in TOKENIZER_FILES)
    if has_tokenizer and reads_text(model, config):
        keys["text"] = TEXT_FILE
    return {**keys, "quality": task.quality}, task


def source_of(model: str) -> tuple[str, str]:
    """The entry's key and its value."""
    library, _, name = model.partition(":")
    if library in ("torchvision", "timm", "transformers", "huggingface") and name:
        return library, name
    if name:
        return "factory", model
    if model.endswith(".py"):
        raise UsageError(f"name the function that builds the model too, as in {model}:my_model.")
    return "huggingface", model


def copy_profile(name: str) -> Path:
    shipped = sorted(path.name for path in (WORKFLOW / "profiles").glob("slurm-*"))
    if name not in shipped:
        raise UsageError(f"--profile: unknown profile '{name}'. {suggest(name, shipped)}")
    relative = Path("profiles", name, "config.yaml")
    if relative.exists():
        raise UsageError(f"{relative} is already here, so nothing was written. Edit it, or move it away.")
    write_atomically(relative, (WORKFLOW / relative).read_bytes())
    return relative


def write_starter(model: str | None, folder: Path, traffic: str | None = None) -> list[str]:
    key, value = source_of(model or "models.py:my_model")
    name = re.split(r"[:/]", value.rstrip("/"))[-1]
    source = f"{key}: {json.dumps(value, ensure_ascii=False)}"
    more, task = real_inputs(value, folder) if key == "huggingface" else ({}, None)
    if traffic:
        if not (is_function(traffic) or (folder / traffic).is_file()):
            raise UsageError(f"--traffic: there is no file {traffic}. Correct the path.")
        if not is_table(Path(traffic)):  # lengths alone give no tokenizer, and nothing to rate quality on
            more.pop("text", None)
        more["traffic"] = json.dumps(traffic, ensure_ascii=False)
    source += "".join(f", {each}: {setting}" for each, setting in more.items())
    batch_size = 8 if key == "factory" else 1
    suite = SUITE.format(name=json.dumps(name, ensure_ascii=False), source=source, batch_size=batch_size)
    files = {
        LOCAL_CONFIG: TUNING_CONFIG if traffic else CONFIG,
        "suite.yaml": suite,
        **({} if model else {"models.py": MODELS}),
    }
    if "text" in more and not (folder / more["text"]).exists():
        files[more["text"]] = BY_TASK.get(task, SENTENCES)
    if taken := [name for name in files if (folder / name).exists()]:
        fix = "Move it away, or use another folder."
        if taken == ["models.py"]:
            fix = "To benchmark a model of it, name its function: benchgrid init models.py:my_model"
        raise UsageError(f"{taken[0]} is already here, so nothing was written. {fix}")
    for name, text in files.items():
        write_atomically(folder / name, text)
    return list(files)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    a_model = "file.py:function, torchvision:NAME, timm:NAME, or a Hugging Face id or folder"
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{a_model}; by default an example")
    parser.add_argument(
        "--traffic",
        metavar="FILE",
        help="a sample of real requests, for tune: texts, pairs, or lengths and counts",
    )
    parser.add_argument("--profile", help="instead, copy a cluster's profile to edit, such as slurm-gpu")


def execute(options: argparse.Namespace) -> int:
    run = " ".join(filter(None, [os.environ.get("BENCHGRID_RUN"), "benchgrid run"]))
    if options.profile:
        written = copy_profile(options.profile)
        print(f"Wrote {written}. Edit it, and type:\n  {run} --profile profiles/{options.profile}")
    elif options.traffic:
        written_files = ", ".join(write_starter(options.model, Path(), options.traffic))
        print(f"Wrote {written_files}. Fill in the limits in {LOCAL_CONFIG}, and type:\n  {run[:-3]}tune")
    else:
        print(f"Wrote {', '.join(write_starter(options.model, Path()))}. To measure, type:\n  {run}")
    return 0
