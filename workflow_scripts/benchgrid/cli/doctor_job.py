"""`benchgrid doctor --profile`: one tiny Slurm job, and what it met."""

import json
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchgrid.cli.doctor_host import FIX, NOTE, OK, Finding
from benchgrid.cluster import slurm
from benchgrid.cluster.profile import PER_CPU, Needs, Site
from benchgrid.cluster.watch import JobWatch
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say
from benchgrid.core.packaged import PACKAGE
from benchgrid.grid.config import load_config
from benchgrid.grid.envs import envs_folder
from benchgrid.grid.yamlfile import load_mapping

MINUTES, POLL_S, LONGEST_QUEUEING_S, LATENCY_S = 5, 2, 900, 60
FLAGS = {"slurm_partition": "partition", "gres": "gres", "cpus_per_task": "cpus-per-task", "runtime": "time"}
PASSED_BY_THE_PLUGIN = {"slurm_account": "account", "qos": "qos", "constraint": "constraint"}
ON_THE_NODE = "from benchgrid.cli.doctor_host import print_for_a_sweep_on as show; show({!r})"


def site_of(profile: str) -> Site:
    path = Path(profile) / "config.yaml"
    if not path.is_file():
        raise UsageError(f"--profile: there is no {path}. Name slurm-gpu, slurm-tpu, slurm-cpu or a folder.")
    given = load_mapping(path).get("default-resources") or {}
    pairs = given.items() if isinstance(given, dict) else (each.partition("=")[::2] for each in given)
    site = Site({name: str(value).strip("'\"") for name, value in pairs})
    if not site.is_cluster:
        raise UsageError(f"{path} names no device. Add `benchgrid_device: cuda` to its default-resources.")
    return site


def request_of(site: Site) -> tuple[str, list[str]]:
    """The device, and sbatch's arguments for what a small cell would ask for."""
    site.settle(config := load_config({}))
    asked = site.request(Needs(0, 1), config) | {"runtime": MINUTES}
    flags = {flag: asked[name] for name, flag in FLAGS.items()}
    flags |= {flag: site.defaults.get(name) for name, flag in PASSED_BY_THE_PLUGIN.items()}
    flags |= {"mem-per-cpu": asked[PER_CPU]} if asked[PER_CPU] else {"mem": asked["mem_mb"]}
    flags["gpus"] = asked["gpu"] and ":".join(map(str, filter(None, [asked["gpu_model"], asked["gpu"]])))
    words = [f"--{flag}={value}" for flag, value in flags.items() if value]
    return config.device, [*words, *shlex.split(str(asked["slurm_extra"] or ""))]


def script_for(device: str, here: Path, in_cache: Path) -> str:
    python, code = shlex.quote(sys.executable), shlex.quote(ON_THE_NODE.format(device))
    lines = [
        f"cd {shlex.quote(str(here))} || exit 1",
        f"test -d {shlex.quote(str(in_cache))} && touch cache",
        f"PYTHONPATH={shlex.quote(str(PACKAGE.parent))}:$PYTHONPATH {python} -c {code} >findings 2>errors",
        "touch ended",
    ]
    return "\n".join(lines)


def wait_for(job: str) -> str | None:
    """Its last state, or None if it stays in the queue."""
    watch, deadline = JobWatch(say), time.monotonic() + LONGEST_QUEUEING_S
    while not (ended := watch.ended([job])) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return ended.get(job)


def check_status_queries(job: str) -> Iterator[Finding]:
    if slurm.queue_states() is None:
        yield Finding(FIX, f"squeue fails: {slurm.complaints['squeue']}. Ask the site's administrator.")
    elif slurm.accounted_states([job]) is None:
        yield Finding(OK, "squeue answers. There is no accounting, which a sweep does without")
    else:
        yield Finding(OK, "squeue and sacct answer")


def check_node(here: Path, state: str) -> Iterator[Finding]:
    deadline = time.monotonic() + (LATENCY_S if state == "COMPLETED" else 0)
    while "ended" not in {path.name for path in here.iterdir()} and time.monotonic() < deadline:
        time.sleep(POLL_S)
    if not (here / "ended").exists():
        fix = "Unless Slurm ended it, work in a folder that the nodes share."
        yield Finding(FIX, f"The job ended as {state}, and left nothing in {here.parent}. {fix}")
        return
    yield Finding(OK, f"the node shares {here.parent}")
    if not (here / "cache").exists():
        yield Finding(NOTE, f"Built envs go to {envs_folder()}, which the node lacks. Set XDG_CACHE_HOME.")
    try:
        findings = json.loads((here / "findings").read_text().splitlines()[-1])
    except (ValueError, IndexError):
        said = "".join((here / "errors").read_text().splitlines()[-1:])
        yield Finding(FIX, f"The node cannot run {sys.executable}: {said}. Install it on a shared path.")
        return
    yield Finding(OK, f"the node runs {sys.executable}")
    yield from (Finding(level, f"on the node: {text}") for level, text in findings)


def examine_cluster(profile: str) -> Iterator[Finding]:
    device, request = request_of(site_of(profile))
    if not shutil.which("sbatch"):
        yield Finding(FIX, "There is no sbatch here. Run this on a login node.")
        return
    envs_folder().mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        here, in_cache = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder))).absolute()
            for folder in (Path(), envs_folder())
        )
        naming = ["--parsable", "--job-name=benchgrid-doctor", "--output=/dev/null"]
        answer = slurm.ask("sbatch", *naming, *request, f"--wrap={script_for(device, here, in_cache)}")
        if answer is None:
            yield Finding(
                FIX, f"Slurm refuses {shlex.join(request)}: {slurm.complaints['sbatch']}. Edit {profile}."
            )
            return
        job = answer.split()[-1].partition(";")[0]
        stack.callback(slurm.ask, "scancel", job)
        yield Finding(OK, f"Slurm took job {job}, with {shlex.join(request)}")
        state = wait_for(job)
        yield from check_status_queries(job)
        if state:
            yield from check_node(here, state)
        else:
            yield Finding(FIX, f"It did not end in {LONGEST_QUEUEING_S // 60} minutes, and was cancelled.")
