import math
from contextlib import ExitStack

import pytest

from benchgrid.core.errors import UsageError
from benchgrid.core.record import Record
from benchgrid.core.run import Slot
from benchgrid.core.serving import Deployment
from benchgrid.launch.locks import locked_beside
from benchgrid.pipeline.tune import Tuning
from benchgrid.serving import live
from benchgrid.serving.kept_folder import NotServedError
from benchgrid.timing.room import Memory
from benchgrid.tuning import files, search, space
from projects import ROOT
from simulated_server import SimulatedServer

SERVED = ROOT / "tests" / "cases" / "served.py"


def test_a_second_tune_of_the_same_run_is_refused_at_once(project):
    project.suite(entries={"scorer": {"factory": f"{SERVED}:scorer", "traffic": f"{SERVED}:requests"}})
    tuning = Tuning([], ["suite=suite.yaml", "backends=eager"], 60, 1)
    with locked_beside(tuning.run.root / files.STATE), pytest.raises(UsageError, match="another tune"):
        tuning()


def test_no_more_replicas_start_than_there_is_memory_for(project, monkeypatch):
    project.suite(entries={"scorer": {"factory": f"{SERVED}:scorer", "traffic": f"{SERVED}:requests"}})
    tuning = Tuning([], ["suite=suite.yaml", "backends=eager", "variants=base"], 60, 1)
    ((cell, spec),) = tuning.specs["scorer"].items()
    record, alive, most_alive = Record("ok", process_peak_mb=1000), [], []

    class Server(SimulatedServer, ExitStack):
        def __init__(self, slot, record, layout, *rest):
            if not live.replicas_fit([layout], spec, record, None):
                raise NotServedError("it does not fit")
            ExitStack.__init__(self)
            super().__init__(layout, lambda lengths: 0.01 / layout.threads**0.5, cell=cell)
            alive.append(layout.replicas)
            most_alive.append(sum(alive))
            self.callback(alive.remove, layout.replicas)

        def wait_until_ready(self):
            pass

    layouts = [Deployment(16 // each, each) for each in (1, 2, 4, 8, 16)]
    monkeypatch.setattr(live, "free_memory", lambda *_: Memory(16_000 - 1000 * sum(alive), math.inf))
    monkeypatch.setattr(search, "LiveServer", Server)
    monkeypatch.setattr(space, "layouts", lambda *_: layouts)
    monkeypatch.setattr(Slot, "outcome_or_missing", lambda _: record)
    own = search.Search(tuning.run, tuning.config, {cell: spec}, {}, lambda: None)
    own.until(math.inf, lambda *_: None, 1)
    assert max(most_alive) == 15 and not own.tried[cell].dropped
    assert [each.replicas for each in own.tried[cell].deployments] == [8, 4, 2]
