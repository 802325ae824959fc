"""YAML as people mean it: names stay text, `1e-3` is a number, and a repeated key is an error."""

import re
from pathlib import Path
from typing import Any

import yaml

from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.grid.yaml_limits import MOST_BYTES, BoundedLoader, refusal


class Decimal(float):
    """A number that remembers its spelling, so that a run named 2.10 is not 2.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class Loader(BoundedLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in lines:
                    problem = f"'{key.value}' is already given on line {lines[key.value]}. Keep one"
                    raise refusal(problem, key.start_mark)
                lines[key.value] = key.start_mark.line + 1
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def construct_decimal(loader: Loader, node: Any) -> Decimal:
    number = Decimal(loader.construct_yaml_float(node))
    number.text = node.value
    return number


Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d.]*[eE][-+]?\d+$"), None)
Loader.add_constructor("tag:yaml.org,2002:float", construct_decimal)
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def load_mapping(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path}: it is over {MOST_BYTES // 2**20} MB. Split it, or name the right file.")
    text = read_text(path).replace("\xa0", " ")  # as pasted from a web page
    try:
        documents = [each for each in yaml.load_all(text, Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        fix = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else " Correct the YAML there."
        fix = "" if error.note else fix
        raise UsageError(f"{path}, line {mark.line + 1 if mark else 1}: {error.problem}.{fix}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(
            f"{path}, line {line}: YAML allows no character {error.character:#x}. Delete it."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: this is not YAML ({str(error).splitlines()[0]}).") from None
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise UsageError(f"{path}: expected one set of `key: value` lines.")
    return documents[0] if documents else {}
