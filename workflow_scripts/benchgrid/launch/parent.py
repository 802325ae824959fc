"""Lets a job notice that the process that started it has ended."""

import os

FIRST_PARENT = os.getppid()
# Set by a job. A command that a person typed goes on without its shell, as under nohup.
ends_with_parent = False


class ParentGoneError(Exception):
    """Snakemake is gone, so nobody waits for this job."""


def check_parent() -> None:
    if ends_with_parent and os.getppid() != FIRST_PARENT:
        raise ParentGoneError
