"""How a number is written. Each is rounded from its value in the CSV file, so that the two agree."""

from benchgrid.core.files import as_in_a_table

# An interval that reaches further above its ratio says nothing.
WIDEST_INTERVAL = 100


def figure(value: float) -> str:
    """A time, size or rate."""
    value = as_in_a_table(value)
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def speedup_figure(value: float) -> str:
    return f"{as_in_a_table(value):.2f}"


def speedup_interval(low: float | None, high: float | None) -> str:
    """Empty for a cell over itself."""
    return f"{speedup_figure(low)} to {speedup_figure(high)}" if low and high and low != high else ""


def ratio_figure(value: float) -> str:
    """Of a cost over another, which is judged by a threshold of a few percent."""
    return f"{as_in_a_table(value):.3f}"


def ratio_interval(ratio: float, low: float | None, high: float | None) -> str:
    if low is None or high is None or high > WIDEST_INTERVAL * ratio:
        return ""
    return f"{ratio_figure(low)} to {ratio_figure(high)}"


def with_interval(text: str, interval: str) -> str:
    return f"{text} ({interval})" if interval else text


def lead_text(lead: float) -> str:
    return f"{as_in_a_table(lead) - 1:.0%}"
