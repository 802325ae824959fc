import errno
import fcntl
import os
import subprocess
import sys

import pytest

from benchgrid.launch.locks import locked
from benchgrid.launch.turns import could_lock

HOLDER = """
import sys
from benchgrid.launch.locks import locked
with locked(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_keeps_others_out_until_its_holder_is_killed(tmp_path):
    path, pipes = tmp_path / "lock", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline()
        with open(path) as file:
            assert not could_lock(file, fcntl.LOCK_EX)
        holder.kill()
    with locked(path), open(path) as file:
        assert not could_lock(file, fcntl.LOCK_EX)
    with open(path) as file:
        assert could_lock(file, fcntl.LOCK_EX)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_only_an_optional_lock_does_without_a_file_systems_support(tmp_path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locked(tmp_path / "lock", optional=True):
        pass
    with pytest.raises(OSError, match=os.strerror(number)), locked(tmp_path / "lock"):
        pass
