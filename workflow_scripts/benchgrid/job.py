"""What a rule runs: `python job.py KIND STAMP`. The task lies beside the stamp."""

import json
import signal
import statistics
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchgrid.core.errors import UsageError, describe
from benchgrid.core.record import FINISHED
from benchgrid.core.run import Run, Slot
from benchgrid.core.spec import Spec
from benchgrid.launch.guardian import AbandonedError
from benchgrid.report.progress import REFERENCE, announce, post

FEED = "finished"


def measure(task: dict[str, Any], feed: Path) -> bool:
    from benchgrid.launch.cell import measure_cell

    record = measure_cell(
        Slot(Path(task["root"]), Spec.from_json(task["spec"]), task["replicate"]), task["settings"]
    )
    samples, compile_s = record.get("samples_ms"), record.get("metrics", {}).get("compile_s")
    detail = f"{statistics.median(samples):.4g} ms" if samples else ""
    announce(feed, task["label"], record, detail + (f", compiled in {compile_s:.1f} s" if compile_s else ""))
    return record["status"] in FINISHED


def conclude(stage: str, run: Run) -> None:
    from benchgrid import conclude
    from benchgrid.analysis.results import collect
    from benchgrid.baselines.locate import to_read

    if stage == "aggregate":
        conclude.aggregate(run, collect(run))
    elif stage == "diff":
        conclude.write_diff(run, conclude.judge_run(run, collect(run), to_read(run.plan.settings)))
    else:
        conclude.plot(run)


def main(kind: str, stamp: Path) -> bool:
    task = json.loads(stamp.with_suffix(".json").read_bytes())
    feed = stamp.parent.parent / FEED
    if kind == "cell":
        return measure(task, feed)
    if kind == "reference":
        from benchgrid.launch.reference import compute_reference

        spec = Spec.from_json(task["spec"])
        compute_reference(Path(task["root"]), spec, task["precisions"], task["settings"])
        post(feed, REFERENCE, f"{spec.cell.model} {spec.cell.mode} b{spec.cell.batch_size}")
    elif kind == "env":
        from benchgrid.launch.build_env import build_env

        build_env(task["python"], task["requirements"])
    else:
        conclude(kind, Run.open(Path(task["root"])))
    return True


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # leave through the clean-up, as for Ctrl-C
    try:
        sys.exit(0 if main(sys.argv[1], Path(sys.argv[2])) else 1)
    except (KeyboardInterrupt, AbandonedError):
        sys.exit(130)
    except (UsageError, OSError) as error:
        sys.exit(describe(error))
