"""The steps whose answers are compared. A cell and its reference run the same ones, from the same state."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from benchgrid.core.reference import UNSEEN
from benchgrid.worker.checks.allowance import NOISE, norm
from benchgrid.worker.checks.answers import ALL_UPDATES, LOSS_OF_STEP, OWN, Answers
from benchgrid.worker.checks.input_writer import InputWriter
from benchgrid.worker.checks.sketch import Sketch, sketch_all, sketch_leaves
from benchgrid.worker.checks.unseen import moved_weight, number_of
from benchgrid.worker.models.state import INPUTS, OF_THE_MODULE, State, digest_of
from benchgrid.worker.parallel import group
from benchgrid.worker.seeding import seed_everything

# Drawing takes longer than a step, so the parts of a larger weight are all nudged alike.
MOST_DRAWN = 2**24


class Trials:
    """`change` names how the unseen inputs are made. Without one, they are a copy of the model's own.

    Make it while the inputs have their first values.
    """

    def __init__(self, state: State, seed: int, change: str | None = None) -> None:
        self.state, self.workload, self.seed, self.change = state, state.workload, seed, change
        self.writer = InputWriter(self.workload)
        self._own_batches = self.workload.batches
        self._start: str | None = None
        """Which weights the module has, while nothing has changed them."""
        self._weights_at: dict[str, Answers] = {}
        self.inputs_differ = False
        """From the model's own, in the trial that was last started."""

    def return_to_own_inputs(self) -> None:
        self.workload.batches = self._own_batches
        self.writer.restore()

    def return_to_first_weights(self) -> None:
        """For a step whose `results` are wanted. The optimizer keeps its state where they cannot show it."""
        workload, optimizer = self.workload, self.workload.optimizer
        # Nesterov's momentum is added to the gradients in place, and a user's optimizer may do anything.
        is_torchs = optimizer and type(optimizer).__module__.startswith("torch.")
        if is_torchs and not optimizer.defaults.get("nesterov") and len(workload.batches) == 1:
            self.state.rewind(weights_too=True)
        else:
            self.state.reset()

    def start_unseeded(self) -> None:
        """With the model's own inputs and state, while random numbers go on from the last step."""
        self.return_to_own_inputs()
        self.state.reset()

    def start_own(self) -> None:
        self.start_unseeded()
        self._start = OWN
        seed_everything(self.seed)

    def start_carried(self) -> None:
        """From the state that one step leaves. A first state of zeros would hide code that never reads it."""
        self.start_own()
        self.workload.step()
        if INPUTS in self.state.recurring:
            self.state.restore(INPUTS)
            self.workload.device.finish_step()

    def _write(self, change: str | None, trial: str) -> None:
        self.writer.choose(change)
        self.writer.write(number_of(trial))
        self.inputs_differ = self.writer.differs

    def start_changed(self, change: str | None, trial: str) -> None:
        """With other values in the same tensors, which code that keeps values would miss."""
        self.start_own()
        self._write(change, trial)

    def start_unseen(self) -> None:
        """In new tensors, which code that keeps an address would miss."""
        workload = self.workload
        self.return_to_own_inputs()
        self.state.reset(moved_weight)
        self._start = UNSEEN
        self._write(self.change, UNSEEN)
        if workload.reads_batches:
            workload.batches = workload.place(*self.writer.in_new_tensors())
            self.writer.restore()
        workload.device.finish_step()
        seed_everything(self.seed)

    def _trained_weights(self) -> dict[str, Any]:
        workload = self.workload
        weights = workload.module.named_parameters() if workload.training else []
        trained = {name: weight for name, weight in weights if weight.requires_grad}
        return (
            workload.counterparts.as_the_originals(trained) if trained and workload.counterparts else trained
        )

    def _held_tensors(self) -> dict[str, torch.Tensor]:
        """Buffers, caches and inputs. Of a rewrite's buffers, those that the original has too."""
        tensors, counterparts = self.state.tensors(), self.workload.counterparts
        if not counterparts:
            return tensors
        inputs = {name: each for name, each in tensors.items() if not name.startswith(OF_THE_MODULE)}
        return inputs | counterparts.renamed(tensors, OF_THE_MODULE)

    def rounding_of_updates(self) -> dict[str, float]:
        """The least noise in a gradient can turn a weight's last bit, which is much beside a small update."""
        last_bit = float(np.finfo(np.float32).eps)
        sketches = sketch_all(self._trained_weights(), "update")
        return {name: last_bit * norm(sketch.values) for name, sketch in sketches.items()}

    def nudge_weights(self) -> None:
        """Each by a share of itself of about fp32's tolerance."""
        self._start, generator = None, torch.Generator().manual_seed(0)
        for weight in filter(torch.is_floating_point, self.workload.module.parameters()):
            parts = (
                weight.detach().chunk(math.ceil(weight.numel() / MOST_DRAWN))
                if weight.numel() > MOST_DRAWN
                else [weight.detach()]
            )
            factors = torch.randn(parts[0].shape, generator=generator).mul_(NOISE).add_(1).to(weight.device)
            for part in parts:
                part.mul_(factors[tuple(map(slice, part.shape))])

    def _sketch_of_the_start(self) -> Answers:
        start, self._start = self._start, None
        known = self._weights_at.get(start) if start is not None else None
        sketches = known or sketch_all(self._trained_weights(), "update")
        if start is not None:
            self._weights_at[start] = sketches
        return sketches

    def _updates(self) -> Answers:
        """The change, not the new weight, in which a wrong or missing update would drown."""
        before, counterparts = self._first_weights, self.workload.counterparts
        if counterparts and counterparts.has_new_weights:  # clipping then scales all updates
            return {}
        return {
            name: after._replace(values=after.values - before[name].values) if name in before else after
            for name, after in sketch_all(self._trained_weights(), "update").items()
        }

    def _loss(self, result: Any) -> Answers:
        return sketch_all(self.workload.over_all_devices(result), "loss")

    def _gradients(self) -> Answers:
        inputs = [tensor for batch in self.workload.batches for tensor in batch.differentiable]
        wanted = {**self._trained_weights(), **{f"input {n}": each for n, each in enumerate(inputs, 1)}}
        # Compilers differ on whether an unused weight's gradient is absent or zero.
        found = {name: self.workload.gradient_of(tensor) for name, tensor in wanted.items()}
        return sketch_all(
            {name: np.zeros(wanted[name].shape, np.float32) if g is None else g for name, g in found.items()},
            "gradient",
        )

    def results(self, result: Any) -> Answers:
        """Of the step that gave it: the outputs, or the loss and gradients."""
        if self.workload.training:
            return {**self._loss(result), **self._gradients()}
        return sketch_all(result, "output")

    def take_results(self, step: Callable[[], Any] | None = None) -> Answers:
        self._start = None
        return group.of_first(self.results((step or self.workload.step)()))

    def take(self, step: Callable[[], Any] | None = None, also: Collection[str] = ()) -> Answers:
        """Runs a step. Of buffers, caches and inputs, the answers have those that it wrote, and `also`."""
        before = {name: digest_of(tensor) for name, tensor in self._held_tensors().items()}
        self._first_weights = self._sketch_of_the_start()
        answers = {**self.results((step or self.workload.step)()), **self._updates()}
        written = [
            (name, tensor)
            for name, tensor in self._held_tensors().items()
            if name in also or before.get(name) != digest_of(tensor)
        ]
        return group.of_first({**answers, **sketch_leaves(written)})

    def train_on(self, first: Answers, steps: int) -> Answers:
        """After `take` gave `first`: each loss up to `steps`, and what all steps did to the weights."""
        answers = {}
        for number in range(1, steps + 1):
            taken = first
            if number > 1:
                self.state.rewind()
                taken = self._loss(self.workload.step())
            if losses := [each.values.mean() for name, each in taken.items() if name.startswith("loss")]:
                answers[f"{LOSS_OF_STEP}{number}"] = Sketch((), np.mean(losses, keepdims=True))
        # As one vector: after a few steps, chance decides how far a single small tensor is off.
        if updates := [sketch.values for sketch in self._updates().values()]:
            together = np.concatenate(updates)
            answers[ALL_UPDATES] = Sketch(together.shape, together)
        return group.of_first(answers)
