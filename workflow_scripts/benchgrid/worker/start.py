"""The cell's process: `python start.py JOB.json`. It needs nothing of ours installed."""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path


def import_benchgrid() -> None:
    """By path, so that the packages that lie beside ours cannot shadow those of the cell's env."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("benchgrid", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["benchgrid"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["benchgrid"])


def main() -> None:
    stored = json.loads(Path(sys.argv[1]).read_bytes())
    del sys.argv[1:]  # some models parse the command line
    import_benchgrid()
    from benchgrid.core.worker_task import WorkerTask
    from benchgrid.worker.session import serve

    serve(WorkerTask.from_json(stored))


if __name__ == "__main__":
    main()
