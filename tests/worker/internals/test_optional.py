import re

from benchgrid.core.packaged import PACKAGE
from benchgrid.core.record_parts import Proof
from benchgrid.worker import internals
from benchgrid.worker.checks.unreadable import RESTS_ON, withhold
from benchgrid.worker.internals.profiler import events_of


def test_a_missing_private_api_costs_only_its_counter(monkeypatch):
    monkeypatch.setattr(internals, "unavailable", set())
    assert events_of(object()) is None
    assert internals.unavailable == {"profiler.events_of"}


def test_what_rests_on_a_missing_api_is_withheld_and_a_fault_that_was_seen_is_kept():
    proofs = {"steady_state": Proof(True, ""), "variant": Proof(False, ""), "backend": Proof(False, "none")}
    metrics = {"compile_s": 2.0, "graph_breaks": 0, "startup_s": 1.0}
    withhold({"dynamo.compile_count", "dynamo.abandoned", "dynamo.listen"}, proofs, metrics)
    assert [each.holds for each in proofs.values()] == [None, None, False]
    assert metrics == {"compile_s": None, "graph_breaks": None, "startup_s": 1.0}


def test_the_table_of_what_rests_on_them_names_real_functions():
    for name in RESTS_ON:
        module, function = name.split(".")
        (path,) = [
            *PACKAGE.glob(f"worker/internals/{module}.py"),
            *PACKAGE.glob(f"worker/checks/{module}.py"),
        ]
        assert re.search(rf"@optional\n *def {function}\(", path.read_text()), name
