"""A runtime's step in a cell, against a bare script's on the same artifact. See docs/validation.md.

    ./run python benchmarks/runtimes.py results/mine

The run needs dump=artifact, and an entry with one batch. The bare script calls each cell's load.py in a
loop. The two processes take turns, and the idle one is stopped.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from benchgrid.core.run import Run, Slot
from benchgrid.core.stats import Estimate
from benchgrid.launch.environment import inherited_variables
from benchgrid.launch.turns import Turns
from benchgrid.timing import intervals
from benchgrid.timing.participant import Allowance
from benchgrid.timing.process_set import Entrant, TimedProcess

STEPS, UNTIMED = 5, 2
LOOP = f"""
import sys, time
sys.path.insert(0, sys.argv[1])
import load
model = load.Model()
requests = [model.example()]
for _ in sys.stdin:
    samples = []
    for _ in range({UNTIMED + STEPS}):
        start = time.perf_counter()
        model(requests)
        samples.append(1000 * (time.perf_counter() - start))
    print(samples, flush=True)
"""


def turn_of(bare: subprocess.Popen[str]) -> float:
    assert bare.stdin and bare.stdout
    bare.send_signal(signal.SIGCONT)
    print(file=bare.stdin, flush=True)
    samples = json.loads(bare.stdout.readline())
    bare.send_signal(signal.SIGSTOP)
    return float(statistics.median(samples[UNTIMED:]))


def in_turns(run: Run, slot: Slot, rounds: int) -> tuple[float, Estimate]:
    """The bare script's milliseconds, and the cell's over them."""
    entry = Entrant("", slot, slot.outcome(), Allowance(STEPS, math.inf), is_new=False)
    cell, pairs = TimedProcess(entry, run.plan.settings, Turns(), None, 1), []
    with cell.alive():
        assert cell.worker.next_event(), f"see {slot.control_log}"
        with subprocess.Popen(
            [sys.executable, "-c", LOOP, str(slot.dumps)],
            env=inherited_variables() | cell.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cell.cores),
        ) as bare:
            try:
                turn_of(bare)
                with cell.worker.turns.alone():
                    for _ in range(rounds):
                        cell.worker.thaw()
                        answer = cell.time(steps=STEPS, untimed=UNTIMED)
                        cell.worker.freeze()
                        assert answer
                        pairs.append((statistics.median(answer["samples_ms"]), turn_of(bare)))
            finally:
                bare.kill()
    ratios = [math.log(ours / theirs) for ours, theirs in pairs]
    error, freedom = intervals.trimmed_error(ratios)
    estimate = intervals.around(intervals.trimmed_mean(ratios), intervals.t_critical(0.95, freedom) * error)
    return statistics.median(theirs for _, theirs in pairs), estimate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    run = Run.open(options.run)
    print("| cell | bare step | the cell's over it | 95% interval |\n|---|---|---|---|")
    for spec in (each.spec for each in run.plan.cells if each.spec and each.spec.backend.runtime):
        ms, (ratio, low, high) = in_turns(run, run.slots(spec)[0], options.rounds)
        print(f"| {spec.cell.label} | {ms:.2f} ms | {ratio:.3f} | {low:.3f} to {high:.3f} |", flush=True)
