"""A decoder on the exported runtimes, in a real sweep."""

import re
import sys

import pytest

from projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.xdist_group("decoding")]
GPT = {
    "transformers": "GPT2LMHeadModel",
    "args": {"n_layer": 2, "n_head": 2, "n_embd": 32, "vocab_size": 64, "initializer_range": 0.3},
    "sequence_length": 6,
    "new_tokens": 5,
    "batch_size": 1,
}
RUNTIMES = ("onnxruntime", "openvino")
# It prints how far the last token's logits are, read with a past, from those of the whole prompt at once.
WITH_A_PAST = """
import sys, numpy
from load import Model

model = Model()
empty = {each["name"]: numpy.zeros(each["shape"])[:, :, :0] for each in model.inputs[2:]}

def read(tokens, start, past):
    return model([{"input_ids": [tokens], "position_ids": [range(start, start + len(tokens))], **past}])[0]

whole, first = read([5, 9, 2, 7], 0, empty), read([5, 9, 2], 0, empty)
last = read([7], 3, {name: first[name.replace("past", "present")] for name in empty})
print(abs(last["logits"] - whole["logits"]).max(), abs(read([7], 3, empty)["logits"] - whole["logits"]).max())
assert "torch" not in sys.modules
"""
# Among thousands of logits, two that change places are well within the tolerance.
SWAPS_THE_BEST_TWO = """
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

class Swapping(onnxruntime.InferenceSession):
    def run(self, *given):
        outputs = super().run(*given)
        if self.get_outputs()[0].name == "logits":
            logits = outputs[0][0, 0]
            best = logits.argsort()[-2:]
            logits[best] = logits[best[::-1]]
        return outputs

onnxruntime.InferenceSession = Swapping
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("decoding")).suite(entries={"gpt": GPT})
    project.done = project.snakemake(backends=list(RUNTIMES), dump="artifact")
    return project


@pytest.mark.parametrize("backend", RUNTIMES)
def test_one_file_decodes_eagers_tokens_and_its_times_have_intervals(swept, backend):
    row = swept.results("backend")[backend]
    assert (swept.done.returncode, row["accuracy"], row["proven"], row["graphs"]) == (0, "pass", "true", "1")
    assert "partly compiled" not in row["notes"]
    for name in ("first_token_ms", "next_token_ms"):
        assert 0 < float(row[f"{name}_low"]) < float(row[name]) < float(row[f"{name}_high"])
    beside = r"\(\S+ to \S+; eager \S+\)"
    line = rf"{backend} fp32 b1: first token \S+ ms {beside}, then \S+ ms each {beside}, eager's greedy token"
    assert re.search(f"{line} at 5 of 5 positions", swept.done.stdout)


@pytest.mark.parametrize("backend", RUNTIMES)
def test_the_kept_file_takes_the_keys_and_values_that_it_gave(swept, backend):
    (script,) = swept.run.glob(f"cells/gpt/*{backend}*/**/load.py")
    done = swept.call([sys.executable, "-c", WITH_A_PAST], PYTHONPATH=str(script.parent))
    with_its_past, without = map(float, done.stdout.split()[-2:])
    assert done.returncode == 0 and with_its_past < 1e-4 < 0.01 < without


def test_a_runtime_that_would_choose_other_tokens_fails_though_its_logits_are_close(project):
    (project.folder / "swaps.py").write_text(SWAPS_THE_BEST_TWO)
    project.suite(entries={"gpt": {**GPT, "args": {**GPT["args"], "vocab_size": 16384}, "tolerance": 0.015}})
    backends = {"swaps": {"runtime": "onnxruntime", "module": "swaps.py"}}
    done = project.snakemake(backends="swaps", define={"backends": backends}, measure="accuracy")
    row = project.results("backend")["swaps"]
    assert done.returncode and row["accuracy"] == "fail" and "1 inaccurate" in done.stdout
    assert "its greedy token is not eager's" in row["reason"] and float(row["error"]) < 0.015
    assert "eager's greedy token at 0 of 5 positions" in done.stdout
