"""The operators that one step dispatched. Unlike a dispatch mode, the profiler changes no code path."""

from __future__ import annotations

from typing import Any, NamedTuple

from benchgrid.worker.internals import optional

DTYPES = {"float": "fp32", "double": "fp64", "c10::BFloat16": "bf16", "c10::Half": "fp16"}


class Event(NamedTuple):
    name: str
    start: int
    end: int
    shapes: list[Any]
    dtypes: list[str | None]
    constants: list[Any]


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
        )
        for event in profile.kineto_results.events()
    ]
    return sorted(events, key=lambda event: (event.start, -event.end))
