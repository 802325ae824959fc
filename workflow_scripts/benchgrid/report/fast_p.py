"""KernelBench's score for each sample of candidates."""

from benchgrid.analysis.summary import FAST_P, Summary
from benchgrid.core.text import count


def fast_p_lines(summary: list[Summary]) -> list[str]:
    lines = []
    for row in (each for each in summary if each.fast_0 is not None):
        shares = ((name, getattr(row, name)) for name in FAST_P)
        scores = ", ".join(f"{name} {share:.0%}" for name, share in shares if share is not None)
        lines.append(
            f"  {row.variant} in {row.mode} at {row.precision}, of {count(row.cells, 'problem')}: {scores}"
        )
    heading = (
        "fast_p, the share of problems that are right, and surely more than p times as fast as the original:"
    )
    return [heading, *lines] if lines else []
