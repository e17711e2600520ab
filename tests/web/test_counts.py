"""The counts, field values and query parsing that the page is built on."""

import pytest

from sdrindex import Index
from sdrindex.errors import ConditionError, UnknownWordError

PRESIDENTS = ["Abraham Lincoln", "Theodore Roosevelt", "Franklin D. Roosevelt", "Franklin D. Roosevelt", "René O'Neil"]


@pytest.fixture(scope="module")
def speeches(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("speeches") / "speeches.db") as index:
        index.add(
            {"id": str(year), "text": f"The union is strong in {year}.", "president": name, "year": year}
            for year, name in enumerate(PRESIDENTS, 1900)
        )
        yield index


@pytest.mark.parametrize(
    ("condition", "suggestion"),
    [
        ("president is lincoln", "president is 'Abraham Lincoln'"),
        ("president is abraham lincoln and year > 3", "president is 'Abraham Lincoln' and year > 3"),
        ('president = "Lincoln"', "president = 'Abraham Lincoln'"),
        ("\"president\" = 'lincon'", "\"president\" = 'Abraham Lincoln'"),
        ("president = 'roosevelt'", "president = 'Franklin D. Roosevelt'"),
        ("president IN ('rene', 'theodore')", "president IN ('René O''Neil', 'Theodore Roosevelt')"),
        ("president = 'lincoln' AND year > 1900", None),  # the corrected condition selects nothing either
        ("president = 'Washington'", None),
        ("year = 190", None),
    ],
)
def test_a_condition_that_selects_nothing_suggests_the_nearest_value(speeches, condition, suggestion):
    with pytest.raises(ConditionError) as caught:
        speeches.concordance("union", where=condition)
    assert caught.value.suggestion == suggestion
    assert suggestion is None or f'"{suggestion}"?' in str(caught.value)


def test_field_values_are_counted_in_the_selected_articles(speeches):
    assert speeches.field_values("President", like="ROOSEVELT") == [(PRESIDENTS[2], 2), (PRESIDENTS[1], 1)]
    assert speeches.field_values("year", where="year > 1902") == [(1903, 1), (1904, 1)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("at&t", ("at&t", False, False)),
        ("c++", ("c++", False, False)),
        ('("rock & roll")', ("rock & roll", False, False)),
        ("jaguar&engine", (None, False, False)),
        ("jaguar -engine", (None, False, False)),
        ("volcan*", ("volcan*", True, False)),
        ("why do volcanoes (like this one) erupt?", (None, False, True)),
    ],
)
def test_a_query_is_parsed(api, query, expected):
    assert tuple(api.get("/api/parse", params={"q": query}).json().values()) == expected


@pytest.mark.parametrize("query", ["jagu*", "engine - jagu*"])
def test_a_wildcard_has_no_fingerprint(sample, query):
    with pytest.raises(UnknownWordError, match=r"give a whole word, such as 'jaguar"):
        sample.similar(query)


def test_the_uses_near_a_word_are_those_within_five_words_of_it(tmp_path):
    texts = ["Illegal, one two three four immigrants.", "Illegal one two three four five immigration.", "Illegal."]
    with Index(tmp_path / "uses.db") as index:
        index.add([*texts, "Immigrants one two three four five immigration is illegal. Immigrate!"])
        lines = index.concordance("immigra*", near="illegal")
        assert [line.match for line in lines] == ["immigrants", "immigration", "Immigrate"]
        assert index.count_uses("immigra*", near="illegal") == (3, 2, 2)
        assert index.count_uses("immigra*") == (5, 3, 3)
        assert {row.word: row.count for row in index.collocations("immigra*")}["illegal"] == 3


def test_articles_are_counted_by_condition_and_topic(api, sample):
    where = "year(revised) > 2022"
    expected = len(sample.topics(articles=True, topic=1, where=where))
    assert 0 < expected < len(sample.topics(articles=True, topic=1))
    response = api.get("/api/count/articles", params={"where": where, "topic": 1})
    assert response.json() == {"articles": expected, "total": sample.status().articles}


def test_search_reads_a_wildcard_as_the_concordance_does(tmp_path):
    texts = ["Illegal immigrants cross.", "Immigration is illegal.", "Immigration grows.", "Illegal logging grows."]
    with Index(tmp_path / "search.db") as index:
        index.add(texts)

        def list_matches(query):
            return sorted([hit.text[start:stop] for start, stop in hit.matches] for hit in index.search(query))

        assert list_matches('"immigra*" "illegal"') == [["Illegal", "immigrants"], ["Immigration", "illegal"]]
        assert list_matches('"illegal immigra*"') == [["Illegal immigrants"]]
        assert list_matches('"emigra*"') == []
        assert list(filter(None, list_matches("immigra*"))) == [["Immigration"], ["Immigration"], ["immigrants"]]
