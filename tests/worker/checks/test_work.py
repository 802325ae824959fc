import pytest
import torch
from torch import nn

from benchgrid.worker.checks import hlo
from benchgrid.worker.checks.work import Work, dispatched_work, fp32_arithmetic
from benchgrid.worker.internals.profiler import events_of

HLO = """HloModule m
ENTRY %main.9 (p0: f32[4,16]) -> (f32[4,8]) {
  %p0.1 = f32[4,16]{1,0} parameter(0)
  %p1.2 = f32[16,8]{1,0} parameter(1)
  %dot.3 = f32[4,8]{1,0} dot(%p0.1, %p1.2), lhs_contracting_dims={1}, rhs_contracting_dims={0}RAISED
  %p2.4 = f32[1,2,6,6]{3,2,1,0} parameter(2)
  %p3.5 = f32[4,2,3,3]{3,2,1,0} parameter(3)
  ROOT %c.6 = f32[1,4,4,4]{3,2,1,0} convolution(%p2.4, %p3.5), window={size=3x3}, dim_labels=bf01_oi01->bf01
}
"""


def work_of(function):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        function()
    return dispatched_work(events_of(profile))


def test_dispatched_work_is_counted_once_in_the_type_that_ran():
    convolution, weight = nn.Conv2d(2, 4, 2, stride=2), torch.ones(16, 8)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            torch.mm(torch.ones(4, 16), weight)
        convolution(torch.ones(1, 2, 8, 8))

    work = work_of(step)
    assert (work.matmul, work.convolution) == ({"bf16": 4 * 16 * 8}, {"fp32": 4 * 16 * 8})


@pytest.mark.parametrize(
    "layer", [nn.LSTM(8, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()]
)
def test_matmuls_inside_fused_layers_are_found(layer):
    with torch.no_grad():
        assert work_of(lambda: layer(torch.ones(2, 3, 8))).matmul["fp32"] >= 2 * 3 * 8 * 32


def test_the_probe_tells_true_fp32_from_rounded(monkeypatch):
    assert fp32_arithmetic(torch.device("cpu")) == {"matmul": "fp32", "convolution": "fp32"}
    convolve = nn.functional.conv2d
    for rounded, name in ((torch.half, "tf32"), (torch.bfloat16, "bf16")):  # fp16 keeps tf32's 10 bits
        monkeypatch.setattr(
            nn.functional, "conv2d", lambda x, w, to=rounded, **k: convolve(x.to(to).float(), w, **k)
        )
        assert fp32_arithmetic(torch.device("cpu")) == {"matmul": "fp32", "convolution": name}


def test_hlo_is_counted_by_multiply_adds():
    work = hlo.hlo_work(HLO.replace("RAISED", ""), "cpu")
    assert (work.matmul, work.convolution) == ({"fp32": 4 * 16 * 8}, {"fp32": 64 * 18})


def test_a_tpus_fp32_is_bf16_unless_raised_and_the_rest_is_a_caveat():
    plain = hlo.hlo_work(HLO.replace("RAISED", ""), "tpu")
    assert (hlo.resolve_rounded(plain, False), plain.shares()) == (0, {"bf16": 1})
    raised = hlo.hlo_work(HLO.replace("RAISED", ", operand_precision={highest,highest}"), "tpu")
    assert (hlo.resolve_rounded(raised, True), raised.shares()) == (
        pytest.approx(1152 / 1664, abs=1e-3),
        {"fp32": 1},
    )


@pytest.mark.parametrize(
    ("operator", "shapes", "strides_at", "multiply_adds"),
    [
        ("_convolution_pointwise", [[1, 3, 8, 8], [4, 3, 1, 1], [4]], 4, 16 * 12),
        ("_convolution_pointwise_", [[1, 4, 4, 4], [1, 3, 8, 8], [4, 3, 1, 1], [4]], 5, 16 * 12),
        ("_convolution_pointwise", [[1, 3, 8, 8], [1, 4, 4, 4], [4, 3, 1, 1], [4]], 5, 16 * 12),
        ("_mkl_linear", [[2, 8], [9999, 1], [4, 8]], 0, 2 * 32),
    ],
)
def test_the_operators_of_a_frozen_graph_count_as_their_plain_forms(
    operator, shapes, strides_at, multiply_adds
):
    work = Work()
    work.count(operator, shapes, ["fp32"] * len(shapes), [None] * strides_at + [[2, 2]])
    assert (work.matmul + work.convolution)["fp32"] == multiply_adds
