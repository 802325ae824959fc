"""What Slurm says of our jobs. Submitting them is the work of Snakemake's plugin."""

import shutil
import subprocess
import time
from collections.abc import Collection
from typing import NamedTuple

from benchgrid.core.text import one_line


class Ending(NamedTuple):
    status: str
    words: str
    transient: bool = False
    """Whether another try may well succeed."""


ENDINGS = {
    "CANCELLED": Ending("crash", "was cancelled"),
    "TIMEOUT": Ending("timeout", "reached its time limit"),
    "DEADLINE": Ending("timeout", "reached its deadline"),
    "OUT_OF_MEMORY": Ending("oom", "ran out of memory", transient=True),
    "PREEMPTED": Ending("crash", "was pre-empted", transient=True),
    "NODE_FAIL": Ending("crash", "lost its node", transient=True),
    "BOOT_FAIL": Ending("crash", "got a node that did not boot", transient=True),
}
ENDED = (*ENDINGS, "COMPLETED", "FAILED")
# Also in hidden partitions, and with a line for each task of an array.
SQUEUE = ("squeue", "--me", "--all", "--array", "--noheader")
IDS_IN_A_QUERY, LONGEST_EPILOG_S = 2000, 60


complaints: dict[str, str] = {}
"""What each tool said when it last failed."""


def ask(*command: str) -> str | None:
    """None where the tool fails, or this site lacks it."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        complaints[command[0]] = one_line(getattr(error, "stderr", None) or error).rstrip(".")
        return None


def parse_states(text: str) -> dict[str, str]:
    rows = (line.split("|") for line in text.splitlines() if "|" in line)
    return {job.strip(): state.split()[0].rstrip("+") for job, state, *_ in rows if state.strip()}


def queue_states() -> dict[str, str] | None:
    """None if the controller did not answer, which says nothing about any job."""
    text = ask(*SQUEUE, "--states=all", "--format=%i|%T")
    return None if text is None else parse_states(text)


def accounted_states(jobs: list[str]) -> dict[str, str] | None:
    """None without accounting."""
    states: dict[str, str] = {}
    for start in range(0, len(jobs), IDS_IN_A_QUERY):
        some = ",".join(jobs[start : start + IDS_IN_A_QUERY])
        if (text := ask("sacct", "-X", "-n", "-P", "--format=JobID,State", f"--jobs={some}")) is None:
            return None
        states |= parse_states(text)
    return states


def reasons_for_waiting() -> dict[str, str]:
    lines = (ask(*SQUEUE, "--format=%i|%r") or "").splitlines()
    return {job.strip(): reason.strip() for job, _, reason in (line.partition("|") for line in lines)}


def states_of(jobs: Collection[str]) -> dict[str, str]:
    """The controller forgets a job some minutes after its end, and accounting is optional."""
    states = (queue_states() if jobs else None) or {}
    states |= accounted_states([job for job in jobs if states.get(job) not in ENDED]) or {}
    return {job: states[job] for job in jobs if job in states}


def final_states(jobs: Collection[str]) -> dict[str, str]:
    """Waits for those that Slurm is still cleaning up after."""
    deadline = time.monotonic() + LONGEST_EPILOG_S
    while "COMPLETING" in (states := states_of(jobs)).values() and time.monotonic() < deadline:
        time.sleep(1)
    return states


def alive(jobs: list[str]) -> list[str]:
    states = queue_states() if jobs and shutil.which("squeue") else {}
    return [job for job in jobs if states is None or states.get(job, "COMPLETED") not in ENDED]


def ending_of(state: str | None, log: str = "its log in .snakemake/slurm_logs") -> Ending:
    words = "failed" if state in ENDED else "is gone, and Slurm has no record of its end"
    return ENDINGS.get(state or "", Ending("crash", f"{words}: see {log}"))


def requeue(job: str) -> bool:
    return ask("scontrol", "requeue", job) is not None
