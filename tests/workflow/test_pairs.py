"""From `init` on a reranker's folder to its scores and their order, with a file of pairs."""

import sys

import pytest
import torch
from scipy.stats import spearmanr

from cases.shipped import coarse
from cases.text_models import saved_bert
from projects import ROOT, Project

pytestmark = pytest.mark.xdist_group("pairs")
RUN = ("run", "--config", "backends=eager", "device=cpu", "measure=accuracy", "plots=false")
COARSE = {"transform": f"{ROOT}/tests/cases/shipped.py:coarse", "expect": "fp32", "tolerance": 10}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pairs"))
    config = {"num_labels": 1, "sentence_transformers": {}}
    project.saved = saved_bert(project.folder / "ranker", "BertForSequenceClassification", **config)
    without_torch = "import sys, benchgrid.cli; sys.modules['torch'] = None; sys.exit(benchgrid.cli.main())"
    assert project.call([sys.executable, "-c", without_torch, "init", "ranker"]).returncode == 0
    project.text = (project.folder / "text.txt").read_text()
    return project


@pytest.mark.slow
@pytest.mark.long
def test_a_rerankers_scores_and_their_order_are_those_of_a_plain_loop(started):
    """The last pair is too long, and the last batch of three is not full."""
    text = f"{started.text}short query\t{'long passage ' * 50}\n"
    (started.folder / "text.txt").write_text(text, "utf-16", newline="\r\n")
    with open(started.folder / "benchgrid.yaml", "a") as config:
        config.write(f"define: {{precisions: {{coarse: {COARSE}}}}}\n")
    assert started.benchgrid(*RUN, "precisions=coarse", "batch_sizes=3", "dump=outputs").returncode == 0

    module, tokenizer = started.saved
    pairs = [line.strip().split("\t") for line in text.splitlines()]
    inputs = [tokenizer(*pair, truncation=True, max_length=128, return_tensors="pt") for pair in pairs]
    assert all(each["token_type_ids"].any() for each in inputs)
    exact = [module(**each).logits.item() for each in inputs]
    coarse(module)
    rounded = [module(**each).logits.item() for each in inputs]
    row = started.results()["ranker"]
    scores = torch.cat(list(torch.load((started.run / row["log"]).with_suffix("") / "outputs.pt").values()))
    assert scores.flatten().tolist()[: len(pairs)] == pytest.approx(rounded, abs=1e-4)
    assert row["quality_measure"] == "rank"
    assert 1 > float(row["quality"]) == pytest.approx(spearmanr(exact, rounded).statistic, abs=1e-5)


def test_a_bad_row_is_refused_once_before_any_cell(started):
    (started.folder / "text.txt").write_text("a query\ta passage\n\na query alone\t\n")
    done = started.benchgrid(*RUN, "run=refused")
    assert done.returncode and "Traceback" not in done.stdout
    assert done.stdout.count("text.txt, line 3: it has one text, and a reranker reads pairs. Write two") == 1
    assert not (started.folder / "results/refused/cells").exists()
