"""What Slurm says of our jobs. Submitting them is the work of Snakemake's plugin."""

import subprocess
from collections.abc import Collection
from typing import NamedTuple


class Ending(NamedTuple):
    status: str
    words: str
    passing: bool = False
    """Whether another try may well succeed."""


ENDINGS = {
    "CANCELLED": Ending("crash", "was cancelled"),
    "TIMEOUT": Ending("timeout", "reached its time limit"),
    "DEADLINE": Ending("timeout", "reached its deadline"),
    "OUT_OF_MEMORY": Ending("oom", "ran out of memory", passing=True),
    "PREEMPTED": Ending("crash", "was pre-empted", passing=True),
    "NODE_FAIL": Ending("crash", "lost its node", passing=True),
    "BOOT_FAIL": Ending("crash", "got a node that did not boot", passing=True),
}
ENDED = (*ENDINGS, "COMPLETED", "FAILED")
IDS_IN_A_QUERY = 2000


def ask(*command: str) -> str:
    """Empty where this site lacks the tool or its database."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def parse_states(text: str) -> dict[str, str]:
    rows = (line.split("|") for line in text.splitlines() if "|" in line)
    return {job.strip(): state.split()[0].rstrip("+") for job, state, *_ in rows if state.strip()}


def queue_states() -> dict[str, str]:
    return parse_states(ask("squeue", "--me", "--noheader", "--states=all", "--format=%i|%T"))


def states_of(jobs: Collection[str]) -> dict[str, str]:
    """The controller forgets a job some minutes after its end, and accounting is optional."""
    states = queue_states() if jobs else {}
    forgotten = [job for job in jobs if job not in states]
    for start in range(0, len(forgotten), IDS_IN_A_QUERY):
        some = ",".join(forgotten[start : start + IDS_IN_A_QUERY])
        states |= parse_states(ask("sacct", "-X", "-n", "-P", "--format=JobID,State", f"--jobs={some}"))
    return {job: states[job] for job in jobs if job in states}


def requeue(job: str) -> None:
    ask("scontrol", "requeue", job)
