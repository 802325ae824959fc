"""The table of backends. Any other name is handed to torch.compile."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Backend:
    compiler: str | None = None
    """torch.compile's name for it, or `module:function`. None runs the model as it is."""
    xla: bool = False
    """Whether tensors live on torch_xla's device."""
    module: str | None = None
    """Imported first, so that it can register itself."""
    options: dict[str, Any] = field(default_factory=dict)
    runtime: str | None = None
    """One of `RUNTIMES`, to which the model is exported."""

    @property
    def compiles(self) -> bool:
        return bool(self.compiler or self.xla or self.runtime)

    @property
    def takes_onnx(self) -> bool:
        return bool(self.runtime and "onnx" in RUNTIMES[self.runtime].packages)

    def to_json(self) -> dict[str, Any]:
        """Fingerprints hold this, so a field that came later is left out unless it is set."""
        return {name: value for name, value in vars(self).items() if value or name != "runtime"}


@dataclass(frozen=True)
class Runtime:
    """What runs a model that torch.export has traced."""

    packages: tuple[str, ...] = ()
    """That it needs beside torch. The extra of its name has them."""
    only_cpu: bool = False
    lacks: dict[str, str] = field(default_factory=dict)
    """Why it cannot run a precision."""


NO_BF16_KERNELS = "ONNX Runtime has no bf16 kernels for a CPU"
RUNTIMES = {
    "aoti": Runtime(),
    "onnxruntime": Runtime(
        ("onnxruntime", "onnx", "onnxscript"), True, {"bf16": NO_BF16_KERNELS, "amp": NO_BF16_KERNELS}
    ),
    "openvino": Runtime(
        ("openvino", "onnx", "onnxscript"), True, {"bf16": "OpenVINO lowers an fp32 model itself: use amp"}
    ),
}

BACKENDS = {
    "eager": Backend(),
    "inductor": Backend("inductor"),
    "lazy": Backend(xla=True),
    "openxla": Backend("openxla", xla=True),
}


def backend_named(name: str) -> Backend:
    if name in RUNTIMES:
        return Backend(runtime=name)
    return BACKENDS.get(name) or Backend(name, xla=name.startswith("openxla"))
