from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from sdrindex.errors import QueryError
from sdrindex.model.map import compute_grid_width
from sdrindex.model.topics import partition_grid
from sdrindex.query.grid import Grid, Region, find_main_regions


def test_regions_cover_the_grid_and_are_named_by_words_that_are_commoner_in_them(sample):
    grid = sample.grid()
    assert grid.labels == [label for (label,) in sample.sql("SELECT label FROM clusters ORDER BY id")]
    assert sorted(each for region in grid.regions for each in region.clusters) == list(range(grid.size))
    sizes = Counter(each for (each,) in sample.sql("SELECT cluster_id FROM assignments"))
    for region in grid.regions:
        assert region.row * grid.width + region.col in [grid.positions[each] for each in region.clusters]
        inside = sum(sizes[each] for each in region.clusters)
        for word in region.label.split(", "):
            held = [each for (each,) in sample.sql("SELECT cluster_id FROM word_postings WHERE word = ?", [word])]
            within = sum(each in region.clusters for each in held)
            assert within / inside > max(0.05, 2 * (len(held) - within) / (sizes.total() - inside))


@pytest.mark.parametrize("size", [1, 4, 7, 50, 1000])
def test_each_region_is_one_piece_even_among_unordered_clusters(size):
    width = compute_grid_width(size)
    owners = partition_grid(np.random.default_rng(size).normal(size=(size, 8)), width, np.arange(size))
    picture = np.pad(owners, (0, -size % width), constant_values=-1).reshape(-1, width)
    assert all(ndimage.label(picture == region)[1] == 1 for region in np.unique(owners))


def test_borders_follow_the_topics():
    rows, cols = np.divmod(np.arange(900), 30)
    topics = (cols + rows // 4 > 16).astype(int)
    positions = np.random.default_rng(0).permutation(900)
    owners = partition_grid(np.eye(2)[topics[positions]], 30, positions)[np.argsort(positions)]
    assert all(len(set(topics[owners == region])) == 1 for region in np.unique(owners))


def test_a_fingerprint_s_regions_are_named_after_its_bits_and_leave_out_strays():
    labels = ["cat"] * 3 + ["dog"] * 5 + ["car"] * 8
    regions = [Region("dog", 0, 0, list(range(8))), Region("car", 2, 0, list(range(8, 16)))]
    grid = Grid("map", 16, 4, 4, labels, regions, list(range(16)))
    assert find_main_regions(grid, np.array([0, 1, 2, 15]), 5) == [Region("cat", 0, 1, [0, 1, 2])]
    assert find_main_regions(grid, np.array([], int), 5) == []


def test_a_cluster_gives_its_most_typical_paragraphs_and_those_with_the_word_first(sample):
    [(cluster_id, doc_id, word)] = sample.sql(
        """SELECT s.cluster_id, s.doc_id, p.word FROM assignments s JOIN word_postings p USING (doc_id)
        JOIN words w USING (word) WHERE w.doc_count = 1 AND w.word GLOB '[a-z]*'
        AND s.closeness < (SELECT max(closeness) FROM assignments WHERE cluster_id = s.cluster_id) LIMIT 1"""
    )
    members = sample.sql("SELECT doc_id FROM assignments WHERE cluster_id = ? ORDER BY -closeness, 1", [cluster_id])
    found = sample.cluster(cluster_id, 1000)
    assert [(each.doc_id,) for each in found.paragraphs] == members
    assert [(found.row, found.col, found.label)] == sample.sql(
        "SELECT row, col, label FROM clusters WHERE id = ?", [cluster_id]
    )
    for typed in (word.upper(), f"{word} | qqqq"):
        found = sample.cluster(cluster_id, 1, typed)
        assert (found.documents, [each.doc_id for each in found.paragraphs]) == (len(members), [doc_id])


@pytest.mark.parametrize("arguments", [(-1,), (10**30,), (0, -1)])
def test_an_impossible_cluster_or_count_is_refused(sample, arguments):
    with pytest.raises(QueryError):
        sample.cluster(*arguments)
