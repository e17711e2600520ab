import random
from itertools import pairwise

import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import duplicates

VOCABULARY = [f"w{number}x" for number in range(3000)]
WEIGHTS = [1 / rank for rank in range(1, 3001)]


def replace_words(rng, words, share):
    indices = rng.sample(range(len(words)), max(1, round(share * len(words))))
    return [rng.choice(VOCABULARY) if index in indices else word for index, word in enumerate(words)]


def compute_dice(a, b):
    a, b = (set(pairwise(["", *words, ""])) for words in (a, b))
    return 2 * len(a & b) / (len(a) + len(b))


def find_duplicates_in(path, texts, **options):
    with Index(path) as index:
        index.add(({"id": key, "text": " ".join(words)} for key, words in texts), language="english")
        return index.duplicates(**options)


@pytest.mark.parametrize("length", [12, 600])
def test_edited_copies_are_found_with_their_exact_scores_in_any_order(tmp_path, length, monkeypatch):
    monkeypatch.setattr(duplicates, "_BIGRAM_BATCH_SIZE", 10 * length)
    rng = random.Random(length)
    texts = {f"a{n}": rng.choices(VOCABULARY, WEIGHTS, k=length) for n in range(150)}
    texts |= {f"b{n}": replace_words(rng, texts[f"a{n}"], 0.05) for n in range(40)}
    texts |= {f"c{n}": rng.sample(texts[f"a{n}"], length) for n in range(40, 80)}  # the same words, in other bigrams
    expected = {(f"a{n}", f"b{n}"): compute_dice(texts[f"a{n}"], texts[f"b{n}"]) for n in range(40)}
    for number, ordered_texts in enumerate([texts.items(), reversed(texts.items())]):
        groups = find_duplicates_in(tmp_path / f"{number}.db", ordered_texts)
        assert {tuple(group.keys): group.score for group in groups} == pytest.approx(expected)


def test_many_copies_form_one_group_that_is_listed_first(tmp_path):
    texts = [(f"s{n}", ["Buy cheap otters now, while the stocks last at our shop", VOCABULARY[n]]) for n in range(500)]
    texts += [("x", ["Thank you!"]), ("y", ["thank YOU"]), ("p", ["?!"]), ("q", ["..."])]
    groups = find_duplicates_in(tmp_path / "x.db", texts)
    assert [len(group.keys) for group in groups] == [500, 2]
    assert (groups[1].keys, groups[1].score, groups[1].text) == (["x", "y"], 1, "Thank you!")


def test_min_share_and_where_filter_the_groups(tmp_path):
    rng = random.Random(1)
    words = rng.sample(VOCABULARY, 400)
    texts = [("a", words), ("b", replace_words(rng, words, 0.03)), ("c", replace_words(rng, words, 0.22))]
    assert [group.keys for group in find_duplicates_in(tmp_path / "x.db", texts)] == [["a", "b"]]
    with Index(tmp_path / "x.db") as index:
        assert [group.keys for group in index.duplicates(min_share=0.5)] == [["a", "b", "c"]]
        assert index.duplicates(min_share=0.99) == index.duplicates(where="key != 'b'") == []
        with pytest.raises(QueryError, match=r"0\.5 to 1"):
            index.duplicates(min_share=80)


def test_articles_on_one_subject_are_not_duplicates(sample):
    assert sample.duplicates(min_share=0.5) == []
