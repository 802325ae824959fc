"""A tab of real Chromium, and what the tests of report.html ask of it."""

import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

from benchgrid.core.cell import Cell

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
IN_CHROMIUM = [
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"),
    pytest.mark.xdist_group("browser"),
]
# The page draws a chart once it is near the screen. With this, the query of its address says how near.
NEARNESS = """if (location.search) window.IntersectionObserver = class extends IntersectionObserver {
  constructor(callback) { super(location.search === "?all" ? callback : () => {}, {rootMargin: "9999px"}); }
}"""
VIEW_OF = "(host) => [...Bokeh.index].find((view) => host.contains(view.el))"
MARKS = f"(host) => ({VIEW_OF})(host).model.renderers.at(-1).data_source.data"
# Whatever leaves the window, or the box that holds it. A chart's parts are in shadow trees.
CUT = """(root) => {
  const all = (node) => [...node.querySelectorAll("*")].flatMap(
    (each) => [each, ...(each.shadowRoot ? all(each.shadowRoot) : [])]);
  return all(root).filter((each) => {
    const box = each.getBoundingClientRect();
    if (!box.width || each.closest("details:not([open]) > div")) return false;
    if (each.ownerSVGElement) {
      const whole = each.ownerSVGElement.getBoundingClientRect();
      return each.tagName === "text" && (box.left < whole.left - 1 || box.right > whole.right + 1
        || box.top < whole.top - 2 || box.bottom > whole.bottom + 2);
    }
    if (each.getRootNode() !== document && !each.matches("svg, canvas")) return false;
    const spills = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return box.left < 0 || box.right > innerWidth + 0.5 || spills;
  }).map((each) => each.outerHTML.slice(0, 150));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


class Tab:
    """One for all the tests, since a new one costs more than most of them."""

    def __init__(self, browser):
        context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
        context.add_init_script(NEARNESS)
        self.page, self.mishaps = context.new_page(), []
        for event in ("pageerror", "dialog"):
            self.page.on(event, lambda happened: self.mishaps.append(happened))
        self.page.on("console", lambda said: said.type in ("error", "warning") and self.mishaps.append(said))
        self.page.on(
            "request", lambda request: request.url.startswith("file:") or self.mishaps.append(request)
        )

    def open(self, run, width=1366, charts="", **view):
        """Drawing is most of a test's time, so `charts` may be "none" as well as "all"."""
        self.page.set_viewport_size({"width": width, "height": 768})
        self.page.goto("about:blank")
        self.page.goto(f"{(run.root / 'report.html').as_uri()}{charts and '?' + charts}#{urlencode(view)}")
        self.page.wait_for_selector("#grid tr")
        return self.page


@pytest.fixture(scope="module")
def shared_tab(browser):
    return Tab(browser)


@pytest.fixture
def tab(shared_tab):
    shared_tab.mishaps.clear()
    yield shared_tab
    assert shared_tab.mishaps == []


def wait_for_charts(page, within="main"):
    page.locator(f"{within} .plot").first.wait_for(state="attached")
    page.locator(f"{within} [aria-busy]").first.wait_for(state="detached")


def label_of(row):
    return Cell.of(row).label


def three_digits(text):
    return f"{float(text):.0f}" if float(text) >= 100 else f"{float(text):#.3g}".rstrip(".")
