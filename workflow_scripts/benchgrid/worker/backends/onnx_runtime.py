"""ONNX Runtime on its CPU or CUDA provider. Its profile of the first run says which kernels it uses."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.core.secrets import real_arguments
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import Json
from benchgrid.worker.backends.export import Traced, not_exported
from benchgrid.worker.backends.exported import Run
from benchgrid.worker.backends.onnx_file import OnnxReader, as_array
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.loading import import_source

TYPES = {
    "float": "fp32",
    "double": "fp64",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int8": "int8",
    "uint8": "int8",
}
PRODUCT = re.compile(r"MatMul|Gemm|Conv|Attention|Einsum|LSTM|GRU|RNN")
# These take or give floats, and multiply integers.
IN_INTEGERS = re.compile(r"Integer|DynamicQuantize|^Q[A-Z]")
MOVES_DATA = {"Cast", "Reshape", "Transpose", "Concat", "Slice", "Gather", "Expand", "Squeeze", "Unsqueeze"}
# With their options. Unasked, CUDA's would run fp32 in TF32. A cell sees only its own GPU.
PROVIDERS = {"cpu": ("CPUExecutionProvider", {}), "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"})}
Call = Callable[[dict[str, torch.Tensor]], list[torch.Tensor]]


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_source("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def on_arrays(session: Any) -> Call:
    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        arrays = {name: as_array(tensor) for name, tensor in inputs.items()}
        return list(map(torch.from_numpy, session.run(None, arrays)))

    return call


@functools.cache
def numpy_type(dtype: torch.dtype) -> Any:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


def in_place(session: Any, device: str) -> Call:
    """Inputs and outputs stay in the device's memory. `session.run` would copy both through the host's."""
    outputs = {each.name: each.type == "tensor(bool)" for each in session.get_outputs()}

    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        binding = session.io_binding()  # an earlier one would write to its earlier outputs
        dense = {name: tensor.contiguous() for name, tensor in inputs.items()}
        for name, each in dense.items():
            binding.bind_input(
                name, each.device.type, 0, numpy_type(each.dtype), list(each.shape), each.data_ptr()
            )
        for name in outputs:
            binding.bind_output(name, device)
        binding.synchronize_inputs()  # it has a stream of its own
        session.run_with_iobinding(binding)
        results = map(torch.from_dlpack, binding.get_outputs())
        return [
            each.view(torch.bool) if is_bool else each for each, is_bool in zip(results, outputs.values())
        ]

    return call


class OnnxRuntime(OnnxReader):
    script = [
        "import onnxruntime",
        *OnnxReader.script,
        "device = next(each.device for each in inputs if torch.is_tensor(each))",
        f"session = onnxruntime.InferenceSession(model, providers=[{PROVIDERS}[device.type]])",
        "given = {port.name: array for port, array in zip(session.get_inputs(), arrays)}",
        "return [torch.from_numpy(each).to(device) for each in session.run(None, given)]",
    ]

    file_name = "model.onnx"

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self._device = spec.cell.device
        self._providers = [PROVIDERS[self._device]]
        self._products_elsewhere: set[str] = set()
        # On x86 its kernel for two signed factors is several times slower than fp32, and that for one
        # signed factor overflows without VNNI. CUDA's takes only signed ones.
        self.multiplies_unsigned = self._device == "cpu"

    def save(self, traced: Traced, path: Path) -> None:
        import_onnxruntime()  # before the exporter can
        self.save_onnx(traced, path)

    def load(self, traced: Traced, path: Path) -> Run:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        for name, value in self._settings().items():
            options.add_session_config_entry(name, value)
        options.enable_profiling, options.profile_file_prefix = True, str(self.scratch / "onnxruntime")
        if self._device == "cuda":
            onnxruntime.preload_dlls()  # CUDA's libraries, from the packages that torch has them in
        try:
            # By default it goes on with the CPU where a provider fails.
            session = onnxruntime.InferenceSession(str(path), options, self._providers, enable_fallback=0)
        except Exception as error:
            raise not_exported(error, self.folder) from error
        if (wanted := PROVIDERS[self._device][0]) not in session.get_providers():
            fix = "install benchgrid[onnxruntime-gpu] for torch's CUDA version, and uninstall onnxruntime"
            raise RuntimeError(f"ONNX Runtime could not load its {wanted}: {fix}")
        places = {each.name: list(traced.inputs).index(each.name) for each in session.get_inputs()}
        call = on_arrays(session) if self._device == "cpu" else in_place(session, self._device)
        is_profiling = True

        def run(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
            nonlocal is_profiling
            outputs = call({name: tensors[place] for name, place in places.items()})
            if is_profiling:
                is_profiling = False
                self._count(json.loads(Path(session.end_profiling()).read_bytes()))
            return outputs

        return run

    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if self._products_elsewhere:
            names = ", ".join(sorted(self._products_elsewhere))
            return Proof(False, f"ONNX Runtime ran {names} on the CPU, and not on {self._device}")
        return super().proof(metrics, events)

    def _settings(self) -> dict[str, str]:
        options = real_arguments(self.spec.backend.options).items()
        return {name: str(int(value) if isinstance(value, bool) else value) for name, value in options}

    def _count(self, events: list[Any]) -> None:
        """Weights that it has packed are not in the profile, so a product's size is from its two ends."""
        for node in (each["args"] for each in events if each["name"].endswith("_kernel_time")):
            if not (node["input_type_shape"] and node["output_type_shape"]):
                continue
            ((dtype, shape),), ((_, result),) = (
                node[f"{end}_type_shape"][0].items() for end in ("input", "output")
            )
            name, kind = node["op_name"], TYPES.get(dtype)
            if PRODUCT.search(name) and shape and result:
                if node["provider"] != PROVIDERS[self._device][0]:
                    self._products_elsewhere.add(name)
                depth = shape[1 if "Conv" in name else -1]
                self.work.matmul["int8" if IN_INTEGERS.search(name) else kind or dtype] += (
                    math.prod(result) * depth
                )
                if name == "MatMulNBits":
                    self.narrow_weights += depth * result[-1]
            elif kind not in (None, "int8") and name not in MOVES_DATA:
                self.work.other[str(kind)] += math.prod(shape)

    def load_options(self) -> Json:
        return {"session": self._settings(), "providers": self._providers}
