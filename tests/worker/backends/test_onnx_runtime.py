"""The path for CUDA and the int8 product, on the real library's CPU provider."""

import onnx
import pytest
import torch

from benchgrid.worker.backends import onnx_runtime
from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.models.quantize import int8


class Scores(torch.nn.Linear):
    def forward(self, rows, mask):
        scores = super().forward(rows) * mask
        return scores, scores > 0


def backend_on(project, device):
    spec = project.suite("linear").plan(backends="onnxruntime").cells[0].spec
    spec.cell = spec.cell._replace(device=device)
    return backend_class(spec)(spec, project.folder)


def test_bound_tensors_give_eagers_answers_and_a_later_call_leaves_them_alone(project, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "on_arrays", lambda session: onnx_runtime.in_place(session, "cpu"))
    backend, model = backend_on(project, "cpu"), Scores(8, 4).eval()
    calls = [(torch.randn(8, 3).t(), torch.rand(3, 4) > 0.5) for _ in range(2)]
    with torch.no_grad():
        exported = backend.compiled(model)
        torch.testing.assert_close([exported(*each) for each in calls], [model(*each) for each in calls])
    assert backend.proof({}, None).holds


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_cuda_cell_never_runs_on_the_cpu(project, monkeypatch):
    library = onnx_runtime.import_onnxruntime()
    if "CUDAExecutionProvider" in library.get_available_providers():
        pytest.skip("this ONNX Runtime has CUDA")
    backend = backend_on(project, "cuda")
    with pytest.raises(RuntimeError, match=r"CUDAExecutionProvider: install benchgrid\[onnxruntime-gpu\]"):
        backend.compiled(torch.nn.Linear(8, 4).eval())(torch.ones(3, 8))
    shapes = {f"{end}_type_shape": [{"float": [3, 8]}] for end in ("input", "output")}
    node = {"op_name": "Gemm", "provider": "CPUExecutionProvider", **shapes}
    backend._count([{"name": "a_kernel_time", "args": node}])
    assert backend.proof({}, None).seen == "ONNX Runtime ran Gemm on the CPU, and not on cuda"


def test_int8_is_multiplied_unsigned_and_gives_eagers_answers(project):
    backend, model = backend_on(project, "cpu"), int8(torch.nn.Linear(64, 32)).eval()
    rows = torch.randn(5, 64)
    with torch.no_grad():
        torch.testing.assert_close(backend.compiled(model)(rows), model(rows))
    assert backend.work.matmul["int8"] == 5 * 64 * 32
    (file,) = project.folder.rglob("model.onnx")
    graph = onnx.load(file).graph
    (product,) = (each for each in graph.node if each.op_type == "MatMulInteger")
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    assert [types[name] for name in product.input] == [onnx.TensorProto.UINT8] * 4
