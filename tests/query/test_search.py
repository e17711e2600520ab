import pickle

import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import retrieval, search
from sdrindex.store import postings

QUOKKA = {"id": "q", "title": "Island life", "text": "The quokka grazes on the island at night."}


def test_a_paragraph_finds_itself_first(sample):
    for doc_id, text in sample.sql("SELECT id, text FROM documents WHERE id % 9 = 0"):
        hits = sample.search(text)
        assert (hits[0].doc_id, hits[0].text) == (doc_id, text)
        assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


@pytest.mark.parametrize("title", ["Jaguar", "Jaguar Cars", "River bank", "Alan Turing"])
def test_a_title_finds_its_article(sample, title):
    assert sample.search(title)[0].title == title


def test_semantic_search_finds_paragraphs_that_lack_the_word(sample):
    hits = sample.search("cheetah", 30)
    without = [hit for hit in hits if "cheetah" not in hit.text.lower()]
    assert "cheetah" in hits[0].text.lower()
    assert without
    assert all(any(word in hit.text for word in ("cat", "prey", "hunt", "cub")) for hit in without[:3])


def test_articles_come_once_even_when_one_fills_the_candidates(index, monkeypatch):
    monkeypatch.setattr(search, "DEFAULT_LIMITS", search.SearchLimits(4, 4, 0))
    long = {"id": "l", "title": "Long", "text": "\n\n".join(f"Quokka quokka {n}." for n in range(60))}
    index.add([long, QUOKKA], collection="zoo")
    assert [hit.title for hit in index.search("quokka", 2, articles=True, collection="zoo")] == ["Long", "Island life"]


def test_ingest_revision_and_removal_are_visible_immediately(index):
    index.search("lion", collection="default")
    index.add([QUOKKA])
    assert index.search("quokka")[0].text == index.search("quokka", collection="default")[0].text == QUOKKA["text"]
    index.add([QUOKKA | {"text": "The wombat digs burrows."}], replace=True)
    assert not any("quokka" in hit.text for hit in index.search("quokka"))
    assert index.search("lion")[0].title == "Lion"
    index.remove(titles="Lion")
    assert "Lion" not in {hit.title for hit in index.search("lion", 1000)}


def test_a_collection_is_searched_even_where_others_match_better(index, monkeypatch):
    monkeypatch.setattr(search, "REDUCED_LIMITS", search.SearchLimits(2, 2, 0))
    monkeypatch.setattr(search, "LARGE_INDEX_DOCUMENTS", 0)
    monkeypatch.setattr(retrieval, "POSTINGS_BUDGET", 0)
    index.add([QUOKKA], collection="zoo")
    [hit] = index.search("cheetah savanna zebra gazelle night", collection="zoo")
    assert (hit.title, hit.collection) == ("Island life", "zoo")
    with pytest.raises(QueryError, match="default, zoo"):
        index.search("lion", collection="farm")


def test_search_uses_postings_alone_without_a_map(tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.add(["A river floods.", "Two rivers meet.", "A piano plays."])
        assert [hit.text for hit in index.search("river")] == ["A river floods.", "Two rivers meet."]
        assert index.search("quokka") == []


def test_a_frequent_word_counts_without_its_postings_being_read(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "REDUCED_LIMITS", search.SearchLimits(2, 2, 0))
    monkeypatch.setattr(search, "LARGE_INDEX_DOCUMENTS", 0)
    monkeypatch.setattr(retrieval, "POSTINGS_BUDGET", 10)
    posting_lists, get_word_postings = [], postings.get_word_postings
    monkeypatch.setattr(
        postings,
        "get_word_postings",
        lambda *arguments: posting_lists.append(get_word_postings(*arguments)) or posting_lists[-1],
    )
    with Index(tmp_path / "new.db") as index:
        index.add(["Quokka sleeps.", "Quokka water.", *(f"The water is {n} deep." for n in range(100))])
        assert index.search("water quokka", 1)[0].text == "Quokka water."
    assert [len(doc_ids) for doc_ids, _ in posting_lists] == [2]


@pytest.mark.parametrize("text", ['lion" OR 1=1; --', "lion* NEAR( %", "lion \0 \ud800"])
def test_query_syntax_is_only_text(sample, text):
    assert "lion" in sample.search(text)[0].text.lower()


@pytest.mark.parametrize(("text", "topn"), [("", 10), ("of the", 10), ("lion", 0)])
def test_an_impossible_search_is_refused(sample, text, topn):
    with pytest.raises(QueryError):
        sample.search(text, topn)


@pytest.fixture
def unfitted_index(tmp_path):
    """An index with no map."""
    with Index(tmp_path / "small.db") as index:
        index.add(
            [
                {"id": "a", "title": "Wombats of the South", "year": 1990, "text": "They dig.\n\nIt is a hard life."},
                {"id": "b", "year": 2000, "text": "To be, or not to be: a king of Spain asks."},
                {"id": "c", "year": 2010, "text": "Spain has a king. Not to be missed, or to be"},
                {"id": "d", "year": 2020, "text": "or not to be. The kings of Spain dig."},
            ]
        )
        yield index


def search_keys(index, text, **options):
    return sorted(hit.key for hit in index.search(text, **options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"king of Spain"', ["b"]),
        ("“King of Spain” dig", ["b"]),
        ('"king in Spain"', []),
        ('"Spain king"', []),
        ('"kings"', ["d"]),
        ('"to be or not to be"', ["b"]),
        ('"not to be" "Spain"', ["b", "c", "d"]),
        ('"not to be" "dig"', ["d"]),
        ('"wombats of the south"', ["a"]),
        ('"of the"', ["a"]),
        ('"quokka king"', []),
        ('5" quokka 3" "kings"', ["d"]),
    ],
)
def test_a_quoted_phrase_must_occur(unfitted_index, text, expected):
    assert search_keys(unfitted_index, text) == expected


def test_a_quoted_phrase_must_occur_in_a_query_of_any_length(unfitted_index):
    long_query = 'One old king once said "{}" while crossing dry Spain with twelve tired horses. ' + "More words. " * 50
    assert search_keys(unfitted_index, long_query.format("to be missed")) == ["c"]
    assert search_keys(unfitted_index, long_query.format("never again")) == []
    assert search_keys(unfitted_index, '"to" "be" "or" "not" "a" "king" "of" "Spain" "asks"') == ["b"]


def test_quotes_are_punctuation_in_a_search_for_more_like_a_paragraph(unfitted_index):
    [hit] = unfitted_index.search('"asks"')
    assert {"c", "d"} <= set(search_keys(unfitted_index, 'A king "asks"', without=hit.doc_id))


def test_a_word_that_is_only_in_a_title_finds_the_opening(unfitted_index):
    hit = unfitted_index.search("wombat")[0]
    assert (hit.text, hit.matches, hit.title_matches) == ("They dig.", [], [(0, 7)])


def test_a_condition_limits_texts_titles_and_phrases(unfitted_index):
    assert search_keys(unfitted_index, "king wombat", where="year > 2000") == ["c", "d"]
    assert search_keys(unfitted_index, '"not to be"', where="year = 2010", collection="default") == ["c"]
    with pytest.raises(QueryError, match="no field"):
        unfitted_index.search("king", where="month = 1")


def test_without_excludes_the_source_paragraph(sample):
    source = sample.search("lion")[0]
    hits = sample.search(f'"{source.text}"', without=source.doc_id)
    assert len(hits) == 10
    assert source.doc_id not in {hit.doc_id for hit in hits}


@pytest.mark.parametrize(("query", "highlighted"), [("heart", ["Hearts", "heart"]), ('"a CAFÉ"', ["a Café"])])
def test_the_excerpt_is_around_the_match(tmp_path, query, highlighted):
    filler = "The road went on past the hearth. " * 20
    with Index(tmp_path / "new.db") as index:
        index.add([f"{filler}(Hearts) met in a Café, heart's ease. {filler}"])
        [hit] = index.search(query)
    assert [hit.text[start:end] for start, end in hit.matches] == highlighted
    assert all(part in hit.excerpt for part in highlighted)
    assert hit.excerpt[0] == hit.excerpt[-1] == "…"
    assert len(hit.excerpt) < 120


def test_a_hit_unpacks_into_six_values_and_pickles_whole(sample):
    hit = sample.search("lion")[0]
    assert tuple(hit) == (hit.title, hit.doc_id, hit.text, hit.score, hit.article_id, hit.collection)
    assert pickle.loads(pickle.dumps(hit)).excerpt == hit.excerpt


def test_adjacent_query_words_rank_higher(tmp_path):
    apart, together = (
        "Cold rain fell, grey clouds hung, wind blew, war ended.",
        "Rain fell, grey clouds hung, wind blew, cold war ended.",
    )
    with Index(tmp_path / "new.db") as index:
        index.add([apart, together])
        first, second = index.search("cold war")
    assert first.text == together
    assert first.score > second.score


def test_relevance_feedback_finds_paragraphs_that_lack_the_word(tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.add(["A quokka is a small marsupial.", "A wombat is a marsupial.", "A piano plays."])
        assert [hit.text[:8] for hit in index.search("quokka")] == ["A quokka", "A wombat"]


def test_a_larger_topn_keeps_the_first_results(sample):
    many, few = ([hit.doc_id for hit in sample.search("river water", topn)] for topn in (100, 5))
    assert len(many) == 100
    assert many[:5] == few


def test_a_misspelt_word_finds_its_subject(sample):
    hit = sample.search("cheteah")[0]
    assert "cheetah" in hit.text.lower()
    assert not hit.matches


def test_a_query_is_not_stripped(tmp_path):
    with Index(tmp_path / "news.db") as index:
        index.add(["Advertisement: buy soap.", "The advertisement was banned."], strip=[r"(?i)^advertisement\b"])
        assert [hit.text for hit in index.search("advertisement")] == ["The advertisement was banned."]
