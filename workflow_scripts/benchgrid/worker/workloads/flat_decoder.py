"""A decoder's forward as a function of tensors alone, with its keys and values as inputs and outputs."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from benchgrid.worker.backends.export import ExportError
from benchgrid.worker.loading import parameters_of

CACHE_NAMES = ("cache", "past_key_values")
# What generate() gives for each new token.
OF_TOKENS = ("input_ids", "position_ids")
# Tracing bakes in a size of 0 or 1, and may take two equal sizes for one.
TRACED_TOKENS, TRACED_PAST = 2, 3
Tensors = dict[str, torch.Tensor]


def cache_of(keys_and_values: Iterable[torch.Tensor]) -> Any:
    """It keeps all tokens even where attention has a sliding window, which the model's mask then applies."""
    from transformers.cache_utils import DynamicCache, DynamicLayer

    cache, tensors = DynamicCache(), iter(keys_and_values)
    for keys, values in zip(tensors, tensors):
        layer = DynamicLayer()  # its update() would copy them
        vars(layer).update(
            keys=keys, values=values, dtype=keys.dtype, device=keys.device, is_initialized=True
        )
        cache.layers.append(layer)
    return cache


def tensors_of(cache: Any, prefix: str) -> Tensors:
    return {
        f"{prefix}_{kind}_{number}": getattr(layer, kind)
        for number, layer in enumerate(cache.layers)
        for kind in ("keys", "values")
    }


def with_length(tensor: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    shape = list(tensor.shape)
    shape[axis] = length
    return tensor.new_zeros(shape)


def call_to_trace(call: tuple[Any, Tensors]) -> tuple[tuple[Any, Tensors], list[list[int]]]:
    """One that stands for the prompt and for every later token, and the axes that are free in it."""
    examples, free_axes = {}, []
    for name, tensor in call[1].items():
        axis, length = (-1, TRACED_TOKENS) if name in OF_TOKENS else (-2, TRACED_PAST)
        examples[name] = with_length(tensor, axis, length)
        free_axes.append([tensor.dim() + axis])
    return (call[0], examples), free_axes


class FlatDecoder:
    """Takes the place of the module's forward, so that generate() drives a runtime as it drives eager."""

    def __init__(self, module: Any, compiled: Callable[[Any], Any]) -> None:
        self._module, self._forward, parameters = module, module.forward, parameters_of(module)
        if module.config.is_encoder_decoder:
            raise ExportError("an encoder-decoder's generation cannot be exported: only a decoder's can")
        self.cache_name = next((name for name in CACHE_NAMES if name in parameters), "")
        if not self.cache_name or module.main_input_name != "input_ids":
            raise ExportError(f"{type(module).__name__} does not take tokens and a cache of keys and values")
        self._options: dict[str, Any] = {"use_cache": True, "return_dict": True}
        self._options |= {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._no_past: dict[int, Tensors] = {}

        def decoder(module: Any, **tensors: torch.Tensor) -> Tensors:
            """`module` tells the exporter whose weights these are."""
            tokens = {name: tensors.pop(name) for name in OF_TOKENS if name in tensors}
            cache = cache_of(tensors.values())
            logits = self._forward(**tokens, **{self.cache_name: cache}, **self._options).logits
            return OrderedDict(logits=logits[:, -1:], **tensors_of(cache, "present"))

        # generate() reads the signature.
        @functools.wraps(self._forward)
        def forward(**given: Any) -> Any:
            return self._call(given)

        self._decoder = compiled(decoder)
        module.forward = forward

    def _empty_past(self, input_ids: torch.Tensor) -> Tensors:
        """One token in eager shows the shapes, which no config gives for all models."""
        from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

        if len(input_ids) not in self._no_past:
            cache, name = DynamicCache(config=self._module.config), type(self._module).__name__
            if others := {type(each) for each in cache.layers} - {DynamicLayer, DynamicSlidingWindowLayer}:
                kinds = ", ".join(sorted(each.__name__ for each in others))
                raise ExportError(f"{name} keeps more than keys and values in its cache ({kinds})")
            with torch.autocast(input_ids.device.type, enabled=False):
                self._forward(input_ids=input_ids[:, :1], **{self.cache_name: cache}, **self._options)
            past = tensors_of(cache, "past")
            if not past or any(each is None for each in past.values()):
                raise ExportError(f"{name} does not keep keys and values for each of its layers")
            self._no_past[len(input_ids)] = {key: with_length(each, -2, 0) for key, each in past.items()}
        return self._no_past[len(input_ids)]

    def _call(self, given: dict[str, Any]) -> Any:
        """No prompt is padded, so the file needs no attention mask."""
        from transformers.modeling_outputs import CausalLMOutputWithPast

        tokens = {name: given[name] for name in OF_TOKENS if given.get(name) is not None}
        cache = given[self.cache_name]
        past = tensors_of(cache, "past") if cache.get_seq_length() else self._empty_past(given["input_ids"])
        logits, *present = self._decoder(self._module, **tokens, **past).values()
        return CausalLMOutputWithPast(logits=logits, **{self.cache_name: cache_of(present)})
