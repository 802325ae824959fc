"""OpenVINO on its CPU device. The graph that it executes says in which precision each layer runs."""

from __future__ import annotations

import math
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.secrets import real_arguments
from benchgrid.core.typed_json import Json
from benchgrid.worker.backends.export import ExportError, Traced, not_exported
from benchgrid.worker.backends.exported import Run
from benchgrid.worker.backends.onnx_file import OnnxReader, as_array
from benchgrid.worker.loading import import_source

TYPES = {"f32": "fp32", "f64": "fp64", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}
PRODUCT = re.compile(r"FullyConnected|MatMul|onvolution|Attention|Einsum|RNN|LLMMLP|QKVProjection")
MOVES_DATA = {
    "Input",
    "Output",
    "Const",
    "Convert",
    "Reorder",
    "Reshape",
    "Transpose",
    "Concatenation",
    "Gather",
}
UNKNOWN_OPERATORS = re.compile(r"No conversion rule found for operations: (.*)")


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then takes a stub of its own
    return import_source("openvino")


def known_sizes(port: Any) -> list[int]:
    return [size.get_length() if size.is_static else 1 for size in port.get_partial_shape()]


class OpenVino(OnnxReader):
    script = [
        "sys.modules['openvino_telemetry'] = None",
        "import openvino",
        *OnnxReader.script,
        "core, properties = openvino.Core(), {'INFERENCE_PRECISION_HINT': 'f32'}",
        "outputs = core.compile_model(core.read_model(model), 'CPU', properties)(arrays)",
        "return list(map(torch.from_numpy, outputs.values()))",
    ]

    file_name = "model.xml"

    def _properties(self) -> dict[str, Any]:
        row = self.spec.precision_row
        return {
            # Unasked, it runs fp32 in bf16 where the CPU has that, and quantises some inputs.
            "INFERENCE_PRECISION_HINT": {"bf16": "bf16", "fp16": "f16"}.get(row.expect or "", "f32"),
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": 1,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
            **real_arguments(self.spec.backend.options),
        }

    def save(self, traced: Traced, path: Path) -> None:
        openvino = import_openvino()
        (between := self.scratch / "onnx").mkdir(exist_ok=True)
        onnx_file = self.save_onnx(traced, between / "model.onnx")
        try:
            openvino.save_model(openvino.Core().read_model(onnx_file), path, compress_to_fp16=False)
        except Exception as error:
            unknown = UNKNOWN_OPERATORS.search(str(error))
            raise (
                ExportError(f"OpenVINO has no {unknown[1]}") if unknown else not_exported(error, self.folder)
            ) from error
        shutil.rmtree(between)

    def load(self, traced: Traced, path: Path) -> Run:
        model = import_openvino().Core().compile_model(path, "CPU", self._properties())
        if (threads := model.get_property("INFERENCE_NUM_THREADS")) != self.threads:
            self.notes.add(f"OpenVINO uses {threads} of the cell's {self.threads} threads")
        request, names = model.create_infer_request(), list(traced.inputs)
        places = [next(names.index(name) for name in port.names if name in names) for port in model.inputs]
        is_counted = False

        def run(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
            nonlocal is_counted
            outputs = request.infer([as_array(tensors[place]) for place in places], share_inputs=True)
            if not is_counted:
                is_counted = True
                self._count(model.get_runtime_model())
            return list(map(torch.from_numpy, outputs.values()))

        return run

    def _count(self, graph: Any) -> None:
        """A size that is free counts as 1."""
        for node in graph.get_ops():
            layer, kernel = (node.get_rt_info()[key].astype(str) for key in ("layerType", "primitiveType"))
            # Such as brgemm_avx2_f32. Its runtimePrecision would be that of quantised weights.
            if layer in MOVES_DATA or not (kind := TYPES.get(kernel.rpartition("_")[2].lower())):
                continue
            result = known_sizes(node.output(0)) or [1]
            if not PRODUCT.search(layer):
                if kind != "int8":
                    self.work.other[kind] += math.prod(result)
                continue
            given, weights = known_sizes(node.input(0)), node.input(1)
            self.work.matmul[kind] += math.prod(result) * given[1 if "onvolution" in layer else -1]
            if weights.get_element_type().bitwidth == self.spec.weight_bits:
                self.narrow_weights += math.prod(known_sizes(weights))

    def load_options(self) -> Json:
        return self._properties()
