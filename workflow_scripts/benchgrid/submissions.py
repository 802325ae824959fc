"""The jobs that a call gave to Slurm, and a note with the cause for each cell that Slurm ended."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchgrid.core.files import write_json
from benchgrid.core.record import FINISHED, PASSING_FAULT, Record
from benchgrid.core.run import Slot
from benchgrid.core.spec import Spec
from benchgrid.launch import slurm
from benchgrid.launch.cell import publish

SUBMITTED = re.compile(r"submitted with SLURM jobid (\S+) \(log: (.*)\)")
KILLED = re.compile(r"killed by SIG(TERM|KILL)|the kernel killed")
KINDS = {"measure_cell": "cell", "compare_pair": "pair", "compute_reference": "reference"}
KINDS |= {"recheck_cell": "recheck"}
POLL_S = 5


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
        states = slurm.queue_states() if ours else {}
        return [job for job in ours if states.get(job, "COMPLETED") not in slurm.ENDED]

    def wait(self, say: Callable[[str], None]) -> None:
        if alive := self.alive():
            say(f"An earlier call's jobs are still in Slurm. Waiting; or end them: scancel {' '.join(alive)}")
        while alive:
            time.sleep(POLL_S)
            alive = self.alive()

    def requeue_preempted(self, interval_s: float) -> None:
        """Where pre-emption cancels a job, the plugin would wait for it for ever."""

        def watch() -> None:
            while True:
                time.sleep(interval_s)
                states = slurm.queue_states()
                for job, _ in self.jobs().values():
                    if states.get(job) == "PREEMPTED":
                        slurm.requeue(job)

        threading.Thread(target=watch, daemon=True).start()

    def _endings(self) -> dict[str, tuple[slurm.Ending, str]]:
        unfinished = {
            name: at for name, at in self.jobs().items() if not (self.folder / f"{name}.done").exists()
        }
        states, endings = slurm.states_of([job for job, _ in unfinished.values()]), {}
        for name, (job, log) in unfinished.items():
            ending = slurm.ENDINGS.get(states.get(job, ""), slurm.Ending("crash", f"failed: see {log}"))
            if states.get(job) == "CANCELLED" and not log.exists():
                ending = slurm.Ending("missing", "was cancelled before it began")
            endings[name] = ending, job
        return endings

    def _unfinished_cells(self) -> Iterator[tuple[str, dict[str, Any], Slot, Record | None]]:
        for path in (path for kind in ("cell", "pair") for path in self.folder.glob(f"{kind}/*.json")):
            if not path.with_suffix(".done").exists():
                task = json.loads(path.read_bytes())
                for slot in slots_of(task):
                    outcome = outcome_since(slot, path)
                    if not outcome or outcome["status"] not in FINISHED:
                        yield f"{path.parent.name}/{path.stem}", task, slot, outcome

    def explain(self) -> int:
        """Gives each cell that Slurm ended its note. Returns how many cells deserve another try."""
        endings, passing = self._endings(), 0
        for name, task, slot, note in self._unfinished_cells() if endings else ():
            culprit = next((each for each in (name, *task["after"]) if each in endings), None)
            if not culprit:
                continue
            (ending, job), asked = endings[culprit], task["resources"].get("mem_mb")
            if culprit != name:
                reason = f"Slurm job {job}, which computes its reference, {ending.words}"
                note = {"status": "missing", "reason": reason, "passing": ending.passing}
            elif not note or (KILLED.search(note["reason"]) and ending in slurm.ENDINGS.values()):
                reason = f"Slurm job {job} {ending.words}" + f" at {asked} MB" * (ending.status == "oom")
                note = {"status": ending.status, "reason": reason, "passing": ending.passing}
            elif "the kernel killed" in note["reason"] or PASSING_FAULT.search(note["reason"]):
                note["passing"] = True
            else:
                continue
            if ending.status == "oom" or note["status"] == "oom":
                note["too_little_mb"] = asked
            passing += note["passing"]
            note["lost"] = True
            if "format" in note:
                write_json(slot.failure, note)
            else:
                publish(slot, note, task["settings"])
        return passing
