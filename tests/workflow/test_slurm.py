"""Sweeps through the Slurm that .ci/slurm starts. Only the accelerator is faked."""

import shutil
import subprocess
from pathlib import Path

import pytest

from leaks import leaks
from projects import ROOT, read_csv, wait_for

CONFIG = Path("/etc/slurm/slurm.conf")
OURS = CONFIG.exists() and "Written by benchgrid" in CONFIG.read_text()
needs_slurm = pytest.mark.skipif(not OURS, reason="the tests' own Slurm is not running: see .ci/slurm")
pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.slow]
FAKE = {"module": "fake_accelerator", "type": "cpu"}
QUICKLY = ("--slurm-init-seconds-before-status-checks", "1")
MODELS = """
import os, pathlib, time, torch

def fine(batch_size):
    return torch.nn.Linear(4, 4), torch.randn(batch_size, 4)

def raises(batch_size):
    raise ValueError("the model's own fault")

def waits_once(batch_size):
    if not os.path.exists("began"):
        pathlib.Path("began").write_text(os.environ["SLURM_JOB_ID"])
        while not os.path.exists("go on"):
            time.sleep(0.1)
        os.remove("go on")  # or it would be an input that changed while the cell ran
    return fine(batch_size)

def needs_tokens(batch_size):
    print(tokens := os.environ["HF_TOKEN"] + os.environ["TYPED"])
    assert tokens == pathlib.Path("tokens.txt").read_text()
    return fine(batch_size)

def waits_in_bf16(batch_size):
    return (waits_once if "IN_BF16" in os.environ else fine)(batch_size)
"""
IN_BF16 = {"when": {"precision": "bf16"}, "env": {"IN_BF16": 1}}


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def site(project):
    shutil.copy(ROOT / "tests" / "fake_accelerator.py", project.folder)
    (project.folder / "models.py").write_text(MODELS)
    # The plugin looks at the queue ever more rarely, which would be most of these tests' time.
    (project.folder / "sitecustomize.py").write_text(
        "import asyncio\nreal = asyncio.sleep\nasyncio.sleep = lambda s, *rest: real(min(s, 0.5), *rest)\n"
    )
    project.env["PYTHONPATH"] = str(project.folder)
    return project


def command(project, kind, fake=None, **config):
    define = {**config.pop("define", {}), "devices": {fake: FAKE} if fake else {}}
    profile = ["--profile", str(ROOT / "profiles" / f"slurm-{kind}"), *QUICKLY]
    return project.command(*profile, **{"device": "auto", "measure": "counts", **config}, define=define)


def with_profile(project, words, old, new):
    """The command, with an edited copy of its profile."""
    at, profile = words.index("--profile") + 1, project.folder / "profile"
    text = (Path(words[at]) / "config.yaml").read_text()
    assert old in text
    profile.mkdir(exist_ok=True)
    (profile / "config.yaml").write_text(text.replace(old, new))
    return [*words[:at], str(profile), *words[at + 1 :]]


def submitted(project):
    """From Slurm's own records, oldest first."""
    lines = slurm("scontrol", "--oneliner", "show", "job").splitlines()
    jobs = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
    return sorted(
        (job for job in jobs if job.get("WorkDir") == str(project.folder)), key=lambda job: int(job["JobId"])
    )


def in_front_of(project, tool, script):
    """A script that answers in the place of one of Slurm's tools, which it has as $REAL."""
    (path := project.folder / "bin" / tool).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nREAL={shutil.which(tool)}\n{script}\n")
    path.chmod(0o755)
    project.env["PATH"] = f"{path.parent}:{project.env['PATH']}"


def forgetting_ended_jobs(project):
    """As the controller does after MinJobAge, here at once."""
    in_front_of(project, "squeue", '$REAL "$@" | grep -v -e CANCELLED -e COMPLETED; true')


def start(project, words, **pipes):
    sweep = subprocess.Popen(words, cwd=project.folder, env=project.env, text=True, **pipes)
    began = project.folder / "began"
    return sweep, wait_for(lambda: began.exists() and began.read_text())


@needs_slurm
@pytest.mark.long
def test_a_cancelled_job_keeps_its_row_and_is_alone_submitted_again(site):
    words = command(site.suite("fine", "waits_once"), "gpu", fake="cuda")
    sweep, job = start(site, words)
    slurm("scancel", job)
    assert sweep.wait() == 1
    rows = site.results()
    assert (rows["fine"]["status"], rows["fine"]["device"]) == ("ok", "cuda")
    assert (rows["waits_once"]["status"], rows["waits_once"]["reason"]) == (
        "crash",
        f"Slurm job {job} was cancelled",
    )
    assert len(submitted(site)) == 2

    assert site.call(words).returncode == 0
    jobs = submitted(site)
    assert ["waits_once" in each["Comment"] for each in jobs[2:]] == [True]
    for each in jobs:
        asked = [
            each[name] for name in ("Partition", "TresPerJob", "CPUs/Task", "MinMemoryNode", "TimeLimit")
        ]
        assert asked == ["gpu", "gres:gpu:1", "2", "8000M", "00:40:00"]


@needs_slurm
def test_a_models_cells_are_timed_in_one_job_on_one_device_though_a_cells_job_was_cancelled(site):
    config = {"precisions": "bf16,fp32", "variables": [IN_BF16], "measure": "time"}
    sweep, job = start(site, command(site.suite("waits_in_bf16"), "gpu", "cuda", **config))
    slurm("scancel", job)
    assert sweep.wait() == 1
    rows = site.results("precision")
    assert (rows["bf16"]["reason"], rows["fp32"]["samples"]) == (f"Slurm job {job} was cancelled", "5")
    *_, timing = submitted(site)
    assert ("time_model" in timing["Comment"], timing["TresPerJob"]) == (True, "gres:gpu:1")


@needs_slurm
@pytest.mark.long
def test_a_model_is_put_under_load_in_a_job_of_its_own(site):
    serving = {"threads": 1, "replicas": 1}
    words = command(site.suite("fine"), "cpu", measure="accuracy", serving=serving, load_budget=1)
    assert site.call(words).returncode == 0
    assert "serve_model" in submitted(site)[-1]["Comment"]
    (served,) = read_csv(site.run / "serving.csv")
    assert "other work" in served["why"] or (site.run / "ship" / "fine" / "load.py").exists()


@needs_slurm
def test_a_node_without_the_device_runs_nothing_and_an_error_is_not_retried(site):
    if shutil.which("nvidia-smi"):
        pytest.skip("this host has a GPU")
    done = site.call(
        [*command(site.suite("fine"), "gpu", cells_per_job=2), "--config", "precisions=fp32,bf16"]
    )
    assert done.returncode == 1
    assert ["has no cuda device" in row["reason"] for row in read_csv(site.run / "results.csv")] == [
        True,
        True,
    ]
    assert len(submitted(site)) == 1


@needs_slurm
def test_a_killed_submitter_is_taken_over_and_no_running_job_is_submitted_twice(site):
    words = command(site.suite("waits_once"), "cpu")
    sweep, job = start(site, words)
    sweep.kill()
    sweep.wait()
    again = subprocess.Popen(words, cwd=site.folder, env=site.env, stderr=subprocess.PIPE, text=True)
    assert any(f"scancel {job}" in line for line in again.stderr)
    (site.folder / "go on").touch()
    assert "1 already measured" in again.communicate()[1]
    assert (again.returncode, len(submitted(site))) == (0, 1)


@needs_slurm
def test_a_preempted_job_runs_again(site):
    sweep, job = start(site, command(site.suite("waits_once"), "cpu"))
    slurm("srun", "--partition=urgent", "--exclusive", "--chdir=/", "true")
    assert (sweep.wait(), site.results()["waits_once"]["status"]) == (0, "ok")
    assert [(each["JobId"], each["Restarts"]) for each in submitted(site)] == [(job, "1")]


@needs_slurm
def test_a_lost_node_costs_a_second_submission_in_the_same_command(site):
    words = with_profile(
        site, command(site.suite("waits_once"), "cpu"), "mem_mb: 8000", "mem_mb_per_cpu: 900"
    )
    sweep, job = start(site, words)
    slurm("scontrol", "update", f"JobId={job}", "Requeue=0")  # as at a site that requeues nothing
    slurm("scontrol", "update", "NodeName=localhost", "State=DOWN", "Reason=test")
    slurm("scontrol", "update", "NodeName=localhost", "State=RESUME")
    assert sweep.wait() == 0
    assert [each["JobState"] for each in submitted(site)] == ["NODE_FAIL", "COMPLETED"]
    assert {(each.get("MinMemoryCPU"), each.get("MinMemoryNode")) for each in submitted(site)} == {
        ("900M", None)
    }


@needs_slurm
def test_without_accounting_a_forgotten_job_is_judged_by_what_it_left(site):
    forgetting_ended_jobs(site)
    sweep, job = start(site, command(site.suite("fine", "waits_once"), "cpu"))
    slurm("scancel", job)
    assert sweep.wait() == 1
    rows = site.results()
    assert rows["fine"]["status"] == "ok"
    assert rows["waits_once"]["reason"].startswith(
        f"Slurm job {job} is gone, and Slurm has no record of its end"
    )


@needs_slurm
def test_a_held_job_is_named_and_status_queries_that_keep_failing_end_the_call_with_their_cause(site):
    with open(site.folder / "sitecustomize.py", "a") as file:
        file.write("import benchgrid.cluster.watch\nbenchgrid.cluster.watch.LEAST_SILENCE_S = 1\n")
    cause = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    in_front_of(site, "squeue", f'if [ -e down ]; then echo "{cause}" >&2; exit 1; fi; $REAL "$@"')
    in_front_of(site, "sbatch", '$REAL --hold "$@"')
    words = command(site.suite("fine"), "cpu")
    with subprocess.Popen(words, cwd=site.folder, env=site.env, stderr=subprocess.PIPE, text=True) as sweep:
        assert any("Waiting for Slurm job" in line and "pending (JobHeld" in line for line in sweep.stderr)
        (site.folder / "down").touch()
        said = sweep.stderr.read()
    print(said)
    assert (sweep.returncode, "Traceback" in said) == (1, False)
    assert f"since squeue fails: {cause}. Once squeue works" in said


@needs_slurm
def test_doctor_submits_one_job_and_reports_what_it_met(site):
    done = site.benchgrid("doctor", "--profile", "slurm-cpu")
    for words in ("--partition=cpu", "the node shares", "the node runs", "on the node: g++", "no accounting"):
        assert words in done.stdout
    assert (done.returncode, len(submitted(site)), list(site.folder.glob(".doctor*"))) == (0, 1, [])
    assert (
        "FIX  on the node: The job got no tpu device"
        in site.benchgrid("doctor", "--profile", "slurm-tpu").stdout
    )
    words = with_profile(site, ["doctor", "--profile", ROOT / "profiles/slurm-cpu"], "n: cpu", "n: absent")
    done = site.benchgrid(*words)
    assert (done.returncode, "nvalid partition" in done.stdout) == (1, True)


@needs_slurm
@pytest.mark.long
def test_a_bundle_that_ran_out_of_memory_gets_twice_as_much_for_what_is_left(site):
    # This Slurm has no cgroups, so its word for a cancelled job is changed.
    in_front_of(site, "squeue", '$REAL "$@" | sed s/CANCELLED/OUT_OF_MEMORY/')
    # With a reference, whose path is in the job's command.
    config = {"cells_per_job": 2, "precisions": "fp32,bf16", "measure": "accuracy", "run": "a $(touch harm)"}
    site.suite("waits_in_bf16").run = site.run.with_name(config["run"])
    sweep, job = start(site, command(site, "cpu", variables=[IN_BF16], **config))
    finished = {path: path.read_bytes() for path in site.run.glob("cells/*/*fp32*/*.json")}
    slurm("scancel", job)
    assert sweep.wait() == 0
    assert [each["MinMemoryNode"] for each in submitted(site)] == ["8000M", "8000M", "16000M"]
    assert [path.read_bytes() == content for path, content in finished.items()] == [True]
    assert not list(site.folder.rglob("harm"))


@needs_slurm
def test_a_cell_with_more_devices_than_a_node_has_runs_across_two(site):
    shutil.copy(ROOT / "tests/cases/ranks.py", site.folder / "models.py")
    on_loopback = [{"env": {"GLOO_SOCKET_IFNAME": "lo"}}]
    config = {"modes": "train", "variants": "fsdp", "measure": "accuracy", "variables": on_loopback}
    words = with_profile(
        site, command(site.suite("plain"), "cpu", **config), "# devices_per_node: 4", "devices_per_node: 1"
    )
    assert site.call(with_profile(site, words, "partition: cpu", "partition: two")).returncode == 0
    row = site.results()["plain"]
    assert (row["status"], row["accuracy"], row["devices"]) == ("ok", "pass", "2")
    assert site.record(row)["proofs"]["parallel"]["seen"].startswith("2 ranks on 2 nodes")
    assert [each["NumNodes"] for each in submitted(site)] == ["1", "2"]
    assert not list(site.run.rglob(".ranks-*"))


@needs_slurm
def test_what_slurm_refuses_is_said_once(site):
    words = [
        *command(site.suite("fine", "raises"), "cpu"),
        "--set-resources",
        "measure_cell:slurm_partition=absent",
    ]
    done = site.call(words)
    assert done.stdout.count("Slurm refused a job") == 1
    assert "nvalid partition" in done.stdout


@pytest.fixture
def accounting():
    subprocess.run([ROOT / ".ci/slurm", "start", "accounting"], check=True)
    yield
    subprocess.run([ROOT / ".ci/slurm", "start"], check=True)


@needs_slurm
def test_with_accounting_a_full_queue_is_waited_for_and_cancelled_by_someone_is_an_end(site, accounting):
    slurm("sacctmgr", "--immediate", "modify", "user", "root", "set", "MaxSubmitJobs=1")
    forgetting_ended_jobs(site)
    sweep, job = start(site, command(site.suite("waits_once", "fine"), "cpu"), stderr=subprocess.PIPE)
    slurm("scancel", job)
    said = sweep.communicate()[1]
    print(said)
    assert slurm("sacct", "-XnP", "--format=State", f"--jobs={job}") == "CANCELLED by 0\n"
    assert said.count("Slurm takes no more jobs for now (AssocMaxSubmitJobLimit)") == 1
    rows = {model: (row["status"], row["reason"]) for model, row in site.results().items()}
    assert rows == {"fine": ("ok", ""), "waits_once": ("crash", f"Slurm job {job} was cancelled")}


@pytest.mark.parametrize(
    ("edit", "setting", "message"),
    [
        ("tpu_type: v4-32", "modes=eval", "v4-32 spans several hosts"),
        ("tpu_type: v4-8", "device=cpu", "this profile is for tpu"),
        ("tpu_type: v4-8", "modes=train", "1 cell of mine on tpu"),
    ],
)
def test_a_profile_settles_its_device_whatever_else_is_set(project, edit, setting, message):
    assert project.benchgrid("init", "--profile", "slurm-tpu").returncode == 0
    path = project.folder / "profiles" / "slurm-tpu" / "config.yaml"
    path.write_text(path.read_text().replace("# tpu_type: v6e-4", edit))
    words = [
        "--dry-run",
        "--profile",
        "slurm-tpu",
        "--config",
        "suite=suite.yaml",
        "backends=lazy",
        "precisions=fp32",
    ]
    assert message in project.suite("linear").benchgrid("run", *words, setting).stdout


def test_a_profile_that_names_no_device_is_refused(project):
    done = project.suite("linear").snakemake("--executor", "slurm", "--jobs", "1")
    assert "the profile names no device" in done.stdout.splitlines()[-1]


def test_the_script_leaves_another_slurm_alone(project):
    theirs = project.folder / "slurm.conf"
    theirs.write_text("ClusterName=theirs\n")
    for action in ("start", "stop"):
        done = project.call([str(ROOT / ".ci" / "slurm"), action], BENCHGRID_SLURM_ETC=str(project.folder))
        assert (done.returncode, theirs.read_text()) == (1, "ClusterName=theirs\n")
        assert "Nothing was changed" in done.stdout


@needs_slurm
def test_a_job_gets_its_secrets_and_no_file_holds_them(site):
    tokens = ["hf_q7Zr2LmXw9TbV4nKc8Ys", "q7Pd3GhJ6sWu1EaN5xRf"]
    (site.folder / "tokens.txt").write_text("".join(tokens))
    entry = {"factory": "models.py:needs_tokens", "env": {"HF_TOKEN": tokens[0]}}
    words = command(site.suite(entries={"needs_tokens": entry}), "cpu")
    words += ["--slurm-keep-successful-logs", "--config", f"variables=[{{env: {{TYPED: {tokens[1]}}}}}]"]
    done = site.call(words)
    assert (done.returncode, site.results()["needs_tokens"]["status"]) == (0, "ok")
    assert leaks(site.folder, tokens, but=("suite.yaml", "tokens.txt")) == []
    assert "1 already measured" in site.call(words).stdout
