"""What report.html shows of models under load, in real Chromium."""

import pytest
from playwright.sync_api import expect

import four_runs
from benchgrid.core.serving import AtLength, AtRate, Deployment, Served, shipped_folder, write_served
from benchgrid.pipeline import stage_files, stages
from benchgrid.report.html import report_html
from benchgrid.report.serving import serving_lines
from benchgrid.serving.served_model import ServedModel
from benchgrid.timing.timed_model import TimedModel, by_model
from projects import Project, read_csv
from report.chromium import CUT, IN_CHROMIUM, MARKS, VIEW_OF, label_of, three_digits, wait_for_charts
from report.chromium import browser as browser
from report.chromium import shared_tab as shared_tab
from report.chromium import tab as tab

pytestmark = IN_CHROMIUM
ODD = "<img src=x onerror=alert(1)>"
# By backend and replicas. Inductor has the shortest step, and yet eager serves the most.
CAPACITIES = {
    "ranker": {("eager", 2): 912.3, ("eager", 1): 480, ("inductor", 2): 700, ("inductor", 1): None},
    "tagger": {("eager", 2): 61.7, ("eager", 1): 30, ("inductor", 2): 60.9, ("inductor", 1): 33},
    "too_slow": {("eager", 2): 9, ("eager", 1): 5, ("inductor", 2): 12, ("inductor", 1): 7},
}
ROWS = "(rows) => rows.map((row) => [...row.cells].map((each) => each.textContent))"


def made_up_served(cell, replicas, limit_ms):
    deployment = Deployment(2 // replicas, replicas)
    if not (capacity := CAPACITIES[cell.model][cell.backend, replicas]):
        return Served(cell, deployment, f"RuntimeError: {ODD} in {'libtorch_cpu.' * 9}", is_retried=True)
    ms = 400 / capacity
    curve = [
        AtRate(load * capacity, ms / (1 - load) ** 0.5, 1.5 * ms / (1 - load))
        for load in (0.01, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99)
    ]
    by_length = [
        AtLength(low, high, 40, ms * (0.5 + high / 200), 9 * ms) for low, high in ((4, 4), (9, 30), (31, 400))
    ]
    served = Served(cell, deployment, curve=curve, by_length=by_length)
    served.padding_share = 0 if cell.backend == "eager" else 0.31
    if (rate := capacity * (1 - 1.5 * ms / limit_ms) if limit_ms else capacity) <= 0:
        served.why = f"its p99 is {curve[0].p99_ms:.3g} ms even with hardly any load"
        return served
    swing = 0.05 if cell.backend == "eager" else -0.05
    served.requests_per_s, served.by_window = rate, [rate * (1 + swing * each) for each in (1, -1) * 3]
    served.observed = limit_ms and AtRate(0.97 * rate, 2 * ms, 17.3 if replicas == 2 else 500)
    return served


def served_run(folder, served, plain=(), limit_ms=25):
    entry = {"factory": "models.py:linear", "traffic": "models.py:linear"}
    entries = dict.fromkeys(served, entry) | dict.fromkeys(plain, "models.py:linear")

    def outcome(cell):
        if cell.backend == "eager":
            return four_runs.PROVEN
        metrics = {"padding_share": 0.31, "recompiles": 3, "recompile_s": 4.567}
        return {"ms": 5, "turns": 2, "metrics": metrics, **four_runs.PROVEN}

    run = (
        Project(folder)
        .suite(entries=entries)
        .made_up_run(
            outcome,
            backends="eager,inductor",
            plots=False,
            limits={"latency_ms": limit_ms} if limit_ms else {},
            serving=[
                {"threads": 2 // each, "replicas": each, "when": {"model": list(served)}} for each in (2, 1)
            ],
        )
    )
    wanted = {each.cell: each.deployments for each in run.plan.cells}
    for slots in by_model(slot for each in run.plan.cells for slot in run.slots(each.spec)):
        if (model := ServedModel(TimedModel(slots), wanted, run.plan.settings)).wanted:
            found = [made_up_served(cell, each.replicas, limit_ms) for cell in slots for each in wanted[cell]]
            write_served(model.path, found)
    shipped_folder(run.root, "ranker").mkdir(parents=True)
    (shipped_folder(run.root, "ranker") / "load.py").touch()
    stages.report(run, None)
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return served_run(tmp_path_factory.mktemp("served"), CAPACITIES, ["unserved"])


def rate_in(row):
    ends = [row[f"requests_per_s{end}"] for end in ("", "_low", "_high")]
    return "{} ({} to {})".format(*map(three_digits, ends)) if ends[0] else "-"


def deployment_in(row):
    return {"1": "1 replica of 2 threads", "2": "2 replicas of 1 thread"}[row["replicas"]]


def test_the_advice_is_that_of_deploy_csv_and_of_the_terminal(run, tab):
    page, rows = (
        tab.open(run, charts="none"),
        {row["model"]: row for row in read_csv(run.root / "deploy.csv")},
    )
    ranker, tagger = rows["ranker"], rows["tagger"]
    assert (ranker["backend"], ranker["within_noise"], tagger["within_noise"]) == ("eager", "false", "true")
    said = [
        *(f"{rate_in(row)} requests a second with p99 within 25 ms" for row in (ranker, tagger)),
        f"It is {float(ranker['lead']) - 1:.0%} ahead of inductor fp32 b1 with 2 replicas of 1 thread.",
        "It ties with inductor fp32 b1 with 2 replicas of 1 thread.",
        f"For too_slow, {rows['too_slow']['why']}.",
        "But ranker eval inductor fp32 b1 with 1 replica of 2 threads got no rate, and may be faster",
        "ship/ranker",
    ]
    first, part = page.locator("#answers section").first.text_content(), page.inner_text("#served")
    for text in (first, part, "\n".join(serving_lines(run, stages.judge_run(run, None)))):
        assert [each for each in said if each not in text] == []
        assert "Nearest came" in text and "ship/tagger" not in text
    assert f"{label_of(ranker)} with {deployment_in(ranker)}: {rate_in(ranker)}" in first
    assert "fastest" not in page.inner_text("#answers")
    assert page.locator("#advice tbody td:first-child").all_inner_texts() == ["unserved"]


def test_the_tables_have_the_figures_of_serving_csv(run, tab):
    page, rows = tab.open(run, charts="none"), read_csv(run.root / "serving.csv")
    rows.sort(key=lambda row: (row["model"], -float(row["requests_per_s"] or 0)))
    shown = page.locator("#served tbody tr").evaluate_all(ROWS)
    assert len(rows) == 12 and any(ODD in row["why"] for row in rows)
    for row, texts in zip(rows, shown, strict=True):
        costs = ["0%", "-"] if row["backend"] == "eager" else ["31%", "3 in 4.57 s"]
        costs[0] = costs[0] if row["padding_share"] else "-"
        assert texts[:5] == [f"{row['backend']} fp32 b1", deployment_in(row), rate_in(row), *costs]
        sent = [row[name] for name in ("observed_p99_ms", "observed_median_ms", "offered_per_s")]
        observed = sent[0] and "p99 {} ms, median {} ms at {}/s".format(*map(three_digits, sent))
        assert "".join(texts[5:]) == observed + row["why"]


def marks_in(page, chart):
    names = ("marker", "x", "y")
    read = f"""(host) => {{
      const {{ data_source, glyph }} = ({VIEW_OF})(host).model.renderers.at(-2);
      return {list(names)}.map((name) => [...data_source.data[glyph[name].field]]);
    }}"""
    return sorted(zip(*page.locator(f"#chart-{chart} .plot").evaluate(read), strict=True))


def test_the_charts_have_the_tables_figures_follow_the_filters_and_open_cells(run, tab):
    def rows_of(name):
        return [
            row for row in read_csv(run.root / name) if (row["model"], row["backend"]) == ("ranker", "eager")
        ]

    page = tab.open(run, model="ranker", backend="eager")
    wait_for_charts(page, "#lead")
    two, one = rows_of("serving.csv")
    assert [mark for mark in marks_in(page, "load") if mark[0] != "circle"] == [
        *(("diamond", float(row["requests_per_s"]), 25) for row in (one, two)),
        ("square", float(two["offered_per_s"]), float(two["observed_p99_ms"])),
        ("triangle", float(one["offered_per_s"]), pytest.approx(55)),  # its 500 ms are beyond the axis
    ]
    medians = sorted(float(row["median_ms"]) for row in rows_of("latency_by_length.csv"))
    assert sorted(y for _, _, y in marks_in(page, "by_length")) == medians
    plot = page.locator("#chart-load .plot")
    plot.scroll_into_view_if_needed()
    place = f"""(host) => {{
      const {{ x, y }} = ({MARKS})(host), {{ x_scale, y_scale }} = ({VIEW_OF})(host).frame;
      return {{ x: x_scale.compute(x.at(-1)), y: y_scale.compute(y.at(-1)) }};
    }}"""
    plot.click(position=plot.evaluate(place))
    expect(page.locator("#cell-title")).to_contain_text(label_of(two))
    expect(page.locator("#under-load")).to_contain_text(rate_in(two))


@pytest.mark.parametrize("width", [390, 1366])
def test_nothing_is_cut(run, tab, width):
    page = tab.open(run, width, charts="all")
    wait_for_charts(page)
    assert page.locator("#chart-load .plot, #chart-by_length .plot").count() == 6
    assert page.locator("body").evaluate(CUT) == []


def test_a_lone_model_without_a_limit(tmp_path, tab):
    run = served_run(tmp_path, ["tagger"], limit_ms=None)
    page, (row,) = tab.open(run), read_csv(run.root / "deploy.csv")
    wait_for_charts(page, "#lead")
    assert page.locator(".headline").first.inner_text() == "eager fp32 b1 with 2 replicas of 1 thread"
    assert f"{rate_in(row)} requests a second at most" in page.inner_text("#answers")
    assert ("diamond", float(row["requests_per_s"]), 0) in marks_in(page, "load")
    assert "most samples per second" not in page.inner_text("main")


def test_a_run_without_serving_says_nothing_of_load(tmp_path, tab):
    run = (
        Project(tmp_path)
        .suite(entries={"plain": "models.py:linear"})
        .made_up_run(lambda cell: four_runs.PROVEN, backends="eager,inductor", plots=False)
    )
    stages.report(run, None)
    page = tab.open(run, charts="none")
    assert page.locator("#served, #chart-load, #chart-by_length").count() == 0
    assert "under load" not in page.inner_text("body").lower()
    assert "fastest" in page.inner_text("#answers")
    assert page.locator("#advice tbody td:first-child").all_inner_texts() == ["plain"]


def test_the_page_is_the_same_after_the_stage_files(run):
    found = stages.aggregate(run)
    stage_files.write_aggregate(run.root, found)
    stage_files.write_judged(run.root, stages.judge_run(run, None, stage_files.read_aggregate(run)))
    direct, stored = stages.judge_run(run, None, found), stage_files.read_judged(run)
    pairs = [(each.served, each.rival) for each in stored.advice]
    assert pairs == [(each.served, each.rival) for each in direct.advice] and all(pairs[0])
    assert list(report_html(run, stored)) == list(report_html(run, direct))
