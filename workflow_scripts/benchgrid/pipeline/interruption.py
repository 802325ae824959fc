"""Ctrl-C and SIGTERM in Snakemake's own process."""

import signal
from types import FrameType


class Interruption:
    """Snakemake calls `onerror` after either, just as after a failed job."""

    def __init__(self) -> None:
        self.happened = False

    def watch(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if number == signal.SIGINT and handler == signal.SIG_DFL:  # as start_snakemake.py leaves it
                handler = signal.default_int_handler
            if callable(handler):

                def note(number: int, frame: FrameType | None, handler: object = handler) -> None:
                    self.happened = True
                    assert callable(handler)
                    handler(number, frame)

                signal.signal(number, note)
