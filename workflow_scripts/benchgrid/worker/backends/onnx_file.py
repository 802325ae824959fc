"""What the runtimes that read ONNX share: the conversion, and counting the work that they report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchgrid.core.spec import Spec
from benchgrid.worker.backends.export import Traced, not_exported
from benchgrid.worker.backends.exported import Runtime
from benchgrid.worker.checks.dtype_shares import DtypeShares
from benchgrid.worker.checks.work import Work
from benchgrid.worker.devices import Device
from benchgrid.worker.internals.profiler import Event


def translations(is_unsigned: bool) -> dict[Any, Any]:
    """For the product of the precision int8, which the exporter does not know."""
    from onnxscript import ir, opset18

    def int8_product(rows: Any, weight: Any) -> Any:
        if not is_unsigned:
            return opset18.MatMulInteger(rows, weight)
        zero = opset18.Constant(value=ir.tensor(128, ir.DataType.UINT8))
        shifted = (
            opset18.BitwiseXor(opset18.Cast(each, to=ir.DataType.UINT8), zero) for each in (rows, weight)
        )
        return opset18.MatMulInteger(*shifted, zero, zero)

    return {torch.ops.aten._int_mm.default: int8_product}


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


class OnnxReader(Runtime):
    script = [
        "model = torch.onnx.export(program, dynamo=True, verbose=False).model_proto.SerializeToString()",
        "arrays = [each.contiguous().numpy(force=True) for each in inputs if torch.is_tensor(each)]",
    ]
    multiplies_unsigned = False
    """Whether int8 products are written as the same products of unsigned numbers with a zero point."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self.threads = torch.get_num_threads()
        self.work = Work()
        self.narrow_weights = 0
        """These two are by the runtime's own account."""
        if spec.weight_bits:
            self.notes.add(
                f"{spec.backend.runtime} runs torchao's quantised weights in its own kernels, as MatMulNBits"
            )

    def save_onnx(self, traced: Traced, path: Path) -> Path:
        names = {"input_names": list(traced.inputs), "output_names": traced.outputs}
        try:
            with torch.autocast("cpu", enabled=False):  # a runtime lowers the precision itself
                converted = torch.onnx.export(
                    traced.program,
                    dynamo=True,
                    verbose=False,
                    custom_translation_table=translations(self.multiplies_unsigned),
                    **names,
                )
        except Exception as error:
            raise not_exported(error, self.folder) from error
        converted.save(path)
        return path

    def forget_graphs(self) -> None:
        super().forget_graphs()
        self.work, self.narrow_weights = Work(), 0

    def cause_of_error(self, tensor: str) -> str:
        writes_state = any(each.traced.written for each in self.artifacts)
        return ": the model writes to a buffer, and an ONNX file keeps no state" if writes_state else ""

    def dtype_shares(self, device: Device, events: list[Event] | None) -> DtypeShares:
        return DtypeShares(self.work.shares())

    def quantised_weights(self, module: torch.nn.Module, bits: int) -> int | None:
        return self.narrow_weights
