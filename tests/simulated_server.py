"""A server in simulated time, which takes a known time for each batch. It shares no code with the replay."""

import math
import random
from types import SimpleNamespace

from benchgrid.core.cell import Cell
from benchgrid.core.traffic import spread
from benchgrid.serving.live import window_of

CELL = Cell("mine", "net", "eval", "cpu", "eager", "fp32", "base", "current", 1)


def served_in_events(arrivals_s, deployment, seconds_for):
    """Looks at the queue whenever a request comes, a wait ends or a replica gets free."""
    busy_until, batches, first, now = [0.0] * deployment.replicas, [], 0, 0.0
    while first < len(arrivals_s):
        waiting = [at for at in arrivals_s[first : first + deployment.max_batch] if at <= now]
        free = [replica for replica, until in enumerate(busy_until) if until <= now]
        due_at = arrivals_s[first] + deployment.wait_ms / 1000
        if free and waiting and (len(waiting) == deployment.max_batch or now >= due_at):
            busy_until[free[0]] = now + seconds_for(first, len(waiting))
            batches.append([first, len(waiting), free[0], busy_until[free[0]]])
            first += len(waiting)
        else:
            now = min(
                at
                for at in (*busy_until, due_at, *arrivals_s[first : first + deployment.max_batch])
                if at > now
            )
    return batches


class SimulatedServer:
    """`seconds_for` is given the lengths of a batch's requests."""

    def __init__(self, deployment, seconds_for, lengths=(1,), seed=0, cell=CELL):
        self.deployment, self.seconds_for, self.lengths = deployment, seconds_for, sorted(lengths)
        self.slot, self.start_s = SimpleNamespace(spec=SimpleNamespace(cell=cell)), 0.0
        self.chance, self.sent, self.disturbed = random.Random(seed), 0, iter(())

    def memory_mb(self):
        return 1.0

    def send(self, requests, rate, chance, deployment):
        lengths = chance.sample(spread(self.lengths, requests, chance.random()), requests)
        gaps = [0.0 if rate == math.inf else self.chance.expovariate(rate) if rate else 1e3 for _ in lengths]
        arrivals_s = [now := gaps[0], *(now := now + gap for gap in gaps[1:])]
        batches = served_in_events(
            arrivals_s, deployment, lambda first, size: self.seconds_for(lengths[first : first + size])
        )
        self.sent += requests
        sent = {"arrivals_s": arrivals_s, "batches": batches, "generator_cpu_s": 0}
        return window_of(lengths, None, sent, deployment, next(self.disturbed, False))
