"""How much faster one cell is than another."""

import math
from collections.abc import Container, Iterable, Iterator

from benchgrid.analysis.released.chains import ChainedSpeeds, unpaired_ratio
from benchgrid.analysis.result import TERMS, Result, unequal_terms
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.run import PlannedCell
from benchgrid.core.stats import Estimate, half_width
from benchgrid.timing.load import sure_shift
from benchgrid.timing.model_times import Ratio

ONE_AT_A_TIME = "only one process could live at a time, so whole processes alternated"


class Speeds:
    def __init__(self, results: Iterable[Result]) -> None:
        self.results = {result.cell: result for result in results}
        self._released = ChainedSpeeds(each for each in self.results.values() if not each.model)

    def cost_ms(self, result: Result) -> float:
        """Of a step in a long run, on a scale that all cells of a model share."""
        return result.cost_ms if result.model else self._released.cost_ms(result)

    def speedup(self, result: Result, over: Cell, terms: Iterable[str] = TERMS) -> Ratio | None:
        """None if either has no time that counts, or the only evidence is unlike or withheld."""
        if not result.model:
            return self._released.speedup(result, over, terms)
        if over == result.cell:
            return Ratio(Estimate(1.0, 1.0, 1.0), True)
        if result.link and result.link.control == over:
            return Ratio(result.link.speedup, True)
        other, ours, theirs = self.results.get(over), *map(result.model.process_of, (result.cell, over))
        should_be_alike = "threads" in terms and over.named_threads == result.cell.named_threads
        is_unlike = should_be_alike and ours and theirs and ours.threads != theirs.threads
        return (
            None
            if result.withheld or is_unlike or (other and other.withheld)
            else result.model.ratio(over, result.cell)
        )


def base_of(planned: PlannedCell, over: str, measured: Container[Cell]) -> Cell:
    """The cell that `speedup` is over."""
    twin, spec = planned.cell._replace(backend=over), planned.spec
    if spec and spec.variant.rewrite:
        return twin.in_variant(BASE_VARIANT)
    if twin != planned.cell and spec and spec.control and spec.control.cell.backend == over:
        return spec.control.cell
    return twin if twin in measured else twin.in_variant(BASE_VARIANT)


def first_bases(cells: list[PlannedCell], over: str) -> dict[tuple[str, str], Cell]:
    """By mode and precision. All variants and envs are ranked over the variant and env of that base."""
    measured = {planned.cell: planned for planned in cells if planned.spec}
    firsts = {(cell.mode, cell.precision): planned for cell, planned in reversed(measured.items())}
    return {key: base_of(planned, over, measured) for key, planned in firsts.items()}


def why_unpaired(result: Result, base: Result | None, ratio: Ratio | None) -> str | None:
    if result.withheld:
        return f"no speed-up: {result.withheld}"
    if not ratio and base and base.replicates:
        difference = unequal_terms(result.replicates[0], base.replicates[0])
        return difference and f"no speed-up over {base.cell.backend}: {difference}"
    reason = next((each.launch.pairing.unpaired for each in result.replicates if each.launch.pairing), "")
    return f"not timed in turns: {reason}" if reason and not result.link else None


def notes_on_rounds(result: Result, base: Cell, ratio: Ratio | None) -> Iterator[str]:
    model, cell = result.model, result.cell
    if not model or result.withheld:
        return
    if model.times.stalls(model.sides[cell]):
        yield "it stalls now and then: its speed-ups and throughput follow step_ms_mean, which counts that"
    elif ratio and model.times.stalls(model.sides[base]):
        yield "its control stalls now and then: its speed-up follows step_ms_mean, which counts that"
    if failure := model.failure_of_control(base):
        yield f"no speed-up: its control {failure}"
    elif base in model.slots and base not in model.sound:
        yield "no speed-up: its control has no time that counts"
    elif not ratio and (theirs := model.process_of(base)) and theirs.busy:
        yield f"no speed-up: {theirs.withheld}"
    elif not ratio and model.has_times(base):
        yield "no speed-up: it was not timed with its control, as in a merge of two sweeps of one model"
    elif ratio and not ratio.paired:
        yield f"not timed in turns: {ONE_AT_A_TIME}"
    elif ratio and result.link and result.link.control == base:
        if abs(shift := sure_shift(result.link.under_load)) <= half_width(ratio.estimate):
            return
        calm, busy = (ratio.estimate.value * math.exp(share * shift) for share in (-0.5, 0.5))
        yield f"its speed-up depends on the host's load: {calm:.2f}x in calm rounds, {busy:.2f}x in busy ones"


def add_speedups(results: list[Result], over: str, firsts: dict[tuple[str, str], Cell]) -> None:
    """To the rows of one model and mode."""
    planned = {result.cell: result for result in results if result.planned.spec}
    speeds = Speeds(planned.values())
    for cell, result in planned.items():
        row, base, first = (
            result.row,
            base_of(result.planned, over, planned),
            firsts[cell.mode, cell.precision],
        )
        common = base._replace(variant=first.variant, env=first.env)
        if given := row.speedup:  # another tool's figure, without the time of its base
            theirs = unpaired_ratio([given], [1])
            put(result, "speedup", Ratio(theirs, False))
            result.standing = theirs if common == base else None
            row.speedup, row.paired = given, False
        if not result.replicates:
            continue
        plain = cell._replace(backend="eager", precision="fp32").in_variant(BASE_VARIANT)
        speedup, over_plain = (
            speeds.speedup(result, base),
            speeds.speedup(result, plain, ("hardware", "threads")),
        )
        if standing := speedup if common == base else speeds.speedup(result, common):
            result.standing = standing.estimate
        put(result, "speedup", speedup)
        put(result, "speedup_fp32", over_plain)
        if (devices := row.devices or 1) > 1 and (alone := cell.in_variant(BASE_VARIANT)) in planned:
            over_one = speeds.speedup(result, alone)
            row.scaling_efficiency = over_one and over_one.estimate.value / devices
        if measured := [
            ratio for ratio, other in ((speedup, base), (over_plain, plain)) if ratio and other != cell
        ]:
            row.paired = all(ratio.paired for ratio in measured)
        result.speedup_is_paired = bool(speedup and speedup.paired and base != cell)
        result.notes += filter(None, [why_unpaired(result, planned.get(base), speedup)])
        result.notes += notes_on_rounds(result, base, speedup)


def put(result: Result, column: str, ratio: Ratio | None) -> None:
    if ratio:
        vars(result.row).update(zip((column, f"{column}_low", f"{column}_high"), ratio.estimate, strict=True))
