"""Clean-up that happens even if this process is killed."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def run_on_exit(script: str) -> Iterator[None]:
    """A shell waits on a pipe from us, and runs the script when that closes, whatever closed it."""
    with subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {script}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield
