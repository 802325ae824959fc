import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.checks.proofs import quantised_proof
from benchgrid.worker.models import weight_only
from cases import shipped


def stored(module, bits):
    return sum(map(weight_only.integer_bytes, weight_only.weights_of_products(module))) * 8 // bits


@settings(max_examples=20)
@given(st.sampled_from([4, 8]), st.integers(1, 3), st.floats(-3, 3), st.sampled_from([1e-3, 1, 50]))
def test_rounding_moves_no_weight_by_more_than_half_a_step(bits, groups, offset, size):
    weight = size * (torch.randn(16, 32 * groups, generator=torch.Generator().manual_seed(0)) + offset)
    integers = weight_only.integers_of(weight, bits)
    moved = (integers.dequantised() - weight).view(*integers.scales.shape, -1).abs().amax(-1)
    assert int(integers.values.max()) < 2**bits and (moved <= 0.501 * integers.scales).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("backend", ["eager", "onnxruntime", "openvino"])
def test_every_backend_computes_the_rounded_model(project, backend, bits):
    torch.manual_seed(0)
    # In 4 bits the first layer stays as it is, and the second has an odd number of groups.
    model = torch.nn.Sequential(torch.nn.Linear(40, 96), torch.nn.Linear(96, 64, bias=False)).eval()
    rounded, x = copy.deepcopy(model), torch.randn(3, 2, 40)
    weight_only.round_weights(bits, rounded)
    assert (rounded(x) - model(x)).abs().max() > 1e-4
    spec = project.suite("linear").plan(backends=backend, precisions=f"int{bits}_weights").cells[0].spec
    (weight_only.store_for_torch if backend == "eager" else weight_only.store_for_onnx)(model, bits)
    runner = backend_class(spec)(spec, project.folder)
    with torch.no_grad():
        torch.testing.assert_close(runner.compiled(model)(x), rounded(x), atol=2e-6, rtol=1e-5)
    assert quantised_proof(model, runner.quantised_weights(model, bits), bits).holds


def test_weights_that_are_only_rounded_or_mostly_in_convolutions_prove_nothing():
    rounded, convolution = shipped.Encoder(), shipped.convolution(1)[0]
    weight_only.round_weights(8, rounded)
    weight_only.store_for_torch(convolution, 8)
    assert quantised_proof(rounded, stored(rounded, 8), 8).seen.startswith("only 0%")
    assert quantised_proof(convolution, stored(convolution, 8), 8).holds is False
    assert quantised_proof(convolution, 1000, 8).holds is False, "a layer that runs often counts once"
