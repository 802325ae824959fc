"""report.html in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages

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

    def open_report(run, baseline=None):
        stages.report(run, baseline and Location(baseline.root))
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda happened: mishaps.append(happened))
        page.on("request", lambda request: request.url.endswith("report.html") or mishaps.append(request))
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
        ["inductor 1.58×", "regressed", "6 of 22", "4 unpaired, with wide intervals"],
        strict=True,
    ):
        expect(answer).to_contain_text(text)
        expect(answer).to_be_in_viewport(ratio=1)

    page.get_by_label("Mode", exact=True).select_option("train")
    texts = [text.partition(" ·")[0] for text in page.locator("#grid td:last-child").all_inner_texts()]
    assert texts == [
        "▲ 5.00×, unpaired",
        "▼ 0.50×, unpaired",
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
    assert page.locator("figure img").count() == 3
    assert page.locator("img:not(figure img)").count() == 0
    assert "$a_b$" in (run.root / "plots" / "speedup.svg").read_text()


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
