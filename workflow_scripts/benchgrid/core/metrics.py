"""The columns of results.csv. How each is pooled, gated, compared and documented follows from its line."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

# How a value that a worker left in its record's `metrics` gets into the row:
#   count    as it is, from the replicate that decided the status
#   profile  the same, if the run asks for a profile
#   median   over the replicates whose times count
#   timed    the same, but from the timed processes, and not from the checked one
Source = Literal["count", "profile", "median", "timed"]
# What `gate` holds it to. Less is always better.
#   baseline  the number in a baseline file, or in a stored run
#   work      a stored run's number, within `threshold`
#   cost      a stored run's values, with an interval
Gate = Literal["baseline", "work", "cost"]


class Metric(NamedTuple):
    meaning: str = ""
    """For docs/results.md. A column with none is explained with the one before it."""
    source: Source | None = None
    """None for a column that analysis/ works out."""
    gate: Gate | None = None
    least_threshold: float = 0
    """Of a cost that varies more between equal processes than anyone would want to hear of."""
    compared: bool = False
    """Whether `compare` gives a verdict on this count. It gives one on every cost."""
    words: str = ""
    """Its name in the explanation of another metric's verdict, if a change of it belongs there."""
    label: tuple[str, str] | None = None
    """Its name and unit, if the page's grid can show it."""


def column(*given: Any, **named: Any) -> Any:
    return field(default=None, metadata={"metric": Metric(*given, **named)})


@dataclass
class Row:
    """A cell's figures, in the order of their columns. What was not measured is None."""

    status: str = column("its [outcome](#statuses), and the cause of any but `ok`")
    reason: str = column()
    accuracy: str | None = column("whether its [answers](#statuses) are right")
    step_ms: float | None = column(
        "the [usual step](speedups.md#the-estimate), which is about the median",
        gate="cost",
        label=("step time", " ms"),
    )
    step_ms_low: float | None = column()
    step_ms_high: float | None = column()
    speedup: float | None = column(
        "[over the control](speedups.md), at the same precision", label=("speed-up", "×")
    )
    speedup_low: float | None = column()
    speedup_high: float | None = column()
    samples: int | None = column("timed steps")
    step_spread: float | None = column("their interquartile range over the median")
    compile_s: float | None = column(
        "the model's compile time", "median", "cost", 0.10, label=("compile time", " s")
    )
    peak_mem_mb: float | None = column(
        "[in the timed steps](devices.md#what-differs)", "timed", "cost", 0.05, label=("peak memory", " MB")
    )
    startup_s: float | None = column("the toolchain's start-up, which is not in `compile_s`", "median")
    xla_compile_s: float | None = column("by XLA's own clock", "median")
    xla_execute_ms: float | None = column(source="timed")
    graph_breaks: int | None = column(
        "Dynamo's, once per source line; for `lazy`, from its executions", "count", "baseline", compared=True
    )
    graphs: int | None = column("compiled graphs", "count", "baseline", words="graphs")
    recompiles: int | None = column(
        "compiles of the same code again", "count", "baseline", words="recompiles"
    )
    fallbacks: int | None = column("XLA's operators that ran on the host", "count", "baseline", compared=True)
    transfers_per_step: int | None = column(
        "copies to and from XLA's device", "count", "baseline", compared=True, words="host transfers per step"
    )
    executions_per_step: int | None = column(
        "programs that XLA ran", "count", "baseline", compared=True, words="executions per step"
    )
    calls_captured: int | None = column("operators in Dynamo's graphs", "count", words="calls captured")
    graph_hash: str | None = column(
        "of Inductor's graphs, the HLO, or Dynamo's graphs", "count", words="graph hash"
    )
    dtype_seen: str | None = column(
        "the precision that carried most of the work", "count", words="dtype seen"
    )
    error: float | None = column("relative errors against `reference`, and between the cell and eager")
    eager_error: float | None = column()
    error_vs_eager: float | None = column()
    reference: str | None = column("`fp64` or `fp32`")
    cpu_total_s: float | None = column("from the pass of [`profile=true`](#looking-closer)", "profile")
    cpu_per_step_s: float | None = column(source="profile")
    device_total_s: float | None = column(source="profile")
    device_per_step_s: float | None = column(source="profile")
    hardware: str | None = column("the device's name")
    threads: int | None = column("torch's thread count")
    notes: str | None = column("caveats")
    log: str | None = column("the path of its log")
    source: str | None = column("where the model or the result is from")
    recompile_s: float | None = column("the part of `compile_s` after the first step", "median")
    proven: bool | None = column("whether every proof held")
    samples_per_s: float | None = column(
        "throughput, from `step_ms_mean`", label=("samples per second", "/s")
    )
    tokens_per_s: float | None = column()
    step_ms_p95: float | None = column(
        "percentiles of single calls, from 40 and 200 calls on; empty for a stored record that kept only "
        "the means over a list of inputs"
    )
    step_ms_p99: float | None = column()
    speedup_fp32: float | None = column("over eager at fp32", label=("speed-up over eager fp32", "×"))
    speedup_fp32_low: float | None = column()
    speedup_fp32_high: float | None = column()
    paired: bool | None = column(
        "`false` if a speed-up divides the times of processes that did not take turns"
    )
    step_ms_mean: float | None = column("the step [in a long run](speedups.md#the-estimate)")
    page_faults_per_step: float | None = column("in the timed steps", "timed")
    kernels_per_step: int | None = column(
        "outermost operators, Inductor's kernels, or XLA's optimised instructions", "count", "work"
    )
    flops_per_step: int | None = column("of matmuls, attention and convolutions", "count", "work")
    allocated_bytes_per_step: int | None = column("from torch's allocator", "count", "work")
    quality: float | None = column("what a precision [costs the model](shipping.md), and by which measure")
    quality_measure: str | None = column()
    first_token_ms: float | None = column("of [decoding](shipping.md)", "timed")
    next_token_ms: float | None = column(source="timed")
    artifact_mb: float | None = column("of an [exported file](shipping.md)", "median")
    load_s: float | None = column(source="median")
    devices: int | None = column("of [training on several devices](training.md#several-devices)")
    parallel: str | None = column()
    collectives_per_step: int | None = column(source="count")
    scaling_efficiency: float | None = column()
    peak_share: float | None = column(
        "[the least time that the device allows](method.md#how-much-is-left-to-win), over `step_ms`"
    )
    device_step_ms: float | None = column("a step [by a GPU's own clock](devices.md#short-steps)", "timed")

    def __getitem__(self, name: str) -> Any:
        """For code that goes through a list of metrics."""
        return getattr(self, name)


METRICS: dict[str, Metric] = {each.name: each.metadata["metric"] for each in fields(Row)}
TEXTS = [each.name for each in fields(Row) if str(each.type).startswith(("str", "bool"))]


def with_source(*sources: Source) -> tuple[str, ...]:
    return tuple(name for name, metric in METRICS.items() if metric.source in sources)


def with_gate(gate: Gate) -> tuple[str, ...]:
    return tuple(name for name, metric in METRICS.items() if metric.gate == gate)


COUNTS, WORK, COSTS = with_gate("baseline"), with_gate("work"), with_gate("cost")
DEFAULT_GATE = ("status", "accuracy", "graph_breaks")
# What a baseline file can hold. Work and costs belong to one machine, so only a stored run has them.
GATEABLE = ("status", "accuracy", *COUNTS)
ALL_GATES = (*GATEABLE, "answers", *COSTS, *WORK)


def markdown_table() -> str:
    rows: list[tuple[list[str], str]] = []
    for name, metric in METRICS.items():
        if metric.meaning:
            rows.append(([], metric.meaning))
        rows[-1][0].append(f"`{name}`")
    lines = (f"| {', '.join(names)} | {meaning} |\n" for names, meaning in rows)
    return "| column | meaning |\n|---|---|\n" + "".join(lines)
