"""Building, changing and correcting the filter."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def page(page, speeches_api):
    page.api = speeches_api
    return page


def test_conditions_are_added_switched_narrowed_and_removed(page):
    page.open_view("topics")
    page.add_condition("year", "1945", "is at least")
    page.expect_filter(["year is at least 1945"], "12 of ")
    page.add_condition("party", "Republican")
    page.expect_filter(["year is at least 1945", "party is Republican"], "6 of ")
    page.click_link("Democratic 6", "#overview")
    page.expect_filter(["year is at least 1945", "party is Democratic"], "6 of ")

    page.open_view("topics", key="speech 13", where=page.get_url_state()["where"])
    page.click_link("President D", "#article-dialog")
    page.expect_filter(["year is at least 1945", "party is Democratic", "president is President D"], "1 of ")
    page.click_link("Remove party is Democratic")
    page.expect_filter(["year is at least 1945", "president is President D"], "2 of ")


def test_typed_sql_keeps_its_meaning_when_a_condition_is_added(page):
    for where, labels, count in [
        ("year = 1933 or year = 1934 -- two", ["(year = 1933 or year = 1934)"], 1),
        ("year between 1933 and 1936 and PARTY=='Republican'", ["year between 1933 and 1936"], 2),
        ("not year > 1936 and motto != ' and '", ["not year > 1936", "motto is not and"], 2),
    ]:
        page.open_view("compare", where=where)
        page.add_condition("party", "Democratic")
        page.expect_filter([*labels, "party is Democratic"], f"{count} of ")


def test_any_value_is_offered_and_an_inexact_one_gives_the_nearest(page):
    page.open_view("search", q="immigration")
    page.click("#toggle-filter-builder")
    page.select_option("#filter-field", label="president")
    page.click("#filter-value")
    expect(page.locator("[role=option]")).to_have_count(12)
    page.get_by_role("option", name="President I 2 articles").click()
    page.expect_filter(["president is President I"], "2 of ")

    page.add_condition("president", "roosevelt")
    page.expect_filter(["president is Franklin Roosevelt"], "2 of ")
    page.click_link("Theodore Roosevelt", "#filter-note")
    page.expect_filter(["president is Theodore Roosevelt"], "2 of ")
    page.add_condition("president", "Washington")
    expect(page.locator("#filter-note")).to_contain_text("is like “Washington”")
    expect(page.locator("#filter-builder .draft")).to_be_visible()

    page.apply_sql("president is lincoln")
    page.click_link("president is Abraham Lincoln", "#message")
    page.expect_filter(["president is Abraham Lincoln"], "2 of ")
    page.apply_sql("year > 3000")
    page.expect_filter(["year is over 3000"], "0 of ")
    expect(page.locator("#message")).not_to_contain_text("sdrindex")


def test_edited_sql_is_marked_until_a_query_applies_it(page):
    page.open_view("search")
    page.click("#toggle-filter-sql")
    page.fill("#where", "year = 1936")
    expect(page.locator("#filter-sql .draft")).to_be_visible()
    page.submit_field("#search-q", "immigration")
    expect(page.locator("#results .title")).to_have_text(["speech 3"])
    expect(page.locator("#filter-sql .draft")).to_be_hidden()
