"""A step of generate(), and the times of its tokens."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import torch

from benchgrid.worker.models.placement import EntryPoint
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import CallToTrace
from benchgrid.worker.workloads.flat_decoder import CACHE_NAMES, FlatDecoder, cache_of, call_to_trace
from benchgrid.worker.workloads.inference import Inference

Inputs = dict[str, torch.Tensor]
# generate() needs a token for padding, and hides every such token of the prompt from the model.
NO_TOKEN = 2**31 - 1


def decode(module: Any, inputs: Inputs, cache: dict[str, Any]) -> Any:
    """generate() with a key-value cache, held to a seeded text. `cache` may give it one, by its keyword.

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
        cache_implementation=None if cache else "static",
        disable_compile=True,  # on a GPU it would compile an eager cell
        eos_token_id=[],
        pad_token_id=NO_TOKEN,
        decoder_start_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )

    def follow(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(scores).scatter(1, next(tokens), 1.0)

    return module.generate(**prompt, **cache, generation_config=settings, logits_processor=[follow])


class Decoding(Inference):
    """With CUDA graphs, the prompt is read in eager and the cache is kept.

    transformers fixes a cache's addresses only outside compiled code, and a graph is recorded for them.
    """

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.own_step = self._decode
        self._times: list[dict[str, float]] = []
        self._calls: list[float] = []
        self._caches: dict[Any, dict[str, Any]] = {}
        self._flat: FlatDecoder | None = None

    def call_to_trace(self) -> CallToTrace | None:
        return call_to_trace

    def compile(self, compiled: Callable[[Any], Any]) -> None:
        if self.spec.backend.runtime:
            self._flat = FlatDecoder(self.module, compiled)
            return

        def after_the_prompt(function: Callable[..., Any]) -> Callable[..., Any]:
            replayed = compiled(function)

            @functools.wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                return (replayed if len(self._calls) > 1 else function)(*args, **kwargs)

            return call

        has_later_calls = self.spec.model["new_tokens"] > 1
        super().compile(after_the_prompt if self.device.replays_graphs and has_later_calls else compiled)

    def _before_a_call(self, new_tokens: int) -> None:
        # On a GPU, generate() calls the model again before it has the last token.
        if self.device.handle.type == "cuda" and len(self._calls) in (1, new_tokens - 1):
            self.device.finish_step()
        self.device.begin_step()
        self._calls.append(time.perf_counter())

    def _decode(self, module: Any, inputs: Inputs) -> Any:
        start, sizes = time.perf_counter(), tuple(each.shape for each in inputs.values())
        calls = self._calls = []
        for cache in (kept := self._caches.get(sizes, {})).values():
            cache.reset()
        if self._flat:
            kept = {self._flat.cache_name: cache_of([])}
        with module.register_forward_pre_hook(lambda *_: self._before_a_call(inputs["script"].shape[1])):
            output = decode(module, inputs, kept)
        if self.device.replays_graphs and not self._flat:
            self._caches[sizes] = next(({name: output[name]} for name in CACHE_NAMES if name in output), {})
        # No call follows the last token, so it counts only where it is the only one of its kind.
        tokens = calls[1:] if len(calls) > 2 else [*calls[1:], time.perf_counter()]
        later_s = (tokens[-1] - tokens[0]) / max(len(tokens) - 1, 1)
        self._times.append({"first_token_ms": 1000 * (tokens[0] - start), "next_token_ms": 1000 * later_s})
        return output.logits

    def take_step_metrics(self) -> list[dict[str, float]]:
        times, self._times = self._times, []
        return times

    def token_logits(self, result: Any) -> list[torch.Tensor]:
        return tensors_in(result)

    def known_entry_points(self) -> list[EntryPoint]:
        """generate() runs an encoder by itself, before its first call of the model."""
        has_encoder = self.module.config.is_encoder_decoder
        return [EntryPoint(self.module.get_encoder(), "forward")] if has_encoder else []

    def reads_of_each_weight(self) -> int:
        """Each token reads a decoder's again. An encoder's are read once, and are not told from those."""
        return 1 if self.module.config.is_encoder_decoder else int(self.spec.model["new_tokens"])
