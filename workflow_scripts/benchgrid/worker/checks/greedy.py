"""Whether a decoder would choose eager's tokens. Its step follows a script, so its logits must show that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from benchgrid.core.margins import judged
from benchgrid.core.precisions import Precision
from benchgrid.core.record_parts import Accuracy

# For each position: the likeliest token, and its lead over the next as a share of the logits' size.
Choices = list[list[float]]
# The allowance bounds the error of all logits together. One of them may be three times as far off.
OF_ONE_LOGIT = 3


def choices_in(logits: Sequence[torch.Tensor]) -> Choices:
    """Of a tensor for each token, with a row for each sample."""
    choices: Choices = []
    for rows in (each.detach().cpu().float() for each in logits):
        best = rows.topk(2).values
        sizes = rows.nan_to_num(0, 0, 0).square().mean(-1).sqrt()
        leads = ((best[:, 0] - best[:, 1]) / sizes).nan_to_num(0, 0, 0)
        choices += map(list, zip(rows.argmax(-1).tolist(), leads.tolist()))
    return choices


def with_tokens(accuracy: Accuracy, ours: Choices, eagers: Choices, rule: Precision) -> Accuracy:
    """Another token is a wrong answer, unless eager's two best are so close that rounding can swap them."""
    if not eagers or len(ours) != len(eagers):
        return accuracy
    leads = [lead for (token, lead), (own, _) in zip(eagers, ours) if own != token]
    accuracy = replace(accuracy, same_tokens=[len(eagers) - len(leads), len(eagers)])
    if not leads or not accuracy.otherwise or accuracy.otherwise[0] != "pass":
        return accuracy
    # As a margin, so that it is judged again when the entry's tolerance changes.
    eager_error = accuracy.eager_error or 0
    margin = {
        "tensor": "a logit",
        "error": max(leads) / 2,  # the least by which one of two that change places has moved
        "eager_error": eager_error,
        "allowed": OF_ONE_LOGIT * (rule.eager_multiple or Precision.eager_multiple) * eager_error,
        "tolerated": OF_ONE_LOGIT,
        "remark": f", and its greedy token is not eager's at {len(leads)} of {len(eagers)} positions",
    }
    return judged(replace(accuracy, margins=[*(accuracy.margins or []), margin]), accuracy.tolerance)
