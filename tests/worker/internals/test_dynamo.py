import torch
from torch._dynamo import symbolic_convert

from benchgrid.worker.internals import dynamo


def inner(rows):
    return rows + 1 if rows.sum() > 0 else rows


def breaks_three_times(rows):
    rows = rows.sin()
    print(end="")
    rows = inner(rows.cos())
    for _ in range(2):
        torch._dynamo.graph_break()
    return rows


def test_each_graph_break_has_its_own_line_and_reason_with_no_log(monkeypatch):
    for owner in (symbolic_convert, symbolic_convert.InstructionTranslatorBase):
        if hasattr(owner, "log_graph_break"):  # so that it is put back
            monkeypatch.setattr(owner, "log_graph_break", owner.log_graph_break)
    monkeypatch.setattr(torch._logging, "set_logs", lambda **topics: None)  # as when TORCH_LOGS is set
    dynamo.clear()
    (breaks := dynamo.GraphBreaks()).listen()
    torch.compile(breaks_three_times, backend="eager")(torch.ones(2))
    reasons = {site.code: site.reason for site in breaks.sites()}
    assert len(reasons) == 3
    assert "builtin" in reasons['print(end="")']
    assert reasons["return rows + 1 if rows.sum() > 0 else rows"] == "Data-dependent branching"
    assert "graph_break()" in reasons["torch._dynamo.graph_break()"]
