"""The Python environments that cells run in, known without importing anything from them."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.version import InvalidVersion, Version

from benchgrid.core.cell import CURRENT_ENV
from benchgrid.core.files import hash_file, read_text
from benchgrid.core.host import cache_folder, host_folder
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.revision import Revision
from benchgrid.core.text import digest, one_line
from benchgrid.grid.config import Config, EnvDefinition

XLA_ENV = "xla"
NO_XLA = "torch_xla is not installed in this env"
BUILT_IN_ENVS = {
    CURRENT_ENV: EnvDefinition.model_construct(python=sys.executable),
    "previous": EnvDefinition.model_construct(requirements=str(WORKFLOW / "envs" / "xla-2.8.txt")),
    "latest": EnvDefinition.model_construct(requirements=str(WORKFLOW / "envs" / "latest.txt")),
    XLA_ENV: EnvDefinition.model_construct(requirements=str(WORKFLOW / "envs" / "xla.txt")),
    "tpu": EnvDefinition.model_construct(requirements=str(WORKFLOW / "envs" / "tpu.txt")),
    "torch_tpu": EnvDefinition.model_construct(requirements=str(WORKFLOW / "envs" / "torch-tpu.txt")),
}
# Not packaging's Requirement: fingerprints hold a pin as it is written, and pip allows lines that it refuses.
PIN = re.compile(r"^([A-Za-z][\w.-]*)(?:\[.*?\])?\s*(?:==\s*([^\s;]+))?", re.MULTILINE)
# All of a requirements file counts for every cell, because what it resolves to is unknown until it is built.
REQUIREMENTS = "requirements"


@dataclass
class Env:
    python: str
    versions: dict[str, str]
    providers: dict[str, list[str]] = field(default_factory=dict)
    backends: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    requirements: Path | None = None
    revision: Revision | None = None

    def versions_of(self, modules: set[str]) -> dict[str, str]:
        names = {name for module in modules for name in self.providers.get(module, [module])}
        return {name: self.versions[name] for name in sorted(names | {REQUIREMENTS}) if name in self.versions}

    def lacks_extra(self, extra: str, packages: Iterable[str]) -> str | None:
        """Which of these packages is not here, and how to get it."""
        absent = next((name for name in packages if name not in {*self.versions, *self.providers}), None)
        return absent and f"{absent} is not installed in this env: it comes with benchgrid[{extra}]"

    def lacks_xla(self, device: str) -> str | None:
        """Why XLA cannot run on that device here, if it cannot."""
        version = self.versions.get("torch_xla")
        if version is None and not has_xla_wheel():
            python = ".".join(platform.python_version_tuple()[:2])
            return f"torch_xla has no wheel for Python {python} on {platform.system()} {platform.machine()}"
        if version is None:
            return NO_XLA
        release = release_of(version)
        from_source = "+" in version
        if device == "cuda" and (not release or release >= ((2, 9) if from_source else (2, 8))):
            return f"torch_xla {version} has no CUDA device (2.7 is the last release with one)"
        return None


def release_of(version: str) -> tuple[int, ...]:
    """The major and minor number of a version or a pin such as 2.9.*. Empty if it has none."""
    # The probe adds a second + to a source build's version, which no parser accepts.
    public = re.split(r"[+,]", version)[0].strip("=.*")
    try:
        return Version(public).release[:2]
    except InvalidVersion:
        return ()


def has_xla_wheel() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64" and sys.version_info < (3, 14)


def probe(python: str) -> Env:
    script = Path(__file__).with_name("probe.py")
    done = subprocess.run([python, script, host_folder()], capture_output=True, text=True, check=True)
    return Env(python, **json.loads(done.stdout.splitlines()[-1]))


def requirement_lines(path: Path, depth: int = 0) -> Iterator[str]:
    """With included files spelt out, and a checksum for each local wheel, which may be built again."""
    for line in filter(
        None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(path).splitlines())
    ):
        included = re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line)
        wheel = re.search(r"(\S*?)([^\s/-]+)-([^\s/-]+)-[^\s/]+\.whl", line)
        if included and depth < 10 and "://" not in line:
            yield from requirement_lines(path.parent / included[1], depth + 1)
            continue
        yield line
        if wheel:
            yield f"{wheel[2]}=={unquote(wheel[3])}"
            if (local := Path(unquote(wheel[0].removeprefix("file://")))).is_file():
                yield f"# {hash_file(local)}"


def envs_folder() -> Path:
    return cache_folder() / "envs"


def from_requirements(path: Path) -> Env:
    lines = sorted(requirement_lines(path))
    pins = sorted(PIN.findall("\n".join(lines)), key=lambda pin: bool(pin[1]))
    versions = {re.sub(r"[-.]", "_", name.lower()): version for name, version in pins}
    if not has_xla_wheel():
        versions.pop("torch_xla", None)
    versions[REQUIREMENTS] = digest([lines, sys.version_info[:2]])
    python = envs_folder() / versions[REQUIREMENTS] / "bin" / "python"
    return Env(str(python), versions, requirements=path.absolute())


def newest_tested_torch() -> str:
    return from_requirements(WORKFLOW / "envs" / "latest.txt").versions["torch"]


def at_revision(env: Env, revision: Revision) -> Env:
    return replace(env, path=[str(revision.counterpart(each)) for each in env.path], revision=revision)


def open_env(name: str, config: Config) -> Env:
    definition, key = {**BUILT_IN_ENVS, **config.define.envs}[name], f"define.envs.{name}"
    if definition.requirements:
        for folder in (Path(), WORKFLOW):
            if (path := folder / Path(definition.requirements).expanduser()).is_file():
                return from_requirements(path)
        raise config.refuse(key, f"there is no file {definition.requirements}. Correct the path.")
    given = Path(definition.python or "").expanduser()
    # Not resolved: a virtual environment's python is a link to another.
    python = shutil.which(str(given / "bin" / "python" if given.is_dir() else given.absolute()))
    python = python or shutil.which(str(given))
    if not python:
        raise config.refuse(key, f"{given} is not a Python. Name one, such as .venv/bin/python.")
    try:
        return probe(os.path.abspath(python))
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", "") or str(error)).strip().splitlines()[-1]
        raise config.refuse(key, f"{given} does not run as Python 3.9 or newer: {one_line(said)}") from None
