"""What else changed beside a gated number: the explanation that a verdict comes with."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchgrid.analysis.result import Result
from benchgrid.core.metrics import METRICS
from benchgrid.core.secrets import is_digest

EXPLAINING = {name: metric.words for name, metric in METRICS.items() if metric.words}
OTHER_SOURCE = "the model's source differs"
Context = dict[str, Any]


def portable(file: str, folder: str) -> str:
    """A source file's name as it reads on any machine."""
    inside = re.split(r"(?:site|dist)-packages/", file)
    if len(inside) > 1:
        return inside[-1]
    return str(Path(file).relative_to(folder)) if Path(file).is_relative_to(folder) else Path(file).name


def context_of(result: Result) -> Context:
    record = result.record
    if not record.origin.spec:
        return {}
    folder = record.origin.spec["model"]["folder"]
    found = {
        **{name: result.row[name] for name in EXPLAINING},
        "breaks": [[portable(at.file, folder), at.line, at.reason] for at in record.graph_breaks or []],
        "fallbacks": sorted(record.fallbacks or {}),
        "versions": record.versions,
        "tolerance": result.planned.spec and result.planned.spec.tolerance,
        "source": source if (source := result.row.source or "").startswith("checkout") else None,
        "variables": record.origin.variables,
    }
    return {name: value for name, value in found.items() if value not in (None, [], {})}


def other_source(before: Context | None, now: Context) -> str | None:
    """A checkout's model is not the built-in one of the same name."""
    if before and now and ("source" in before) != ("source" in now):
        sources = (each.get("source", "built-in") for each in (before, now))
        return f"{OTHER_SOURCE} ({' and '.join(sources)})"
    return None


def has_same_libraries(before: Context | None, now: Context) -> bool:
    """False if that is not known. A process that died early names fewer libraries, or none."""
    old, new = ((each or {}).get("versions", {}) for each in (before, now))
    shared = old.keys() & new.keys()
    return bool(shared) and all(old[name] == new[name] for name in shared)


def only_in(breaks: list[list[Any]], others: list[list[Any]]) -> list[str]:
    """An edit above a break moves it without making it new, so one of the same file and reason pairs off."""
    unmatched = Counter((file, reason) for file, line, reason in others if [file, line, reason] not in breaks)
    left = []
    for file, line, reason in (site for site in breaks if site not in others):
        unmatched[file, reason] -= 1
        if unmatched[file, reason] < 0:
            left.append(f"{file}:{line} ({reason})")
    return left


def changes(before: Context | None, now: Context, finished: bool = True) -> Iterator[str]:
    if before is None:
        yield from (f"graph break at {site}" for site in only_in(now.get("breaks", []), []))
        yield from (f"fallback {operator}" for operator in now.get("fallbacks", []))
        return
    if finished:
        old, new = before.get("breaks", []), now.get("breaks", [])
        yield from (f"new graph break at {site}" for site in only_in(new, old))
        yield from (f"no more graph break at {site}" for site in only_in(old, new))
        old, new = before.get("fallbacks", []), now.get("fallbacks", [])
        yield from (f"new fallback {operator}" for operator in new if operator not in old)
        yield from (f"no more fallback {operator}" for operator in old if operator not in new)
    for name, words in {**EXPLAINING, "source": "source"}.items():
        if name in before and name in now and before[name] != now[name]:
            yield f"{words} {show(before[name])} -> {show(now[name])}"
    old, new = before.get("versions", {}), now.get("versions", {})
    yield from (f"{name} {old[name]} -> {new[name]}" for name in new if old.get(name, new[name]) != new[name])
    old, new = before.get("variables", {}), now.get("variables", {})
    for name in sorted({*old, *new}):
        was, is_now = old.get(name, "unset"), new.get(name, "unset")
        if was != is_now and is_digest(was) and is_digest(is_now):
            yield f"the secret {name} has another digest"
        elif was != is_now:
            yield f"{name} {show_variable(was)} -> {show_variable(is_now)}"


def show_variable(value: str) -> str:
    return "a secret" if is_digest(value) else value


def show(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
