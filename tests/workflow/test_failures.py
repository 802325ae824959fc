"""Each way to fail costs that cell alone, and only it runs again."""

import os
import shlex
import signal
import subprocess

import psutil
import pytest

from projects import read_csv, wait_for

EXPECTED = {
    "raises": ("error", "ZeroDivisionError: division by zero"),
    "exits": ("crash", "exited with code 0 and no result while building the model"),
    "segfaults": ("crash", "killed by SIGSEGV"),
    "asks": ("error", "asked for input"),
    "garbles": ("error", "ValueError: garbled"),
    "allocates": ("oom", "can't allocate memory"),
    "grows": ("oom", "memory_limit_mb=1500"),
}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_failed_cells_keep_their_rows_and_only_they_run_again(project):
    project.suite("linear", *EXPECTED)
    done = project.snakemake(measure="counts", memory_limit_mb=1500, plots=True)
    rows = project.results()
    assert done.returncode == 1
    assert "Traceback" not in done.stdout
    assert "\x1b" not in done.stdout
    assert rows["linear"]["status"] == "ok"
    for model, (status, reason) in EXPECTED.items():
        assert rows[model]["status"] == status
        assert reason in rows[model]["reason"]
        assert rows[model]["reason"].isprintable()
        assert rows[model]["step_ms"] == ""
        assert rows[model]["log"] in done.stdout
    assert "1 / 0" in (project.run / rows["raises"]["log"]).read_text()
    assert (project.run / rows["garbles"]["log"]).stat().st_size < 6 * 2**20
    assert read_csv(project.run / "summary.csv")[0]["pass_rate"] == "0.125"
    assert (project.run / "plots" / "speedup.png").exists()

    (project.folder / "mended").touch()
    before = project.launches()
    again = project.call(done.stdout.splitlines()[-1])
    assert again.returncode == 0
    assert project.models_launched_since(before) == sorted(EXPECTED)
    assert {row["status"] for row in project.results().values()} == {"ok"}

    before = project.launches()
    assert project.snakemake(measure="counts").returncode == 0
    assert project.models_launched_since(before) == []
    assert not list(project.run.glob("plots/*.png"))  # with plots=false, none may stay that is out of date


@pytest.mark.slow
def test_a_time_out_ends_the_children_and_says_where_it_hung(project):
    done = project.suite("hangs").snakemake(measure="counts", timeout=15)
    row = project.results()["hangs"]
    assert done.returncode == 1
    assert (row["status"], row["reason"]) == ("timeout", "no result after 15 s while building the model")
    assert "in hang" in (project.run / row["log"]).read_text()
    children = [int(pid) for pid in (project.folder / "children").read_text().split()]
    assert len(children) == 2
    wait_for(lambda: all(map(is_gone, children)), 10)


@pytest.mark.parametrize(
    ("number", "whole_group"), [(signal.SIGINT, True), (signal.SIGKILL, False), (signal.SIGKILL, True)]
)
def test_an_interrupted_sweep_goes_on_where_it_was(project, number, whole_group):
    command = project.suite("linear", "hangs").command(measure="counts")
    sweep = subprocess.Popen(
        command,
        cwd=project.folder,
        env=project.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    hanging = project.folder / "hanging"
    worker = int(wait_for(lambda: hanging.exists() and hanging.read_text()))
    if number == signal.SIGINT:
        rival = project.call(command)
        assert rival.returncode == 1
        assert "another sweep is writing to results/mine" in rival.stdout
    (os.killpg if whole_group else os.kill)(sweep.pid, number)
    said = sweep.communicate(timeout=120)[1]
    children = [int(pid) for pid in (project.folder / "children").read_text().split()]
    try:
        wait_for(lambda: is_gone(worker) and is_gone(children[0]), 20)
    finally:
        if not is_gone(children[1]):
            os.kill(children[1], signal.SIGKILL)
    if number == signal.SIGINT:
        assert sweep.returncode != 0
        assert said.splitlines()[-1].strip() == shlex.join(command)
        assert project.results()["hangs"]["status"] == "missing"

    (project.folder / "mended").touch()
    before = project.launches()
    assert project.call(command).returncode == 0
    assert project.models_launched_since(before) == ["hangs"]


def test_a_damaged_record_is_named_and_measured_again(project):
    project.suite("linear", "other_linear").made_up_run(measure="counts")
    (record,) = project.run.glob("cells/linear/*/*.json")
    record.write_text(record.read_text()[:100])
    done = project.snakemake(measure="counts")
    assert done.returncode == 0
    assert f"{record.name} is damaged" in done.stdout
    assert project.models_launched_since({}) == ["linear"]


def test_a_cell_without_its_device_fails_and_never_runs_on_the_cpu(project):
    done = project.call(project.suite("linear").command(device="cuda"), CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert project.results()["linear"]["status"] == "error"
    assert "has no cuda device" in project.results()["linear"]["reason"]
