"""What `benchgrid.measure` returns."""

import html
import io
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import unguard
from benchgrid.pipeline.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd


class Answer:
    """It prints as a sweep's summary does, and is true if it `passed`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """An ordinary run, with report.html."""
        self._lines, fails = Verdict.read(folder)
        self._rows = (folder / "results.csv").read_bytes()  # a later call may write to the same folder
        self.passed = not fails
        """Whether every cell ran and gave the right answers, and nothing regressed that the call gates."""

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of results.csv."""
        import pandas as pd

        return pd.read_csv(io.BytesIO(self._rows), converters=dict.fromkeys(KEY_COLUMNS[:-1], unguard))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(self._lines).strip()

    def _repr_html_(self) -> str:
        """The summary's table scrolls, and the sentences after it wrap."""
        table, _, rest = html.escape(repr(self)).partition("\n\n")
        return f'<pre style="white-space: pre">{table}</pre><pre style="white-space: pre-wrap">{rest}</pre>'
