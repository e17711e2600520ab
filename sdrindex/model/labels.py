"""Labels for groups of paragraphs, such as topics and regions: words that are common in them and rare outside."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from sdrindex.arrays import RaggedArray, argsort_top_k

LABEL_WORD_COUNT = 3
_REGION_CANDIDATE_COUNT = 6  # words that a region's second word is chosen from
_CANDIDATE_FACTOR = 6  # candidates per requested word, since some are numbers or inflections of one another


def add_document_frequencies(frequencies: np.ndarray, texts: RaggedArray, groups: np.ndarray) -> None:
    """Add 1, or `texts.data` if any, to `frequencies[group, term]` for each term of each text. Group -1 is skipped."""
    keys = np.repeat(groups.astype(np.int64) * frequencies.shape[1], texts.row_lengths) + texts.indices
    mask = keys >= 0
    np.add.at(frequencies.reshape(-1), keys[mask], texts.data[mask] if len(texts.data) else frequencies.dtype.type(1))


def score_distinctiveness(counts: np.ndarray, rate_ratios: np.ndarray) -> np.ndarray:
    """Return each word's term of the KL divergence of a group from other text, discounted for small `counts`."""
    return np.asarray((counts - 0.5) * np.log(rate_ratios))


def rank_distinctive_terms(frequencies: np.ndarray, word_count: int) -> list[np.ndarray]:
    """Return each row's most distinctive columns of `frequencies`, best first: enough to choose `word_count` from."""
    term_totals = frequencies.sum(axis=0, dtype=np.float64)
    total, rankings = term_totals.sum(), []
    for row in frequencies:
        terms = np.flatnonzero(row)
        counts = row[terms].astype(np.float64)
        size = counts.sum()
        outside_rates = (term_totals[terms] - counts + 1) / (total - size + 1) if size < total else 1 / (total + 1)
        scores = score_distinctiveness(counts, counts / size / outside_rates)
        rankings.append(terms[argsort_top_k(scores, _CANDIDATE_FACTOR * word_count)])
    return rankings


def label_regions(frequencies: np.ndarray, words: Sequence[str], stem: Callable[[str], str] = str) -> list[str]:
    """Return a label of two `words` for each row of `frequencies`. The second word avoids repeating a label."""
    labels: list[list[str]] = []
    for terms in rank_distinctive_terms(frequencies, _REGION_CANDIDATE_COUNT):
        candidates = select_distinct_words((words[term] for term in terms), _REGION_CANDIDATE_COUNT, stem)
        pairs = ([candidates[0], other] for other in candidates[1:])
        labels.append(next((pair for pair in pairs if pair not in labels and pair[::-1] not in labels), candidates[:2]))
    return [", ".join(label) for label in labels]


def select_coherent_words(pair_counts: np.ndarray, text_count: int, word_count: int) -> list[int]:
    """Return `word_count` ascending indices: the first LABEL_WORD_COUNT, and those of highest NPMI (Bouma, 2009).

    `pair_counts[i, j]` is the number of texts, out of `text_count`, that contain words i and j.
    """
    joint = (pair_counts / max(text_count, 1)).clip(1e-12, 1 - 1e-12)
    npmi = np.where(pair_counts > 0, np.log(joint / np.outer(joint.diagonal(), joint.diagonal())) / -np.log(joint), -1)
    np.fill_diagonal(npmi, 0)
    selected = list(range(len(pair_counts)))
    while len(selected) > word_count:
        # From the end, so that a tie drops the less distinctive word.
        selected.pop(-1 - npmi[selected[LABEL_WORD_COUNT:]][::-1][:, selected].sum(axis=1).argmin())
    return selected


def is_label_word(word: str) -> bool:
    """Return whether `word` may appear in a label: it has a letter, and is not a single ASCII letter."""
    return any(map(str.isalpha, word)) and not (len(word) == 1 and word.isascii())


def select_distinct_words(words: Iterable[str], word_count: int, stem: Callable[[str], str] = str) -> list[str]:
    """Return the first `word_count` label words of `words` that share neither a `stem` nor most of their spelling."""
    selected: list[str] = []
    for word in filter(is_label_word, words):
        if len(selected) == word_count:
            break
        if not any(stem(word) == stem(other) or _are_spelling_variants(word, other) for other in selected):
            selected.append(word)
    return selected


def _are_spelling_variants(first: str, second: str) -> bool:
    """Return whether two words differ only in a short suffix, as "mexico" and "mexican", which no stemmer joins."""
    if len(first) < 3 or first[:3] != second[:3]:
        return False
    shorter, longer = sorted((len(first), len(second)))
    prefix_length = next((index for index in range(shorter) if first[index] != second[index]), shorter)
    return longer - prefix_length <= 3 and shorter - prefix_length <= (prefix_length >= 5)
