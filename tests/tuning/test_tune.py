import pytest

from benchgrid.core.errors import UsageError
from benchgrid.launch.locks import locked_beside
from benchgrid.pipeline.tune import Tuning
from benchgrid.tuning import files
from projects import ROOT

SERVED = ROOT / "tests" / "cases" / "served.py"


def test_a_second_tune_of_the_same_run_is_refused_at_once(project):
    project.suite(entries={"scorer": {"factory": f"{SERVED}:scorer", "traffic": f"{SERVED}:requests"}})
    tuning = Tuning([], ["suite=suite.yaml", "backends=eager"], 60, 1)
    with locked_beside(tuning.run.root / files.STATE), pytest.raises(UsageError, match="another tune"):
        tuning()
