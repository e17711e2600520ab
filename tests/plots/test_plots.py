import json
import sys
from dataclasses import replace
from itertools import combinations, product
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.collections import PathCollection

from sdrindex import Index
from sdrindex.errors import InputError, MissingExtraError, SettingsError
from sdrindex.plots import tsne
from sdrindex.plots.figure import apply_style, save_figure
from sdrindex.plots.grid import plot_fingerprint

UNSAFE_TEXT = "<script>$\\frac{$&\x1b\x00"
ESCAPED_TEXT = r"<script>$\frac{$&\x1b\x00"


def make_record(score, vectors="bits", test_set="mean", **settings):
    return {**settings, "vectors": vectors, "task": "similarity", "test_set": test_set, "metric": "m", "score": score}


def get_marker_positions(figure):
    return [np.array(item.get_offsets()) for item in figure.axes[0].collections if isinstance(item, PathCollection)]


def get_marked_bits(figure, width):
    return [(positions @ (1, width)).tolist() for positions in get_marker_positions(figure)]


def get_curves(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def read_svg_texts(path):
    return [item.text for item in ElementTree.parse(path).iterfind(".//{*}text")]


def assert_readable(figure):
    frame = figure.axes[0].get_window_extent()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert boxes
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(frame.contains(*box.min) and frame.contains(*box.max) for box in boxes)


def test_fingerprints_are_marked_on_their_cells_with_shared_bits_apart(sample):
    apple, pear, width = sample.fingerprint("apple"), sample.fingerprint("pear"), sample.grid().width
    alone, both = sample.plot("fingerprint", "apple"), sample.plot("fingerprint", apple, "pear")
    assert get_marked_bits(alone, width) == [apple.bits.tolist()]
    assert get_marked_bits(both, width) == [part.bits.tolist() for part in (apple - pear, pear - apple, apple & pear)]
    assert both.legends[0].texts[2].get_text() == f"both ({apple.overlap(pear)} bits)"
    assert_readable(alone)
    assert_readable(both)


def test_each_sense_has_its_own_marks(sample):
    figure = sample.plot("senses", "jaguar")
    assert get_marked_bits(figure, sample.grid().width) == [list(sense.bits) for sense in sample.senses("jaguar")]
    assert_readable(figure)


def test_the_map_names_every_region(sample):
    figure = sample.plot("map")
    names = [text.get_text().replace("\n", ", ") for text in figure.axes[0].texts]
    assert names == [region.label for region in sample.grid().regions]
    assert_readable(figure)


def test_a_tsne_labels_every_neighbour(sample):
    figure = sample.plot("tsne", "apple", topn=60)
    assert [text.get_text() for text in figure.axes[0].texts] == ["apple", *dict(sample.most_similar("apple", 60))]
    assert_readable(figure)


@pytest.mark.parametrize("dense", [False, True])
def test_a_tsne_puts_related_words_together(sample, dense):
    words = ["fruit", "pear", "software", "computer", "river", "stream"]
    points = get_marker_positions(sample.plot("tsne", *words, dense=dense))[0]
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert nearest.tolist() == [1, 0, 3, 2, 5, 4]


def test_words_with_equal_vectors_still_get_labels_apart():
    figure = tsne.plot_tsne("", [f"word{number}" for number in range(20)], np.ones((20, 4)) / 2)
    assert len(figure.axes[0].texts) == 20
    assert_readable(figure)


def test_a_sweep_has_a_curve_for_each_other_setting_and_needs_no_index(tmp_path):
    index = Index(tmp_path / "none.db")
    scores = {"kmeans": [0.3, 0.1], "som": [0.4, 0.2]}
    records = [
        make_record(score * factor, test_set=name, clusterer=clusterer, clusters=clusters)
        for clusterer, (name, factor) in product(scores, [("mean", 1), ("RG-65", 2)])
        for clusters, score in zip([400, 100], scores[clusterer], strict=True)
    ]
    figure = index.plot("sweep", records)
    assert get_curves(figure.axes[0]) == [[[100, 0.1], [400, 0.3]], [[100, 0.2], [400, 0.4]]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["bits: clusterer kmeans", "bits: clusterer som"]
    assert get_curves(index.plot("sweep", records, test_set="rg-65").axes[0])[0] == [[100, 0.2], [400, 0.6]]
    ticks = index.plot("sweep", records, x="clusterer").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["kmeans", "som"]


def test_the_records_of_a_real_sweep_plot_with_a_panel_for_each_separate_setting(sample, tmp_path):
    (tmp_path / "pairs.csv").write_text("apple,pear,9\napple,river,1\ncomputer,software,8\nbank,fruit,2\n")
    ranges = [{"sparsity": [0.05, 0.1]}, {"binarise": ["top"]}]
    records = sample.sweep(tmp_path / "pairs.csv", ranges, resume_file=tmp_path / "resume")
    figure = sample.plot("sweep", records)
    assert [axes.get_xlabel() for axes in figure.axes] == ["sparsity", "binarise"]
    means = [item for item in records if (item["vectors"], item["test_set"]) == ("bits", "mean")]
    assert get_curves(figure.axes[0])[0] == [[item["sparsity"], item["score"]] for item in means[:2]]


def test_unsafe_text_stays_text_in_svg(sample, tmp_path):
    named, path = replace(sample.fingerprint("apple"), words=(UNSAFE_TEXT,)), tmp_path / "out.svg"
    sample.plot("tsne", named, topn=3, output=path)
    assert ESCAPED_TEXT in read_svg_texts(path)
    sample.plot("sweep", [make_record(0.1, vectors=UNSAFE_TEXT, **{UNSAFE_TEXT: 1})], output=path)
    assert read_svg_texts(path).count(ESCAPED_TEXT) == 2
    grid = replace(sample.grid(), labels=["$a^$<b>\x07"] * named.size)
    with apply_style():
        save_figure(plot_fingerprint(grid, UNSAFE_TEXT, named), path, sample.path)
    assert r"$a^$<b>\x07" in read_svg_texts(path)
    assert ElementTree.parse(path).find(".//{*}script") is None


def test_letters_that_no_font_has_give_one_warning(sample, tmp_path):
    named = replace(sample.fingerprint("apple"), words=("\U00013000\U00013001",))
    with pytest.warns(UserWarning, match="no installed font") as caught:
        sample.plot("fingerprint", named, output=tmp_path / "out.png")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["apple"], {}, "fingerprint, senses"),
        (["fingerprint", "apple", "-", "pear"], {}, "quote"),
        (["map"], {"output": "map.jpg"}, r"\.png"),
        (["map"], {"topn": 0}, "topn is for plot tsne"),
        (["tsne", "apple"], {"topn": 1}, "3 words"),
        (["tsne", "apple"], {"topn": 10**6}, "fewer"),
        (["sweep", [make_record(0.1, seed=1)]], {"x": "terms"}, "one of seed"),
        (["sweep", [make_record(0.1, seed=1)]], {"test_set": "men"}, "one of: mean"),
    ],
)
def test_a_wrong_request_says_what_is_allowed(sample, arguments, options, message):
    with pytest.raises(SettingsError, match=message):
        sample.plot(*arguments, **options)


@pytest.mark.parametrize("content", ["a,b\n", "[]", "7", '{"a": 1}', '[{"score": 1}]', json.dumps([make_record(0.1)])])
def test_a_file_that_is_no_sweep_is_refused(sample, tmp_path, content):
    (tmp_path / "in.json").write_text(content)
    with pytest.raises(InputError, match=r"output of sweep\(\)"):
        sample.plot("sweep", tmp_path / "in.json")


def test_without_matplotlib_the_message_names_the_extra(sample, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingExtraError, match=r"\[plot\]"):
        sample.plot("map")


def test_the_command_writes_png_and_svg(cli, sample_db, tmp_path):
    done = cli("plot", "fingerprint", "aples", "--db", sample_db)
    assert (tmp_path / "fingerprint.png").read_bytes().startswith(b"\x89PNG")
    assert "spelling" in done.stderr
    cli(
        "plot",
        "sweep",
        "-",
        "-o",
        "out.svg",
        stdin="\ufeff" + json.dumps([make_record(0.1, seed=1), make_record(0.2, seed=2)]),
    )
    assert "seed" in read_svg_texts(tmp_path / "out.svg")
