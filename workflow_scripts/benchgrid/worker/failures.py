"""Turns an exception into a record's status and reason."""

from __future__ import annotations

import re

from benchgrid.core.record import OUT_OF_MEMORY, Record
from benchgrid.core.redaction import redacted
from benchgrid.core.text import one_line

# As g++ and nvcc write one, from the name of the file on.
COMPILERS_ERROR = re.compile(r"[^/\s]+[:(]\d+\S*: (fatal )?error.*")


def describe_failure(error: BaseException) -> Record:
    # Before it is cut short, since a part of a secret could not be found later.
    lines = [line for line in redacted(str(error)).splitlines() if line.strip()]
    # Compilers put the cause on the line after "backend='inductor' raised:".
    headline = " ".join(lines[:2] if lines and lines[0].endswith(":") else lines[:1])
    if headline.startswith("Error building extension"):  # which goes on with the compiler's command line
        said = COMPILERS_ERROR.search("\n".join(lines))
        headline = f"{headline.partition(':')[0]}: {said[0] if said else 'see its log'}"
    reason = one_line(f"{type(error).__name__}: {headline}".rstrip(": "))
    if isinstance(error, EOFError) and "reading a line" in headline:
        reason += " (the model asked for input, and a cell has no terminal)"
    if isinstance(error, ModuleNotFoundError):
        reason += " (install it in the cell's env)"
    if "module 'torch' has no attribute 'xla'" in headline:
        reason += " (torch.utils.checkpoint does not know XLA's device: use torch_xla.utils.checkpoint)"
    out_of_memory = isinstance(error, MemoryError) or OUT_OF_MEMORY.search(f"{reason} {error}")
    return Record("oom" if out_of_memory else "error", reason)
