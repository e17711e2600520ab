import gzip
import pickle

import numpy as np
import pytest

from sdrindex.errors import InputError
from sdrindex.evaluation.word2vec import read_word2vec

WORDS = ["the", "Apple", "café", "apple", "APPLE", "Paris", "PARIS", "New_York", "1984", "東京"]


@pytest.fixture
def save_vectors(gensim):
    def write_file(path, dimensions=5, seed=0, **options):
        vectors = np.random.default_rng(seed).normal(size=(len(WORDS), dimensions)).astype(np.float32)
        gensim.vectors(WORDS, vectors).save_word2vec_format(path, **options)
        return vectors

    return write_file


@pytest.mark.parametrize("name", ["vectors", "vectors.gz"])
@pytest.mark.parametrize("dimensions", [1, 5, 300])
@pytest.mark.parametrize("options", [{}, {"binary": True}, {"write_header": False}])
def test_reads_what_gensim_writes(save_vectors, tmp_path, name, dimensions, options):
    expected = save_vectors(tmp_path / name, dimensions, **options)
    space = read_word2vec(tmp_path / name)
    assert (space.name, space.words) == (name, WORDS)
    np.testing.assert_array_equal(space.vectors, expected)


@pytest.mark.parametrize("name", ["v.txt.gz", "v.txt.bz2", "v.bin.xz"])
def test_reads_what_export_writes(sample, tmp_path, name):
    sample.export(tmp_path / name, limit=50)
    space = read_word2vec(tmp_path / name)
    assert len(space.words) == 50
    np.testing.assert_allclose(space.vectors[0], sample.profile(space.words[0]), atol=1e-5)


def test_reads_binary_with_line_feeds_between_and_inside_vectors(tmp_path):
    vector = np.frombuffer(b"1\n \x3f\n\n\x80\x3f", "<f4")
    (tmp_path / "v").write_bytes(b"2 2\na " + vector.tobytes() + b"\nb " + vector.tobytes() + b"\n")
    space = read_word2vec(tmp_path / "v")
    assert space.words == ["a", "b"]
    np.testing.assert_array_equal(space.vectors, [vector, vector])


def test_text_may_have_a_bom_crlf_tabs_blank_lines_spaced_words_and_repeats(tmp_path):
    (tmp_path / "v").write_bytes(b"\xef\xbb\xbf3 2\r\na\t1\t2 \r\n\r\n. . . 3 4\r\na 5 6\r\n")
    space = read_word2vec(tmp_path / "v")
    assert (space.words, space.vectors.tolist()) == (["a", ". . ."], [[1, 2], [3, 4]])


def test_a_missing_word_falls_back_to_its_most_frequent_case_variant(tmp_path):
    (tmp_path / "v").write_text("".join(f"{word} 1 2\n" for word in WORDS), encoding="utf-8")
    normalise = read_word2vec(tmp_path / "v").normalise
    queries = ["apple", "aPPle", "paris", "new york", "Absent"]
    assert [normalise(word) for word in queries] == ["apple", "Apple", "Paris", "New_York", "absent"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no vectors"),
        (b"Just some prose.\n", "line 1: expected a word and"),
        (b"2 2\na 1 2\nb 1\n", "line 3: expected a word and 2 numbers"),
        (b"a 1 2\nb 0.5 1 2\n", "line 2: expected a word and 2 numbers"),
        (b"a 0,5 0,25\n", "decimal points"),
        (b"3 2\na 1 2\n", "has 1 vectors but its header says 3"),
        (b"2 1\na \0\0\x80\x3fb \0\0", "has 1 vectors but its header says 2"),
        (b"1 99999999999\n", "dimensions"),
        (b"a 1 2\nb nan 2\n", "'b' holds NaN"),
        (gzip.compress(b"a 1 2\n" * 99)[:-9], "the archive is truncated"),
        (pickle.dumps({}), "save_word2vec_format"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "fastText model"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_word2vec(tmp_path / "v")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.vec"):
        read_word2vec(tmp_path / "absent.vec")
