"""What config.yaml says about each of its keys, for the schema and the manual."""

from typing import NamedTuple

from benchgrid.core.packaged import WORKFLOW


class ConfigKey(NamedTuple):
    name: str
    default: str
    """As it is written in the file."""
    meaning: str
    section: str


def config_keys() -> list[ConfigKey]:
    """A key's meaning is the comment right above it, and its section is the last line that starts with ##."""
    keys, section = [], ""
    comment: list[str] = []
    for line in (WORKFLOW / "config.yaml").read_text().splitlines():
        if line.startswith("# "):
            comment.append(line.removeprefix("# "))
            continue
        if line.startswith("## "):
            section = line.removeprefix("## ")
        elif line:
            name, _, default = line.partition(":")
            keys.append(ConfigKey(name, default.strip(), " ".join(comment), section))
        comment = []
    return keys
