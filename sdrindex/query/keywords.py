"""Extracting the keywords of a text, and segmenting a text by topic."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k, compute_norms
from sdrindex.errors import QueryError
from sdrindex.model.map import is_number
from sdrindex.query import text_vectors
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store.words import get_word_stems
from sdrindex.text.tokeniser import find_sentence_starts, split_at_offsets

MIN_COSINE = 0.1  # so that a word with no profile can still be a keyword, by being repeated
CUT_COST = 0.35  # times the log of the sentence count, as in BIC: a longer text has more chance boundaries
MID_PARAGRAPH_COST_FACTOR = 1.3  # writers change topic between paragraphs, so a cut inside one costs more
MAX_SENTENCES = 100_000
_MAX_SEGMENT_SENTENCES = 200  # in the dynamic program; longer segments come from merging
_KEYWORDS_PER_SLICE = 3
_MIN_SENSITIVITY = 1e-9  # already makes no cut in any text, and keeps the costs finite


class Keyword(NamedTuple):
    """A word or phrase of a text, with its `count` there. The best keyword has a `score` of 1."""

    word: str
    score: float
    count: int  # type: ignore[assignment]


class TextSlice(NamedTuple):
    """A segment of a text on one topic, at the character offsets `start:end`."""

    start: int
    end: int
    keywords: list[str]
    text: str


def extract_keywords(snapshot: Snapshot, text: str, topn: int) -> list[Keyword]:
    """Return the `topn` words and phrases of `text`, by their weight in it times their profile's cosine with its own.

    A word is dropped for a phrase that has most of its occurrences, or for a better word with the same stem.
    """
    check_result_count(topn, "keywords")
    counts = Counter(text_vectors.generate_ngrams(snapshot, text_vectors.tokenise_text(snapshot, text)))
    stems = get_word_stems(snapshot.connection, list(counts))  # of the stored words and phrases only
    eligible = {ngram for ngram in counts if (" " not in ngram or ngram in stems) and not is_number(ngram)}
    for phrase in list(eligible):
        eligible -= {part for part in text_vectors.list_subphrases(phrase) if 2 * counts[phrase] > counts[part]}

    occurrences = list(counts.elements())
    candidates = text_vectors.vectorise_word_lists(snapshot, [[ngram for ngram in occurrences if ngram in eligible]])
    unigrams = text_vectors.vectorise_word_lists(snapshot, [[ngram for ngram in occurrences if " " not in ngram]])
    cosines = candidates.load_word_profiles() @ unigrams.compute_profiles()[0]
    scores = candidates.topical_weights * np.sqrt(candidates.counts.data) * np.maximum(cosines, MIN_COSINE)
    by_stem: dict[str, Keyword] = {}
    for index in argsort_top_k(scores).tolist():
        word = candidates.words[index]
        by_stem.setdefault(stems.get(word, word), Keyword(word, float(scores[index] / scores.max()), counts[word]))
        if len(by_stem) == topn:
            break
    return list(by_stem.values())


def slice_text(snapshot: Snapshot, text: str, sensitivity: float = 1.0) -> list[TextSlice]:
    """Partition `text` at the sentence boundaries where its topic changes. A higher `sensitivity` makes more cuts."""
    text_vectors.check_text(text)
    if not 0 < sensitivity < np.inf:
        raise QueryError(f"a sensitivity of {sensitivity} is impossible: give a number above 0")
    if not text.strip():
        raise QueryError("the text is empty: give one to slice")
    if len(sentence_starts := find_sentence_starts(text)) > MAX_SENTENCES:
        raise QueryError(f"the text has more than the limit of {MAX_SENTENCES:,} sentences: split it")
    sentences = split_at_offsets(text, sentence_starts)
    vectors = text_vectors.vectorise_texts(snapshot, sentences)
    weights = np.sqrt(vectors.counts.row_lengths)
    profiles = vectors.compute_profiles() * (weights / (weights.mean() or 1))[:, None]
    starts_paragraph = np.array([False, *("\n" in sentence[len(sentence.rstrip()) :] for sentence in sentences[:-1])])
    cost_factors = np.where(starts_paragraph | ~starts_paragraph.any(), 1, MID_PARAGRAPH_COST_FACTOR)
    costs = CUT_COST * np.log(len(sentences) + 2) * cost_factors / max(sensitivity, _MIN_SENSITIVITY)
    offsets, slices = [sentence_starts[index] for index in find_segment_starts(profiles, costs)], []
    for start, segment in zip(offsets, split_at_offsets(text, offsets), strict=True):
        keywords = [keyword.word for keyword in extract_keywords(snapshot, segment, _KEYWORDS_PER_SLICE)]
        slices.append(TextSlice(start, start + len(segment), keywords, segment))
    return slices


def find_segment_starts(vectors: np.ndarray, costs: np.ndarray) -> list[int]:
    """Return the first row of each segment of `vectors`, where starting a segment at row i costs `costs[i]`.

    Dynamic programming maximises the norms of the segments' sums, less the costs (after Alemi and Ginsparg, 2015).
    """
    prefix_sums = np.zeros((len(vectors) + 1, vectors.shape[1]), np.float32)
    np.cumsum(vectors, axis=0, out=prefix_sums[1:])
    best_totals, best_starts = np.zeros(len(prefix_sums)), np.zeros(len(prefix_sums), np.int64)
    for end in range(1, len(prefix_sums)):
        window = slice(max(0, end - _MAX_SEGMENT_SENTENCES), end)
        totals = best_totals[window] - costs[window] + compute_norms(prefix_sums[end] - prefix_sums[window])
        best_starts[end], best_totals[end] = window.start + totals.argmax(), totals.max()
    boundaries = [len(vectors)]
    while boundaries[-1]:
        boundaries.append(int(best_starts[boundaries[-1]]))

    starts = [0]
    for cut, end in pairwise(boundaries[-2::-1]):  # drops the cuts that only the window's length forced
        before, after = prefix_sums[cut] - prefix_sums[starts[-1]], prefix_sums[end] - prefix_sums[cut]
        if compute_norms(before) + compute_norms(after) - compute_norms(before + after) > costs[cut]:
            starts.append(cut)
    return starts
