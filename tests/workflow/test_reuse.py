"""A record is reused only while all that its process read is unchanged."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from benchgrid.core.dependencies import Dependencies, file_state
from benchgrid.pipeline.typed_command import continuing
from projects import Project, wait_for

pytestmark = pytest.mark.xdist_group("reuse")
TOKEN = "hf_0123456789secret"
MODEL = """
import contextlib, importlib, importlib.util, os, sys, torch
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "elsewhere"))
importlib.import_module("hel" + "per")
spec = importlib.util.spec_from_file_location("loaded", os.path.join(os.path.dirname(__file__), "loaded.py"))
spec.loader.exec_module(importlib.util.module_from_spec(spec))
importlib.import_module("in" + "direct")

class Scaled(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch) * float(os.environ.get("SCALE", 1))

def reads(batch_size):
    os.listdir("data")
    with contextlib.suppress(FileNotFoundError):
        open("override.json")
    print("token", os.environ["MY_TOKEN"])
    return Scaled(int(open("data/width.txt").read()), 2), torch.randn(batch_size, 4)
"""
FILES = {
    "models.py": MODEL,
    "loaded.py": "",
    "elsewhere/helper.py": "",
    "data/width.txt": "4",
    "site-packages/indirect/__init__.py": "",
    "site-packages/plugged.py": "def compile(graph, inputs):\n    return graph.forward\n",
    "site-packages/plugin-1.0.dist-info/entry_points.txt": "[torch_dynamo_backends]\nmine=plugged:compile\n",
    "site-packages/plugin-1.0.dist-info/METADATA": "Name: plugin\nVersion: 1.0\n",
    "site-packages/plugin-1.0.dist-info/RECORD": "plugged.py,,\n",
    "site-packages/indirect-1.0.dist-info/METADATA": "Name: indirect\nVersion: 1.0\n",
    "site-packages/indirect-1.0.dist-info/RECORD": "indirect/__init__.py,,\n",
}
CONFIG = {"backends": "mine", "measure": "accuracy", "pass_env": "MY_TOKEN"}


def variables_for(folder):
    return {"PYTHONPATH": str(folder / "site-packages"), "MY_TOKEN": TOKEN}


@pytest.fixture(scope="module")
def measured(shared_project):
    for name, text in FILES.items():
        (shared_project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shared_project.folder / name).write_text(text)
    shared_project.env |= variables_for(shared_project.folder)
    assert shared_project.suite("reads").snakemake(**CONFIG).returncode == 0
    return shared_project


@pytest.fixture
def copied(measured, tmp_path, monkeypatch):
    project = Project(tmp_path)
    shutil.copytree(measured.folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, value in variables_for(tmp_path).items():
        monkeypatch.setenv(name, value)
    project.env |= variables_for(tmp_path)
    return project


def reasons(project, **config):
    from projects import real_probe

    wanted = project.wanted(probe=real_probe, **{**CONFIG, **config})
    assert bool(wanted.to_run) == bool(wanted.reasons)
    return list(wanted.reasons.values())


def test_a_copied_folder_is_reused_whatever_else_has_changed(copied, monkeypatch):
    (copied.folder / "notes.txt").write_text("no model reads this")
    (copied.folder / "loaded.py").touch()
    monkeypatch.setenv("UNRELATED", "1")
    assert reasons(copied) == []


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("elsewhere/helper.py", "elsewhere/helper.py has changed"),
        ("loaded.py", "loaded.py has changed"),
        ("data/width.txt", "data/width.txt has changed"),
        ("data/more.txt", "data has changed"),
        ("override.json", "override.json has changed"),
        ("models.py", "models.py has changed"),
        ("site-packages/plugged.py", "the package plugged was edited"),
    ],
)
def test_an_edit_to_what_was_read_is_named(copied, file, reason):
    with open(file, "a") as edited:
        edited.write("\n")
    assert reasons(copied) == [reason]


def test_another_build_under_the_same_version_is_named(copied):
    (copied.folder / "site-packages/plugin-1.0.dist-info/RECORD").write_text("plugged.py,sha256=other,\n")
    assert reasons(copied) == ["the package plugged was edited"]


def test_another_checkout_on_the_search_path_is_read_in_place_of_the_old(tmp_path):
    old, new = tmp_path / "a" / "helper.py", tmp_path / "b" / "helper.py"
    for path in (old, new):
        path.parent.mkdir()
        path.write_text(f"# {path}")
    read = Dependencies({str(old): file_state(str(old))}, search_path=[str(old.parent)])
    assert [len(list(read.changes([], (str(path.parent),)))) for path in (old, new)] == [0, 1]


def test_an_upgrade_a_variable_other_cores_and_a_setting_are_named(copied, monkeypatch):
    assert reasons(copied, seed=3) == ["seed went from 0 to 3"]
    os.rename("site-packages/indirect-1.0.dist-info", "site-packages/indirect-1.1.dist-info")
    monkeypatch.setenv("SCALE", "2")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {7})
    (why,) = reasons(copied)
    assert why.startswith(
        "the package indirect went from 1.0 to 1.1, the variable SCALE has changed, its cores"
    )


@pytest.mark.long
def test_the_reason_is_in_a_dry_run_the_terminal_and_the_diff_and_the_reference_is_renewed(copied):
    copied.env["SCALE"] = "2"
    said = "since the variable SCALE has changed: reads eval mine fp32 b4"
    assert said in copied.snakemake("--dry-run", **CONFIG).stdout
    assert said in copied.snakemake(**CONFIG).stdout
    assert said in (copied.run / "diff.md").read_text()
    assert (copied.results()["reads"]["accuracy"], copied.results()["reads"]["graph_breaks"]) == ("pass", "0")


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "config"), [(["--forceall"], {}), ([], {"fresh": True})])
def test_measuring_anew_renews_the_reference(copied, flags, config):
    (answers,) = copied.run.glob("references/*/*/fp64.npz")
    with np.load(answers) as stored:
        wrong = stored["values"] + 1
    np.savez(answers, values=wrong)
    assert copied.snakemake(*flags, **CONFIG, **config).returncode == 0
    assert copied.results()["reads"]["accuracy"] == "pass"


def test_a_value_of_pass_env_is_in_no_file_or_command(measured):
    files = [path for path in measured.run.rglob("*") if path.is_file()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert "token $MY_TOKEN" in (measured.run / measured.results()["reads"]["log"]).read_text()
    assert 'MY_TOKEN="$MY_TOKEN"' in measured.benchgrid("repro", measured.run, "reads").stdout


@pytest.mark.slow
def test_a_record_of_a_file_that_was_edited_between_its_check_and_its_timing_is_not_kept(project):
    with subprocess.Popen(project.suite("linear").command(), env=project.env) as sweep:
        wait_for(lambda: list(project.run.glob("cells/*/*/*.json")))
        (project.folder / "models.py").write_text(
            (original := (project.folder / "models.py").read_text()) + "#"
        )
    assert sweep.returncode == 1
    assert "models.py was edited during the sweep" in project.results()["linear"]["reason"]
    (project.folder / "models.py").write_text(original)
    assert [cell.model for cell in project.wanted().reasons] == ["linear"]


def test_ctrl_c_writes_no_baseline_and_its_hint_keeps_what_was_measured(project):
    command = project.suite("linear", "hangs").command("update_baseline", "--forceall", baseline="b.csv")
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, env=project.env, **options) as sweep:
        wait_for((project.folder / "hanging").exists)
        os.killpg(sweep.pid, signal.SIGINT)
        said = sweep.communicate()[0]
    assert (sweep.returncode, (project.folder / "b.csv").exists()) == (1, False)
    assert "snakemake update_baseline" in said
    assert "--forceall" not in said.partition("To go on")[2]


@pytest.mark.parametrize("seconds", [0.3, 0.8, 1.3])
def test_an_early_ctrl_c_gives_no_traceback(project, seconds):
    command = ["benchgrid", "run", *project.suite("linear").command()[3:]]
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, start_new_session=True) as sweep:
        time.sleep(seconds)
        os.killpg(sweep.pid, signal.SIGINT)
        assert b"Traceback" not in sweep.communicate()[1]


@pytest.mark.parametrize(
    ("typed", "fresh", "goes_on"),
    [
        ("snakemake -F --config a=1 fresh=true", True, "snakemake --config a=1"),
        ("snakemake --config fresh=true -c 1", True, "snakemake -c 1"),
        ("snakemake -R measure_cell x --cores 1", False, "snakemake --cores 1"),
        ("snakemake --configfile n.yaml", True, "snakemake --configfile n.yaml --config fresh=false"),
        ("snakemake -Fk --config fresh=false", False, "snakemake -k --config fresh=false"),
        ("snakemake --config a=1", True, "snakemake --config fresh=false a=1"),
    ],
)
def test_the_command_that_goes_on_forces_nothing(typed, fresh, goes_on):
    assert continuing(typed.split(), fresh) == goes_on.split()
