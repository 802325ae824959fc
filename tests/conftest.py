import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from benchgrid.core.variables import changes_a_cell
from projects import Project

LONG_SHARES = 12

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the sweeps that tests interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--share", type=int, default=0, help="which of the long tests are marked `due`, from 0 to 11"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    long = [item for item in items if item.get_closest_marker("long")]
    for item in long[config.getoption("share") :: LONG_SHARES]:
        item.add_marker("due")
    items.sort(key=lambda item: not item.get_closest_marker("due"))  # so that none runs alone at the end


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """The shell's variables go, and those that an earlier test's use of Inductor left in this process."""
    for name in [*filter(changes_a_cell, os.environ), "BENCHGRID_RUN"]:
        os.environ.pop(name, None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a sweep that several tests look at."""
    return Project(tmp_path_factory.mktemp("project"))
