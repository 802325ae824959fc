"""The plots as `snakemake --report` shows them."""

import shutil
import sys
from pathlib import Path
from typing import Any

from benchgrid.core.errors import UsageError
from benchgrid.report.captions import CAPTIONS

SHOWN = Path(".snakemake/benchgrid/shown")
SHOWN_PLOT, SHOWN_LOG = (f"{SHOWN}/{{plot}}.{suffix}" for suffix in ("png", "log"))


def wants_snakemakes_report() -> bool:
    return any(word.partition("=")[0] == "--report" for word in sys.argv)


def plots_to_show(root: Path) -> list[str]:
    """Copies, because Snakemake would read braces in the run's path as wildcards."""
    plots = [path for name in CAPTIONS if (path := root / "plots" / f"{name}.png").exists()]
    if not plots:
        raise UsageError(f"{root} has no plots yet. Run the same command without --report first.")
    SHOWN.mkdir(parents=True, exist_ok=True)
    return [str(shutil.copy(path, SHOWN)) for path in plots]


def caption_of(wildcards: Any) -> str:
    return CAPTIONS[wildcards.plot]
