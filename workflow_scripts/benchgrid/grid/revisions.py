"""Writes a git revision's files to the user's cache. The checkout, index and refs are only read."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from benchgrid.core.host import cache_folder
from benchgrid.core.revision import PREFIX, Revision
from benchgrid.core.text import digest, one_line

MOST_DAYS = 14
CODE = (".py", ".pyc", ".so", ".pyd", ".dylib")
# With any of these, writing another index would leave files in the repository, or out of the revision.
PLAIN = (
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
)


class GitError(ValueError):
    pass


def git(folder: Path, *words: str, index: Path | None = None) -> str:
    # A hook, or `git bisect run`, may have set these for another repository or index.
    variables = {
        name: v
        for name, v in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    variables |= {"GIT_OPTIONAL_LOCKS": "0", **({"GIT_INDEX_FILE": str(index)} if index else {})}
    command = ["git", "-C", str(folder), *(word for each in PLAIN for word in ("-c", each)), *words]
    try:
        done = subprocess.run(command, capture_output=True, env=variables)
    except FileNotFoundError:
        raise GitError("there is no git here. Install it.") from None
    if done.returncode:
        raise GitError(f"git says: {one_line(done.stderr.decode(errors='replace'))}")
    return os.fsdecode(done.stdout)


def repository_of(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    except GitError as error:
        raise GitError(
            f"a revision needs the suite to be in a git repository, and for {folder} {error}"
        ) from None


def commit_of(repository: Path, env: str) -> str:
    name = env.removeprefix(PREFIX)
    for each in (name, f"origin/{name}"):  # CI's clones have no branch but the one that is built
        with suppress(GitError):
            return git(repository, "rev-parse", "--verify", "--end-of-options", f"{each}^{{commit}}").strip()
    raise GitError(f"{repository} has no revision '{name}'. Name a branch, tag or commit, or fetch it first.")


def commits_between(repository: Path, first: str, last: str) -> list[str]:
    """Oldest first, and without these two. A merge stands for its whole branch."""
    span = f"{commit_of(repository, first)}..{commit_of(repository, last)}"
    return git(repository, "rev-list", "--first-parent", "--reverse", "--abbrev-commit", span).split()[:-1]


def write_files(repository: Path, commit: str, folder: Path) -> None:
    """With those of its submodules. `git archive` would leave out what is marked export-ignore."""
    with tempfile.TemporaryDirectory() as scratch:
        git(
            repository,
            "read-tree",
            "--no-recurse-submodules",
            commit,
            index=(index := Path(scratch, "index")),
        )
        git(repository, "checkout-index", "--all", f"--prefix={folder}/", index=index)
    for line in git(repository, "ls-tree", "-r", "-z", commit).split("\0")[:-1]:
        kind, name = line.split("\t", 1)
        if kind.split()[1] == "commit" and (repository / name / ".git").exists():
            write_files(repository / name, kind.split()[2], folder / name)


def remove_unused() -> None:
    for folder in (cache_folder() / "revisions").iterdir():
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > MOST_DAYS * 86400:
                shutil.rmtree(folder)


def open_revision(env: str, inside: Path) -> Revision:
    """Of the repository that holds the folder `inside`."""
    repository = repository_of(inside)
    commit = commit_of(repository, env)
    # It keeps the repository's name, by which some packages are imported from the folder above.
    home = cache_folder().resolve() / "revisions" / digest([repository, commit])
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent, ignore_cleanup_errors=True) as partial:
            (folder := Path(partial, repository.name)).mkdir()
            write_files(repository, commit, folder)
            for path in folder.rglob("*.py"):  # or they would seem to have been edited during the sweep
                os.utime(path, (written := time.time() - 86400, written), follow_symlinks=False)
            with suppress(OSError):  # another sweep was quicker
                os.rename(partial, home)
    os.utime(home)
    remove_unused()
    return Revision(commit, str(repository), str(home / repository.name))


def listed(repository: Path, *options: str) -> set[Path]:
    return {repository / name for name in git(repository, "ls-files", "-z", *options).split("\0")[:-1]}


def earlier_names(revision: Revision) -> dict[Path, Path]:
    """For each file that has been moved since, where the revision's folder has it."""
    options = ("-z", "--find-renames", "--name-status", "--diff-filter=R")
    words = git(Path(revision.repository), "diff-index", *options, revision.commit, "--").split("\0")
    pairs = zip(words[1::3], words[2::3], strict=False)
    return {Path(revision.repository, new): Path(revision.folder, old) for old, new in pairs}


def add_file(revision: Revision, path: Path, source: Path) -> None:
    """In the place of the working tree's `path`."""
    (target := revision.counterpart(path)).parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or target.read_bytes() != source.read_bytes():
        shutil.copy2(source, target)


def share_untracked_files(revision: Revision, needed: Iterable[Path]) -> None:
    """Links the weights and data that git does not hold, and copies generated code such as _version.py."""
    repository = Path(revision.repository)
    for folder in filter(revision.holds, needed):
        revision.counterpart(folder).mkdir(parents=True, exist_ok=True)
    untracked = listed(repository, "--others", "--directory")
    ignored = listed(repository, "--others", "--directory", "--ignored", "--exclude-standard")
    committed = files_of_the_commit(revision)
    waiting = [*untracked]
    for path in waiting:
        target = Path(revision.folder, path.relative_to(repository))
        if path in committed or target.is_symlink() or not target.parent.is_dir():
            continue
        if path.is_dir() and target.is_dir():
            waiting += path.iterdir()
        elif path.suffix == ".py" and path in ignored:
            add_file(revision, path, path)
        elif not (target.exists() or path.suffix in CODE or holds_code(path)):
            with suppress(FileExistsError):
                target.symlink_to(path)


def holds_code(path: Path) -> bool:
    return path.name == "__pycache__" or (path / "__init__.py").exists()


def files_of_the_commit(revision: Revision) -> set[Path]:
    """As they would lie in the working tree. A submodule is one of them."""
    names = git(Path(revision.repository), "ls-tree", "-r", "-z", "--name-only", revision.commit).split("\0")
    return {Path(revision.repository, name) for name in names[:-1]}


def installed_copies(revision: Revision, search_path: Iterable[str]) -> Iterator[str]:
    """The distributions that were installed from the repository, and not as editable."""
    for path in (path for folder in search_path for path in Path(folder).glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):
            source = json.loads(path.read_bytes())
            if not source["dir_info"].get("editable") and revision.holds(
                unquote(urlparse(source["url"]).path)
            ):
                yield path.parent.name.partition("-")[0].lower()
