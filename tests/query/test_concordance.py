"""Trends, concordances, collocations and distinctive words, against a plain recount of the stored text."""

import json
import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from sdrindex import Index
from sdrindex.arrays import RaggedArray
from sdrindex.errors import QueryError
from sdrindex.query import corpus_stats
from sdrindex.query.ngrams import match_ngram

WORDS = [
    "the",
    "of",
    "my",
    "not",
    "dear",
    "heart",
    "hearts",
    "hearth",
    "otter",
    "ha",
    "café",
    "straße",
    "москва",
    "1945",
]
TEMPLATES = ["{}"] * 8 + ["{},", "{}.", "({})", "“{}”", "{}’s", "_{}_", "{}—{}", "{}-{}", "o'{}", "{} -", "{}\u00a0{}"]
QUERIES = ["heart", "the", "of the", "my dear", "ha ha", "dear, my", "Café", "STRASSE", "москва", "heart*", "o* the"]


def generate_article(rng, key):
    def generate_chunk():
        words = [rng.choice([str.lower] * 4 + [str.title, str.upper])(rng.choice(WORDS)) for _ in range(2)]
        return rng.choice(TEMPLATES).format(*words)

    paragraphs = [" ".join(generate_chunk() for _ in range(rng.randint(1, 40))) for _ in range(rng.randint(1, 5))]
    return {"id": key, "title": f"T{key}", "side": rng.choice("abc"), "text": "\n\n".join(paragraphs)}


def load_paragraphs(index, sides="abc"):
    """(side, doc id, text, tokens) of each paragraph in reading order. Punctuation is an empty token."""
    rows = index.sql(
        "SELECT meta, d.id, text FROM documents d JOIN articles a ON a.id = article_id ORDER BY a.id, position"
    )
    paragraphs = [(json.loads(meta)["side"], doc_id, text, tokenise(index, text)) for meta, doc_id, text in rows]
    return [row for row in paragraphs if row[0] in sides]


def tokenise(index, text):
    with index._snapshots.open_snapshot() as snapshot:
        return snapshot.tokeniser.tokenise(text)


def find_starts(index, query, tokens):
    ngram = query.split() if "*" in query else tokenise(index, query)
    return [
        start
        for start in range(len(tokens) - len(ngram) + 1)
        if all(b.startswith(a[:-1]) if a.endswith("*") else a == b for a, b in zip(ngram, tokens[start:], strict=False))
    ], len(ngram)


def check_trend(index):
    totals, counts = Counter(), Counter()
    for side, _, _, tokens in load_paragraphs(index):
        totals[side] += sum(map(bool, tokens))
        for query in QUERIES:
            counts[side, query] += len(find_starts(index, query, tokens)[0])
    assert index.trend(QUERIES, "side") == [
        (side, query, counts[side, query], 1e6 * counts[side, query] / totals[side], totals[side])
        for side in sorted(totals)
        for query in QUERIES
    ]


def check_concordance(index):
    paragraphs = load_paragraphs(index, "ab")
    for query in QUERIES:
        expected = []
        for _, doc_id, text, tokens in paragraphs:
            start_indices, length = find_starts(index, query, tokens)
            expected += [
                (doc_id, text, [*filter(None, tokens[:start])], tokens[start : start + length])
                for start in start_indices
            ]
        lines = index.concordance(query, width=10_000, where="side < 'c'")
        assert expected == [
            (doc_id, left + match + right, [*filter(None, tokenise(index, left))], tokenise(index, match))
            for left, match, right, doc_id, *_ in lines
        ]


def check_collocations(index, query, sides, window, stop_words):
    before, after, frequency, occurrence_count = Counter(), Counter(), Counter(), 0
    for *_, tokens in load_paragraphs(index, sides):
        frequency.update(tokens)
        start_indices, length = find_starts(index, query, tokens)
        occurrence_count += len(start_indices)
        for start in start_indices:
            before.update([*filter(None, tokens[:start])][-window:])
            after.update([*filter(None, tokens[start + length :])][:window])
    excluded = {query, *([] if stop_words else ["the", "of", "my", "not"])}
    expected = [
        (
            word,
            n,
            pytest.approx(14 + math.log2(2 * n / (occurrence_count + frequency[word]))),
            before[word],
            after[word],
            frequency[word],
        )
        for word, n in sorted(
            (before + after).items(), key=lambda x: (-x[1] / (occurrence_count + frequency[x[0]]), x[0])
        )
        if word not in excluded
    ]
    where = None if sides == "abc" else f"instr('{sides}', side)"
    assert index.collocations(query, 1000, window=window, where=where, stop_words=stop_words) == expected


def check_distinctive(index):
    counts = {
        side: Counter(word for *_, tokens in load_paragraphs(index, side) for word in tokens if word) for side in "abc"
    }
    for against, others in ((None, counts["b"] + counts["c"]), ("side = 'b'", counts["b"])):
        results = index.distinctive("side = 'a'", against, topn=1000, stop_words=True)
        assert {row.word: (row.count, row.count_against) for row in results} == {
            word: (n, others[word])
            for word, n in counts["a"].items()
            if n * others.total() > others[word] * counts["a"].total() and not word[0].isdigit()
        }
    grouped = [row[:-1] for row in index.distinctive(by="side") if row.group == "a"]
    assert grouped == [pytest.approx(row[:-1]) for row in index.distinctive("side = 'a'")]


@pytest.mark.parametrize("seed", range(3))
def test_counts_equal_a_recount_after_ingest_revision_and_removal(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_stats, "_DOCUMENT_BATCH_SIZE", 17)
    rng = random.Random(seed)
    with Index(tmp_path / "x.db") as index:
        records = [generate_article(rng, key) for key in range(25)]
        revised = [row | {"text": f"{generate_article(rng, 0)['text']}\n\n{row['text']}"} for row in records[3:8]]
        steps = [
            lambda: index.add(records),
            lambda: index.add([*revised, generate_article(rng, 99)]),
            lambda: index.remove(titles=["T0", "T5", "T99"]),
        ]
        for step in steps:
            step()
            check_trend(index)
            check_concordance(index)
            check_collocations(index, "heart", "abc", rng.randint(1, 6), False)
            check_collocations(index, "the", "ab", rng.randint(1, 6), True)
            check_collocations(index, "ha", "c", 5, False)
            check_distinctive(index)


def test_a_phrase_is_counted_as_its_ngram(sample):
    results = sample.distinctive("subject = 'planets'", topn=60)
    assert "solar system" in [result.word for result in results]
    for result in results:
        counts = {row.group: row.count for row in sample.trend(result.word, "subject = 'planets'")}
        assert (result.count, result.count_against) == (counts[1], counts[0])


def test_a_word_inside_a_distinctive_phrase_is_not_listed_again(sample):
    words = [row.word for row in sample.distinctive("subject = 'cities'")]
    assert "new york" in words and "york" not in words


def test_a_burst_in_one_article_ranks_below_overuse_in_all(tmp_path):
    records = [{"id": n, "side": n % 2, "text": "water " * 300 + "liberty " * (1 + 3 * (n % 2))} for n in range(20)]
    records[1]["text"] += "tariff " * 80
    with Index(tmp_path / "x.db") as index:
        index.add(records)
        assert [row.word for row in index.distinctive("side = 1")] == ["liberty", "tariff"]


@pytest.mark.parametrize(
    ("settings", "text", "query", "matches"),
    [
        ({}, "A ﬁne cafe\u0301, a FINE Café.", "fine café", ["ﬁne cafe\u0301", "FINE Café"]),
        ({}, "İzmir and the U.S. army, the U.S", "u.s.", ["U.S.", "U.S"]),
        ({}, "Don’t go. I don't.", "don't", ["Don’t", "don't"]),
        ({"tokens": "stems"}, "Happy dogs, and happiness.", "happy", ["Happy", "happiness"]),
        ({"strip": [r"\[.*?\]"]}, "[my dear] Oh my [sic] dear", "my dear", ["my [sic] dear"]),
    ],
)
def test_a_match_is_shown_as_it_was_written(tmp_path, settings, text, query, matches):
    with Index(tmp_path / "x.db") as index:
        index.add([text], language="english", **settings)
        assert [line.match for line in index.concordance(query)] == matches


def test_a_clitic_in_the_query_must_occur(tmp_path):
    with Index(tmp_path / "x.db") as index:
        index.add(["I sing. I’ll dance, I'd weep, and I'LL swim.", "The king's men met the king men."])
        assert [line.match for line in index.concordance("I'll")] == ["I’ll", "I'LL"]
        assert [line.match for line in index.concordance("king's men")] == ["king's men"]
        assert [row.count for row in index.trend(["I", "i’ll", "king's men"], "collection")] == [4, 2, 1]
        assert {row.word for row in index.collocations("I'd", window=1)} == {"dance", "weep"}


def test_lines_sort_by_the_nearest_words_before_topn_applies(tmp_path):
    with Index(tmp_path / "x.db") as index:
        index.add(["ant Zebra otter, cod", "zebra ant otter Eel", "bee cat otter bat"])
        assert [line.right for line in index.concordance("otter", 2, sort="right")] == [" bat", ", cod"]
        assert [line.left for line in index.concordance("otter", sort="left", width=7)] == ["ant ", "cat ", "Zebra "]


def test_results_go_into_a_data_frame(sample):
    assert list(pd.DataFrame(sample.trend("water", "subject")))[:4] == ["group", "word", "count", "per_million"]
    assert list(pd.DataFrame(sample.concordance("of the")))[:5] == ["left", "match", "right", "doc_id", "title"]
    assert list(pd.DataFrame(sample.collocations("water")))[:3] == ["word", "count", "score"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.trend("water"), "add by with one of .*subject"),
        (lambda index: index.trend([], "subject"), "needs a word"),
        (lambda index: index.trend([3], "subject"), "give a string"),
        (lambda index: index.concordance("?!"), "no word in it"),
        (lambda index: index.concordance("a " * 200), "at most 100"),
        (lambda index: index.concordance("water", sort="up"), "left or right"),
        (lambda index: index.concordance("water", 0), "1 or more"),
        (lambda index: index.collocations("watre"), "does not occur"),
        (lambda index: index.collocations("water", window=0), "1 to 50"),
        (lambda index: index.distinctive(), "add where or by"),
        (lambda index: index.distinctive(by="collection"), "2 to 1,000 groups"),
    ],
)
def test_invalid_arguments_raise_with_advice(sample, call, message):
    with pytest.raises(QueryError, match=message):
        call(sample)


def test_an_emptied_index_has_no_occurrences(tmp_path):
    with Index(tmp_path / "x.db") as index:
        index.add([{"title": "Otter", "text": "The otter swims."}])
        assert len(index.concordance("the")) == 1
        index.remove(titles=["Otter"])
        assert index.concordance("the") == index.concordance("otter") == index.duplicates() == index.fields() == []


@pytest.mark.parametrize(
    ("ngram", "starts", "rows"),
    [
        ([1, 1], [0, 1], [0, 0]),  # occurrences overlap, but do not cross rows
        ([np.array([1, 2]), 3], [4], [2]),
        ([np.array([], int)], [], []),
        ([1] * 7, [], []),
    ],
)
def test_match_ngram_finds_occurrences_within_rows(ngram, starts, rows):
    tokens = RaggedArray(np.array([0, 3, 3, 6]), np.array([1, 1, 1, 1, 2, 3]))
    assert [array.tolist() for array in match_ngram(tokens, ngram)] == [starts, rows]
