"""Soft PMI, ln(1 + count / (k · expected)), of words' context counts: as floats, or as sums that update exactly.

Plain positive PMI (Levy, Goldberg and Dagan, 2015) would give all contexts near chance the same zero.
"""

import math
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray
from sdrindex.jit import jit_inline, jit_kernel
from sdrindex.model.cooccurrence import ContextWindows, sum_duplicate_entries
from sdrindex.model.kernels import multiply_sparse

type _Arrays = tuple[np.ndarray, ...]

MIN_PMI = 0.05  # a lower value counts as 0, which keeps the rows of frequent words short
_LOG_TABLE = np.array([0.0, *map(math.log, range(1, 4096))], np.float32)
# ln(1 + e^x) from x = -4 to 20, as a table: a logarithm for each count would cost as much as its projection.
_SOFTPLUS_START, _SOFTPLUS_STEPS = -4, 64
_SOFTPLUS_INPUTS = _SOFTPLUS_START + (np.arange(24 * _SOFTPLUS_STEPS) + 0.5) / _SOFTPLUS_STEPS
_SOFTPLUS_TABLE = np.array([math.log1p(math.exp(x)) for x in _SOFTPLUS_INPUTS.tolist()], np.float32)
_SOFTPLUS_TABLE[_SOFTPLUS_TABLE < MIN_PMI] = 0
_WEIGHT_SCALE = 256  # the integer weight of a PMI of 1 with the context whose projection is largest
_SQUARE_SCALE = 1 << 16  # the integer that stands for a squared PMI of 1
_TOTAL_PRECISION_BITS = 3  # so that a block's rounded total changes four times as the total doubles
_MIN_ROUNDED_OCCURRENCES = 256  # the totals of rarer words stay exact, since projecting them whole is cheap


class PreviousSums(NamedTuple):
    """Words' records from `ContextProjector`, and the counts that they were computed from, which may repeat columns."""

    records: np.ndarray
    counts: RaggedArray


def compute_soft_pmi(
    counts: RaggedArray, windows: ContextWindows, context_logs: np.ndarray, near_norm: float
) -> RaggedArray:
    """Return the soft PMI of `counts` in two rows per word: wide contexts of norm 1, and near ones of `near_norm`.

    `context_logs` is ln(k · each context's probability within its block).
    """
    output = _allocate_row_pairs(counts.row_count, len(counts.indices), np.float32)
    tables = _LOG_TABLE, _SOFTPLUS_TABLE, context_logs.copy()
    _fill_soft_pmi(tuple(counts), tables, windows.block_offsets, near_norm, tuple(output))
    return output.slice_rows(slice(0, output.row_count))


class ContextProjector:
    """Projects soft PMI in integers, so that a word's sums can be updated from the counts that changed.

    A context's weight depends on its own count and on the rounded total of its block. A small change therefore alters
    few weights, and integer sums do not depend on the order of their terms: updated sums equal recomputed ones.
    A word's record has the `totals` of its three blocks, and `squares` and `vectors` for its wide and near contexts.
    """

    def __init__(
        self, windows: ContextWindows, context_logs: np.ndarray, projection: np.ndarray, scales: np.ndarray
    ) -> None:
        self._bounds, self._projection = windows.block_offsets, projection
        self._vector_scale = float(scales.max()) / _WEIGHT_SCALE
        self._tables = _LOG_TABLE, _SOFTPLUS_TABLE, context_logs.copy(), scales / np.float32(self._vector_scale)
        block_weights = 2 * sum(windows.wide_weights), *[sum(windows.near_weights)] * 2
        self._min_rounded_totals = _MIN_ROUNDED_OCCURRENCES * np.array(block_weights)
        fields = ("totals", "<i8", 3), ("squares", "<i8", 2), ("vectors", "<i4", (2, projection.shape[1]))
        self.record_dtype = np.dtype(list(fields))

    def add_counts(self, increments: RaggedArray, previous: PreviousSums | None) -> tuple[np.ndarray, RaggedArray]:
        """Return (the words' records after `increments`, a matrix in which their cluster counts are current).

        Columns ascend in the rows of `increments` and of that matrix. Without `previous`, the words had no counts.
        """
        word_count = increments.row_count
        records = previous.records.copy() if previous else np.zeros(word_count, self.record_dtype)
        totals = np.stack([records["totals"]] * 2)  # before and after
        _add_block_totals(tuple(increments), self._bounds, totals[1])
        records["totals"] = totals[1]
        totals = np.where(totals < self._min_rounded_totals, totals, _round_totals(totals))
        old = RaggedArray(np.zeros(word_count + 1, np.int64), np.empty(0, np.int32))
        if previous:
            old = self._select_affected_counts(previous.counts, increments, totals[0] != totals[1])
        changes = _allocate_row_pairs(word_count, len(old.indices) + len(increments.indices), np.int32)
        squares = np.zeros(2 * word_count, np.int64)
        _fill_weight_changes(tuple(old), tuple(increments), self._tables, self._bounds, totals, (*changes, squares))
        vectors = multiply_sparse(changes.slice_rows(slice(0, changes.row_count)), self._projection, exact=True)
        records["vectors"] += vectors.reshape(records["vectors"].shape)
        records["squares"] += squares.reshape(word_count, 2)
        return records, old if previous else increments

    def _select_affected_counts(
        self, old: RaggedArray, increments: RaggedArray, is_rescaled: np.ndarray
    ) -> RaggedArray:
        """Return the `old` counts of the contexts in `increments` or a rescaled block, and the new cluster counts."""
        size = len(old.indices) + len(increments.indices) + 1
        output = RaggedArray(np.zeros_like(old.indptr), np.empty(size, np.int32), np.empty(size, np.int32))
        is_affected = np.zeros(self._bounds[-1] + 1, np.uint8)
        _filter_affected(tuple(old), tuple(increments), self._bounds, is_rescaled, is_affected, tuple(output))
        return sum_duplicate_entries(output.slice_rows(slice(0, output.row_count)))

    def compute_vectors(self, records: np.ndarray, near_norm: float) -> np.ndarray:
        """Return the projections of the rows that `compute_soft_pmi` would give for `records`, two per word."""
        factors = np.array([1, near_norm]) * self._vector_scale / np.sqrt(records["squares"] / _SQUARE_SCALE + 1e-30)
        vectors = records["vectors"].astype(np.float32) * factors.astype(np.float32)[:, :, None]
        return np.asarray(vectors.reshape(-1, self._projection.shape[1]))


def _allocate_row_pairs(word_count: int, max_entries: int, dtype: type) -> RaggedArray:
    """Return an empty CSR matrix with two rows per word, and one spare entry for the kernels' branchless writes."""
    indptr = np.zeros(2 * word_count + 1, np.int64)
    return RaggedArray(indptr, np.empty(max_entries + 1, np.int32), np.empty(max_entries + 1, dtype))


def _round_totals(totals: np.ndarray) -> np.ndarray:
    """Return the middle of the range of integers that share the leading bits of each of `totals`."""
    shifts = np.maximum(np.frexp(totals)[1] - _TOTAL_PRECISION_BITS, 0).astype(np.int64)
    return np.asarray(totals >> shifts << shifts | (1 << shifts) >> 1)


@jit_inline
def _compute_log_base(total: int) -> np.float32:
    return np.float32(math.log(max(total, 1)) + _SOFTPLUS_START)


@jit_inline
def _look_up_pmi(
    count: np.uint32, base: np.float32, context_log: np.float32, logs: np.ndarray, table: np.ndarray
) -> np.float32:
    """Return the soft PMI of a positive `count`, in a block whose total gives `base`."""
    log_count = logs[count] if count < len(logs) else np.float32(math.log(count))
    step = int((log_count - base - context_log) * np.float32(_SOFTPLUS_STEPS))
    return np.float32(table[np.uint64(min(max(step, 0), len(table) - 1))])


@jit_kernel
def _fill_soft_pmi(matrix: _Arrays, tables: _Arrays, bounds: np.ndarray, near_norm: float, output: _Arrays) -> None:
    """Fill the CSR `output` of `compute_soft_pmi` from the count `matrix`, whose blocks start at `bounds`."""
    (offsets, features, counts), (logs, softplus, context_logs), (indptr, indices, data) = matrix, tables, output
    size = 0
    for row in range(len(offsets) - 1):
        cursor, row_start, sum_of_squares = offsets[row], size, 0.0
        for block in range(3):
            if cursor < offsets[row + 1] and features[cursor] == bounds[block]:
                cursor += 1  # the contexts outside the vocabulary
            block_start, total = cursor, 0
            while cursor < offsets[row + 1] and features[np.uint64(cursor)] < bounds[block + 1]:
                total += counts[np.uint64(cursor)]
                cursor += 1
            base = _compute_log_base(total)
            for entry in range(block_start, cursor):
                count, feature = np.uint32(counts[np.uint64(entry)]), np.uint32(features[np.uint64(entry)])
                value = _look_up_pmi(count, base, context_logs[feature], logs, softplus)
                indices[np.uint64(size)], data[np.uint64(size)] = feature, value
                sum_of_squares += np.float64(value * value)
                size += int(value > 0)
            if block != 1:
                scale = np.float32((near_norm if block else 1.0) / math.sqrt(sum_of_squares + 1e-30))
                for entry in range(row_start, size):
                    data[np.uint64(entry)] *= scale
                row_start, sum_of_squares = size, 0.0
                indptr[2 * row + 1 + block // 2] = size


@jit_inline
def _find_block(features: np.ndarray, start: int, stop: int, first: int, limit: int) -> tuple[int, int]:
    """Return the range of the ascending `features[start:stop]` that lie strictly between `first` and `limit`."""
    row = features[start:stop]
    return start + int(np.searchsorted(row, first + 1)), start + int(np.searchsorted(row, limit))


@jit_kernel
def _add_block_totals(matrix: _Arrays, bounds: np.ndarray, totals: np.ndarray) -> None:
    """Add to `totals` each row's sum of counts in each block, without the contexts outside the vocabulary."""
    offsets, features, counts = matrix
    for row in range(len(totals)):
        for block in range(3):
            start, stop = _find_block(features, offsets[row], offsets[row + 1], bounds[block], bounds[block + 1])
            total = 0
            for entry in range(start, stop):
                total += counts[np.uint64(entry)]
            totals[row, block] += total


@jit_kernel
def _filter_affected(
    old: _Arrays, new: _Arrays, bounds: np.ndarray, is_rescaled: np.ndarray, is_affected: np.ndarray, output: _Arrays
) -> None:
    """Copy to `output` the entries of `old` and `new` that `_select_affected_counts` sums. `is_affected` is scratch."""
    (offsets, features, counts), (new_offsets, new_features, new_counts), (indptr, indices, data) = old, new, output
    size, first_cluster = 0, np.uint32(bounds[3])
    for row in range(len(offsets) - 1):
        if offsets[row] < offsets[row + 1]:
            is_affected[:], is_affected[first_cluster] = 0, 1
            for block in range(3):
                if is_rescaled[row, block]:
                    is_affected[bounds[block] : bounds[block + 1]] = 1
            for entry in range(new_offsets[row], new_offsets[row + 1]):
                is_affected[min(np.uint32(new_features[np.uint64(entry)]), first_cluster)] = 1
        for entry in range(offsets[row], offsets[row + 1]):
            feature = np.uint32(features[np.uint64(entry)])
            indices[np.uint64(size)], data[np.uint64(size)] = feature, counts[np.uint64(entry)]
            size += is_affected[min(feature, first_cluster)]
        start, stop = _find_block(new_features, new_offsets[row], new_offsets[row + 1], bounds[3] - 1, 1 << 30)
        for entry in range(start, stop):
            indices[size], data[size] = new_features[entry], new_counts[entry]
            size += 1
        indptr[row + 1] = size


@jit_kernel
def _fill_weight_changes(
    old: _Arrays, new: _Arrays, tables: _Arrays, bounds: np.ndarray, totals: np.ndarray, output: _Arrays
) -> None:
    """Fill the CSR `output`, and its sums of squares, with what adding the counts `new` to `old` does to the weights.

    `totals` has each block's rounded total before and after.
    """
    (old_offsets, old_features, old_counts), (new_offsets, new_features, new_counts) = old, new
    (logs, softplus, context_logs, scales), (indptr, indices, data, squares) = tables, output
    size = 0
    for row in range(len(new_offsets) - 1):
        for block in range(3):
            first, limit, half = bounds[block], bounds[block + 1], 2 * row + min(block, 1)
            i, old_stop = _find_block(old_features, old_offsets[row], old_offsets[row + 1], first, limit)
            j, new_stop = _find_block(new_features, new_offsets[row], new_offsets[row + 1], first, limit)
            old_base, new_base = _compute_log_base(totals[0, row, block]), _compute_log_base(totals[1, row, block])
            square_change = 0
            while i < old_stop or j < new_stop:
                old_feature = old_features[np.uint64(i)] if i < old_stop else limit
                new_feature = new_features[np.uint64(j)] if j < new_stop else limit
                feature, count = np.uint32(min(old_feature, new_feature)), 0
                before = after = np.float32(0)
                if old_feature == feature:
                    count, i = old_counts[np.uint64(i)], i + 1
                    before = _look_up_pmi(np.uint32(count), old_base, context_logs[feature], logs, softplus)
                if new_feature == feature:
                    count, j = count + new_counts[np.uint64(j)], j + 1
                if count:
                    after = _look_up_pmi(np.uint32(count), new_base, context_logs[feature], logs, softplus)
                change = int(after * scales[feature] + np.float32(0.5)) - int(
                    before * scales[feature] + np.float32(0.5)
                )
                square_change += int(after * after * _SQUARE_SCALE) - int(before * before * _SQUARE_SCALE)
                indices[np.uint64(size)], data[np.uint64(size)] = feature, change
                size += change != 0
            indptr[half + 1] = size
            squares[half] += square_change
