"""Devices, clocks and turns. Only the hardware is faked: sysfs, NVML and nvidia-smi."""

import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

import fake_nvml
from benchgrid.core import host
from benchgrid.core.errors import UsageError
from benchgrid.core.leftovers import remove_afterwards, removing_leftovers
from benchgrid.core.record import Record
from benchgrid.core.reference import ReferenceNote, answers_path, write_note
from benchgrid.launch import cell, conditions, reference
from benchgrid.launch.cause import cause_of_death
from benchgrid.launch.cell_process import worker_task
from benchgrid.launch.clocks import locked_clocks
from benchgrid.launch.environment import own_variables
from benchgrid.launch.hardware import claim
from benchgrid.launch.log import Log
from benchgrid.launch.process import Worker, take_more_than
from benchgrid.launch.turns import Turns
from projects import made_up, wait_for

NVIDIA_SMI = '#!/bin/sh\necho "$*" >> "$0.calls"\n'


@pytest.fixture(autouse=True)
def fake_host(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    fake_nvml.install(monkeypatch, fake_nvml.gpu("GPU-a"), fake_nvml.gpu("GPU-b"))
    (tmp_path / "governor0").write_text("powersave\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(host, "GOVERNOR", str(tmp_path / "governor{core}"))
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "TPU_VISIBLE_CHIPS"):
        monkeypatch.delenv(name, raising=False)


def test_two_cells_never_share_a_gpu_and_a_users_choice_is_kept(monkeypatch):
    with claim("cuda") as first, claim("cuda") as second:
        assert (first, second) == ("GPU-a", "GPU-b")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    with claim("cuda") as only:
        assert only == "GPU-b"


def test_cells_share_gpus_evenly_and_never_with_one_that_wants_its_own():
    with (
        claim("cuda", concurrency=2) as first,
        claim("cuda", concurrency=2) as second,
        claim("cuda", concurrency=2) as third,
    ):
        assert (first, second, third) == ("GPU-a", "GPU-b", "GPU-a")
    with claim("cuda") as own, claim("cuda", concurrency=2) as first, claim("cuda", concurrency=2) as second:
        assert (own, first, second) == ("GPU-a", "GPU-b", "GPU-b")
    with claim("cuda", concurrency=2) as shared, claim("cuda") as own:
        assert (shared, own) == ("GPU-a", "GPU-b")


def test_a_cell_that_ran_out_of_memory_on_a_shared_gpu_runs_again_alone(project, monkeypatch):
    def on_the_gpu(slot, settings, concurrency):
        return made_up(slot.spec.cell, status="oom" if concurrency > 1 else "ok")

    monkeypatch.setattr(cell, "measure_on_a_unit", on_the_gpu)
    run = project.suite("linear").planning(device="cuda", cells_per_device=3).run
    (slot,) = run.slots(run.plan.cells[0].spec)
    assert cell.measure_cell(slot, run.plan.settings).status == "ok"


def test_a_timed_process_keeps_torchs_own_threads_and_pages(project, tmp_path):
    timed, untimed = (project.suite("linear").plan(measure=m).cells[0].spec for m in ("time", "accuracy"))
    tuned = {"OMP_WAIT_POLICY", "THP_MEM_ALLOC_ENABLE"}
    assert not tuned & set(own_variables(timed, tmp_path, None))
    assert tuned <= set(own_variables(timed, tmp_path, None, for_reference=True))
    assert tuned <= set(own_variables(untimed, tmp_path, None))


def test_only_xlas_timed_processes_have_one_heap(project, tmp_path):
    specs = [each.spec for each in project.suite("linear").plan(backends="eager,lazy").cells]
    found = [own_variables(spec, tmp_path, None, is_timed=timed) for spec in specs for timed in (False, True)]
    assert ["MALLOC_ARENA_MAX" in each for each in found] == [False, False, False, True]


def test_a_host_folder_that_others_can_write_to_is_refused():
    host.host_folder().chmod(0o777)
    with pytest.raises(UsageError, match="not yours alone"):
        host.host_folder()


def test_unsafe_conditions_come_with_advice(project):
    spec = project.suite("linear").plan().cells[0].spec
    state = {"other_load": 0.5, "governor": "powersave", "gpu": {"throttle_mask": "0x21"}}
    said = list(conditions.advice(state, spec))
    assert [line.split(":")[0] for line in said] == [
        "the CPU governor is powersave, so clocks vary",
        "the GPU was slowed by heat",
    ]
    idle = {"other_load": 0.0, "governor": "performance", "gpu": {"throttle_mask": "0x1"}}
    assert list(conditions.advice(idle, spec)) == []


def test_a_reference_that_ran_out_of_memory_on_a_shared_gpu_runs_again_alone(project, monkeypatch):
    def on_the_gpu(spec, folder, parts, fatal, settings, log):
        asked.append((parts, settings.cells_per_device))
        for part in parts:
            starved = part == "fp64" and settings.cells_per_device > 1
            answers_path(folder, part).touch()
            write_note(folder, part, ReferenceNote(failure="CUDA out of memory" if starved else None))
        return Record("ok"), ""

    asked, run = [], project.suite("linear").planning(device="cuda", cells_per_device=3).run
    monkeypatch.setattr(reference, "attempt", on_the_gpu)
    reference.compute_reference(run.root, run.plan.cells[0].spec, ["fp32"], run.plan.settings)
    assert asked == [(["fp32", "fp64"], 3), (["fp64"], 1)]


def test_clocks_are_locked_and_restored(tmp_path):
    with locked_clocks([0], "GPU-a") as problems:
        assert (problems, (tmp_path / "governor0").read_text()) == ([], "performance")
    assert (tmp_path / "governor0").read_text() == "powersave"
    calls = (tmp_path / "nvidia-smi.calls").read_text().splitlines()
    assert calls == ["--id=GPU-a --lock-gpu-clocks=tdp,tdp", "--id=GPU-a --reset-gpu-clocks"]


def test_clocks_that_someone_else_has_set_are_left_alone(tmp_path, monkeypatch):
    fake_nvml.install(monkeypatch, fake_nvml.gpu("GPU-locked", mask=0x3))
    with locked_clocks([0], "GPU-locked") as problems:
        assert "left as they are" in problems[0]
    assert not (tmp_path / "nvidia-smi.calls").exists()


def test_memory_that_processes_share_counts_once():
    script = "import os, sys; held = b'1' * 2**26; os.fork(); os.fork(); os.write(1, b'.'); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-Sc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.read(4)
        family = [parent := psutil.Process(first.pid), *parent.children(recursive=True)]
        assert sum(each.memory_info().rss for each in family) > 2**28
        assert (take_more_than(family, 60), take_more_than(family, 128)) == (True, False)


def test_what_a_library_unpacked_stays_until_its_worker_has_ended(project, tmp_path):
    run = project.suite("linear").planning().run
    (slot,), unpacked = run.slots(run.plan.cells[0].spec), tmp_path / "un packed"
    unpacked.mkdir()
    slot.spec.python = "true"
    with Worker(Log(tmp_path / "log"), Turns(), run.plan.settings) as worker:
        remove_afterwards(worker.scratch, str(unpacked))
        worker.start(worker_task(slot, worker.scratch), {})
        assert unpacked.exists()
        worker.result()
        assert not unpacked.exists()
    unpacked.mkdir()
    remove_afterwards(tmp_path, str(unpacked))
    subprocess.run(removing_leftovers(tmp_path), shell=True, check=True)
    assert not unpacked.exists()


def test_clocks_are_restored_after_kill_9(tmp_path):
    script = (
        f"import os; from benchgrid.core import host; host.GOVERNOR = {host.GOVERNOR!r}\n"
        "from benchgrid.launch.clocks import locked_clocks\n"
        "with locked_clocks([0], None):\n"
        "    print(open(host.GOVERNOR.format(core=0)).read(), flush=True); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, "performance\n")
    wait_for(lambda: (tmp_path / "governor0").read_text() == "powersave", 10)


def test_a_cell_stands_still_while_another_is_timed_and_is_not_charged_for_it(project, tmp_path):
    run = project.suite("linear").planning().run
    (slot,) = run.slots(run.plan.cells[0].spec)
    ticks, python = tmp_path / "ticks", tmp_path / "python"
    python.write_text(f"#!/bin/sh\nuntil [ -e {tmp_path}/timed ]; do echo >> {ticks}; sleep 0.01; done\n")
    python.chmod(0o755)
    slot.spec.python = str(python)
    timer = (
        "import os, time; from benchgrid.launch.turns import Turns\n"
        f"while not os.path.exists({str(ticks)!r}): time.sleep(0.01)\n"
        "with Turns().alone():\n"
        f"    time.sleep(0.1); before = os.path.getsize({str(ticks)!r}); time.sleep(1)\n"
        f"    print(os.path.getsize({str(ticks)!r}) - before); open({str(tmp_path / 'timed')!r}, 'w')"
    )
    with subprocess.Popen([sys.executable, "-c", timer], stdout=subprocess.PIPE, text=True) as timing:
        with Worker(Log(tmp_path / "log"), Turns(), run.plan.settings) as worker:
            worker.start(worker_task(slot, worker.scratch), {})
            worker.result()
        assert timing.communicate()[0] == "0\n"
    assert worker.paused_s >= 1


@pytest.mark.parametrize(
    ("code", "log", "kernel_killed", "status", "reason"),
    [
        (-9, "", True, "oom", "the kernel killed it"),
        (-9, "", False, "crash", "killed by SIGKILL"),
        (-6, "terminate called\n  what():  std::bad_alloc\n", False, "oom", "std::bad_alloc"),
        (
            -6,
            "F0000 00:00:1.1 77 flags.cc:9] Unknown flag in XLA_FLAGS: --x\n",
            False,
            "crash",
            "Unknown flag",
        ),
    ],
)
def test_the_cause_of_death_is_named(code, log, kernel_killed, status, reason):
    cause = cause_of_death(code, "warming up", log, kernel_killed)
    assert cause.status == status
    assert reason in cause.reason
