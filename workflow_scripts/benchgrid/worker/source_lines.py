"""Finds the model's own line among the frames of a stack."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.dependencies import INSTALL_FOLDERS
from benchgrid.core.packaged import PACKAGE

NOT_THE_MODELS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(torch.__file__).parent}_xla/",
    f"{PACKAGE}/",
    "<",
)


def source_line(places: Iterable[tuple[str, Any]], folder: str | None) -> str:
    """Of files and lines, innermost first: the first in the model's own code, or else in torch's layers."""
    places = list(places)
    own = [each for each in places if not each[0].startswith(NOT_THE_MODELS)]
    for file, line in (own or [each for each in places if "/torch/nn/modules/" in each[0]])[:1]:
        inside = re.split(f"/(?:{'|'.join(INSTALL_FOLDERS)})/", file)[-1]
        return f"{inside.removeprefix(f'{folder}/')}:{line}"
    return ""


def line_that_raised(error: BaseException, folder: str | None) -> str:
    places = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    return source_line(reversed(places), folder)


def line_of_node(node: torch.fx.Node, folder: str | None) -> str:
    places = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    return source_line(reversed(places), folder)


def line_of_failed_node(error: BaseException, folder: str | None) -> str:
    """Of the graph's node that a compiler or converter was at when it raised."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    held = (frame.f_locals.get(name) for frame in reversed(frames) for name in ("node", "n"))
    return next((line_of_node(each, folder) for each in held if isinstance(each, torch.fx.Node)), "")
