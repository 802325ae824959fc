"""report.html in real Chromium."""

import itertools
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from playwright.sync_api import expect

import four_runs
from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from benchgrid.report import plots
from benchgrid.report.drawing import save, styled
from projects import Project, read_csv
from report.chromium import CUT, IN_CHROMIUM, MARKS, VIEW_OF, label_of, three_digits, wait_for_charts
from report.chromium import browser as browser
from report.chromium import shared_tab as shared_tab
from report.chromium import tab as tab

pytestmark = IN_CHROMIUM
ODD = ["<img src=x onerror=alert(1)>", "=1+1", "$a_b$", "</script><!--", "__proto__"]


UNITS = {
    "compile_s": " s",
    "peak_mem_mb": " MB",
    "step_ms": " ms",
    "step_ms_mean": " ms",
    "samples_per_s": "/s",
}
# Each lane's texts, with the mark that the chart has at its height.
LANES = f"""() => [...document.querySelectorAll(".lanes")].flatMap((chart) => {{
  const marks = ({MARKS})(chart);
  return [...chart.querySelectorAll(".lane")].map((lane) => {{
    const {{ top, bottom }} = lane.getBoundingClientRect(), start = chart.getBoundingClientRect().top;
    return {{
      chart: chart.closest("section").id.slice(6),
      title: chart.previousSibling.textContent,
      cell: lane.querySelector("a")?.dataset.cell,
      name: lane.querySelector(".name").textContent,
      text: lane.querySelector(".value").textContent,
      marks: marks.x.filter((_, at) => top < start + marks.y[at] && start + marks.y[at] < bottom),
    }};
  }});
}})"""
GRID = """() => [...document.querySelectorAll("#grid .cell button")].map(
  (button) => [Number(button.dataset.cell), button.firstChild.textContent, button.style.background])"""


@pytest.fixture
def visit(tab):
    def open_report(run, baseline=None, **view):
        stages.report(run, baseline and Location(baseline))
        return tab.open(run, **view)

    return open_report


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each kind, with its report written."""
    made = {}
    for kind, make in four_runs.KINDS.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp(kind))
            patch.setattr("benchgrid.report.trend_plots.write_trend_plots", lambda history: None)
            made[kind], baseline = make(Project(folder), plots=False)
            stages.report(made[kind], baseline)
    return made


def models_in(page):
    return page.locator("#grid tbody th").all_inner_texts()


def open_cell(page, number):
    page.locator(f"#grid [data-cell='{number}']").dispatch_event("click")
    expect(page.locator("dialog")).to_be_visible()
    return page.locator("dialog")


def with_ends(row, value, low, high, digits):
    text = f"{float(row[value]):.{digits}f}×"
    return f"{text} ({float(row[low]):.{digits}f} to {float(row[high]):.{digits}f})" if row[low] else text


def ratio_in(row):
    return with_ends(row, "ratio", "ratio_low", "ratio_high", 3) if row["ratio"] else "-"


class Tables:
    """A run's files, read with nothing of the report's code."""

    def __init__(self, run):
        self.results, self.summary, self.deploy = (
            read_csv(run.root / f"{name}.csv") for name in ("results", "summary", "deploy")
        )
        self.labels = list(map(label_of, self.results))
        self.verdicts = defaultdict(dict)
        for row in read_csv(run.root / "diff.csv"):
            self.verdicts[self.labels.index(label_of(row))][row["metric"]] = row
        for row in read_csv(run.root / "compare.csv") if run.plan.settings.compare else ():
            self.verdicts[self.labels.index(label_of(row | {"variant": "channels_last"}))][row["metric"]] = (
                row
            )
        self.commands = re.findall(r"^    (\S.*)$", (run.root / "diff.md").read_text(), re.MULTILINE)

    def lane(self, chart, title, cell, name):
        """The value of its mark, and how its text begins."""
        if cell is None:
            (row,) = (
                row for row in self.summary if row["backend"] == name and title.endswith(row["precision"])
            )
            return row["geomean_speedup"], with_ends(row, "geomean_speedup", "geomean_low", "geomean_high", 2)
        row = self.results[int(cell)]
        if chart in ("changes", "compared"):
            step = self.verdicts[int(cell)]["step_ms"]
            return step["ratio"], f"{ratio_in(step)} {step['verdict']}"
        if chart == "speedup":
            return row[chart], row[chart] and with_ends(row, chart, "speedup_low", "speedup_high", 2)
        column = {"compile_time": "compile_s", "memory": "peak_mem_mb"}[chart]
        return row[column], three_digits(row[column]) + UNITS[column]


def assert_charts_agree(page, tables):
    lanes = page.evaluate(LANES)
    assert len(lanes) > len(tables.results)
    for lane in lanes:
        value, text = tables.lane(lane["chart"], lane["title"], lane.get("cell"), lane["name"])
        assert lane["marks"] == ([float(value)] if value else []), lane
        assert lane["text"].startswith(text) and (value or "×" not in lane["text"]), lane


def assert_grid_agrees(page, tables):
    columns = page.locator("#figure option").evaluate_all("(all) => all.map((each) => each.value)")
    assert {"step_ms", "step_ms_mean", "peak_mem_mb"} <= set(columns)
    for column in columns:
        page.select_option("#figure", column)
        for number, text, colour in page.evaluate(GRID):
            row, step = tables.results[number], tables.verdicts.get(number, {}).get("step_ms", {})
            if column in UNITS:
                wanted = [three_digits(row[column])] if row[column] else []
                assert not colour
            elif column in row:
                wanted = [f"{float(row[column]):.2f}"] if row[column] and "own control" not in text else []
            else:
                wanted = [f"{float(step['ratio']):.3f}"] if step.get("ratio") else []
                assert not wanted or text.endswith(step["verdict"])
            assert re.findall(r"\d[\d.]*", text) == wanted, (column, row)


def assert_advice_agrees(page, tables):
    shown = page.locator("#advice tbody tr").evaluate_all(
        "(all) => all.map((row) => row.innerText.split('\\t'))"
    )
    for texts, row in zip(shown, tables.deploy, strict=True):
        cell = tables.results[tables.labels.index(label_of(row))]
        columns = ("samples_per_s", "step_ms_mean", "peak_mem_mb")
        assert [texts[3], texts[4], texts[6]] == [three_digits(cell[name]) + UNITS[name] for name in columns]
        assert float(texts[3][:-2]) * float(texts[4][:-3]) == pytest.approx(1000, rel=0.01)
        assert texts[7].startswith(row["repaid_after_steps"])
        assert row["within_noise"] != "false" or texts[8].startswith(f"{float(row['lead']) - 1:.0%} over")
    commands = page.locator("#advice pre").all_text_contents()
    assert commands == [row["command"] for row in tables.deploy if row["command"]]


def assert_answers_agree(page, tables):
    """Every ratio on the first screen is one that the tables have, on the line of its cell if it has one."""
    lines = page.locator("#answers li").evaluate_all(
        "(all) => all.map((line) => [line.firstChild.dataset?.cell, line.textContent])"
    )
    for cell, text in lines:
        if cell is None:
            columns = ("geomean_speedup", "geomean_low", "geomean_high")
            known = {f"{float(row[name] or 0):.2f}" for row in tables.summary for name in columns}
        else:
            rows = tables.verdicts.get(int(cell), {}).values()
            known = {
                f"{float(row[end] or 0):.3f}" for row in rows for end in ("ratio", "ratio_low", "ratio_high")
            }
        assert set(re.findall(r"(?<![\d.])\d+\.\d{2,}", text)) <= known, text
    ran = [row for row in tables.results if row["status"] == "ok"]
    wanted = {"not proven": sum(row["proven"] == "false" for row in ran)}
    for row in tables.results:
        for note in filter(None, row["notes"].split(" | ")):
            wanted[note.partition(":")[0]] = wanted.get(note.partition(":")[0], 0) + 1
    for row in (row for rows in tables.verdicts.values() for row in rows.values()):
        name = f"{row['metric']} is inconclusive"
        wanted[name] = wanted.get(name, 0) + (row["verdict"] == "inconclusive")
    links = page.locator("#answers section", has_text="How far").locator("[data-group]")
    counts = links.evaluate_all("(all) => all.map((link) => [link.dataset.group, parseInt(link.text)])")
    assert dict(counts) == {name: number for name, number in wanted.items() if number}


def assert_panel_agrees(page, tables, number):
    panel, row = open_cell(page, number), tables.results[number]
    figures = panel.locator("dl div").evaluate_all(
        "(all) => all.map((each) => [...each.children].map((part) => part.textContent))"
    )
    assert dict(figures) == {
        name: row[name] for name in list(row)[9:] if row[name] and name not in ("reason", "notes")
    }
    shown = (
        panel.locator("#verdicts, #comparison")
        .locator("tbody tr")
        .evaluate_all("(all) => all.map((row) => [...row.cells].map((each) => each.textContent))")
    )
    verdicts = tables.verdicts.get(number, {})
    assert {each[0] for each in shown} >= {
        name for name, each in verdicts.items() if each["verdict"] == "regressed"
    }
    for metric, verdict, ratio, _, _, why in shown:
        assert (verdict, ratio, why) == (
            verdicts[metric]["verdict"],
            ratio_in(verdicts[metric]),
            verdicts[metric]["why"],
        )
    return panel


# For each kind: a cell, its panel's title, and how many of diff.md's commands are about it.
TELLING = {
    "passing": ("resnet18 eval inductor fp32 b1", "ok", 0),
    "failing": ("dies eval inductor fp32 b1", "crash", 1),
    "regressed": ("hf_DistilBert eval inductor fp32 b1", "regressed", 2),
    "compared": ("resnet18 eval eager fp32 channels_last b1", "regressed against base", 1),
}


@pytest.mark.parametrize("kind", TELLING)
def test_every_figure_and_command_is_the_tables_and_nothing_is_cut(runs, tab, kind):
    tables, page = Tables(runs[kind]), tab.open(runs[kind], charts="all")
    wait_for_charts(page)
    for check in (assert_answers_agree, assert_charts_agree, assert_advice_agrees, assert_grid_agrees):
        check(page, tables)
    assert page.locator("#steps pre").all_text_contents() == tables.commands
    assert page.locator("body").evaluate(CUT) == []

    page.set_viewport_size({"width": 390, "height": 768})
    page.wait_for_selector("#advice.stacked")
    wait_for_charts(page)
    assert_charts_agree(page, tables)
    assert page.locator("body").evaluate(CUT) == []

    label, title, commands = TELLING[kind]
    panel = assert_panel_agrees(page, tables, tables.labels.index(label))
    expect(page.locator("#cell-title")).to_have_text(f"{label}: {title}")
    own = [each for each in tables.commands if label in each or f"models={label.split()[0]} " in each]
    shown = [each for each in panel.locator("#commands pre").all_text_contents() if " repro " not in each]
    assert (shown, len(own)) == (own, commands)
    assert panel.evaluate(CUT) == []


def test_a_step_time_has_one_verdict_where_the_host_drifted_and_the_history_ends_at_the_headline(runs, tab):
    page, tables = tab.open(run := runs["regressed"]), Tables(run)
    number = tables.labels.index(TELLING["regressed"][0])
    step = tables.verdicts[number]["step_ms"]
    assert float(step["current"]) / float(step["baseline"]) == pytest.approx(1.49, abs=0.01)
    expect(page.locator("#answers section").first).to_contain_text("step_ms improved: 0.909×")
    expect(page.locator(f"#grid [data-cell='{number}']")).to_contain_text("step_ms improved")
    expect(page.locator("#chart-changes .lanes")).to_be_in_viewport(ratio=1)

    (headline,) = (row["geomean_speedup"] for row in tables.summary if row["backend"] == "inductor")
    chart = page.locator("#chart-trends")
    chart.scroll_into_view_if_needed()
    wait_for_charts(page, "#chart-trends")
    expect(chart.locator(".legend")).to_contain_text(f"inductor {float(headline):.2f}×")
    assert {"night 1", "night 6"} <= set(chart.locator("svg text").all_text_contents())
    drawn = chart.locator(".plot").evaluate(MARKS)["y"]
    trends = read_csv(Path(run.plan.settings.directory, "history", "trends.csv"))
    assert drawn == [float(row["shared_geomean"]) for row in trends]
    panel = open_cell(page, 1)
    expect(panel.locator("#history li")).to_contain_text("night 5: -50%, with torch 2.8.0 -> 2.9.0")
    expect(panel.locator("#commands")).to_contain_text("models=resnet18")


def test_the_first_screen_leads_with_a_comparison_or_else_with_the_terminals_ties(runs, tab):
    page = tab.open(runs["compared"], charts="none")
    expect(page.locator("#answers section").first).to_contain_text("regressed: 1.240× (1.194 to 1.288)")
    expect(page.locator("#grid [data-cell='1']")).to_have_text("1.240× regressed")
    assert "1.00×" not in page.locator("main").inner_text()
    page = tab.open(runs["passing"])
    expect(page.locator("#chart-speedup")).to_be_in_viewport(ratio=1)
    tie = "a tie of inductor 1.03× (1.01 to 1.05), aot_eager 0.99× (0.98 to 1.01); then eager"
    expect(page.locator("#answers section").first).to_contain_text(tie)

    # A mark opens its cell.
    wait_for_charts(page, "#chart-speedup")
    plot = page.locator("#chart-speedup .plot").first
    x, y = plot.evaluate(f"""(host) => {{
      const {{ frame }} = ({VIEW_OF})(host), {{ x, y }} = ({MARKS})(host);
      return [frame.x_scale.compute(x.at(-1)), frame.y_scale.compute(y.at(-1))];
    }}""")
    plot.click(position={"x": x, "y": y})
    expect(page.locator("#cell-title")).to_contain_text("timm_vision_transformer eval aot_eager fp32")


def test_filters_show_on_the_first_screen_and_the_grid_and_charts_follow_them(runs, tab):
    page = tab.open(runs["regressed"], width=390, status="any problem")
    expect(page.locator("#filtered")).to_be_in_viewport(ratio=1)
    expect(page.locator("#filtered")).to_contain_text("4 of 12 cells: any problem")
    lit = page.locator("#grid .cell:not(.filtered-out)")
    assert models_in(page) == ["resnet18", "hf_DistilBert", "flaky_net"]
    assert (lit.count(), page.locator("#chart-memory .lane").count()) == (4, 3)
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Model", exact=True).fill("resnet ")
    assert (models_in(page), lit.count(), page.locator("#chart-speedup .lane").count()) == (
        ["resnet18"],
        1,
        1,
    )
    page.locator("#chart-speedup").scroll_into_view_if_needed()
    wait_for_charts(page, "#chart-speedup")
    assert page.locator("#chart-speedup .plot").evaluate(MARKS)["x"] == [2]
    page.get_by_role("link", name="8 cells").click()
    expect(lit).to_have_count(8)
    expect(lit.first).to_be_in_viewport()
    page.get_by_role("button", name="Clear").click()
    expect(lit).to_have_count(12)


def test_failures_and_doubts_are_named_and_the_grid_sorts(runs, tab):
    page = tab.open(runs["failing"], charts="none")
    failed, *_, trust = page.locator("#answers section").all_inner_texts()
    assert "3 of 14 cells" in failed and "By outcome: 1 inaccurate, 1 crash, 1 error." in failed
    assert "1 cell: not proven (resnet18 eval aot_eager fp32 b1)" in trust
    texts = page.locator("#grid [data-label=inductor]").all_inner_texts()
    assert texts == ["▲ 5.00×", "▼ 0.50×", "tie 1.01×", "✗ inaccurate", "✗ crash"]
    for first in ("resnet18", "hf_DistilBert"):
        page.locator("#grid thead").get_by_text("inductor").click()
        assert models_in(page)[0] == first
    expect(page.locator("#legend").get_by_text("surely faster")).to_be_visible()
    page.select_option("#figure", "peak_mem_mb")
    expect(page.locator("#legend").get_by_text("surely faster")).to_be_hidden()


def test_the_view_is_in_the_address_and_back_undoes_each_step(runs, tab):
    page = tab.open(runs["failing"], charts="none")
    page.get_by_label("Model", exact=True).press_sequentially("re")
    page.get_by_label("Model", exact=True).fill("_")
    page.select_option("#figure", "step_ms")
    page.locator("#grid thead").get_by_text("inductor").click()
    page.get_by_role("link", name="Charts").click()
    page.locator("#grid .cell button").last.click()
    both = ["hf_DistilBert", "timm_vision_transformer"]
    page.reload()
    expect(page.locator("dialog")).to_be_visible()
    expect(page.locator("#cell-title")).to_contain_text("hf_DistilBert eval aot_eager")
    assert (models_in(page), page.input_value("#figure")) == (both[::-1], "step_ms")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    everything = [*four_runs.MODELS, "wrong", "dies"]
    for rows in (both, both, everything):
        page.go_back()
        expect(page.locator("#grid tbody th")).to_have_text(rows)
    expect(page.get_by_label("Model", exact=True)).to_have_value("")
    page.goto(page.url.partition("#")[0] + "#sort=axis:nothing&status=absent&cell=gone&show=constructor")
    expect(page.locator("#grid tbody th")).to_have_text(everything)


def test_a_cell_opens_by_keyboard_and_users_text_stays_text(project, visit):
    cell = {
        "breaks": [7],
        "proofs": {"backend": {"holds": True, "seen": ODD[0]}},
        "top_operators": [{"name": "aten::mm", "calls_per_step": 2, "ms_per_step": 1.5}],
        "warm_up": [{"seconds": 2, "compiled": True}],
        **{"samples_ms": [5.0] * 4, "calls_ms": ([1.0] * 9 + [41.0]) * 4, "batches": 10},
    }
    project.suite(entries=dict.fromkeys(ODD, "models.py:linear"))
    run = project.made_up_run(lambda _: cell, backends="eager,inductor", plots=False)
    run.slots(run.plan.cells[3].spec)[0].log.write_text(f"first\nlast words {ODD[3]}\n")
    stages.update_baseline(run, collect(run), project.folder / "expected.csv", False)
    page = visit(run, project.folder / "expected.csv", charts="none")
    assert models_in(page) == ODD
    expect(page.locator("#answers")).to_contain_text("Nothing, but time was not compared")
    expect(page.locator("#advice")).to_contain_text(re.compile("41.0 ms.*within the noise"))
    page.locator("#grid thead button").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    texts = "=1+1 eval inductor", "✓ holds", "net.py:7", "aten::mm", "2000 ms (compiled)", "mean of 10 calls"
    for text in (*texts, ODD[0], ODD[3]):
        expect(page.locator("dialog")).to_contain_text(text)
    assert page.locator("#calls .plot").get_attribute("aria-label") == "40 calls, from 1 ms to 41 ms"
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    assert page.evaluate("navigator.clipboard.readText()").endswith("'=1+1 eval inductor fp32 b1'")
    page.keyboard.press("Escape")
    expect(page.locator("#grid [data-cell='3']")).to_be_focused()
    assert page.locator("img").count() == 0


def test_a_large_run_is_drawn_a_part_at_a_time_and_leads_with_a_culprit(project, visit):
    run = project.suite(entries={f"m{n}": "models.py:linear" for n in range(210)}).made_up_run(
        lambda cell: {"accuracy": "fail"} if cell.model == "m0" else {}, measure="accuracy", plots=False
    )
    (slot,) = run.slots(run.plan.cells[0].spec)
    culprit = {"operator": "aten.silu", "module": "blocks.7.act", "source": "models.py:41"}
    slot.findings.parent.mkdir(parents=True, exist_ok=True)
    slot.findings.write_text(json.dumps({"record_ended": slot.outcome().origin.ended, "culprits": [culprit]}))
    page = visit(run, charts="none")
    first = page.locator("#answers section").first
    expect(first).to_contain_text("explain found aten.silu in blocks.7.act (models.py:41)")
    assert len(models_in(page)) == 100
    page.locator("#more-cells").click()
    expect(open_cell(page, 209)).to_contain_text("'m209 eval eager fp32 b1'")


TEXT_BOXES = """() => [...document.querySelectorAll("text")].map((text) => {
  const { left, top, right, bottom } = text.getBoundingClientRect();
  return [text.textContent, left, top + 2, right, bottom - 2];
})"""


def test_long_and_chinese_names_are_whole_in_the_page_and_in_the_plots(project, visit):
    names = [
        "通义千问-大型语言模型-指令微调版本-七十亿参数",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ]
    leads = dict(zip(names, (1.23496, 1.9), strict=True))  # the first is 1.235 to four digits
    run = project.suite(entries=dict.fromkeys(names, "models.py:linear")).made_up_run(
        lambda cell: {"turns": leads[cell.model] if cell.backend != "eager" else 1},
        backends="eager,inductor",
        plots=False,
    )
    page = visit(run, width=390)
    page.locator("#chart-speedup").scroll_into_view_if_needed()
    wait_for_charts(page, "#chart-speedup")
    assert page.locator("body").evaluate(CUT) == []
    expect(page.locator("#grid [data-cell='1']")).to_have_text("▲ 1.23×")
    drawings = plots.drawings(run.root / "results.csv", "eager")
    for name in ("speedup", "speedup_curves", "compile_vs_speedup", "memory"):
        with styled():
            save(drawings[name](), project.folder, name)
        page.goto((project.folder / f"{name}.svg").as_uri())
        boxes, whole = page.evaluate(TEXT_BOXES), page.locator("svg").bounding_box()
        assert [text for text, left, _, right, _ in boxes if left < 0 or right > whole["width"]] == [], name
        overlapping = [
            (a[0], b[0])
            for a, b in itertools.combinations(boxes, 2)
            if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
        ]
        assert overlapping == [], name
        assert name not in ("speedup", "memory") or set(names) <= {box[0] for box in boxes}
