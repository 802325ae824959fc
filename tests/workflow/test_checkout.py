"""A TorchBench checkout's models, through their own classes."""

import pytest

from checkouts import REAL, make_checkout, needs_checkout, state_of
from projects import needs_xla, read_csv


def sweep(project, checkout, **config):
    project.run = project.folder / "results" / "torchbench"
    before = state_of(checkout)
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.env["PYTHONPYCACHEPREFIX"] = ""
    done = project.snakemake(suite="torchbench", torchbench_dir=checkout, **config)
    assert state_of(checkout) == before
    return done


def test_each_model_runs_as_its_files_say_or_says_what_to_install(project):
    sweep(
        project,
        make_checkout(project.folder / "tb"),
        models="all",
        exclude="trains",
        batch_sizes=2,
        measure="counts",
    )
    rows = project.results()
    assert {name: row["status"] for name, row in rows.items()} == {
        **{"fixed": "ok", "needs_grad": "ok", "cuda_only": "skipped"},
        **{"needs_a_package": "error", "needs_data": "error"},
    }
    assert (rows["fixed"]["batch_size"], rows["needs_grad"]["batch_size"]) == ("4", "2")
    assert rows["fixed"]["source"].startswith("checkout")
    assert "a package is missing (No module named 'a_package_that" in rows["needs_a_package"]["reason"]
    assert "run `python install.py needs_data`" in rows["needs_data"]["reason"]


@needs_xla
@pytest.mark.long
def test_its_own_train_step_and_optimizer_are_checked_on_each_backend(project):
    done = sweep(
        project,
        make_checkout(project.folder / "tb"),
        models="trains",
        modes="train",
        backends="aot_eager,lazy",
    )
    assert done.returncode == 0
    for row in project.results("backend").values():
        assert (row["accuracy"], row["reference"], row["batch_size"]) == ("pass", "fp64", "6")
        assert 0 < float(row["error"]) < 1e-5  # of gradients that the step itself drops
        assert "its own step" in (project.run / row["log"]).read_text()


@needs_checkout
def test_a_real_checkout_is_planned_whole_and_runs(project):
    project.call(project.command("plan", suite="torchbench", torchbench_dir=REAL, models="all"))
    assert len(read_csv(project.folder / "results" / "torchbench" / "plan.csv")) > 100
    done = sweep(
        project, REAL, models="phlippe_resnet", modes="eval,train", batch_sizes=4, measure="accuracy"
    )
    assert done.returncode == 0
