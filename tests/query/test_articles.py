import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import articles


@pytest.fixture(scope="module")
def small_index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("articles") / "x.db") as index:
        index.add(
            [
                {"id": "1", "title": "Otters; or, the River", "year": 1901, "text": "They swim.\n\nThey eat."},
                {"id": "/books/b7.txt", "title": "1", "text": "A number."},
                {"id": "3", "title": "Élan", "text": "Dash."},
                {"id": "4", "title": "Twin", "text": "One."},
                {"id": "5", "title": "Twin", "text": "Two."},
            ]
        )
        index.add([{"id": "3", "text": "Another."}], collection="other")
        yield index


def test_show_returns_the_fields_and_paragraphs(small_index):
    article = small_index.show("1")
    assert (article.fields, [paragraph.text for paragraph in article.paragraphs]) == (
        {"year": 1901},
        ["They swim.", "They eat."],
    )
    assert (
        small_index.show(article_id=article.article_id)
        == small_index.show(doc_id=article.paragraphs[1].doc_id)
        == article
    )


@pytest.mark.parametrize(("name", "key"), [("otters", "1"), ("élan", "3"), ("b7.txt", "/books/b7.txt")])
def test_an_article_is_found_by_its_title_or_file_name(small_index, name, key):
    assert small_index.show(name).key == key


def test_collection_disambiguates_equal_keys(small_index):
    assert small_index.show("3", collection="other").paragraphs[0].text == "Another."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": "Twin"}, "2 articles.*key '4'.*key '5'"),
        ({"key": "3"}, "add collection"),
        ({"key": "river"}, "did you mean 'Otters"),
        ({"key": "zebra"}, "no article has"),
        ({"doc_id": 10**30}, "no article has"),
        ({"article_id": 99}, "no article has"),
        ({}, "name one article"),
    ],
)
def test_an_ambiguous_or_unknown_identifier_raises_with_advice(small_index, arguments, message):
    with pytest.raises(QueryError, match=message):
        small_index.show(**arguments)


def test_related_articles_share_the_subject(sample):
    related = sample.related("lion", topn=3)
    assert [sample.show(article.key).fields["subject"] for article in related] == ["cats"] * 3
    assert [article.score for article in related] == sorted((article.score for article in related), reverse=True)
    texts = [
        " ".join(paragraph.text for paragraph in sample.show(key).paragraphs).lower()
        for key in ("Lion", related[0].key)
    ]
    assert len(related[0].words) == 5 and all(word in text for word in related[0].words for text in texts)
    cars = sample.related("Lion", topn=1000, where="subject = 'cars'")
    assert {article.key for article in cars} == {
        key for (key,) in sample.sql("SELECT key FROM articles WHERE meta ->> 'subject' = 'cars'")
    }
    assert sample.related("Lion", where="title = 'Lion'") == []


def test_candidate_selection_matches_exhaustive_comparison(sample, monkeypatch):
    titles = ["Lion", "Apple", "Alan Turing"]
    expected = [[article.key for article in sample.related(title, topn=3)] for title in titles]
    monkeypatch.setattr(articles, "_CANDIDATE_DOCUMENT_BUDGET", 60)
    assert [[article.key for article in sample.related(title, topn=3)] for title in titles] == expected


def test_related_reflects_ingest_and_removal_immediately(index):
    text = "\n\n".join(paragraph.text for paragraph in index.show("Lion").paragraphs)
    index.related("Lion")
    index.add([{"id": "copy", "text": text}, {"id": "empty", "text": "It is what it is."}])
    [copy] = index.related("Lion", topn=1)
    assert (copy.key, copy.score) == ("copy", pytest.approx(1, abs=0.01)) and text.startswith(copy.opening[:100])
    with pytest.raises(QueryError, match="only stop words"):
        index.related("empty")
    index.remove(ids=["copy"])
    assert index.related("Lion", topn=1)[0].key != "copy"
