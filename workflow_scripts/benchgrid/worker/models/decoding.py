"""A step of generate(), and the times of its tokens."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import torch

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


def encoders_of(module: Any) -> list[torch.nn.Module]:
    """generate() runs an encoder by itself, before its first call of the model."""
    return [module.get_encoder()] if module.config.is_encoder_decoder else []


class TokenTimes(NamedTuple):
    first_token_ms: float
    next_token_ms: float


class Decoder:
    """Decodes, and notes when the model is called. generate() has each token before it calls it again."""

    def __init__(self) -> None:
        self._times: list[TokenTimes] = []

    def __call__(self, module: Any, inputs: Inputs) -> Any:
        calls, start = [], time.perf_counter()
        with module.register_forward_pre_hook(lambda *_: calls.append(time.perf_counter())):
            logits = decode(module, inputs)
        # No call follows the last token, so it counts only where it is the only one of its kind.
        tokens = [*calls[1:], *([time.perf_counter()] if len(calls) < 3 else [])]
        later_s = (tokens[-1] - tokens[0]) / max(len(tokens) - 1, 1)
        self._times.append(TokenTimes(1000 * (tokens[0] - start), 1000 * later_s))
        return logits

    def take_times(self) -> list[TokenTimes]:
        times, self._times = self._times, []
        return times
