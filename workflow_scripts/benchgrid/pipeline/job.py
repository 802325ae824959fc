"""What a rule runs: `python job.py KIND STAMP`. The task lies beside the stamp."""

import json
import signal
import statistics
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from benchgrid.core.collecting import collect_rarely
from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.record import FINISHED, times_count
from benchgrid.core.run import Run, Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.launch.parent import ParentGoneError
from benchgrid.report.progress import ASIDE, FEED, announce, post


def measure(task: dict[str, Any], feed: Path) -> bool:
    from benchgrid.launch.cell import measure_cell

    statuses = []
    for spec, replicate, label in zip(task["specs"], task["replicates"], task["labels"], strict=True):
        record = measure_cell(
            Slot(Path(task["root"]), Spec.from_json(spec), replicate), Settings.from_json(task["settings"])
        )
        samples, compile_s = record.samples_ms, record.metrics.get("compile_s")
        detail = f"{statistics.median(samples):.4g} ms" if samples else ""
        announce(feed, label, record, detail + (f", compiled in {compile_s:.1f} s" if compile_s else ""))
        statuses.append(record.status)
    return set(statuses) <= set(FINISHED)


def compare(task: dict[str, Any], feed: Path) -> bool:
    from benchgrid.core.pair import Pair
    from benchgrid.launch.intervals import step_ratio
    from benchgrid.launch.pair import compare_pair

    root, pair, settings = (
        Path(task["root"]),
        Pair(*map(Spec.from_json, task["specs"])),
        Settings.from_json(task["settings"]),
    )
    records = compare_pair(root, pair, settings)
    ratio = step_ratio(pair.read(root, settings) or [], settings.pairs)
    detail = (
        f"{settings.compare.b} takes {ratio.value:.3f} times as long" if ratio and settings.compare else ""
    )
    announce(feed, task["label"], min(records, key=times_count), detail)
    return all(record.finished for record in records)


def recheck(task: dict[str, Any], feed: Path) -> None:
    from benchgrid.analysis.stored import needs_recheck
    from benchgrid.launch.cell import measure_cell

    run, spec = Run.open(Path(task["root"])), Spec.from_json(task["specs"][0])
    if needs_recheck(run, spec, task["before"]):
        post(feed, ASIDE, f"measuring {task['label']} again: it looks worse than in the stored run")
        for slot in run.recheck_slots(spec):
            measure_cell(slot, Settings.from_json(task["settings"]))


def run_stage(stage: str, run: Run, folder: Path) -> None:
    from benchgrid.analysis.results import collect
    from benchgrid.baselines.locate import to_read
    from benchgrid.pipeline import stages

    if stage == "aggregate":
        stages.aggregate(run, collect(run))
    elif stage == "diff":
        diff = stages.judge_run(run, collect(run), to_read(run.plan.settings))
        stages.write_findings(run, diff)
        stages.verdict_of(run, diff).save(folder)
    else:
        stages.plot(run)


def main(kind: str, stamp: Path) -> bool:
    task = json.loads(stamp.with_suffix(".json").read_bytes())
    feed = stamp.parent.parent / FEED
    if kind in ("cell", "pair"):
        return (measure if kind == "cell" else compare)(task, feed) or task["in_module"]
    if kind == "recheck":
        recheck(task, feed)
    elif kind == "reference":
        from benchgrid.launch.reference import compute_reference

        spec = Spec.from_json(task["spec"])
        compute_reference(Path(task["root"]), spec, task["precisions"], Settings.from_json(task["settings"]))
        post(feed, ASIDE, task["label"])
    elif kind == "env":
        from benchgrid.launch.build_env import build_env

        build_env(task["python"], task["requirements"])
    elif kind == "verdict":
        from benchgrid.pipeline.stages import Verdict

        lines, fails = Verdict.saved_in(stamp.parent)
        print(*lines, sep="\n")
        return not fails
    else:
        run_stage(kind, Run.open(Path(task["root"])), stamp.parent)
    return True


if __name__ == "__main__":
    collect_rarely()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # leave through the clean-up, as for Ctrl-C
    try:
        sys.exit(0 if main(sys.argv[1], Path(sys.argv[2])) else 1)
    except (KeyboardInterrupt, ParentGoneError):
        sys.exit(130)
    except USERS_ERRORS as error:
        sys.exit(describe(error))
