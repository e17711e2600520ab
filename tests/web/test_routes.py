"""The API's routes, compared with the `Index` methods that they call."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import httpx
import pytest

from sdrindex import Index
from sdrindex.cli.tables import to_json_value
from sdrindex.web.app import SLOW_THREAD_COUNT, create_app

CATS = "The jaguar hunts deer in the forest. Its spotted coat hides it from prey."
CARS = "The car has a powerful engine. The factory builds saloons and sports cars."
CLASSES = {"cats": [CATS], "cars": [CARS]}

WORD_QUERIES = {
    "similar?q=jaguar&n=3": lambda index: index.similar("jaguar", 3),
    "similar?q=jaguar+%26+car": lambda index: index.similar("jaguar & car"),
    "similar?q=jaguar - car&dense=true": lambda index: index.similar("jaguar - car", dense=True),
    "complete?q=ja": lambda index: index.complete("ja"),
    "analogy?a=car&b=engine&c=river&n=4&bits=true": lambda index: index.analogy("car", "engine", "river", 4, True),
    "odd-one-out?word=car&word=engine&word=river": lambda index: index.fits(["car", "engine", "river"]),
    "explain?a=jaguar&b=car&n=2&paragraphs=1": lambda index: index.explain("jaguar", "car", topn=2, paragraphs=1),
    "senses?q=jaguar&n=3": lambda index: index.senses("jaguar", topn=3),
    "grid": lambda index: index.grid(),
}
TEXT_REQUESTS = {
    "search": ({"text": CATS, "n": 3, "articles": True}, lambda index: index.search(CATS, 3, articles=True)),
    "keywords": ({"text": CATS, "n": 2}, lambda index: index.keywords(CATS, 2)),
    "slice": ({"text": f"{CATS} {CARS}"}, lambda index: index.slice(f"{CATS} {CARS}")),
    "classify": ({"texts": ["leopard"], "examples": CLASSES}, lambda index: index.classify("leopard", CLASSES)),
}


def parse_rounded(text):
    return json.loads(text, parse_float=lambda number: round(float(number), 4))


def assert_json_equal(response, expected):
    assert response.status_code == 200, response.text
    assert response.json()
    assert parse_rounded(response.text) == parse_rounded(json.dumps(to_json_value(expected)))


@pytest.mark.parametrize("query", WORD_QUERIES)
def test_a_word_route_matches_its_method(api, sample, query):
    assert_json_equal(api.get(f"/api/{query}"), WORD_QUERIES[query](sample))


@pytest.mark.parametrize("route", TEXT_REQUESTS)
def test_a_text_route_matches_its_method(api, sample, route):
    body, call = TEXT_REQUESTS[route]
    assert_json_equal(api.post(f"/api/{route}", json=body), call(sample))


def test_fingerprints_name_their_map_and_guessed_words(api, sample):
    result = api.get("/api/fingerprint?q=huntering").json()
    assert result["bits"] == sample.fingerprint("huntering").bits.tolist()
    assert (result["map"], result["guessed"]) == (sample.status().map, ["huntering"])
    text = api.post("/api/text-fingerprint", json={"text": CATS}).json()
    assert text["bits"] == sample.text_fingerprint(CATS).bits.tolist()


def test_a_word_is_compared_with_a_sentence(api, sample):
    result = api.post("/api/compare", json={"a": "jaguar", "b": CATS, "topics": 3}).json()
    shared = set(result["a"]["bits"]) & set(result["b"]["bits"])
    assert result["overlap"] == len(shared) == sample.compare("jaguar", CATS).overlap > 0
    assert {bit for topic in result["topics"] for bit in topic["bits"]} == shared


def test_a_cell_gives_its_paragraphs(api, sample):
    [(cell,)] = sample.sql("SELECT max(cluster_id) FROM word_postings WHERE word = 'jaguar'")
    expected = to_json_value(sample.cluster(cell, 2, "jaguar")) | {"map": sample.status().map}
    assert_json_equal(api.get(f"/api/cluster/{cell}?paragraphs=2&word=jaguar"), expected)


def test_collections_are_compared(index, serve, sample_corpus):
    index.ingest(sample_corpus / "update.json", collection="new", rebuild=True)
    api, sides = serve(index.path), ("default", "new")
    shifted = index.shift(between=sides, topn=3)
    assert_json_equal(api.get("/api/most-shifted?a=default&b=new&n=3"), shifted)
    word = shifted[0].word
    assert_json_equal(api.get(f"/api/shift?a=default&b=new&word={word}"), index.shift(word, between=sides))


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("similar?q=the", 404, "stop word"),
        ("similar?q=jaguar %26", 400, "syntax error"),
        ("similar?q=jaguar&n=0", 422, "query.n"),
        ("similar", 422, "query.q"),
        ("cluster/60000", 400, "no cluster"),
        ("ingest", 404, "openapi.json"),
    ],
)
def test_an_error_response_names_its_cause(api, query, status, cause):
    response = api.get(f"/api/{query}")
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_classify_takes_no_path(api, tmp_path):
    examples = tmp_path / "examples.csv"
    examples.write_text(f"label,text\ncats,{CATS}\ncars,{CARS}\n")
    assert api.post("/api/classify", json={"texts": ["engine"], "examples": str(examples)}).status_code == 422


def test_a_slim_export_serves_words_and_says_why_it_has_no_paragraphs(sample, serve, tmp_path):
    sample.export(tmp_path / "slim.db", "slim")
    api = serve(tmp_path / "slim.db")
    assert_json_equal(api.get("/api/similar?q=jaguar"), sample.similar("jaguar"))
    response = api.get("/api/cluster/0")
    assert response.is_client_error and "slim" in response.json()["error"]


def test_an_index_is_served_from_before_its_first_rebuild(serve, sample_corpus, tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.ingest(sample_corpus / "base.json")
        api = serve(index.path)
        response = api.get("/api/similar?q=jaguar")
        assert response.status_code == 409 and "rebuild-fingerprints" in response.json()["error"]
        index.rebuild_fingerprints()
        assert_json_equal(api.get("/api/similar?q=jaguar"), index.similar("jaguar"))


def test_answers_during_an_update_come_from_before_it_or_after_it(index, serve, sample_corpus):
    api, finished = serve(index.path), threading.Event()

    def send_request():
        return api.get("/api/similar?q=jaguar&n=100").raise_for_status().text

    def poll_server(_):
        return set(iter(lambda: None if finished.wait(0.02) else send_request(), None))

    before = send_request()
    with ThreadPoolExecutor(8) as pool:
        bodies = pool.map(poll_server, range(8))
        try:
            index.ingest(sample_corpus / "update.json", rebuild=True)
        finally:
            finished.set()
    assert set().union(*bodies) | {after := send_request()} == {before, after}
    assert after != before


def test_slow_queries_do_not_block_fast_ones(sample_db):
    release = threading.Event()

    class BlockingIndex(Index):
        def search(self, *_, **__):
            return [] if release.wait(20) else ["never released"]

    async def send_request(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as api:
            blocked = asyncio.gather(
                *(api.post("/api/search", json={"text": "x"}) for _ in range(10 * SLOW_THREAD_COUNT))
            )
            await asyncio.sleep(0.2)
            assert (await api.get("/api/similar?q=jaguar")).status_code == 200
            release.set()
            assert {response.text for response in await blocked} == {"[]"}

    with BlockingIndex(sample_db) as index:
        asyncio.run(send_request(create_app(index)))


def test_generated_requests_get_no_server_error_and_responses_match_the_schema(api, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}openapi.json", "--checks", checks]
    command += ["--phases", "examples,fuzzing", "--max-examples", "8", "--seed", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


def test_every_response_has_the_index_version_in_its_headers(index, serve):
    api, versions = serve(index.path), []
    for change in (lambda: None, lambda: index.add(["One more river."]), lambda: index.fit(clusters=16)):
        change()
        versions.append(index.version())
        assert api.get("/api/version").json() == versions[-1]._asdict()
        for response in (api.get("/api/similar?q=jaguar"), api.post("/api/search", json={"text": "river"})):
            assert (response.headers["Sdrindex-Map"], response.headers["Sdrindex-Revision"]) == versions[-1]
    assert versions[0].map == versions[1].map != versions[2].map == index.status().map
    assert len({version.revision for version in versions}) == 3


def test_paragraphs_are_traced_to_their_articles_keys(api, sample):
    article = sample.show("Jaguar")
    result = api.get("/api/keys", params={"doc_id": [article.paragraphs[1].doc_id, 10**9]})
    assert result.json() == [article.key, None]


def test_the_sense_and_shift_routes_match_their_methods(api, sample):
    where, cell = "id % 2 = 0", sample.lit_cells("lion").fits[0]
    for route, parameters, expected in [
        ("lit-cells", {"q": "lion"}, sample.lit_cells("lion")),
        ("why-lit", {"q": "lion", "cell": cell, "n": 3}, sample.why_lit("lion", cell, topn=3)),
        ("senses", {"q": "bank", "where": where, "raw": True}, sample.senses("bank", where=where, raw=True)),
        ("shift", {"word": "water", "where": where}, sample.shift("water", where=where)),
        ("most-shifted", {"where": where, "against": "id % 2"}, sample.shift(where=where, against="id % 2")),
        ("shift-table", {"where": where, "n": 2}, sample.shift_table(where=where, topn=2)),
    ]:
        assert api.get(f"/api/{route}", params=parameters).json() == to_json_value(expected), route
    texts = ["The bank lends money.", "The bank of the river.", "Nothing."]
    assert api.post("/api/sense-of", json={"word": "bank", "texts": texts}).json() == sample.sense_of("bank", texts)
    assert "two different" in api.get("/api/most-shifted?a=default").text


def test_search_gives_excerpts_within_a_condition_and_without_a_paragraph(api):
    body = {"text": "cubs", "where": "title = 'Lion'", "n": 2}
    first, second = api.post("/api/search", json=body).json()
    assert first["title"] == second["title"] == "Lion"
    assert "cubs" in first["excerpt"].lower()
    assert {first["text"][start:end].lower() for start, end in first["matches"]} <= {"cub", "cubs"}
    others = api.post("/api/search", json=body | {"without": first["doc_id"]}).json()
    assert others
    assert first["doc_id"] not in {hit["doc_id"] for hit in others}


def test_the_schema_of_a_hit_has_all_its_fields(api):
    [hit] = api.post("/api/search", json={"text": "lion", "n": 1}).json()
    assert set(api.get("/openapi.json").json()["components"]["schemas"]["HitFields"]["properties"]) == set(hit)


STUDY_QUERIES = {
    "fields": lambda index: index.fields(),
    "trend?word=water&word=of the&by=year(revised)": lambda index: index.trend(["water", "of the"], "year(revised)"),
    "distinctive?by=subject&n=2": lambda index: index.distinctive(by="subject", topn=2),
    "distinctive?where=id<9&against=id>99": lambda index: index.distinctive("id<9", "id>99"),
    "concordance?text=of the&n=4&sort=left&width=9": lambda index: index.concordance("of the", 4, sort="left", width=9),
    "collocations?word=bank&window=2&where=id>40": lambda index: index.collocations("bank", window=2, where="id>40"),
    "show?key=alan turing": lambda index: index.show("12"),
    "show?doc_id=9": lambda index: index.show(doc_id=9),
}


@pytest.mark.parametrize("query", STUDY_QUERIES)
def test_a_study_route_matches_its_method(api, sample, query):
    response = api.get(f"/api/{query}")
    assert response.status_code == 200 and response.json(), response.text
    assert response.json() == json.loads(json.dumps(to_json_value(STUDY_QUERIES[query](sample))))


def test_a_new_duplicate_is_visible_immediately(serve, index, sample_records):
    api = serve(index.path)
    assert api.get("/api/duplicates").json() == []
    index.add([sample_records[0] | {"id": "copy"}])
    assert [group["keys"] for group in api.get("/api/duplicates?min=0.9").json()] == [["1", "copy"]]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("subjet = 1", "the fields are revised, subject"),
        ("(SELECT count(*) FROM articles, articles, articles, articles, articles, articles)", "takes too long"),
        ("length(randomblob(999999999)) > id", "too long a value"),
        ("1" * 3000, "at most 2000"),
    ],
)
def test_an_invalid_or_expensive_condition_is_rejected(api, where, message):
    response = api.get("/api/concordance", params={"text": "water", "where": where})
    assert response.is_client_error and message in response.json()["error"]


def test_a_header_counts_the_values_that_a_condition_cannot_read(serve, index):
    index.add({"text": "Water flows.", "id": f"new {depth}", "depth": depth} for depth in (3, 40, "très"))
    response = serve(index.path).get("/api/concordance", params={"text": "water", "where": "depth > 5"})
    assert [line["key"] for line in response.json()] == ["new 40"]
    [note] = json.loads(unquote(response.headers["Sdrindex-Notes"]))
    assert note.endswith("1 value of depth is left out, being no number, such as 'très'")


def test_the_topic_routes_match_their_methods(api, sample):
    def to_dicts(rows):
        return [row._asdict() for row in rows]

    assert api.get("/api/topics?n=6").json() == [row | {"group": None} for row in to_dicts(sample.topics(6))]
    assert api.get("/api/topics?by=subject&topic=2").json() == to_dicts(sample.topics(by="subject", topic=2))
    expected = to_dicts(sample.topics(6, articles=True, topic=1, limit=3))
    assert api.get("/api/topics/articles?n=6&topic=1&limit=3").json() == expected
    assert api.get("/api/topics/map?n=6").json() == sample.topic_map(6)._asdict()
    assert api.get("/api/related?key=Lion&n=4").json() == to_dicts(sample.related("Lion", topn=4))


def test_an_unknown_topic_or_article_is_rejected(api):
    for path, cause in (("/api/topics?n=3&topic=5", "no topic 5"), ("/api/related?key=Quokka", "no article")):
        response = api.get(path)
        assert response.status_code == 400 and cause in response.json()["error"]
