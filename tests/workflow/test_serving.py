"""An entry's traffic under load, its shipped folder and `benchgrid tune`, in real sweeps."""

import json
import shutil
import sys

import pytest
import yaml

from cases.text_models import saved_bert
from projects import ROOT, Project, read_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serving")]
SCORER = {"factory": "served.py:scorer", "traffic": "served.py:requests"}
# As a user would serve the folder. Answers are held to the model's own, in a process that has no benchgrid.
CLIENT = """
import sys
from concurrent.futures import wait
sys.modules["benchgrid"] = None
sys.path.insert(0, sys.argv[1])
import numpy
from load import Model, Server

requests = [{"tokens": numpy.arange(1, n + 1)[None], "mask": numpy.ones([1, n], int)} for n in (3, 31, 7)]
model = Model()
alone, together = [model([each])[0] for each in requests], model(requests)
try:
    model([{name: array[0] for name, array in requests[0].items()}])
    sys.exit("it took a request without a batch axis")
except ValueError as error:
    assert "has the shape (3,): give it one like (1, " in str(error)
with Server(max_batch=4, wait_ms=200) as server:
    futures = [server.submit(each) for each in (*requests, {"tokens": "no"})]
    wait(futures)
    server.processes[0].kill()
    assert "has ended" in str(server.submit(requests[0]).exception())
    assert server.submit(requests[0]).result().keys() == alone[0].keys()
served = [each.result() for each in futures[:3]]
for answers in (together, served):
    for ours, theirs in zip(alone, answers):
        numpy.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)
print([each["states"].shape for each in served], futures[3].exception())
"""


def with_cases(project, **entries):
    shutil.copy(ROOT / "tests" / "cases" / "served.py", project.folder)
    return project.suite(entries=entries)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    blind = {**SCORER, "factory": "served.py:blind_to_padding"}
    project = with_cases(Project(tmp_path_factory.mktemp("serving")), scorer=SCORER, blind=blind)
    project.config = {
        "backends": "eager,onnxruntime",
        "variants": "base,buckets",
        "skip": [
            {"model": "blind", "backend": "onnxruntime", "reason": "time"},
            {"model": "scorer", "backend": "eager", "variant": "buckets", "reason": "time"},
        ],
        "serving": [{"threads": 1, "replicas": 1, "max_batch": 4, "wait_ms": 1}],
        "load_budget": 1,
    }
    project.done = project.snakemake(**project.config, limits={"latency_ms": 2000})
    project.rows = project.results("model", "backend", "variant")
    project.served = read_csv(project.run / "serving.csv")
    return project


def test_padding_that_changes_an_answer_fails_the_cell_and_is_never_done_by_its_folder(swept):
    assert swept.rows["blind", "eager", "buckets"]["accuracy"] == "fail"
    assert swept.rows["scorer", "onnxruntime", "buckets"]["accuracy"] == "pass"
    assert [each["variant"] for each in swept.served if each["model"] == "blind"] == ["base"]
    assert not [each["why"] for each in swept.served if each["why"] and "other work" not in each["why"]]


def test_shapes_show_in_padding_and_compiles(swept):
    dynamic, buckets = (swept.rows["scorer", "onnxruntime", each] for each in ("base", "buckets"))
    edges = swept.record(buckets)["padded_lengths"]
    lengths = [4, 5, 6, 8] * 10 + [30, 31, 32] * 3 + [400]
    computed = sum(min(edge for edge in edges if edge >= each) for each in lengths)
    assert float(buckets["padding_share"]) == pytest.approx(1 - sum(lengths) / computed, abs=1e-5)
    assert (buckets["graphs"], buckets["recompiles"]) == (str(len(edges)), str(len(edges) - 1))
    assert (dynamic["graphs"], dynamic["padding_share"]) == ("1", "0")


def test_the_tables_agree_and_the_advised_folder_serves_from_anywhere(swept, tmp_path):
    if any("other work" in each["why"] for each in swept.served):
        pytest.skip("the host was too busy for a rate")
    for advice in read_csv(swept.run / "deploy.csv"):
        own = [each for each in swept.served if each["model"] == advice["model"]]
        best = max(own, key=lambda each: float(each["requests_per_s"]))
        row = swept.rows[advice["model"], advice["backend"], advice["variant"]]
        assert advice["requests_per_s"] == best["requests_per_s"] == row["requests_per_s"]
        assert (
            float(best["requests_per_s_low"])
            < float(best["requests_per_s"])
            < float(best["requests_per_s_high"])
        )
        moved = shutil.copytree(swept.run / "ship" / advice["model"], tmp_path / f"it's {advice['model']}")
        assert json.loads((moved / "settings.json").read_text())["max_batch"] == 4
        done = swept.call([sys.executable, "-c", CLIENT, moved])
        assert "[(1, 3, 32), (1, 31, 32), (1, 7, 32)] ValueError: a request has these inputs" in done.stdout
    lengths = read_csv(swept.run / "latency_by_length.csv")
    assert (lengths[0]["shortest"], lengths[-1]["longest"]) == ("4", "400")


def test_a_limit_that_nothing_meets_names_the_nearest_and_loses_no_folder(swept):
    before, config = swept.launches(), {**swept.config, "models": "blind", "variants": "base"}
    was_shipped = (swept.run / "ship" / "blind" / "load.py").exists()
    done = swept.snakemake(**config, limits={"latency_ms": 0.001})
    assert "For blind, nothing keeps to the limits. Nearest came blind eval eager fp32 b1 with" in done.stdout
    assert (swept.run / "ship" / "blind" / "load.py").exists() == was_shipped
    assert ("is from an earlier call" in done.stdout) == was_shipped
    assert "kept disturbing" in str(swept.rows) or swept.launches() == before


@pytest.mark.long
def test_tune_ships_a_cell_that_is_right_and_a_second_call_measures_nothing(project):
    with_cases(project, scorer={**SCORER, "traffic": "served.py:logged", "quality": "served.py:agreement"})
    (project.folder / "lengths.json").write_text("[4, 5, 6, 8, 30, 400]")
    config = {"suite": "suite.yaml", "backends": ["eager", "onnxruntime"], "precisions": ["fp32", "int8"]}
    config |= {"variants": "base", "limits": {"latency_ms": 2000, "quality": -1e-5}, "load_budget": 1}
    (project.folder / "benchgrid.yaml").write_text(yaml.safe_dump(config))
    done = project.benchgrid("tune", "--budget", 3000, "--config", "plots=false")
    assert done.returncode == 0 and "Its folder: results/mine/ship/scorer" in done.stdout
    assert "misses limits.quality" in project.results("backend", "precision")["onnxruntime", "int8"]["reason"]
    assert read_csv(project.run / "deploy.csv")[0]["precision"] == "fp32"
    served = read_csv(project.run / "serving.csv")
    tried = json.loads((project.run / "tuning" / "search.json").read_text())["tried"]
    is_settled = all(each.get("is_settled", True) for each in tried)
    again = project.benchgrid("tune", "--budget", 3000, "--config", "plots=false")
    if is_settled:  # on a busy host, what lost is tried again
        assert "Checking" not in again.stdout
        assert "other work" in str(served) or read_csv(project.run / "serving.csv") == served
    # What lost on the old requests has not lost on new ones.
    (project.folder / "lengths.json").write_text("[5, 9, 60]")
    anew = project.benchgrid("tune", "--budget", 3000, "--config", "plots=false")
    assert "Checking eager fp32 b1, onnxruntime fp32 b1." in anew.stdout and "int8" in anew.stdout


@pytest.mark.long
def test_tune_keeps_to_the_memory_and_says_what_came_nearest(project):
    with_cases(project, scorer=SCORER)
    config = ["suite=suite.yaml", "backends=eager,onnxruntime", "variants=base", "limits={memory_mb: 1}"]
    done = project.benchgrid("tune", "--config", *config)
    assert done.returncode == 1 and "Nearest came scorer eval onnxruntime fp32 b1: its " in done.stdout


# The scores of pairs, from texts and from the tokenizer's arrays.
PAIRS_CLIENT = """
import json, sys
sys.path.insert(0, sys.argv[1])
from load import Model

pairs, arrays = json.loads(sys.argv[2])
print(json.dumps([each["logits"].item() for each in Model()([*pairs, *arrays])]))
"""


@pytest.mark.long
@pytest.mark.parametrize(("lengths", "variant"), [("8,3\n20,1\n", "base"), ("16,40\n", "longest")])
def test_with_a_table_of_lengths_a_rerankers_folder_still_takes_pairs(project, lengths, variant):
    module, tokenizer = saved_bert(project.folder / "ranker", "BertForSequenceClassification", num_labels=1)
    (project.folder / "lengths.csv").write_text(lengths)
    project.benchgrid("init", "ranker", "--traffic", "lengths.csv")
    serving = {"threads": 1, "replicas": 1}
    project.snakemake(
        backends="onnxruntime",
        precisions="fp32",
        variants=variant,
        measure="accuracy",
        serving=serving,
        load_budget=1,
    )
    if "other work" in str(read_csv(project.run / "serving.csv")):
        pytest.skip("the host was too busy for a rate")
    pairs = [["who is it", "it is me"], ["a much longer question than any", "and a much longer answer too"]]
    tokens = [tokenizer(*each, return_tensors="pt") for each in pairs]
    given = json.dumps([pairs, [{name: own.tolist() for name, own in each.items()} for each in tokens]])
    done = project.call([sys.executable, "-c", PAIRS_CLIENT, project.run / "ship" / "ranker", given])
    assert json.loads(done.stdout) == pytest.approx(
        [module(**each).logits.item() for each in tokens] * 2, abs=1e-4
    )
    assert read_csv(project.run / "latency_by_length.csv")[0]["shortest"] == lengths.partition(",")[0]
