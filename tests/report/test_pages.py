import itertools
import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.image import imread

import four_runs
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from benchgrid.report import plots, terminal, trend_plots
from benchgrid.report.drawing import log_axis
from benchgrid.report.view.history import run_names
from projects import read_csv

ODD = "<img src=x>|$a_b$"


def test_the_diff_puts_the_worst_first_and_keeps_text_as_text(project):
    project.suite("linear", "varied", entries={ODD: "models.py:linear"})
    before = project.made_up_run(lambda cell: {"breaks": [1]}, backends="inductor", run="before")
    outcomes = {"linear": {}, "varied": {"breaks": [1]}, ODD: {"status": "crash", "reason": "]]> <b>"}}
    run = project.made_up_run(lambda cell: outcomes[cell.model], backends="inductor")
    stages.write_diff(run, stages.judge_run(run, Location(before.root)))
    shown, folded = (run.root / "diff.md").read_text().split("<details>")
    assert shown.index("**regressed**") < shown.index("**improved**")
    assert r"&lt;img src=x>\|\$a_b\$" in shown
    assert "varied" in folded
    assert "varied" not in shown
    suite = ElementTree.parse(run.root / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert "]]> <b>" in suite.find("testcase/failure[@type='regressed']").text


@pytest.mark.parametrize(
    ("entry", "torch", "search"),
    [
        (
            "models.py:linear",
            "2.9.0",
            "benchgrid bisect git:GOOD_COMMIT git:HEAD current --metric graph_breaks",
        ),
        ("models.py:linear", "2.9.1", "--good GOOD_PYTHON --env current --metric graph_breaks"),
        ({"torchvision": "resnet18"}, "2.9.0", "--good GOOD_PYTHON --env current --metric graph_breaks"),
    ],
)
def test_the_search_for_a_commit_is_in_the_users_code_if_only_that_can_have_changed(
    project, entry, torch, search
):
    project.suite(entries={"net": entry})
    before = project.made_up_run(backends="inductor", run="before")
    run = project.made_up_run(lambda cell: {"breaks": [1], "versions": {"torch": torch}}, backends="inductor")
    stages.write_diff(run, stages.judge_run(run, Location(before.root)))
    assert search in (run.root / "diff.md").read_text()


def test_plots_show_each_figure_and_name_each_cell_that_has_none(project):
    project.suite("linear", entries={ODD: "models.py:linear", "NA": "models.py:linear"})
    outcomes = {"linear": {"ms": 4}, ODD: {"status": "oom"}, "NA": {"accuracy": "fail"}}
    run = project.made_up_run(
        lambda cell: {} if cell.backend == "eager" else outcomes[cell.model], backends="eager,inductor"
    )
    stages.aggregate(run)
    stages.plot(run)
    assert all(imread(run.root / "plots" / name).std() > 0.05 for name in ("speedup.png", "compile_time.png"))
    frame = plots.read_results(run.root / "results.csv")
    (axes,) = plots.model_chart(frame, frame[frame.backend == "inductor"], "speedup", "", "").axes
    texts = [text.get_text() for text in axes.texts]
    assert texts == ["2.50×", "inductor: oom", "inductor: inaccurate", "linear", ODD, "NA"]


def test_crowded_points_are_all_named_and_no_text_lies_on_the_line_at_one(project):
    steps = {"resnet18": 10.2, "timm_vision_transformer": 9.9, "hf_DistilBert": 10.6, "alexnet": 11}
    project.suite(entries=dict.fromkeys(steps, "models.py:linear"))
    run = project.made_up_run(
        lambda cell: {} if cell.backend == "eager" else {"ms": steps[cell.model]}, backends="eager,inductor"
    )
    stages.aggregate(run)
    drawings = plots.drawings(run.root / "results.csv", "eager")
    for name in ("speedup", "compile_vs_speedup"):
        (figure := drawings[name]()).draw_without_rendering()
        (axes,) = figure.axes
        assert set(steps) <= {text.get_text() for text in axes.texts}
        (line,) = (each for each in axes.lines if each.get_color() == "black")
        boxes = [each.get_window_extent() for each in (line, *axes.texts)]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)), name


def texts_in(figure):
    return [text.get_text() for axes in figure.axes for text in (*axes.texts, *axes.get_xticklabels())]


def test_a_comparison_leads_in_the_terminal_and_has_the_same_ratio_in_its_plot(project):
    run, _ = four_runs.compared(project, plots=False)
    _, title, _, first, *rest = stages.closing_lines(run, stages.report(run, None))
    assert title == "channels_last against base: 1 regressed, 1 improved, 1 inconclusive."
    assert first.endswith("1.240 (1.194 to 1.288)  regressed")
    assert not [line for line in rest if "channels_last" in line and "1.00x" in line]
    assert (run.root / "diff.md").read_text().splitlines()[2] == title
    drawings = plots.drawings(run.root / "results.csv", "eager", run.plan.settings.compare)
    assert "regressed: step_ms 1.240× (1.194 to 1.288)" in texts_in(drawings["compared"]())
    assert not drawings["speedup"]().axes


@pytest.mark.long
def test_the_plots_have_the_ratio_that_was_judged_and_one_set_of_models(project, monkeypatch):
    monkeypatch.setattr(trend_plots, "write_trend_plots", lambda history: None)
    run, baseline = four_runs.regressed(project, plots=False)
    stages.diff_baseline(run, baseline, stages.aggregate(run))
    assert "step_ms improved: 0.909x" in (run.root / "diff.md").read_text()
    changes = plots.drawings(run.root / "results.csv", "eager")["changes"]()
    assert "improved: step_ms 0.909× (0.873 to 0.947)" in texts_in(changes)
    *_, last = rows = read_csv(table := project.folder / "history" / "trends.csv")
    (headline,) = (row for row in read_csv(run.root / "summary.csv") if row["backend"] == last["backend"])
    assert ({row["shared_models"] for row in rows}, last["models"]) == ({headline["models"]}, "4")
    assert f"{float(last['shared_geomean']):.6g}" == headline["geomean_speedup"]
    assert "night 6" in texts_in(trend_plots.figure_of(table, trend_plots.overall))
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:2]))
    assert not trend_plots.figure_of(table, trend_plots.overall).axes


def test_notes_that_differ_only_in_their_figures_are_counted_together(project):
    run, _ = four_runs.passing(project)
    assert next(terminal.note_lines(stages.aggregate(run).results)) == "Note (12 cells):"


def test_a_note_about_one_cell_names_it(project):
    run = project.suite("linear").made_up_run(
        lambda cell: {"notes": ["it stalls"] * (cell.backend == "inductor")}, backends="eager,inductor"
    )
    lines = terminal.note_lines(stages.aggregate(run).results)
    assert any(re.fullmatch(r"Note \(linear eval inductor fp32 b\d+\): it stalls\.", line) for line in lines)


def test_runs_go_by_their_labels_with_as_much_of_the_time_as_tells_them_apart():
    def names(*runs):
        return list(run_names(runs).values())

    days = "2026-03-01T02:00:07", "2026-03-02T02:00:09"
    assert names((days[0], "v1"), (days[1], "")) == ["v1", "2026-03-02"]
    assert names((days[0], "nightly"), (days[1], "nightly")) == ["nightly 2026-03-01", "nightly 2026-03-02"]
    assert names((days[0], ""), ("2026-03-01T14:30:00", "")) == ["2026-03-01 02:00", "2026-03-01 14:30"]


@settings(max_examples=30)
@given(st.lists(st.floats(0.05, 4), min_size=1, max_size=2))
@example([0.75, 1.83])
def test_an_axis_of_speed_ups_has_a_tick_at_one(speedups):
    axis = Figure().add_subplot().yaxis
    log_axis(axis, [1, *speedups], "×")
    assert "1×" in [label.get_text() for label in axis.get_ticklabels()]
