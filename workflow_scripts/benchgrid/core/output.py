"""Lines for the user's terminal."""

import errno
import os
import sys
from typing import TextIO

from benchgrid.core.text import visible

# The reader of a pipe has ended, as `head` does, or the terminal has been closed.
NOBODY_READS = (errno.EPIPE, errno.EIO)


def say(*lines: str, file: TextIO | None = None) -> None:
    """To stderr by default. A sweep goes on when nobody reads its output any more."""
    file = file or sys.stderr
    try:
        if lines:
            print(*map(visible, lines), sep="\n", file=file, flush=True)
    except OSError as error:
        if error.errno not in NOBODY_READS:
            raise
        with open(os.devnull, "w") as nowhere:  # or Python's last flush would fail, and set the exit status
            os.dup2(nowhere.fileno(), file.fileno())
