"""The table of backends, and of the families that run them. Any other name is handed to torch.compile."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    code: str
    """Its class in worker/backends/, as `module:name`."""
    exports: bool = False
    """Whether it is a runtime, which runs a model that torch.export has traced."""
    packages: tuple[str, ...] = ()
    """That it needs beside torch. The extra of its name has them."""
    devices: tuple[str, ...] | None = None
    cuda_package: str | None = None
    """What takes the place of the first of `packages` on CUDA."""
    lacks: dict[str, str] = field(default_factory=dict)
    """Why it cannot run a precision."""


FAMILIES = {
    "eager": Family("eager:Eager"),
    "torch.compile": Family("torch_compile:TorchCompile"),
    "inductor": Family("torch_compile:Inductor"),
    "lazy": Family("xla:Xla"),
    "openxla": Family("xla:OpenXla"),
    "aoti": Family("aoti:Aoti", exports=True),
    "onnxruntime": Family(
        "onnx_runtime:OnnxRuntime",
        exports=True,
        packages=("onnxruntime", "onnx", "onnxscript"),
        devices=("cpu", "cuda"),
        cuda_package="onnxruntime_gpu",
        lacks={
            **dict.fromkeys(("bf16", "amp"), "ONNX Runtime has no bf16 kernels for many operators: use fp16"),
            "tf32": "ONNX Runtime's profile does not show TF32, so that could not be proven",
        },
    ),
    "openvino": Family(
        "open_vino:OpenVino",
        exports=True,
        packages=("openvino", "onnx", "onnxscript"),
        devices=("cpu",),
        lacks={"bf16": "OpenVINO lowers an fp32 model itself: use amp"},
    ),
}
RUNTIMES = [name for name, family in FAMILIES.items() if family.exports]


@dataclass(frozen=True)
class BackendRow:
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
    def family(self) -> Family:
        if self.xla:
            return FAMILIES["openxla" if self.compiler else "lazy"]
        if self.compiler:
            return FAMILIES["inductor" if self.compiler == "inductor" else "torch.compile"]
        return FAMILIES[self.runtime or "eager"]

    @property
    def compiles(self) -> bool:
        return bool(self.compiler or self.xla or self.runtime)

    @property
    def takes_onnx(self) -> bool:
        return "onnx" in self.family.packages


BACKENDS = {
    "eager": BackendRow(),
    "inductor": BackendRow("inductor"),
    "lazy": BackendRow(xla=True),
    "openxla": BackendRow("openxla", xla=True),
}


def backend_named(name: str) -> BackendRow:
    if name in RUNTIMES:
        return BackendRow(runtime=name)
    return BACKENDS.get(name) or BackendRow(name, xla=name.startswith("openxla"))
