"""A process's log, which cannot fill the disk."""

from pathlib import Path

HEAD_BYTES, TAIL_BYTES = 4 * 2**20, 2**20


class Log:
    def __init__(self, path: Path, append: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "ab" if append else "wb", buffering=0)  # noqa: SIM115
        self._size = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        self._file.write(data[: max(HEAD_BYTES - self._size, 0)])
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
