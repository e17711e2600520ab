"""Keywords and slices of texts."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import NotReadyError, QueryError
from sdrindex.query.keywords import find_segment_starts
from sdrindex.text.tokeniser import find_sentence_starts, split_at_offsets

CATS = "Lions hunt zebra on the savanna. The leopard stalks its prey at night. Tiger cubs stay with their mother. "
BANKS = "The bank lends money to a borrower. Interest is paid on every loan. Savers keep deposits in an account. "
MUSIC = "The violin has four strings. An orchestra plays in a concert hall. The piano has keys and hammers."


def test_the_tools_need_a_map(tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.add([CATS])
        for tool in (index.text_fingerprint, index.keywords, index.slice):
            with pytest.raises(NotReadyError, match="rebuild_fingerprints"):
                tool(CATS)


def test_the_tools_work_under_the_counts_method(index):
    index.fit(method="counts")
    predictions = index.classify([CATS, BANKS], {"finance": "cheque and credit", "animals": "cheetah and cougar"})
    assert [prediction.label for prediction in predictions] == ["animals", "finance"]
    assert index.search("zebra savanna")


def test_keywords_favour_the_topic_over_an_off_topic_word(sample):
    words = [keyword.word for keyword in sample.keywords(CATS + "One lion sat on a gearbox.", 50)]
    assert words.index("gearbox") > max(words.index("leopard"), words.index("prey"))
    assert len({"lion", "lions"} & set(words)) == 1


def test_a_phrase_replaces_its_words_and_numbers_are_no_keywords(sample):
    keywords = sample.keywords("New York had 1900 bridges. The subway of New York runs under the city.")
    assert keywords[0] == ("new york", 1.0, 2)
    assert not {"new", "york", "1900", "the"} & {keyword.word for keyword in keywords}
    assert sample.keywords("of the") == []


@pytest.mark.parametrize("gap", ["", "\n\n", "\r\n"])
def test_slices_follow_the_topics_and_partition_the_text(sample, gap):
    parts = ["  " + CATS + gap, BANKS + gap, MUSIC + "\n"]
    slices = sample.slice("".join(parts))
    assert [segment.text for segment in slices] == parts
    assert ["".join(parts)[segment.start : segment.end] for segment in slices] == parts
    assert all(word in segment.text.lower() for segment in slices for word in segment.keywords)


def test_one_topic_is_one_slice_however_long(sample):
    assert len(sample.slice(CATS)) == len(sample.slice(CATS * 200)) == len(sample.slice("Of the.")) == 1


@pytest.mark.filterwarnings("error")
def test_sensitivity_sets_how_often_to_cut(sample):
    counts = [len(sample.slice(CATS + BANKS + MUSIC, sensitivity=value)) for value in (1e-320, 0.1, 1, 100)]
    assert counts == [1, 1, 3, 9]
    with pytest.raises(QueryError, match="above 0"):
        sample.slice(CATS, sensitivity=0)


@pytest.mark.parametrize("seed", range(5))
def test_segmentation_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    vectors, costs = rng.normal(size=(9, 3)), rng.uniform(0.2, 2, 9)

    def compute_objective(starts):
        return sum(np.linalg.norm(vectors[a:b].sum(axis=0)) - costs[a] for a, b in pairwise([*starts, 9]))

    segmentations = [[0, *cuts] for size in range(9) for cuts in combinations(range(1, 9), size)]
    assert find_segment_starts(vectors, costs) == max(segmentations, key=compute_objective)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. Smith paid 3.50 in the U.S. capital. ", '"Why?" ', "Nobody knows."],
        ["all in small letters. ", "and a second one"],
        ["A heading\n", "This line is wrapped at a margin, just before the name of\nParis. ", "Yes."],
        ["猫在夜里捕猎。", "银行放贷。"],
    ],
)
def test_sentence_boundaries_handle_abbreviations_headings_and_scripts(sentences):
    text = "".join(sentences)
    assert split_at_offsets(text, find_sentence_starts(text)) == sentences
