"""`benchgrid explain` and `repro` on a rewrite, and on two revisions."""

import json
import shutil

import pytest

from projects import ROOT
from repositories import LAYERS, Repository

pytestmark = pytest.mark.long


def rewritten(project, rewrite, backend="eager", **define):
    for name in ("rewrites.py", "more_rewrites.py", "faulty_operators.py"):
        shutil.copy(ROOT / "tests/cases" / name, project.folder)
    project.suite(entries={"block": {"factory": "rewrites.py:block", "batch_size": 16}})
    define["variants"] = {"mine": {"rewrite": rewrite}}
    project.snakemake(backends=backend, variants="mine", measure="accuracy", threads=1, define=define)
    return project


def explain(project, *words):
    done = project.benchgrid("explain", "results/mine", *words, "--json")
    found = json.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{\n"))[0]
    print(found["text"])
    return found, [(each["operator"], each["module"]) for each in found["culprits"]]


def test_a_wrong_rewrite_gets_its_module_and_fails_by_hand_too(project):
    found, named = explain(rewritten(project, "rewrites.py:wrong_sigmoid_gelu"), "mine")
    assert (found["matter"], named) == ("wrong", [("", "act")])
    assert "explain found act (rewrites.py:" in (project.run / "report.html").read_text()
    by_hand = project.call(project.benchgrid("repro", "results/mine", "mine").stdout)
    assert '"verdict": "fail"' in by_hand.stdout


def test_a_rewrite_that_is_right_in_eager_gets_the_backends_operator(project):
    backends = {"faulty": {"compiler": "faulty_operators.py:wrong_gelu_and_silu"}}
    found, named = explain(
        rewritten(project, "rewrites.py:right_renamed", "faulty", backends=backends), "mine"
    )
    assert (found["departure"], named) == (None, [("aten.gelu", "mlp.2")])


def test_a_slow_rewrite_gets_the_module_that_loses(project):
    found, named = explain(rewritten(project, "more_rewrites.py:slow_activation"), "mine")
    assert (found["matter"], named) == ("slow", [("", "act")])


def test_a_revision_with_other_answers_gets_its_module(project, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    project.env |= {"PYTHONPATH": str(project.folder / "src"), "XDG_CACHE_HOME": str(cache)}
    Repository(project.folder).write({"src/ours/layers.py": LAYERS.replace("gelu", "silu")})
    said = project.snakemake(compare="git:main,current", measure="accuracy", threads=1).stdout
    assert "--against git:main" in said
    found, _ = explain(project, "current", "--against", "git:main")
    assert (found["matter"], found["departure"]["kind"]) == ("wrong", "output")
    assert found["departure"]["source"].startswith("src/ours/layers.py:")
