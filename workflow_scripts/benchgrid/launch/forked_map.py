"""`map` on several cores, for a function whose data is too large to send to other processes."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
# Filled only in a fork.
WORK: list[Callable[[int], Any]] = []


def end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)


def start_fork(work: Callable[[int], Any], parent: int) -> None:
    WORK.append(work)
    gc.freeze()  # a collection would copy every page that it shares with its parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent answers Ctrl-C
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=end_with, args=[parent], daemon=True).start()


def work_on(number: int) -> Any:
    return WORK[0](number)


def forked_map(function: Callable[[Item], Value], items: Sequence[Item], cores: int) -> Iterator[Value]:
    """In the items' order. Only the values are pickled."""
    if cores < 2:
        yield from map(function, items)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    inherited = lambda number: function(items[number]), os.getpid()
    with ProcessPoolExecutor(cores, get_context("fork"), start_fork, inherited) as pool:
        yield from pool.map(work_on, range(len(items)))
