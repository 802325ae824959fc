"""A folder's list of the files that benchgrid wrote there, which tells them from edited or other ones."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file, write_json
from benchgrid.core.redaction import TEXT_FILES, copy_without_secrets

CHECKSUMS = ".benchgrid-checksums.json"


def not_ours(path: Path, fix: str = "Move it away") -> UsageError:
    return UsageError(f"{path} was not written by benchgrid, which would replace it. {fix}.")


def checksum_of(path: Path) -> str | None:
    return hash_file.__wrapped__(path) if path.is_file() else None


def listed_in(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        listed = json.loads((folder / CHECKSUMS).read_bytes())
        return {name: checksum for name, checksum in listed.items() if ".." not in name and name[:1] != "/"}
    return {}


def note_written(folder: Path, names: Iterable[str]) -> None:
    listed = {**listed_in(folder), **{name: checksum_of(folder / name) for name in names}}
    write_json(folder / CHECKSUMS, {name: checksum for name, checksum in listed.items() if checksum})


def altered(folder: Path, names: Iterable[str] | None = None) -> list[str]:
    """Those that are not as they were written, or never were. By default, of all that are listed."""
    listed = listed_in(folder)
    return [
        name
        for name in (listed if names is None else names)
        if name not in listed or listed[name] != checksum_of(folder / name)
    ]


def refuse_edited(folder: Path) -> None:
    for name in altered(folder):
        if (folder / name).exists():
            raise UsageError(f"{folder / name} was edited, and benchgrid would replace it. Move it away.")


def times_in(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != CHECKSUMS)
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}


@contextlib.contextmanager
def rewriting(folder: Path) -> Iterator[None]:
    """For a folder that is written anew. Our earlier files go, and any others stay."""
    refuse_edited(folder)
    for name in (*listed_in(folder), CHECKSUMS):
        (folder / name).unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    others = times_in(folder)
    try:
        yield
    finally:
        written = [name for name, time in times_in(folder).items() if others.get(name) != time]
        for name in filter(lambda name: name.endswith(TEXT_FILES), written):
            copy_without_secrets(folder / name, folder / name)
        note_written(folder, written)
