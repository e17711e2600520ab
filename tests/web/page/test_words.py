import re

import pytest
from playwright.sync_api import expect

SENTENCE = "The spotted cat hunts deer in the forest."
WORDS = "#results .ranked bdi"


def list_words(rows):
    return [row.word for row in rows]


def test_a_word_is_completed_and_shown_by_keyboard(page, sample):
    page.open_view("word")
    page.keyboard.type("/jagu")
    expect(page.locator("[role=option]")).to_have_text(sample.complete("jagu"))
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(WORDS)).to_have_text(list_words(sample.similar("jaguar", 20)))

    for query, completion in [("jaguar - engin", "jaguar - engine"), ("jaguar&engin", "jaguar&engine")]:
        page.fill("#word-q", query)
        page.get_by_role("option", name=completion, exact=True).click()
        expect(page.locator(WORDS)).to_have_text(list_words(sample.similar(completion, 20)))


def test_clusters_where_a_word_occurs_are_distinguished_from_those_that_only_fit_it(page, sample):
    grid = sample.grid()
    word = next(word for word in sample.words()[100:] if all(sample.lit_cells(word)))
    lit = sample.lit_cells(word)
    page.open_view("word", q=word)
    assert (page.find_clusters_by_colour(grid, "blue"), page.find_clusters_by_colour(grid, "pale")) == (
        lit.occurs,
        lit.fits,
    )
    active_count = len(lit.occurs) + len(lit.fits)
    legend = [f"{active_count} active clusters:", f"{len(lit.occurs)} with “{word}”", f"{len(lit.fits)} without it"]
    expect(page.locator("#legend li")).to_have_text(legend)

    page.click("#grid", position=page.get_square_centres(grid)[lit.fits[0]])
    expect(page.locator(".cluster-explanation")).to_contain_text(f"“{word}” does not occur here")
    expect(page.locator(".cluster-explanation a")).to_have_text(list_words(sample.why_lit(word, lit.fits[0]).words))
    page.click("#grid", position=page.get_square_centres(grid)[lit.occurs[0]])
    expect(page.locator(".cluster-explanation")).to_contain_text(f"“{word}” occurs in {lit.paragraphs[0]} of")


def test_a_word_has_its_concordance_collocations_and_trend(page, sample):
    page.open_view("word", q="river")
    expect(page.locator("#collocations bdi")).to_have_text(list_words(sample.collocations("river", 12)))
    peak = max(sample.trend("river", "year(revised)"), key=lambda row: row.per_million)
    expect(page.locator("#trend .chart-caption")).to_have_text(
        f"Peak in {peak.group}: {peak.per_million:,.0f} ({peak.count} uses)"
    )
    page.select_option("#trend select", label="subject")
    peak = max(sample.trend("river", "subject"), key=lambda row: row.per_million)
    expect(page.locator("#trend bdi").first).to_have_text(peak.group)

    page.click_link("Concordance")
    for sort in ("", "left"):
        page.select_option("#detail select", sort)
        lines = sample.concordance("river", 100, sort=sort or None, width=80)
        expect(page.locator(".concordance .right")).to_have_text([line.right for line in lines])


def test_a_stop_word_or_a_pattern_has_uses_though_it_has_no_fingerprint(page, sample):
    page.open_view("word", q="hunt*")
    expect(page.locator(".concordance mark")).to_have_text([line.match for line in sample.concordance("hunt*")])
    expect(page.locator("#legend li")).to_have_count(0)
    page.open_view("word", q="the")
    expect(page.locator("#message")).to_contain_text("stop word")
    expect(page.locator(".concordance mark")).to_have_count(100)
    page.click("#detail .more-button")
    expect(page.locator(".concordance mark")).to_have_count(1000)


def test_a_word_and_a_text_are_overlaid(page, sample):
    page.open_view("compare")
    page.fill("#compare-a", "jaguar")
    page.submit_field("#compare-b", SENTENCE)
    a, b = sample.fingerprint("jaguar"), sample.text_fingerprint(SENTENCE)
    figures = page.locator(".metrics dd")
    expect(figures).to_have_count(3)
    expected = [a.overlap(b), a.cosine(b), a.jaccard(b)]
    assert list(map(float, figures.all_inner_texts())) == pytest.approx(expected, abs=0.006)
    for colour, part in [("blue", a - b), ("orange", b - a), ("black", a & b)]:
        assert page.find_clusters_by_colour(sample.grid(), colour) == part.bits.tolist()


def test_a_shared_topic_opens_paragraphs_that_show_the_link(page):
    page.open_view("compare", a="jaguar", b="leopard")
    page.locator(WORDS).first.click()
    expect(page.locator("#pane .paragraph").first).to_be_visible()
    for paragraph in page.locator("#pane .paragraph").all():
        expect(paragraph.locator("mark").first).to_have_text(re.compile("jaguar|leopard", re.IGNORECASE))


def test_senses_get_a_colour_each(page, sample):
    page.open_view("word", q="jaguar")
    page.click_link("Senses")
    senses = sample.senses("jaguar")
    expect(page.locator(".sense b")).to_have_text([sense.label for sense in senses])
    assert [page.find_clusters_by_colour(sample.grid(), colour) for colour in ("blue", "orange")] == [
        sense.bits for sense in senses[:2]
    ]
    for section, sense in zip(page.locator(".sense-examples").all(), senses, strict=True):
        expect(section.locator("h4, .title")).to_have_text([sense.label, *(row.title for row in sense.paragraphs)])


def test_an_analogy_is_solved(page, sample):
    page.open_view("analogy", a="car", b="engine")
    page.submit_field("[name=c]", "river")
    answers = list_words(sample.analogy("car", "engine", "river"))
    expect(page.locator(WORDS)).to_have_text(answers)
    expect(page.locator("#answer")).to_have_text(answers[0])


def test_a_misspelt_word_gets_its_warning_in_every_mode(page):
    for view, parameters in [
        ("word", {"q": "huntering"}),
        ("compare", {"a": "huntering", "b": "jaguar"}),
        ("analogy", {"a": "car", "b": "engine", "c": "huntering"}),
        ("compare", {"a": "huntering", "b": "jaguar", "text": 1}),
    ]:
        page.open_view(view, **parameters)
        expect(page.locator("#message")).to_contain_text("from the spelling: huntering")


def test_the_query_that_was_probably_meant_is_a_link(page, sample):
    for query, suggestion in [("Jaguar (car)", "Jaguar & car"), ("jaguar-engine", "jaguar - engine")]:
        page.open_view("word", q=query)
        page.click_link(f"'{suggestion}'", "#message")
        expect(page.locator("#word-q")).to_have_value(suggestion)
        expect(page.locator(WORDS)).to_have_text(list_words(sample.similar(suggestion, 20)))


def test_the_page_reads_a_query_as_the_server_does(page, speeches_api):
    page.api = speeches_api
    page.open_view("word", q="at&t", show="detail")
    expect(page.locator(".concordance mark")).to_have_text(["AT&T"] * 8)
    for query, error in [("apple -", "Syntax error"), ("apple - mac*", "a * stands for many words")]:
        page.submit_field("#word-q", query)
        expect(page.locator("#message .error")).to_contain_text(error)
        expect(page.locator("#results > *")).to_have_count(0)


def test_a_collocate_s_count_opens_those_uses(page, speeches_api):
    page.api = speeches_api
    page.open_view("word", q="immigra*", where="year < 1939")
    page.locator("#collocations li", has_text="illegal").get_by_text("4×").click()
    expect(page.locator("#pane .title")).to_have_text([f"speech {number}" for number in (1, 2, 4, 5)])
    expect(page.locator("#pane .text").first.locator("mark")).to_have_text(["Illegal", "immigrants"])


def test_completions_cover_no_control_of_their_form(page):
    for view, first, second in [("compare", "#compare-a", "#compare-b"), ("analogy", "#analogy-a", "#analogy-c")]:
        page.open_view(view)
        page.fill(first, "ca")
        expect(page.locator("[role=option]").first).to_be_visible()
        box = page.locator(second).bounding_box()
        page.mouse.click(box["x"] + 20, box["y"] + box["height"] / 2)
        expect(page.locator(second)).to_be_focused()
        expect(page.locator(first)).to_have_value("ca")
