from xml.etree import ElementTree

from matplotlib.image import imread

from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from benchgrid.report import plots

ODD = "<img src=x>|$a_b$"


def test_the_diff_puts_the_worst_first_and_keeps_text_as_text(project):
    project.suite("linear", "varied", entries={ODD: "models.py:linear"})
    before = project.made_up_run(lambda cell: {"breaks": [1]}, backends="inductor", run="before")
    outcomes = {"linear": {}, "varied": {"breaks": [1]}, ODD: {"status": "crash", "reason": "]]> <b>"}}
    run = project.made_up_run(lambda cell: outcomes[cell.model], backends="inductor")
    stages.write_diff(run, stages.judge_run(run, collect(run), Location(before.root)))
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
    stages.aggregate(run, collect(run))
    stages.plot(run)
    assert all(imread(run.root / "plots" / name).std() > 0.05 for name in ("speedup.png", "compile_time.png"))
    frame = plots.read_results(run.root / "results.csv")
    (axes,) = plots.model_chart(frame, frame[frame.backend == "inductor"], "speedup", "", "").axes
    texts = [text.get_text() for text in axes.texts]
    assert texts == ["2.50×", "inductor: oom", "inductor: inaccurate", "linear", ODD, "NA"]
