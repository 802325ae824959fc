"""Sees what is the matter with a cell, runs the search that fits, and stores the findings."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from benchgrid.core.cell import CURRENT_ENV
from benchgrid.core.checksums import rewriting
from benchgrid.core.errors import UsageError
from benchgrid.core.findings import CRASH, ERROR, RAISES, TIMEOUT, WRITE, WRONG, Findings, SharedModule
from benchgrid.core.record import Record
from benchgrid.core.record_parts import RAISED_IN_CHECK
from benchgrid.core.run import Run, Slot
from benchgrid.core.secrets import fit_to_share
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import Json
from benchgrid.explain.departures import DepartureSearch, culprits_of
from benchgrid.explain.differences import different_settings, first_difference, longest_phases
from benchgrid.explain.faults import FaultSearch
from benchgrid.explain.module_times import ModuleTimes
from benchgrid.explain.other_side import OtherSide, differ_in_code, with_backend
from benchgrid.explain.outcomes import Outcomes
from benchgrid.explain.side import Budget, BudgetSpentError, LiveSide, NoAnswerError
from benchgrid.explain.slowness import SlownessSearch
from benchgrid.launch.hardware import NoDeviceError, claim
from benchgrid.launch.reads import anchors_of
from benchgrid.launch.repro import runnable
from benchgrid.launch.turns import Turns

# Of the budget: a trial that takes longer counts as hanging.
HANGING_SHARE = 1 / 20


def matter_with(record: Record) -> str:
    if record.accuracy and record.accuracy.verdict == "fail":
        return ERROR if RAISED_IN_CHECK in record.accuracy.reason else WRONG
    return {"oom": ERROR}.get(record.status, record.status) if not record.finished else "none"


def slot_to_explain(run: Run, spec: Spec) -> tuple[Slot, Record]:
    """The first replicate that went wrong, or else the first."""
    outcomes = [(slot, slot.outcome_or_missing()) for slot in run.slots(spec)]
    slot, record = min(
        outcomes, key=lambda each: (each[1].status == "missing", matter_with(each[1]) == "none")
    )
    if record.status == "missing" or record.imported:
        raise UsageError(f"{spec.cell.label} was not measured in {run.root}. Run its sweep first.")
    return slot, record


class Explanation(ExitStack):
    def __init__(self, run: Run, spec: Spec, budget_s: float, progress: Callable[[str], None]) -> None:
        super().__init__()
        self.slot, self.record = slot_to_explain(run, spec)
        self.run, self.budget, self.progress = run, Budget(budget_s), progress
        self.folder = Slot(run.root, spec, 1).explanation
        self.findings = Findings(
            spec.cell.label, matter_with(self.record), record_ended=self.record.origin.ended
        )

    def _side(self, spec: Spec, log: str) -> LiveSide:
        spec = runnable(spec) if spec.cell.env == CURRENT_ENV else spec
        spec = replace(spec, measure="time" if self.findings.matter == "none" else spec.measure)
        spec = replace(spec, variant=replace(spec.variant, parallel=None, devices=1))
        if not shutil.which(spec.python):
            raise UsageError(f"the env {spec.cell.env} has no Python at {spec.python}. Run its sweep here.")
        slot, settings = self.slot._replace(spec=spec), self.run.plan.settings
        return self.enter_context(
            LiveSide(slot, settings, self.turns, self.unit, self.folder / log, self.budget)
        )

    def explain(self, other: OtherSide | None, was_named: bool) -> Findings:
        spec, findings = self.slot.spec, self.findings
        if spec.variant.parallel:
            findings.notes.append("it was run on one device, so what passes between devices was not searched")
        try:
            self.unit = self.enter_context(claim(spec.cell.device, spec.device_row))
        except NoDeviceError as error:
            raise UsageError(f"{error}. Explain it on a host that has one.") from None
        self.enter_context(rewriting(self.folder))
        self.turns, is_broken = Turns(), findings.matter != "none"
        ours = self._side(spec, "cell.log")
        ours.failed_because = self.record.accuracy.reason if is_broken and self.record.accuracy else ""
        theirs = self._side(other.spec, "other.log") if other and (was_named or not is_broken) else None
        if spec.variant.dynamic_batch:
            findings.notes.append(
                "parts of its graphs run with static shapes, so what dynamic ones do is not in them"
            )
        try:
            self.progress(f"{spec.cell.label}: building the model")
            if theirs and not is_broken and not spec.device_row.is_tpu:
                theirs.start()
            findings.versions, findings.hardware = ours.facts["versions"], ours.facts["hardware"]
            if changes := self._changes_since(self.record, spec, ours.facts):
                findings.notes.append(f"since the cell was measured, {changes}")
            if not is_broken:
                self._list_sites(ours)
            elif not self._blames_the_rewrite(ours):
                self._find_faults(ours)
            if other and theirs:
                self._compare(ours, theirs, other)
        except BudgetSpentError:
            findings.finished = False
        except NoAnswerError as failure:
            findings.notes.append(
                f"it cannot be searched: {failure.reason}"
                + (f", at {failure.source}" if failure.source else "")
            )
        if findings.departure:
            findings.matter = findings.matter if is_broken else WRONG
            findings.culprits = culprits_of(findings.departure)
        findings.notes += [f"part of the model was not searched: {why}" for why in ours.missed[:1]]
        findings.seconds = round(self.budget.spent_s, 1)
        return findings

    @staticmethod
    def _changes_since(record: Record, spec: Spec, facts: Json) -> str:
        read = record.launch.dependencies
        return next(read.changes(anchors_of(spec), tuple(facts["path"])), "") if read else ""

    def _blames_the_rewrite(self, ours: LiveSide) -> bool:
        """Whether nothing is left for the search of its operators, which tests only the backend."""
        findings, spec = self.findings, ours.spec
        if not spec.variant.rewrite or findings.matter not in (WRONG, ERROR):
            return False
        with self._side(with_backend(spec, "eager"), "original.log") as original:
            departure = DepartureSearch(ours, original, findings, self.progress).run()
        # A wrong answer does not explain an error.
        if departure and (findings.matter == WRONG or departure.kind in (RAISES, WRITE)):
            findings.departure, findings.against = departure, original.spec.cell.label
        elif departure:
            findings.compared_modules = None
            findings.notes.append(f"in eager it runs, but departs in {departure.module or 'the model'}")
        return bool(findings.departure) or not spec.backend.compiles

    def _compare_answers(self, ours: LiveSide, theirs: LiveSide) -> list[SharedModule]:
        """Returns the modules that run on both sides."""
        search, accuracy = DepartureSearch(ours, theirs, self.findings, self.progress), self.record.accuracy
        is_original = ours.spec.cell.env == theirs.spec.cell.env and not theirs.spec.variant.rewrite
        if is_original and accuracy:  # the check has compared them
            search.pair_modules()
        elif departure := search.run():
            self.findings.departure = departure
        return search.modules

    def _time(
        self, ours: LiveSide, theirs: LiveSide, prepared: list[Json], shared: list[SharedModule]
    ) -> None:
        findings = self.findings
        search = SlownessSearch(ours, theirs, findings, self.progress)
        if not shared:
            if search.time_the_step(prepared):
                search.rank_operators()
            return
        modules = ModuleTimes(ours, theirs, shared)
        may_be_slower = search.time_the_step(prepared, modules.take_set)
        modules.report(findings)
        if may_be_slower and ours.spec.backend.compiles and not (findings.culprits or findings.departure):
            search.rank_operators()

    def _find_faults(self, side: LiveSide) -> None:
        matter, limit_s = self.findings.matter, float(self.run.plan.settings.timeout)
        if matter == TIMEOUT:
            limit_s = min(limit_s, HANGING_SHARE * self.budget.seconds)
        trials = Outcomes(side, limit_s, matter in (CRASH, TIMEOUT), self.progress)
        try:
            FaultSearch(trials, self.record, self.findings, self.folder).run()
        finally:
            self.findings.trials += len(trials.outcomes)

    def _list_sites(self, side: LiveSide) -> None:
        sites = self.findings.sites
        if self.record.status == "invalid":
            self.findings.notes.append(f"the cell is invalid: {self.record.reason}")
        for each in self.record.graph_breaks or []:
            sites.append({"kind": "graph break", "what": each.reason, "source": f"{each.file}:{each.line}"})
        if side.spec.backend.xla:
            self.progress("counting fallbacks, transfers and recompiles")
            sites += side.ask("sites")["sites"]
            side.stop()  # XLA would find its programs compiled

    def _compare(self, ours: LiveSide, theirs: LiveSide, other: OtherSide) -> None:
        findings, one_at_a_time = self.findings, ours.spec.device_row.is_tpu
        findings.against = other.name
        has_other_code = findings.matter == "none" and differ_in_code(ours.spec, theirs.spec)
        shared = self._compare_answers(ours, theirs) if has_other_code and not other.stored else []
        self.progress(f"compiling it, and {other.name}")
        answers = []
        for side in (ours, theirs):
            answer = dict(side.facts)
            if (
                side is theirs
                and other.stored
                and (changes := self._changes_since(other.stored, other.spec, answer))
            ):
                self._compare_with_record(other.stored, changes)
                return
            if findings.matter not in (ERROR, CRASH, TIMEOUT):
                answer |= side.ask("prepare_step")
                side.start().worker.freeze()  # its threads would spin beside the other's compiler
            answers.append(answer)
            if one_at_a_time:
                side.stop()
        findings.compile_s = longest_phases(*(each.get("phases", {}) for each in answers))
        if ours.spec.backend == theirs.spec.backend or ours.spec.cell.backend == theirs.spec.cell.backend:
            findings.settings = different_settings(*answers)
            findings.graphs_differ = first_difference(*(each.get("graphs", []) for each in answers))
        if one_at_a_time:
            findings.notes.append("its device serves one process, so nothing was timed in turns")
        elif findings.matter == "none":
            self._time(ours, theirs, answers, shared)

    def _compare_with_record(self, stored: Record, changes: str) -> None:
        """Running the stored cell again would run today's code on both sides."""
        a, b = (
            {
                "versions": each.versions,
                "settings": {f"${name}": v for name, v in fit_to_share(each.origin.variables).items()},
            }
            for each in (self.record, stored)
        )
        self.findings.settings = different_settings(a, b)
        self.findings.notes.append(
            f"the stored run cannot be run again as it was, since {changes}. "
            "To search, give its build an env of its own, and name that"
        )
