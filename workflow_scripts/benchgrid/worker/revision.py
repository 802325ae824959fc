"""Makes a process import its repository's code from a git revision, and proves that it did."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchgrid.core.packaged import PACKAGE
from benchgrid.core.record_parts import Proof
from benchgrid.core.revision import Revision
from benchgrid.worker.reads import loaded_code


class RevisionFinder:
    """An editable install may find the working tree by a hook of its own, and not through `sys.path`."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        if name.partition(".")[0] == PACKAGE.name:  # we may lie in that repository too
            return None
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        found = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if not (found and found.has_location and found.origin and self.revision.holds(found.origin)):
            return found
        theirs = self.revision.counterpart(found.origin)
        if not theirs.exists() or theirs.is_symlink():
            raise ModuleNotFoundError(f"No module named {name!r} at {self.revision.commit[:12]}", name=name)
        return importlib.util.spec_from_file_location(name, theirs)


def enter_revision(revision: Revision, directory: str | None) -> None:
    sys.path[:] = [str(revision.counterpart(each or os.curdir)) for each in sys.path]
    sys.meta_path.insert(0, RevisionFinder(revision))
    # Or the two sides would build an extension of one name into one folder.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(Path(revision.folder).with_name(".torch_extensions"))
    os.chdir(directory or os.curdir)  # for the files that the model reads by a relative path


def revision_proof(revision: Revision) -> Proof:
    inside = (
        path for path in map(os.path.realpath, loaded_code()) if path.startswith(f"{revision.repository}/")
    )
    stray = next(
        (path for path in inside if revision.holds(path) and not Path(path).is_relative_to(PACKAGE)), None
    )
    if stray:
        return Proof(False, f"it ran the working tree's {os.path.relpath(stray, revision.repository)}")
    if revision.borrowed:
        return Proof(
            None, f"what the revision did in place of {', '.join(revision.borrowed)}, which it lacks"
        )
    return Proof(True, f"none of its code came from the working tree, but from {revision.commit[:12]}")
