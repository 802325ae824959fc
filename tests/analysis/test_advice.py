import pandas as pd
import pytest

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.results import collect
from benchgrid.analysis.summary import summarize
from benchgrid.core.settings import DeployLimits
from benchgrid.report.advice import advice_lines
from benchgrid.report.quality_plot import unbeaten
from benchgrid.report.terminal import summary_lines

CELLS = {"fp32": (10, 0.9, 30), "fp16": (5, 0.8, 40), "bf16": (4.95, 0.7, 20)}


def advised(project, measure, **limits):
    def outcome(cell):
        ms, quality, first = CELLS[cell.precision]
        return {"ms": ms, "turns": 10 / ms, "metrics": {"quality": quality, "first_token_ms": first}}

    project.suite(entries={"net": {"factory": "models.py:linear", "quality": measure}})
    run = project.made_up_run(outcome, precisions=list(CELLS), limits=limits)
    advice = list(advise(collect(run), [], DeployLimits(**limits)))
    return advice[0], advice_lines(run, advice)


@pytest.mark.parametrize(
    ("measure", "limits", "best"),
    [
        ("cosine", {"quality": 0.75}, "fp16"),
        ("cosine", {"quality": 0.9}, "fp32"),
        ("perplexity", {"quality": 0.75}, "bf16"),
        ("cosine", {"quality": 0.75, "first_token_ms": 35}, "fp32"),
        ("cosine", {"next_token_ms": 1000}, None),
    ],
)
def test_limits_bound_quality_from_its_bad_side_and_what_was_not_measured_is_out(
    project, measure, limits, best
):
    advice, _ = advised(project, measure, **limits)
    assert (advice.best and advice.best.cell.precision) == best


def test_the_terminal_says_what_to_deploy_or_which_cells_tie(project):
    assert advised(project, "cosine", quality=0.75)[1] == [
        "For net, deploy this. It is 100% ahead of eager fp32 b1:",
        "  eager fp16 b1: 5.00 ms on average, first token 40.0 ms, 2.00x (1.96 to 2.04) over eager at fp32, "
        "cosine 0.8",
        "  For a folder to ship, add dump=artifact.",
    ]
    title, *cells = advised(project, "cosine")[1]
    assert title == "For net, these tie for fastest:"
    assert [line.split()[1] for line in cells[:-1]] == ["bf16", "fp16"]


@pytest.mark.parametrize(
    ("error", "best", "said"),
    [
        (1e-6, "aot_eager", "for linear eval aot_eager fp32 b4 this is not proven: its precision"),
        (1e-2, "eager", "aot_eager fp32 b4 read faster, and was passed over"),
    ],
)
def test_an_opaque_cell_wins_only_with_fp32s_answers_and_never_silently(project, error, best, said):
    def outcome(cell):
        is_opaque = cell.backend != "eager"
        proof = {"holds": None if is_opaque else True, "seen": "its precision"}
        return {"ms": 5 if is_opaque else 10, "proofs": {"precision": proof}}

    run = project.suite("linear").made_up_run(outcome, backends="eager,aot_eager")
    results = collect(run)
    results[1].row.error = error
    (advice,) = advise(results, [], DeployLimits())
    assert (advice.row["backend"], advice.row["proven"]) == (best, best == "eager")
    assert said in advice.row["why"] and said in advice_lines(run, [advice])[-1]
    assert "1/1, 1 not proven" in summary_lines(summarize(results), run.plan)[2]


@pytest.mark.parametrize(("least_ms", "is_noted"), [(5, False), (40, True)])
def test_peak_share_is_the_least_time_over_the_step_and_is_noted_far_above_1(project, least_ms, is_noted):
    (result,) = collect(project.suite("linear").made_up_run(lambda cell: {"metrics": {"least_ms": least_ms}}))
    assert (result.row.peak_share, result.sound) == (pytest.approx(least_ms / 10), True)
    assert any("less work than eager" in note for note in result.notes) == is_noted


def test_only_a_sure_lead_at_no_worse_quality_beats_a_cell():
    speeds = {"speedup_fp32_low": [1, 1.9, 2.0, 3, 1.2], "speedup_fp32_high": [1, 2.1, 2.2, 3.2, 1.3]}
    rows = pd.DataFrame({**speeds, "quality": [1, 0.9999999, 0.99, 0.9, 0.95], "quality_measure": "cosine"})
    assert unbeaten(rows) == [False, True, True, True, False]
    assert unbeaten(rows.assign(quality_measure="perplexity")) == [False, False, False, True, False]
