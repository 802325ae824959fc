"""results.jsonl of pytorch/xla's experiment_runner.py, in and out."""

import json
import re
import statistics
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchgrid.analysis.result import Result
from benchgrid.baselines.csvfile import number
from benchgrid.core.backends import BACKENDS
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV, MODES, Cell
from benchgrid.core.errors import UsageError, choose
from benchgrid.core.files import read_text
from benchgrid.core.record import OUT_OF_MEMORY, Record
from benchgrid.core.record_parts import Accuracy, OtherTool
from benchgrid.core.text import one_line
from benchgrid.formats.imported import UNKNOWN_SIZE, Imported, is_figure

TOOL = "pytorch/xla"
# That tool's statistic is the mean of what follows these.
WARM_UP = 3
VERDICTS = {
    "PASS": "pass",
    "FAIL": "fail",
    "EAGER_FAILED": "eager_failed",
    "NONDETERMINISTIC_EAGER_RUN": "nondeterministic",
}


def unquoted(value: Any) -> Any:
    """Some tools write every number as a string."""
    return float(value) if isinstance(value, str) else value


def cell_of(row: dict[str, Any], given: dict[str, str]) -> Cell:
    model, experiment = row["model"], row["experiment"]
    settings = [experiment.get("xla_flags"), experiment.get("torch_xla2")]
    settings.append(experiment.get("enable_functionalization") and "functionalization")
    return Cell(
        str(model.get("suite_name") or given.get("suite", "torchbench")).strip(),
        str(model["model_name"]).strip(),
        choose(experiment["test"], MODES, "test"),
        str(experiment.get("accelerator") or given.get("device", "cuda")),
        str(experiment["dynamo"] or ("lazy" if experiment["xla"] else "eager")),
        given.get("precision") or str(row.get("precision", "default")),
        str(row.get("variant") or " ".join(map(str, filter(None, settings))) or BASE_VARIANT),
        str(row.get("env") or CURRENT_ENV),
        int(number(str(experiment["batch_size"] or UNKNOWN_SIZE).strip(), "batch_size")),
    )


def record_of(row: dict[str, Any]) -> Record:
    metrics = row["metrics"] or {}
    given = metrics.get("total_time") or []
    if not isinstance(given, list):
        raise ValueError("total_time is not a list")
    times, verdict = list(map(unquoted, given)), VERDICTS.get(row.get("verification_code", ""))
    is_a_check = (verdict and not times) or row.get("verification_code") == "EXCEPTION_RAISED"
    theirs = OtherTool("accuracy" if is_a_check else "time")
    record = Record("ok", imported=theirs)
    if verdict:
        record.accuracy = Accuracy(verdict, "" if verdict == "pass" else f"says {TOOL}")
    if not all(map(is_figure, times)) or not (times or verdict):
        said = str(metrics.get("error") or "the runner recorded no time").strip().splitlines()[-1]
        status = "oom" if OUT_OF_MEMORY.search(said) else "timeout" if "timed out" in said else "error"
        return Record(status, one_line(said), imported=theirs)
    if len(times) > WARM_UP:
        samples = [
            1000 * seconds / (unquoted(row.get("iterations_per_run")) or 1) for seconds in times[WARM_UP:]
        ]
        record.samples_ms, theirs.step_ms = samples, statistics.fmean(samples)
    elif times:
        record.notes = [f"no step time: {TOOL} drops the first {WARM_UP} of only {len(times)}"]
    compiles = row["experiment"]["dynamo"] or row["experiment"]["xla"]
    if compiles and len(times) > 1 and (extra := times[0] - statistics.fmean(times[1:])) > 0:
        record.metrics = {"compile_s": extra}
    return record


def read_xla(path: Path, given: dict[str, str], runs: dict[Any, Imported]) -> Iterator[str]:
    """Adds a run for each timestamp and accelerator. Yields notices."""
    numbered = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), 1)
    lines = [(n, line.rstrip(", \t")) for n, line in numbered if line.strip()[:1] not in ("", "#")]
    for line_number, line in lines:
        try:
            row = json.loads(line)
            time, hardware = float(row["timestamp"]), str(row["experiment"]["accelerator_model"])
            run = Imported(TOOL, datetime.fromtimestamp(time, UTC), hardware, "inductor")
            cell, record = cell_of(row, given), record_of(row)
            runs.setdefault((time, hardware), run).add(cell, record, path)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            if isinstance(error, json.JSONDecodeError) and line_number == lines[-1][0] and len(lines) > 1:
                yield f"{path}, line {line_number}: the last line is cut short, and is left out."
                continue
            problem = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error, 100).rstrip(".")
            fix = "Correct the line, or delete it."
            raise UsageError(f"{path}, line {line_number}: not a row of {TOOL}: {problem}. {fix}") from None


def total_times(result: Result) -> list[float]:
    """Three to drop, as that tool expects: the step with all compiling, and two warm-up steps."""
    samples = [ms / 1000 for record in result.replicates for ms in record.samples_ms]
    warm = [step.seconds for step in result.replicates[0].warm_up if not step.compiled]
    first = (result.row.compile_s or 0) + (result.row.step_ms or 0) / 1000
    return [first, *([samples[0]] * 2 + warm)[-2:], *samples]


def xla_row(result: Result, timestamp: float, hardware: str) -> dict[str, Any]:
    cell, backend = result.cell, BACKENDS[result.cell.backend]
    times = total_times(result) if result.replicates else []
    codes = {verdict: code for code, verdict in VERDICTS.items()}
    failure = {} if result.sound else {"error": result.row.reason}
    return {
        "model": {"suite_name": cell.suite, "model_name": cell.model},
        "experiment": {
            "accelerator": cell.device,
            "accelerator_model": hardware,
            "xla": "PJRT" if backend.xla else None,
            "xla_flags": result.record.origin.variables.get("XLA_FLAGS"),
            "dynamo": backend.compiler,
            "torch_xla2": None,
            "test": cell.mode,
            "batch_size": cell.batch_size or None,
        },
        **{axis: getattr(cell, axis) for axis in ("precision", "variant", "env")},
        "repeat": len(times),
        "iterations_per_run": 1,
        "metrics": {"total_time": times, "per_iter_time": times} if times else failure,
        "timestamp": timestamp,
        "verification_code": codes.get(
            (result.row.accuracy or "") if result.row.status == "ok" else "", "VERIFIER_DIDNT_RUN"
        ),
    }
