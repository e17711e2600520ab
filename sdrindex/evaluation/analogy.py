"""Answers to "a is to b as c is to ?" over a whole vocabulary, for many questions at once.

The formulas are Levy and Goldberg's (2014), with gensim's constants:

    3CosAdd = cos(x, b) + cos(x, c) - cos(x, a)
    3CosMul = s(x, b) * s(x, c) / (s(x, a) + 0.000001), where s = (shift + cos) / 2 and shift = 1

Bits have no negative cosines, so they are also scored as `Index.analogy` ranks them, with shift = BIT_SMOOTHING.
Questions share few distinct words, whose cosines are computed once, for one block of the vocabulary at a time.
"""

import numpy as np
from scipy import sparse

from sdrindex.evaluation.space import UNKNOWN_ID, EmbeddedWords, Matrix, WordVectorSpace, compute_row_norms
from sdrindex.jit import jit_kernel
from sdrindex.parallel import get_thread_count, map_parallel
from sdrindex.query.analogy import BIT_SMOOTHING

_BLOCK_SIZE = 256  # candidates; their cosines with a thousand question words fit in a core's cache
_HALF, _EPSILON = np.float32(0.5), np.float32(1e-6)


def grade_analogies(space: WordVectorSpace, words: EmbeddedWords) -> dict[str, np.ndarray]:
    """Return, by formula name, a mask of the questions answered correctly. `words` are a, b, c, answer, a, b, ...

    Case variants count as one word. A question's a, b and c are excluded from its candidates.
    """
    id_by_folded: dict[str, int] = {}
    folded_ids = np.array([id_by_folded.setdefault(word.casefold(), index) for index, word in enumerate(space.words)])
    question_ids = np.where(words.word_ids == UNKNOWN_ID, UNKNOWN_ID, folded_ids[words.word_ids]).reshape(-1, 4)
    answerable = question_ids[:, 3] != UNKNOWN_ID
    used_rows, question_rows = np.unique(words.row_indices.reshape(-1, 4)[answerable, :3], return_inverse=True)
    queries, excluded_ids = words.vectors[used_rows], np.ascontiguousarray(question_ids[answerable, :3])

    def grade_with_shift(shift: float) -> np.ndarray:
        is_correct = np.zeros((2, len(question_ids)), bool)
        if answerable.any():
            answers = _find_answers(space.vectors, folded_ids, queries, question_rows, excluded_ids, np.float32(shift))
            is_correct[:, answerable] = answers == question_ids[answerable, 3]
        return is_correct

    grades = dict(zip(("3CosAdd", "3CosMul"), grade_with_shift(1), strict=True))
    if sparse.issparse(space.vectors):
        grades[f"3CosMul({BIT_SMOOTHING})"] = grade_with_shift(BIT_SMOOTHING)[1]
    return grades


def _find_answers(
    vectors: Matrix, ids: np.ndarray, queries: Matrix, rows: np.ndarray, excluded_ids: np.ndarray, shift: np.float32
) -> np.ndarray:
    """Return the `ids` of the best of the candidate `vectors` under 3CosAdd and 3CosMul, shaped (2, questions).

    `rows` has each question's a, b and c as indices into `queries`, and `excluded_ids` has them as ids.
    """
    inverse_norms = (1 / compute_row_norms(queries)).astype(np.float32)[:, None]
    queries = queries.astype(np.float32).tocsc() if sparse.issparse(queries) else queries.astype(np.float32)

    def search_blocks(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best_scores = np.full((2, len(rows)), -np.inf, np.float32)
        best_ids = np.full(best_scores.shape, UNKNOWN_ID, np.int64)
        for start in starts:
            block = vectors[start : start + _BLOCK_SIZE].astype(np.float32)
            cosines = _multiply_bits(queries, block) if sparse.issparse(queries) else queries @ block.T
            cosines *= inverse_norms
            cosines /= compute_row_norms(block)
            _update_best(cosines, ids[start : start + _BLOCK_SIZE], rows, excluded_ids, shift, best_scores, best_ids)
        return best_scores, best_ids

    starts_by_thread = np.array_split(np.arange(0, len(ids), _BLOCK_SIZE), get_thread_count())
    scores, answers = map(np.stack, zip(*map_parallel(search_blocks, starts_by_thread), strict=True))
    return np.asarray(np.take_along_axis(answers, scores.argmax(axis=0)[None], axis=0)[0])


def _multiply_bits(queries: sparse.csc_array, candidates: sparse.csr_array) -> np.ndarray:
    """Return `queries @ candidates.T` as a dense float32 array. The stored values of `candidates` must be 1."""
    products = np.zeros((candidates.shape[0], queries.shape[0]), np.float32)
    query_rows = queries.indices.astype(np.uint32, copy=False)
    _sum_columns(candidates.indptr, candidates.indices, queries.indptr, query_rows, queries.data, products)
    return np.ascontiguousarray(products.T)


@jit_kernel
def _sum_columns(
    offsets: np.ndarray, bits: np.ndarray, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, sums: np.ndarray
) -> None:
    """Add to each row of `sums` the columns of the CSC matrix (`indptr`, `indices`, `data`) in its range of `bits`."""
    for candidate in range(len(offsets) - 1):
        row = sums[candidate]
        for bit in bits[offsets[candidate] : offsets[candidate + 1]]:
            # Unsigned indices avoid numba's test for a negative index.
            for entry in range(np.uint64(indptr[bit]), np.uint64(indptr[bit + 1])):
                row[indices[entry]] += data[entry]


@jit_kernel
def _apply_formulas(a: np.float32, b: np.float32, c: np.float32, shift: np.float32) -> tuple[np.float32, np.float32]:
    """Return (3CosAdd, 3CosMul) of a candidate whose cosines with the question's words are `a`, `b` and `c`."""
    return b + c - a, ((shift + b) * _HALF) * ((shift + c) * _HALF) / ((shift + a) * _HALF + _EPSILON)


@jit_kernel
def _update_best(
    cosines: np.ndarray,
    ids: np.ndarray,
    rows: np.ndarray,
    excluded_ids: np.ndarray,
    shift: np.float32,
    best_scores: np.ndarray,
    best_ids: np.ndarray,
) -> None:
    """Update `best_scores` and `best_ids` with the candidates `ids`, each of which has a column of `cosines`."""
    for question in range(len(rows)):
        a, b, c = cosines[rows[question, 0]], cosines[rows[question, 1]], cosines[rows[question, 2]]
        best_add, best_mul = best_scores[0, question], best_scores[1, question]
        # Few blocks contain a better candidate, and this test compiles to vector instructions.
        has_better = np.int32(0)
        for column in range(len(ids)):
            add, mul = _apply_formulas(a[column], b[column], c[column], shift)
            has_better |= np.int32((add > best_add) | (mul > best_mul))
        if not has_better:
            continue
        for column, word_id in enumerate(ids):
            if word_id not in (excluded_ids[question, 0], excluded_ids[question, 1], excluded_ids[question, 2]):
                for formula, score in enumerate(_apply_formulas(a[column], b[column], c[column], shift)):
                    if score > best_scores[formula, question]:
                        best_scores[formula, question], best_ids[formula, question] = score, word_id
