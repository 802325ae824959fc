"""Seeds every global generator that a model may draw from."""

from __future__ import annotations

import random

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.random.manual_seed(seed)  # TorchBench replaces `torch.manual_seed` with one that ignores the seed
