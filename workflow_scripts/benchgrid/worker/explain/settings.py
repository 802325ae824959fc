"""The process-wide settings of torch, its compilers and XLA, as text that two processes can compare."""

from __future__ import annotations

import os
import re

import torch

from benchgrid.core.secrets import fit_to_share
from benchgrid.core.spec import Spec
from benchgrid.core.variables import changes_a_cell
from benchgrid.worker.internals.graphs import compiler_settings

SWITCHES = {
    "torch.get_float32_matmul_precision()": torch.get_float32_matmul_precision,
    "torch.are_deterministic_algorithms_enabled()": torch.are_deterministic_algorithms_enabled,
    "torch.backends.cpu.get_cpu_capability()": torch.backends.cpu.get_cpu_capability,
    "torch.backends.cuda.matmul.allow_tf32": lambda: torch.backends.cuda.matmul.allow_tf32,
    "torch.backends.cudnn.allow_tf32": lambda: torch.backends.cudnn.allow_tf32,
    "torch.backends.cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
    "torch.backends.mkldnn.enabled": lambda: torch.backends.mkldnn.enabled,
    "torch.get_num_threads()": torch.get_num_threads,
}


def is_plain(value: object) -> bool:
    """Functions and other objects print with an address, and so always differ."""
    if isinstance(value, (list, tuple)):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    return value is None or isinstance(value, (int, float, str))


def settings_in_force(spec: Spec, scratch: str) -> dict[str, str]:
    """torch_xla keeps its defaults in variables, which it sets when it is imported."""
    found = {name: read() for name, read in SWITCHES.items()} | (compiler_settings() or {})
    variables = {name: value for name, value in os.environ.items() if changes_a_cell(name)} | spec.variables
    found |= {f"${name}": value for name, value in fit_to_share(variables).items()}
    found |= {f"torch.compile({name}=)": value for name, value in spec.compile_arguments.items()}
    # A revision runs in a folder of its own, where Dynamo would put its debug files.
    debug = os.path.join(os.getcwd(), "torch_compile_debug")
    paths = re.compile("|".join(map(re.escape, (scratch, os.path.dirname(torch.__file__), debug))))
    return {name: paths.sub("…", str(value)) for name, value in found.items() if is_plain(value)}
