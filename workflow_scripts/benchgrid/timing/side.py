"""A cell on its way through a job's sets of rounds, and what they add to its records."""

import statistics
from dataclasses import dataclass, field, replace

from benchgrid.core.cell import Cell
from benchgrid.core.metrics import with_source
from benchgrid.core.record import Record, may_be_timed
from benchgrid.core.record_parts import Accuracy
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.launch.cell_process import unless_edited
from benchgrid.launch.outcome import publish
from benchgrid.timing.participant import Allowance
from benchgrid.timing.process_set import Entrant

# For each replicate. One would say nothing of a process's own luck, and could never carry a verdict.
PROCESSES = 2
# The last is behind `peak_share`.
TIMED_METRICS = (*with_source("timed"), "least_ms")
FEW_SAMPLES = 3
AFTER = ", in a process that was timed"


def with_timed_steps(checked: Accuracy, timed: list[Record]) -> Accuracy:
    """A tighter tolerance must judge their answers too."""
    later = [each.accuracy for each in timed if each.accuracy]
    margins = [margin for each in (checked, *later) for margin in each.margins or []]
    return replace(checked, margins=margins or None, steps=sum(each.steps or 0 for each in (checked, *later)))


def with_times(checked: Record, timed: list[Record], spec: Spec, name: str) -> Record:
    """`timed` are those of its timed processes."""
    samples: list[float] = []
    calls: list[float] = []
    for each in timed:
        if len(samples) < spec.steps:
            samples, calls = samples + each.samples_ms, calls + each.calls_ms
    metrics, proofs = dict(checked.metrics), dict(checked.proofs)
    for metric in TIMED_METRICS:
        if values := [each.metrics[metric] for each in timed if each.metrics.get(metric) is not None]:
            metrics[metric] = statistics.median(values)
    for kind, proof in (item for each in timed for item in each.proofs.items()):
        if kind not in proofs or proof.holds is not True:
            proofs[kind] = proof
    notes = [*checked.notes, *(note for each in timed for note in each.notes)]
    if len(samples) < min(FEW_SAMPLES, spec.steps):
        notes.append(f"fewer than {FEW_SAMPLES} steps fit in the timing budget: raise budget")
    spent = [(phase, seconds) for each in timed for phase, seconds in (each.launch.phases_s or {}).items()]
    phases = dict(checked.launch.phases_s or {})
    phases["being timed"] = round(sum(seconds for phase, seconds in spent if phase == "being timed"), 3)
    phases["starting again"] = round(sum(seconds for phase, seconds in spent if phase != "being timed"), 3)
    conditions = {**(checked.launch.conditions or {}), **(timed[-1].launch.conditions or {})}
    wall_s = round(sum(phases.values()), 2)
    return replace(
        checked,
        samples_ms=samples,
        calls_ms=calls,
        metrics=metrics,
        proofs=proofs,
        accuracy=checked.accuracy and with_timed_steps(checked.accuracy, timed),
        notes=list(dict.fromkeys(notes)),
        hardware=timed[0].hardware,
        launch=replace(checked.launch, conditions=conditions, phases_s=phases, wall_s=wall_s, timed_as=name),
    )


def with_failure(checked: Record, failed: Record) -> Record:
    """What a timed process shows is the cell's, as if the checked one had shown it."""
    launch = replace(checked.launch, timed_as="")
    if not failed.finished:
        return replace(failed, origin=replace(checked.origin, ended=failed.origin.ended), launch=launch)
    broken = {name: proof for name, proof in failed.proofs.items() if proof.holds is False}
    accuracy = checked.accuracy
    if failed.accuracy and not may_be_timed(replace(failed, status="ok")):
        margins = [{**each, "remark": AFTER + each["remark"]} for each in failed.accuracy.margins or []]
        accuracy = replace(failed.accuracy, reason=failed.accuracy.reason + AFTER, margins=margins or None)
    proofs = {name: proof for name, proof in checked.proofs.items() if name != "timed_code"} | broken
    return replace(
        checked, status=failed.status, reason=failed.reason, proofs=proofs, accuracy=accuracy, launch=launch
    )


@dataclass(eq=False)
class Side:
    name: str
    slots: list[Slot]
    checked: list[Record]
    """One for each replicate. A control that is not in the grid gets that of its first process."""
    is_control: bool = False
    is_new: bool = False
    """Its records are waiting for times."""
    timed: list[Record] = field(default_factory=list)
    calm: list[Record] = field(default_factory=list)
    """Those of them that other work did not spoil."""
    failure: Record | None = None

    @property
    def spec(self) -> Spec:
        return self.slots[0].spec

    @property
    def cell(self) -> Cell:
        return self.spec.cell

    def entry(self, number: int, allowance: Allowance) -> Entrant:
        """Its replicates take turns in the sets, which are numbered from 1."""
        place = (number - 1) % len(self.slots)
        checked = self.checked[place] if self.checked else None
        return Entrant(self.name, self.slots[place], checked, allowance, self.is_control, self.is_new)

    def add(self, record: Record, is_calm: bool) -> None:
        if not may_be_timed(record):
            self.failure = record
            return
        self.checked = self.checked or [record]
        self.timed.append(record)
        if is_calm:
            self.calm.append(record)

    def publish(self, settings: Settings) -> None:
        """A record that had its times is left as it is, unless the cell has now failed."""
        for slot, checked in () if self.is_control else zip(self.slots, self.checked, strict=True):
            calm, spoilt = (
                [each for each in some if each.origin.replicate == slot.replicate]
                for some in (self.calm, self.timed)
            )
            timed = (calm or spoilt)[:PROCESSES]
            if self.failure and self.failure.origin.replicate == slot.replicate:
                record = with_failure(checked, self.failure)
            elif self.is_new and timed and not self.failure:
                record = with_times(checked, timed, self.spec, self.name)
            else:
                continue
            publish(slot, unless_edited(record), settings)
