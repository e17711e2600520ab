"""Chromium on the page. Any console message, script error or request to another site fails a test."""

import csv
import io
import os
import shutil
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from sdrindex import Index

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 340, "height": 640}
MARGIN = 8  # pixels around the grid
COLOURS = {"blue": (0, 114, 178), "pale": (148, 198, 232), "orange": (230, 159, 0), "black": (20, 26, 36)}
PRESIDENTS = ["Abraham Lincoln", "Theodore Roosevelt", "Franklin Roosevelt", *(f"President {x}" for x in "ABCDEFGHI")]
MOTTOES = ["=1+1", '"=2+2"', " @SUM(A1)", "-3 apples", 'Ça "va",\n=4+4\t=5', "plain"]
REFRAIN = "The river runs past the mill and the quokka sleeps beside it all through the long and quiet afternoon. "

expect.set_options(timeout=20_000)


class ExplorerPage:
    """A Playwright page, with the actions that the explorer's tests share."""

    def __init__(self, page, api):
        self._page, self.api, self.errors = page, api, []
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url.startswith("http://127.0.0.1:") or self.errors.append(request.url)
        )

    def __getattr__(self, name):
        return getattr(self._page, name)

    def open_view(self, view, **parameters):
        """Go to an address as a link would, once the page is loaded."""
        self.goto(f"{self.api.base_url}#{view}?{urlencode(parameters)}")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.wait_for_function("() => history.state?.entryId && !document.querySelector('[aria-busy=true]')")

    def submit_field(self, field, text):
        self.fill(field, text)
        self.press(field, "Enter")

    def apply_sql(self, where):
        if self.is_hidden("#where"):
            self.click("#toggle-filter-sql")
        self.submit_field("#where", where)

    def add_condition(self, field, value, operator=None):
        self.click("#toggle-filter-builder")
        self.select_option("#filter-field", label=field)
        if operator:
            self.select_option("#filter-operator", label=operator)
        self.submit_field("#filter-value", value)

    def expect_filter(self, labels, count_text):
        expect(self.locator("#filter-conditions bdi")).to_have_text(labels)
        expect(self.locator("#article-count")).to_contain_text(count_text)

    def download_rows(self, selector):
        """The rows of the first Download CSV button in `selector`, checked for the mark by which Excel reads UTF-8."""
        with self.expect_download() as download:
            self.locator(selector).get_by_role("button", name="Download CSV").first.click()
        text = download.value.path().read_bytes().decode()
        assert text[0] == "\ufeff" and download.value.suggested_filename.endswith(".csv")
        return list(csv.DictReader(io.StringIO(text[1:], newline="")))

    def click_link(self, name, within="body"):
        self.locator(within).get_by_role("link", name=name, exact=True).first.click()

    def get_url_state(self):
        return dict(parse_qsl(urlsplit(self.evaluate("location.href")).fragment.partition("?")[2]))

    def get_square_centres(self, grid):
        """Each cluster's centre at the default zoom, in canvas pixels."""
        box = self.locator("#grid").bounding_box()
        size = min((box["width"] - 2 * MARGIN) / grid.width, (box["height"] - 2 * MARGIN) / grid.height)
        return [
            {
                "x": box["width"] / 2 + (cell % grid.width + 0.5 - grid.width / 2) * size,
                "y": box["height"] / 2 + (cell // grid.width + 0.5 - grid.height / 2) * size,
            }
            for cell in grid.positions
        ]

    def get_cluster_colours(self, grid):
        """Each cluster's colour on the canvas."""
        if self.get_attribute("#toggle-labels", "aria-pressed") == "true":
            self.click("#toggle-labels")
        self.mouse.move(0, 0)
        script = """async (points) => {
            await new Promise(requestAnimationFrame);
            const grid = document.querySelector("#grid");
            const copy = new OffscreenCanvas(grid.width, grid.height).getContext("2d", {willReadFrequently: true});
            copy.drawImage(grid, 0, 0);
            return points.map(({x, y}) => [...copy.getImageData(x, y, 1, 1).data.slice(0, 3)]);
        }"""
        return list(map(tuple, self.evaluate(script, self.get_square_centres(grid))))

    def find_clusters_by_colour(self, grid, *names):
        """The clusters that have one of these colours."""
        expected = {COLOURS[name] for name in names}
        return [cell for cell, colour in enumerate(self.get_cluster_colours(grid)) if colour in expected]


@pytest.fixture(scope="package")
def browser():
    """Not for the session: Playwright's event loop would keep other tests from starting theirs."""
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort("the page's tests need Chromium on the PATH (on Debian: apt install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="package")
def speeches(sample_db, tmp_path_factory):
    """The sample, with 24 speeches that have fields, one very long article and some unusual words. Only read it."""
    with Index(shutil.copy(sample_db, tmp_path_factory.mktemp("speeches") / "speeches.db")) as index:
        records = [
            {
                "id": f"speech {number}",
                "text": f"Illegal immigrants cross river {number}."
                if number % 3
                else f"Immigration aids AT&T {number}.",
                "year": 1933 + number,
                "president": PRESIDENTS[number // 2],
                "party": ["Republican", "Democratic"][number % 2],
                "motto": MOTTOES[number % len(MOTTOES)],
                "depth": "<b>deep" if number == 0 else number,
            }
            for number in range(24)
        ]
        paragraphs = [f"The river floods village {number} in spring. " * 6 for number in range(40)]
        records.append({"id": "long", "text": "\n\n".join([*paragraphs, REFRAIN * 12])})
        index.add(records)
        yield index


@pytest.fixture(scope="package")
def speeches_api(speeches, serve_shared):
    return serve_shared(speeches.path)


def _open_window(browser, **options):
    """A window costs far more to open than a tab, so an empty tab keeps one open."""
    window = browser.new_context(**options)
    window.new_page()
    return window


@pytest.fixture(scope="package")
def desktop_window(browser):
    return _open_window(browser, viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture(scope="package")
def phone_window(browser):
    return _open_window(browser, viewport=PHONE, has_touch=True, is_mobile=True)


def _open_page(window, api):
    page = ExplorerPage(window.new_page(), api)
    yield page
    page.close()
    assert page.errors == []


# Both ask for `serve`, so that a test's own servers outlive the page that keeps calling them.
@pytest.fixture
def page(desktop_window, api, serve):
    yield from _open_page(desktop_window, api)


@pytest.fixture
def phone(phone_window, api, serve):
    yield from _open_page(phone_window, api)
