"""Nearest-neighbour search, its filters and its caches."""

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query.candidates import sum_bit_columns

QUERIES = ["apple", "new york", "jaguar - lion", "violin | planet"]


def assert_matches_brute_force(index, query, results):
    fingerprint = index.fingerprint(query)
    query_words = {*fingerprint.words, *query.split()}
    cosines = {word: fingerprint.cosine(index.fingerprint(word)) for word in index.words() if word not in query_words}
    assert [score for _, score in results] == pytest.approx(sorted(cosines.values(), reverse=True)[: len(results)])
    assert dict(results) == pytest.approx({word: cosines[word] for word, _ in results})


@pytest.mark.parametrize("state", ["built", "updated", "counts"])
def test_raw_list_equals_brute_force(index, sample_corpus, state):
    if state == "updated":
        index.ingest(sample_corpus / "update.json", rebuild=True)
    elif state == "counts":
        index.fit(method="counts")
    cold = [index.most_similar(query, topn=15, raw=True) for query in QUERIES]
    assert index.most_similar_many(QUERIES, topn=15, raw=True) == cold
    with index.snapshot():
        assert_matches_brute_force(index, QUERIES[0], cold[0])
        assert_matches_brute_force(index, QUERIES[2], cold[2])


@pytest.mark.parametrize("row_count", [0, 1, 2, 3, 4, 5, 64, 255, 256, 700])
def test_sum_bit_columns_equals_column_sums(row_count):
    matrix = np.random.default_rng(row_count).random((row_count, 128)) < np.linspace(0, 1, 128)
    planes = sum_bit_columns(np.packbits(matrix, axis=1).view(np.uint64))
    sums = np.zeros(128, int) + sum(
        np.unpackbits(plane.view(np.uint8)) * np.int64(2**power) for power, plane in enumerate(planes)
    )
    assert sums.tolist() == matrix.sum(axis=0).tolist()


def test_open_index_sees_a_rebuild_by_another_process(index, db, cli, sample_corpus):
    def run_queries(open_index):
        dense = open_index.most_similar("planet", dense=True)
        return open_index.most_similar_many(["planet"]), dense, open_index.words()

    before = run_queries(index)
    assert "lava" not in index
    cli("ingest", sample_corpus / "update.json", "--rebuild", "--db", db)
    assert "lava" in index
    with Index(db) as fresh:
        assert run_queries(index) == run_queries(fresh) != before


def test_unknown_word_does_not_abort_a_batch(sample):
    results = sample.most_similar_many(["lion", "zq", "lion - lion", "pear"], topn=3)
    assert results == [sample.most_similar("lion", 3), [], [], sample.most_similar("pear", topn=3)]


@pytest.mark.parametrize("options", [{}, {"dense": True}, {"raw": True}, {"pattern": "s$"}])
def test_batch_equals_single_queries(sample, monkeypatch, options):
    monkeypatch.setattr("sdrindex.query.neighbours._QUERY_BATCH_SIZE", 20)
    queries = [*QUERIES, "planetoids", *sample.words()[:600:20]]
    expected = [sample.similar(query, **options) for query in queries]
    assert sample.similar_many(["zq", *queries], **options) == [[], *expected]


def test_filters_preserve_the_unfiltered_order(sample):
    unfiltered = sample.similar("lion", 5000, raw=True)
    assert (
        sample.similar("lion", 5, pattern="ING$", raw=True)
        == [neighbour for neighbour in unfiltered if neighbour.word.endswith("ing")][:5]
    )
    frequent, rare = (
        sample.similar("lion", 5000, min_count=10, raw=True),
        sample.similar("lion", 5000, max_count=9, raw=True),
    )
    assert "tiger" in [neighbour.word for neighbour in frequent]
    assert rare and sorted(frequent + rare) == sorted(unfiltered)


@pytest.mark.parametrize("options", [{"pattern": "("}, {"min_count": 9, "max_count": 3}, {"topn": 0}])
def test_invalid_options_are_rejected(sample, options):
    with pytest.raises(QueryError):
        sample.similar("lion", **options)


@pytest.mark.parametrize("dense", [False, True])
def test_words_of_a_phrase_are_not_its_neighbours(sample, dense):
    assert "new york" in sample
    assert not {"new", "york"} & {neighbour.word for neighbour in sample.similar("New York", 100, dense=dense)}
