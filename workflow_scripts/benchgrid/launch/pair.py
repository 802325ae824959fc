"""Times two cells in turns on the same cores and device, until the interval decides or the budget ends."""

import math
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from benchgrid.core import stats
from benchgrid.core.devices import query_gpus
from benchgrid.core.pair import LOOKS, MOST_SESSIONS, Costs, Pair, Session, threshold_of
from benchgrid.core.record import Record, times_count
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.launch.cell import CellProcess, failure_to_start, measure_with_retries, publish
from benchgrid.launch.conditions import LoadMonitor
from benchgrid.launch.hardware import NoDeviceError, claim
from benchgrid.launch.intervals import load_t_quantile, process_ratio, round_ratio, step_ratio
from benchgrid.launch.turns import Turns

# A turn of four steps is no noisier than a longer one, so short turns buy more rounds.
STEPS_IN_A_TURN, SHORTEST_TURN_MS, LONGEST_TURN_MS = 4, 2, 30
FEWEST_ROUNDS = 4
# The share of a turn that its main thread may spend waiting for a core.
MOST_WAITING = 0.1
# More than the noise between processes could explain. A smaller change is confirmed by fresh processes.
BEYOND_PROCESS_NOISE = math.log(1.15)


class TooLittleMemoryError(Exception):
    pass


def room_for_another(process: CellProcess) -> bool:
    for used, free in query_gpus("memory.used,memory.free", process.gpu) if process.gpu else []:
        if used.isdigit() and free.isdigit() and int(free) < 1.2 * int(used):
            return False
    return psutil.virtual_memory().available / 2**20 > 1.2 * process.worker.memory_mb()


class Turn(NamedTuple):
    log_ms: float
    disturbed: bool


def one_turn(process: CellProcess, steps: int) -> Turn | None:
    """The idle side is stopped, or its thread pool would spin on the cores."""
    waited_ms = process.worker.waited_ms()
    process.worker.thaw()
    samples = process.time(steps=steps, budget_s=process.settings.timeout)
    process.worker.freeze()
    if not samples:
        return None
    disturbed = process.worker.waited_ms() - waited_ms > MOST_WAITING * sum(samples)
    # The first step after a pause wakes the threads and refills the caches, and is by far the noisiest.
    return Turn(math.log(statistics.median_low(samples[1:] or samples)), disturbed)


def usable_ratios(rounds: list[tuple[Turn, Turn]]) -> list[float]:
    """A longer step is more often interrupted, so disturbed rounds overstate a difference."""
    calm = [(a, b) for a, b in rounds if not (a.disturbed or b.disturbed)]
    enough = len(calm) >= max(len(rounds) / 10, LOOKS[0])
    # A neighbour disturbs both. Where one side suffers far more, its own threads are the cause.
    fewer, more = sorted(sum(turns[side].disturbed for turns in rounds) for side in (0, 1))
    return [b.log_ms - a.log_ms for a, b in (calm if enough and more <= 2 * fewer + 5 else rounds)]


def is_settled(estimate: stats.Estimate, threshold: float) -> bool:
    """Whether more rounds of these two processes would tell no more."""
    width, size = stats.half_width(estimate), abs(math.log(estimate.value))
    if stats.decide(estimate, threshold) == "inconclusive":
        return width < threshold / 3
    return width < max(0.75 * threshold, size / 20)


def steps_in_a_turn(slower_ms: float) -> int:
    """One count for both sides: a side with fewer steps would be judged more by its cold one."""
    return max(
        min(STEPS_IN_A_TURN, math.ceil(LONGEST_TURN_MS / slower_ms)), math.ceil(SHORTEST_TURN_MS / slower_ms)
    )


def take_turns(a: CellProcess, b: CellProcess, budget_s: float, threshold: float, cells: int) -> list[float]:
    """Each round's log ratio. Who goes first alternates, which cancels a steady drift."""
    rounds: list[tuple[Turn, Turn]] = []
    deadline = time.monotonic() + budget_s
    steps = steps_in_a_turn(max(a.warm_step_ms, b.warm_step_ms))
    while len(rounds) < FEWEST_ROUNDS or (time.monotonic() < deadline and len(rounds) < LOOKS[-1]):
        for order in ((a, b), (b, a)):
            times = {side: one_turn(side, steps) for side in order}
            if (of_a := times[a]) is None or (of_b := times[b]) is None:
                return []
            rounds.append((of_a, of_b))
        if len(rounds) in LOOKS and is_settled(round_ratio(usable_ratios(rounds), cells), threshold):
            break
    return usable_ratios(rounds)


class Comparison:
    def __init__(self, root: Path, pair: Pair, settings: Settings, unit: str | None) -> None:
        self.root, self.pair, self.settings, self.unit = root, pair, settings, unit
        self.cells, self.threshold = settings.pairs, threshold_of("step_ms", settings)
        self.sessions: list[Session] = []
        self.launched = 0
        self.turns = Turns()
        load_t_quantile()  # now, or the import would fall between two rounds and count as load
        self.budget_s = settings.compare_budget
        # A TPU chip serves one process at a time.
        self.in_rounds = settings.alternate == "rounds" and not pair.a.device_row.xla_only

    def processes(self) -> tuple[list[CellProcess], list[CellProcess]]:
        """As A and B, and in the order in which they start, which alternates."""
        slots = (Slot(self.root, spec, self.launched + 1) for spec in (self.pair.a, self.pair.b))
        sides = [CellProcess(slot, self.settings, self.turns, self.unit) for slot in slots]
        return sides, sides[:: -1 if self.launched % 2 else 1]

    def both_alive(self) -> tuple[list[Record], list[float]]:
        sides, in_order = self.processes()
        ready: list[CellProcess] = []
        rounds: list[float] = []
        with ExitStack() as stack:
            # One after the other, so that neither's compile time suffers.
            for side in in_order:
                if ready and not room_for_another(ready[0]):
                    raise TooLittleMemoryError
                stack.enter_context(side.alive(check_gpu=not ready))
                if side.prepare():
                    side.worker.freeze()
                    ready.append(side)
                elif ready and side.worker.result().status == "oom":
                    raise TooLittleMemoryError
            if len(ready) == 2:
                with sides[0].steady_host():
                    monitor = LoadMonitor(
                        sides[0].cores, lambda: sum(s.worker.cpu_seconds() or 0 for s in sides), sides[0].gpu
                    )
                    start = time.monotonic()
                    # Half of what is left, so that fresh processes can confirm a change.
                    rounds = take_turns(sides[0], sides[1], self.budget_s / 2, self.threshold, self.cells)
                    self.budget_s -= time.monotonic() - start
                    conditions = monitor.read()
                for side in sides:
                    side.conditions |= conditions
                    side.paired = True
            records = []
            for side in sides:
                side.worker.thaw()
                if ready == [side]:
                    side.time_alone()
                records.append(side.finish())
        return records, rounds

    def one_after_the_other(self) -> list[Record]:
        sides, in_order = self.processes()
        records = {
            side: measure_with_retries(side.slot, self.settings, self.turns, self.unit) for side in in_order
        }
        self.budget_s -= sum(sum(record.samples_ms) for record in records.values()) / 1000
        return [records[side] for side in sides]

    def session(self) -> list[Record]:
        if self.in_rounds:
            try:
                records, rounds = self.both_alive()
            except TooLittleMemoryError:
                self.in_rounds = False
        if not self.in_rounds:
            records, rounds = self.one_after_the_other(), []
        self.launched += 1
        replicate = self.launched
        if all(map(times_count, records)):
            self.sessions.append(Session(rounds, costs(records[0]), costs(records[1])))
        else:
            # What went wrong must show in the cells' rows, which read only the planned replicates.
            replicate = min(replicate, self.settings.replicates)
        specs = (self.pair.a, self.pair.b)
        return [
            publish(Slot(self.root, s, replicate), r, self.settings)
            for s, r in zip(specs, records, strict=True)
        ]

    def wants_more(self, last: list[Record]) -> bool:
        done, estimate = self.launched, step_ratio(self.sessions, self.cells)
        if done < self.settings.replicates:
            return True
        if estimate is None or not all(map(times_count, last)):
            return False
        if done >= (MOST_SESSIONS // 2 if self.in_rounds else MOST_SESSIONS):
            return False
        verdict = stats.decide(estimate, self.threshold)
        if not self.in_rounds:
            return done < 3 or (verdict == "inconclusive" and self.budget_s > 0)
        if verdict == "inconclusive":
            # Fresh processes help only while the budget buys them enough rounds.
            return (
                len(self.sessions[-1].rounds) >= LOOKS[0] and self.budget_s > self.settings.compare_budget / 5
            )
        least_change = abs(math.log(estimate.value)) - stats.half_width(estimate)
        if verdict != "same" and done == 1 and least_change < BEYOND_PROCESS_NOISE:
            return True
        gates = self.settings.compare is not None and self.settings.compare.gates
        return done < 3 and gates and any(map(self.looks_worse, ("compile_s", "peak_mem_mb")))

    def looks_worse(self, metric: str) -> bool:
        """By so much that more processes are worth their time."""
        estimate = process_ratio(self.sessions, metric, self.cells)
        threshold = threshold_of(metric, self.settings)
        if estimate is None or stats.decide(estimate, threshold) != "inconclusive":
            return False
        return estimate.value > 1 + 4 * threshold


def costs(record: Record) -> Costs:
    metrics = record.metrics
    return Costs(statistics.median(record.samples_ms), metrics.get("compile_s"), metrics.get("peak_mem_mb"))


def compare_pair(root: Path, pair: Pair, settings: Settings) -> list[Record]:
    """Leaves both cells' records and the pair's. Returns the last record of each side."""
    pair.path(root, settings).unlink(missing_ok=True)
    try:
        with claim(pair.a.cell.device, pair.a.device_row) as unit:
            comparison = Comparison(root, pair, settings, unit)
            records = comparison.session()
            while comparison.wants_more(records):
                records = comparison.session()
    except (NoDeviceError, FileNotFoundError) as error:
        slots = (Slot(root, spec, 1) for spec in (pair.a, pair.b))
        return [publish(slot, failure_to_start(slot, error), settings) for slot in slots]
    pair.write(root, settings, comparison.sessions)
    return records
