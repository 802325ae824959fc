"""Why what an earlier process left no longer serves: it failed, or a file, package or setting has changed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchgrid.baselines.table import Baseline
from benchgrid.core.dependencies import INSTALL_FOLDERS, Dependencies, forget_what_was_seen
from benchgrid.core.record import DamagedRecordError, Record
from benchgrid.core.record_file import read_record
from benchgrid.core.run import Slot
from benchgrid.core.secrets import DIGEST
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import one_line
from benchgrid.grid.envs import Env
from benchgrid.launch.environment import cores_for
from benchgrid.launch.reads import OF_A_REFERENCE, anchors_of, read_of_reference

MOST_NAMED = 3
# A spec's fields, by the names under which users set them.
SETTINGS = {"budget_s": "budget", "own_precision": "define.precisions", "own_device": "define.devices"}
SETTINGS |= {name: name for name in ("seed", "threads", "steps", "uncertainty", "auto_env", "check_steps")}
SETTINGS |= {"backend": "define.backends", "variant": "define.variants"}
NOT_OF_THE_MODEL = ("folder", "source", "checkout", "tolerance", "factory", "step", "loss", "kernelbench")
READ_FILES = ("factory", "step", "loss", "quality", "huggingface", "pretrained", "checkout", "kernelbench")


def named(changes: Iterator[str]) -> str:
    found = list(dict.fromkeys(changes))
    more = f", and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
    return ", ".join(found[:MOST_NAMED]) + more


def is_failure(record: Record, slot: Slot) -> bool:
    """A cell whose reference failed was never judged, so it is tried again like one that failed."""
    unjudged = includes(slot.spec.measure, "accuracy") and record.accuracy and record.accuracy.retry
    return not record.finished or bool(unjudged)


def is_expected(record: Record, slot: Slot, baseline: Baseline | None, settings: Settings) -> bool:
    """Whether the baseline expects this failure, under the limits that are now in force."""
    expected = (baseline.expects(slot.spec.cell) if baseline else None) or {}
    if record.lost or record.found_the_disk_full:
        return False
    if record.finished:
        return bool(record.accuracy and expected.get("accuracy") == record.accuracy.verdict)
    limit = {"timeout": "timeout", "oom": "memory_limit_mb"}.get(record.status)
    same_limit = not limit or getattr(record.origin.limits, limit, None) == getattr(settings, limit)
    return expected.get("status") == record.status and same_limit


def changed_values(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in (key for key in {**before, **now} if before.get(key) != now.get(key)):
            yield from changed_values(f"{name}.{key}", before.get(key), now.get(key))
    elif DIGEST.search(str([before, now])):  # of a secret
        yield f"{name} has changed"
    else:
        old, new = (one_line("unset" if each is None else each, 40) for each in (before, now))
        yield f"{name} went from {old} to {new}"


def changed_settings(before: dict[str, Any], spec: Spec) -> Iterator[str]:
    now = {**vars(spec), **json.loads(json.dumps(spec.to_json()))}
    for field, name in SETTINGS.items():
        if before.get(field, now[field]) != now[field]:
            yield from changed_values(name, before[field], now[field])
    for field, words in (("variables", "the variable"), ("model", "its entry's")):
        for key in sorted({*before[field], *now[field]} - {*NOT_OF_THE_MODEL}):
            if before[field].get(key) != now[field].get(key):
                yield from changed_values(f"{words} {key}", before[field].get(key), now[field].get(key))


def may_read_any_file(spec: Spec) -> bool:
    """A library's model with random weights, on a built-in backend, reads only its packages."""
    own_code = (
        spec.backend.module or ":" in (spec.backend.compiler or "") or spec.own_precision or spec.own_device
    )
    return bool(own_code or spec.variant.rewrite) or any(map(spec.model.get, READ_FILES))


class Staleness:
    """On a cluster the cores and the system are a node's, and so not ours to know."""

    def __init__(self, envs: dict[str, Env], on_cluster: bool) -> None:
        self.envs, self.on_cluster = envs, on_cluster
        self._references: dict[str, str] = {}
        forget_what_was_seen()

    def _changed_reads(self, found: Dependencies | None, spec: Spec) -> Iterator[str]:
        env = self.envs[spec.cell.env]
        built = Path(env.python).parent.parent.glob(f"lib/*/{INSTALL_FOLDERS[0]}") if env.requirements else ()
        if found and (search_path := tuple(env.path or map(str, built))):
            yield from found.changes(anchors_of(spec), search_path)
        if found and not self.on_cluster:
            yield from found.changes_of_the_system()
        if found and not found.watched and may_read_any_file(spec):
            yield "not all that it read could be watched"

    def of_reference(self, slot: Slot) -> str:
        if (name := slot.spec.reference) not in self._references:
            found = read_of_reference(slot.root / name)
            is_damaged = not found and (slot.root / name / OF_A_REFERENCE).exists()
            self._references[name] = (
                "its reference is damaged" if is_damaged else named(self._changed_reads(found, slot.spec))
            )
        return self._references[name]

    def _changes(self, record: Record, spec: Spec) -> Iterator[str]:
        yield from self._changed_reads(record.launch.dependencies, spec)
        if (cores := record.launch.cores) and not self.on_cluster and cores != cores_for(spec):
            yield f"its cores went from {cores} to {cores_for(spec)}"

    def of_record(self, record: Record, slot: Slot) -> str:
        is_checked = includes(slot.spec.measure, "accuracy")
        return named(self._changes(record, slot.spec)) or (self.of_reference(slot) if is_checked else "")

    def of_earlier_record(self, slot: Slot) -> str:
        """For a cell with no record that serves. Empty if it never had one."""
        spec, paths = slot.spec, slot.record.parent.glob(f"*.r{slot.replicate}*.json")
        with suppress(DamagedRecordError, OSError, KeyError):
            if (path := max(paths, key=lambda path: path.stat().st_mtime, default=None)) and (
                record := read_record(path)
            ):
                if (before := record.origin).fingerprint == spec.fingerprint:
                    level = f"measure went from {before.measure} to {spec.measure}"
                    return (
                        "profile or dump asks for more" if includes(before.measure, spec.measure) else level
                    )
                settings = changed_settings(before.spec, spec) if before.spec else iter(())
                changes = named(each for some in (settings, self._changes(record, spec)) for each in some)
                return (
                    changes or "its model's source or `files`, a package, or benchgrid's method has changed"
                )
        return ""
