import subprocess
import sys

import pytest

from benchgrid.cli.main import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_its_help(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchgrid", command, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        sys.exit(main())
    assert capsys.readouterr().out.startswith(f"usage: benchgrid {command} ")


def test_run_starts_without_the_other_commands_libraries():
    code = "import sys, benchgrid.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "pandas", "numpy", "matplotlib", "psutil"} & set(modules)
