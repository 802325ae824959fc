"""Keeps what a checked process compiled, so that the timed processes need not compile it again.

It lies in the user's cache and not in the run, which is passed around and must hold nothing that we execute.
Without it, a timed process only takes longer.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from benchgrid.core.host import cache_folder
from benchgrid.core.record import Record
from benchgrid.core.serving import KEPT
from benchgrid.core.text import digest

# In a scratch folder.
CACHES = ("inductor", "rank*/inductor", "artifacts", "xla", "extensions", "triton")
MOST_DAYS, MOST_MB = 14, 5000


def folder_for(record: Record) -> Path:
    origin = record.origin
    return cache_folder() / "compiled" / digest([origin.fingerprint, origin.replicate, origin.ended])


def copy_caches(source: Path, target: Path) -> None:
    for cache in (path for pattern in CACHES for path in source.glob(pattern) if any(path.iterdir())):
        target.mkdir(0o700, parents=True, exist_ok=True)
        shutil.copytree(cache, target / cache.relative_to(source), dirs_exist_ok=True)


def keep(scratch: Path, record: Record) -> None:
    """Whole or not at all."""
    if (folder := folder_for(record)).exists():
        return
    partial = folder.with_suffix(".partial")
    with suppress(OSError):
        copy_caches(scratch, partial)
        partial.rename(folder)
    shutil.rmtree(partial, ignore_errors=True)


def serving_folder_for(record: Record) -> Path:
    return cache_folder() / KEPT / folder_for(record).name


def keep_for_serving(scratch: Path, record: Record) -> None:
    """The folder that a checked process wrote, with its requests. Only the advised one gets into the run."""
    if (scratch / KEPT).exists():
        partial = (folder := serving_folder_for(record)).with_suffix(".partial")
        with suppress(OSError):
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.move(scratch / KEPT, partial)
            partial.rename(folder)
        shutil.rmtree(partial, ignore_errors=True)


def restore(record: Record, scratch: Path) -> None:
    """Whole or not at all: another sweep may be removing it."""
    if not (folder := folder_for(record)).exists():
        return
    with suppress(OSError):
        copy_caches(folder, scratch)
        if folder.exists():
            return
    for cache in [path for pattern in CACHES for path in scratch.glob(pattern)]:
        shutil.rmtree(cache, ignore_errors=True)


def remove_oldest(kind: str = "compiled", spared_days: float = 0) -> None:
    """From that folder of the cache, until what is left is young and small enough."""
    with suppress(OSError):
        folders = {folder: folder.stat().st_mtime for folder in (cache_folder() / kind).iterdir()}
        total_mb = 0.0
        for folder in sorted(folders, key=folders.__getitem__, reverse=True):
            total_mb += sum(path.lstat().st_size for path in folder.rglob("*")) / 2**20
            days = (time.time() - folders[folder]) / 86400
            if days > MOST_DAYS or (total_mb > MOST_MB and days >= spared_days):
                shutil.rmtree(folder.rename(folder.with_suffix(".removed")), ignore_errors=True)
