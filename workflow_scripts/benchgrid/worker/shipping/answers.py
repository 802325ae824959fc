"""What eager answers to some requests, each alone and unpadded, and whether a server answers the same."""

from __future__ import annotations

import importlib.util
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Answer = dict[str, np.ndarray]
# Beside the folder that is shipped, which holds none of the user's requests.
REQUESTS = "requests.pickle"


def import_script(folder: Path) -> Any:
    spec = importlib.util.spec_from_file_location("load", folder / "load.py")
    assert spec and spec.loader
    module = sys.modules["load"] = importlib.util.module_from_spec(spec)
    exec(compile((folder / "load.py").read_bytes(), str(spec.origin), "exec"), vars(module))
    return module


def scales_of(answers: list[Answer]) -> dict[str, float]:
    """Each output's root mean square over all requests, since a single score may lie near 0."""

    def of(name: str) -> float:
        values = np.concatenate([each[name].ravel() for each in answers]).astype(np.float64)
        finite = values[np.isfinite(values)]
        return math.sqrt(np.mean(finite**2)) if finite.any() else 1.0

    return {name: of(name) for name in answers[0]}


def error_of(answer: Answer, expected: Answer, scales: dict[str, float]) -> float:
    """Of the output that is furthest off."""
    errors = [0.0]
    for name, wanted in expected.items():
        if name not in answer or answer[name].shape != wanted.shape:
            return math.inf
        given, wanted = answer[name].astype(np.float64), wanted.astype(np.float64)
        differs = (given != wanted) & ~(np.isnan(given) & np.isnan(wanted))
        squares = np.square(given[differs] - wanted[differs]).sum()
        errors.append(math.sqrt(squares / max(given.size, 1)) / scales[name] if squares >= 0 else math.inf)
    return max(errors)


class Requests(NamedTuple):
    requests: list[Any]
    """As load.py takes them, from the shortest to the longest."""
    lengths: list[int]
    expected: dict[int, Answer]
    """For some of them, by their place."""
    scales: dict[str, float]
    allowed: float

    def fault_in(self, place: int, answer: Answer) -> str:
        """Empty if it is right, or if nothing is expected of it."""
        if place not in self.expected:
            return ""
        if (error := error_of(answer, self.expected[place], self.scales)) <= self.allowed:
            return ""
        request = f"a request of length {self.lengths[place]}"
        return f"load.py's answer to {request} is off by {error:.2g}, and {self.allowed:.2g} is allowed"

    def fault_of(self, server: Any) -> str:
        """Each request is sent alone, and then all at once, so that they share batches where it has any."""
        places = list(self.expected)
        alone = [server.submit(self.requests[place]).result() for place in places]
        together = [each.result() for each in [server.submit(self.requests[place]) for place in places]]
        return next(filter(None, map(self.fault_in, places * 2, alone + together)), "")
