"""Follows jobs until they end, and says what it is waiting for."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from benchgrid.cluster import slurm
from benchgrid.core.errors import UsageError
from benchgrid.core.text import and_more

FORGOTTEN = "FORGOTTEN"
# A controller's restart takes minutes, so silence is borne for so many looks and at least so long.
MOST_SILENT_LOOKS, LEAST_SILENCE_S = 10, 600
# Accounting may hear of a job's end a little after the controller has forgotten the job.
LOOKS_TO_FORGET = 3


class JobWatch:
    """The controller is believed first. Accounting knows the jobs that it has forgotten, if there is any."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._unlisted: Counter[str] = Counter()
        self._silent_since: list[float] = []
        self._waiting: dict[str, str] = {}
        self._said: set[str] = set()

    def ended(self, jobs: list[str]) -> dict[str, str]:
        """The states of those that have. Raises UsageError if Slurm has long been silent."""
        queue = slurm.queue_states()
        unlisted = [job for job in jobs if job not in (queue or {})]
        accounted = slurm.accounted_states(unlisted)
        known = {**(accounted or {}), **(queue or {})}
        ended = {job: known[job] for job in jobs if known.get(job) in slurm.ENDED}
        if queue is None:
            self._bear_silence(answered=bool(accounted))
            return ended
        self._silent_since.clear()
        self._unlisted = Counter({job: self._unlisted[job] + 1 for job in unlisted})
        self._say_what_waits({job: queue[job] for job in jobs if job in queue and job not in ended})
        return {job: FORGOTTEN for job, looks in self._unlisted.items() if looks >= LOOKS_TO_FORGET} | ended

    def _bear_silence(self, answered: bool) -> None:
        cause = f"squeue fails: {slurm.complaints.get('squeue')}"
        if not self._silent_since:
            then = "Asking sacct instead." if answered else "Trying again for ten minutes."
            self.say(f"{cause}. {then}")
        if answered:
            self._silent_since.clear()
        self._silent_since.append(time.monotonic())
        looks = self._silent_since
        if len(looks) > MOST_SILENT_LOOKS and looks[-1] - looks[0] >= LEAST_SILENCE_S:
            fix = "Once squeue works, type the same command again, which takes the jobs over."
            raise UsageError(f"Slurm does not say how its jobs are doing, since {cause}. {fix}")

    def _say_what_waits(self, states: dict[str, str]) -> None:
        """Once for each reason that lasts from one look to the next."""
        idle = {job: state for job, state in states.items() if state != "RUNNING"}
        reasons = slurm.reasons_for_waiting() if idle else {}
        now = {job: f"{state.lower()} ({reasons.get(job)})" for job, state in idle.items()}
        lasting = defaultdict(list)
        for job, why in now.items():
            if self._waiting.get(job) == why and why not in self._said:
                lasting[why].append(job)
        for why, (job, *others) in lasting.items():
            self.say(f"Waiting for Slurm job {job}{and_more(len(others))}: {why}.")
        self._waiting, self._said = now, self._said | set(lasting)
