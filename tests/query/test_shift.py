"""Words that differ between two collections or indexes."""

import re

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.arrays import normalise_l2
from sdrindex.errors import MapMismatchError, QueryError, StorageError, UnknownWordError
from sdrindex.query import shift_scores
from sdrindex.query.shift_scores import (
    ContextDistances,
    ContextSums,
    FoldProducts,
    FrequencyBaseline,
    compute_context_distances,
)

SWAPS = {"planet": "fruit", "fruit": "planet", "river": "engine", "engine": "river"}


@pytest.fixture(scope="module")
def halves(sample_records):
    """Every other article, with some words swapped in the second half."""
    pattern = re.compile(rf"\b(?:{'|'.join(SWAPS)})\b", re.IGNORECASE)
    changed = [
        {"title": "changed", "text": pattern.sub(lambda match: SWAPS[match[0].lower()], record["text"])}
        for record in sample_records[1::2]
    ]
    return sample_records[::2], changed


@pytest.fixture(scope="module")
def two_collections(halves, tmp_path_factory):
    with Index(tmp_path_factory.mktemp("shift") / "both.db") as index:
        index.add(halves[0], collection="new")
        index.add(halves[1], collection="old", rebuild=True)
        yield index


def test_swapped_words_rank_highest(two_collections):
    shifts = two_collections.shift(topn=6)
    assert {shift.word for shift in shifts} >= set(SWAPS)
    assert shifts == two_collections.shift(between=("new", "old"), topn=6)


def test_word_shift_matches_the_list_and_has_examples_per_side(two_collections):
    result = two_collections.shift("Planet", between=("new", "old"), paragraphs=50)
    list_entry = next(shift for shift in two_collections.shift() if shift.word == "planet")
    assert list_entry[1:] == (result.score, result.distance, result.a.paragraph_count, result.b.paragraph_count)
    assert result.overlap < two_collections.shift("metal").overlap
    cosine_a, cosine_b = (two_collections.similarity(side.neighbours[0].word, "orbit") for side in (result.a, result.b))
    assert cosine_a > cosine_b
    assert {paragraph.title == "changed" for paragraph in result.a.paragraphs} == {False}
    assert {paragraph.title == "changed" for paragraph in result.b.paragraphs} == {True}


def test_two_indexes_that_share_a_map_give_the_same_list(two_collections, halves, tmp_path):
    with Index(tmp_path / "a.db") as a, Index(tmp_path / "b.db") as b:
        for index, half in zip((a, b), halves, strict=True):
            index.fit(source=two_collections.path)
            index.add(half, rebuild=True)
        assert a.shift(other=b) == a.shift(other=b.path) == two_collections.shift()
        assert a.shift("planet", other=b).b.bits == b.fingerprint("planet").bits.tolist()


def test_indexes_with_unrelated_maps_and_stop_words_are_compared_unchanged(halves, tmp_path):
    with Index(tmp_path / "a.db") as a, Index(tmp_path / "b.db") as b:
        a.add(halves[0], rebuild=True)
        b.add(halves[1], stop_words=["the", "of", "a", "and", "is", "in", "to", "large"], rebuild=True)
        versions = a.version, b.version
        assert {shift.word for shift in a.shift(other=b, topn=8)} >= set(SWAPS)
        result = a.shift("planet", other=b)
        assert result.score > 2 and result.overlap is None
        assert result.b.bits == b.fingerprint("planet").bits.tolist()
        assert (a.version, b.version) == versions
        b.fit(tokens="stems")
        with pytest.raises(MapMismatchError, match=r"tokens='words'.*tokens='stems'.*new index"):
            a.shift(other=b)


@pytest.mark.parametrize("size", [4, 40, 400])
def test_sampling_noise_gives_no_distance_at_any_frequency(size):
    rng = np.random.default_rng(size)
    vectors = normalise_l2(rng.normal(size=(1, 200, 1, 60)) + rng.normal(size=(2, 200, size, 60)))
    sums, counts = vectors.reshape(2, 200, 4, -1, 60).sum(axis=3), np.full((200, 4), size // 4)

    def compute_mean_distance(*side_sums):
        a, b = (ContextSums(fold_sums, counts, counts.sum(axis=1)) for fold_sums in side_sums)
        return compute_context_distances(FoldProducts.from_sums(a, b, np.ones(200, bool))).values.mean()

    assert abs(compute_mean_distance(*sums)) < 0.05
    assert compute_mean_distance(sums[0], np.roll(sums[1], 1, axis=0)) > 0.85


def test_threshold_separates_planted_scores_from_noise():
    rng = np.random.default_rng(0)
    scores, *null_scores = rng.normal(size=(19, 2_000))
    assert (scores > shift_scores.compute_significance_threshold(scores, null_scores)).sum() == 0
    scores[:100] += 5
    is_significant = scores > shift_scores.compute_significance_threshold(scores, null_scores)
    assert is_significant[:100].sum() > 90 and is_significant[100:].sum() < 12


def test_swapped_words_are_significant_and_an_arbitrary_split_has_none(two_collections, sample):
    significant = {row.word for row in two_collections.shift_table(topn=100, labelled=0) if row.significant}
    assert significant and significant <= set(SWAPS)
    assert all(two_collections.shift(word).significant for word in significant)
    assert not two_collections.shift("metal").significant
    assert not any(row.significant for row in sample.shift(where="id % 2 = 0"))


def test_sides_of_one_article_are_compared(sample):
    assert not any(row.significant for row in sample.shift(where="id = 1", against="id = 2"))


def test_z_scores_are_uncorrelated_with_frequency():
    rng = np.random.default_rng(0)
    sample_counts = np.exp(rng.uniform(1, 5, 2_000))
    distances = ContextDistances(
        0.15 * np.log(sample_counts) + rng.normal(0, 0.1, 2_000), sample_counts, 0.3 / sample_counts
    )
    assert abs(np.corrcoef(FrequencyBaseline(distances).compute_z_scores(distances), np.log(sample_counts))[0, 1]) < 0.1


def test_conditions_select_the_sides(two_collections):
    where, against = "title <> 'changed'", "collection = 'old'"
    assert (
        two_collections.shift(where=where)
        == two_collections.shift(where=where, against=against)
        == two_collections.shift()
    )
    result = two_collections.shift("planet", where=where)
    assert (result.a.name, result.b.name) == (where, "the rest")
    narrowed = two_collections.shift("planet", between=("new", "old"), where="title <> 'Mars' AND id % 3")
    assert 0 < narrowed.a.paragraph_count < result.a.paragraph_count
    assert 0 < narrowed.b.paragraph_count < result.b.paragraph_count


def test_labels_and_neighbours_come_from_their_side(two_collections, halves):
    result = two_collections.shift("water", topn=30)
    for side, records in zip((result.a, result.b), halves, strict=True):
        text = " ".join(record["text"] for record in records).lower()
        assert len(side.neighbours) == 30 and len(repr(side)) < 250
        words = [*side.label.split(", "), *(neighbour.word for neighbour in side.neighbours)]
        assert [word for word in words if word not in text] == []


def test_batch_size_does_not_change_scores(two_collections, monkeypatch):
    expected = two_collections.shift(topn=1_000)
    monkeypatch.setattr(shift_scores, "_BATCH_TOKENS", 1_500)
    assert two_collections.shift(topn=1_000) == expected


def test_invalid_sides_are_rejected(two_collections, sample, tmp_path):
    for error, message, call in [
        (QueryError, "choose from new, old", lambda: two_collections.shift(between=("new", "missing"))),
        (QueryError, "two different", lambda: two_collections.shift(between=("new", "new"))),
        (QueryError, "another index with other", sample.shift),
        (StorageError, "missing.db", lambda: two_collections.shift(other=tmp_path / "missing.db")),
        (QueryError, "name the first with where", lambda: two_collections.shift(against="id > 3")),
        (QueryError, "the same articles", lambda: two_collections.shift(where="id > 3", against="id >= 4")),
        (UnknownWordError, "did you mean 'planet'", lambda: two_collections.shift("plaent")),
        (UnknownWordError, "stop words", lambda: two_collections.shift("the")),
        (UnknownWordError, "not in new", lambda: two_collections.shift("zebu")),
    ]:
        with pytest.raises(error, match=message):
            call()
