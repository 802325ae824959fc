"""Reads a baseline however an editor or a spreadsheet saved it, and writes it one way."""

import csv
import difflib
import io
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchgrid.baselines.table import ENV, Baseline, BaselineRow, folded
from benchgrid.core.cell import BASE_VARIANT, KEY_COLUMNS, MODE_ALIASES, MODES
from benchgrid.core.devices import DEVICE_ALIASES
from benchgrid.core.errors import UsageError, choose
from benchgrid.core.files import guard, read_text, unguard, write_atomically
from benchgrid.core.metrics import COUNTS, DEFAULT_GATE, GATEABLE
from benchgrid.core.precisions import PRECISION_ALIASES
from benchgrid.core.record import ACCURACIES, STATUSES
from benchgrid.core.redaction import without_secrets

KNOWN_COLUMNS = (*KEY_COLUMNS, *GATEABLE, "flaky")
REQUIRED_COLUMNS = KEY_COLUMNS[:6]
MERGE_MARKER = re.compile(r'"?(<{7}|={7}|>{7}|\|{7})(?![<=>|])')
QUOTED, OPENING_QUOTE = re.compile(r'"([^"]|"")*"(?!")'), re.compile(r'(^|[,;\t|])\s*"([^"]|"")*$')
NOTHING = {"", "-", "n/a", "na", "none", "null", "nan"}


def split(line: str, delimiter: str) -> list[str]:
    return [
        field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]


@cache
def column_name(field: str) -> str:
    spelt = re.sub(r"[\s-]+", "_", field.lstrip("# ").casefold())
    return spelt if spelt in KNOWN_COLUMNS else field


def column_names(fields: list[str]) -> list[str]:
    return list(map(column_name, fields))


def find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    # Some tools start the header with #, but a comment may name columns too.
    for index, line in sorted(enumerate(lines), key=lambda each: each[1].lstrip('" ').startswith("#")):
        for delimiter in ",;\t|":
            columns = column_names(split(line, delimiter))
            if len(set(columns) & set(KNOWN_COLUMNS)) >= 3:
                check_header(f"{path}, line {index + 1}", columns)
                return index, delimiter, columns
    wanted = ",".join([*KEY_COLUMNS, *DEFAULT_GATE])
    raise UsageError(f"{path}: no header row. Start it with {wanted}, or let update_baseline write it.")


def check_header(where: str, columns: list[str]) -> None:
    absent = [name for name in KNOWN_COLUMNS if name not in columns]
    for name in filter(None, columns):
        if columns.count(name) > 1:
            raise UsageError(f"{where}: the column '{name}' appears twice. Keep one.")
        if name not in KNOWN_COLUMNS and (
            close := difflib.get_close_matches(name.casefold(), absent, 1, 0.8)
        ):
            raise UsageError(f"{where}: unknown column '{name}'. Did you mean '{close[0]}'?")
    if lacking := [name for name in (*REQUIRED_COLUMNS, "status") if name in absent]:
        raise UsageError(f"{where}: the header lacks {', '.join(lacking)}. Add the column.")


def number(text: str, column: str) -> int | float:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError(f"{column} '{text}' is ambiguous. Write it with no thousands separator.")
    if not re.fullmatch(r"[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError(f"{column} '{text}' is not a count. Write a number such as 0.")
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else value


def parse_row(fields: dict[str, str]) -> BaselineRow:
    text = {name: unguard(fields.get(name, "")) for name in KNOWN_COLUMNS}
    if empty := [name for name in REQUIRED_COLUMNS if not text[name]]:
        raise ValueError(f"{empty[0]} is empty. Fill it in, or delete the row.")
    text["mode"] = choose(text["mode"], MODES, "mode", MODE_ALIASES)
    for name, aliases in (("device", DEVICE_ALIASES), ("precision", PRECISION_ALIASES)):
        text[name] = aliases.get(text[name].casefold(), text[name])
    text["variant"] = text["variant"] or BASE_VARIANT
    for name in ("env", "batch_size"):
        text[name] = "" if text[name].casefold() in {*NOTHING, "*", "all"} else text[name]
    text["batch_size"] = text["batch_size"] and str(number(text["batch_size"], "batch_size"))
    values: dict[str, object] = {}
    for name in GATEABLE:
        if text[name].casefold() in NOTHING:
            continue
        if name in COUNTS:
            values[name] = number(text[name], name)
        else:
            words = STATUSES if name == "status" else ACCURACIES
            values[name] = choose(text[name].replace(" ", "_"), words, name)
    flaky = "" if text["flaky"].casefold() in {*NOTHING, "no", "false", "0"} else text["flaky"]
    notes = {
        name: unguard(value) for name, value in fields.items() if name not in KNOWN_COLUMNS and name and value
    }
    return BaselineRow(tuple(text[name] for name in KEY_COLUMNS), values, flaky, notes)


def as_comment(line: str, delimiter: str) -> str:
    fields = [field for field in split(line, delimiter) if field]
    text = line.strip().rstrip(delimiter) if line.lstrip().startswith("#") else " ".join(fields)
    return text if not text or text.startswith("#") else f"# {text}"


def records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, str]]:
    """Each record with its line number. A quoted field may span lines, unless those look like rows."""
    held, first = "", 0
    for line_number, line in enumerate(lines[start:], start + 1):
        if held and line.partition('"')[0].count(delimiter) >= len(REQUIRED_COLUMNS):
            break
        held, first = (f"{held} {line}", first) if held else (line, line_number)
        if held.lstrip().startswith("#") or not OPENING_QUOTE.search(QUOTED.sub("x", held)):
            yield first, held
            held = ""
    if held:
        raise UsageError(f"{path}, line {first}: a quotation mark is never closed. Close it, or delete it.")


def is_remark(column: list[str], field: str) -> bool:
    """Whether a comment starts in this field. Free text may hold a #, and so may a spreadsheet's error."""
    if not column or column[0] == "flaky":
        return field.startswith("#")
    return column[0] in GATEABLE and bool(re.search(r"\s#|^#(?![A-Z/0]+[!?A]$)", field))


def context_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.context.jsonl")


def read_baseline(path: Path) -> Baseline:
    lines = re.split(r"\r\n|\r|\n", read_text(path))
    baseline, problems = Baseline(), []
    if markers := [str(index) for index, line in enumerate(lines, 1) if MERGE_MARKER.match(line)]:
        fix = "Keep one side of the conflict, and delete the markers."
        raise UsageError(f"{path}: merge markers on line {', line '.join(markers)}. {fix}")
    if all(line.strip()[:1] in ("", "#") for line in lines):
        return Baseline(preamble=[line for line in lines if line.strip()])
    start, delimiter, columns = find_header(path, lines)
    above = [as_comment(line, delimiter) for line in lines[:start] if not line.lstrip('"').startswith("sep=")]
    baseline.preamble = [comment for comment in above if comment]
    for line_number, line in records(path, lines, start + 1, delimiter):
        fields = split(line, delimiter)
        if not any(fields) or column_names(fields) == columns:
            continue
        if fields[0].startswith("#"):
            baseline.closing.append(as_comment(line, delimiter))
            continue
        try:
            remarks = (
                i for i, field in enumerate(fields) if "#" in field and is_remark(columns[i : i + 1], field)
            )
            remark = next(remarks, None)
            if remark is not None:
                value, _, comment = delimiter.join(fields[remark:]).partition("#")
                fields = [*fields[:remark], value.strip()]
                baseline.closing.append(f"#{comment}")
            if any(fields[len(columns) :]):
                raise ValueError(
                    f"{len(fields)} fields under {len(columns)} columns. Quote text that holds '{delimiter}'."
                )
            if cut := [name for name in columns[len(fields) :] if name in (*KEY_COLUMNS, *GATEABLE)]:
                raise ValueError(
                    f"the row ends before its {cut[0]}. Complete it, with empty fields if need be."
                )
            row = parse_row(dict(zip(columns, fields, strict=False)))
        except ValueError as problem:
            problems.append(f"{path}, line {line_number}: {problem}")
            continue
        row.line, row.comments, baseline.closing = line_number, baseline.closing, []
        first = baseline.rows.setdefault(folded(row.key), row)
        if first is not row:
            problems.append(
                f"{path}, line {line_number}: duplicate of line {first.line}. Delete one of the two."
            )
    if problems:
        raise UsageError("\n".join(problems[:20]))
    read_context(context_path(path), baseline)
    return baseline


def read_context(path: Path, baseline: Baseline) -> None:
    """It only explains, so a line that a merge has damaged is passed over."""
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        try:
            entry = without_secrets(json.loads(line))
            baseline.context[folded(entry.pop("cell"))] = entry
        except (ValueError, KeyError, AttributeError, TypeError):
            continue


def write_baseline(path: Path, baseline: Baseline) -> None:
    def order(row: BaselineRow) -> tuple[object, ...]:
        *names, variant, env, size = folded(row.key)
        return (*names, variant != BASE_VARIANT, variant, env, len(size), size)

    rows = sorted(baseline.rows.values(), key=order)
    metrics = [name for name in GATEABLE if name in DEFAULT_GATE or any(name in row.values for row in rows)]
    others = ["flaky"] if any(row.flaky for row in rows) else []
    others += sorted({name for row in rows for name in row.notes})
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    text.writelines(f"{comment}\n" for comment in baseline.preamble)
    writer.writerow([*KEY_COLUMNS, *metrics, *others])
    for row in rows:
        text.writelines(f"{comment}\n" for comment in row.comments)
        fields = {**row.notes, **row.values, "flaky": row.flaky}
        writer.writerow(map(guard, [*row.key, *(fields.get(name) for name in [*metrics, *others])]))
    text.writelines(f"{comment}\n" for comment in baseline.closing)
    write_atomically(path, text.getvalue())
    lines = (json.dumps({"cell": key[:ENV], **seen}) + "\n" for key, seen in sorted(baseline.context.items()))
    write_atomically(context_path(path), "".join(lines))
