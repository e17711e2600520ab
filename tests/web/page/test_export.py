"""Copy and Download CSV."""

import csv
import io

from playwright.sync_api import expect

from sdrindex.formatting import escape_spreadsheet_cell


def test_a_list_states_its_total_and_downloads_every_row(page, sample):
    lines = sample.concordance("the", sort="left", width=80)
    page.open_view("word", q="the", sort="left")
    assert len(lines) > 1000
    expect(page.locator("#detail .total")).to_have_text(f"100 of {len(lines):,} uses")
    assert [row["right"] for row in page.download_rows("#detail")] == [
        escape_spreadsheet_cell(row.right) for row in lines
    ]
    assert len(page.download_rows("#collocations")) == len(sample.collocations("the", 10**6))
    trend = [(row.group, row.count, row.per_million) for row in sample.trend("the", "year(revised)")]
    rows = page.download_rows("#trend")
    assert [(int(row["group"]), int(row["count"]), float(row["per_million"])) for row in rows] == trend

    topic = max(range(len(sample.topics())), key=lambda topic: sample.count_articles(topic=topic))
    page.open_view("topics", topic=topic, show="detail", by='"subject"')
    keys = [row.key for row in sample.topics(articles=True, topic=topic)]
    assert [row["key"] for row in page.download_rows("#pane > .result-list")] == keys
    assert len(page.download_rows("#detail")) == len(sample.topics(by="subject", unassigned=True))

    page.open_view("search", q="river", cell=3)
    assert len(page.download_rows("#pane")) == sample.cluster(3).documents
    assert [row["label"] for row in page.download_rows("#grid-export")] == sample.grid().labels
    rows = page.download_rows("#results")
    assert len(rows) == len(sample.search("river", 100))
    assert [row["text"] for row in rows[:10]] == [hit.text for hit in sample.search("river")]


def test_every_table_and_chart_has_the_buttons(page):
    script = """() => [...document.querySelectorAll(
        ".ranked, .line-chart, .heatmap, .concordance, .metrics, .sense, .paragraph, .related, .fields, .facet .chips"
    )].filter((table) => !table.closest(".result-list")
        && !table.closest(".route-select, #results").querySelector(":scope > .export-bar, :scope > * > * > .export-bar")
    ).map((table) => table.className)"""
    for view, parameters in [
        ("topics", {"show": "detail", "topic": 0, "doc": 2}),
        ("word", {"q": "jaguar", "show": "detail", "topic": 0}),
        ("senses", {"q": "jaguar"}),
        ("compare", {"a": "jaguar", "b": "leopard"}),
        ("analogy", {"a": "car", "b": "engine", "c": "river"}),
    ]:
        page.open_view(view, **parameters)
        assert page.evaluate(script) == []
        assert page.download_rows("#article-dialog" if "doc" in parameters else "#results")


def test_exported_text_is_never_a_formula(page, speeches, speeches_api):
    page.api = speeches_api
    page.open_view("topics")
    facet, values = ".facet:has-text('motto')", [row.value for row in speeches.field_values("motto")]
    assert len(values) == 6
    assert [row["value"] for row in page.download_rows(facet)] == list(map(escape_spreadsheet_cell, values))

    expected = [escape_spreadsheet_cell(value).replace("\n", " ").replace("\t", " ") for value in values]
    page.evaluate("() => { globalThis.clipboard = navigator.clipboard }")
    for _ in range(2):
        page.evaluate("clipboard.writeText('')")
        page.locator(facet).get_by_role("button", name="Copy").click()
        expect(page.locator(f"{facet} [role=status]")).to_have_text("Copied 6 rows")
        rows = csv.DictReader(io.StringIO(page.evaluate("clipboard.readText()")), dialect="excel-tab")
        assert [row["value"] for row in rows] == expected
        page.evaluate("delete Navigator.prototype.clipboard")  # as on plain HTTP from another machine
