"""ONNX Runtime on its CPU provider. Its profile of the first run says which kernels it uses."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.secrets import real_arguments
from benchgrid.worker.backends.export import Traced, not_exported
from benchgrid.worker.backends.exported import Run
from benchgrid.worker.backends.onnx_file import OnnxReader, as_array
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
PROVIDERS = ["CPUExecutionProvider"]


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_source("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxRuntime(OnnxReader):
    script = [
        "import onnxruntime",
        *OnnxReader.script,
        "session = onnxruntime.InferenceSession(model)",
        "given = {port.name: array for port, array in zip(session.get_inputs(), arrays)}",
        "return list(map(torch.from_numpy, session.run(None, given)))",
    ]

    file_name = "model.onnx"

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
        try:
            session = onnxruntime.InferenceSession(str(path), options, PROVIDERS)
        except Exception as error:
            raise not_exported(error, self.folder) from error
        places = {each.name: list(traced.inputs).index(each.name) for each in session.get_inputs()}
        is_profiling = True

        def run(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
            nonlocal is_profiling
            outputs = session.run(None, {name: as_array(tensors[place]) for name, place in places.items()})
            if is_profiling:
                is_profiling = False
                self._count(json.loads(Path(session.end_profiling()).read_bytes()))
            return list(map(torch.from_numpy, outputs))

        return run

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
                depth = shape[1 if "Conv" in name else -1]
                self.work.matmul["int8" if IN_INTEGERS.search(name) else kind or dtype] += (
                    math.prod(result) * depth
                )
                if name == "MatMulNBits":
                    self.narrow_weights += depth * result[-1]
            elif kind not in (None, "int8") and name not in MOVES_DATA:
                self.work.other[str(kind)] += math.prod(shape)

    def loader(self, file: str) -> list[str]:
        return [
            "import os\n\nos.environ['ORT_DISABLE_TELEMETRY'] = '1'\nimport numpy\nimport onnxruntime",
            "options = onnxruntime.SessionOptions()",
            f"options.intra_op_num_threads = {self.threads}",
            *(f"options.add_session_config_entry{each!r}" for each in self._settings().items()),
            f"model = onnxruntime.InferenceSession({file}, options, {PROVIDERS})",
            "outputs = model.run(None, inputs)",
        ]
