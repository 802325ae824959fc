"""A suite as a git revision has it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchgrid.core.revision import Revision
from benchgrid.grid.config import Config
from benchgrid.grid.envs import Env
from benchgrid.grid.revisions import copy_from_the_working_tree, files_of_the_commit, share_untracked_files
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


def borrow_missing_code(revision: Revision, named: list[Path], committed: set[Path]) -> list[Path]:
    """Those files that the revision lacks, and what they import beside them, come from the working tree."""

    def is_missing(path: Path) -> bool:
        return path.is_file() and revision.holds(path) and not {path, *path.parents} & committed

    borrowed = list(dict.fromkeys(filter(is_missing, map(Path.resolve, named))))
    for path in borrowed:
        copy_from_the_working_tree(revision, path)
        for module, start in imports_of(path):
            found = map(Path.resolve, files_of(module, [start or path.parent]))
            borrowed += [each for each in found if is_missing(each) and each not in borrowed]
    return borrowed


def suite_at(env: Env, suite: Suite, config: Config) -> tuple[Suite, list[Path]]:
    """With the files that it borrows. A suite that the revision lacks is applied to that one's code."""
    revision, path = env.revision, suite.path.resolve()
    assert revision
    share_untracked_files(revision, [path.parent, Path.cwd()])
    committed = files_of_the_commit(revision)
    theirs = revision.counterpart(path.parent) / path.name
    if path in committed:
        return replace(load_suite(theirs, config.own_names), name=suite.name), []
    return replace(suite, path=theirs), borrow_missing_code(revision, [*named_code(suite, config)], committed)
