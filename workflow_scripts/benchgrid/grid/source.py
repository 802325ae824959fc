"""Finds and fingerprints a user's code by reading it. None of it runs here."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.dependencies import INSTALL_FOLDERS
from benchgrid.core.errors import suggest
from benchgrid.core.files import hash_file
from benchgrid.core.pickles import is_pickled
from benchgrid.grid.envs import Env


class Source(NamedTuple):
    target: str
    """`file.py:name` with an absolute path, or `package.module:name`."""
    hashes: list[str]
    """Of the file, and of the user's other files that it imports."""
    libraries: set[str]
    """The installed modules that those import."""
    parameters: set[str] | None = None
    """Of the function. None where only running the code could tell."""


@cache
def parse(path: Path) -> ast.Module | None:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None  # the cell reports it, in the words of its own Python


def files_of(module: str, folders: list[Path]) -> list[Path]:
    """The module's file, after those of the packages above it."""
    for folder in folders:
        found, parts = [], module.split(".")
        for depth in range(1, len(parts) + 1):
            base = folder.joinpath(*parts[:depth])
            found += [path for path in (base / "__init__.py", Path(f"{base}.py")) if path.is_file()][:1]
        if found:
            return found
    return []


def imports_of(path: Path) -> Iterator[tuple[str, Path | None]]:
    """Each module that a file may import, with the folder that a relative import starts from."""
    for node in ast.walk(parse(path) or ast.Module([], [])):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            start = path.parents[node.level - 1] if node.level else None
            yield from ((".".join(filter(None, [node.module, alias.name])), start) for alias in node.names)


def check_defines(path: Path, name: str) -> None:
    nodes = list(ast.walk(tree)) if (tree := parse(path)) else []
    defined = [node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    named |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    # With any of the last four, only running the file could tell.
    if tree and not {name, "*", "globals", "setattr", "__getattr__"} & {*defined, *named, "__name__"}:
        raise ValueError(
            f"{path.name} has no '{name}'. {suggest(name, defined) if defined else 'Define it.'}"
        )


def parameters_of(path: Path, name: str) -> set[str] | None:
    for node in reversed(tree.body if (tree := parse(path)) else []):
        if isinstance(node, ast.FunctionDef) and node.name == name and not node.decorator_list:
            return {argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)}
    return None


def read_source(target: str, folder: Path, env: Env) -> Source:
    """Raises ValueError if `target` names nothing."""
    where, _, name = (part.strip() for part in target.rpartition(":"))
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"'{target}' is not a function. Write file.py:function or package.module:function.")
    if is_pickled(target):
        if not (path := (folder / where).absolute()).is_file():
            raise ValueError(f"there is no file {path}. Call benchgrid.measure again.")
        return Source(f"{path}:{name}", [hash_file(path)], set(), set())
    # The standard library's folders hold os.py, or are named lib-dynload.
    own_path = [
        path
        for path in map(Path, env.path)
        if path.name not in (*INSTALL_FOLDERS, "lib-dynload") and not (path / "os.py").exists()
    ]
    folders, libraries = [folder, *own_path], set()
    if where.endswith(".py"):
        path = (folder / Path(where.replace("\\", "/")).expanduser()).absolute()
        if not path.is_file():
            nearby = [each.name for each in path.parent.glob("*.py")]
            hint = suggest(path.name, nearby) if nearby else f"Relative paths start in {folder}."
            raise ValueError(f"there is no file {path}. {hint}")
        where, queue, folders = str(path), [path], [path.parent, *folders]
    else:
        queue = files_of(where, folders)
        libraries.add(where.split(".")[0])
    parameters = None
    if queue and queue[-1].stem == Path(where.removesuffix(".py")).name.split(".")[-1]:
        check_defines(queue[-1], name.split(".")[0])
        parameters = parameters_of(queue[-1], name)
    for path in queue:
        for module, start in imports_of(path):
            found = files_of(module, [start] if start else folders)
            queue += [each for each in found if each not in queue]
            if not found and not start:
                libraries.add(module.split(".")[0])
    return Source(f"{where}:{name}", [hash_file(path) for path in queue], libraries, parameters)
