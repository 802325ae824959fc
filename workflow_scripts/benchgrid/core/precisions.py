"""The table of precisions."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    dtype: str | None
    """What floating-point weights and inputs are cast to. None touches nothing."""
    expect: str | None
    """The `dtype_seen` that proves it. None is reported and not judged."""
    tolerance: float
    """Relative error allowed on top of eager's own: a few rounding steps of a 16-bit type."""
    eager_multiple: float = 3
    """How many times eager's own error is allowed."""
    autocast: str | None = None
    devices: tuple[str, ...] | None = None
    transform: str | None = None
    """`module:function`, given the module after the cast."""
    modes: tuple[str, ...] | None = None
    xla: bool = True
    """Whether XLA backends can run it."""


def weight_only(bits: int, devices: tuple[str, ...]) -> Precision:
    """Its transform only rounds, for the reference. A cell also stores the weights as its backend does."""
    transform = f"benchgrid.worker.models.weight_only:round_to_int{bits}"
    return Precision("float32", "fp32", 1e-4, 2, None, devices, transform, ("eval",), xla=False)


PRECISIONS = {
    "fp32": Precision("float32", "fp32", 1e-4, eager_multiple=2),
    "tf32": Precision("float32", "tf32", 2e-3, devices=("cuda",)),
    "bf16": Precision("bfloat16", "bf16", 1e-2),
    "fp16": Precision("float16", "fp16", 2e-3),
    "amp": Precision("float32", "bf16", 1e-2, autocast="bfloat16"),
    "native": Precision(None, None, 1e-4, eager_multiple=2),
    # Eager is transformed too, so its error allows nothing: a transform that ruins the model must fail.
    "int8": Precision(
        "float32",
        "int8",
        5e-2,
        0,
        transform="benchgrid.worker.models.quantize:int8",
        modes=("eval",),
        xla=False,
    ),
    "int8_weights": weight_only(8, ("cpu", "cuda")),
    # CUDA's kernel for 4 bits takes only bf16 inputs.
    "int4_weights": weight_only(4, ("cpu",)),
}
WEIGHT_BITS = {"int8_weights": 8, "int4_weights": 4}
SEEN_TYPES = ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8", "int8")
FP64 = Precision("float64", "fp64", 0)
MODEL_DEFAULT = "default"
PRECISION_NAMES = (*PRECISIONS, MODEL_DEFAULT)
PRECISION_ALIASES = {
    "float32": "fp32",
    "f32": "fp32",
    "float": "fp32",
    "tensorfloat32": "tf32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "autocast": "amp",
    "amp_bf16": "amp",
}
