"""Each compiled or vectorised routine against a slow, obvious version."""

import os
import platform
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

from sdrindex.arrays import RaggedArray, concatenate_rows, select_top_k_per_row
from sdrindex.model import kernels, svd
from sdrindex.model.assignment import CentroidIndex, TermWeighting
from sdrindex.model.clustering import build_ivf_lists
from sdrindex.model.cooccurrence import (
    ContextWindows,
    count_cooccurrences,
    sum_duplicate_entries,
)
from sdrindex.model.kernels import PackedMatrix, multiply_sparse, multiply_sparse_parallel
from sdrindex.model.map import NGRAM_SIZES, hash_char_ngrams
from sdrindex.model.methods import binarise_scores
from sdrindex.model.pmi import MIN_PMI, ContextProjector, PreviousSums, compute_soft_pmi
from sdrindex.text.encoder import TokenEncoder, encode_paragraphs
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.phrases import mark_phrases
from sdrindex.text.tokeniser import Tokeniser

VNNI_SCRIPT = """
import numba
from sdrindex.model import kernels

kernels.SIMD_KERNEL = kernels.SIMD_KERNELS[0]
multiply = numba.njit(kernels._multiply_panels.py_func)
matrix = "Tuple((uint32[:, :, ::1], int64[::1], int32[::1], int64[:, ::1]))"
multiply.compile(f"(uint8[:, ::1], {matrix}, int64, float32[:, ::1])")
print(*multiply.inspect_asm().values())
"""
# Runs the VNNI kernel's own tiles and packing, with its one instruction spelled out as Intel's manual defines it.
EMULATED_VNNI_SCRIPT = """
import numba
import numpy as np
from llvmlite import ir
from sdrindex.model import kernels

def emit_vpdpbusd(builder, name, sums_type, total, unsigned, signed):
    assert name == "llvm.x86.avx512.vpdpbusd.512"
    wide_type = ir.VectorType(ir.IntType(32), 64)
    products = builder.mul(builder.zext(unsigned, wide_type), builder.sext(signed, wide_type))
    for byte in range(4):
        total = builder.add(total, builder.shuffle_vector(products, products, sums_type(list(range(byte, 64, 4)))))
    return total

kernels.SIMD_KERNEL, kernels.jit.emit_intrinsic_call = kernels.SIMD_KERNELS[0], emit_vpdpbusd
kernels._multiply_panels = numba.njit(kernels._multiply_panels.py_func)
vectors, rows = (np.random.default_rng(count).integers(-127, 128, (count, 497), np.int8) for count in (251, 65))
vectors[0], rows[0] = 127, -127
print(np.array_equal(kernels.PackedMatrix(rows).multiply(vectors), vectors.astype(float) @ rows.T.astype(float)))
"""


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="module")
def tokeniser():
    return Tokeniser(resolve_tokeniser_settings(None, {}))


@pytest.fixture(scope="module")
def paragraphs(sample_records):
    return [paragraph for record in sample_records for paragraph in record["text"].split("\n\n")]


def to_ragged(dense):
    matrix = sparse.csr_array(dense)
    return RaggedArray(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def to_dense(rows, width):
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=(rows.row_count, width)).toarray()


def to_tiled(dense, strips, band_height):
    bands = (to_ragged(dense[start : start + band_height]) for start in range(0, len(dense), band_height))
    return svd.TiledMatrix((svd.encode_band(band, strips) for band in bands), strips)


def test_paragraphs_encoded_in_batches_match_the_tokeniser(paragraphs, tokeniser):
    encoder = TokenEncoder(tokeniser)
    for start in range(0, len(paragraphs), 37):
        encoder.add_paragraphs(paragraphs[start : start + 37])
    batch = encoder.build_batch()
    actual = [[batch.words[token] for token in tokens] for tokens in batch.documents.split_rows()]
    assert actual == [tokeniser.tokenise(paragraph) for paragraph in paragraphs]


@pytest.mark.parametrize("partition_size", [1, 1_000_000])
def test_windows_stay_inside_a_paragraph_and_surround_whole_phrases(
    paragraphs, tokeniser, rng, partition_size, monkeypatch
):
    monkeypatch.setattr("sdrindex.text.batch._MIN_PARTITION_TOKENS", partition_size)
    phrases = [("new", "york"), ("solar", "system"), ("the", "sun"), ("part", "of")]
    batch = mark_phrases(encode_paragraphs(paragraphs, tokeniser), phrases)
    windows = ContextWindows((3, 2, 1), (2, 1), 300, 100)
    wide, near = rng.integers(-1, 300, batch.first_phrase_id), rng.integers(-1, 100, batch.first_phrase_id)
    clusters = rng.integers(-1, 20, len(batch))
    word_ids = np.arange(batch.reserved_count, len(batch.words))
    counts = count_cooccurrences(batch, word_ids, windows, (wide, near), clusters, lambda _, rows: rows)
    actual = to_dense(concatenate_rows(list(counts)), windows.feature_count + 20)

    expected, (_, left, right, first_cluster) = np.zeros_like(actual), windows.block_offsets
    for document, tokens in enumerate(batch.documents.split_rows()):
        spans = [(start, start + 1, token) for start, token in enumerate(tokens) if token >= batch.reserved_count]
        for start in range(len(tokens)):
            if (pair := tuple(batch.words[token] for token in tokens[start : start + 2])) in phrases:
                spans.append((start, start + 2, batch.words.index(" ".join(pair))))
        for start, stop, word_id in spans:
            row = expected[word_id - batch.reserved_count]
            for context, offset in ((tokens[:start][::-1], left), (tokens[stop:], right)):
                for weight, token in zip(windows.wide_weights, context[context >= batch.reserved_count], strict=False):
                    row[1 + wide[token]] += weight
                for weight, token in zip(windows.near_weights, context, strict=False):
                    row[offset + 1 + near[token]] += weight
            row[first_cluster + max(clusters[document], 0)] += clusters[document] >= 0
    unknown_features = [0, left, right]
    assert expected[-2:].any()
    assert np.array_equal(np.delete(actual, unknown_features, axis=1), np.delete(expected, unknown_features, axis=1))


def test_documents_become_weighted_sublinear_term_frequencies(paragraphs, tokeniser, rng):
    batch = encode_paragraphs(["", *paragraphs], tokeniser)
    term_numbers, weights = rng.integers(0, 50, len(batch.words), np.int32), rng.random(49, np.float32)
    order = rng.permutation(len(batch))
    weighting = TermWeighting(term_numbers, weights, sublinear_tf=True)
    rows = concatenate_rows(list(weighting.map_batches(batch, order, lambda rows: rows, 100)))
    counts = np.array([np.bincount(term_numbers[tokens], minlength=50)[1:] for tokens in batch.documents.split_rows()])
    expected = np.where(counts, 1 + np.log(counts.clip(1)), 0) * weights
    assert np.allclose(to_dense(rows, 49), expected[order])


def test_summing_merges_duplicate_entries_and_drops_zeros():
    rows = RaggedArray(np.array([0, 5, 5, 7]), np.int32([70, 3, 70, 9, 9, 1, 1]), np.int32([2, 1, 5, 4, -4, 1, -1]))
    assert [array.tolist() for array in sum_duplicate_entries(rows)] == [[0, 2, 2, 2], [3, 70], [1, 7]]


def test_pmi_follows_its_formula(rng):
    windows = ContextWindows((1,), (1,), 30, 10)
    shape = 8, windows.feature_count + 5
    counts = (rng.integers(1, 9000, shape) * (rng.random(shape) < 0.6)).astype(np.int32)
    context_logs = np.log(rng.uniform(0.01, 0.08, windows.feature_count)).astype(np.float32)
    actual = to_dense(compute_soft_pmi(to_ragged(counts), windows, context_logs, 0.7), windows.feature_count)
    assert not actual[::2, 31:].any() and not actual[1::2, :31].any()
    actual = actual[::2] + actual[1::2]

    expected = np.zeros_like(actual)
    for start, stop in zip(windows.block_offsets[:-1] + 1, windows.block_offsets[1:], strict=True):
        block = counts[:, start:stop]
        ratios = block / block.sum(axis=1, keepdims=True) / np.exp(context_logs[start:stop])
        expected[:, start:stop] = np.log1p(ratios) * (actual[:, start:stop] > 0)
        assert (np.log1p(ratios)[actual[:, start:stop] == 0] < 1.02 * MIN_PMI).all()
    for block, norm in ((expected[:, :31], 1), (expected[:, 31:], 0.7)):
        block *= norm / np.linalg.norm(block, axis=1, keepdims=True)
    assert np.allclose(actual, expected, rtol=0.02)


def test_context_sums_approximate_the_projected_pmi_and_update_exactly(rng):
    windows = ContextWindows((2, 1), (1,), 60, 20)
    shape = 40, windows.feature_count + 5
    context_logs = np.log(rng.uniform(0.005, 0.05, windows.feature_count)).astype(np.float32)
    table, scales = rng.integers(-127, 128, (shape[1] - 5, 37), np.int8), rng.uniform(0.2, 1, shape[1] - 5).astype("f4")
    projector = ContextProjector(windows, context_logs, table, scales)
    counts = (rng.integers(0, 3 + np.arange(40)[:, None] ** 2, shape) * (rng.random(shape) < 0.6)).astype(np.int32)
    records = projector.add_counts(to_ragged(counts), None)[0]
    expected = multiply_sparse(compute_soft_pmi(to_ragged(counts), windows, context_logs, 0.7), table, scales)
    errors = np.linalg.norm(projector.compute_vectors(records, 0.7) - expected, axis=1)
    assert (errors < 0.05 * np.linalg.norm(expected, axis=1)).all()

    for density in (0.02, 0.1, 0.9, 0.02, 0):
        increments = np.maximum(rng.integers(-300, 300, shape) * (rng.random(shape) < density), -counts).astype("i4")
        records, current = projector.add_counts(to_ragged(increments), PreviousSums(records, to_ragged(counts)))
        counts += increments
        assert np.array_equal(records, projector.add_counts(to_ragged(counts), None)[0])
        assert np.array_equal(to_dense(current, shape[1])[:, -5:], counts[:, -5:])


@pytest.mark.parametrize("levels", [4, 1_000_000])
def test_top_k_breaks_ties_by_column(rng, levels):
    scores = (rng.integers(-levels, levels, (30, 200)) / 7).astype(np.float32)
    expected = np.sort(np.argsort(-scores, axis=1, kind="stable")[:, :13], axis=1)
    assert np.array_equal(select_top_k_per_row(scores, 13).indices.reshape(30, 13), expected)


@pytest.mark.parametrize("drop_ties", [False, True])
@pytest.mark.parametrize(("levels", "min_score"), [(1, -1e30), (4, -1e30), (4, 0.4), (1_000_000, -1e30), (9, 1)])
@pytest.mark.parametrize("bit_count", [1, 13, 150, 203])
def test_binarisation_matches_a_full_sort(rng, levels, min_score, drop_ties, bit_count):
    scores = (rng.integers(-levels, levels, (30, 203)) / 7).astype(np.float32)
    scores[3], scores[4] = -np.inf, 2
    for row, bits in zip(scores, binarise_scores(scores, bit_count, min_score, drop_ties).split_rows(), strict=True):
        ranking = [column for column in np.argsort(-row, kind="stable") if row[column] >= min_score]
        expected = ranking[:bit_count]
        if drop_ties and len(ranking) > bit_count:
            expected = [column for column in expected if row[column] > row[ranking[bit_count]]]
        assert bits.tolist() == sorted(expected)


def test_histogram_binarisation_keeps_whole_bins_and_never_a_zero():
    scores = np.float32([[5, 2, 2, 2, 0, 9], [1, 1, 1, 1, 0, 0], [0, 0, 3, 0, 0, 0], [4, 4, 4, 1, 0, 0]])
    bits = binarise_scores(scores, 3, min_score=1, drop_ties=True)
    assert [row.tolist() for row in bits.split_rows()] == [[0, 5], [], [2], [0, 1, 2]]


@pytest.mark.parametrize("simd_kernel", dict.fromkeys([None, kernels.SIMD_KERNEL]))
@pytest.mark.parametrize(("height", "width", "depth"), [(0, 5, 4), (1, 1, 2), (13, 47, 37), (523, 65, 1_024)])
def test_int8_products_are_exact_on_any_processor(rng, monkeypatch, simd_kernel, height, width, depth):
    monkeypatch.setattr(kernels, "SIMD_KERNEL", simd_kernel)
    vectors, rows = (rng.integers(-127, 128, (count, depth), np.int8) for count in (height, width))
    vectors[:1], vectors[-1:], rows[:1], rows[-1:] = -127, 127, 127, -127  # the sums that could overflow
    assert np.array_equal(PackedMatrix(rows).multiply(vectors), vectors.astype(float) @ rows.T.astype(float))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it compiles for another x86 processor")
def test_int8_products_compile_to_vnni_instructions_on_any_x86_host():
    target = {"NUMBA_CPU_NAME": "icelake-server", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bw,+avx512vnni"}
    assembly = subprocess.check_output([sys.executable, "-c", VNNI_SCRIPT], env=os.environ | target)
    assert assembly.count(b"vpdpbusd") >= 16


def test_the_vnni_kernel_is_exact_under_emulation():
    assert subprocess.check_output([sys.executable, "-c", EMULATED_VNNI_SCRIPT], text=True) == "True\n"


def test_an_exact_sparse_product_keeps_every_bit(rng):
    dense = (rng.integers(-5_000, 5_000, (20, 900)) * (rng.random((20, 900)) < 0.9)).astype(np.int32)
    table = rng.integers(-127, 128, (900, 37), np.int8)
    dense[0], table[:, 0] = 4_999, 127  # beyond the 24 bits of a float32
    assert np.array_equal(multiply_sparse(to_ragged(dense), table, exact=True), dense @ table.astype(np.int32))


def test_a_row_of_a_sparse_product_is_correct_and_identical_in_any_batch(rng):
    dense = (rng.random((40, 90)) * (rng.random((40, 90)) < 0.3)).astype(np.float32)
    table, scales = rng.integers(-127, 128, (90, 37)).astype(np.int8), rng.random(90, np.float32)
    product = multiply_sparse_parallel(to_ragged(dense), table, scales)
    assert np.allclose(product, dense @ (table * scales[:, None]), atol=1e-3)
    assert np.array_equal(product[17:18], multiply_sparse(to_ragged(dense[17:18]), table, scales))


def test_a_blocked_sparse_product_equals_its_rows_computed_singly(rng):
    dense = (rng.random((150, 1_000)) * (rng.random((150, 1_000)) < 0.3)).astype(np.float32)
    table = rng.integers(-127, 128, (1_000, 37), np.int8)
    single_rows = np.concatenate([multiply_sparse(to_ragged(row[None]), table) for row in dense])
    assert np.array_equal(multiply_sparse(to_ragged(dense), table), single_rows)
    assert single_rows == pytest.approx(dense @ table, abs=0.01)


def test_a_tiled_matrix_multiplies_from_either_side(rng):
    dense = (rng.integers(1, 32, (2_300, 2_500)) * (rng.random((2_300, 2_500)) < 0.01)).astype(np.float32)
    dense[:, 7], dense[5] = 31, 0  # with a largest value of 31 in each row, nothing is rounded
    dense *= rng.random((len(dense), 1), np.float32)
    strips = svd.compute_strip_offsets(2_100, 400)
    matrix = to_tiled(dense, strips, 700)
    assert (strips.tolist(), matrix.band_offsets.tolist()) == ([0, 2_048, 2_100, 2_500], [0, 1_400, 2_300])
    right, left = (rng.standard_normal((size, 101), np.float32) for size in dense.shape[::-1])
    right_bases = [svd.QuantisedBasis.from_dense(rows) for rows in np.split(right, strips[1:-1])]
    left_bases = [matrix.quantise_left_basis(band, rows) for band, rows in enumerate(np.split(left, [1_400]))]
    right_product = np.vstack([matrix.multiply_band(band, right_bases) for band in range(2)])
    left_product = np.vstack([matrix.multiply_strip(strip, left_bases) for strip in range(3)])
    assert np.allclose(right_product, dense @ right, atol=0.05)
    assert np.allclose(left_product, dense.T @ left, atol=0.3)


@pytest.mark.parametrize("shifted_iterations", [0, 1])
@pytest.mark.parametrize("height", [150, 3_000])
def test_the_svd_finds_the_leading_singular_values_and_vectors(rng, shifted_iterations, height):
    dense = (rng.random((height, 12)) ** 8 @ rng.random((12, 200)) ** 8).astype(np.float32)
    matrix = to_tiled(dense, svd.compute_strip_offsets(200), svd.TILE_SIZE)
    table, scales = svd.fit_projection(matrix, 5, 1, 0, 2 - shifted_iterations, shifted_iterations)
    projection = table * scales[:, None]
    values = np.linalg.norm(projection, axis=0)
    assert np.allclose(values, np.linalg.svd(dense, compute_uv=False)[:5], rtol=0.02)
    assert np.allclose(np.linalg.norm(dense @ (projection / values), axis=0), values, rtol=0.02)


def test_probing_every_list_finds_the_nearest_centroid(rng):
    centroids, vectors = (rng.integers(-3, 4, (row_count, 6)).astype(np.int8) for row_count in (1_200, 300))
    list_centres, list_ids = build_ivf_lists(centroids)
    nearest = CentroidIndex(centroids, list_centres, list_ids, probes=len(list_centres)).find_nearest(vectors)[0]
    assert len(list_centres) > 1
    assert np.array_equal(nearest, (vectors.astype(int) @ centroids.astype(int).T).argmax(axis=1))


def test_words_share_one_hash_per_shared_character_ngram():
    words = ["banana", "bandana", "ab", "a", "ананас", "ананасы"]
    ngram_sets = [{f" {word} "[i : i + n] for n in NGRAM_SIZES for i in range(len(word) + 3 - n)} for word in words]
    hashes, word_indices = hash_char_ngrams(words)
    hash_sets = [set(hashes[word_indices == index].tolist()) for index in range(len(words))]
    assert Counter(word_indices.tolist()) == Counter(dict(enumerate(map(len, ngram_sets))))
    assert [[len(a & b) for a in hash_sets] for b in hash_sets] == [
        [len(a & b) for a in ngram_sets] for b in ngram_sets
    ]
