"""Python's garbage collector, outside a cell."""

import gc


def collect_rarely() -> None:
    """Plans and records are many small objects, and all live to the end."""
    gc.set_threshold(500_000)
