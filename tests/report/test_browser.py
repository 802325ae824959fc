"""report.html in real Chromium."""

import io
import itertools
import json
import shutil
from pathlib import Path

import numpy
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright

from benchgrid.analysis.history import add_to_history
from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from projects import read_csv

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"),
    pytest.mark.xdist_group("browser"),
]
ODD = ["<img src=x onerror=alert(1)>", "=1+1", "$a_b$", "</script><!--", "__proto__"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    context, mishaps = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True), []
    context.grant_permissions(["clipboard-read", "clipboard-write"])

    def open_report(run, baseline=None):
        stages.report(run, baseline and Location(baseline if isinstance(baseline, Path) else baseline.root))
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda happened: mishaps.append(happened))
        page.on(
            "request", lambda request: request.url.startswith(run.root.as_uri()) or mishaps.append(request)
        )
        page.goto((run.root / "report.html").as_uri())
        return page

    yield open_report
    context.close()
    assert mishaps == []


def models_in(page):
    return page.locator("#grid tbody th").all_inner_texts()


def test_the_first_screen_answers_and_the_grid_sorts_and_filters(project, visit):
    inductor = {"fast": {"ms": 2, "breaks": [7]}, "slow": {"ms": 20}, "wrong": {"accuracy": "fail"}}
    inductor |= {"dies": {"status": "crash"}, "lies": {"status": "invalid"}, "left": {}}
    skip = [{"model": "left", "backend": "inductor", "reason": "a rule"}]
    project.suite(entries=dict.fromkeys(inductor, "models.py:linear"), skip=skip)
    config = {"backends": "eager,inductor", "modes": "eval,train"}
    before = project.made_up_run(run="before", **config)
    run = project.made_up_run(
        lambda cell: inductor[cell.model] if cell.backend == "inductor" else {}, **config
    )
    page = visit(run, before)
    for answer, text in zip(
        page.locator("#answers section").all(),
        ["regressed", "6 of 22", "inductor 1.58×", "4 timed in turns"],
        strict=True,
    ):
        expect(answer).to_contain_text(text)
        expect(answer).to_be_in_viewport(ratio=1)

    page.get_by_label("Mode", exact=True).select_option("train")
    texts = [text.partition(" ·")[0] for text in page.locator("#grid td:last-child").all_inner_texts()]
    assert texts == [
        "▲ 5.00×",
        "▼ 0.50×",
        "✗ inaccurate",
        "✗ crash",
        "? invalid",
        "skipped",
    ]
    for order in (["fast", "slow"], ["slow", "fast"]):
        page.locator("#grid thead").get_by_text("inductor").click()
        assert models_in(page)[:2] == order
    page.get_by_label("Status").select_option("any problem")
    assert models_in(page) == ["wrong", "dies", "lies"]


def test_a_cell_opens_by_keyboard_and_users_text_stays_text(project, visit):
    proofs = {"backend": {"holds": True, "seen": ODD[0]}}
    operators = [{"name": "aten::mm", "calls_per_step": 2, "ms_per_step": 1.5}]
    cell = {
        "breaks": [7],
        "proofs": proofs,
        "top_operators": operators,
        "warm_up": [{"seconds": 2, "compiled": True}],
    }
    run = project.suite(entries=dict.fromkeys(ODD, "models.py:linear")).made_up_run(
        lambda _: cell, backends="eager,inductor"
    )
    run.slots(run.plan.cells[3].spec)[0].log.write_text(f"first\nlast words {ODD[3]}\n")
    page = visit(run)
    assert models_in(page) == ODD
    page.locator("#grid thead button").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    for text in (
        "=1+1 eval inductor",
        "✓ holds",
        ODD[0],
        "net.py:7",
        "aten::mm",
        "2,000 ms (compiled)",
        ODD[3],
        "benchgrid repro",
    ):
        expect(page.locator("dialog")).to_contain_text(text)
    assert page.locator("dialog circle").count() == 5
    page.keyboard.press("Escape")
    expect(page.locator("#grid [data-cell='3']")).to_be_focused()
    expect(page.locator("#advice")).to_contain_text("within the noise")
    assert page.locator("figure img").count() == len(list(run.root.glob("plots/*.png"))) == 5
    assert page.locator("img:not(figure img)").count() == 0
    assert "$a_b$" in (run.root / "plots" / "speedup.svg").read_text()


def test_a_list_of_inputs_shows_its_latency_and_its_single_calls(project, visit):
    record = {"samples_ms": [5.0] * 4, "calls_ms": ([1.0] * 9 + [41.0]) * 4, "batches": 10}
    page = visit(project.suite("linear").made_up_run(lambda cell: record))
    expect(page.locator("#advice")).to_contain_text("41 ms")
    page.locator("#advice [data-cell]").click()
    expect(page.locator("dialog")).to_contain_text("each the mean of 10 calls")
    expect(page.get_by_role("img", name="40 calls, from 1 ms to 41 ms")).to_be_visible()


def test_a_large_run_is_drawn_a_part_at_a_time(project, visit):
    run = project.suite(entries={f"m{n}": "models.py:linear" for n in range(260)}).made_up_run(
        measure="counts"
    )
    page = visit(run)
    assert len(models_in(page)) == 100
    page.locator("#more-cells").click()
    page.locator("#grid .cell button").last.click()
    expect(page.locator("#cell-title")).to_contain_text("m259")
    expect(page.locator("dialog")).to_contain_text("'m259 eval eager fp32 b1'")


LEADS = {"fast": 2.5, "level": 1.01, "slow": 0.7}


def paired_run(project, leads=LEADS, **config):
    def outcome(cell):
        lead = 1 if cell.backend == "eager" else leads[cell.model]
        return {"ms": 10 / lead, "turns": lead}

    project.suite(entries=dict.fromkeys(leads, "models.py:linear"))
    return project.made_up_run(outcome, **{"backends": "eager,inductor", **config})


def test_the_first_screen_has_a_picture_of_the_speed_ups_with_their_intervals(project, visit):
    page = visit(paired_run(project))
    expect(page.locator("#chart")).to_be_in_viewport(ratio=1)
    assert page.locator("#chart .ratio").all_inner_texts()[1:] == [
        "2.50× (2.45 to 2.55)",
        "1.01× (0.99 to 1.03) tie",
        "0.70× (0.69 to 0.71)",
    ]
    one = page.locator("#chart .one").first.bounding_box()["x"]
    bars = [each.bounding_box() for each in page.locator("#chart .interval").all()[1:]]
    assert [(bar["x"] > one, bar["x"] + bar["width"] > one) for bar in bars] == [(1, 1), (0, 1), (0, 0)]


def test_a_tie_is_called_a_tie_and_time_that_was_not_compared_is_said(project, visit):
    project.suite("linear")
    leads = {"eager": 1, "inductor": 2.02, "aot_eager": 2}
    run = project.made_up_run(lambda cell: {"turns": leads[cell.backend]}, backends=list(leads))
    stages.update_baseline(run, collect(run), project.folder / "expected.csv", False)
    page = visit(run, project.folder / "expected.csv")
    fastest, changed, *_ = page.locator("#answers section").all_inner_texts()
    assert "a tie of inductor 2.02× (1.98 to 2.06), aot_eager 2.00× (1.96 to 2.04); then eager" in fastest
    assert "Nothing, but time was not compared" in changed


def test_the_view_is_in_the_address_and_back_undoes_each_step(project, visit):
    page = visit(paired_run(project))
    page.get_by_label("Model").press_sequentially("le")
    page.get_by_label("Model").fill("l")
    page.get_by_label("Show").select_option("step_ms")
    page.locator("#grid thead").get_by_text("inductor").click()
    page.get_by_role("link", name="Plots").click()
    page.locator("#grid .cell button").last.click()
    for _ in range(2):
        expect(page.locator("dialog")).to_be_visible()
        expect(page.locator("#cell-title")).to_contain_text("level eval inductor")
        assert (models_in(page), page.get_by_label("Show").input_value()) == (["slow", "level"], "step_ms")
        page.reload()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    for rows in (["level", "slow"], ["level", "slow"], list(LEADS)):
        page.go_back()
        expect(page.locator("#grid tbody th")).to_have_text(rows)
    expect(page.get_by_label("Model")).to_have_value("")
    page.goto(page.url.partition("#")[0] + "#sort=axis:nothing&mode=absent&cell=gone&show=constructor")
    expect(page.locator("#grid tbody th")).to_have_text(list(LEADS))


def test_a_command_is_copied_by_keyboard_and_the_grid_has_a_legend(project, visit):
    page = visit(paired_run(project))
    for mark in ("▲", "▼", "tie", "✗", "?", "bluer"):
        expect(page.locator("#legend")).to_contain_text(mark)
    page.locator("#grid .cell button").last.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    assert page.evaluate("navigator.clipboard.readText()").endswith("'slow eval inductor fp32 b1'")


def test_a_figure_is_the_tables_rounded_once(project, visit):
    page = visit(run := paired_run(project, {"near_a_half": 1.23496}))  # 1.235 to four digits
    row = read_csv(run.root / "results.csv")[1]
    assert row["speedup"] == "1.23496"
    expect(page.locator("#grid .cell button").last).to_have_text("▲ 1.23×")
    page.locator("#grid .cell button").last.click()
    expect(page.locator("dl div", has_text="speedup_low").first).to_contain_text(row["speedup_low"])


def test_what_needs_action_comes_first_with_its_culprit(project, visit):
    run = project.suite("linear").made_up_run(lambda cell: {"accuracy": "fail"}, backends="inductor")
    (slot,) = run.slots(run.plan.cells[0].spec)
    culprit = {"operator": "aten.silu", "module": "blocks.7.act", "source": "models.py:41"}
    slot.findings.parent.mkdir(parents=True, exist_ok=True)
    slot.findings.write_text(json.dumps({"record_ended": slot.outcome().origin.ended, "culprits": [culprit]}))
    first = visit(run).locator("#answers section").first
    expect(first).to_contain_text("explain found aten.silu in blocks.7.act (models.py:41)")


def test_a_cell_opens_to_its_line_over_time_with_what_changed_at_each_step(project, visit):
    for night, (lead, torch) in enumerate([(2, "2.8")] * 3 + [(1.5, "2.9")] * 3):
        shutil.rmtree(project.run, ignore_errors=True)
        run = project.suite("linear").made_up_run(
            lambda cell, lead=lead, torch=torch: {"turns": lead, "versions": {"torch": torch}},
            backends="inductor",
            history="history",
            label=f"night {night}",
        )
        add_to_history(run, collect(run), project.folder / "history")
    page = visit(run)
    page.locator("#grid .cell button").click()
    expect(page.locator("#history circle")).to_have_count(6)
    expect(page.locator("#history li")).to_contain_text("night 3: -25%, with torch 2.8 -> 2.9")


TEXT_BOXES = """() => [...document.querySelectorAll("text")].map((text) => {
  const { left, top, right, bottom } = text.getBoundingClientRect();
  return [text.textContent, left, top + 2, right, bottom - 2];
})"""


def test_labels_are_whole_and_apart_in_a_narrow_dark_window_and_in_chinese(project, visit):
    names = [
        "通义千问-大型语言模型-指令微调版本-七十亿参数",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ]
    page = visit(run := paired_run(project, dict(zip(names, (2, 1.9), strict=True))))
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for image in page.locator("figure img").all():
        image.scroll_into_view_if_needed()
        assert (
            image.evaluate("async (image) => (await image.decode(), image.width / image.naturalWidth)") == 1
        )
        assert numpy.median(imread(io.BytesIO(image.screenshot()))[..., :3]) < 0.1
    for plot in run.root.glob("plots/*.svg"):
        page.goto(plot.as_uri())
        boxes, whole = page.evaluate(TEXT_BOXES), page.locator("svg").bounding_box()
        assert [text for text, left, _, right, _ in boxes if left < 0 or right > whole["width"]] == [], (
            plot.name
        )
        overlapping = [
            (a[0], b[0])
            for a, b in itertools.combinations(boxes, 2)
            if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
        ]
        assert overlapping == [], plot.name
        assert plot.stem not in ("speedup", "memory") or set(names) <= {box[0] for box in boxes}
