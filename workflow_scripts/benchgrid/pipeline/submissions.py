"""The jobs that a call gave to Slurm, and a note with the cause for each cell that Slurm ended."""

import json
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchgrid.cluster import slurm
from benchgrid.core.files import write_json
from benchgrid.core.record import FINISHED, TRANSIENT_FAULT, Record
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.launch.cell import publish

SUBMITTED = re.compile(r"submitted with SLURM jobid (\S+) \(log: (.*)\)")
KILLED = re.compile(r"killed by SIG(TERM|KILL)|the kernel killed")
KINDS = {"measure_cell": "cell", "compare_pair": "pair", "compute_reference": "reference"}
KINDS |= {"recheck_cell": "recheck"}
POLL_S, LONGEST_EPILOG_S = 5, 60


def slots_of(task: dict[str, Any]) -> list[Slot]:
    specs = list(map(Spec.from_json, task.get("specs", [])))
    replicates = task.get("replicates", [1] * len(specs))
    return [Slot(Path(task["root"]), *each) for each in zip(specs, replicates, strict=True)]


def outcome_since(slot: Slot, task_file: Path) -> Record | None:
    """By the clock of the shared file system, which the nodes' own need not match."""
    for path in (slot.record, slot.failure):
        with suppress(OSError):
            if path.stat().st_mtime >= task_file.stat().st_mtime:
                return slot.outcome_or_missing()
    return None


class Submissions:
    """Kept in the call's folder, so that a later call can take over from one that was killed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, folder / "submitted"
        self._seen: dict[str, str] = {}

    def notice(self, message: str) -> bool:
        """Takes a job's id from the plugin's log line. Its log's folder is named after the job."""
        if not (found := SUBMITTED.search(message)):
            return False
        log = Path(found[2])
        kind = next((kind for rule, kind in KINDS.items() if log.parent.parent.name.endswith(rule)), None)
        name = log.parent.name.partition(f"{self.folder.name}_")[2]
        if kind and name:
            with open(self.ledger, "a") as file:
                print(json.dumps([f"{kind}/{name}", found[1], str(log)]), file=file)
        return True

    def jobs(self) -> dict[str, tuple[str, Path]]:
        """By our name: Slurm's id, and the job's log."""
        lines = self.ledger.read_text().split("\n")[:-1] if self.ledger.exists() else []
        return {name: (job, Path(log)) for name, job, log in map(json.loads, lines)}

    def alive(self) -> list[str]:
        ours = [job for job, _ in self.jobs().values()]
        states = slurm.queue_states() if ours and shutil.which("squeue") else {}
        return [job for job in ours if states is None or states.get(job, "COMPLETED") not in slurm.ENDED]

    def wait(self, say: Callable[[str], None]) -> None:
        if alive := self.alive():
            say(f"An earlier call's jobs are still in Slurm. Waiting; or end them: scancel {' '.join(alive)}")
        while alive:
            time.sleep(POLL_S)
            alive = self.alive()

    def watch(self, interval_s: float) -> None:
        """Notes how jobs end before Slurm forgets it, and requeues those that pre-emption cancelled.

        The plugin would wait for those for ever.
        """

        def look() -> None:
            while True:
                time.sleep(interval_s)
                states = slurm.queue_states() or {}
                for job, _ in self.jobs().values():
                    if job in states:
                        self._seen[job] = states[job]
                    if states.get(job) == "PREEMPTED":
                        slurm.requeue(job)

        threading.Thread(target=look, daemon=True).start()

    def _endings(self) -> dict[str, tuple[slurm.Ending, str]]:
        unfinished = {
            name: at for name, at in self.jobs().items() if not (self.folder / f"{name}.done").exists()
        }
        ids = [job for job, _ in unfinished.values()]
        deadline = time.monotonic() + LONGEST_EPILOG_S
        while "COMPLETING" in (states := slurm.states_of(ids)).values() and time.monotonic() < deadline:
            time.sleep(1)
        states, endings = self._seen | states, {}
        for name, (job, log) in unfinished.items():
            ending = slurm.ENDINGS.get(states.get(job, ""), slurm.Ending("crash", f"failed: see {log}"))
            if states.get(job) == "CANCELLED" and not log.exists():
                ending = slurm.Ending("missing", "was cancelled before it began")
            endings[name] = ending, job
        return endings

    def _notes(
        self, name: str, endings: dict[str, tuple[slurm.Ending, str]]
    ) -> Iterator[tuple[Slot, Record]]:
        """For each cell of one job that has Slurm to blame."""
        path = self.folder / f"{name}.json"
        task = json.loads(path.read_bytes())
        culprit = next((each for each in (name, *task["after"]) if each in endings), None)
        if not culprit:
            return
        (ending, job), asked = endings[culprit], task["resources"].get("mem_mb")
        by_slurm, is_pair = ending in slurm.ENDINGS.values(), name.startswith("pair/")
        outcomes = [(slot, outcome_since(slot, path)) for slot in slots_of(task)]
        cut_short = False
        for slot, outcome in outcomes:
            finished = outcome and outcome.status in FINISHED
            if finished and not (is_pair and by_slurm):  # a pair's records are nothing without its rounds
                continue
            note = Record(ending.status, transient=ending.passing)
            if culprit != name:
                note.status, note.reason = "missing", f"Slurm job {job}, its reference, {ending.words}"
            elif cut_short and not is_pair:
                note = Record("missing", f"Slurm job {job} {ending.words} before its turn")
                note.transient = ending.passing or ending.status == "timeout"
            elif not outcome or finished or (by_slurm and KILLED.search(outcome.reason)):
                note.reason = f"Slurm job {job} {ending.words}" + f" at {asked} MB" * (ending.status == "oom")
                cut_short = ending.status != "missing"
            elif "the kernel killed" in outcome.reason or TRANSIENT_FAULT.search(outcome.reason):
                note = replace(outcome, transient=True)
            else:
                continue
            if "oom" in (note.status, culprit != name and ending.status):
                note.too_little_mb = asked
            yield slot, replace(note, lost=True)

    def explain(self) -> int:
        """Gives each cell that Slurm ended its note. Returns how many cells deserve another try."""
        endings, passing = self._endings(), 0
        tasks = [path for kind in ("cell", "pair") if endings for path in self.folder.glob(f"{kind}/*.json")]
        for path in (path for path in tasks if not path.with_suffix(".done").exists()):
            settings = Settings.from_json(json.loads(path.read_bytes())["settings"])
            for slot, note in self._notes(f"{path.parent.name}/{path.stem}", endings):
                publish(slot, note, settings)
                passing += note.transient
        return passing

    def forget_refused_memory(self) -> None:
        """A doubled request that Slurm refused would be made again in every call."""
        submitted = self.jobs()
        for path in (path for kind in ("cell", "pair") for path in self.folder.glob(f"{kind}/*.json")):
            refused = f"{path.parent.name}/{path.stem}" not in submitted
            for slot in slots_of(json.loads(path.read_bytes())) if refused else []:
                if (note := slot.outcome_or_missing()).too_little_mb:
                    write_json(slot.failure, replace(note, transient=False, too_little_mb=None).to_json())
