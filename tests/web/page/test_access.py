"""Phones, touch and assistive technology."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

TEXT = "The spotted cat hunts deer in the forest, and drags its prey to the river."


def test_on_a_phone_every_answer_is_in_view_and_nothing_is_cut(phone):
    phone.open_view("topics")
    for selector in ("#welcome p", "#ask-q"):
        expect(phone.locator(selector)).to_be_in_viewport(ratio=1)
    for view, inputs in [
        ("Word", {"#word-q": "jaguar"}),
        ("Senses", {"#senses-q": "jaguar"}),
        ("Compare", {"#compare-a": TEXT * 2, "#compare-b": TEXT}),
        ("Analogy", {"[name=a]#analogy-a": "car", "[aria-label='is to']": "engine", "[name=c]": "river"}),
        ("Search", {"#search-q": TEXT}),
    ]:
        phone.locator("nav").get_by_text(view).tap()
        expect(phone.locator("nav [aria-current]")).to_have_text(view)
        for field, text in inputs.items():
            phone.fill(field, text)
        phone.keyboard.press("Enter")
        phone.wait_until_idle()
        expect(phone.locator("#results :is(.ranked li, .metrics, .sense b, .title)").first).to_be_in_viewport(ratio=1)
        assert phone.locator("#legend bdi").count()
        assert phone.evaluate("[...document.querySelectorAll('#legend *')].every(e => e.scrollWidth <= e.clientWidth)")
        phone.tap("#grid")
        expect(phone.locator("#pane h2")).to_be_in_viewport()
        assert phone.evaluate("document.documentElement.scrollWidth") <= phone.viewport_size["width"], view
        phone.tap("#pane .close")


def test_every_view_has_an_example_that_works(page):
    for view in ("word", "compare", "senses", "analogy", "search"):
        page.open_view(view)
        page.locator("#results .chips a").first.click()
        expect(page.locator("#legend li").nth(2 if view == "senses" else 1)).to_be_visible()


def test_fingers_pinch_drag_and_tap(phone):
    phone.open_view("word", q="jaguar")
    phone.tap("#skip")
    expect(phone.locator("#grid")).to_be_in_viewport(ratio=1)
    box, screen = phone.locator("#grid").bounding_box(), phone.context.new_cdp_session(phone.context.pages[-1])
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def perform_gesture(*steps):
        """Each step has every finger's distance from the middle, to the right."""
        for number, step in enumerate([*steps, []]):
            kind = "touchEnd" if not step else "touchMove" if number else "touchStart"
            points = [{"x": x + right, "y": y, "id": finger} for finger, right in enumerate(step)]
            if not step:
                phone.wait_for_timeout(200)  # a finger that lifts while moving flings, and the next tap only stops that
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def get_viewport():
        return [float(number) for number in phone.get_url_state()["at"].split(",")]

    perform_gesture(*([-distance, distance] for distance in range(30, 91, 10)))
    phone.wait_for_url(re.compile("at="))
    zoom, column, _ = get_viewport()
    assert zoom > 2
    before = phone.url
    perform_gesture(*([right] for right in range(0, 101, 20)))
    phone.wait_for_url(lambda url: url != before)
    assert get_viewport()[1] < column and "cell" not in phone.get_url_state()
    phone.tap("#grid")
    expect(phone.locator("#pane h2")).to_be_in_viewport()
    phone.locator("#pane .title").first.tap()
    expect(phone.locator("#article .selected")).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_violation(page, scheme):
    page.emulate_media(color_scheme=scheme)
    states = [
        ("topics", {"show": "detail", "by": '"subject"', "topic": 0}),
        ("word", {"q": "jaguar", "show": "detail", "where": "revised > '2000-01-01'"}),
        ("search", {"q": "jaguar", "doc": 2}),
    ]
    if scheme == "light":
        states += [("topics", {}), ("senses", {"q": "jaguar", "cell": 3}), ("compare", {"a": "the", "b": "cat"})]
    for view, parameters in states:
        page.open_view(view, **parameters)
        if view == "word":
            page.click("#toggle-filter-builder")
            page.click("#filter-value")
            expect(page.locator("#filter-builder [role=option]").first).to_be_visible()
        report = Axe().run(page)
        assert report.violations_count == 0, f"{view}: {report.generate_report()}"


def test_the_keyboard_skips_to_the_grid_and_keeps_its_focus(page, sample):
    page.open_view("word", q="jaguar")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Skip to the grid")
    page.keyboard.press("Enter")
    expect(page.locator("#grid")).to_be_focused()

    neighbour = page.locator("#results .row-content").nth(2)
    neighbour.press("Enter")
    expect(page.locator("#use-counts b")).to_have_text(sample.similar("jaguar", 20)[2].word)
    expect(neighbour).to_be_focused()
    page.locator("#results .row-action").first.press("Enter")  # the comparison has no such link
    expect(page.locator("#results")).to_be_focused()


def test_on_a_phone_related_articles_are_one_tap_away_and_back_keeps_the_position(phone, speeches, speeches_api):
    phone.api = speeches_api
    phone.open_view("search", q="river", doc=speeches.show("long").paragraphs[30].doc_id)
    phone.evaluate("document.querySelector('#article').scrollBy(0, 70)")
    position = phone.locator("#article .selected").bounding_box()
    phone.tap("#toggle-metadata")
    expect(phone.locator(".related .title").first).to_be_in_viewport()
    phone.locator(".related .title").first.tap()
    expect(phone.locator("#article-title")).not_to_have_text("long")
    phone.go_back()
    expect(phone.locator("#article .selected")).to_be_visible()
    assert phone.locator("#article .selected").bounding_box() == position
