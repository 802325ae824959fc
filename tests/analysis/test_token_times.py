import pytest

from benchgrid.analysis.results import collect
from benchgrid.report.advice import figures_of
from benchgrid.report.token_times import token_lines

MEDIANS = {"first_token_ms": 7.0, "next_token_ms": 3.0}


def results_of(project, first_shares):
    """`first_shares` has those of each replicate's turns."""

    def outcome(cell):
        shares = [{"first_token_ms": own, "next_token_ms": [0.2] * 4} if own else {} for own in first_shares]
        ms = 20 if cell.backend == "eager" else 10
        return [{"ms": ms, "metrics": MEDIANS, "shares_by_turn": own} for own in shares]

    project.suite(entries={"gpt": {"huggingface": "some/gpt", "new_tokens": 4}})
    return collect(project.made_up_run(outcome, backends="eager,onnxruntime", replicates=len(first_shares)))


def test_token_times_are_shares_of_the_step_and_are_said_beside_eagers(project):
    results = results_of(project, [[0.4] * 4])
    row = results[1].row
    assert (row.first_token_ms, row.next_token_ms) == pytest.approx((4, 2))
    assert row.next_token_ms_low == pytest.approx(0.2 * row.step_ms_low) and row.step_ms_low < 10
    _, eager, line = token_lines(results)
    assert "; eager 8.00), then 2.00 ms each (" in line and "; eager" not in eager
    assert line.partition(": ")[2] in figures_of(results[1])


@pytest.mark.parametrize("first_shares", [[[0.3, 0.5, 0.3, 0.5]], [[0.3] * 4, [0.5] * 4]])
def test_scatter_between_turns_or_between_processes_widens_the_interval(project, first_shares):
    row = results_of(project, first_shares)[1].row
    assert row.first_token_ms_low < 3.3 and row.first_token_ms_high > 4.5
    assert row.next_token_ms_high < 2.1


def test_rounds_without_shares_keep_their_medians_and_get_no_interval(project):
    results = results_of(project, [None])
    assert results[1].row.first_token_ms_low is None
    assert token_lines(results)[2].endswith("first token 7.00 ms, then 3.00 ms each")
