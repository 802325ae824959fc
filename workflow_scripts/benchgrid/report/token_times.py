"""A decoder's token times, as the terminal says them."""

from benchgrid.analysis.result import Result
from benchgrid.core.text import count
from benchgrid.report.terminal import LISTED_AT_MOST
from benchgrid.report.view.figures import figure


def time_text(result: Result, name: str, unit: str) -> str:
    low, high, eager = result.row[f"{name}_low"], result.row[f"{name}_high"], result.eager_token_ms.get(name)
    beside = [f"{figure(low)} to {figure(high)}"] if low and high else []
    beside += [f"eager {figure(eager)}"] if eager else []
    return f"{figure(result.row[name])} {unit}" + (f" ({'; '.join(beside)})" if beside else "")


def token_times_text(result: Result) -> str:
    """Empty if it has none."""
    if not result.row.first_token_ms:
        return ""
    first = f"first token {time_text(result, 'first_token_ms', 'ms')}"
    return (
        f"{first}, then {time_text(result, 'next_token_ms', 'ms each')}"
        if result.row.next_token_ms
        else first
    )


def same_tokens_text(result: Result) -> str:
    accuracy, spec = result.record.accuracy, result.planned.spec
    if not (result.row.accuracy and accuracy and accuracy.same_tokens and spec) or spec.is_plain_eager:
        return ""
    same, positions = accuracy.same_tokens
    return f"eager's greedy token at {same} of {count(positions, 'position')}"


def token_lines(results: list[Result]) -> list[str]:
    """For every decoder's cell, whether or not it is advised."""
    lines = [
        f"  {result.cell.label}: {said}"
        for result in results
        if (said := ", ".join(filter(None, [token_times_text(result), same_tokens_text(result)])))
    ]
    more = [f"  ... and {len(lines) - LISTED_AT_MOST} more, in results.csv"] if lines[LISTED_AT_MOST:] else []
    return ["Decoding:", *lines[:LISTED_AT_MOST], *more] if lines else []
