"""Gives a forked process the pages that its parent had in memory.

Without this, its first compile would pay for copying each page that it writes, and its peak memory would lack
the libraries' pages.
"""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

import numpy as np

from benchgrid.core.host import read_system_file

MADV_POPULATE_READ, MADV_POPULATE_WRITE = 22, 23
# The bits of an entry in /proc/self/pagemap.
PRESENT, OF_A_FILE = np.uint64(1 << 63), np.uint64(1 << 61)
PAGEMAP = "/proc/self/pagemap"


class Pages(NamedTuple):
    start: int
    size: int
    advice: int


def advise(pages: Pages) -> int:
    madvise = ctypes.CDLL(None).madvise
    return madvise(ctypes.c_void_p(pages.start), ctypes.c_size_t(pages.size), pages.advice)


def can_be_restored() -> bool:
    """From Linux 5.14 on."""
    return os.access(PAGEMAP, os.R_OK) and advise(Pages(0, 0, MADV_POPULATE_READ)) == 0


def of_this_process() -> list[Pages]:
    found, page = [], os.sysconf("SC_PAGE_SIZE")
    with open(PAGEMAP, "rb", buffering=0) as pagemap:
        for span, rights, *_ in map(str.split, read_system_file("/proc/self/maps").splitlines()):
            start, end = (int(address, 16) for address in span.split("-"))
            if rights[0] != "r":
                continue
            pagemap.seek(start // page * 8)
            entries = np.frombuffer(pagemap.read((end - start) // page * 8), np.uint64)
            for advice, bits in ((MADV_POPULATE_READ, PRESENT | OF_A_FILE), (MADV_POPULATE_WRITE, PRESENT)):
                edges = np.flatnonzero(np.diff(entries & (PRESENT | OF_A_FILE) == bits, prepend=0, append=0))
                found += [
                    Pages(start + first * page, (last - first) * page, advice)
                    for first, last in edges.reshape(-1, 2).tolist()
                ]
    return found


def restore(resident: list[Pages], written_too: bool) -> None:
    """Those that its parent had written matter only to a compile time."""
    for pages in resident:
        if written_too or pages.advice == MADV_POPULATE_READ:
            advise(pages)
