"""A worker that is forked after its imports is as good as one that was started anew."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import psutil
import pytest

from benchgrid.core.fork_protocol import SWEEP_ALIVE
from benchgrid.launch import fork_servers
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.turns import Turns
from benchgrid.worker import resident_pages
from projects import wait_for

pytestmark = [
    pytest.mark.skipif(not resident_pages.can_be_restored(), reason="needs Linux 5.14"),
    pytest.mark.xdist_group("fork_servers"),
]

MODELS = """
import json, os, pathlib, subprocess, time
import torch

def plain(batch_size):
    cache = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    at_start = pathlib.Path("/proc/self/environ").read_text().split("\\0")
    seen = {"pid": os.getpid(), "leftovers": cache.exists() or hasattr(torch, "mark"), "at_start": at_start}
    print("SAW", json.dumps({**seen, "cache": str(cache)}))
    cache.mkdir()
    torch.mark = 1
    return torch.nn.Linear(8, 8), torch.ones(batch_size, 8)

def crashes(batch_size):
    subprocess.run("setsid sleep 600 >/dev/null 2>&1 &", shell=True)
    os.abort()

def hangs(batch_size):
    pathlib.Path("hanging").touch()
    time.sleep(600)

def sets_a_variable(batch_size):
    os.environ["TORCHDYNAMO_DISABLE"] = os.environ["TORCH_COMPILE_DISABLE"] = "1"
    return torch.nn.Linear(8, 8), torch.ones(batch_size, 8)
"""
FORKED = "forked from an earlier process"


def suite_of(project, **entries):
    (project.folder / "models.py").write_text(MODELS)
    project.env["TMPDIR"] = str(project.folder / ("a long name " * 9).strip())
    os.mkdir(project.env["TMPDIR"])
    project.env["OF_THIS_TEST"] = str(project.folder)
    return project.suite(entries={name: {"factory": "models.py:plain", **e} for name, e in entries.items()})


def processes_of(project):
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if (p.info["environ"] or {}).get("OF_THIS_TEST") == str(project.folder)]


@pytest.fixture(scope="module")
def swept(shared_project):
    crashes = {"factory": "models.py:crashes"}
    project = suite_of(shared_project, first={}, crashes=crashes, later={}, other={"env": {"OWN": "1"}})
    project.snakemake(threads=1, measure="accuracy")
    project.rows = project.results()
    project.logs = {name: (project.run / row["log"]).read_text() for name, row in project.rows.items()}
    return project


def saw(log):
    return next(json.loads(line[4:]) for line in log.splitlines() if line.startswith("SAW"))


def test_only_a_cell_with_the_same_variables_is_forked_and_it_had_them_from_the_start(swept):
    assert [name for name, log in swept.logs.items() if FORKED in log] == ["crashes", "later"]
    for name in ("first", "later", "other"):
        seen, given = saw(swept.logs[name]), swept.record(swept.rows[name])["environment"]
        assert given.pop("TORCHINDUCTOR_CACHE_DIR") == seen["cache"]
        assert {f"{variable}={value}" for variable, value in given.items()} <= set(seen["at_start"])
        assert ("OWN=1" in seen["at_start"]) == (name == "other")


def test_a_forked_cell_is_a_process_of_its_own_with_an_empty_cache(swept):
    first, later = saw(swept.logs["first"]), saw(swept.logs["later"])
    assert first["pid"] != later["pid"]
    assert first["cache"] != later["cache"]
    assert not later["leftovers"]
    assert (swept.rows["later"]["status"], swept.rows["later"]["accuracy"]) == ("ok", "pass")


def test_a_forked_cell_depends_on_what_its_server_read(swept):
    first, later = (swept.record(swept.rows[name])["dependencies"] for name in ("first", "later"))
    assert "torch" in later["packages"]
    assert later["packages"] == first["packages"]


def test_a_forked_cells_crash_has_its_signal_and_nothing_outlives_the_sweep(swept):
    assert "killed by SIGABRT while building the model" in swept.rows["crashes"]["reason"]
    wait_for(lambda: not processes_of(swept), 5)
    assert not [name for name in os.listdir(swept.env["TMPDIR"]) if name.startswith("benchgrid-cell")]


@pytest.mark.slow
def test_further_replicates_are_started_anew_and_servers_end_with_a_killed_sweep(project):
    suite_of(project, first={}, hangs={"factory": "models.py:hangs"})
    project.snakemake(measure="counts", replicates=2, models="first")
    assert [FORKED in log.read_text() for log in project.run.glob("cells/*/*/*.log")] == [False, False]

    command = project.command(measure="counts", run="killed")
    with subprocess.Popen(command, cwd=project.folder, env=project.env) as sweep:
        wait_for((project.folder / "hanging").exists)
        sweep.send_signal(signal.SIGKILL)
    assert FORKED in next(project.folder.glob("results/killed/cells/hangs/*/*.log")).read_text()
    wait_for(lambda: not processes_of(project), 20)


@pytest.mark.slow
def test_a_models_own_variable_is_in_force_when_dynamo_is_imported(project):
    suite_of(project, a={"factory": "models.py:sets_a_variable"}, b={"factory": "models.py:sets_a_variable"})
    project.snakemake(measure="counts", backends="inductor")
    row = project.results()["b"]
    assert FORKED in (project.run / row["log"]).read_text()
    assert (row["status"], row["graphs"]) == ("invalid", "0")


def test_a_library_is_imported_once_and_the_end_of_its_server_or_first_worker_spares_the_others(
    project, monkeypatch, tmp_path_factory
):
    servers = tmp_path_factory.mktemp("servers")
    os.mkfifo(servers / SWEEP_ALIVE)
    sweep = os.open(servers / SWEEP_ALIVE, os.O_RDWR)
    monkeypatch.setenv(fork_servers.FOLDER, str(servers))
    entry = {"torchvision": "squeezenet1_1", "batch_size": 1, "input_shape": [3, 32, 32]}
    run = project.suite(entries={"net": entry}).planning(threads=1).run
    (slot,) = run.slots(run.plan.cells[0].spec)
    with closing(Turns()) as turns, ExitStack() as alive:
        first, later = cells = [
            CellProcess(slot, run.plan.settings, turns, None, kind=fork_servers.WorkerKind.of(slot.spec))
            for _ in range(2)
        ]
        for each in cells:
            alive.enter_context(each.alive())
            wait_for(partial(each.worker.attend, 0.05))
        server = psutil.Process(later.worker.process.supervisor_pid).parent()
        assert any("torchvision" in each.path for each in server.memory_maps())
        os.close(sweep)
        wait_for(lambda: server.status() == psutil.STATUS_ZOMBIE)
        assert [each.check(False).status for each in (first, later)] == ["ok", "ok"]


def test_torchs_threads_stop_spinning_only_for_the_while():
    script = """
import time, torch
from benchgrid.worker.cores import threads, without_spinning
torch.set_num_threads(2)
values = torch.ones(2**20)
def sleeps():
    def count():
        files = (open(f"/proc/self/task/{each}/status").read() for each in team)
        return sum(int(text.partition("\\nvoluntary_ctxt_switches:")[2].split()[0]) for text in files)
    before = count()
    for _ in range(200):
        values.add_(1)
        until = time.perf_counter() + 1e-4
        while time.perf_counter() < until: pass
    return count() - before
values.add_(1)
team = threads()
with without_spinning():
    within = sleeps()
time.sleep(0.1)
print(within, sleeps(), len(threads()) - len(team))
"""
    within, after, left = map(int, in_a_process(script).split())
    assert (within > 100, after < within / 2, left) == (True, True, 0)


def in_a_process(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True).stdout


def test_a_fork_gets_its_parents_pages_and_writes_them_without_a_fault():
    script = """
import os, resource, numpy, psutil
from benchgrid.worker import resident_pages
data = bytearray(b"x") * 2**26
pages, rss = resident_pages.of_this_process(), psutil.Process().memory_info().rss
if os.fork() == 0:
    resident_pages.restore(pages, written_too=True)
    share, faults = psutil.Process().memory_info().rss / rss, resource.getrusage(0).ru_minflt
    numpy.frombuffer(data, "u1")[:] = 1
    print(share, resource.getrusage(0).ru_minflt - faults)
else:
    os.wait()
"""
    share, faults = map(float, in_a_process(script).split())
    assert share == pytest.approx(1, abs=0.03)
    assert faults < 100  # of 16,384 pages


@pytest.mark.parametrize(
    ("obstacle", "serves"),
    [
        ("", True),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", False),
        ("device = open('/dev/zero')", False),
    ],
)
def test_no_server_is_left_by_a_process_with_a_thread_or_a_device(tmp_path, obstacle, serves):
    script = f"""
import os, pathlib, sys, threading, time
from benchgrid.worker import fork_server
folder = pathlib.Path(sys.argv[1])
os.mkfifo(folder / fork_server.SWEEP_ALIVE)
sweep = os.open(folder / fork_server.SWEEP_ALIVE, os.O_RDWR)
{obstacle}
fork_server.memory_is_spare = lambda: True
if fork_server.is_safe():
    fork_server.start_server(folder / "socket", folder, sweep)
print((folder / "socket").exists())
"""
    assert in_a_process(script, tmp_path).strip() == str(serves)
