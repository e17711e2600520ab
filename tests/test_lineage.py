"""Fingerprints, transformers, pictures and indexes of an ancestor map, after the map is extended or pruned."""

import pickle
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from operator import add, and_, or_, sub, xor

import numpy as np
import pytest
from scipy import ndimage

from sdrindex import Fingerprint, FingerprintTransformer, Index
from sdrindex.errors import MapMismatchError

TEXTS = ["lions hunt", "a ripe apple", "the violin and the heart"]


@pytest.fixture(scope="module")
def parent(parent_db):
    with Index(parent_db) as index:
        yield index


@pytest.fixture(scope="module")
def extended(extended_db):
    with Index(extended_db) as index:
        yield index


def get_cells(index):
    """Return each cluster's (row, col) from the `clusters` table."""
    return np.array([tuple(row) for row in index.sql("SELECT row, col FROM clusters ORDER BY id")])


def test_the_grid_and_cluster_details_agree_with_the_clusters_table(extended):
    grid, cells = extended.grid(), get_cells(extended)
    assert sorted(grid.positions) == list(range(grid.size)) != grid.positions
    assert np.array_equal(cells @ (grid.width, 1), grid.positions)
    details = extended.cluster(grid.size - 1)
    assert [details.row, details.col] == cells[-1].tolist()
    for region in grid.regions:
        mask = np.zeros((grid.height, grid.width), bool)
        mask[*cells[region.clusters].T] = True
        assert mask[region.row, region.col] and ndimage.label(mask)[1] == 1


def test_verify_detects_and_repairs_cells_in_id_order(extended_db, tmp_path):
    with Index(shutil.copy(extended_db, tmp_path)) as index:
        expected = get_cells(index)
        assert not index.verify().problems
        with closing(sqlite3.connect(index.path)) as connection, connection:
            connection.execute("UPDATE clusters SET row = id / ?1, col = id % ?1", [index.grid().width])
        assert "clusters" in index.verify().problems[0]
        index.verify(repair=True)
        assert np.array_equal(get_cells(index), expected)


def test_pictures_mark_a_saved_fingerprint_at_its_current_cells(parent, extended):
    saved = parent.fingerprint("lion")
    expected = {tuple(cell) for cell in get_cells(extended)[saved.bits].tolist()}
    lines = re.findall("│(.*)│", extended.draw(saved, 200, False))
    assert {
        (row, match.start() // 2) for row, line in enumerate(lines) for match in re.finditer("██", line)
    } == expected
    svg = extended.fingerprint(saved)._repr_svg_()
    assert {(int(row), int(col)) for col, row in re.findall(r"M(\d+) (\d+)h", svg)} == expected
    markers = extended.plot("fingerprint", saved).axes[0].collections[1].get_offsets()
    assert {(row, col) for col, row in markers.tolist()} == expected


def test_the_topic_plot_colours_each_cluster_at_its_cell(extended):
    image, cells = extended.plot("topics").axes[0].images[0].get_array(), get_cells(extended)
    pairs = set(zip(extended.topic_map().cells, map(tuple, image[*cells.T].tolist()), strict=True))
    assert len(pairs) == len({topic for topic, _ in pairs}) > 2


@pytest.mark.parametrize("dense", [False, True])
def test_a_saved_fingerprint_is_nearest_to_its_own_word(parent, extended, dense):
    words = parent.words()[:100]
    saved = [replace(parent.fingerprint(f'"{word}"'), words=()) for word in words]
    nearest = [extended.similar(query, 1, dense=dense, raw=True)[0].word for query in saved]
    assert np.mean(np.array(nearest) == words) > 0.7  # with so few bits, inflections are hard to tell apart


def test_queries_convert_a_saved_fingerprint_s_profile(parent, extended):
    saved = parent.fingerprint("jaguar")
    for query in (saved, replace(saved, basis=None)):
        assert not np.array_equal(extended.profile(query), saved.profile)
        assert extended.similarity(query, "jaguar", dense=True) > 0.6
    assert extended.senses(saved) and extended.explain(saved) and extended.lit_cells(saved).occurs
    assert extended.odd_one_out([saved, "lion", "tiger", "violin"]) == "violin"
    assert extended.fingerprint(saved) == saved and hash(extended.fingerprint(saved)) == hash(saved)


@pytest.mark.parametrize("operation", [and_, or_, xor, sub, add])
def test_operations_in_either_order_give_a_fingerprint_of_the_newer_map(parent, extended, operation):
    for saved in (parent.fingerprint("lion"), parent.fingerprint("lion + tiger"), parent.text_fingerprint("big cats")):
        converted = extended.fingerprint(saved)
        for current in (extended.fingerprint("heart"), extended.text_fingerprint("violin music")):
            for result, expected in [
                (operation(saved, current), operation(converted, current)),
                (operation(current, saved), operation(current, converted)),
            ]:
                assert (result.map, result.size) == (current.map, current.size)
                assert result == expected and result._repr_svg_() == expected._repr_svg_()


def test_a_text_fingerprint_pickles_without_the_blend_basis(extended):
    fingerprint = extended.text_fingerprint("violin music")
    restored = pickle.loads(pickle.dumps(fingerprint))
    assert restored == fingerprint and restored.basis is None


def test_a_pickle_of_version_0_2_0_loads_and_blends(parent, extended):
    saved = parent.fingerprint("lion")
    expected = saved + extended.fingerprint("heart")
    del vars(saved)["lineage"]
    restored = pickle.loads(pickle.dumps(saved, 0).replace(b"\nBlendBasis\n", b"\nBasis\n"))
    assert restored + extended.fingerprint("heart") == expected


def test_pruning_keeps_saved_profiles_valid_in_both_directions(parent, tmp_path):
    saved = parent.fingerprint("lion")
    with Index(shutil.copy(parent.path, tmp_path)) as pruned:
        pruned.remove(article_ids=range(1, 8))
        pruned.rebuild_fingerprints()
        current = pruned.fingerprint("lion")
        assert current.map != saved.map
        assert np.array_equal(pruned.profile(saved), saved.profile)
        assert np.array_equal(parent.profile(current), current.profile)


def test_unrelated_and_older_maps_are_refused(parent, extended, sample):
    current, unrelated = extended.fingerprint("lion"), sample.fingerprint("lion")
    assert Fingerprint(current.bits, current.size, unrelated.map) != current
    for call in (lambda: extended.similar(unrelated), lambda: current & unrelated, lambda: unrelated + current):
        with pytest.raises(MapMismatchError, match="numbers its clusters differently"):
            call()
    with pytest.raises(MapMismatchError, match="older version"):
        parent.similar(current)


@pytest.mark.parametrize("sparsity", [None, 0.2])
def test_a_fitted_transformer_keeps_its_width_and_bit_count(parent_db, extended_db, sparsity):
    transformer = FingerprintTransformer(parent_db, sparsity=sparsity)
    before = transformer.fit_transform(TEXTS[:2])
    after = transformer.set_params(db=extended_db).transform(TEXTS)
    assert after.shape[1] == before.shape[1] == len(transformer.get_feature_names_out())
    assert set(after.getnnz(axis=1)) == set(before.getnnz(axis=1))
    assert before.multiply(after[:2]).nnz > 0.5 * before.nnz
    assert transformer.fit_transform(TEXTS).shape[1] > before.shape[1]


def test_shift_recounts_the_older_index_under_the_newer_map(parent, extended, tmp_path):
    with Index(shutil.copy(parent.path, tmp_path)) as adopted:
        adopted.fit(source=extended.path)
        assert parent.shift(other=extended) == adopted.shift(other=extended)
        expected, result = adopted.shift("planet", other=extended), extended.shift("planet", other=parent)
    assert (result.b.bits, result.a.bits, result.overlap) == (expected.a.bits, expected.b.bits, expected.overlap)
    narrowed = parent.shift("planet", other=extended, where="id % 2")
    assert narrowed.overlap > len(narrowed.a.bits) / 2
