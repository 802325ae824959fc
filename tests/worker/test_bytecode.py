import os
import subprocess
import sys

import pytest

IMPORT = "from benchgrid.worker.bytecode import keep_bytecode_for; keep_bytecode_for('big'); import big"


@pytest.mark.parametrize(("forbidden", "where"), [("1", "tmp"), ("", "env")])
def test_bytecode_is_kept_on_the_host_only_where_the_env_would_keep_none(tmp_path, forbidden, where):
    for folder in ("env/big", "tmp"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "env/big/__init__.py").touch()
    variables = {
        "TMPDIR": str(tmp_path / "tmp"),
        "PYTHONDONTWRITEBYTECODE": forbidden,
        "PYTHONPYCACHEPREFIX": "",
    }
    subprocess.run(
        [sys.executable, "-c", IMPORT], cwd=tmp_path / "env", env=os.environ | variables, check=True
    )
    kept = [path for path in tmp_path.rglob("__init__.*.pyc") if "big" in path.parts]
    assert [path.relative_to(tmp_path).parts[0] for path in kept] == [where]
