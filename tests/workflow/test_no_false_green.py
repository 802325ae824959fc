"""A run is never judged by itself, by a run that failed, or from a file that is not what it claims to be."""

import copy
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

from benchgrid.analysis.history import read_points
from benchgrid.analysis.previous import settle_previous
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.formats.exporting import export
from benchgrid.pipeline import stages
from benchgrid.report import trend_files
from projects import ROOT, read_csv

pytestmark = pytest.mark.xdist_group("no_false_green")
NIGHTLY = {"history": "history", "baseline": "previous"}
MODEL = """
import pathlib, torch

class Net(torch.nn.Linear):
    def forward(self, batch):
        batch = super().forward(batch)
        if self.breaks:
            torch._dynamo.graph_break()
        return batch.relu()

def net(batch_size):
    module = Net(4, 4)
    module.breaks = int(pathlib.Path("breaks.txt").read_text())
    return module, torch.ones(batch_size, 4)
"""


@pytest.mark.slow
def test_a_break_that_a_data_file_adds_stays_red_until_it_is_accepted(project):
    Path("models.py").write_text(MODEL)
    config = {"backends": "aot_eager", "measure": "counts", **NIGHTLY}
    Path("breaks.txt").write_text("0")
    assert project.suite("net").snakemake(**config).returncode == 0
    Path("breaks.txt").write_text("1")
    for more in ({}, {"label": "a retry"}):
        done = project.snakemake(**config, **more)
        assert (done.returncode, "graph_breaks 0 -> 1" in done.stdout) == (1, True)
    accept = done.stdout.rpartition("accept it where the history is kept:")[2].split("\n")[1]
    assert project.call(accept).returncode == 0
    assert project.snakemake(**config).returncode == 0


def test_update_baseline_accepts_into_the_history(project):
    config = {"backends": "inductor", "measure": "counts", **NIGHTLY}
    assert not night(project.suite("linear"), {}, **config)
    project.made_up_run(lambda cell: {"breaks": [1]}, **config)
    done = project.snakemake("update_baseline", **config)
    assert (done.returncode, "is now baseline=previous" in done.stdout) == (0, True)
    assert [night(project, {"breaks": lines}, **config) for lines in ([1], [1, 2])] == [False, True]


def test_a_report_with_the_nightly_config_does_not_judge_a_run_by_itself(project):
    config = {"backends": "inductor", "measure": "counts", **NIGHTLY}
    assert not night(project.suite("linear"), {}, **config)
    assert "no comparable run yet" in project.snakemake("report", fresh=True, **config).stdout


def night(project, fields, accepts=False, **config):
    """Whether it fails. `fields` are of every model's record, or of each by its name."""
    config = {"backends": "inductor", "plots": False, **NIGHTLY, **config}
    run = project.made_up_run(lambda cell: fields.get(cell.model, fields), **config)
    settle_previous(run, {}, on_this_host=False)
    with mock.patch.object(trend_files, "write_trends", return_value=[]):
        if accepts:
            stages.accept_run(run, collect(run), False, "")
        return stages.report(run, locate.to_read(run.plan.settings)).fails


def test_a_regression_is_red_every_night_until_it_is_mended_or_accepted(project):
    project.suite("linear")
    breaks = [[], [1], [1], [1], [], [1]]
    verdicts = [night(project, {"breaks": each}, label=f"night {n}") for n, each in enumerate(breaks)]
    assert verdicts == [False, True, True, True, False, True]
    assert not night(project, {"breaks": [1]}, accepts=True)
    assert [night(project, {"breaks": each}) for each in ([1], [1, 2])] == [False, True]


def test_a_history_that_begins_red_expects_no_failure_and_still_shows_a_regression(project):
    project.suite("linear", "raises")
    broken = {"linear": {}, "raises": {"status": "error"}}
    assert [night(project, broken), night(project, broken)] == [True, True]
    project.suite("linear", "raises", "other_linear")
    assert [night(project, {"linear": {"breaks": [1]}}) for _ in range(2)] == [True, True]
    assert not night(project, {})


@pytest.mark.parametrize("weaker", [{"gate": "status"}, {"baseline": "none"}, {"measure": "counts"}])
def test_a_weaker_run_that_passes_does_not_make_a_regression_expected(project, weaker):
    def flops(number):
        return {"metrics": {"flops_per_step": number}}

    assert [night(project.suite("linear"), flops(number)) for number in (100, 400)] == [False, True]
    assert not night(project, flops(400), **weaker)
    assert night(project, flops(400))


def test_merged_shards_are_judged_by_the_history_and_can_be_reported_on(project):
    assert not night(project.suite("linear"), {})
    project.made_up_run(lambda cell: {"breaks": [1]}, backends="inductor", plots=False)
    merged = project.benchgrid(
        "merge", project.run, "--to", "all", "--history", "history", "--baseline", "previous"
    )
    for done in (merged, project.benchgrid("report", "all")):
        assert (done.returncode, "graph_breaks 0 -> 1" in done.stdout) == (1, True)


def test_a_time_out_is_not_accepted_into_the_history(project):
    assert not night(project.suite("linear"), {})
    assert night(project, {"status": "timeout"}, accepts=True)
    assert [point.accepted for point in read_points(Path("history"))] == ["", ""]


def test_a_runs_own_table_is_refused_as_its_baseline(project):
    stages.report(run := project.suite("linear").made_up_run(plots=False), None)
    Path("link.csv").symlink_to(table := run.root / "results.csv")
    before = table.read_bytes()
    for done in (
        project.snakemake(baseline="results/mine/results.csv"),
        project.benchgrid("report", run.root, "--baseline", "link.csv"),
        project.benchgrid("merge", run.root, "--to", run.root, "--baseline", run.root),
        project.benchgrid("accept", run.root, "--baseline", table),
    ):
        assert (bool(done.returncode), "cannot be its own baseline" in done.stdout) == (True, True)
    assert table.read_bytes() == before


@pytest.mark.slow
def test_a_copied_or_mistyped_record_is_measured_again_and_a_short_table_is_written_again(project):
    run = project.suite("linear", "other_linear", "raises").made_up_run(measure="counts")
    sound, mistyped, copied = (run.slots(planned.spec)[0].record for planned in run.plan.cells)
    assert project.snakemake(measure="counts").returncode == 0
    for name in ("results.csv", "diff.md", "report.html"):
        (run.root / name).write_bytes((run.root / name).read_bytes()[:-40])
    assert project.snakemake(measure="counts").returncode == 0
    assert len(read_csv(run.root / "results.csv")[-1]) == len(project.results()["linear"])
    assert project.results()["raises"]["devices"] == "1"
    assert (run.root / "report.html").read_text().rstrip().endswith("</html>")

    shutil.copyfile(sound, copied)
    mistyped.write_text(json.dumps({**json.loads(mistyped.read_text()), "metrics": {"graph_breaks": "none"}}))
    done = project.snakemake(measure="counts")
    assert (done.returncode, done.stdout.count("is damaged, so its cell is measured again")) == (1, 2)
    assert [row["status"] for row in project.results().values()] == ["ok", "ok", "error"]


def places_in(value, place=()):
    keys = value if isinstance(value, dict) else range(len(value[:1])) if isinstance(value, list) else ()
    for key in keys:
        yield (*place, key)
        yield from places_in(value[key], (*place, key))


def mistyped(data):
    """Each field in turn, as text where it was not, and else as a list."""
    for *parents, key in places_in(data):
        holder = changed = copy.deepcopy(data)
        for each in parents:
            holder = holder[each]
        holder[key] = [1] if isinstance(holder[key], str) else "x"
        yield (*parents, key), changed


def all_stages(folder):
    run = Run.open(folder)
    results = collect(run)
    diff = stages.judge_run(run, locate.to_read(run.plan.settings))
    stages.closing_lines(run, diff)
    export(results, ["xla", "pytorch", "database"], Path("exported"), None)


@pytest.mark.parametrize("pattern", ["run/cells/branches/*aot*/*.r1.json", "run/plan.json"])
def test_no_field_of_the_wrong_type_gives_a_traceback(project, pattern):
    shutil.copytree(ROOT / "tests" / "released" / "format-1", project.folder, dirs_exist_ok=True)
    (path,) = project.folder.glob(pattern)
    for place, changed in mistyped(json.loads(path.read_text())):
        path.write_text(json.dumps(changed))
        try:
            with mock.patch("os.fsync"):
                all_stages(project.folder / "run")
        except UsageError as refusal:
            assert "plan.json" in str(refusal), place
        except Exception as error:
            pytest.fail(f"{place}: {error!r}")


def test_a_point_with_a_field_of_the_wrong_type_is_damaged(project):
    night(project.suite("linear"), {})
    (path,) = Path("history").glob("*/point.json")
    for place, changed in mistyped(json.loads(path.read_text())):
        path.write_text(json.dumps(changed))
        assert read_points(Path("history"), damaged := []) == [], place
        assert damaged == [path]
