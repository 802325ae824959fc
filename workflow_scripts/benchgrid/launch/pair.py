"""Times two cells in turns on the same cores and device, until the interval decides or the budget ends."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchgrid.core import stats
from benchgrid.core.dependencies import Dependencies
from benchgrid.core.pair import LOOKS, MOST_SESSIONS, Costs, Pair, Session, threshold_of
from benchgrid.core.record import Record, times_count
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.launch.cell import failure_to_start, measure_with_retries, publish
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.control import Control
from benchgrid.launch.environment import has_cpu_threads
from benchgrid.launch.hardware import NoDeviceError, claim
from benchgrid.launch.intervals import (
    load_t_quantile,
    process_ratio,
    round_ratio,
    set_ratios,
    step_ratio,
    without_outliers,
)
from benchgrid.launch.rounds import FEWEST_ROUNDS, Turn, log_ratios, one_turn, steps_in_a_turn
from benchgrid.launch.turns import Turns

# More than the noise between processes could explain. A smaller change is confirmed by fresh processes.
BEYOND_PROCESS_NOISE, BEYOND_THREADED_NOISE = math.log(1.15), math.log(1.5)
# The share of the budget that one pair of processes may spend.
SESSION_SHARE = 1 / 4
# Threaded processes differ more from each other. Given this many rounds, a pair spends half its share.
AMPLE_ROUNDS = 100
# So many pairs of them must show a change, and more if one of them does not.
CONFIRMING_SETS, DISPUTED_SETS = 4, 6
TurnPairs = list[tuple[Turn, Turn]]


class TooLittleMemoryError(Exception):
    pass


def usable(rounds: TurnPairs) -> TurnPairs:
    """A longer step is more often interrupted, so disturbed rounds overstate a difference."""
    calm = [(a, b) for a, b in rounds if not (a.disturbed or b.disturbed)]
    enough = len(calm) >= max(len(rounds) / 10, LOOKS[0])
    # A neighbour disturbs both. Where one side suffers far more, its own threads are the cause.
    fewer, more = sorted(sum(turns[side].disturbed for turns in rounds) for side in (0, 1))
    return calm if enough and more <= 2 * fewer + 5 else rounds


def is_settled(rounds: TurnPairs, threshold: float, cells: int) -> bool:
    """Whether more rounds of these two processes would tell less than fresh processes."""
    ratios, stalls = log_ratios(usable(rounds))
    estimate = round_ratio(ratios, cells, stalls)
    return stats.half_width(estimate) < max(0.6 * threshold, abs(math.log(estimate.value)) / 10)


def take_turns(
    a: CellProcess, b: CellProcess, budget_s: float, threshold: float, cells: int, threaded: bool = False
) -> TurnPairs:
    """Who goes first alternates, which cancels a steady drift."""
    rounds: TurnPairs = []
    deadline = time.monotonic() + budget_s
    steps = steps_in_a_turn(max(a.warm_step_ms, b.warm_step_ms))
    while len(rounds) < FEWEST_ROUNDS or (time.monotonic() < deadline and len(rounds) < LOOKS[-1]):
        for order in ((a, b), (b, a)):
            times = {side: one_turn(side, steps) for side in order}
            if (of_a := times[a]) is None or (of_b := times[b]) is None:
                return []
            rounds.append((of_a, of_b))
        if len(rounds) in LOOKS and is_settled(rounds, threshold, cells):
            break
        if threaded and len(rounds) >= AMPLE_ROUNDS and time.monotonic() > deadline - budget_s / 2:
            break
    return usable(rounds)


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
        self.in_rounds = settings.alternate == "rounds" and not pair.a.device_row.is_tpu
        self.threaded = has_cpu_threads(pair.a)
        self.read_when_watched: list[Dependencies | None] = []
        """Of each side, once a step has touched a file. Later processes are not watched."""

    def processes(self) -> tuple[list[CellProcess], list[CellProcess]]:
        """As A and B, and in the order in which they start, which alternates."""
        specs = (self.pair.a, self.pair.b)
        if self.launched >= self.settings.replicates:  # no row reads these processes' speed-ups
            specs = (replace(self.pair.a, control=None), replace(self.pair.b, control=None))
        slots = (Slot(self.root, spec, self.launched + 1) for spec in specs)
        sides = [
            CellProcess(slot, self.settings, self.turns, self.unit, watched=not self.read_when_watched)
            for slot in slots
        ]
        return sides, sides[:: -1 if self.launched % 2 else 1]

    def prepare(self, first: CellProcess, second: CellProcess, stack: ExitStack) -> list[CellProcess]:
        """Those that are ready. They compile one after the other, so that neither's compile time suffers."""
        stack.enter_context(first.alive())
        if at_once := first.fits_beside(second.slot.spec):
            stack.enter_context(second.alive(check_gpu=False))
            first.build_beside(second)
        ready: list[CellProcess] = []
        for side in (first, second):
            if side is second and not at_once:
                if ready and not first.leaves_room_for_another():
                    raise TooLittleMemoryError
                stack.enter_context(second.alive(check_gpu=not ready))
            if side.prepare():
                side.worker.freeze()
                ready.append(side)
            elif (ready or at_once) and side.worker.result().status == "oom":
                raise TooLittleMemoryError
        return ready

    def both_alive(self) -> tuple[list[Record], TurnPairs]:
        (a, b), in_order = self.processes()
        rounds: TurnPairs = []
        budget_s = self.budget_s
        with ExitStack() as stack:
            ready = self.prepare(in_order[0], in_order[1], stack)
            if len(ready) == 2:
                with a.timed_stretch(b):
                    start, share_s = time.monotonic(), SESSION_SHARE * self.settings.compare_budget
                    seconds = min(share_s, self.budget_s)
                    rounds = take_turns(a, b, seconds, self.threshold, self.cells, self.threaded)
                    self.budget_s -= time.monotonic() - start
            records = []
            for index, side in enumerate((a, b)):
                side.samples_ms = [ms for turns in rounds for ms in turns[index].samples_ms]
                side.paired = bool(rounds)
                with Control(side) as control:
                    if side in ready:
                        control.time_the_cell()
                    records.append(control.add_to(side.finish()))
        if self.read_when_watched:
            for record, read in zip(records, self.read_when_watched, strict=True):
                record.dependencies = read
        elif (a.met_the_watcher or b.met_the_watcher) and all(map(times_count, records)):
            self.read_when_watched, self.budget_s = [record.dependencies for record in records], budget_s
            return self.both_alive()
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
            ratios, stalls = log_ratios(rounds)
            self.sessions.append(Session(ratios, costs(records[0]), costs(records[1]), stalls))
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
        if done >= MOST_SESSIONS:
            return False
        verdict = stats.decide(estimate, self.threshold)
        if not self.in_rounds:
            return done < 3 or (verdict == "inconclusive" and self.budget_s > 0)
        least_change = abs(math.log(estimate.value)) - stats.half_width(estimate)
        # Each side starts first equally often, so that what the first gains or loses cancels.
        may_be_luck = least_change < (BEYOND_THREADED_NOISE if self.threaded else BEYOND_PROCESS_NOISE)
        if done % 2 and may_be_luck:
            return True
        if self.threaded and may_be_luck and verdict in ("regressed", "improved"):
            sets = set_ratios(self.sessions, self.cells)
            if done < (CONFIRMING_SETS if without_outliers(sets) == sets else DISPUTED_SETS):
                return True
        # Fresh processes help only while the budget buys them enough rounds.
        affordable = (
            len(self.sessions[-1].rounds) >= LOOKS[0] and self.budget_s > self.settings.compare_budget / 10
        )
        if verdict == "inconclusive":
            return affordable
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
    return Costs(metrics["step_ms_mean"], metrics.get("compile_s"), metrics.get("peak_mem_mb"))


def compare_pair(root: Path, pair: Pair, settings: Settings) -> list[Record]:
    """Leaves both cells' records and the pair's. Returns the last record of each side."""
    pair.path(root, settings).unlink(missing_ok=True)
    try:
        with claim(
            pair.a.cell.device, pair.a.device_row, 1, max(pair.a.most_devices, pair.b.most_devices)
        ) as unit:
            comparison = Comparison(root, pair, settings, unit)
            records = comparison.session()
            while comparison.wants_more(records):
                records = comparison.session()
    except (NoDeviceError, FileNotFoundError) as error:
        slots = (Slot(root, spec, 1) for spec in (pair.a, pair.b))
        return [publish(slot, failure_to_start(slot, error), settings) for slot in slots]
    pair.write(root, settings, comparison.sessions)
    return records
