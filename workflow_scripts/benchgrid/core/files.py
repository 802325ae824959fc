"""Files that are whole or absent, and tables that are safe to open in a spreadsheet."""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from benchgrid.core.errors import UsageError
from benchgrid.core.text import hash_blocks

# A spreadsheet would run these as formulas, and a leading # is a comment in a baseline.
NEEDS_GUARD = re.compile(r"'*[=+\-@#\t\r]")


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[IO[bytes]]:
    named, path = path, Path(os.path.realpath(path))  # through a symlink, not over it
    partial = path.with_name(f".{os.urandom(16).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(named)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_in_parts(path: Path, parts: Iterable[str | bytes]) -> None:
    """Atomically, and with only one part in memory."""
    with written_atomically(path) as file:
        for part in parts:
            file.write(part.encode(errors="backslashreplace") if isinstance(part, str) else part)


def write_atomically(path: Path, content: str | bytes) -> None:
    write_in_parts(path, [content])


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(value, indent=indent) + "\n")


def read_text(path: Path) -> str:
    """A file that a person saved, with or without a byte order mark."""
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path.") from None


@functools.cache
def hash_file(path: Path) -> str:
    with open(path, "rb") as file:
        return hash_blocks(iter(lambda: file.read(2**20), b""))


def guard(value: Any, digits: int = 6) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "'" + value if isinstance(value, str) and NEEDS_GUARD.match(value) else value


def as_in_a_table(value: float) -> float:
    """What is rounded from this agrees with what a reader rounds from the CSV file."""
    return float(guard(float(value)))


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and NEEDS_GUARD.match(text) else text


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], digits: int = 6) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([guard(row.get(column), digits) for column in columns] for row in rows)
    write_atomically(path, text.getvalue())
