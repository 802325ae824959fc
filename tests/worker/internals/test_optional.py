from benchgrid.worker import internals
from benchgrid.worker.internals.profiler import events_of


def test_a_missing_private_api_costs_only_its_counter(monkeypatch):
    monkeypatch.setattr(internals, "unavailable", set())
    assert events_of(object()) is None
    assert internals.unavailable == {"profiler.events_of"}
