"""One model of a suite file. docs/suites.md describes its keys."""

import sys
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from benchgrid.core.cell import MODES
from benchgrid.core.devices import DEVICES
from benchgrid.core.errors import choose
from benchgrid.core.precisions import PRECISION_ALIASES, PRECISIONS
from benchgrid.core.quality import MEASURES, is_function
from benchgrid.core.traffic import OWN_INPUTS
from benchgrid.core.workloads import WORKLOAD_KEYS
from benchgrid.grid.schema import Listed, Strict, Text, Variables, defined, one_of

LIBRARIES = ("torchvision", "timm", "transformers")
SOURCES = ("factory", *LIBRARIES, "huggingface", "torchbench", "kernelbench")
OPTIONS = ("pretrained", "architecture", "revision", "trust_remote_code", "step", "keep_fp32", "grad_in_eval")
OPTIONS_IN_EVAL = ("quality", "quality_data", "traffic")
OPTIONS_IN_TRAIN = ("loss", "clip_grad_norm", "accumulate", "wrap")
SCOPED = ("input_shape", "sequence_length", *WORKLOAD_KEYS, "batch_size", "default_precision")
MOST_MICRO_BATCHES = 1024
# Below so many millions of parameters.
TIERS = {"small": 30, "medium": 200, "large": 1000, "huge": float("inf")}


def as_scoped(value: Any, info: ValidationInfo) -> dict[str, Any]:
    devices = [*DEVICES, *defined(info, "device")]
    scopes = [f"{device}.{mode}" for device in devices for mode in MODES] + [*devices, *MODES, "default"]
    scoped = value if isinstance(value, dict) else {"default": value}
    return {choose(scope, scopes, "device or mode"): each for scope, each in scoped.items()}


Value = TypeVar("Value")
Scoped = Annotated[dict[str, Value], BeforeValidator(as_scoped)]


def in_scope(scoped: dict[str, Any], device: str, mode: str, fallback: Any = None) -> Any:
    return next((scoped[s] for s in (f"{device}.{mode}", device, mode, "default") if s in scoped), fallback)


keys_of_workloads: dict[str, Any] = dict.fromkeys(WORKLOAD_KEYS, (Scoped[PositiveInt], {}))
WithWorkloadKeys: Any = create_model("WithWorkloadKeys", __base__=Strict, **keys_of_workloads)


class Entry(WithWorkloadKeys):
    factory: Text | None = None
    torchvision: Text | None = None
    timm: Text | None = None
    transformers: Text | None = None
    huggingface: Text | None = None
    torchbench: Text | None = None
    kernelbench: Text | None = None
    args: dict[str, Any] = {}
    pretrained: bool = False
    architecture: Text | None = None
    revision: Text | None = None
    trust_remote_code: bool = False
    input_shape: Scoped[list[PositiveInt]] = {}
    input_range: list[float] | None = None
    sequence_length: Scoped[PositiveInt] = {}
    sequence_lengths: Listed[PositiveInt] = []
    text: Text | None = None
    traffic: Text | None = None
    batch_size: Scoped[PositiveInt] = {}
    fixed_batch_size: bool = False
    default_precision: Scoped[Annotated[str, one_of(PRECISIONS, "precision", PRECISION_ALIASES)]] = {}
    keep_fp32: Listed[str] = []
    step: Text | None = None
    loss: Text | None = None
    optimizer: dict[str, Any] = {"name": "SGD", "lr": 0.01}
    clip_grad_norm: Annotated[PositiveFloat, Field(allow_inf_nan=False)] | None = None
    accumulate: Annotated[PositiveInt, Field(le=MOST_MICRO_BATCHES)] | None = None
    wrap: Listed[str] = []
    grad_in_eval: bool = False
    cudnn_benchmark: bool = False
    tolerance: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None
    quality: Text | None = None
    quality_data: Text | None = None
    env: Variables = {}
    files: Listed[str] = []
    parameters: PositiveFloat | None = None
    """In millions."""
    tags: Listed[str] = []

    @field_validator("optimizer", mode="before")
    @classmethod
    def named_optimizer(cls, value: Any) -> Any:
        if isinstance(value, dict) and not isinstance(value.get("name"), str):
            raise ValueError("name the optimizer, as in {name: Adam, lr: 0.001}.")
        return {"name": value} if isinstance(value, str) else value

    @field_validator("tolerance")
    @classmethod
    def tolerance_by_precision(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, dict):
            names = [*PRECISIONS, *defined(info, "precision")]
            return {choose(name, names, "precision", PRECISION_ALIASES): v for name, v in value.items()}
        return value

    @field_validator("input_range")
    @classmethod
    def lowest_and_highest(cls, value: list[float] | None) -> list[float] | None:
        if value is None:
            return None
        if len(value) != 2 or not value[0] < value[1]:
            raise ValueError("give the lowest and then the highest value, as in [0, 1] or [0, .inf].")
        return [
            max(min(end, sys.float_info.max), -sys.float_info.max) for end in value
        ]  # JSON has no infinity

    @field_validator("quality")
    @classmethod
    def known_measure(cls, value: str | None) -> str | None:
        return value if not value or is_function(value) else choose(value, MEASURES, "measure of quality")

    @field_validator("parameters")
    @classmethod
    def in_millions(cls, value: float) -> float:
        if value >= 5e6:
            raise ValueError(f"this is in millions. Write {value / 1e6:g}.")
        return value

    @model_validator(mode="after")
    def one_source(self) -> Self:
        if sum(bool(getattr(self, source)) for source in SOURCES) != 1:
            sources = ", ".join(SOURCES[:-2])
            raise ValueError(f"give exactly one of {sources}, as in `factory: models.py:ranker`.")
        if self.transformers and (self.pretrained or not self.transformers.isidentifier()):
            raise ValueError(
                "`transformers` names a class. For an id or a folder, write `huggingface: NAME`."
            )
        reads_text = self.text or (self.quality_data and not is_function(self.quality_data))
        if reads_text and not self.huggingface:
            raise ValueError("a file of text needs the tokenizer of a `huggingface` id or folder. Name one.")
        if self.traffic and (self.step or self.new_tokens or self.torchbench or self.sequence_lengths):
            other = next(
                key for key in ("step", "new_tokens", "torchbench", "sequence_lengths") if getattr(self, key)
            )
            raise ValueError(
                f"`traffic` is served by one call of the model for each batch. Take out `{other}`."
            )
        if self.quality_data and not self.quality:
            raise ValueError("say what to measure on `quality_data`, as in `quality: cosine`.")
        if self.sequence_lengths and not (self.huggingface or self.transformers):
            raise ValueError(
                "only a `huggingface` or `transformers` model has `sequence_lengths`. Take it out."
            )
        if self.torchbench and (self.clip_grad_norm or self.accumulate):
            raise ValueError(
                "a checkout's model has its own train step: take out clip_grad_norm and accumulate."
            )
        if self.parameters:
            self.tags = [*self.tags, next(tier for tier, most in TIERS.items() if self.parameters < most)]
        return self

    def by_length(self, name: str) -> dict[str, Self]:
        """An entry for each of its `sequence_lengths`, such as gpt@128, with its own name as a tag."""
        changes = {"sequence_lengths": [], "tags": [*self.tags, name]}
        return {
            f"{name}@{length}": self.model_copy(update={**changes, "sequence_length": {"default": length}})
            for length in self.sequence_lengths
        } or {name: self}

    def as_served(self) -> Self:
        """One that names no traffic is served its text, or else the rows of its own inputs."""
        if self.traffic or self.step or self.new_tokens or self.torchbench:
            return self
        return self.model_copy(update={"traffic": self.text or OWN_INPUTS, "text": None})

    def for_cell(self, device: str, mode: str, precision: str) -> dict[str, Any]:
        """What the worker needs of the entry."""
        optional = {key: getattr(self, key) for key in (*SOURCES, *OPTIONS, "text", "input_range")}
        optional |= {key: getattr(self, key) for key in OPTIONS_IN_EVAL if mode == "eval"}
        optional |= {key: getattr(self, key) for key in OPTIONS_IN_TRAIN if mode == "train"}
        optional["cudnn_benchmark"] = self.cudnn_benchmark and device == "cuda"
        optional |= {key: in_scope(getattr(self, key), device, mode) for key in WORKLOAD_KEYS}
        tolerance = self.tolerance.get(precision) if isinstance(self.tolerance, dict) else self.tolerance
        return {
            **{key: value for key, value in optional.items() if value},
            "args": self.args,
            "input_shape": in_scope(self.input_shape, device, mode),
            "sequence_length": in_scope(self.sequence_length, device, mode),
            "optimizer": self.optimizer if mode == "train" else None,
            "tolerance": tolerance,
        }
