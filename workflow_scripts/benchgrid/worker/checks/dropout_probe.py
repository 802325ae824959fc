"""Runs each kind of dropout on ones, so that the share dropped and the scale of the rest can be read."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from benchgrid.worker.checks.dropout_rates import NEGLIGIBLE_RATE
from benchgrid.worker.devices import Device
from benchgrid.worker.seeding import seed_everything

SIDE = 256
MOST_RATES = 3
# A right backend is further from the rate than this many standard deviations once in 500 million.
SIGMAS = 6
Use = tuple[str, float]


def attention(ones: torch.Tensor, rate: float) -> torch.Tensor:
    """With equal scores and the identity for values, the result is the mask itself."""
    level = ones.new_zeros(1, 1, SIDE, SIDE)
    values = SIDE * torch.eye(SIDE, dtype=ones.dtype, device=ones.device)[None, None]
    return functional.scaled_dot_product_attention(level, level, values, dropout_p=rate)[0, 0] * ones


KINDS: dict[str, Callable[[torch.Tensor, float], torch.Tensor]] = {
    "dropout": lambda ones, rate: functional.dropout(ones, rate, True),
    "in-place dropout": lambda ones, rate: functional.dropout(ones.clone(), rate, True, True),
    "channel dropout": lambda ones, rate: functional.dropout2d(ones[:, :, None, None], rate, True)[
        :, :, 0, 0
    ],
    "attention dropout": attention,
    "a Bernoulli mask": lambda ones, rate: (
        ones * ones.new_empty(ones.shape).bernoulli_(1 - rate) / (1 - rate)
    ),
}


class Probed(NamedTuple):
    fault: str
    """Empty if there is none."""
    draws_eagers_masks: bool
    least_rate: float
    """At which this backend drops nothing and scales nothing."""


def chosen_uses(uses: list[Use]) -> list[Use]:
    """A few rates of each kind. Stochastic depth has another in every layer."""
    rates = {kind: sorted((rate for of, rate in uses if of == kind), reverse=True) for kind in KINDS}
    return [(kind, rate) for kind in KINDS for rate in rates[kind][:MOST_RATES]]


def fault_in(output: torch.Tensor, gradient: torch.Tensor, use: Use, dtype: torch.dtype) -> str:
    (kind, rate), rounding = use, 2 * torch.finfo(dtype).eps
    dropped, kept = (output == 0).float().mean().item(), output[output != 0]
    if abs(dropped - rate) > SIGMAS * math.sqrt(rate * (1 - rate) / output.numel()) + rounding / 2:
        return f"{kind} at p={rate:g} drops {dropped:.1%} of the elements"
    allowed = max(rounding, 1e-4)
    if not ((kept * (1 - rate) - 1).abs() <= allowed).all():
        scale = kept.mean().item()
        how = ", which is 1/p" if abs(scale * rate - 1) <= allowed else ""
        return f"{kind} at p={rate:g} scales by {scale:.4g}{how}, not by 1/(1 - p) = {1 / (1 - rate):.4g}"
    if not torch.allclose(gradient, output, rtol=allowed):
        return f"{kind} at p={rate:g} has another mask or scale in the backward pass"
    return ""


def probe_dropout(
    uses: list[Use], compiled: Callable[[Any], Any], device: Device, dtype: torch.dtype
) -> Probed:
    uses = [*chosen_uses(uses), ("dropout", NEGLIGIBLE_RATE)]
    functions = [(KINDS[kind], rate) for kind, rate in uses]

    def apply_all(inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [function(ones, rate) for ones, (function, rate) in zip(inputs, functions)]

    def run(function: Callable[[Any], Any]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        inputs = [torch.ones(SIDE, SIDE, dtype=dtype).to(device.handle).requires_grad_() for _ in uses]
        device.begin_step()
        outputs = function(inputs)
        gradients = torch.autograd.grad(outputs, inputs, [torch.ones_like(each) for each in outputs])
        device.finish_step()
        return [
            (a.detach().cpu().float().clone(), b.cpu().float().clone()) for a, b in zip(outputs, gradients)
        ]

    seed_everything(0)
    eagers = run(apply_all)
    seed_everything(0)
    *found, (negligible, _) = run(compiled(apply_all))
    faults = (fault_in(output, gradient, use, dtype) for (output, gradient), use in zip(found, uses))
    return Probed(
        next(filter(None, faults), ""),
        bool(found) and all(torch.equal(ours[0] == 0, theirs[0] == 0) for ours, theirs in zip(found, eagers)),
        NEGLIGIBLE_RATE if (negligible - 1).abs().max() < 0.01 else 0.0,
    )
