"""Whether a decoder would choose eager's tokens. Its step follows a script, so its logits must show that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from benchgrid.core.precisions import Precision
from benchgrid.core.record_parts import Accuracy

# For each position: the likeliest token, and its lead over the next as a share of the logits' size.
Choices = list[list[float]]
# The allowance bounds the error of all logits together. Two of them may each be three times as far off.
OF_TWO_LOGITS = 6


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
    tolerance = rule.tolerance if accuracy.tolerance is None else accuracy.tolerance
    allowed = tolerance + (rule.eager_multiple or Precision.eager_multiple) * (accuracy.eager_error or 0)
    if accuracy.verdict == "pass" and (wrong := sum(lead > OF_TWO_LOGITS * allowed for lead in leads)):
        reason = f"its greedy token is not eager's at {wrong} of {len(eagers)} positions without a tie"
        return replace(accuracy, verdict="fail", reason=reason, margins=None, otherwise=None)
    return accuracy
