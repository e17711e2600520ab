import numpy as np

from sdrindex.model.labels import label_regions, select_coherent_words, select_distinct_words


def test_a_label_is_common_inside_its_region_and_rare_outside():
    words = ["everywhere", "namibia", "treaty", "1812", "treaties", "envoy", "wheat", "barley"]
    frequencies = np.array([[600, 9, 300, 280, 250, 120, 2, 1], [6000, 0, 30, 0, 20, 10, 3000, 2000]])
    assert label_regions(frequencies, words) == ["treaty, envoy", "wheat, barley"]


def test_similar_regions_get_different_labels():
    frequencies = np.array([[90, 80, 30, 1], [90, 80, 30, 1], [1, 1, 1, 900]])
    assert label_regions(frequencies, ["party", "vote", "senate", "cat"])[:2] == ["party, vote", "party, senate"]


def test_only_inflections_and_spelling_variants_are_dropped():
    words = ["mexico", "mexican", "interest", "internet", "play", "players", "x", "city", "cities"]
    stem = {"cities": "city"}
    assert select_distinct_words(words, 9, lambda word: stem.get(word, word)) == [
        "mexico",
        "interest",
        "internet",
        "play",
        "city",
    ]


def test_a_word_that_never_cooccurs_is_dropped_unless_it_is_in_the_label():
    pair_counts = np.full((6, 6), 5)
    pair_counts[[1, 4]] = pair_counts[:, [1, 4]] = 0
    np.fill_diagonal(pair_counts, 10)
    assert select_coherent_words(pair_counts, 100, 5) == [0, 1, 2, 3, 5]
