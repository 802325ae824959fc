"""Clean-up that happens even if this process is killed."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def finally_run(script: str) -> Iterator[None]:
    """A shell waits on a pipe from us, and runs the script when that closes, whatever closed it."""
    with subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {script}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield


class AbandonedError(Exception):
    """Snakemake is gone, so nobody waits for this job."""


FIRST_PARENT = os.getppid()


def check_parent() -> None:
    if os.getppid() != FIRST_PARENT:
        raise AbandonedError
