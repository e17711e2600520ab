"""The grid, the address and the browser's history."""

import re

from playwright.sync_api import expect

from sdrindex import Index

WORDS = "#results .ranked bdi"


def test_links_reloads_and_the_back_button_keep_the_state(page, sample):
    def expect_neighbours(word, dense):
        expect(page.locator(WORDS)).to_have_text([row.word for row in sample.similar(word, 20, dense=dense)])
        expect(page.locator("[name=dense]")).to_be_checked(checked=dense)

    page.open_view("word", q="jaguar")
    page.check("[name=dense]")
    expect_neighbours("jaguar", True)
    neighbour = page.locator(WORDS).first.inner_text()
    page.locator(WORDS).first.click()
    expect_neighbours(neighbour, True)
    page.reload()
    expect_neighbours(neighbour, True)
    page.go_back()
    page.go_back()
    expect_neighbours("jaguar", False)


def test_a_text_is_kept_while_another_view_is_open(page):
    page.open_view("search")
    page.fill("#search-q", "never sent")
    page.click_link("Compare")
    page.fill("#compare-b", "half a thought")
    page.click_link("Word")
    page.submit_field("#word-q", "jaguar")
    page.click_link("Search")
    expect(page.locator("#search-q")).to_have_value("never sent")
    page.submit_field("#search-q", "river delta")
    page.click_link("Compare", "nav")
    expect(page.locator("#compare-b")).to_have_value("half a thought")
    page.click_link("Search")
    expect(page.locator("#search-q")).to_have_value("river delta")
    expect(page.locator("#results .paragraph").first).to_be_visible()


def test_back_returns_to_the_previous_scroll_position(page, phone):
    for tab in (page, phone):
        tab.open_view("search", q="river")
        tab.click("#results .more-button")
        link = tab.locator("#results .paragraph").nth(12).get_by_role("link", name="More like this")
        link.scroll_into_view_if_needed()
        position = link.bounding_box()
        link.click()
        expect(tab.locator("#results .paragraph")).to_have_count(10)
        expect(tab.locator("#results .paragraph").first).to_be_in_viewport()
        tab.go_back()
        expect(link).to_be_in_viewport()
        assert link.bounding_box() == position


def test_a_cluster_is_named_on_hover_and_read_on_click(page, sample):
    page.open_view("word", q="jaguar")
    grid, cell = sample.grid(), sample.lit_cells("jaguar").occurs[0]
    position = page.get_square_centres(grid)[cell]
    page.hover("#grid", position=position)
    expect(page.locator("#tooltip bdi")).to_have_text(grid.labels[cell])
    page.click("#grid", position=position)
    expect(page.locator("#pane h2")).to_have_text(grid.labels[cell])
    expect(page.locator("#pane .text").first).to_contain_text("jaguar", ignore_case=True)


def test_the_focus_moves_to_an_opened_cluster_and_back(page):
    page.open_view("word", q="jaguar")
    opened = []
    for _ in range(2):
        page.press("#grid", "ArrowUp")
        page.keyboard.press("Enter")
        expect(page.locator("#pane")).to_be_focused()
        opened.append(int(page.get_url_state()["cell"]))
        page.keyboard.press("Tab")
        page.keyboard.press("Escape")
        expect(page.locator("#pane")).to_be_hidden()
        expect(page.locator("#grid")).to_be_focused()
    assert opened[0] - opened[1] == page.api.get("/api/grid").json()["width"]


def test_the_grid_zooms_about_the_pointer_and_pans(page, sample):
    page.open_view("word")
    grid = sample.grid()
    cell = grid.positions.index(0)  # in a corner
    position = page.get_square_centres(grid)[cell]
    page.hover("#grid", position=position)
    page.mouse.wheel(0, -600)
    page.wait_for_url(re.compile("at="))
    page.reload()
    expect(page.locator("#grid")).to_have_class("zoomed")
    page.click("#grid", position=position)
    expect(page.locator("#pane .intro")).to_contain_text(f"Cluster {cell} ")

    box, before = page.locator("#grid").bounding_box(), page.get_url_state()["at"]
    page.mouse.down()
    page.mouse.move(box["x"] + position["x"], box["y"], steps=3)
    page.mouse.up()
    page.wait_for_url(lambda url: before.replace(",", "%2C") not in url)
    assert page.get_url_state()["cell"] == str(cell)
    page.click("#zoom-fit")
    page.wait_for_url(lambda url: "at=" not in url)


def test_a_zoom_is_kept_when_a_cluster_opens_at_once(page):
    page.open_view("word", q="jaguar")
    page.evaluate("() => { setTimeout = () => {} }")  # the zoom's timer never fires
    for opener in ("#grid", "#overview > .result-list .ranked a"):
        page.click("#zoom-in")
        page.locator(opener).first.click()
        expect(page.locator("#pane h2")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.locator("#pane")).to_be_hidden()
    assert page.get_url_state()["at"].startswith("2.56,")


def test_a_bad_address_says_what_is_wrong(page, sample):
    last = sample.grid().size - 1
    for cell in ("99999", "x", "-1", "1.5", last + 1):
        page.open_view("word", q="jaguar", cell=cell, at="x")
        expect(page.locator("#pane")).to_contain_text(f"cell={cell}, but clusters are numbered from 0 to {last}")
    page.open_view("constructor", topic=99)
    expect(page.locator("#pane")).to_contain_text("no topic 99")
    for doc, cause in [("x", "no paragraph's number"), (10**9, "may have been removed")]:
        page.open_view("topics", doc=doc)
        expect(page.locator("#article-dialog")).to_contain_text(cause)


def test_an_extended_map_s_clusters_open_at_their_positions_and_saved_addresses(page, serve, parent_db, extended_db):
    with Index(extended_db) as index:
        grid, bits = index.grid(), index.fingerprint("violin").bits.tolist()
    page.api = serve(extended_db)
    page.open_view("word", q="violin")
    assert page.find_clusters_by_colour(grid, "blue", "pale") == bits
    page.click("#grid", position=page.get_square_centres(grid)[grid.size - 1])
    expect(page.locator("#pane .intro")).to_contain_text(f"Cluster {grid.size - 1} ")

    with Index(parent_db) as parent:
        parent_map, title = parent.version().map, parent.cluster(5).paragraphs[0].title
    page.goto(f"{page.api.base_url}#word?q=jaguar&show=map&at=2.5%2C3.1%2C4&cell=5&map={parent_map}")  # as 0.2.0 wrote
    expect(page.locator("#pane .intro")).to_contain_text("Cluster 5 ")
    expect(page.locator("#pane")).to_contain_text(title)


def test_a_topic_in_two_patches_is_named_on_the_larger(page, sample):
    grid, label = sample.grid(), sample.topics()[0].words[0]
    rows, columns = grid.locate_clusters(range(grid.size))
    is_in_patch = (rows < 4) & (columns < 4)
    # These outnumber the patch, so the topic's median lies among them.
    is_scattered = (rows > 4) & ((rows + columns) % 2 == 0)
    cells = [0 if has_topic else -1 for has_topic in is_in_patch | is_scattered]

    def replace_cells(route):
        response = route.fetch()
        route.fulfill(response=response, json=response.json() | {"cells": cells})

    page.route("**/api/topics/map*", replace_cells)
    page.add_init_script(
        "globalThis.labels = {}; CanvasRenderingContext2D.prototype.fillText = (text, x, y) => labels[text] = {x, y}"
    )
    page.open_view("topics")
    page.evaluate("async () => { labels = {}; for (const _ of 'ab') document.querySelector('#toggle-labels').click() }")
    position = page.wait_for_function("label => labels[label]", arg=label).json_value()
    corner = page.get_square_centres(grid)[grid.positions.index(4 * grid.width + 4)]
    assert position["x"] < corner["x"] and position["y"] < corner["y"]
