"""Topics, search, the reader and the filter."""

import re
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

SENTENCE = "The spotted cat hunts deer in the forest."
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
TOPICS, HITS = "#results .ranked bdi", "#results .paragraph .title"


def sort_by_share(topics):
    return sorted((topic for topic in topics if topic.share), key=lambda topic: -topic.share)


def test_the_page_opens_on_the_topics_and_a_topic_opens_its_articles(page, sample):
    page.open_view("")
    topics = sort_by_share(sample.topics())
    expect(page.locator(TOPICS)).to_have_text([topic.label for topic in topics])
    cells = sample.topic_map().cells
    pairs = set(zip(cells, page.get_cluster_colours(sample.grid()), strict=True))
    assert len(pairs) == len(set(cells)) == len({colour for _, colour in pairs}) > 2

    page.locator(TOPICS).first.click()
    articles = sample.topics(articles=True, topic=topics[0].topic, limit=10)
    expect(page.locator("#pane .title")).to_have_text([item.title for item in articles])
    page.click_link("In context", "#pane")
    expect(page.locator("#article-dialog h2")).to_have_text(articles[0].title)
    expect(page.locator("#article .selected")).to_contain_text(articles[0].example.removesuffix("…"))


def test_shares_are_charted_by_any_field(page, sample):
    topics = sort_by_share(sample.topics())
    page.open_view("topics")
    page.click_link("Shares")
    expect(page.locator(".multiples a")).to_have_text([topic.label for topic in topics])
    peak = max(sample.topics(by="year(revised)", topic=topics[0].topic), key=lambda row: row.share)
    expect(page.locator(".multiples .chart-caption").first).to_contain_text(f"Peak in {peak.group}: {peak.share:.0%}")
    page.apply_sql("year(revised) = 2023")  # one year would be a single point
    expect(page.locator("#detail select")).to_have_value('month("revised")')
    page.click("#filter-clear")
    page.wait_until_idle()

    page.select_option("#detail select", label="subject")
    rows = sample.topics(by="subject", topic=topics[0].topic)
    expect(page.locator(".heatmap thead th")).to_have_text([row.group for row in rows])
    peak = max(rows, key=lambda row: row.share)
    page.locator(".heatmap tbody td").nth(rows.index(peak)).get_by_text(f"{peak.share:.0%} {peak.articles}").click()
    expect(page.locator("#where")).to_have_value(f"\"subject\" = '{peak.group}'")
    expect(page.locator("#pane h2")).to_have_text(peak.label)


def test_a_hit_opens_in_its_article_with_fields_and_related_articles(page, sample):
    page.open_view("search", q=SENTENCE)
    hits = sample.search(SENTENCE)
    expect(page.locator(HITS)).to_have_text([hit.title for hit in hits])
    page.locator(HITS).nth(1).click()
    article = sample.show(doc_id=hits[1].doc_id)
    expect(page.locator("#article p")).to_have_text([item.text for item in article.paragraphs])
    expect(page.locator("#article .selected p")).to_have_text(hits[1].text)
    expect(page.locator("#article .selected")).to_be_in_viewport()
    expect(page.locator(".fields")).to_contain_text(f"subject{article.fields['subject']}")
    related = [item.title for item in sample.related(article.key, topn=8)]
    expect(page.locator(".related .title")).to_have_text(related)

    page.locator(".related .title").first.click()
    page.reload()
    expect(page.locator("#article-dialog h2")).to_have_text(related[0])
    page.keyboard.press("Escape")
    expect(page.locator("#article-dialog")).to_be_hidden()
    assert page.get_url_state() == {"q": SENTENCE}


def test_every_paragraph_that_is_shown_opens_in_its_article(page, sample):
    for view, parameters, selector in [
        ("word", {"q": "jaguar", "cell": sample.lit_cells("jaguar").occurs[0]}, "#pane .title"),
        ("word", {"q": "jaguar", "topic": 0}, "#pane .title"),
        ("word", {"q": "jaguar", "show": "detail"}, ".concordance a"),
        ("senses", {"q": "jaguar"}, "#overview .title"),
    ]:
        page.open_view(view, **parameters)
        page.locator(selector).first.click()
        expect(page.locator("#article .selected")).to_contain_text("jaguar", ignore_case=True)
        expect(page.locator("#article .selected mark").first).to_be_in_viewport()
        page.keyboard.press("Escape")
        expect(page.locator(selector).first).to_be_focused()


def test_more_like_this_lists_other_paragraphs(page, sample):
    page.open_view("search", q=SENTENCE)
    first = sample.search(SENTENCE)[0]
    page.click_link("More like this")
    expect(page.locator("#search-q")).to_have_value(first.text)
    for articles in (False, True):
        page.set_checked("[name=articles]", articles)
        others = sample.search(first.text, articles=articles, without=first.doc_id)
        expect(page.locator(HITS)).to_have_text([hit.title for hit in others])
        assert page.locator(f"#results a[href*='doc={first.doc_id}']").count() == 0


def test_one_filter_goes_from_view_to_view(page, sample):
    subject = sample.show("Jaguar").fields["subject"]
    where = f"\"subject\" = '{subject}'"
    page.open_view("topics")
    page.add_condition("subject", subject)
    expect(page.locator(TOPICS)).to_have_text([topic.label for topic in sort_by_share(sample.topics(where=where))])

    page.click_link("Word")
    page.submit_field("#word-q", "jaguar")
    page.click_link("Concordance")
    lines = sample.concordance("jaguar", where=where)
    assert len(lines) < len(sample.concordance("jaguar"))
    expect(page.locator(".concordance small")).to_have_text([line.title for line in lines])
    expect(page.locator("#message")).to_contain_text("whatever the filter")
    page.click_link("Senses")
    expect(page.locator(".sense b")).to_have_text([sense.label for sense in sample.senses("jaguar", where=where)])
    page.click_link("Search")
    page.reload()
    expect(page.locator(HITS)).to_have_text([hit.title for hit in sample.search("jaguar", where=where)])

    page.apply_sql("colour = 3")
    expect(page.locator("#message")).to_contain_text("there is no field colour")
    page.click("#filter-clear")
    expect(page.locator(HITS)).to_have_text([hit.title for hit in sample.search("jaguar")])


def test_markup_and_quotes_are_escaped_in_the_page_and_in_conditions(page, serve, index):
    text = f"😀😀 The quokka {MARKUP} hunts deer in the forest."
    name, value = 'who "said" <b>it', f"O'Neil' OR 1 -- {MARKUP}"
    records = [{"id": "a", "title": MARKUP, "text": text, name: value, "url": "javascript:alert(3)"}]
    records += [
        {"id": key, "text": f"A wombat digs by river {key}.", name: who} for key, who in [("b", value), ("c", "Ann")]
    ]
    index.add(records, collection=MARKUP, rebuild=True)
    [(doc_id, cell)] = index.sql("SELECT doc_id, cluster_id FROM word_postings WHERE word = 'quokka'")
    # Ingest drops tags from text, but an index from elsewhere may hold anything.
    with closing(sqlite3.connect(index.path)) as connection, connection:
        connection.execute("UPDATE documents SET text = ? WHERE id = ?", (text, doc_id))
        connection.execute("UPDATE clusters SET label = ?", (MARKUP,))
    page.api = serve(index.path)
    page.open_view("search", q=text, cell=cell)
    for pane in ("#results", "#pane"):
        expect(page.locator(f"{pane} .title").first).to_have_text(MARKUP)
        expect(page.locator(f"{pane} .text").first).to_have_text(text)
    expect(page.locator("#results .text mark").first).to_have_text("quokka")
    page.hover("#grid")
    expect(page.locator("#tooltip bdi, #pane h2")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("[name=collection]")).to_contain_text(MARKUP)

    page.locator(HITS).first.click()
    expect(page.locator("#article-dialog h2")).to_have_text(MARKUP)
    assert page.locator("img:not(.brand img), body script, [href^=javascript]").count() == 0
    page.click_link(value, "#article-dialog")
    page.click_link("Topics")
    page.expect_filter([f"{name} is {value}"[:79] + "…"], "2 of ")
    page.click("#filter-clear")
    page.click_link("Shares")
    page.select_option("#detail select", label=name)
    expect(page.locator(".heatmap thead th")).to_have_text(["Ann", value, "no value"])

    [(cell,)] = index.sql("SELECT min(cluster_id) FROM word_postings WHERE word = 'wombat'")
    page.open_view("search", q="wombat", cell=cell)
    expect(page.locator("#pane .title").first).to_have_text(re.compile("^[bc]$"))  # untitled, so by its key
    page.open_view("word", q='<img src=x>"')
    expect(page.locator("#message")).to_contain_text("<img src=x>")


def test_the_filter_counts_the_values_that_it_cannot_read(page, speeches_api):
    page.api = speeches_api
    page.open_view("search", q="jaguars", where="depth > 5")
    expect(page.locator("#filter-note")).to_contain_text("left out, being no number, such as '<b>deep'")
    page.click("#filter-clear")
    expect(page.locator("#filter-note")).to_be_hidden()


def test_the_first_screen_explains_the_grid_and_takes_a_word_or_a_question(page, sample):
    page.open_view("")
    status = sample.status()
    expect(page.locator("#welcome p")).to_contain_text(
        f"{status.documents:,} paragraphs by subject into {status.clusters}"
    )
    page.expect_filter([], f"All {status.articles} articles")
    page.locator("#examples a").first.click()
    expect(page.locator("#use-counts")).to_contain_text(re.compile(r": [1-9]\d* uses"))
    for query, selector in [("jaguar - engine", "#word-q"), ("What do jaguars hunt?", "#search-q")]:
        page.click_link("Topics")
        page.submit_field("#ask-q", query)
        expect(page.locator(f"form:not([hidden]) {selector}")).to_have_value(query)
    expect(page.locator(HITS)).to_have_text([hit.title for hit in sample.search(query)])
    page.apply_sql(page.get_attribute("#where", "placeholder"))
    expect(page.locator("#article-count")).to_have_text(re.compile(r"^[1-9]\d* of "))


def test_a_concordance_line_opens_at_its_own_use(phone, speeches_api):
    phone.api = speeches_api
    phone.open_view("word", q="quokka", show="detail")
    for index in (7, 11):  # the contexts of the middle uses are identical
        phone.locator(".concordance a").nth(index).tap()
        expect(phone.locator("#article mark").nth(index)).to_have_class("current")
        expect(phone.locator("#article .current")).to_be_in_viewport(ratio=1)
        phone.go_back()


def test_a_selection_that_ends_outside_the_reader_leaves_it_open(page):
    page.open_view("search", q="jaguar", doc=2)
    box = page.locator("#article .selected p").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 10)
    page.mouse.down()
    for x in (box["x"] + 100, 5):
        page.mouse.move(x, box["y"] + 10)
    page.mouse.up()
    selection = page.evaluate("getSelection().toString()")
    assert selection and selection in page.inner_text("#article .selected p")
    assert "doc" in page.get_url_state()
    page.mouse.click(5, 300)
    expect(page.locator("#article-dialog")).to_be_hidden()
