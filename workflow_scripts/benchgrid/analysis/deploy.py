"""For each model and mode: the fastest accurate cell within the user's limits, and how sure that is."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.result import NamedResult, Result
from benchgrid.analysis.serving import RATES, Candidate, lead_in_rate, rate_of
from benchgrid.analysis.speedups import Speeds
from benchgrid.core.cell import BASE_VARIANT, KEY_COLUMNS, Cell
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.quality import merit
from benchgrid.core.serving import Deployment, Served
from benchgrid.core.settings import DeployLimits
from benchgrid.core.stats import Estimate
from benchgrid.core.typed_json import Json
from benchgrid.timing.model_times import Ratio

COLUMNS = (
    *KEY_COLUMNS,
    "samples_per_s",
    "step_ms",
    "peak_mem_mb",
    "error",
    "compile_s",
    "repaid_after_steps",
    *("runner_up", "lead", "within_noise", "why", "command"),
    *("lead_low", "lead_high", "paired", "quality", "proven"),
    *(*RATES, *Deployment._fields),
)
LIMITED = {
    "memory_mb": "peak_mem_mb",
    **{name: name for name in ("error", "quality", "first_token_ms", "next_token_ms")},
}
# For two cells that `compare` timed: the first's lead over the second, and whether that is decided.
Direct = dict[tuple[Cell, Cell], tuple[Ratio, bool]]

PASSED_OVER = (
    "read faster, and was passed over: its precision is not proven, and its error is beyond fp32's tolerance"
)


@dataclass
class Advice:
    model: str
    mode: str
    best: NamedResult | None = None
    runner_up: NamedResult | None = None
    within_noise: bool = False
    repaid_after_steps: int | None = None
    why: str = ""
    command: str = ""

    lead: float | None = None
    lead_low: float | None = None
    lead_high: float | None = None
    paired: bool = False
    tied: list[NamedResult] = field(default_factory=list)
    """All that the best is not surely faster than."""
    served: Served | None = None
    rival: Served | None = None
    """Of a model that was put under load: the best's deployment, and the runner-up's."""

    @property
    def row(self) -> Json:
        return {
            **(self.best.table_row if self.best else {}),
            **vars(self),
            **(dict(zip(RATES, rate_of(self.served) or (), strict=True)) if self.served else {}),
            "threads": self.best and self.best.cell.named_threads,
            **(self.served.deployment._asdict() if self.served else {}),
            "runner_up": self.runner_up and self.runner_up.cell.label,
            "paired": self.paired if self.lead else None,
            "within_noise": self.within_noise if self.runner_up else None,
        }


def keeps_to(result: Result, name: str, limit: float) -> bool:
    """What was not measured cannot be shown to be within a limit."""
    row = result.row
    value = result.latency_ms if name == "latency_ms" else row[LIMITED[name]]
    if value is None or name != "quality":
        return value is not None and value <= limit
    return merit(row.quality_measure, value) >= merit(row.quality_measure, limit)


def broken_limits(result: Result, limits: DeployLimits) -> list[str]:
    return [f"{name}={limit:g}" for name, limit in limits.given.items() if not keeps_to(result, name, limit)]


def may_be_advised(result: Result) -> bool:
    """Arithmetic that could not be seen may be of any precision, unless its answers are as good as fp32's."""
    precision = result.record.proofs.get("precision")
    if not precision or precision.holds:
        return True
    error = result.row.error
    return result.row.accuracy == "pass" and (error or 0) <= PRECISIONS["fp32"].tolerance


def doubts_about(advice: Advice, passed_over: list[Result], speeds: Speeds) -> Iterator[str]:
    for each in filter(None, [advice.best, *advice.tied]):
        if each.unproven:
            yield f"for {each.cell.label} this is not proven: {'; '.join(each.unproven)}"
    for each in passed_over:
        if advice.best and cost_per_sample(each, speeds) < cost_per_sample(advice.best, speeds):
            yield f"{each.cell.label} {PASSED_OVER}"


def cost_per_sample(result: Result, speeds: Speeds) -> float:
    return speeds.cost_ms(result) / (result.cell.batch_size or 1)


def steps_to_repay(best: Result, cells: list[Result], speeds: Speeds) -> int | None:
    """Against eager at the same batch size: at the same precision if that is faster, else at fp32."""
    plain = best.cell._replace(backend="eager").in_variant(BASE_VARIANT)
    eager = [each for each in cells if each.cell in (plain, plain._replace(precision="fp32"))]
    lead = lead_of(best, min(eager, key=speeds.cost_ms), speeds) if eager else None
    if not (lead and best.row.compile_s) or is_a_tie(lead):
        return None
    return math.ceil(round(1000 * best.row.compile_s / (best.cost_ms * (lead.estimate.value - 1)), 6))


def lead_of(best: Result, other: Result, speeds: Speeds) -> Ratio | None:
    """In samples per second."""
    ratio = speeds.speedup(best, other.cell, terms=("hardware",))
    sizes = (best.cell.batch_size or 1) / (other.cell.batch_size or 1)
    return ratio and Ratio(Estimate._make(end and end * sizes for end in ratio.estimate), ratio.paired)


def is_a_tie(lead: Ratio | None) -> bool:
    return lead is None or (lead.estimate.low or 0) <= 1


def advice_among(allowed: list[Result], speeds: Speeds, direct: Direct) -> Advice:
    """The runner-up is the fastest cell that ties with the best, or else simply the next."""

    def compared(one: Result, other: Result) -> tuple[Ratio | None, bool]:
        """The lead, and whether it is sure. What `compare` measured goes before the table's interval."""
        if found := direct.get((one.cell, other.cell)):
            return found
        lead = lead_of(one, other, speeds)
        return lead, not is_a_tie(lead)

    ranked = sorted(allowed, key=lambda each: cost_per_sample(each, speeds))
    best = next((each for each in ranked[1:] if compared(each, ranked[0])[1]), ranked[0])
    others = [each for each in ranked if each is not best]
    rivals = [each for each in others if each.row.hardware == best.row.hardware]
    advice = Advice(best.cell.model, best.cell.mode, best)
    advice.why = "its cells ran on different hardware" if len(rivals) < len(others) else ""
    if rivals:
        advice.tied = [each for each in rivals if not compared(best, each)[1]]
        advice.runner_up = [*advice.tied, *rivals][0]
        lead, is_sure = compared(best, advice.runner_up)
        advice.within_noise = not is_sure
        if lead:
            (advice.lead, advice.lead_low, advice.lead_high), advice.paired = lead
        else:
            advice.why = "a speed-up is withheld, so no lead is known"
    return advice


def shortfalls(candidate: Candidate, limits: DeployLimits) -> list[str]:
    """Under load, its latency and its memory are its servers' own."""
    result, served = candidate
    of_its_answers = broken_limits(result, replace(limits, latency_ms=None, memory_mb=None))
    found = [f"it does not keep to {each}" for each in of_its_answers]
    if limits.memory_mb and (served.memory_mb or math.inf) > limits.memory_mb:
        found.append(f"it takes {served.memory_mb:.0f} MB" if served.memory_mb else "its memory is not known")
    return found if served.requests_per_s else [*found, served.why]


def name_of(candidate: Candidate) -> str:
    return f"{candidate.result.cell.label} with {candidate.served.deployment.label}"


def doubts_under_load(best: Candidate, within: list[Candidate], candidates: list[Candidate]) -> Iterator[str]:
    """`within` are those that keep to the limits."""
    yield from (f"this is not proven: {each}" for each in best.result.unproven)
    for each in within:
        if (each.served.requests_per_s or 0) > (best.served.requests_per_s or 0):
            yield f"{name_of(each)} {PASSED_OVER}"
    for each in candidates:
        if each.served.is_retried:
            yield f"{name_of(each)} got no rate, and may be faster: {each.served.why}"


def advice_under_load(cells: list[Result], limits: DeployLimits) -> Advice:
    """By the rate of each deployment."""
    candidates = [Candidate(each, served) for each in cells if each.sound for served in each.served]
    advice = Advice(cells[0].cell.model, cells[0].cell.mode, why="no accurate cell was put under load")
    within = [each for each in candidates if not shortfalls(each, limits)]
    allowed = [each for each in within if may_be_advised(each.result)] or within
    if not allowed:

        def distance(each: Candidate) -> tuple[bool, int, float]:
            curve = each.served.curve
            return not curve, len(shortfalls(each, limits)), curve[0].p99_ms if curve else math.inf

        if nearest := min(candidates, key=distance, default=None):
            missed = ", and ".join(shortfalls(nearest, limits))
            advice.why = f"nothing keeps to the limits. Nearest came {name_of(nearest)}: {missed}"
        return advice
    (advice.best, advice.served), *others = sorted(
        allowed, key=lambda each: -(each.served.requests_per_s or 0)
    )
    advice.why = "; ".join(doubts_under_load(Candidate(advice.best, advice.served), within, candidates))
    leads = [(lead_in_rate(advice.served, each.served), each) for each in others]
    if tied_first := sorted(leads, key=lambda each: (each[0].low or 0) > 1):
        (advice.lead, advice.lead_low, advice.lead_high), (advice.runner_up, advice.rival) = tied_first[0]
        advice.within_noise = (advice.lead_low or 0) <= 1
        advice.paired = advice.rival.group == advice.served.group
    return advice


def direct_leads(compared: list[Compared]) -> Direct:
    direct: Direct = {}
    for pair in compared:
        if (step := pair.readings.get("step_ms")) and step.ratio:
            of_a = Estimate(step.ratio, step.ratio_low, step.ratio_high)
            direct[pair.a.cell, pair.b.cell] = Ratio(of_a, True), step.verdict == "regressed"
            direct[pair.b.cell, pair.a.cell] = Ratio(step.inverse, True), step.verdict == "improved"
    return direct


def advise(results: list[Result], compared: list[Compared], limits: DeployLimits) -> Iterator[Advice]:
    direct = direct_leads(compared)
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.planned.spec:
            groups[result.cell.model, result.cell.mode].append(result)
    for (model, mode), cells in groups.items():
        if any(each.planned.deployments for each in cells):
            yield advice_under_load(cells, limits)
            continue
        timed = [each for each in cells if each.sound and each.row.step_ms]
        allowed = [each for each in timed if not broken_limits(each, limits)]
        if not allowed:
            nearest = min((broken_limits(each, limits) for each in timed), key=len, default=None)
            why = (
                f"no accurate cell keeps to {' and '.join(nearest)}"
                if nearest
                else "no accurate cell was timed"
            )
            yield Advice(model, mode, why=why)
            continue
        speeds = Speeds(cells)
        candidates = list(filter(may_be_advised, allowed)) or allowed
        advice = advice_among(candidates, speeds, direct)
        passed_over = [each for each in allowed if all(each is not other for other in candidates)]
        advice.why = "; ".join(filter(None, [advice.why, *doubts_about(advice, passed_over, speeds)]))
        advice.repaid_after_steps = steps_to_repay(advice.best, timed, speeds) if advice.best else None
        yield advice
