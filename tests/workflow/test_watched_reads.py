"""Whatever way a model reads a file or a variable, a change to it is seen, and no timed step is watched."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from benchgrid.core import seccomp
from benchgrid.core.dependencies import LARGE_BYTES
from benchgrid.core.packaged import PACKAGE
from benchgrid.grid.method import method_version
from projects import ROOT, Project

pytestmark = [
    pytest.mark.skipif(not seccomp.is_available(), reason="needs Linux 5.5"),
    pytest.mark.xdist_group("watched_reads"),
]
# The run's folder is the project's.
CONFIG = {"results": ".", "run": ".", "measure": "counts"}
REASONS = {
    "with_safetensors": "w.safetensors has changed",
    "with_torchscript": "scripted.pt has changed",
    "from_the_users_cache": "width.txt has changed",
    "through_a_child": "of_a_child.txt has changed",
    "optional_file": "width.txt has changed",
    "optional_module": "the module fast_kernels can now be imported",
    "own_cache": "cache.pt has changed",
    "through_a_link": "latest.bin has changed",
    "through_a_link_to_a_folder": "current has changed",
    "from_a_package": "shipped/width has changed",
    "from_a_variable_as_bytes": "the variable COPIED_WIDTH has changed",
    "from_a_copy_of_the_environment": "a variable that it may read has changed",
}


def with_readers(project):
    shutil.copy(ROOT / "tests" / "cases" / "readers.py", project.folder / "models.py")
    return project


def large_file(path, first_byte):
    np.full(LARGE_BYTES + 1, first_byte, np.int8).tofile(path)
    os.utime(path, (10**9, 10**9))


@pytest.mark.slow
def test_a_change_to_anything_that_was_read_is_measured_again(project, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    project.env["XDG_CACHE_HOME"], project.run = str(cache), project.folder
    safetensors.torch.save_file({"w": torch.ones(8)}, "w.safetensors")
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 8)), "scripted.pt")
    project.env["PYTHONPATH"] = str(cache / "site-packages")
    changing = [cache / "width.txt", cache / "site-packages/shipped/width", "of_a_child.txt", "SeCond7"]
    for path in map(Path, [*changing, cache / "site-packages/shipped/__init__.py", "v1/width", "FiRst7"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("8")
    os.symlink("v1", "current")
    # Such values may be secrets.
    named = {
        name: {"factory": "models.py:named_by_a_variable", "env": {"CHECKPOINT": f"{name}7"}}
        for name in ("FiRst", "SeCond")
    }
    large_file("good.bin", 8)
    large_file("bad.bin", -1)
    os.symlink("good.bin", "latest.bin")
    with_readers(project).suite(*REASONS, "writes_its_own_files", entries=named)
    assert project.snakemake(**CONFIG).returncode == 0
    assert "Nothing to be done" in project.snakemake("--dry-run", **CONFIG).stdout

    before = project.launches()
    for name in ("w.safetensors", "scripted.pt", "width.txt", "cache.pt", *changing):
        Path(name).write_text("x")
    Path("fast_kernels.py").write_text("WIDTH = 'x'")
    Path("calls.log").unlink()
    Path("scratch.txt").write_text("x")
    os.unlink("latest.bin")
    os.symlink("bad.bin", "latest.bin")
    os.unlink("current")
    os.mkdir("v2")
    os.symlink("v2", "current")
    project.call(project.command(**CONFIG), COPIED_WIDTH="x")
    assert project.models_launched_since(before) == sorted([*REASONS, "SeCond"])
    assert {name for name, row in project.results().items() if row["status"] == "error"} == {
        *REASONS,
        "SeCond",
    }
    for model, reason in REASONS.items():
        (note,) = project.run.glob(f"cells/{model}/*/*.failed.json")
        assert re.search(reason, json.loads(note.read_text())["spec"]["measured_because"]), model


@pytest.mark.slow
def test_a_copied_project_follows_an_absolute_path_and_renews_its_reference(project, tmp_path_factory):
    Path("width.txt").write_text("8")
    entry = {"factory": "models.py:by_absolute_path", "args": {"path": str(project.folder / "width.txt")}}
    assert with_readers(project).suite(entries={"reads": entry}).snakemake(measure="accuracy").returncode == 0
    copy = Project(tmp_path_factory.mktemp("copy"))
    shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
    assert "1 already measured" in copy.snakemake("--dry-run", measure="accuracy").stdout
    Path("width.txt").write_text("16")
    done = copy.snakemake(measure="accuracy")
    assert f"since {project.folder}/width.txt has changed" in done.stdout
    assert (done.returncode, copy.results()["reads"]["accuracy"]) == (0, "pass")


@pytest.mark.slow
def test_a_variable_that_is_read_in_a_compiled_step_is_seen_and_causes_no_recompile(project, monkeypatch):
    with_readers(project).suite("while_traced")
    for measure in ("counts", "time"):
        define = {"backends": {"own": {"compiler": "models.py:compiler"}}}
        config = {"backends": "own", "define": define, "measure": measure, "run": measure}
        assert project.snakemake(**config).returncode == 0
        row = project.results(run=project.folder / "results" / measure)["while_traced"]
        assert (row["graphs"], row["graph_breaks"], row["recompiles"]) == ("1", "0", "0")
        for name in ("TRACED_SCALE", "OF_THE_COMPILER"):
            with monkeypatch.context() as patch:
                patch.setenv(name, "2")
                assert list(project.wanted(**config).reasons.values()) == [f"the variable {name} has changed"]


@pytest.mark.long
def test_nothing_watches_a_timed_step(project):
    Path("of_a_step.txt").write_text("8")
    assert with_readers(project).suite("says_what_watches").snakemake().returncode == 0
    own_filters = re.search(r"Seccomp_filters:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    log = (project.run / project.results()["says_what_watches"]["log"]).read_text()
    assert set(re.findall(r"^TIMED (.*)$", log, re.MULTILINE)) == {f"False {own_filters}"}
    assert project.wanted().reasons == {}
    Path("of_a_step.txt").write_text("08")
    assert set(project.wanted().reasons.values()) == {"of_a_step.txt has changed"}


@pytest.mark.slow
def test_where_files_cannot_be_watched_only_a_librarys_model_is_reused(project):
    (project.folder / "sitecustomize.py").write_text("import platform\nplatform.release = lambda: '4.18.0'")
    project.env["PYTHONPATH"] = str(project.folder)
    built_in = {"torchvision": "squeezenet1_1", "input_shape": [3, 32, 32]}
    assert project.suite("linear", entries={"built_in": built_in}).snakemake(measure="counts").returncode == 0
    said = project.snakemake("--dry-run", measure="counts").stdout
    assert "1 to measure, 1 already measured" in said
    assert "since not all that it read could be watched: linear" in said


def test_an_edit_to_the_measuring_code_measures_anew(project, tmp_path_factory):
    copy = tmp_path_factory.mktemp("benchgrid")
    for name in ("workflow_scripts", "rules", "profiles"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(ROOT / name, copy)
    (copy / "suites").symlink_to(ROOT / "suites")
    package = copy / PACKAGE.relative_to(ROOT)
    project.suite("linear").made_up_run()
    command = [word.replace(str(ROOT), str(copy)) for word in project.command("--dry-run")]
    with open(package / "report" / "plots.py", "a") as file:
        file.write("# no number depends on this\n")
    assert method_version(package) == method_version()
    assert "1 already measured" in project.call(command).stdout
    with open(package / "worker" / "timing" / "steps.py", "a") as file:
        file.write("STRETCH_S = 1\n")
    assert "1 to measure" in project.call(command).stdout
