"""Tells the tables, pages and plots that benchgrid wrote from a user's files of the same names.

They are known by how they begin, which holds for those of earlier versions, and for one that was cut short.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.checksums import CHECKSUMS, listed_in, not_ours
from benchgrid.report.captions import CAPTIONS

CREATOR = "benchgrid"
PLOT_FILES = [f"plots/{name}.{kind}" for name in CAPTIONS for kind in ("png", "svg")]
HEAD_BYTES = 4096
KEYS = ",".join(KEY_COLUMNS)
SERIES = "time,label,commit,suite,mode,device,precision,backend,variant,env,source,hardware"
# How each begins, and a pattern that the rest of its first bytes must hold.
BEGINNINGS = {
    "plan.json": ('{"format": ', r'^{"format": \d+, "settings": {"(suite|measure)": '),
    "plan.csv": (f"{KEYS},status,reason\n", ""),
    "results.csv": (f"{KEYS},status,reason,accuracy,", ""),
    "summary.csv": ("suite,mode,device,precision,backend,variant,env,cells,", ""),
    "losses.csv": (f"{KEYS},step,loss,", ""),
    "deploy.csv": (f"{KEYS},samples_per_s,", ""),
    "serving.csv": (f"{KEYS},threads,replicas,max_batch,wait_ms,requests_per_s,", ""),
    "latency_by_length.csv": (f"{KEYS},threads,replicas,max_batch,wait_ms,shortest,", ""),
    "diff.csv": (f"{KEYS},metric,baseline,current,", ""),
    "compare.csv": ("suite,model,mode,device,", ",metric,ratio,ratio_low,"),
    "diff.md": ("### benchgrid: ", ""),
    "junit.xml": ("<?xml version='1.0' encoding='utf-8'?>\n<testsuites>\n  <testsuite name=\"benchgrid ", ""),
    "verdict.json": ('{\n "lines": [', ""),
    "report.html": ('<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">', "benchgrid</title>"),
    "trends.csv": (f"{SERIES},reference,", ""),
    "model_trends.csv": (f"{SERIES},model,", ""),
}
# It is short, and what says that it is ours is near its end.
PASSED, ENDING = "passed.txt", r"^In .*: report\.html, results\.csv, summary\.csv, "


def head_of(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(HEAD_BYTES)


def is_our_plot(path: Path) -> bool:
    """Earlier versions did not sign theirs, but wrote an SVG file with no date, as matplotlib never does."""
    if re.search(rb"(Software\0|<dc:title>)%b" % CREATOR.encode(), head := head_of(path)):
        return True
    twin = path.with_suffix(".svg")
    drawn = head_of(twin) if twin.is_file() else b""
    return b"Matplotlib" in head and b"Matplotlib" in drawn and b"<dc:date>" not in drawn


def is_signed(path: Path) -> bool:
    # A spreadsheet adds these when it saves a table.
    head = head_of(path).decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
    beginning, pattern = BEGINNINGS[path.name]
    return head.startswith(beginning) and bool(re.search(pattern, head))


def is_in_a_run(folder: Path) -> bool:
    """Either of the two will do, since the other may be damaged."""
    return any((folder / name).is_file() and is_signed(folder / name) for name in ("plan.json", "plan.csv"))


def is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix in (".png", ".svg"):
        is_whole = path.read_bytes()[-16:].rstrip().endswith((b"</svg>", b"IEND\xaeB`\x82"))
        return is_our_plot(path) or (not is_whole and path.name in listed_in(path.parent))
    if path.name == PASSED:
        text = path.read_text(errors="replace")
        is_cut_short = not text.endswith("\n") and (path.parent / "verdict.json").exists()
        return bool(re.search(ENDING, text, re.MULTILINE)) or is_cut_short
    # A plan is written anew by every call, and nobody else's has that name beside our table of it.
    if is_signed(path) or (path.name == "plan.json" and is_in_a_run(path.parent)):
        return True
    head, beginning = head_of(path).decode(errors="replace"), BEGINNINGS[path.name][0]
    was_cut_short = beginning.startswith(head) or (head.startswith(beginning) and not head.endswith("\n"))
    was_cut_short = was_cut_short and len(head) < HEAD_BYTES / 8
    return was_cut_short and is_in_a_run(path.parent)


def is_the_users(path: Path) -> bool:
    return os.path.lexists(path) and not is_ours(path)


def refuse_the_users(folder: Path, names: Iterable[str], fix: str) -> None:
    """Before any of these is written. `fix` says how to choose another folder."""
    for path in (folder / name for name in names):
        in_the_way = next(
            (each for each in path.parents if os.path.lexists(each) and not each.is_dir()), None
        )
        if in_the_way or is_the_users(path):
            raise not_ours(in_the_way or path, f"Move it away, or {fix}")


def remove_if_ours(path: Path) -> None:
    if is_ours(path):
        path.unlink()


def holds_files_of_the_users(plots: Path) -> bool:
    names = os.listdir(plots) if plots.is_dir() else []
    return plots.is_symlink() or any(
        f"plots/{name}" not in PLOT_FILES or is_the_users(plots / name)
        for name in names
        if name not in (".drawn", ".snakemake_timestamp", CHECKSUMS)
    )
