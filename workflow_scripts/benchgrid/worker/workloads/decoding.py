"""A step of generate(), and the times of its tokens."""

from __future__ import annotations

import time
from typing import Any

import torch

from benchgrid.worker.models.placement import EntryPoint
from benchgrid.worker.workloads.inference import Inference

Inputs = dict[str, torch.Tensor]


def decode(module: Any, inputs: Inputs) -> Any:
    """generate() with a key-value cache, held to a seeded text.

    Left to itself, one rounding would choose another token, and no later answer could be compared.
    """
    from transformers import GenerationConfig

    prompt = dict(inputs)
    script = prompt.pop("script")
    tokens = iter(script.split(1, dim=1))
    settings = GenerationConfig(
        max_new_tokens=script.shape[1],
        do_sample=False,
        num_beams=1,
        use_cache=True,
        cache_implementation="static",
        disable_compile=True,  # on a GPU it would compile an eager cell
        eos_token_id=[],
        pad_token_id=0,
        decoder_start_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )

    def follow(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(scores).scatter(1, next(tokens), 1.0)

    return module.generate(**prompt, generation_config=settings, logits_processor=[follow]).logits


class Decoding(Inference):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.own_step = self._decode
        self._times: list[dict[str, float]] = []

    def _decode(self, module: Any, inputs: Inputs) -> Any:
        """Notes when the model is called. generate() has each token before it calls it again."""
        calls, start = [], time.perf_counter()
        with module.register_forward_pre_hook(lambda *_: calls.append(time.perf_counter())):
            logits = decode(module, inputs)
        # No call follows the last token, so it counts only where it is the only one of its kind.
        tokens = calls[1:] if len(calls) > 2 else [*calls[1:], time.perf_counter()]
        later_s = (tokens[-1] - tokens[0]) / max(len(tokens) - 1, 1)
        self._times.append({"first_token_ms": 1000 * (tokens[0] - start), "next_token_ms": 1000 * later_s})
        return logits

    def take_step_metrics(self) -> list[dict[str, float]]:
        times, self._times = self._times, []
        return times

    def known_entry_points(self) -> list[EntryPoint]:
        """generate() runs an encoder by itself, before its first call of the model."""
        has_encoder = self.module.config.is_encoder_decoder
        return [EntryPoint(self.module.get_encoder(), "forward")] if has_encoder else []

    def reads_of_each_weight(self) -> int:
        """Each token reads a decoder's again. An encoder's are read once, and are not told from those."""
        return 1 if self.module.config.is_encoder_decoder else int(self.spec.model["new_tokens"])
