"""The table of built-in variants. worker/checks/evidence.py holds the check that each took effect."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from benchgrid.core.cell import BASE_VARIANT

FIXED_SHAPES = ("exact", "longest", "buckets")
SHAPES = ("dynamic", *FIXED_SHAPES)


@dataclass(frozen=True)
class Variant:
    env: dict[str, str] = field(default_factory=dict)
    compile: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of torch.compile."""
    channels_last: bool = False
    dynamic_batch: bool = False
    counter: str | None = None
    """An XLA counter, or `group.name` of a Dynamo counter, that must fire."""
    evidence: str | None = None
    when: dict[str, list[str]] = field(default_factory=dict)
    xla: bool | None = None
    """True for XLA backends alone, False for all others."""
    parallel: str | None = None
    """One of `PARALLEL`."""
    devices: int = 1
    rewrite: str | None = None
    """`file.py:function`, which is given the model and returns what is measured in its place."""
    is_candidate: bool = False
    """Of KernelBench: its rewrite is a class, whose file differs from model to model."""
    shapes: str | None = None
    """One of `SHAPES`: how requests of different lengths reach the model. None leaves it to the backend."""

    def for_entry(self, has_traffic: bool) -> Variant:
        """With traffic, it is the length that `dynamic` leaves free."""
        is_length = has_traffic and self.dynamic_batch
        return replace(self, dynamic_batch=False, evidence=None, shapes="dynamic") if is_length else self

    @property
    def has_fixed_shapes(self) -> bool:
        return self.shapes in FIXED_SHAPES

    @property
    def compiles_more_than_the_module(self) -> bool:
        return self.evidence in ("whole_step", "compiled_autograd")

    @property
    def warms_the_cache(self) -> bool:
        return self.evidence == "warm_cache"


INDUCTOR, IN_TRAIN = {"backend": ["inductor"]}, {"mode": ["train"]}
PARALLEL, USUAL_DEVICES, MOST_DEVICES = ("ddp", "fsdp"), 2, 256
VARIANTS = {
    BASE_VARIANT: Variant(),
    "stablehlo": Variant({"XLA_STABLEHLO_COMPILE": "1"}, counter="StableHloCompile", xla=True),
    "no_special_scalars": Variant({"XLA_NO_SPECIAL_SCALARS": "1"}, evidence="no_special_scalars", xla=True),
    "no_functionalization": Variant(
        {"XLA_DISABLE_FUNCTIONALIZATION": "1"}, evidence="no_functionalization", xla=True
    ),
    "dynamic": Variant(dynamic_batch=True, evidence="dynamic", xla=False),
    **{name: Variant(shapes=name) for name in FIXED_SHAPES},
    "fullgraph": Variant(compile={"fullgraph": True}, evidence="fullgraph"),
    "cudagraphs": Variant(
        compile={"mode": "reduce-overhead"}, evidence="cudagraphs", when={**INDUCTOR, "device": ["cuda"]}
    ),
    "max_autotune": Variant(
        compile={"mode": "max-autotune-no-cudagraphs"}, evidence="max_autotune", when=INDUCTOR
    ),
    "freezing": Variant(
        {"TORCHINDUCTOR_FREEZING": "1"}, evidence="freezing", when={**INDUCTOR, "mode": ["eval"]}
    ),
    "warm_cache": Variant(evidence="warm_cache", when=INDUCTOR),
    "mended_dropout": Variant(evidence="mended_dropout", when={"backend": ["openxla"], "mode": ["train"]}),
    "channels_last": Variant(channels_last=True, evidence="channels_last", xla=False),
    "whole_step": Variant(evidence="whole_step", when=IN_TRAIN),
    "compiled_autograd": Variant(evidence="compiled_autograd", when=IN_TRAIN),
    **{name: Variant(when=IN_TRAIN, parallel=name, devices=USUAL_DEVICES) for name in PARALLEL},
}
