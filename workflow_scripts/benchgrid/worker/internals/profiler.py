"""The operators that one step dispatched. Unlike a dispatch mode, the profiler changes no code path."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from benchgrid.worker.internals import optional

DTYPES = {"float": "fp32", "double": "fp64", "c10::BFloat16": "bf16", "c10::Half": "fp16"}
DTYPES |= {"signed char": "int8", "c10::Float8_e4m3fn": "fp8", "c10::Float8_e5m2": "fp8"}
IN_COMPILED_CODE = "Torch-Compiled Region"
IN_BACKWARD, IN_UPDATE = "autograd::engine::evaluate_function", "Optimizer.step#"
# Our own mark. Dynamo's region also covers what runs in eager after a graph break.
IN_A_GRAPH = "benchgrid graph"
IN_OUR_COPY = "benchgrid copy"


class Event(NamedTuple):
    name: str
    start: int
    end: int
    shapes: list[Any]
    dtypes: list[str | None]
    constants: list[Any]
    nbytes: int = 0
    """Of an allocation."""


def ran_compiled_code(events: list[Event]) -> bool:
    return any(event.name.startswith(IN_COMPILED_CODE) for event in events)


def outside(events: list[Event], regions: tuple[str, ...]) -> list[Event]:
    """`regions` are the beginnings of the names of events that hold others."""
    kept, until = [], 0
    for event in events:
        if event.name.startswith(regions):
            until = max(until, event.end)
        elif event.start >= until:
            kept.append(event)
    return kept


def most_time(events: list[Event], most: int = 8) -> list[dict[str, Any]]:
    """The operators with the most time of their own, without that of those that they call."""
    own: Counter[str] = Counter()
    running: list[Event] = []
    for event in (event for event in events if not event.nbytes):
        while running and running[-1].end < event.end:
            running.pop()
        own[event.name] += event.end - event.start
        if running:
            own[running[-1].name] -= event.end - event.start
        running.append(event)
    calls = Counter(event.name for event in events)
    return [
        {"name": name[:80], "calls_per_step": calls[name], "ms_per_step": max(ns, 0) / 1e6}
        for name, ns in own.most_common(most)
    ]


@optional
def events_of(profile: Any) -> list[Event]:
    events = [
        Event(
            event.name(),
            event.start_ns(),
            event.start_ns() + event.duration_ns(),
            event.shapes(),
            [DTYPES.get(name) for name in event.dtypes()],
            event.concrete_inputs(),
            event.nbytes(),
        )
        for event in profile.kineto_results.events()
    ]
    return sorted(events, key=lambda event: (event.start, -event.end))
