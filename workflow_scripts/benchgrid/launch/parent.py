"""Lets a job notice that the process that started it has ended."""

import os

FIRST_PARENT = os.getppid()


class ParentGoneError(Exception):
    """Snakemake is gone, so nobody waits for this job."""


def check_parent() -> None:
    if os.getppid() != FIRST_PARENT:
        raise ParentGoneError
