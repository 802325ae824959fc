"""torch's process-wide defaults."""

from __future__ import annotations

import torch

from benchgrid.worker.internals import optional


@optional
def forget_default_device() -> None:
    torch.set_default_device(None)
    # In torch 2.9 that leaves a None behind, on which get_default_device() raises.
    vars(torch._GLOBAL_DEVICE_CONTEXT).pop("device_context", None)
