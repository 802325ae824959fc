import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys

import pytest

from benchgrid.launch import locks
from benchgrid.launch.locks import locked, locked_on_all_hosts
from benchgrid.launch.turns import could_lock
from projects import ROOT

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


# As on a file system whose flock holds on one host only.
ON_ANOTHER_HOST = """
import fcntl, socket, sys
fcntl.flock, socket.gethostname = lambda *given: None, lambda: "login2"
from benchgrid.launch import locks
locks.LEASE_S = 1
with locks.locked_on_all_hosts(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_holder_on_another_host_keeps_others_out_until_it_is_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(locks, "LEASE_S", 1)
    path, pipes = tmp_path / "lock", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ON_ANOTHER_HOST, path], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(TimeoutError), locked_on_all_hosts(path, wait=False):
            pass
        holder.kill()
    with locked_on_all_hosts(path, wait=False):
        assert capsys.readouterr().err.count("Another host holds") == 2
    assert [each.name for each in tmp_path.iterdir()] == ["lock"]


def test_the_checkouts_env_waits_for_a_builder_on_another_host_and_not_for_a_dead_one(tmp_path):
    (tmp_path / "envs").mkdir()
    shutil.copy(ROOT / "envs/bootstrap.py", tmp_path / "envs")
    code = "import bootstrap\nwith bootstrap.only_builder():\n    print('mine')"
    marker, call = (
        tmp_path / ".venv.builder",
        {"cwd": tmp_path / "envs", "stdout": subprocess.PIPE, "text": True},
    )
    marker.symlink_to("login2 1")
    with subprocess.Popen([sys.executable, "-c", code], **call) as second:
        assert "login2 1" in second.stdout.readline()
        marker.unlink()
        assert second.stdout.read() == "mine\n"
    marker.symlink_to(f"{socket.gethostname()} {second.pid}")
    assert subprocess.run([sys.executable, "-c", code], **call).stdout == "mine\n"
