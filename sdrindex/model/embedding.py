"""Fitting the dense embeddings of a map: the one that documents are clustered in, for each method, and LSA of stems."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import (
    RaggedArray,
    argsort_top_k,
    centre_and_normalise,
    compute_norms,
    normalise_l2,
    quantise_with_row_scales,
    split_into_batches,
)
from sdrindex.errors import NotReadyError, SettingsError, format_parameter
from sdrindex.memory import trim_heap
from sdrindex.model import svd
from sdrindex.model.assignment import TermWeighting, embed_documents
from sdrindex.model.cooccurrence import ContextWindows, count_cooccurrences
from sdrindex.model.kernels import align_array, multiply_sparse, multiply_sparse_parallel
from sdrindex.model.map import FittedMap, apply_sublinear_tf, encode_json_array, hash_char_ngrams
from sdrindex.model.pmi import compute_soft_pmi
from sdrindex.model.prior import Prior, PriorTable
from sdrindex.model.sampling import rank_words_by_count, sample_term_counts, shuffle_distinct_documents
from sdrindex.parallel import limit_blas_threads, map_parallel, map_row_chunks
from sdrindex.settings import MAX_DIMENSIONS, FitSettings
from sdrindex.text.batch import TokenBatch

WIDE_WEIGHTS, NEAR_WEIGHTS = (7, 6, 5, 4, 3, 2, 1), (2, 1)
MAX_NEAR_CONTEXTS = 10_000
WIDE_POWER, NEAR_POWER = 1.0, 0.9  # on context frequencies; below 1, rare contexts count for less
WIDE_SHIFT, NEAR_SHIFT = 2, 4  # the k of `compute_soft_pmi`
SVD_NEAR_NORM, NEAR_NORM = 0.7, 1.05  # of the near contexts in the SVD and in profiles, where the wide ones have 1
SINGULAR_POWER = -0.6
SVD_MAX_ROWS, SVD_MIN_ROWS, SVD_MIN_COUNT = 20_000, 5_000, 20  # rarer words' rows are mostly noise
HALF_WEIGHT_COUNT = 500  # the count at which a word's row has half its weight in the SVD
MAX_WORDS, MAX_TERMS = 150_000, 45_000  # those that train the n-gram table, and those whose fit-time vectors are stored
CENTRING_FACTOR = 0.85  # the multiple of the terms' mean vector that is subtracted from every word's
MAX_NGRAMS, NGRAM_MIN_WORDS, NGRAM_SHRINKAGE = 85_000, 3, 6.0
NGRAM_MAX_CHARACTERS = 1_500_000  # in all the words that train the n-gram table; only long identifiers reach it
# Stored in the map, so that changing one here leaves existing indexes exact.
PROFILE_WEIGHTS = {
    "near": NEAR_NORM,
    "family": 0.52,
    "spelling": 0.52,
    "rare_spelling": 0.7,
    "rare": 100,
    "bonus": 0.03,
}
# Few words share each n-gram of a small corpus, so there spelling mostly finds rhymes. Its weights rise from these to
# those above, with the logarithm of the number of tokens between the two sizes.
SMALL_CORPUS_WEIGHTS, SMALL_CORPUS_TOKENS, LARGE_CORPUS_TOKENS = {"spelling": 0, "rare_spelling": 0.5}, 4e6, 32e6
_MEAN_SAMPLE_SIZE = 20_000  # documents
_ROWS_PER_TASK, _NGRAM_WORDS_PER_TASK = 1_024, 16_384

LSA_DIMENSIONS, LSA_MAX_PARAGRAPHS = 100, 40_000
LSA_MAX_STEMS = 15_000  # rarer ones hardly move so few components
LSA_SINGULAR_POWER = 0.5  # the first components hold the corpus's main subjects, and count for more


class EmbeddingSpace(NamedTuple):
    """The arrays and metadata of a map that precede clustering, and the term weighting for the fitted batch."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]
    term_weighting: TermWeighting

    def embed_nonempty_rows(self, term_rows: RaggedArray) -> np.ndarray:
        """Return the int8 document vector of each of the weighted `term_rows` that has a term."""
        vectors = embed_documents(term_rows, self.arrays["term_table"], self.arrays["document_mean"])
        return vectors[term_rows.row_lengths > 0]


@limit_blas_threads()
def fit_embedding(
    batch: TokenBatch, settings: FitSettings, parent: FittedMap | None = None, pretrained: PriorTable | None = None
) -> EmbeddingSpace:
    """Fit the document embedding of `settings.method` on `batch`. `settings` must be resolved.

    The fit starts from the word space of `parent`, if given. The `profile` method joins the `pretrained` vectors.
    """
    space = (
        _fit_profile_embedding(batch, settings, parent, pretrained)
        if settings.method == "profile"
        else _fit_counts_embedding(batch, settings)
    )
    if space.arrays["term_table"].shape[1] < 2:
        raise NotReadyError("the paragraphs are too alike or too short to learn a map from: ingest more varied text")
    return space


def _get_words(batch: TokenBatch, word_ids: np.ndarray) -> list[str]:
    return [batch.words[word_id] for word_id in word_ids.tolist()]


def _invert_word_ids(batch: TokenBatch, word_ids: np.ndarray) -> np.ndarray:
    """Return the index in `word_ids` of each single word of `batch`, or -1."""
    indices = np.full(batch.first_phrase_id, -1, np.int32)
    indices[word_ids] = np.arange(len(word_ids))
    return indices


def _fit_counts_embedding(batch: TokenBatch, settings: FitSettings) -> EmbeddingSpace:
    """Reduce the TF-IDF matrix of the long paragraphs by SVD: Silva (2018), section 3.2.3."""
    assert settings.dimensions and settings.min_length is not None
    term_ids = rank_words_by_count(batch, 1, settings.numbers)[: settings.terms]
    documents, width = shuffle_distinct_documents(batch, settings.min_length, settings.seed), len(term_ids)
    weighting = TermWeighting(_invert_word_ids(batch, term_ids) + 1, np.ones(width, np.float32), sublinear_tf=False)
    frequencies = sum(weighting.map_batches(batch, documents, lambda rows: np.bincount(rows.indices, minlength=width)))
    idf = (np.log((1 + len(documents)) / (1 + frequencies)) + 1).astype(np.float32)  # as scikit-learn smooths it
    strips = svd.compute_strip_offsets(width)

    def encode_unit_rows(rows: RaggedArray) -> svd.RowBand:
        row_indices = rows.get_row_indices()
        rows.data[:] /= np.sqrt(np.bincount(row_indices, rows.data**2)).astype(np.float32)[row_indices]
        return svd.encode_band(rows, strips)

    bands = weighting._replace(weights=idf).map_batches(batch, documents, encode_unit_rows, svd.TILE_SIZE)
    table, scales = svd.fit_projection(svd.TiledMatrix(bands, strips), settings.dimensions, 0, settings.seed, 2)
    arrays = {
        "terms": encode_json_array(_get_words(batch, term_ids)),
        "term_table": table,
        "term_weights": idf * scales,
        "document_mean": np.zeros(table.shape[1], np.float32),
    }
    return EmbeddingSpace(arrays, {"damped": False}, weighting._replace(weights=arrays["term_weights"]))


class _PmiMatrix:
    """The soft PMI of a batch's words with the context words `wide_ids` and `near_ids`, computed on demand."""

    def __init__(self, batch: TokenBatch, wide_ids: np.ndarray, near_ids: np.ndarray) -> None:
        self._batch, self._indices = batch, (_invert_word_ids(batch, wide_ids), _invert_word_ids(batch, near_ids))
        self.windows = ContextWindows(WIDE_WEIGHTS, NEAR_WEIGHTS, len(wide_ids), len(near_ids))
        logs = []
        for ids, power, shift in [(wide_ids, WIDE_POWER, WIDE_SHIFT), *[(near_ids, NEAR_POWER, NEAR_SHIFT)] * 2]:
            smoothed = batch.occurrence_counts[ids].astype(np.float64) ** power
            logs += [[0], np.log(shift * smoothed / smoothed.sum())]  # first the contexts outside the vocabulary
        self.context_logs = np.concatenate(logs).astype(np.float32)

    def map_rows[R](
        self, ids: np.ndarray, near_norm: float, function: Callable[[slice, RaggedArray], R]
    ) -> Iterator[R]:
        """Yield `function(slice of ids, PMI rows)` for the words `ids`, with two rows per word, from a thread pool."""

        def process_counts(words: slice, counts: RaggedArray) -> R:
            return function(words, compute_soft_pmi(counts, self.windows, self.context_logs, near_norm))

        return count_cooccurrences(self._batch, ids, self.windows, self._indices, None, process_counts)


def _fit_profile_embedding(
    batch: TokenBatch, settings: FitSettings, parent: FittedMap | None, pretrained: PriorTable | None
) -> EmbeddingSpace:
    """Reduce the words' PMI with their contexts by SVD. A document's vector is the weighted sum of its words'."""
    assert settings.terms and settings.min_count and settings.dimensions
    if pretrained and settings.dimensions > (max_dimensions := MAX_DIMENSIONS - pretrained.vectors.shape[1]):
        raise SettingsError(
            f"{format_parameter('dimensions', settings.dimensions)} leaves too few for the pretrained vectors: "
            f"use at most {max_dimensions}"
        )
    context_ids = rank_words_by_count(batch, min(2, settings.min_count), include_reserved=True)
    word_ids = rank_words_by_count(batch, settings.min_count, settings.numbers)[:MAX_WORDS]
    wide_ids = context_ids[context_ids >= batch.reserved_count][: settings.terms]
    near_ids = context_ids[: min(settings.terms, MAX_NEAR_CONTEXTS)]
    matrix, counts = _PmiMatrix(batch, wide_ids, near_ids), batch.occurrence_counts[word_ids]
    parent_vectors = None
    if parent:
        indices = parent.get_word_indices("terms", _get_words(batch, word_ids[:SVD_MAX_ROWS]))
        parent_vectors = np.pad(parent["term_table"], ((0, 1), (0, 0)))[indices]  # zeros for a new word
        parent_vectors = parent_vectors[:, : parent.corpus_dimensions]
    arrays, table, scales = _fit_word_vectors(matrix, word_ids, counts, settings, parent_vectors)
    trim_heap()

    term_ids = word_ids[:MAX_TERMS]
    idf = np.log((1 + len(batch)) / batch.document_frequencies[term_ids]).astype(np.float32)
    weighting = TermWeighting(_invert_word_ids(batch, term_ids) + 1, idf * scales[:MAX_TERMS], sublinear_tf=True)
    sample = shuffle_distinct_documents(batch, 0, settings.seed)[:_MEAN_SAMPLE_SIZE]

    def compute_document_mean(term_table: np.ndarray) -> np.ndarray:
        sums = weighting.map_batches(
            batch, sample, lambda rows: normalise_l2(multiply_sparse(rows, term_table)).sum(0, np.float64)
        )
        return np.asarray(sum(sums) / len(sample), np.float32)

    terms = _get_words(batch, term_ids)
    arrays |= {
        "wide_words": encode_json_array(_get_words(batch, wide_ids)),
        "near_words": encode_json_array(_get_words(batch, near_ids)),
        "context_logs": matrix.context_logs,
        "terms": encode_json_array(terms),
        "term_table": table[:MAX_TERMS].copy(),
        "document_mean": compute_document_mean(table),
        "term_weights": weighting.weights,
        **_fit_ngram_table(_get_words(batch, word_ids), np.log1p(counts), table, scales),
    }
    weights = choose_profile_weights(len(batch.tokens))
    metadata = {"damped": True, "windows": matrix.windows, "recipe": weights, "integer_weights": True}
    if pretrained:
        pretrained, term_table = pretrained.restrict_to_terms(terms), arrays["term_table"]
        prior = Prior.fit_regression(pretrained, terms, term_table, counts[:MAX_TERMS])
        term_table = prior.extend_term_table(terms, term_table, scales[:MAX_TERMS], counts[:MAX_TERMS])
        metadata["prior"] = prior.metadata
        arrays |= pretrained.to_arrays() | {
            "prior_regression": prior.regression,
            "term_table": term_table,
            "document_mean": compute_document_mean(term_table),
            "corpus_document_mean": np.pad(arrays["document_mean"], (0, prior.regression.shape[2])),
        }
    return EmbeddingSpace(arrays, metadata, weighting)


def choose_profile_weights(token_count: int) -> dict[str, float]:
    """Return PROFILE_WEIGHTS, with less weight on spelling if `token_count` is below LARGE_CORPUS_TOKENS."""
    size, bounds = np.log(token_count), np.log([SMALL_CORPUS_TOKENS, LARGE_CORPUS_TOKENS])
    return PROFILE_WEIGHTS | {
        name: round(float(np.interp(size, bounds, [weight, PROFILE_WEIGHTS[name]])), 3)
        for name, weight in SMALL_CORPUS_WEIGHTS.items()
    }


def _fit_word_vectors(
    matrix: _PmiMatrix,
    word_ids: np.ndarray,
    counts: np.ndarray,
    settings: FitSettings,
    parent_vectors: np.ndarray | None,
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Fit the SVD on the most frequent of `word_ids`, and project them all.

    The SVD starts from the first words' `parent_vectors`, if any: its weak axes would otherwise be new and random.
    Return (the map's arrays for the projection and its means, the words' centred int8 vectors, their row scales).
    """
    assert settings.dimensions
    svd_size = min(len(counts), int(np.clip(np.count_nonzero(counts >= SVD_MIN_COUNT), SVD_MIN_ROWS, SVD_MAX_ROWS)))
    order = np.random.default_rng(settings.seed).permutation(svd_size)  # so that bands take similar time
    row_weights = np.sqrt(counts / (counts + HALF_WEIGHT_COUNT), dtype=np.float32)[order]
    near_offset = int(matrix.windows.block_offsets[1])
    strips = svd.compute_strip_offsets(near_offset, matrix.windows.feature_count - near_offset)

    def encode_words(words: slice, pmi: RaggedArray) -> svd.RowBand:
        band = svd.encode_band(pmi._replace(indptr=pmi.indptr[::2].copy()), strips)  # a word's two rows as one
        return band._replace(scales=band.scales * row_weights[words])

    tiled = svd.TiledMatrix(matrix.map_rows(word_ids[order], SVD_NEAR_NORM, encode_words), strips)
    left_guess = None if parent_vectors is None else normalise_l2(parent_vectors[order]) * row_weights[:, None]
    projection, context_scales = svd.fit_projection(
        tiled, settings.dimensions, SINGULAR_POWER, settings.seed, 1, 2, left_guess
    )
    trim_heap()
    projection = align_array(projection)
    table, scales = np.empty((svd_size, projection.shape[1]), np.int8), np.empty(svd_size, np.float32)
    bases = [svd.QuantisedBasis.from_dense(projection[a:b] * context_scales[a:b, None]) for a, b in pairwise(strips)]
    near_strip = int(np.searchsorted(strips, near_offset))

    def store_vectors(indices: np.ndarray, wide: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Fill rows `indices` of `table`. Return the sums of the terms' unit vectors: of all contexts, and of wide."""
        vectors, is_term = normalise_l2(wide + near), indices < MAX_TERMS
        table[indices], scales[indices] = quantise_with_row_scales(vectors)
        return np.stack([rows.sum(0, np.float64) for rows in (vectors[is_term], normalise_l2(wide[is_term]))])

    def project_band(band: int) -> np.ndarray:
        wide, near = (tiled.multiply_band(band, bases, block) for block in (slice(near_strip), slice(near_strip, None)))
        return store_vectors(order[slice(*tiled.band_offsets[band : band + 2])], wide, near * NEAR_NORM / SVD_NEAR_NORM)

    def project_words(words: slice, pmi: RaggedArray) -> np.ndarray:
        projected = multiply_sparse(pmi, projection, context_scales)
        return store_vectors(svd_size + np.arange(words.start, words.stop), projected[::2], projected[1::2])

    def centre_rows(rows: slice) -> None:
        table[rows], scales[rows] = quantise_with_row_scales(centre_and_normalise(table[rows], means[0]))

    totals = np.asarray(sum(map_parallel(project_band, range(len(tiled.band_offsets) - 1))))
    tiled, bases = svd.TiledMatrix([], strips), []  # freed before the table grows
    trim_heap()
    rare_count = len(word_ids) - svd_size
    table, scales = np.pad(table, ((0, rare_count), (0, 0))), np.pad(scales, (0, rare_count))
    totals += sum(matrix.map_rows(word_ids[svd_size:], NEAR_NORM, project_words))
    means = (CENTRING_FACTOR * totals / min(len(word_ids), MAX_TERMS)).astype(np.float32)
    map_row_chunks(centre_rows, len(table), _ROWS_PER_TASK)
    return {"projection": projection, "context_scales": context_scales, "word_means": means}, table, scales


def _fit_ngram_table(
    words: list[str], weights: np.ndarray, table: np.ndarray, scales: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the map's character n-gram arrays: the weighted mean of each n-gram's word vectors, shrunk towards 0."""
    word_count = np.searchsorted(np.cumsum(list(map(len, words))), NGRAM_MAX_CHARACTERS)
    hashes, word_indices = hash_char_ngrams(words[:word_count])
    trim_heap()
    offsets = np.append(np.flatnonzero(np.diff(hashes, prepend=-1)), len(hashes))
    candidates = np.flatnonzero(np.diff(offsets) >= NGRAM_MIN_WORDS)
    members = RaggedArray(offsets, word_indices, weights[word_indices]).take_rows(candidates)
    totals = np.bincount(members.get_row_indices(), members.data, len(candidates)) + NGRAM_SHRINKAGE

    def score_ngrams(rows: slice) -> np.ndarray:
        # An n-gram is informative if its words agree, and the more so if they are many.
        return np.asarray(
            compute_norms(multiply_sparse(members.slice_rows(rows), table, scales)) / np.sqrt(totals[rows])
        )

    scores = map_parallel(score_ngrams, split_into_batches(members.indptr, _NGRAM_WORDS_PER_TASK))
    selected = np.sort(argsort_top_k(np.concatenate([np.empty(0), *scores]), MAX_NGRAMS))
    ngram_table, ngram_scales = np.empty((len(selected), table.shape[1]), np.int8), np.empty(len(selected), np.float32)

    def embed_ngrams(rows: slice) -> None:
        sums = multiply_sparse(members.take_rows(selected[rows]), table, scales)
        ngram_table[rows], ngram_scales[rows] = quantise_with_row_scales(sums)

    map_row_chunks(embed_ngrams, len(selected), _ROWS_PER_TASK)
    return {
        "gram_hashes": hashes[offsets[candidates[selected]]],
        "gram_table": ngram_table,
        "gram_weights": (ngram_scales / totals[selected]).astype(np.float32),
    }


def fit_lsa(batch: TokenBatch, terms: list[str], stem: Callable[[str], str], seed: int) -> dict[str, np.ndarray]:
    """Return the map's arrays for latent semantic analysis (Deerwester et al., 1990) of the stems of ranked `terms`.

    Profiles make words with the same contexts alike, such as the names of two programming languages. Short texts differ
    in just such words, so a text's vector has these components too.
    """
    stem_ids: dict[str, int] = {}
    term_stems = np.array([stem_ids.setdefault(stem(term), len(stem_ids)) for term in terms], np.int32)
    width = min(len(stem_ids), LSA_MAX_STEMS)
    term_stems = np.minimum(term_stems, width)  # a last row of zeros stands for the other stems
    column_by_term = {term: column for term, column in zip(terms, term_stems.tolist(), strict=True) if column < width}
    columns = np.array([column_by_term.get(word, -1) for word in batch.words], np.int32)
    counts = sample_term_counts(batch, columns, LSA_MAX_PARAGRAPHS, seed)[1]
    idf = np.log((counts.row_count + 1) / (np.bincount(counts.indices, minlength=width + 1) + 0.5), dtype=np.float32)
    values, row_indices = apply_sublinear_tf(counts).data * idf[counts.indices], counts.get_row_indices()
    matrix = counts._replace(data=values / np.sqrt(np.bincount(row_indices, values**2), dtype=np.float32)[row_indices])
    strips = svd.compute_strip_offsets(width + 1)
    bands = map_row_chunks(
        lambda rows: svd.encode_band(matrix.slice_rows(rows), strips), matrix.row_count, svd.TILE_SIZE
    )
    table, scales = svd.fit_projection(svd.TiledMatrix(bands, strips), LSA_DIMENSIONS, LSA_SINGULAR_POWER, seed, 2)
    return {
        "term_stems": term_stems.astype(np.uint16),
        "stem_table": table,
        "stem_weights": idf * scales,
        "stem_mean": normalise_l2(multiply_sparse_parallel(matrix, table, scales)).mean(axis=0),
    }
