"""A series is a backend in one variant and env. It has the same name and look in every chart."""

from collections.abc import Iterable

from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV

# Okabe and Ito's colours, which people with colour blindness tell apart.
COLOURS = ("#777777", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")


def series_name(backend: str, variant: str, env: str) -> str:
    return " ".join(name for name in (backend, variant, env) if name not in (BASE_VARIANT, CURRENT_ENV))


def style_numbers(names: Iterable[str]) -> dict[str, int]:
    """Each one's place among the colours and markers. The first, which is grey, is kept for eager."""
    ordered = sorted(set(names), key=lambda name: (not name.startswith("eager"), name))
    first = 0 if ordered and ordered[0].startswith("eager") else 1
    return {name: number for number, name in enumerate(ordered, first)}
