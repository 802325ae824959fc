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
    """For docs/columns.md. A column with none is explained with the one before it."""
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

    status: str = column("The cell's [outcome](results.md#statuses), and its cause if that is not `ok`.")
    reason: str = column()
    accuracy: str | None = column("Whether the cell's [answers are right](results.md#statuses).")
    step_ms: float | None = column(
        "The time of a [usual step](speedups.md#the-estimate), which is close to the median.",
        gate="cost",
        label=("step time", " ms"),
    )
    step_ms_low: float | None = column()
    step_ms_high: float | None = column()
    speedup: float | None = column(
        "How many times as fast the cell is as [its control](speedups.md), at the same precision.",
        label=("speed-up", "×"),
    )
    speedup_low: float | None = column()
    speedup_high: float | None = column()
    samples: int | None = column("The number of timed steps.")
    step_spread: float | None = column("The interquartile range of the timed steps, divided by their median.")
    compile_s: float | None = column(
        "The time that it took to compile the model.", "median", "cost", 0.10, label=("compile time", " s")
    )
    peak_mem_mb: float | None = column(
        "The [most memory](devices.md#what-differs) that was in use during a step.",
        "timed",
        "cost",
        0.05,
        label=("peak memory", " MB"),
    )
    startup_s: float | None = column(
        "The time that the compiler took to start, which is not part of `compile_s`.", "median"
    )
    xla_compile_s: float | None = column("The time to compile and to execute, by XLA's own clock.", "median")
    xla_execute_ms: float | None = column(source="timed")
    graph_breaks: int | None = column(
        "The source lines at which Dynamo ended a graph. For `lazy`, it follows from XLA's executions.",
        "count",
        "baseline",
        compared=True,
    )
    graphs: int | None = column(
        "The number of graphs that were compiled.", "count", "baseline", words="graphs"
    )
    recompiles: int | None = column(
        "How often the same code was compiled again.", "count", "baseline", words="recompiles"
    )
    fallbacks: int | None = column(
        "The operators that XLA left to the host's CPU.", "count", "baseline", compared=True
    )
    transfers_per_step: int | None = column(
        "The copies to and from XLA's device in one step.",
        "count",
        "baseline",
        compared=True,
        words="host transfers per step",
    )
    executions_per_step: int | None = column(
        "The programs that XLA ran in one step.",
        "count",
        "baseline",
        compared=True,
        words="executions per step",
    )
    calls_captured: int | None = column(
        "The number of operators in Dynamo's graphs.", "count", words="calls captured"
    )
    graph_hash: str | None = column(
        "A digest of Inductor's graphs, XLA's program or Dynamo's graphs.", "count", words="graph hash"
    )
    dtype_seen: str | None = column(
        "The number format in which most of the work really ran.", "count", words="dtype seen"
    )
    error: float | None = column(
        "The relative error of the cell against `reference`, of eager against it, and between the two."
    )
    eager_error: float | None = column()
    error_vs_eager: float | None = column()
    reference: str | None = column(
        "The precision whose answers were taken as the truth: `fp64`, or `fp32` if that cannot run."
    )
    cpu_total_s: float | None = column(
        "Times that the profiler saw, with [`profile=true`](audit.md#profiles-and-dumps).", "profile"
    )
    cpu_per_step_s: float | None = column(source="profile")
    device_total_s: float | None = column(source="profile")
    device_per_step_s: float | None = column(source="profile")
    hardware: str | None = column("The name of the device.")
    threads: int | None = column("The number of threads that torch used.")
    notes: str | None = column("Anything that you should know before you trust this row.")
    log: str | None = column("The path of the cell's log.")
    source: str | None = column("Where the model came from, or the result if it was imported.")
    recompile_s: float | None = column("The part of `compile_s` that came after the first step.", "median")
    proven: bool | None = column("Whether [every proof](method.md#it-ran-as-named) held.")
    samples_per_s: float | None = column(
        "The throughput, worked out from `step_ms_mean`.", label=("samples per second", "/s")
    )
    tokens_per_s: float | None = column()
    step_ms_p95: float | None = column(
        "Percentiles of the time of single calls. They need 40 and 200 timed calls. They are empty for a "
        "stored record that kept only the means over a list of inputs."
    )
    step_ms_p99: float | None = column()
    speedup_fp32: float | None = column(
        "How many times as fast the cell is as eager at fp32.", label=("speed-up over eager fp32", "×")
    )
    speedup_fp32_low: float | None = column()
    speedup_fp32_high: float | None = column()
    paired: bool | None = column(
        "This is `false` if the speed-up compares processes that did not take turns."
    )
    step_ms_mean: float | None = column(
        "The [mean time of a step in a long run](speedups.md#the-estimate), stalls included."
    )
    page_faults_per_step: float | None = column("The page faults in one timed step.", "timed")
    kernels_per_step: int | None = column(
        "The outermost operators, Inductor's kernels or XLA's optimised instructions in one step.",
        "count",
        "work",
    )
    flops_per_step: int | None = column(
        "The floating-point operations of one step's matmuls, attention and convolutions.", "count", "work"
    )
    allocated_bytes_per_step: int | None = column(
        "The bytes that one step asks of torch's allocator.", "count", "work"
    )
    quality: float | None = column(
        "[How good the model is](shipping.md#quality) at this precision, and by which measure."
    )
    quality_measure: str | None = column()
    first_token_ms: float | None = column(
        "The time to a decoder's [first token, and to each later one](decoding.md#token-times).",
        "timed",
    )
    next_token_ms: float | None = column(source="timed")
    artifact_mb: float | None = column(
        "The size of an [exported file](shipping.md#exported-runtimes), and the time to load it.", "median"
    )
    load_s: float | None = column(source="median")
    devices: int | None = column(
        "For [training on several devices](training.md#several-devices): their number, the method, the "
        "exchanges between them in one step, and the gain for each device."
    )
    parallel: str | None = column()
    collectives_per_step: int | None = column(source="count")
    scaling_efficiency: float | None = column()
    peak_share: float | None = column(
        "[The least time that the device allows](method.md#how-much-is-left-to-win) for a step, divided by "
        "`step_ms`."
    )
    device_step_ms: float | None = column(
        "The time of a step [by a GPU's own clock](devices.md#short-steps).", "timed"
    )
    padding_share: float | None = column(
        "The share of an entry's [traffic](serving.md#shapes), by length, that is padding.", "count"
    )
    requests_per_s: float | None = column(
        "The highest rate at which [99% of requests](serving.md#load) keep to `limits.latency_ms`, in the "
        "cell's best deployment.",
        label=("requests per second", "/s"),
    )
    requests_per_s_low: float | None = column()
    requests_per_s_high: float | None = column()
    first_token_ms_low: float | None = column(
        "The 95% intervals of [the token times](decoding.md#token-times)."
    )
    first_token_ms_high: float | None = column()
    next_token_ms_low: float | None = column()
    next_token_ms_high: float | None = column()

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
