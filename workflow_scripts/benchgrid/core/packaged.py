"""Where the workflow's own files are: beside the package in a checkout, inside it in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
INSTALLED = (PACKAGE / "bundled").is_dir()
WORKFLOW = PACKAGE / "bundled" if INSTALLED else PACKAGE.parent.parent


def built_in_suites() -> list[str]:
    return sorted(path.stem for path in (WORKFLOW / "suites").glob("*.yaml"))
