"""The exclusions, discounts and order of neighbour lists."""

from itertools import pairwise

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.query import neighbours, ranking
from sdrindex.query.lookup import estimate_phrase
from sdrindex.query.ranking import InflectionMatcher
from sdrindex.text.stemmer import get_stemmer

stem = get_stemmer("english")


def get_words(results):
    return [neighbour[0] for neighbour in results]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("query", ["lion", "planets", "apple"])
def test_list_excludes_query_inflections_and_has_one_word_per_stem(sample, query, dense):
    raw, filtered = (
        [tuple(map(stem, word.split())) for word in get_words(sample.similar(query, 60, dense=dense, raw=raw))]
        for raw in (True, False)
    )
    assert any(stem(query) in stem_key for stem_key in raw) and len(set(raw)) < len(raw)
    assert not any(stem(query) in stem_key for stem_key in filtered) and len(set(filtered)) == len(filtered) == 60


@pytest.mark.parametrize(
    ("query", "word", "expected"),
    [
        ("planet", "giant planets", True),
        ("solar system", "systems", True),
        ("solar system", "outer solar system", True),
        ("solar system", "outer solar", True),
        ("solar system", "solar wind", False),
        ("solar system", "operating system", False),
    ],
)
def test_phrase_matches_if_it_contains_or_overlaps_the_query(sample, query, word, expected):
    with sample._snapshots.open_snapshot() as snapshot:
        assert InflectionMatcher(snapshot, [query]).matches_word(word) is expected


@pytest.mark.parametrize(
    ("language", "query", "inflections", "others"),
    [
        ("bulgarian", "град", ["града", "градът", "градове"], ["граница", "село"]),
        ("polish", "książka", ["książki", "książkami"], ["księżyc"]),
        ("turkish", "kitap", ["kitaplarından"], ["kişi"]),
        ("korean", "학교", ["학교는", "학교에"], ["학생"]),
        ("chinese", "数学", ["数学家", "应用数学"], ["科学", "数"]),
        ("other", "1984", [], ["1985"]),
    ],
)
def test_inflections_are_matched_by_spelling_without_a_stemmer(tmp_path, language, query, inflections, others):
    with Index(tmp_path / "new.db") as index:
        index.add([query], language=language)
        with index._snapshots.open_snapshot() as snapshot:
            assert list(filter(InflectionMatcher(snapshot, [query]).matches_word, others + inflections)) == inflections


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("query", ["lion", "new york", "apple - macintosh", "planetoids"])
def test_list_is_sorted_and_has_the_rows_of_shorter_lists(sample, query, dense):
    full_list = sample.similar(query, 5000, dense=dense)
    assert [neighbour.score for neighbour in full_list] == sorted(
        (neighbour.score for neighbour in full_list), reverse=True
    )
    for topn in (1, 10, 11, 50):
        short_list = sample.similar(query, topn, dense=dense)
        assert short_list == [row for row in full_list if row in short_list]
    fingerprint = sample.fingerprint(query)
    assert [neighbour.overlap for neighbour in full_list[:10]] == [
        fingerprint.overlap(sample.fingerprint(word)) for word in get_words(full_list[:10])
    ]


def test_word_from_a_later_round_has_its_own_score_and_rank(sample, monkeypatch):
    monkeypatch.setattr("sdrindex.query.ranking._INITIAL_CANDIDATE_COUNT", 20)
    late_count = 0
    for word in sample.words()[:20]:
        first_round, rows = sample.similar(word, 10), sample.similar(word, 30)
        late_count += rows[:10] != first_round
        assert all(row.score > next_row.score for row, next_row in pairwise(rows))
    assert late_count


def test_filter_applies_before_stem_deduplication(sample):
    assert "hunting" in get_words(sample.similar("lion", 3, pattern="ing$"))
    assert "hunt" in get_words(sample.similar("lion", 3, pattern="^hunt$"))
    assert sample.similar("lion", pattern="^zq") == []


def test_rarer_words_are_discounted_more(sample):
    query = sample.fingerprint("lion | tiger")
    counts = dict(sample.sql("SELECT word, count FROM words"))
    discounts = {word: score / query.cosine(sample.fingerprint(word)) for word, score, _ in sample.similar(query, 30)}
    assert max(discounts.values()) <= 1
    assert np.corrcoef(np.log([counts[word] for word in discounts]), list(discounts.values()))[0, 1] > 0.6


def test_rare_word_finds_its_rare_synonym(index):
    templates = [
        "The {} is a fiddle with gut strings",
        "She tuned her {} and played a jig",
        "A bow sounds the {} at dances",
    ]
    synonyms = ("rebec", "vielle")
    index.add([f"{template.format(name)}." for name in synonyms for template in templates], rebuild=True)
    assert "vielle" in get_words(index.similar("rebec", 3))


def test_phrase_replaces_its_fragments(sample):
    raw, filtered = (set(get_words(sample.similar("city", 100, raw=raw))) for raw in (True, False))
    assert "york" in raw - filtered and "new york" in filtered


def test_count_words_overrides_the_index_counts(sample):
    ids = dict(sample.sql("SELECT word, id FROM words"))
    allowed = [ids[word] for word in ("lions", "leopard", "prey", "violin")]
    with sample._snapshots.open_snapshot() as snapshot:
        results = neighbours.find_neighbours(
            snapshot, sample.fingerprint("lion"), 3, count_words=lambda ids: 5 * np.isin(ids, allowed)
        )
    assert set(get_words(results)) == {"leopard", "prey", "violin"} and {row.count for row in results} == {5}


def test_only_the_first_round_of_a_frequent_query_skips_rare_words(sample, monkeypatch):
    query, rare_query = sample.words()[0], sample.words()[-1]
    all_words, rare_list = get_words(sample.similar(query, 5000)), sample.similar(rare_query)
    assert min(row.count for row in sample.similar(query)) < 20
    monkeypatch.setattr(ranking, "_SKIP_COUNTS", (20,))
    monkeypatch.setattr(ranking, "_MIN_SCANNED_WORDS", 1)
    first_round, full_list = sample.similar(query), sample.similar(query, 5000)
    assert min(row.count for row in first_round) >= 20 and all(row in full_list for row in first_round)
    assert len(full_list) == pytest.approx(len(all_words), rel=0.02)
    assert sample.similar_many([query, rare_query]) == [first_round, rare_list]


def test_lists_are_independent_of_row_ids_and_stored_text(sample, sample_db, sample_records, tmp_path):
    sample.export(tmp_path / "slim.db", format="slim")
    words = sample.words()[::25]
    with Index(tmp_path / "slim.db") as slim, Index(tmp_path / "reversed.db") as other:
        other.add(sample_records[::-1][:60])
        other.add(sample_records[::-1][60:])
        other.fit(source=sample_db)
        assert slim.most_similar_many(words) == sample.most_similar_many(words) == other.most_similar_many(words)
        assert "slim index" in slim.fingerprint("lion violin").notes[0]


def test_list_changes_at_rebuild_not_at_ingest(index, sample_corpus):
    before = index.similar("planet", 100)
    index.ingest(sample_corpus / "update.json")
    with Index(index.path) as fresh:
        assert fresh.similar("planet", 100) == index.similar("planet", 100) == before
    index.rebuild_fingerprints()
    assert index.similar("planet", 100) != before


def test_unstored_phrase_is_estimated_from_its_paragraphs(index):
    music = ["violin", "piano", "guitar", "cello", "orchestra"]
    texts = [f"The {a} and the {b} play copper lion music with strings." for a in music for b in music[:2] if a != b]
    averaged = index.fingerprint("copper lion")
    assert "does not occur, so its words are averaged" in averaged.notes[0]
    index.add(texts[:1], rebuild=True)
    assert "occurs 1 of the" in index.fingerprint("Copper Lion").notes[0]
    index.add(texts[1:], rebuild=True)
    estimated, violin = index.fingerprint("Copper Lion"), index.fingerprint("violin")
    assert "copper lion" not in index and estimated.words == ("copper lion",) and not estimated.notes
    assert estimated.cosine(violin) > averaged.cosine(violin) + 0.2


def test_phrase_estimate_equals_the_stored_fingerprint(sample):
    with sample._snapshots.open_snapshot() as snapshot:
        assert estimate_phrase(snapshot, "Solar System", "solar system") == sample.fingerprint("solar system")


def test_hashes_find_nearly_the_words_that_exact_scores_do(sample, monkeypatch):
    words = sample.words()[:300:10]

    def compute_lists():
        triples = list(zip(words, words[1:], words[2:], strict=False))
        return [
            sample.similar_many(words),
            sample.similar_many(words, dense=True),
            sample.similar_many([f'"{a}" - "{b}"' for a, b, _ in triples]),
            [sample.analogy(*terms) for terms in triples],
        ]

    monkeypatch.setattr(ranking, "_OVERSAMPLING", len(sample.words()))
    exact, raw = compute_lists(), sample.similar("planet", dense=True, raw=True)
    monkeypatch.setattr(ranking, "_OVERSAMPLING", 3)
    assert len(sample.words()) > 1_000
    for actual_lists, expected_lists in zip(compute_lists(), exact, strict=True):
        pairs = zip(map(get_words, actual_lists), map(get_words, expected_lists), strict=True)
        assert np.mean([len(set(actual) & set(expected)) / len(expected) for actual, expected in pairs]) > 0.9
    assert sample.similar("planet", dense=True, raw=True) == raw
