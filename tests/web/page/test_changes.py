"""An index that changes, is not ready or goes away while the page is open."""

import shlex

from playwright.sync_api import expect

from sdrindex import Index

WORDS = "#results .ranked bdi"


def test_an_open_view_follows_a_rebuild_and_an_extension(page, serve, index):
    page.api = serve(index.path)
    cluster_id = index.lit_cells("jaguar").occurs[0]
    page.open_view("word", q="jaguar", cell=cluster_id, map=index.version().map)
    page.click("#results .more-button")
    expect(page.locator(WORDS)).to_have_count(200)
    page.evaluate("document.querySelector('#results').scrollTop = 900")
    page.fill("#word-q", "not sent")
    texts = [f"The jaguar and the zorblat hunt deer {number}." for number in range(9)]
    for write, notice in [
        (lambda: index.add(texts, rebuild=True), "has changed"),
        (lambda: index.fit(extend=True), "new map"),
    ]:
        write()
        page.evaluate("dispatchEvent(new Event('focus'))")  # polls at once
        expect(page.locator("#message")).to_contain_text(notice)
        expect(page.locator("#use-counts")).to_contain_text(f"{len(index.concordance('jaguar'))} uses")
        expect(page.locator(WORDS).first).to_have_text(index.similar("jaguar", 20)[0].word)
        expect(page.locator("#pane .intro")).to_contain_text(f"Cluster {cluster_id} ")
        page.wait_for_function("() => document.querySelector('#results').scrollTop === 900")
        expect(page.locator("#word-q")).to_have_value("not sent")


def test_no_answer_of_a_new_map_is_mixed_with_the_old(page, serve, index):
    page.api = serve(index.path)
    page.add_init_script("setInterval = () => {}")  # so that only an answer can reveal the new map
    page.open_view("word", q="jaguar")
    index.fit(clusters=16)
    page.locator(WORDS).first.hover()
    expect(page.locator("#message")).to_contain_text("new map")
    expect(page.locator(WORDS)).to_have_text([row.word for row in index.similar("jaguar", 20)])
    assert page.find_clusters_by_colour(index.grid(), "blue", "pale") == index.fingerprint("jaguar").bits.tolist()

    largest_cluster = max(range(16), key=lambda cell: index.cluster(cell).documents)
    page.click("#grid", position=page.get_square_centres(index.grid())[largest_cluster])
    expect(page.locator("#pane .more-button")).to_be_visible()
    index.fit(clusters=100)
    page.click("#pane .more-button")
    expect(page.locator("#pane h2")).to_have_text("A cluster of another map")
    page.reload()
    expect(page.locator("#pane")).to_contain_text(f"now has map {index.version().map}")


def test_a_new_index_is_searched_and_its_advice_and_counts_hold(page, serve, cli, sample_corpus, tmp_path):
    (tmp_path / "Ann's data").mkdir()
    with Index(tmp_path / "Ann's data" / "new one.db") as index:
        index.ingest(sample_corpus / "base.json")
        page.api = serve(index.path)
        page.open_view("search", q="jaguar")
        expect(page.locator("#results .title")).to_have_text([hit.title for hit in index.search("jaguar")])
        page.open_view("word", q="jaguar")
        expect(page.locator(".concordance mark")).to_have_count(len(index.concordance("jaguar")))

        page.click_link("Topics")
        program, *arguments = shlex.split(page.inner_text("#message code"))
        assert program == "sdrindex"
        cli(*arguments)
        expect(page.locator(WORDS)).to_have_count(len(index.topics()))

        index.ingest(sample_corpus / "update.json", rebuild=True)
        status = index.status()
        counts = f"{status.articles} articles · {status.documents:,} paragraphs · {status.fingerprints:,} fingerprints"
        expect(page.locator("#index-summary")).to_have_text(f"new one.db · {counts}")


def test_a_stopped_server_is_called_unreachable(page, serve, db):
    page.api = serve(db)
    page.open_view("word", q="jaguar")
    page.api.process.terminate()
    page.api.process.wait()
    page.click("#grid")
    expect(page.locator("#pane")).to_contain_text("The server cannot be reached")
    expect(page.locator("#pane code")).to_have_text(f"sdrindex serve --db {db} --port {page.api.base_url.port}")
    page.submit_field("#word-q", "river")
    expect(page.locator("#message")).to_contain_text("The server cannot be reached")
    page.goto("about:blank")
    page.errors[:] = [error for error in page.errors if "ERR_CONNECTION" not in str(error)]


def test_a_slim_export_shows_words_and_says_why_it_has_no_text(page, serve, sample, tmp_path):
    sample.export(tmp_path / "slim.db", "slim")
    page.api = serve(tmp_path / "slim.db")
    page.open_view("word", q="jaguar")
    assert page.find_clusters_by_colour(sample.grid(), "blue") == sample.fingerprint("jaguar").bits.tolist()
    expect(page.locator(".error")).to_have_count(0)
    page.click("#grid")
    expect(page.locator("#pane")).to_contain_text("slim")


def test_text_that_fits_no_topic_is_listed_and_opens_its_articles(page, serve, index):
    index.add([{"id": f"new{number}", "title": "Gibberish", "text": "zyx qwv xkq " * 9} for number in range(20)])
    page.api = serve(index.path)
    page.open_view("topics")
    expect(page.locator(WORDS)).to_have_count(len(index.topics()) + 1)
    page.click_link("Shares")
    expect(page.locator(".multiples a").last).to_have_text("unassigned")
    page.locator(WORDS).last.click()
    expect(page.locator("#pane .intro")).to_contain_text("Text that fits no topic")
    expect(page.locator("#pane .title")).to_have_text(["Gibberish"] * 10)
