"""The small files that describe a Hugging Face model, read without torch or transformers."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.core.tasks import Task, task_of

NO_TELEMETRY = "HF_HUB_DISABLE_TELEMETRY"


def hub_client() -> Callable[..., Any]:
    """The variable is read on import. It is put back, since records are reused by the shell's variables."""
    before = os.environ.get(NO_TELEMETRY)
    os.environ[NO_TELEMETRY] = "1"
    try:
        from huggingface_hub import hf_hub_download
    finally:
        if before is None:
            del os.environ[NO_TELEMETRY]
        else:
            os.environ[NO_TELEMETRY] = before
    return hf_hub_download


def model_file(model: str | Path, name: str, revision: str | None = None, download: bool = False) -> Any:
    """A JSON file of a folder or of an id on the Hub. None if it is absent, or cannot be had."""
    if isinstance(model, Path):
        path = model / name
    else:
        try:
            path = Path(hub_client()(model, name, revision=revision, local_files_only=not download))
        except Exception:  # the client may be absent, and its errors have no common base
            return None
    try:
        return json.loads(read_text(path)) if path.is_file() else None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: this is not JSON. Save the model again.") from None


def config_of(
    model: str | Path, revision: str | None = None, download: bool = False
) -> dict[str, Any] | None:
    config = model_file(model, "config.json", revision, download)
    return config if isinstance(config, dict) else None


def known_task(entry: dict[str, Any], saved: Path | None) -> Task | None:
    """Of an entry as the worker gets it. Planning downloads nothing, so a Hub model's may be unknown."""
    config = config_of(saved or entry["huggingface"], entry.get("revision"))
    if config is None or entry.get("new_tokens"):
        return None
    return task_of(config | entry["args"], entry.get("architecture"))
