"""Finds marked values in the files of a folder."""

import base64
import gzip
import re
from contextlib import suppress


def readings_of(content):
    """A page packs its details."""
    yield content
    for run in re.findall(rb"[A-Za-z0-9+/]{40,}={0,2}", content):
        with suppress(ValueError, OSError, EOFError):
            yield (unpacked := base64.b64decode(run))
            yield gzip.decompress(unpacked)


def leaks(folder, marks, but=("suite.yaml", "test.yaml")):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name not in but]
    return sorted(
        {
            (str(path.relative_to(folder)), mark)
            for path in files
            for content in readings_of(path.read_bytes())
            for mark in marks
            if mark[:12].encode() in content
        }
    )
