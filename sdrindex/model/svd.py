"""A parallel randomized truncated SVD (Halko, Martinsson and Tropp, 2011) of a sparse matrix, in little memory.

The matrix is split into bands of rows and strips of columns, so that the part of a basis that one tile needs stays in
the CPU cache. An entry takes two bytes: its column in the tile, and its value as 1 to 31 times its row's scale. That
rounding is far below the noise of counts. Sums are of integers within a tile, and in tile order across tiles, so the
number of threads changes nothing. Only the matrix's shorter axis ever has a whole basis in floats.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from sdrindex.arrays import RaggedArray, allocate_aligned, compute_offsets, concatenate_rows, quantise_with_row_scales
from sdrindex.jit import emit_load, emit_loop, emit_splat, emit_store, get_cpu_features, jit_kernel, llvm_intrinsic
from sdrindex.memory import trim_heap
from sdrindex.parallel import map_parallel

_VALUE_BITS = 5
_MAX_LEVEL = (1 << _VALUE_BITS) - 1
TILE_SIZE = 1 << 16 - _VALUE_BITS  # the most rows or columns of a tile
_MAX_BASIS_VALUE = 32_767  # TILE_SIZE * _MAX_LEVEL times this fits 31 bits
_INT16_LANES = 32
# Columns of a basis that are summed at a time. More than one register's worth needs the many registers of AVX-512.
_CHUNK_WIDTH = _INT16_LANES * (3 if "+avx512vnni" in get_cpu_features() else 1)
_OVERSAMPLING = 64
_GUESS_NOISE = 1e-3  # keeps a guess at full rank
_MIN_EIGENVALUE_RATIO = 1e-6  # to the largest squared singular value


class QuantisedBasis(NamedTuple):
    """The rows of a dense matrix that multiply one band or strip, rounded to int16 on one scale."""

    chunks: np.ndarray  # [chunk, row, column]
    scale: float
    width: int

    @classmethod
    def from_dense(cls, rows: np.ndarray) -> QuantisedBasis:
        """Quantise the float matrix `rows`, and split its columns into chunks."""
        scale = max(float(rows.max(initial=0)), -float(rows.min(initial=0)), 1e-30) / _MAX_BASIS_VALUE
        chunks = allocate_aligned((max(-(-rows.shape[1] // _CHUNK_WIDTH), 1), len(rows), _CHUNK_WIDTH), np.int16)
        for index, chunk in enumerate(chunks):
            columns = rows[:, index * _CHUNK_WIDTH : (index + 1) * _CHUNK_WIDTH]
            chunk[:, : columns.shape[1]] = np.rint(columns * np.float32(1 / scale))
        return cls(chunks, scale, rows.shape[1])

    def to_dense(self) -> np.ndarray:
        """Return the rounded rows as a float32 matrix."""
        return np.asarray(np.hstack(list(self.chunks))[:, : self.width] * np.float32(self.scale))


class RowBand(NamedTuple):
    """At most TILE_SIZE rows of a tiled matrix, with one scale per row."""

    tiles: list[RaggedArray]  # one per strip; every row has an even number of entries
    scales: np.ndarray


def compute_strip_offsets(*block_widths: int) -> np.ndarray:
    """Return the column offsets of strips that cover consecutive blocks of `block_widths`. No strip spans two."""
    offsets = compute_offsets(block_widths)
    return np.concatenate([*(np.arange(start, stop, TILE_SIZE) for start, stop in pairwise(offsets)), offsets[-1:]])


def encode_band(rows: RaggedArray, strip_offsets: np.ndarray) -> RowBand:
    """Quantise at most TILE_SIZE `rows` of positive float32 values, with ascending columns, into one tile per strip."""
    tile_row_count = (len(strip_offsets) - 1) * rows.row_count
    indptr, scales = np.zeros(tile_row_count + 1, np.int64), np.empty(rows.row_count, np.float32)
    entries = np.empty(len(rows.indices) + tile_row_count + 1, np.uint16)
    _encode_tiles(tuple(rows), strip_offsets, rows.indptr.copy(), (indptr, entries, scales))
    return _split_tiles(RaggedArray(indptr, entries[: indptr[-1]].copy()), len(strip_offsets) - 1, scales)


def _split_tiles(stacked: RaggedArray, strip_count: int, scales: np.ndarray) -> RowBand:
    """Return the band whose `strip_count` tiles are `stacked` vertically."""
    height = len(scales)
    return RowBand([stacked.slice_rows(slice(i * height, (i + 1) * height)) for i in range(strip_count)], scales)


class TiledMatrix:
    """A quantised sparse matrix. Its products come one band or strip at a time, so that callers can use threads."""

    def __init__(self, bands: Iterable[RowBand], strip_offsets: np.ndarray) -> None:
        self.strip_offsets = strip_offsets
        self._bands: list[RowBand] = []
        pending: list[RowBand] = []
        for band in bands:
            if sum(len(scales) for _, scales in [*pending, band]) > TILE_SIZE:
                self._merge_bands(pending)
            pending.append(band)
        self._merge_bands(pending)
        self.band_offsets = compute_offsets([len(band.scales) for band in self._bands])

    def _merge_bands(self, pending: list[RowBand]) -> None:
        """Move the `pending` bands into one new band: a single array, which the allocator can free whole."""
        if pending:
            tiles, scales = zip(*pending, strict=True)
            stacked = concatenate_rows([tile for strip in zip(*tiles, strict=True) for tile in strip])
            self._bands.append(_split_tiles(stacked, len(self.strip_offsets) - 1, np.concatenate(scales)))
            pending.clear()

    def quantise_left_basis(self, band: int, rows: np.ndarray) -> QuantisedBasis:
        """Return the dense `rows` for `band` times that band's row scales, as `multiply_strip` takes them."""
        return QuantisedBasis.from_dense(rows * self._bands[band].scales[:, None])

    def multiply_band(self, band: int, right: Sequence[QuantisedBasis], strips: slice = slice(None)) -> np.ndarray:
        """Return one band's rows of `matrix @ right`, summed over `strips` only. `right` has one basis per strip."""
        tiles, scales = self._bands[band]
        output = np.zeros((len(scales), len(right[0].chunks) * _CHUNK_WIDTH), np.float32)
        for tile, basis in zip(tiles[strips], right[strips], strict=True):
            _add_tile_product(tile.indptr, tile.indices, basis.chunks, basis.scale, output)
        output *= scales[:, None]
        return output[:, : right[0].width]

    def multiply_strip(self, strip: int, left: Sequence[QuantisedBasis]) -> np.ndarray:
        """Return one strip's rows of `matrix.T @ left`. `left` has one basis per band."""
        height = int(self.strip_offsets[strip + 1] - self.strip_offsets[strip])
        output = np.zeros((height, len(left[0].chunks) * _CHUNK_WIDTH), np.float32)
        for band, basis in zip(self._bands, left, strict=True):
            tile = band.tiles[strip]
            transposed = np.zeros(height + 1, np.int64), np.zeros(len(tile.indices) + height, np.uint16)
            _transpose_tile(tile.indptr, tile.indices, np.zeros(height, np.int32), transposed)
            _add_tile_product(*transposed, basis.chunks, basis.scale, output)
        return output[:, : left[0].width]


@jit_kernel
def _encode_tiles(
    matrix: tuple[np.ndarray, ...], strip_offsets: np.ndarray, cursors: np.ndarray, output: tuple[np.ndarray, ...]
) -> None:
    """Fill `output` with the stacked tiles and row scales of the CSR `matrix`. `cursors` is a copy of its indptr."""
    (offsets, columns, values), (indptr, entries, scales) = matrix, output
    for row in range(len(scales)):
        max_value = np.float32(1e-20)
        for index in range(offsets[row], offsets[row + 1]):
            max_value = max(max_value, values[np.uint64(index)])
        scales[row] = max_value / _MAX_LEVEL
    size = 0
    for strip in range(len(strip_offsets) - 1):
        start, stop = strip_offsets[strip], strip_offsets[strip + 1]
        for row in range(len(scales)):
            index, row_end, factor = cursors[row], offsets[row + 1], np.float32(1) / scales[row]
            while index < row_end and columns[np.uint64(index)] < stop:
                level = int(values[np.uint64(index)] * factor + np.float32(0.5))
                entries[np.uint64(size)] = (columns[np.uint64(index)] - start) << _VALUE_BITS | level
                size += level > 0
                index += 1
            entries[size] = 0
            size += size & 1
            cursors[row], indptr[strip * len(scales) + row + 1] = index, size


@jit_kernel
def _transpose_tile(indptr: np.ndarray, entries: np.ndarray, cursors: np.ndarray, out: tuple[np.ndarray, ...]) -> None:
    """Fill the indptr and entries of `out` with a tile's transpose, by a counting sort. `cursors` starts as zeros."""
    offsets, transposed = out
    for entry in entries:
        cursors[np.uint64(entry >> _VALUE_BITS)] += 1
    for column in range(len(cursors)):
        offsets[column + 1] = offsets[column] + (cursors[column] + 1 & -2)
        cursors[column] = offsets[column]
    for row in range(len(indptr) - 1):
        for index in range(indptr[row], indptr[row + 1]):
            entry = entries[np.uint64(index)]
            target_row = np.uint64(entry >> _VALUE_BITS)
            transposed[np.uint32(cursors[target_row])] = row << _VALUE_BITS | entry & _MAX_LEVEL
            cursors[target_row] += 1


@llvm_intrinsic
def _add_row_product(_: Any, entries: Any, pair_count: Any, chunk: Any, scale: Any, output: Any) -> tuple[Any, Any]:
    """Add `scale` times the product of one row's `entries` and one `chunk` to `output`. All three are addresses.

    Entries go in pairs, in the form that LLVM turns into one multiply-and-add of int16 pairs.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        entries, pair_count, chunk, scale, output = arguments
        int16, int32, int64, lanes = ir.IntType(16), ir.IntType(32), ir.IntType(64), _INT16_LANES
        shorts, widened, sums = ir.VectorType(int16, lanes), ir.VectorType(int32, lanes), ir.VectorType(int32, 16)
        # Processors interleave within groups of eight: first their low halves, then their high ones.
        halves = [[lane for lane in range(lanes) if lane // 4 % 2 == half] for half in range(2)]

        def emit_shuffle(a: Any, b: Any, order: Sequence[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(int32, len(order))(list(order)))

        def emit_step(index: Any, totals: list[Any]) -> list[Any]:
            pair = builder.add(entries, builder.mul(index, int64(4)))
            levels = builder.and_(
                emit_splat(builder, emit_load(builder, pair, int32)), sums([_MAX_LEVEL * 0x10001] * 16)
            )
            factors, rows, increments = builder.sext(builder.bitcast(levels, shorts), widened), [], []
            for side in range(2):
                entry = builder.zext(emit_load(builder, builder.add(pair, int64(2 * side)), int16), int64)
                row_index = builder.lshr(entry, int64(_VALUE_BITS))
                rows.append(builder.add(chunk, builder.mul(row_index, int64(2 * _CHUNK_WIDTH))))
            for column in range(0, _CHUNK_WIDTH, lanes):
                a, b = (emit_load(builder, builder.add(row, int64(2 * column)), shorts) for row in rows)
                for half in halves:
                    interleaved = emit_shuffle(a, b, [lane + side * lanes for lane in half for side in range(2)])
                    terms = builder.mul(builder.sext(interleaved, widened), factors)
                    increments.append(builder.add(*(emit_shuffle(terms, terms, range(i, lanes, 2)) for i in range(2))))
            return [builder.add(total, increment) for total, increment in zip(totals, increments, strict=True)]

        totals = emit_loop(builder, pair_count, [sums(None)] * (_CHUNK_WIDTH // 16), emit_step)
        order, floats = np.argsort(halves, axis=None).tolist(), ir.VectorType(ir.FloatType(), 16)
        for index in range(len(totals)):
            total = emit_shuffle(totals[index & -2], totals[index | 1], order[index % 2 * 16 :][:16])
            address = builder.add(output, int64(64 * index))
            increment = builder.fmul(builder.sitofp(total, floats), emit_splat(builder, scale))
            emit_store(builder, address, builder.fadd(emit_load(builder, address, floats), increment))

    return numba.void(numba.int64, numba.int64, numba.int64, numba.float32, numba.int64), emit_code


@jit_kernel
def _add_tile_product(
    indptr: np.ndarray, entries: np.ndarray, chunks: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Add `scale` times the product of a tile and the `chunks` of a basis to `out`."""
    for chunk in range(len(chunks)):
        chunk_address = np.int64(chunks.ctypes.data) + chunk * chunks.shape[1] * 2 * _CHUNK_WIDTH
        for row in range(len(indptr) - 1):
            if indptr[row + 1] > indptr[row]:
                source = np.int64(entries.ctypes.data) + 2 * indptr[row]
                target = np.int64(out.ctypes.data) + 4 * (row * out.shape[1] + chunk * _CHUNK_WIDTH)
                _add_row_product(source, (indptr[row + 1] - indptr[row]) >> 1, chunk_address, np.float32(scale), target)


class _MatrixAxis(NamedTuple):
    """A tiled matrix's rows in bands, or its columns in strips. Either kind is called a block."""

    offsets: np.ndarray
    multiply: Callable[[int, Sequence[QuantisedBasis]], np.ndarray]  # one block of this axis, from all of the other
    quantise: Callable[[int, np.ndarray], QuantisedBasis]

    def map_blocks[R](self, function: Callable[[int], R]) -> Iterator[R]:
        """Yield `function` of each block's index, computed in parallel."""
        return map_parallel(function, range(len(self.offsets) - 1))


def fit_projection(
    matrix: TiledMatrix,
    rank: int,
    power: float,
    seed: int,
    iterations: int,
    shifted_iterations: int = 0,
    left_guess: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return V·s^power of the truncated SVD of `matrix`, as (int8 rows, row scales). A lower rank gives fewer columns.

    `shifted_iterations` (Feng et al., 2024) follow the plain power `iterations`, and gain more on a flat spectrum.
    `left_guess` has a row for each row of a wide matrix, and its columns replace some of the random start.
    """
    rows = _MatrixAxis(matrix.band_offsets, matrix.multiply_band, matrix.quantise_left_basis)
    columns = _MatrixAxis(
        matrix.strip_offsets, matrix.multiply_strip, lambda _, block: QuantisedBasis.from_dense(block)
    )
    is_wide = rows.offsets[-1] <= columns.offsets[-1]
    short_axis, long_axis = (rows, columns) if is_wide else (columns, rows)
    random = np.random.default_rng(seed)
    basis = [random.standard_normal((size, rank + _OVERSAMPLING), np.float32) for size in np.diff(short_axis.offsets)]
    if left_guess is not None and is_wide:
        for block, guess in zip(basis, np.split(left_guess[:, :rank], rows.offsets[1:-1]), strict=True):
            block[:, : guess.shape[1]] = guess + _GUESS_NOISE * block[:, : guess.shape[1]]
    # In a tall matrix V is the basis itself, which the last product does not improve: it takes one more iteration.
    for is_shifted in [False] * (iterations + (not is_wide)) + [True] * shifted_iterations:
        trim_heap()
        _run_power_iteration(short_axis, long_axis, basis, is_shifted)

    quantised = list(short_axis.map_blocks(lambda block: short_axis.quantise(block, basis[block])))
    gram, images = np.zeros((basis[0].shape[1],) * 2), []
    if is_wide:
        basis.clear()
    trim_heap()

    def project_block(block: int) -> tuple[np.ndarray, list[QuantisedBasis]]:
        image = long_axis.multiply(block, quantised)
        return image.T @ image, [QuantisedBasis.from_dense(image)] if is_wide else []

    for block_gram, image in long_axis.map_blocks(project_block):
        gram += block_gram
        images += image
    quantised.clear()
    rotation, values = _decompose_gram(gram, _MIN_EIGENVALUE_RATIO)
    rotation = (rotation / values if is_wide else rotation)[:, :rank].astype(np.float32)
    weights = values[:rank].astype(np.float32) ** power

    def rotate_strip(strip: int) -> tuple[np.ndarray, np.ndarray]:
        return quantise_with_row_scales((images[strip].to_dense() if is_wide else basis[strip]) @ rotation * weights)

    tables, scales = zip(*columns.map_blocks(rotate_strip), strict=True)
    images.clear()
    basis.clear()
    return np.concatenate(tables), np.concatenate(scales)


def _run_power_iteration(short: _MatrixAxis, long: _MatrixAxis, basis: list[np.ndarray], is_shifted: bool) -> None:
    """Multiply `basis`, which spans the `short` axis, by the matrix and its transpose; orthonormalise it in place."""
    quantised = list(short.map_blocks(lambda block: short.quantise(block, basis[block])))

    def project_block(block: int) -> tuple[QuantisedBasis, float]:
        image = long.multiply(block, quantised)
        return long.quantise(block, image), float(np.square(image[:, -1:]).sum())

    images, last_column_squares = zip(*long.map_blocks(project_block), strict=True)
    quantised.clear()
    shift = sum(last_column_squares) / 2 if is_shifted else 0  # half the estimated smallest squared singular value

    def update_block(block: int) -> np.ndarray:
        basis[block] = short.multiply(block, images) - np.float32(shift) * basis[block]
        rows = basis[block].astype(np.float64)  # its Gram matrix holds fourth powers of singular values
        return rows.T @ rows

    rotation, values = _decompose_gram(np.asarray(sum(short.map_blocks(update_block))), _MIN_EIGENVALUE_RATIO**2)
    rotation = (rotation / values).astype(np.float32)
    for block, rotated in enumerate(short.map_blocks(lambda block: basis[block] @ rotation)):
        basis[block] = rotated


def _decompose_gram(gram: np.ndarray, min_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (V, s), largest first, from a `gram` matrix. Eigenvalues under `min_ratio` of the largest are dropped."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    order = np.flatnonzero(eigenvalues > max(eigenvalues.max(initial=0) * min_ratio, 1e-20))[::-1]
    return vectors[:, order], np.sqrt(eigenvalues[order])
