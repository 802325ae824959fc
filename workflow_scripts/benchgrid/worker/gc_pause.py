"""Pauses Python's garbage collector during imports, whose objects all live to the end."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# With fewer, there is little to gain, and what is frozen may be a model that should be freed later.
MANY_MODULES = 50


@contextmanager
def gc_paused() -> Iterator[None]:
    """Collects nothing inside the block, and freezes a large import so that later collections skip it."""
    was_on, modules = gc.isenabled(), len(sys.modules)
    if was_on:
        gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) - modules >= MANY_MODULES:
            gc.freeze()
        if was_on:
            gc.enable()
