"""A git revision of the suite's repository, as a side of a comparison."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

# An env is named so, as in git:main.
PREFIX = "git:"


def is_revision(env: str) -> bool:
    return env.startswith(PREFIX)


class Revision(NamedTuple):
    commit: str
    repository: str
    """The root of the user's working tree."""
    folder: str
    """Where the revision's files were written."""
    borrowed: tuple[str, ...] = ()
    """The code that it lacks, and so takes from the working tree."""

    def holds(self, path: str | Path) -> bool:
        """Whether it lies in the working tree, and is no installed package of an env that is kept there."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.repository) or real.is_relative_to(self.folder):
            return False
        within = [each for each in (real, *real.parents) if each.is_relative_to(self.repository)][:-1]
        return not any(is_an_env(each) for each in within)

    def counterpart(self, path: str | Path) -> Path:
        """In the revision, of a path of the working tree. Any other path stays as it is."""
        if not self.holds(path):
            return Path(path)
        return Path(self.folder, Path(os.path.realpath(path)).relative_to(self.repository))


def is_an_env(folder: Path) -> bool:
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return folder.name in ("site-packages", "dist-packages") or any(map(Path.exists, marks))
