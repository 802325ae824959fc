"""A line for each finished cell, with the time left."""

import sys
import threading
import time
from pathlib import Path

from benchgrid.core.record import Record, outcome_word
from benchgrid.core.text import one_line

POLL_S = 0.25
ASIDE = "aside"
FEED = "finished"


def post(feed: Path, word: str, label: str, detail: str = "") -> None:
    """Called by a job, on whichever host it ran."""
    with open(feed, "a", encoding="utf-8") as file:
        file.write(f"{word}\t{label}\t{one_line(detail, 110)}\n")


def announce(feed: Path, label: str, record: Record, detail: str) -> None:
    accuracy = record.accuracy
    word = outcome_word(record.status, accuracy.verdict if accuracy else None)
    post(feed, word, label, record.reason or (accuracy.reason if accuracy else "") or detail)


def time_left(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress(threading.Thread):
    def __init__(self, feed: Path, labels: list[str], efforts: dict[str, float]) -> None:
        super().__init__(daemon=True)
        self.feed, self.total, self.width = feed, len(labels), max(map(len, labels), default=0)
        self.efforts, self.whole_effort = efforts, sum(efforts.values())
        self.finished, self.spent = 0, 0.0
        self._started_at = time.monotonic()
        self._ending = threading.Event()
        feed.touch()

    def run(self) -> None:
        with open(self.feed, encoding="utf-8", errors="replace") as file:
            text, last = "", False
            while not last:
                last = self._ending.wait(POLL_S)
                *lines, text = (text + file.read()).split("\n")
                for line in lines:
                    self.show(*line.split("\t", 2))

    def show(self, word: str, label: str = "", detail: str = "") -> None:
        self.spent += self.efforts.get(label, 0)
        if word == ASIDE:
            print(f"{'':{2 * len(str(self.total)) + 3}} {label}", file=sys.stderr, flush=True)
            return
        self.finished += 1
        remaining = (time.monotonic() - self._started_at) * (self.whole_effort / max(self.spent, 1) - 1)
        left = f"  (about {time_left(remaining)} left)" if self.finished < self.total else ""
        counter = f"[{self.finished:>{len(str(self.total))}}/{self.total}]"
        print(
            f"{counter} {word:<7} {label:<{self.width}}  {detail}{left}".rstrip(), file=sys.stderr, flush=True
        )

    def end(self) -> None:
        self._ending.set()
        self.join()
