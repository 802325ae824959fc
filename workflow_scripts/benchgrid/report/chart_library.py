"""BokehJS, which draws the page's charts. It comes with Bokeh's Python package, which is never imported."""

from importlib.util import find_spec
from pathlib import Path

from benchgrid.core.errors import UsageError

# Without its widgets, tables, WebGL and MathJax. Each file begins with its licence.
BUNDLES = ("bokeh.min.js", "bokeh-api.min.js")


def library_script() -> str:
    if not ((package := find_spec("bokeh")) and package.origin):
        raise UsageError(
            "report.html needs the package bokeh. Install benchgrid again, with its dependencies."
        )
    folder = Path(package.origin).parent / "server" / "static" / "js"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in BUNDLES)
