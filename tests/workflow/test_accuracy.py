"""Wrong answers are caught on every backend, and eager's own faults are not blamed on a compiler."""

import pytest

from projects import HAS_XLA

BACKENDS = ["eager", "inductor", *["lazy", "openxla"] * HAS_XLA]
IN_CELLS = [{"when": {"backend": BACKENDS}, "env": {"FAULT": "1"}}]


@pytest.mark.slow
def test_a_wrong_output_and_nan_fail_and_their_times_count_nowhere(project):
    skip = [{"model": "nan", "backend": ["inductor", "openxla"], "reason": "judged alike on all"}]
    done = project.suite("wrong_output", "nan").snakemake(backends=BACKENDS, variables=IN_CELLS, skip=skip)
    assert done.returncode == 1
    assert len(list(project.run.glob("references/*/*"))) == 2
    for (model, _), row in project.results("model", "backend").items():
        if row["status"] == "skipped":
            continue
        assert (row["status"], row["accuracy"], row["step_ms"], row["speedup"]) == ("ok", "fail", "", "")
        assert ("NaN in output" if model == "nan" else "output is off by 0.01 of its size") in row["reason"]


@pytest.mark.slow
def test_a_wrong_gradient_with_a_right_output_fails(project):
    project.suite("wrong_gradient").snakemake(
        backends=BACKENDS, variables=IN_CELLS, modes="train", measure="accuracy"
    )
    for row in project.results("backend").values():
        assert (row["status"], row["accuracy"], row["step_ms"]) == ("ok", "fail", "")
        assert row["reason"].startswith(("gradient.layer", "update.layer"))
        assert "off by 0.05" in row["reason"]


@pytest.mark.slow
@pytest.mark.long
def test_what_is_eagers_own_is_marked_as_such(project):
    models = ["nan_in_eager_too", "noisy", "crashes_in_fp64", "fails_in_the_reference", "unseeded", "caches"]
    tolerant = {"tolerant": {"factory": "models.py:wrong_output", "tolerance": {"fp32": 0.02}}}
    project.suite(*models, entries=tolerant).snakemake(variables=IN_CELLS)
    rows = project.results()
    assert (rows["nan_in_eager_too"]["accuracy"], rows["nan_in_eager_too"]["step_ms"]) == ("eager_failed", "")
    assert rows["noisy"]["accuracy"] == "nondeterministic"
    assert (rows["crashes_in_fp64"]["accuracy"], rows["crashes_in_fp64"]["reference"]) == ("pass", "fp32")
    assert "fp64 cannot run" in rows["crashes_in_fp64"]["notes"]
    assert rows["fails_in_the_reference"]["accuracy"] == "eager_failed"
    assert "only the cell can build me" in rows["fails_in_the_reference"]["reason"]
    assert float(rows["fails_in_the_reference"]["step_ms"]) > 0
    assert rows["unseeded"]["status"] == "invalid"
    assert "weights or inputs differ" in rows["unseeded"]["reason"]
    assert rows["tolerant"]["accuracy"] == rows["caches"]["accuracy"] == "pass"

    (project.folder / "mended").touch()
    before = project.launches()
    project.snakemake(variables=IN_CELLS)
    assert project.models_launched_since(before) == ["fails_in_the_reference"]
    assert project.results()["fails_in_the_reference"]["accuracy"] == "pass"


@pytest.mark.slow
def test_every_precision_of_a_cpu_is_seen_as_itself(project):
    entry = {"factory": "models.py:varied", "batch_size": 4, "default_precision": {"cpu.eval": "bf16"}}
    done = project.suite(entries={"varied": entry}).snakemake(
        precisions="fp16,default,native,tf32", measure="accuracy"
    )
    seen = {name: (row["status"], row["dtype_seen"]) for name, row in project.results("precision").items()}
    assert done.returncode == 0
    assert seen == {
        "fp16": ("ok", "fp16"),
        "default": ("ok", "bf16"),
        "native": ("ok", "fp32"),
        "tf32": ("skipped", ""),
    }
