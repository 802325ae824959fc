"""Which cells of a model no other beats on both quality and speed."""

from collections.abc import Sequence
from typing import Any

from benchgrid.core.quality import merit

# Qualities that differ by less than this share differ by rounding.
SAME_QUALITY = 1e-5


def unbeaten_among(rows: Sequence[Any]) -> list[bool]:
    """Of rows of results.csv. A cell is beaten by one that is surely faster, and no worse."""
    merits = [merit(row.quality_measure, row.quality) for row in rows]
    return [
        not any(
            theirs >= own - SAME_QUALITY * abs(own) and other.speedup_fp32_low > row.speedup_fp32_high
            for other, theirs in zip(rows, merits, strict=True)
        )
        for row, own in zip(rows, merits, strict=True)
    ]
