"""No green run after a break, and no row or file lost."""

import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchgrid.analysis.compare import Compared, Reading
from benchgrid.analysis.results import collect
from benchgrid.baselines.csvfile import read_baseline
from benchgrid.core.errors import describe, nearest
from benchgrid.launch.scratch import remove_abandoned_folders, scratch_folder
from benchgrid.pipeline import stages
from benchgrid.pipeline.run_folder import lock_run
from benchgrid.report import terminal


def test_a_full_disk_is_never_accepted(project):
    full = {"status": "error", "reason": "OSError: [Errno 28] No space left on device"}
    run = project.suite("linear").made_up_run(lambda cell: full)
    acceptance = stages.update_baseline(run, collect(run), Path("b.csv"), lost_too=True)
    assert (len(acceptance.declined), read_baseline(Path("b.csv")).rows) == (1, {})


def test_a_regression_between_backends_is_said_not_to_gate(project):
    run = project.suite("linear").made_up_run(compare="eager,inductor", measure="accuracy")
    diff = stages.judge_run(run, None)
    diff.compared = [Compared(*diff.results, {"step_ms": Reading("step_ms", 1, 2, "regressed")}, 0.02, False)]
    *_, last = terminal.diff_lines(diff, run.root)
    assert last.startswith("inductor regressed against eager in step_ms, in 1 pair. That does not gate")


def test_updates_at_once_lose_no_row(project):
    runs = [
        project.suite("linear").made_up_run(batch_sizes=n, run=f"r{n}", modes=mode, precisions=precision)
        for n, (mode, precision) in enumerate(
            [(m, p) for m in ("eval", "train") for p in ("fp32", "bf16", "amp")], 1
        )
    ]
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: stages.update_baseline(run, collect(run), Path("b.csv"), False), runs))
    assert len(read_baseline(Path("b.csv")).rows) == len(runs)


@pytest.mark.parametrize("words", ["report {}", "diff none {}", "merge results/other --to {}"])
def test_no_command_writes_into_the_folder_of_a_sweep(project, words):
    run = project.suite("linear").made_up_run()
    project.made_up_run(run="other")
    with lock_run(run.root):
        done = project.benchgrid(*words.format(run.root).split())
    assert (done.returncode, "another sweep is writing" in done.stdout) == (2, True)


def test_a_failed_write_names_its_file_and_leaves_no_old_diff(project, monkeypatch):
    run = project.suite("linear").made_up_run(plots=False)
    stages.report(run, None)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as failure:
        stages.report(run, None)
    assert describe(failure.value).startswith(
        f"{run.root / 'results.csv'}: No space left on device. Make room"
    )
    assert not (run.root / "diff.md").exists()


def test_control_characters_stay_text(project):
    error = {"status": "error", "reason": "a\x1b]0;title\x07b\x00\r"}
    run = project.suite("linear").made_up_run(lambda cell: error, plots=False)
    said = "\n".join(stages.closing_lines(run, stages.report(run, None)))
    said += run.plan.cells[0].cell._replace(model="c\x1b[2J").label  # as another tool's file may name it
    assert ("a\\x1b]0;title\\x07b" in said, set(said) & set("\x1b\x07\x00\r")) == (True, set())
    assert ElementTree.parse(run.root / "junit.xml").find(".//failure") is not None


def test_only_a_dead_processs_temporary_folder_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (dead := tmp_path / "benchgrid-cell-dead").mkdir()
    (dead / ".held").touch()
    with scratch_folder() as alive:
        remove_abandoned_folders()
        assert (alive.exists(), dead.exists()) == (True, False)


@pytest.mark.parametrize(
    ("typed", "meant"), [("resnet_50", "resnet50"), ("vit_small", "vit_small_patch16_224")]
)
def test_a_misspelt_model_gets_the_nearest_names(typed, meant):
    names = ["resnet18", "resnet50", "resnext50_32x4d", "vit_small_patch16_224", "convit_small", "nest_small"]
    assert f"'{meant}'" in nearest(typed, names)
