import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sdrindex.errors import QueryError


@pytest.mark.parametrize(("prefix", "normalised"), [("ca", "ca"), (" CA", "ca"), ("new_y", "new y"), ("", "")])
def test_completions_are_the_most_frequent_words_with_that_prefix(sample, prefix, normalised):
    assert sample.complete(prefix, 5) == [word for word in sample.words() if word.startswith(normalised)][:5] != []


def test_a_whole_word_comes_before_more_frequent_longer_ones(sample):
    words = sample.words()
    short = next(word for rank, word in enumerate(words) if any(other.startswith(word) for other in words[:rank]))
    assert sample.complete(short, 1) == [short]


def test_a_new_word_is_offered_once_it_has_a_fingerprint(index):
    index.add([f"The quokka number {number} eats leaves in the forest." for number in range(9)])
    assert index.complete("quok") == []
    index.rebuild_fingerprints()
    assert index.complete("quok")[0] == "quokka"


def test_a_count_below_one_is_rejected(sample):
    with pytest.raises(QueryError, match="1 or more"):
        sample.complete("a", 0)


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("apple - macin", "apple - macintosh"),
        ("apple -Macin", "apple -macintosh"),
        ("(lion|violi", "(lion|violin"),
        ("lion & new yo", "lion & new york"),
        ('"solar system" - "new yo', '"solar system" - "new york"'),
        ("copper violi", "copper violin"),
    ],
)
def test_an_expression_has_its_last_word_completed(sample, prefix, expected):
    assert expected in sample.complete(prefix, 3)


@pytest.mark.parametrize("prefix", ["apple - ", "apple &", "(apple)", 'apple - "', "apple - zq"])
def test_nothing_is_offered_until_a_known_word_is_begun(sample, prefix):
    assert sample.complete(prefix) == []


def test_completion_does_not_wait_for_another_cache(index):
    is_loading, may_finish = threading.Event(), threading.Event()

    def load_cache():
        with index._snapshots.open_snapshot() as snapshot:
            return snapshot.get_cached("slow", "map", lambda: is_loading.set() or may_finish.wait(20))

    with ThreadPoolExecutor(1) as executor:
        was_released = executor.submit(load_cache)
        is_loading.wait()
        assert "apple" in index.complete("app")
        may_finish.set()
        assert was_released.result()
