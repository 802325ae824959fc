import itertools
from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.image import imread

from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from benchgrid.report import plots
from benchgrid.report.drawing import log_axis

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


@settings(max_examples=30)
@given(st.lists(st.floats(0.05, 4), min_size=1, max_size=2))
@example([0.75, 1.83])
def test_an_axis_of_speed_ups_has_a_tick_at_one(speedups):
    axis = Figure().add_subplot().yaxis
    log_axis(axis, [1, *speedups], "×")
    assert "1×" in [label.get_text() for label in axis.get_ticklabels()]
