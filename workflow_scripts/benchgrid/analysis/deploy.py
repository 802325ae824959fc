"""For each model and mode: the fastest accurate cell within the user's limits, and how sure that is."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.results import Result, Row
from benchgrid.core.cell import BASE_VARIANT, KEY_COLUMNS
from benchgrid.core.settings import DeployLimits

COLUMNS = (
    *KEY_COLUMNS,
    "samples_per_s",
    "step_ms",
    "peak_mem_mb",
    "error",
    "compile_s",
    "repaid_after_steps",
    *("runner_up", "lead", "within_noise", "why", "command"),
)
LIMITED = {"latency_ms": ("step_ms_p95", "step_ms"), "memory_mb": ("peak_mem_mb",), "error": ("error",)}
AXES = ("backend", "precision", "variant", "env")
# Single processes of equal things have been seen to differ by this much on a shared host.
NOISE_OF_ONE_PROCESS = 1.25


@dataclass
class Advice:
    model: str
    mode: str
    best: Result | None = None
    runner_up: Result | None = None
    within_noise: bool = False
    repaid_after_steps: int | None = None
    why: str = ""
    command: str = ""

    @property
    def lead(self) -> float | None:
        return speed(self.best) / speed(self.runner_up) if self.best and self.runner_up else None

    @property
    def axes_apart(self) -> list[str]:
        best, other = self.best, self.runner_up
        return [axis for axis in AXES if best and other and best.row[axis] != other.row[axis]]

    @property
    def row(self) -> Row:
        return {
            **(self.best.row if self.best else {}),
            **vars(self),
            "runner_up": self.runner_up and self.runner_up.cell.label,
            "lead": self.lead,
            "within_noise": str(self.within_noise).lower() if self.runner_up else None,
        }


def speed(result: Result) -> float:
    return result.row.get("samples_per_s") or 1000 / result.row["step_ms"]


def broken_limits(result: Result, limits: DeployLimits) -> list[str]:
    """What was not measured cannot be shown to be within a limit."""
    values = {
        name: next((value for column in columns if (value := result.row.get(column)) is not None), math.inf)
        for name, columns in LIMITED.items()
    }
    return [f"{name}={limit:g}" for name, limit in limits.given.items() if values[name] > limit]


def steps_to_repay(best: Result, cells: list[Result]) -> int | None:
    """Against eager at the same batch size: at the same precision if that is faster, else at fp32."""
    plain = best.cell._replace(backend="eager", variant=BASE_VARIANT)
    eager = [each.row["step_ms"] for each in cells if each.cell in (plain, plain._replace(precision="fp32"))]
    saved_ms = min(eager, default=0) - best.row["step_ms"]
    return (
        math.ceil(1000 * best.row["compile_s"] / saved_ms)
        if best.row.get("compile_s") and saved_ms > 0
        else None
    )


def is_within_noise(best: Result, other: Result, verdicts: dict[frozenset[Any], str]) -> bool:
    if verdict := verdicts.get(frozenset([best.cell, other.cell])):
        return verdict not in ("regressed", "improved")
    if best.row.get("step_ms_high") and other.row.get("step_ms_low"):
        slowest = speed(best) * best.row["step_ms"] / best.row["step_ms_high"]
        return slowest <= speed(other) * other.row["step_ms"] / other.row["step_ms_low"]
    return speed(best) / speed(other) < NOISE_OF_ONE_PROCESS


def advise(results: list[Result], compared: list[Compared], limits: DeployLimits) -> Iterator[Advice]:
    verdicts = {
        frozenset([pair.a.cell, pair.b.cell]): pair.readings["step_ms"].verdict
        for pair in compared
        if "step_ms" in pair.readings
    }
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.planned.spec:
            groups[result.cell.model, result.cell.mode].append(result)
    for (model, mode), cells in groups.items():
        timed = [each for each in cells if each.sound and each.row.get("step_ms")]
        allowed = sorted((each for each in timed if not broken_limits(each, limits)), key=speed, reverse=True)
        if not allowed:
            nearest = min((broken_limits(each, limits) for each in timed), key=len, default=None)
            why = (
                f"no accurate cell keeps to {' and '.join(nearest)}"
                if nearest
                else "no accurate cell was timed"
            )
            yield Advice(model, mode, why=why)
            continue
        best, hardware = allowed[0], allowed[0].row["hardware"]
        other = next((each for each in allowed[1:] if each.row["hardware"] == hardware), None)
        mixed = "its cells ran on different hardware" * any(
            each.row["hardware"] != hardware for each in allowed
        )
        noisy = bool(other and is_within_noise(best, other, verdicts))
        yield Advice(model, mode, best, other, noisy, steps_to_repay(best, timed), mixed)
