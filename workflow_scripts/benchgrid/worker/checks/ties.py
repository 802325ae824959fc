"""Integer and boolean outputs, which rounding can change where the value behind them is near a tie."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from benchgrid.worker.checks.answers import Answers, is_written
from benchgrid.worker.checks.sketch import Sketch
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.tensors import is_plain

# Each draw of noise is added and then subtracted, so that a tie is crossed from whichever side it is on.
DRAWS, TOLERANCES = 4, 3
# In a 16-bit type the noise is only a few times the rounding, and its draws miss this share of the ties.
COARSE_TOLERANCE, MISSED = 1e-3, 0.02


def with_ties(answers: Answers, trials: Trials, start: Callable[[], None], tolerance: float) -> Answers:
    """Adds to each such output the least and the most that an element becomes under noise of that size."""
    bounds = {
        name: np.stack([sketch.elements] * 2)
        for name, sketch in answers.items()
        if sketch.elements is not None and not is_written(name)
    }
    for draw in range(2 * DRAWS if bounds else 0):
        start()
        held = {id(each): each for each in (*trials.workload.module.parameters(), *trials.workload.inputs)}
        tensors = [each.detach() for each in held.values() if each.is_floating_point() and is_plain(each)]
        originals, generator = [each.clone() for each in tensors], torch.Generator().manual_seed(draw // 2)
        for tensor in tensors:
            noise = torch.randn(tensor.shape, generator=generator).to(tensor.device)
            # Whole numbers may be masks or counts.
            tensor.mul_(1 + (-1) ** draw * TOLERANCES * tolerance * noise * (tensor != tensor.round()))
        try:
            drawn = trials.take_results()
        except Exception:  # the model refuses such inputs, and these outputs must then be exact
            drawn = {}
        for tensor, original in zip(tensors, originals):
            tensor.copy_(original)
        for name, (low, high) in bounds.items():
            if name in drawn and (found := drawn[name].elements) is not None and found.shape == low.shape:
                np.minimum(low, found, out=low)
                np.maximum(high, found, out=high)
    return {name: sketch._replace(ties=bounds.get(name)) for name, sketch in answers.items()}


def beyond_ties(found: Sketch, eager: Sketch, tolerance: float) -> int | None:
    """How many elements differ where no tie explains it. None if that is not known."""
    if found.elements is None or eager.ties is None:
        return None
    low, high = eager.ties
    wrong = int(((found.elements < low) | (found.elements > high)).sum())
    missed = np.ceil(MISSED * (low != high).sum()) if tolerance > COARSE_TOLERANCE else 0
    return wrong if wrong > missed else 0
