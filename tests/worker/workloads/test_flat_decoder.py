import pytest
import torch

from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.backends.export import ExportError
from benchgrid.worker.devices import device_of
from benchgrid.worker.models.build import build_model
from benchgrid.worker.workloads.choice import workload_for

SMALL = {"num_hidden_layers": 1, "hidden_size": 16, "vocab_size": 64, "initializer_range": 0.5}
GPT = ("GPT2LMHeadModel", {**SMALL, "n_head": 2})
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 16}
WINDOWED = ("MistralForCausalLM", {**SMALL, **HEADS, "sliding_window": 4})


def decoder(project, model, backend="onnxruntime"):
    entry = {"transformers": model[0], "args": model[1], "sequence_length": 6, "new_tokens": 4}
    spec = project.suite(entries={"net": {**entry, "batch_size": 2}}).plan(backends=backend).cells[0].spec
    workload = workload_for(spec, build_model(spec), spec.precision_row, device_of(spec))
    return workload, backend_class(spec)(spec, project.folder)


@pytest.fixture(autouse=True)
def grad_mode_put_back():
    with torch.enable_grad():
        yield


@pytest.mark.parametrize("model", [GPT, WINDOWED])
def test_a_later_call_gets_one_token_and_the_past_and_gives_eagers_logits(project, model):
    workload, _ = decoder(project, model)
    eager, lengths = workload.step(), []

    def watched(function):
        def call(module, **tensors):
            lengths.append((tensors["input_ids"].shape[1], tensors["past_keys_0"].shape[2]))
            return function(module, **tensors)

        return call

    workload.compile(watched)
    for _ in range(2):
        torch.testing.assert_close(workload.step(), eager)
    assert lengths == 2 * [(6, 0), (1, 6), (1, 7), (1, 8)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "runtime"),
    [(WINDOWED, "onnxruntime"), (GPT, "openvino"), pytest.param(GPT, "aoti", marks=pytest.mark.long)],
)
def test_left_to_itself_one_file_decodes_eagers_tokens_from_any_prompt(project, model, runtime):
    workload, backend = decoder(project, model, runtime)

    def greedy():
        prompts = (workload.batches[0].kwargs["input_ids"][:, :length] for length in (6, 1))
        return [
            workload.module.generate(each, max_new_tokens=8, do_sample=False).tolist() for each in prompts
        ]

    eager = greedy()
    backend.attach(workload)
    assert greedy() == eager and len(set(eager[0][0][6:])) > 2
    assert len(backend.artifacts) == 1


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (("T5ForConditionalGeneration", {"d_model": 8, "d_ff": 8, "num_layers": 1}), "an encoder-decoder's"),
        (("MambaForCausalLM", SMALL), "MambaForCausalLM .* keys and values"),
    ],
)
def test_what_cannot_be_exported_says_why(project, model, reason):
    workload, backend = decoder(project, model)
    with pytest.raises(ExportError, match=reason):
        backend.attach(workload)
        workload.step()
