"""The generated pages of the manual are current, and its tutorial works as it is written."""

import re
import runpy

import pytest

from benchgrid.formats.config_keys import config_keys
from benchgrid.grid.config import Config
from projects import ROOT, needs_xla

GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))
NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")


@pytest.mark.parametrize("page", GENERATOR["PAGES"])
def test_a_generated_page_is_the_current_one(page):
    committed = (ROOT / "docs" / page).read_text()
    assert committed == GENERATOR["text_of"](page), "type: ./run python docs/generate_reference.py"


def test_every_config_key_is_explained():
    assert [key.name for key in config_keys() if key.meaning and key.section] == list(Config.model_fields)


def shows(output, line):
    """Whether the output has this line, with any numbers and any text in place of an ellipsis."""
    line, output = (re.sub(r" +", " ", NUMBER.sub("0", text)) for text in (line.strip(), output))
    return re.search(".*".join(map(re.escape, line.split("…"))), output)


def apply_diff(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.long
@needs_xla
def test_the_tutorials_commands_print_what_it_shows(project):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / "tutorial.md").read_text(), re.M | re.S)
    models, statuses = project.folder / "models.py", []
    models.unlink()
    for language, text in blocks:
        if language == "python":
            models.write_text(text)
        elif language == "diff":
            apply_diff(models, text)
        else:
            for call in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, *shown = call.splitlines()
                done = project.call(command)
                statuses.append(done.returncode)
                # Which cell is faster, and whether that can be told, depends on the host.
                steady = [line for line in shown if not re.search(r" ms\b|deploy this|to ship", line)]
                assert [line for line in steady if not shows(done.stdout, line)] == []
    assert statuses == [0, 0, 0, 1, 1, 0]
    assert (project.run / "report.html").exists()
