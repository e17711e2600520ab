"""Products of dense and sparse rows with int8 matrices. A row's product never depends on its batch."""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from sdrindex import jit
from sdrindex.arrays import RaggedArray, allocate_aligned, split_into_batches
from sdrindex.jit import LANES, emit_load, emit_splat, emit_store, jit_inline, jit_kernel, llvm_intrinsic
from sdrindex.parallel import map_parallel

_DENSE_BATCH_SIZE = 240  # rows that fit the CPU cache
_UNSIGNED_OFFSET = 128
_MAX_PAIR_SUM = 32_767 // 255  # of two adjacent values, whose products AVX2 adds in 16 bits
_ENTRIES_PER_TASK = 200_000
_SPARSE_BATCH_SIZE, _TABLE_BLOCK_SIZE = 96, 384  # rows of the output and of the table, which fit the cache together
_PREFETCH_DISTANCE = 20  # entries


def align_array(array: np.ndarray) -> np.ndarray:
    """Return `array` if it is contiguous and starts on a cache line, or else a copy that does."""
    if array.flags.c_contiguous and array.ctypes.data % 64 == 0:
        return array
    copy = allocate_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


class SimdKernel(NamedTuple):
    """An x86 instruction set that multiplies the four bytes in each 32-bit lane of two registers and adds them up."""

    feature: str
    lanes: int
    tile_rows: int  # of the tile of sums that stays in registers, which is two registers wide
    is_fused: bool  # it takes one instruction, which cannot overflow


SIMD_KERNELS = (SimdKernel("+avx512vnni", 16, 8, is_fused=True), SimdKernel("+avx2", 8, 5, is_fused=False))
SIMD_KERNEL = next((kernel for kernel in SIMD_KERNELS if kernel.feature in jit.get_cpu_features()), None)


class PackedMatrix:
    """An int8 matrix, packed in panels for exact products with int8 vectors.

    The byte instructions take one operand as unsigned, so the vectors go in 128 too high, and each sum starts that much
    lower. Processors without a SIMD_KERNEL use BLAS, since float32 holds these sums exactly.
    Against numkong, with AVX-512 VNNI, it saves 20% of `rebuild-fingerprints --all` on 40 million words, and 6% on
    4 million (`python -m benchmarks int8_kernel`).
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._row_count, self._kernel = len(rows), SIMD_KERNEL
        if not self._kernel:
            self._panels = rows.astype(np.float32)
            return
        panel_size = 2 * self._kernel.lanes
        rows = _pad_rows(rows, panel_size)
        # The few values that could overflow are removed, and multiplied separately.
        overflows = np.abs(rows[:, ::2].astype(np.int16) + rows[:, 1::2]) > _MAX_PAIR_SUM
        outlier_rows, pairs = np.nonzero(overflows & (not self._kernel.is_fused))
        self._outliers = np.stack([outlier_rows, 2 * pairs, rows[outlier_rows, 2 * pairs]], axis=1)
        rows[outlier_rows, 2 * pairs] = 0
        self._biases = -_UNSIGNED_OFFSET * rows.sum(axis=1, dtype=np.int32)
        # The last panel overlaps the previous one, so that every panel is full.
        self._panel_starts = np.arange(0, len(rows), panel_size).clip(max=len(rows) - panel_size)
        panels = rows.view(np.uint32)[self._panel_starts[:, None] + np.arange(panel_size)]
        self._panels = align_array(panels.transpose(0, 2, 1))

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors @ rows.T` as float32, for int8 `vectors`."""
        if not self._kernel:
            return np.asarray(vectors.astype(np.float32) @ self._panels.T)
        unsigned = _pad_rows(vectors, 0).view(np.uint8)
        unsigned ^= _UNSIGNED_OFFSET
        output = np.empty((len(vectors), len(self._biases)), np.float32)
        matrix = self._panels, self._panel_starts, self._biases, self._outliers
        _multiply_panels(unsigned, matrix, self._kernel.tile_rows, output)
        return np.ascontiguousarray(output[:, : self._row_count])


def _pad_rows(rows: np.ndarray, min_rows: int) -> np.ndarray:
    """Return a copy of `rows`, padded with zeros to `min_rows` rows and a multiple of four columns."""
    padded = np.zeros((max(len(rows), min_rows), rows.shape[1] + -rows.shape[1] % 4), np.int8)
    padded[: len(rows), : rows.shape[1]] = rows
    return padded


def _emit_byte_products(builder: Any, kernel: SimdKernel, total: Any, unsigned: Any, signed: Any) -> Any:
    """Emit `total` plus, in each lane, the dot product of the four bytes of `unsigned` and of `signed`."""
    operands = [builder.bitcast(value, ir.VectorType(ir.IntType(8), 4 * kernel.lanes)) for value in (unsigned, signed)]
    if kernel.is_fused:
        return jit.emit_intrinsic_call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, *operands)
    shorts = ir.VectorType(ir.IntType(16), 2 * kernel.lanes)
    pairs = jit.emit_intrinsic_call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *operands)
    sums = jit.emit_intrinsic_call(builder, "llvm.x86.avx2.pmadd.wd", total.type, pairs, shorts([1] * 16))
    return builder.add(total, sums)


@llvm_intrinsic
def _multiply_tile(
    _: Any, vectors: Any, biases: Any, panel: Any, output: Any, step_count: Any, last_row: Any, output_width: Any
) -> tuple[Any, Any]:
    """Multiply one tile of vectors by one panel, four columns per step. The first four arguments are addresses."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, biases, panel, output, step_count, last_row, output_width = arguments
        assert SIMD_KERNEL
        kernel, int32, int64 = SIMD_KERNEL, ir.IntType(32), ir.IntType(64)

        def offset_address(address: Any, int32_count: Any) -> Any:
            return builder.add(address, builder.mul(int32_count, int64(4)))

        def split_address(address: Any) -> list[Any]:
            return [offset_address(address, int64(half * kernel.lanes)) for half in range(2)]

        def load_registers(address: Any) -> list[Any]:
            return [emit_load(builder, half, ir.VectorType(int32, kernel.lanes)) for half in split_address(address)]

        # Tile rows beyond `last_row` repeat it.
        rows = [int64(row) for row in range(kernel.tile_rows)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
        row_addresses = [offset_address(vectors, builder.mul(row, step_count)) for row in rows]

        def emit_step(index: Any, totals: list[Any]) -> list[Any]:
            registers = load_registers(offset_address(panel, builder.mul(index, int64(2 * kernel.lanes))))
            scalars = (emit_load(builder, offset_address(address, index), int32) for address in row_addresses)
            splats = [emit_splat(builder, scalar, kernel.lanes) for scalar in scalars]
            pairs = zip(totals, [(splat, register) for splat in splats for register in registers], strict=True)
            return [_emit_byte_products(builder, kernel, total, *operands) for total, operands in pairs]

        totals = jit.emit_loop(builder, step_count, load_registers(biases) * kernel.tile_rows, emit_step)
        targets = [
            half for row in rows for half in split_address(offset_address(output, builder.mul(row, output_width)))
        ]
        for target, total in zip(targets, totals, strict=True):
            emit_store(builder, target, builder.sitofp(total, ir.VectorType(ir.FloatType(), kernel.lanes)))

    return numba.void(*[numba.int64] * 7), emit_code


@jit_kernel
def _multiply_panels(vectors: np.ndarray, matrix: tuple[np.ndarray, ...], tile_rows: int, output: np.ndarray) -> None:
    """Fill `output` with the products of the offset uint8 `vectors` and the arrays of a PackedMatrix."""
    panels, panel_starts, biases, outliers = matrix
    height, width = output.shape
    for start in range(0, height, _DENSE_BATCH_SIZE):
        stop, outlier = min(start + _DENSE_BATCH_SIZE, height), 0
        for panel in range(len(panels)):
            bias_address = np.int64(biases.ctypes.data) + 4 * panel_starts[panel]
            panel_address = np.int64(panels.ctypes.data) + panel * panels.strides[0]
            for row in range(start, stop, tile_rows):
                source = np.int64(vectors.ctypes.data) + row * vectors.strides[0]
                target = np.int64(output.ctypes.data) + 4 * (row * width + panel_starts[panel])
                _multiply_tile(source, bias_address, panel_address, target, panels.shape[1], stop - 1 - row, width)
            finished_count = panel_starts[panel + 1] if panel + 1 < len(panels) else width
            while outlier < len(outliers) and outliers[outlier, 0] < finished_count:
                matrix_row, column, value = outliers[outlier, 0], outliers[outlier, 1], outliers[outlier, 2]
                for row in range(start, stop):
                    output[row, matrix_row] += np.float32((np.int64(vectors[row, column]) - _UNSIGNED_OFFSET) * value)
                outlier += 1


def multiply_sparse(
    matrix: RaggedArray, table: np.ndarray, scales: np.ndarray | None = None, exact: bool = False
) -> np.ndarray:
    """Return `matrix @ (table * scales[:, None])` for an int8 `table`: as int32 if `exact`, and otherwise as float32.

    A row's terms are summed in a fixed order.
    """
    dtype = np.int32 if exact else np.float32
    output = allocate_aligned((matrix.row_count, table.shape[1]), dtype)
    scales = np.ones(len(table), dtype) if scales is None else scales.astype(dtype, copy=False)
    table = table.astype(np.int8, casting="no", copy=False)
    entries = matrix.indptr, matrix.indices, matrix.data.astype(dtype, copy=False)
    _multiply_sparse(entries, _make_read_only(table), _make_read_only(scales), matrix.indptr.copy(), output)
    return output


def multiply_sparse_parallel(matrix: RaggedArray, table: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
    """Return the same product as `multiply_sparse`, computed on a thread pool."""
    table, scales = align_array(table), np.ones(len(table), np.float32) if scales is None else scales
    output = np.empty((matrix.row_count, table.shape[1]), np.float32)

    def multiply_rows(rows: slice) -> None:
        output[rows] = multiply_sparse(matrix.slice_rows(rows), table, scales)

    list(map_parallel(multiply_rows, split_into_batches(matrix.indptr, _ENTRIES_PER_TASK)))
    return output


def _make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Stored arrays are read-only, and numba would compile once for each kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@llvm_intrinsic
def _add_four_rows(_: Any, total: Any, step_count: Any, rows: Any, factors: Any) -> tuple[Any, Any]:
    """Add four int8 `rows` times their `factors` to `total`, LANES columns per step. Rows and total are addresses."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total, step_count, rows, factors = arguments
        sums_type, bytes_type = ir.VectorType(factors.type.element, LANES), ir.VectorType(ir.IntType(8), LANES)
        is_exact = isinstance(sums_type.element, ir.IntType)
        widen, add = (builder.sext, builder.add) if is_exact else (builder.sitofp, builder.fadd)
        multiply = builder.mul if is_exact else builder.fmul

        def emit_step(index: Any, _: list[Any]) -> list[Any]:
            column, terms = builder.mul(index, index.type(LANES)), []
            for operand in range(4):
                row = emit_load(builder, builder.add(builder.extract_value(rows, operand), column), bytes_type)
                factor = emit_splat(builder, builder.extract_value(factors, operand))
                terms.append(multiply(factor, widen(row, sums_type)))
            address = builder.add(total, builder.mul(column, index.type(4)))
            increment = add(add(*terms[:2]), add(*terms[2:]))
            emit_store(builder, address, add(emit_load(builder, address, sums_type), increment))
            return []

        jit.emit_loop(builder, step_count, [], emit_step)

    return numba.void(numba.int64, numba.int64, rows, factors), emit_code


@jit_inline
def _add_four_entries(
    indices: np.ndarray, data: np.ndarray, entry: int, table: np.ndarray, scales: np.ndarray, out: np.ndarray, row: int
) -> None:
    """Add the products of four entries from `entry` on to `out[row]`, with a quarter of the stores of single adds."""
    width, address = table.shape[1], np.int64(table.ctypes.data)
    a, b, c, d = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
    convert = out.dtype.type
    p, q = convert(data[entry] * scales[a]), convert(data[entry + 1] * scales[b])
    r, s = convert(data[entry + 2] * scales[c]), convert(data[entry + 3] * scales[d])
    if width >= LANES:
        rows = address + a * width, address + b * width, address + c * width, address + d * width
        _add_four_rows(np.int64(out.ctypes.data) + 4 * row * width, width // LANES, rows, (p, q, r, s))
    for column in range(width - width % LANES, width):
        first_pair = p * convert(table[a, column]) + q * convert(table[b, column])
        out[row, column] += first_pair + (r * convert(table[c, column]) + s * convert(table[d, column]))


@jit_inline
def _prefetch_lines(table: np.ndarray, start: int, stop: int, step: int) -> None:
    """Prefetch every `step`-th cache line between the byte offsets `start` and `stop` of `table`."""
    for offset in range(start, stop, 64 * step):
        jit.prefetch(table, offset)


@jit_kernel
def _multiply_sparse(
    matrix: tuple[np.ndarray, ...], table: np.ndarray, scales: np.ndarray, cursors: np.ndarray, output: np.ndarray
) -> None:
    """Add the product of the CSR `matrix` and the scaled `table` to `output`. `cursors` is a copy of its indptr."""
    indptr, indices, data = matrix
    width = table.shape[1]
    for start in range(0, len(output), _SPARSE_BATCH_SIZE):
        stop = min(start + _SPARSE_BATCH_SIZE, len(output))
        # Long rows share many columns, so a batch of them first passes over the table together, block by block.
        last_limit = len(table) + _TABLE_BLOCK_SIZE if indptr[stop] - indptr[start] > len(table) else 0
        for limit in range(_TABLE_BLOCK_SIZE, last_limit, _TABLE_BLOCK_SIZE):
            for row in range(start, stop):
                first_byte = limit * width + 64 * (row - start)  # of this row's share of the next block
                _prefetch_lines(table, first_byte, (limit + _TABLE_BLOCK_SIZE) * width, stop - start)
                entry = cursors[row]
                while entry + 4 <= indptr[row + 1] and indices[entry + 3] < limit:
                    _add_four_entries(indices, data, entry, table, scales, output, row)
                    entry += 4
                cursors[row] = entry
        for row in range(start, stop):
            tail_start = indptr[row + 1] - (indptr[row + 1] - cursors[row]) % 4
            for entry in range(cursors[row], tail_start, 4):
                for upcoming in range(entry + _PREFETCH_DISTANCE, min(entry + _PREFETCH_DISTANCE + 4, len(indices))):
                    _prefetch_lines(table, indices[upcoming] * width, (indices[upcoming] + 1) * width, 1)
                _add_four_entries(indices, data, entry, table, scales, output, row)
            for entry in range(tail_start, indptr[row + 1]):
                table_row, factor = indices[entry], data[entry] * scales[indices[entry]]
                for column in range(width):
                    output[row, column] += factor * output.dtype.type(table[table_row, column])
