"""Shift scores: the distance between a word's mean contexts in two subcorpora, relative to words of its frequency.

A context vector has a topical half, from a wide window of content words, and a syntactic half, from the adjacent
tokens. Both sides use one table of term vectors. Each passage that contains a word contributes one unit vector,
because the occurrences within a passage are strongly correlated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, compress, product, repeat
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_norms, compute_offsets, split_into_batches
from sdrindex.jit import jit_inline, jit_kernel, prefetch
from sdrindex.model.map import FittedMap, encode_json_array, is_number
from sdrindex.parallel import map_parallel
from sdrindex.query.corpus_stats import Subcorpus, track_progress
from sdrindex.query.snapshot import Snapshot, select_newest_map
from sdrindex.settings import FitSettings
from sdrindex.store.token_batches import compute_sample_mask, load_token_batch, subset_documents
from sdrindex.store.tokens import DocumentSizes, get_document_sizes
from sdrindex.store.words import get_frequent_words
from sdrindex.text.batch import TokenBatch
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.phrases import Phrase, mark_phrases

# word, score, distance, each side's document count, and whether the score is significant
type ShiftMeasurement = tuple[str, float, float, int, int, bool]

DIMENSIONS = 96  # the map's leading dimensions; more add only noise
WIDE_RADIUS, NEAR_RADIUS = 7, 2  # content words and tokens to each side, with weights that fall linearly to 1
NEAR_FREQUENCY_EXPONENT = -0.25  # so that frequent tokens such as "the" do not dominate the syntactic half
MAX_OCCURRENCES = 16  # per word and passage
MAX_PASSAGES = 200  # per word
SAMPLE_TOKENS = 2_000_000  # per subcorpus, for its token frequencies and its mean context
MIN_PARAGRAPHS = 5  # on each side, for a word that enters the baseline
MIN_SAMPLE_COUNT = 3  # passages on each side, for a word to be scored
SHRINKAGE_PASSAGES = 30  # a z-score from n passages is multiplied by sqrt(n / (n + this))
MIN_SCALE = 0.05  # so that a slight change in a very frequent word scores low
FOLD_COUNT = 4  # groups of articles per side, which the permutation test exchanges; 4 gives 18 permutations
FALSE_DISCOVERY_RATE = 0.05  # the expected fraction of the significant words that are due to chance
_FREQUENCY_SMOOTHING = 1e-4  # bounds the weight of rare tokens
_SAMPLE_PARAGRAPHS = 60_000
_MEAN_WORD_STRIDE = 4  # every fourth sampled word enters the mean context
_NOISE = 1 / 16  # half the standard deviation of the dot product of two unrelated contexts
_MAX_BINS, _MIN_BIN_SIZE = 12, 30
_MAD_TO_STANDARD_DEVIATION = 1.4826  # for a normal distribution
_BATCH_TOKENS = 9_000_000
_OCCURRENCES_PER_TASK = 200_000
_BUFFER_SIZE = 2 * WIDE_RADIUS * MAX_OCCURRENCES + 1
_GRAM_BATCH_SIZE = 128  # words
_LANES = 16  # SIMD accumulators


class TermSpace(NamedTuple):
    """The tokens that have a context vector on both sides."""

    map: FittedMap  # only its terms, term_table and term_weights are read
    reserved_rows: dict[str, int]  # the table row of punctuation and of either side's stop words


class ContextWeights(NamedTuple):
    """The vectors and weights from which a subcorpus's context vectors are summed."""

    table: np.ndarray  # int8 rows: the reserved tokens, the map's terms, then zeros for unknown words
    wide: np.ndarray  # each row's weight in the topical half
    near: np.ndarray  # each row's weight in the syntactic half
    signs: np.ndarray  # a random ±1 per dimension
    mean: np.ndarray  # the mean of all contexts


class ContextSums(NamedTuple):
    """Parallel arrays with a row per word."""

    sums: np.ndarray  # (words, folds, 2 * DIMENSIONS): the sum of one unit context vector per passage
    passage_counts: np.ndarray  # (words, folds): passages in the sum
    document_counts: np.ndarray  # all documents that contain the word


class FoldProducts(NamedTuple):
    """Per word, the dot products between the context sums of all folds: those of one side, and then the other's."""

    products: np.ndarray  # (words, folds, folds)
    passage_counts: np.ndarray  # (words, folds)

    @classmethod
    def from_sums(cls, a: ContextSums, b: ContextSums, mask: np.ndarray) -> FoldProducts:
        """Compute the products for the rows of `a` and `b` in `mask`."""
        rows, products = np.flatnonzero(mask), []
        for batch in np.split(rows, range(_GRAM_BATCH_SIZE, len(rows), _GRAM_BATCH_SIZE)):
            sums = np.concatenate([a.sums[batch], b.sums[batch]], axis=1, dtype=np.float64)
            products.append(sums @ sums.mT)
        return cls(np.concatenate(products), np.hstack([a.passage_counts[rows], b.passage_counts[rows]]))


class ContextDistances(NamedTuple):
    """Per-word distances between the mean contexts on two sides."""

    values: np.ndarray  # about 0 for the same contexts and 1 for unrelated ones; noise can exceed that range
    sample_counts: np.ndarray  # the harmonic mean of the two sides' passage counts
    errors: np.ndarray  # the sampling error, which is large for a word with diverse contexts


class _PassageBatch(NamedTuple):
    text: TokenBatch
    passage_ids: np.ndarray  # by document
    folds: np.ndarray  # by document
    table_rows: np.ndarray  # the row of ContextWeights.table for each word of `text`; -1 if the map lacks it


def get_term_space(a: Subcorpus, b: Subcorpus) -> TermSpace:
    """Return the terms of the newer of the two sides' maps or, if they are unrelated, terms fitted on both indexes."""
    tokens = dict.fromkeys(a.snapshot.tokeniser.reserved_tokens + b.snapshot.tokeniser.reserved_tokens)
    reserved_rows = {token: row for row, token in enumerate(tokens)}
    if newest := select_newest_map(a.snapshot, b.snapshot):
        return TermSpace(newest.map, reserved_rows)
    cache: dict[str | None, FittedMap] = a.snapshot.get_cached("shift terms", "revision", dict)
    if (map_ := cache.get(b.snapshot.version.revision)) is None:
        cache.clear()
        map_ = cache[b.snapshot.version.revision] = _fit_joint_terms(a.snapshot, b.snapshot)
    return TermSpace(map_, reserved_rows)


def _fit_joint_terms(first: Snapshot, second: Snapshot) -> FittedMap:
    """Fit term vectors in memory on SAMPLE_TOKENS of each index, since neither's map need know the other's words."""
    from sdrindex.model.embedding import fit_embedding
    from sdrindex.model.sampling import resolve_settings

    encoder = TokenEncoder(first.tokeniser)
    for snapshot in (first, second):
        sizes = get_document_sizes(snapshot.connection)
        sample = subset_documents(sizes, compute_sample_mask(sizes, 0, SAMPLE_TOKENS))
        encoder.add_batch(load_token_batch(snapshot.connection, snapshot.tokeniser, sample))
    batch = encoder.build_batch()
    settings = resolve_settings(FitSettings(), batch)
    settings = replace(settings, dimensions=min(settings.dimensions or DIMENSIONS, DIMENSIONS))
    space = fit_embedding(batch, settings)
    return FittedMap("", (space.arrays | {"about": encode_json_array(space.metadata)}).__getitem__)


def measure_all_words(a: Subcorpus, b: Subcorpus, min_paragraphs: int, progress: bool) -> list[ShiftMeasurement]:
    """Measure the shift of every word that occurs in at least `min_paragraphs` documents of both `a` and `b`."""
    min_count = min(max(min_paragraphs, 1), MIN_PARAGRAPHS)
    frequent_words = get_frequent_words(a.snapshot.connection, min_count * (1 + a.is_disjoint(b)))
    # Numbers are excluded: years differ between any two collections, without a change of meaning.
    words = [word for word in frequent_words.words if not is_number(word)]
    space = get_term_space(a, b)
    # The smaller side goes first, so that the other keeps sums only for the words that the first can measure.
    first, second = sorted((a, b), key=lambda side: side.document_count)
    sums = ContextEncoder(first, space).encode_documents(first, first.get_doc_ids(), words, progress)
    mask = _mask_measurable(sums, sums, min_count)
    words, sums = list(compress(words, mask)), ContextSums(*(column[mask] for column in sums))
    other_sums = ContextEncoder(second, space).encode_documents(second, second.get_doc_ids(), words, progress)
    sums_a, sums_b = (sums, other_sums) if first is a else (other_sums, sums)
    return _measure_shifts(words, sums_a, sums_b, *_fit_baseline(words, sums_a, sums_b), min_paragraphs)


def measure_word(
    a: Subcorpus, b: Subcorpus, word: str, doc_ids_a: np.ndarray, doc_ids_b: np.ndarray
) -> tuple[float | None, float | None, bool]:
    """Return (score, distance, is significant) of `word` from its documents, or (None, None, False) if too rare.

    The baseline is fitted on up to SAMPLE_TOKENS of each side, and cached for the latest pair of sides.
    """
    cache: dict[object, tuple[ContextEncoder, ContextEncoder, tuple[FrequencyBaseline, float]]]
    cache, key = a.snapshot.get_cached("shift baseline", "revision", dict), (a.cache_key, b.cache_key)
    if (entry := cache.get(key)) is None:
        space = get_term_space(a, b)
        encoder_a, encoder_b = ContextEncoder(a, space), ContextEncoder(b, space)
        words = list(set(encoder_a.sample_words) & set(encoder_b.sample_words))
        baseline = _fit_baseline(words, encoder_a.encode_sample(words), encoder_b.encode_sample(words))
        cache.clear()
        entry = cache[key] = encoder_a, encoder_b, baseline
    encoder_a, encoder_b, baseline = entry
    sums_a = encoder_a.encode_documents(a, doc_ids_a, [word], max_passages=MAX_PASSAGES)
    sums_b = encoder_b.encode_documents(b, doc_ids_b, [word], max_passages=MAX_PASSAGES)
    measurements = _measure_shifts([word], sums_a, sums_b, *baseline, 1)
    return (*measurements[0][1:3], measurements[0][5]) if measurements else (None, None, False)


def _measure_shifts(
    words: list[str], a: ContextSums, b: ContextSums, baseline: FrequencyBaseline, threshold: float, min_paragraphs: int
) -> list[ShiftMeasurement]:
    """Score against `baseline` those of `words` (the rows of `a` and `b`) that are frequent enough on both sides."""
    mask = _mask_measurable(a, b, min_paragraphs)
    distances = compute_context_distances(FoldProducts.from_sums(a, b, mask))
    scores = baseline.compute_z_scores(distances)
    columns = scores, distances.values.clip(0, 1), a.document_counts[mask], b.document_counts[mask], scores > threshold
    return list(zip(compress(words, mask), *(column.tolist() for column in columns), strict=True))


def _fit_baseline(words: list[str], a: ContextSums, b: ContextSums) -> tuple[FrequencyBaseline, float]:
    """Return the baseline of the single `words` (the rows of `a` and `b`), and the threshold of significant scores.

    Each permutation exchanges half of the folds of each side, so a real difference cancels.
    """
    mask = _mask_measurable(a, b, MIN_PARAGRAPHS) & np.array([" " not in word for word in words], bool)
    folds, halves = FoldProducts.from_sums(a, b, mask), list(combinations(range(FOLD_COUNT), FOLD_COUNT // 2))
    null_scores = []
    for half_a, half_b in product(halves[: len(halves) // 2], halves):  # the rest are these with the sides reversed
        distances = compute_context_distances(folds, [*half_a, *(FOLD_COUNT + fold for fold in half_b)])
        if len(distances.values):
            null_scores.append(FrequencyBaseline(distances).compute_z_scores(distances))
    baseline = FrequencyBaseline(distances := compute_context_distances(folds))
    return baseline, compute_significance_threshold(baseline.compute_z_scores(distances), null_scores)


def compute_significance_threshold(scores: np.ndarray, null_scores: list[np.ndarray]) -> float:
    """Return the lowest null score above which `scores` have a false discovery rate of at most FALSE_DISCOVERY_RATE.

    The rate is the mean count above it in `null_scores` (an array per permutation), over the count in `scores`.
    """
    if not null_scores:
        return np.inf
    thresholds = np.sort(np.concatenate(null_scores))[::-1]
    discovery_counts = len(scores) - np.sort(scores).searchsorted(thresholds, side="right")
    false_counts = np.arange(len(thresholds)) / len(null_scores)
    return float(thresholds[false_counts <= FALSE_DISCOVERY_RATE * discovery_counts][-1])


def _mask_measurable(a: ContextSums, b: ContextSums, min_paragraphs: int) -> np.ndarray:
    """Mask the words that have MIN_SAMPLE_COUNT passages and `min_paragraphs` documents in both `a` and `b`."""
    has_passages = np.minimum(a.passage_counts.sum(axis=1), b.passage_counts.sum(axis=1)) >= MIN_SAMPLE_COUNT
    return np.asarray(has_passages & (np.minimum(a.document_counts, b.document_counts) >= min_paragraphs))


def compute_context_distances(folds: FoldProducts, first_side: Sequence[int] = range(FOLD_COUNT)) -> ContextDistances:
    """Estimate the cosine distance between a word's population mean contexts in the folds `first_side` and the rest.

    Leaving out each passage's dot product with itself removes the small-sample bias (Chen and Qin, 2010). Words with
    fewer than MIN_SAMPLE_COUNT passages on a side are left out.
    """
    a = np.isin(np.arange(folds.passage_counts.shape[1]), first_side).astype(np.float64)
    b = 1 - a
    mask = np.minimum(folds.passage_counts @ a, folds.passage_counts @ b) >= MIN_SAMPLE_COUNT
    n, m = (folds.passage_counts @ a)[mask], (folds.passage_counts @ b)[mask]
    aa, bb, ab = (np.einsum("wij,ij->w", folds.products, np.outer(*pair))[mask] for pair in ((a, a), (b, b), (a, b)))
    within_a, within_b = (aa - n) / (n * (n - 1)), (bb - m) / (m * (m - 1))
    within, across = np.sqrt(within_a.clip(0) * within_b.clip(0)), ab / (n * m)
    noise = _NOISE * np.sqrt(2 / (n * (n - 1)) + 2 / (m * (m - 1)) + 4 / (n * m))
    return ContextDistances((within - across) / (within + noise), 2 / (1 / n + 1 / m), noise / (within + noise))


class FrequencyBaseline:
    """Median and MAD of the context `distances` per log-frequency bin, since all words drift between any two sides."""

    def __init__(self, distances: ContextDistances) -> None:
        self._bin_centres, self._medians, self._scales = [0.0], [0.0], [1.0]
        values, log_counts = distances.values, np.log(distances.sample_counts)
        if len(values) >= _MIN_BIN_SIZE:
            bins = np.array_split(np.lexsort((values, log_counts)), min(len(values) // _MIN_BIN_SIZE, _MAX_BINS))
            self._bin_centres = [float(np.median(log_counts[rows])) for rows in bins]
            self._medians = [float(np.median(values[rows])) for rows in bins]
            deviations = np.abs(values - np.interp(log_counts, self._bin_centres, self._medians))
            mads = [float(np.median(deviations[rows])) for rows in bins]
            self._scales = [max(_MAD_TO_STANDARD_DEVIATION * mad, MIN_SCALE) for mad in mads]

    def compute_z_scores(self, distances: ContextDistances) -> np.ndarray:
        """Return the robust z-score of each of `distances` in its bin, shrunk toward 0 for small `sample_counts`."""
        values, counts, errors = distances
        # Overlapping sides give medians below 0, against which an unchanged word must not score high.
        medians = np.interp(np.log(counts), self._bin_centres, self._medians).clip(0)
        scales = np.interp(np.log(counts), self._bin_centres, self._scales)
        shrinkage = np.sqrt(counts / (counts + SHRINKAGE_PASSAGES))
        return np.asarray((values - medians) / np.hypot(scales, errors) * shrinkage)


class ContextEncoder:
    """Sums words' context vectors in `subcorpus`, centred on its mean context to remove genre and period style."""

    def __init__(self, subcorpus: Subcorpus, space: TermSpace) -> None:
        self._space, snapshot, rng = space, subcorpus.snapshot, np.random.default_rng(0)
        reserved_count, vectors = (
            len(space.reserved_rows),
            space.map.drop_prior(space.map["term_table"])[:, :DIMENSIONS],
        )
        signs = rng.choice(np.array([-1, 1], np.float32), DIMENSIONS)
        # The map has no vectors for stop words, and any distinct ones will do. A last, zero row is for unknown words.
        reserved_vectors = rng.integers(-127, 128, (reserved_count, DIMENSIONS), np.int8)
        table = np.concatenate([reserved_vectors, np.pad(vectors, ((0, 1), (0, DIMENSIONS - vectors.shape[1])))])
        wide = np.concatenate([np.zeros(reserved_count), space.map["term_weights"], [0]]).astype(np.float32)

        passages = subcorpus.group_by_passage(subcorpus.get_doc_ids())
        lengths = get_document_sizes(snapshot.connection, passages.indices[:_SAMPLE_PARAGRAPHS]).token_counts
        offsets = compute_offsets(lengths)[passages.indptr.clip(max=len(lengths))]
        passages = passages.slice_rows(slice(0, int(np.searchsorted(offsets, min(SAMPLE_TOKENS, offsets[-1]))) or 1))
        sizes = get_document_sizes(snapshot.connection, passages.indices)
        self._sample = _load_batch(subcorpus, space, passages, sizes, [])
        text, _, _, table_rows = self._sample
        row_counts = np.bincount(table_rows % len(table), text.occurrence_counts, len(table))
        frequencies, mean = row_counts / max(len(text.tokens), 1), np.zeros(2 * DIMENSIONS, np.float32)
        near = (frequencies + _FREQUENCY_SMOOTHING) ** NEAR_FREQUENCY_EXPONENT / compute_norms(table).clip(1)
        self._weights = ContextWeights(table, wide, near.astype(np.float32), signs, mean)

        frequent_ids = np.flatnonzero(text.occurrence_counts >= MIN_PARAGRAPHS)
        frequent_words = [text.words[word_id] for word_id in frequent_ids[frequent_ids >= text.reserved_count].tolist()]
        self.sample_words = [word for word in frequent_words if not is_number(word)]
        uncentred = self.encode_sample(sorted(self.sample_words)[::_MEAN_WORD_STRIDE])
        mean[:] = np.sqrt(2) * uncentred.sums.sum(axis=(0, 1)) / max(uncentred.passage_counts.sum(), 1)

    def encode_sample(self, words: list[str]) -> ContextSums:
        """Sum the contexts of each of `words` in the encoder's sample of up to SAMPLE_TOKENS tokens."""
        totals = _allocate_sums(len(words))
        self._add_batch(self._sample, {word: row for row, word in enumerate(words)}, totals)
        return totals

    def encode_documents(
        self,
        subcorpus: Subcorpus,
        doc_ids: np.ndarray,
        words: list[str],
        progress: bool = False,
        max_passages: int | None = None,
    ) -> ContextSums:
        """Sum the contexts of each of `words`, which may be phrases, in up to `max_passages` of `doc_ids`."""
        totals, row_by_word = _allocate_sums(len(words)), {word: row for row, word in enumerate(words)}
        passages = subcorpus.group_by_passage(doc_ids)
        if max_passages is not None:
            passages = passages.slice_rows(slice(0, min(passages.row_count, max_passages)))
        phrases = [tuple(word.split(" ")) for word in words if " " in word]
        sizes = get_document_sizes(subcorpus.snapshot.connection, passages.indices)
        offsets = compute_offsets(sizes.token_counts)[passages.indptr]

        def load_batches() -> Iterator[_PassageBatch]:
            for rows in track_progress(split_into_batches(offsets, _BATCH_TOKENS), "shift" if progress else None):
                batch_sizes = subset_documents(sizes, slice(passages.indptr[rows.start], passages.indptr[rows.stop]))
                yield _load_batch(subcorpus, self._space, passages.slice_rows(rows), batch_sizes, phrases)

        # One worker thread sums the batches in order, while this thread loads the next.
        list(map_parallel(lambda batch: self._add_batch(batch, row_by_word, totals), load_batches(), thread_count=1))
        return totals

    def _add_batch(self, batch: _PassageBatch, row_by_word: dict[str, int], totals: ContextSums) -> None:
        """Add the contexts in `batch` of the words in `row_by_word` to their rows of `totals`, up to MAX_PASSAGES."""
        text, passage_ids, folds, table_rows = batch
        output_rows = np.fromiter(map(row_by_word.get, text.words, repeat(-1)), np.int64, len(text.words))
        word_ids = np.flatnonzero(output_rows >= 0)
        totals.document_counts[output_rows[word_ids]] += text.document_frequencies[word_ids]
        quotas = np.zeros(len(output_rows), np.int64)
        quotas[word_ids] = MAX_PASSAGES - totals.passage_counts[output_rows[word_ids]].sum(axis=1)

        # A bucket per word holds (token position, document) pairs. Unused entries at its end stay -1.
        offsets = compute_offsets(np.minimum(text.occurrence_counts, quotas * MAX_OCCURRENCES))
        occurrences = np.full((offsets[-1], 2), -1, np.int32)
        state = np.stack([offsets[:-1], quotas, np.full_like(quotas, -1), quotas], axis=1).astype(np.int32)
        _bucket_occurrences(text.tokens, text.offsets, text.phrase_starts[:0], passage_ids, state, occurrences)
        _bucket_occurrences(text.phrase_ids, text.phrase_offsets, text.phrase_starts, passage_ids, state, occurrences)

        lengths = np.concatenate([np.ones(text.first_phrase_id, np.int32), text.phrase_lengths])
        token_rows = (table_rows % len(self._weights.table)).astype(np.int32)[text.tokens]
        documents = token_rows, text.offsets, len(self._space.reserved_rows), passage_ids

        def sum_word_range(ids: slice) -> None:
            buckets = output_rows[ids], lengths[ids], offsets[ids.start : ids.stop + 1], occurrences
            sums, passage_counts = totals.sums.reshape(-1, 2 * DIMENSIONS), totals.passage_counts.reshape(-1)
            _sum_word_contexts(*buckets, *documents, folds, *self._weights, sums, passage_counts)

        list(map_parallel(sum_word_range, split_into_batches(offsets, _OCCURRENCES_PER_TASK)))


def _allocate_sums(word_count: int) -> ContextSums:
    sums = np.zeros((word_count, FOLD_COUNT, 2 * DIMENSIONS), np.float32)
    return ContextSums(sums, np.zeros((word_count, FOLD_COUNT), np.int64), np.zeros(word_count, np.int64))


def _load_batch(
    subcorpus: Subcorpus, space: TermSpace, passages: RaggedArray, sizes: DocumentSizes, phrases: list[Phrase]
) -> _PassageBatch:
    """Load the tokens of `passages` (rows of doc ids, whose `sizes` are given), and mark `phrases` in them."""
    text = load_token_batch(subcorpus.snapshot.connection, subcorpus.snapshot.tokeniser, sizes)
    term_indices = space.map.get_word_indices("terms", text.words)
    table_rows = np.fromiter(map(space.reserved_rows.get, text.words, repeat(-1)), np.int32)
    table_rows = np.where((table_rows >= 0) | (term_indices < 0), table_rows, term_indices + len(space.reserved_rows))
    folds = subcorpus.assign_folds(passages.indices, FOLD_COUNT)
    return _PassageBatch(
        mark_phrases(text, phrases) if phrases else text, passages.get_row_indices(), folds, table_rows
    )


@jit_kernel
def _bucket_occurrences(
    word_ids: np.ndarray,
    document_offsets: np.ndarray,
    positions: np.ndarray,
    passage_ids: np.ndarray,
    state: np.ndarray,
    occurrences: np.ndarray,
) -> None:
    """Counting-sort the entries of `word_ids` into `occurrences`, as (token position, document) pairs.

    An entry's position is in `positions`, or is its index if that is empty. A word's row of `state` has its next output
    index, its remaining passage quota, its current passage, and its occurrence count in that passage.
    """
    for document in range(len(document_offsets) - 1):
        passage = passage_ids[document]
        for index in range(document_offsets[document], document_offsets[document + 1]):
            prefetch(occurrences, 2 * state[np.uint32(word_ids[min(index + 16, len(word_ids) - 1)]), 0])
            word = np.uint32(word_ids[np.uint64(index)])
            if state[word, 2] != passage:
                if state[word, 1] == 0:
                    continue
                state[word, 1], state[word, 2], state[word, 3] = state[word, 1] - 1, passage, 0
            if state[word, 3] < MAX_OCCURRENCES:
                occurrences[state[word, 0], 0] = positions[index] if len(positions) else index
                occurrences[state[word, 0], 1] = document
                state[word, 0] += 1
                state[word, 3] += 1


@jit_kernel
def _sum_word_contexts(
    output_rows: np.ndarray,
    word_lengths: np.ndarray,
    bucket_offsets: np.ndarray,
    occurrences: np.ndarray,
    token_rows: np.ndarray,
    document_offsets: np.ndarray,
    reserved_count: int,
    passage_ids: np.ndarray,
    folds: np.ndarray,
    table: np.ndarray,
    wide: np.ndarray,
    near: np.ndarray,
    signs: np.ndarray,
    mean: np.ndarray,
    sums: np.ndarray,
    passage_counts: np.ndarray,
) -> None:
    """Add one context vector per passage in each word's bucket of `occurrences` to `sums`, and count them.

    The outputs have FOLD_COUNT consecutive rows per word, of which `folds` selects one for each document.
    `token_rows` has each token's row of `table`, and `word_lengths` each word's length in tokens. A passage's context
    tokens are buffered for three windows (wide, near left and near right), and then summed together.
    """
    rows, weights = np.zeros((3, _BUFFER_SIZE), np.uint32), np.zeros((3, _BUFFER_SIZE), np.float32)
    sizes, windows, lanes = np.zeros(3, np.int64), np.zeros((3, DIMENSIONS), np.float32), np.zeros(_LANES, np.float32)
    for word in range(len(output_rows)):
        stop = bucket_offsets[word + 1]
        for index in range(bucket_offsets[word], stop):
            position, document = occurrences[index, 0], occurrences[index, 1]
            if document < 0:
                break
            lookahead = min(index + 4, len(occurrences) - 1)
            prefetch(token_rows, occurrences[lookahead, 0] - 12)
            prefetch(token_rows, occurrences[lookahead, 0] + 4)
            prefetch(document_offsets, occurrences[lookahead, 1])
            for side in range(2):
                cursor = position + (word_lengths[word] if side else -1)
                words_left, tokens_left = WIDE_RADIUS, NEAR_RADIUS
                while words_left and document_offsets[document] <= cursor < document_offsets[document + 1]:
                    row = token_rows[np.uint64(cursor)]
                    prefetch(table, row * DIMENSIONS)
                    prefetch(table, row * DIMENSIONS + DIMENSIONS - 1)
                    if tokens_left:
                        rows[1 + side, sizes[1 + side]] = row
                        weights[1 + side, sizes[1 + side]] = tokens_left * near[row]
                        sizes[1 + side] += 1
                        tokens_left -= 1
                    rows[0, sizes[0]] = row
                    # Repeats of the word itself get weight 0: they would be similar on both sides, whatever it means.
                    weights[0, sizes[0]] = words_left * (row != token_rows[position]) * wide[row]
                    sizes[0] += row >= reserved_count
                    words_left -= row >= reserved_count
                    cursor += 2 * side - 1
            next_document = occurrences[index + 1, 1] if index + 1 < stop else -1
            if next_document < 0 or passage_ids[next_document] != passage_ids[document]:
                for window in range(3):
                    for axis in range(DIMENSIONS):
                        windows[window, axis] = 0
                    for entry in range(sizes[window]):
                        row, weight = rows[window, entry], weights[window, entry]
                        for axis in range(DIMENSIONS):
                            windows[window, axis] += weight * np.float32(table[np.uint64(row), axis])
                    sizes[window] = 0
                output_row = FOLD_COUNT * output_rows[word] + folds[document]
                _add_passage(windows, signs, mean, lanes, sums, output_row)
                passage_counts[output_row] += 1


@jit_inline
def _add_passage(
    windows: np.ndarray, signs: np.ndarray, mean: np.ndarray, lanes: np.ndarray, sums: np.ndarray, output_row: int
) -> None:
    """Fold three `windows` into two unit halves, subtract `mean`, and add the normalised result to a row of `sums`."""
    # Reversed and with random signs, the right window is nearly orthogonal to the left, so they can share dimensions.
    for axis in range(DIMENSIONS):
        windows[1, axis] += signs[axis] * windows[2, DIMENSIONS - 1 - axis]
    squared_norm = np.float32(0)
    for half in range(2):
        scale = np.float32(1) / np.sqrt(_compute_squared_norm(windows, half, lanes))
        for axis in range(DIMENSIONS):
            windows[half, axis] = windows[half, axis] * scale - mean[half * DIMENSIONS + axis]
        squared_norm += _compute_squared_norm(windows, half, lanes)
    scale = np.float32(1) / np.sqrt(squared_norm)
    for half in range(2):
        for axis in range(DIMENSIONS):
            sums[output_row, half * DIMENSIONS + axis] += windows[half, axis] * scale


@jit_inline
def _compute_squared_norm(matrix: np.ndarray, row: int, lanes: np.ndarray) -> np.float32:
    """Return the squared L2 norm of `matrix[row]` plus 1e-20. The buffer `lanes` lets the sum vectorise."""
    for lane in range(_LANES):
        lanes[lane] = 0
    for start in range(0, DIMENSIONS, _LANES):
        for lane in range(_LANES):
            lanes[lane] += matrix[row, start + lane] * matrix[row, start + lane]
    total = np.float32(1e-20)
    for lane in range(_LANES):
        total += lanes[lane]
    return total
