"""A process's log, which cannot fill the disk or give away a token."""

import os
from pathlib import Path

from benchgrid.core.redaction import redacted, secret_texts

HEAD_BYTES, TAIL_BYTES = 4 * 2**20, 2**20


class Log:
    def __init__(self, path: Path, append: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "ab" if append else "wb", buffering=0)  # noqa: SIM115
        self._path, self._held, self._size = path, b"", 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        if secrets := secret_texts():
            text = redacted(os.fsdecode(self._held + data))
            # The rest of a secret may come with the next write.
            starts = (value[:size] for value in secrets for size in range(1, len(value)))
            end = len(text) - max(map(len, filter(text.endswith, starts)), default=0)
            data, self._held = os.fsencode(text[:end]), os.fsencode(text[end:])
        try:
            self._file.write(data[: max(HEAD_BYTES - self._size, 0)])
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._size += len(data)
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def say(self, line: str) -> None:
        self.write(f"benchgrid: {line}\n".encode(errors="replace"))

    def tail(self, size: int = 20_000) -> str:
        return self._tail[-size:].decode(errors="replace")

    def close(self) -> None:
        beyond = self._size - HEAD_BYTES
        if beyond > TAIL_BYTES:
            self._file.write(f"\nbenchgrid: {beyond - TAIL_BYTES} bytes left out\n".encode())
        if beyond > 0:
            self._file.write(self._tail[-beyond:])
        self._file.close()
