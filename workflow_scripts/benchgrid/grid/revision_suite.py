"""A suite as a git revision has it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchgrid.core.revision import Revision
from benchgrid.grid.config import Config
from benchgrid.grid.envs import Env
from benchgrid.grid.revisions import add_file, earlier_names, files_of_the_commit, share_untracked_files
from benchgrid.grid.source import files_of, imports_of
from benchgrid.grid.suite import Suite, load_suite


def named_code(suite: Suite, config: Config) -> Iterator[Path]:
    """The files that the suite and the config name."""
    targets = [
        (suite.path.absolute().parent, target)
        for entry in map(suite.models.__getitem__, suite.select(config))
        for target in (
            entry.factory,
            entry.step,
            entry.loss,
            entry.quality,
            entry.quality_data,
            entry.optimizer["name"],
        )
    ]
    targets += [(Path.cwd(), each.rewrite) for each in config.define.variants.values()]
    for folder, target in targets:
        if where := (target or "").rpartition(":")[0].strip():
            yield from [folder / where] if where.endswith(".py") else files_of(where, [folder])


def add_missing_code(revision: Revision, named: list[Path], committed: set[Path]) -> list[Path]:
    """Returns the files, among these and their imports, that the revision has under no name."""

    def is_missing(path: Path) -> bool:
        return path.is_file() and revision.holds(path) and not {path, *path.parents} & committed

    missing, moved = (
        list(dict.fromkeys(filter(is_missing, map(Path.resolve, named)))),
        earlier_names(revision),
    )
    for path in missing:
        add_file(revision, path, source := moved.get(path, path))
        for module, start in imports_of(source):
            beside = path.parents[len(source.parent.parts) - len(start.parts)] if start else path.parent
            found = map(Path.resolve, files_of(module, [beside]))
            missing += [each for each in found if is_missing(each) and each not in missing]
    return [path for path in missing if path not in moved]


def suite_at(env: Env, suite: Suite, config: Config) -> tuple[Suite, list[Path]]:
    """With the files that it borrows. A suite that the revision lacks is applied to that one's code."""
    revision, path = env.revision, suite.path.resolve()
    assert revision
    share_untracked_files(revision, [path.parent, Path.cwd()])
    committed = files_of_the_commit(revision)
    theirs = revision.counterpart(path.parent) / path.name
    if path in committed:
        return replace(load_suite(theirs, config.own_names), name=suite.name), []
    return replace(suite, path=theirs), add_missing_code(revision, [*named_code(suite, config)], committed)
