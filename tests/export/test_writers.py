import csv
import json
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from scipy import sparse

from sdrindex import Index
from sdrindex.errors import NotReadyError, SettingsError, StorageError
from sdrindex.evaluation.word2vec import read_word2vec


@pytest.fixture(scope="module")
def slim_index(sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("slim") / "slim.db"
    sample.export(path, "slim")
    with Index(path) as index:
        yield index


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.vec.gz", "v.bin.bz2", "v.bin.xz"])
def test_gensim_loads_the_profiles_with_phrases_joined(sample, gensim, tmp_path, name):
    sample.export(tmp_path / name)
    loaded = gensim.load_word2vec_format(tmp_path / name, binary=".bin" in name)
    assert loaded.index_to_key() == [word.replace(" ", "_") for word in sample.words()]
    phrase = next(word for word in sample.words() if " " in word)
    for word in ("apple", phrase, sample.words()[-1]):
        assert loaded.get_vector(word.replace(" ", "_")) == pytest.approx(sample.profile(f'"{word}"'), abs=1e-5)


@pytest.mark.parametrize("name", ["v.txt", "v.bin"])
def test_gensim_computes_the_same_cosines_from_exported_bits(sample, gensim, tmp_path, name):
    sample.export(tmp_path / name, vectors="bits")
    loaded = gensim.load_word2vec_format(tmp_path / name, binary=".bin" in name)
    assert np.array_equal(np.flatnonzero(loaded.get_vector("apple")), sample.fingerprint("apple").bits)
    assert loaded.most_similar("apple")[0][1] == pytest.approx(sample.most_similar("apple", raw=True)[0][1])


def test_scipy_loads_the_bits_and_numpy_their_vocabulary(sample, tmp_path):
    sample.export(tmp_path / "bits.npz")
    matrix, words = sparse.load_npz(tmp_path / "bits.npz"), np.load(tmp_path / "bits.npz")["words"].tolist()
    apple, pear = sample.fingerprint("apple"), sample.fingerprint("pear")
    assert words == sample.words()
    assert matrix.shape == (len(words), apple.size)
    assert np.array_equal(matrix[words.index("apple")].indices, apple.bits)
    assert (matrix @ matrix.T)[words.index("apple"), words.index("pear")] == apple.overlap(pear)


def test_every_format_contains_the_same_vectors(sample, tmp_path):
    for vectors in ("bits", "profiles"):
        for suffix in ("jsonl", "csv", "npz"):
            sample.export(tmp_path / f"{vectors}.{suffix}", vectors=vectors, limit=1)
    word = sample.words()[0]
    bits, profile = sample.fingerprint(word).bits.tolist(), pytest.approx(sample.profile(word), abs=1e-5)
    [(count,)] = sample.sql("SELECT count FROM words WHERE word = ?", [word])
    assert json.loads((tmp_path / "bits.jsonl").read_text()) == {"word": word, "count": count, "bits": bits}
    assert json.loads((tmp_path / "profiles.jsonl").read_text())["profile"] == profile
    assert (tmp_path / "bits.csv").read_text() == f"word,count,bits\n{word},{count},{' '.join(map(str, bits))}\n"
    header, row = csv.reader((tmp_path / "profiles.csv").read_text().splitlines())
    assert len(header) == len(row)
    assert [float(cell) for cell in row[2:]] == profile
    assert np.load(tmp_path / "profiles.npz")["profiles"][0] == profile


def test_special_characters_stay_text_in_csv_and_distinct_in_word2vec(cli, index, tmp_path):
    phrase = next(word for word in index.words() if " " in word)
    replacements = {
        "apple": '=HYPERLINK("x","y")',
        "pear": "@sum,1",
        "lion": 'a,"b"\nc',
        "river": phrase.replace(" ", "_"),
    }
    with closing(sqlite3.connect(index.path)) as connection, connection:
        connection.executemany("UPDATE words SET word = ?2 WHERE word = ?1", replacements.items())
    index.close()
    index.export(tmp_path / "words.csv")
    with (tmp_path / "words.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert {"'" + replacements["apple"], "'" + replacements["pear"], replacements["lion"]} <= {row[0] for row in rows}
    assert len(rows) == len(index.words()) + 1 and {len(row) for row in rows} == {3}
    assert cli("export", "-", "--format", "csv", "--db", index.path).stdout == (tmp_path / "words.csv").read_text(
        "utf-8"
    )
    with closing(sqlite3.connect(index.path)) as connection, connection:
        connection.execute("UPDATE words SET word = 'lion' WHERE word = ?", [replacements["lion"]])
    index.close()
    report = index.export(tmp_path / "words.txt")
    assert report.words == len(index.words()) - 1
    assert "joined by _" in report.notes[0]
    assert len(set(read_word2vec(tmp_path / "words.txt").words)) == report.words


def test_gensim_loads_an_export_in_which_a_phrase_is_spelt_like_a_word(index, gensim, tmp_path):
    phrase = next(word for word in index.words() if " " in word)
    with closing(sqlite3.connect(index.path)) as connection, connection:
        connection.execute("UPDATE words SET word = ? WHERE word = 'river'", [phrase.replace(" ", "_")])
    index.close()
    report = index.export(tmp_path / "words.txt")
    assert len(set(gensim.load_word2vec_format(tmp_path / "words.txt").index_to_key())) == report.words


def test_a_slim_index_answers_word_queries_as_the_full_one(sample, slim_index):
    assert slim_index.words() == sample.words()
    for query in ("apple", "apple - macintosh", "aples"):
        assert slim_index.similar(query) == sample.similar(query)
    assert slim_index.grid() == sample.grid()


def test_a_slim_index_is_one_file_with_no_text_and_no_table_of_the_user(index, tmp_path):
    with closing(sqlite3.connect(index.path)) as connection, connection:
        connection.execute("CREATE TABLE mine AS SELECT 'a private remark' AS remark")
    index.export(tmp_path / "small.db")
    content = (tmp_path / "small.db").read_bytes()
    assert b"a private remark" not in content
    assert not any(text[:60].encode() in content for (text,) in index.sql("SELECT text FROM documents LIMIT 50"))
    with Index(tmp_path / "small.db") as slim_index:
        assert slim_index.sql("SELECT count(*) FROM postings") == [(0,)]
        assert [path.name for path in tmp_path.glob("small*")] == ["small.db"]


def test_a_slim_index_rejects_operations_that_need_the_corpus(slim_index):
    for call in (
        lambda: slim_index.add(["More text."]),
        slim_index.rebuild_fingerprints,
        slim_index.fit,
        lambda: slim_index.cluster(0),
    ):
        with pytest.raises(StorageError, match="slim"):
            call()
    assert slim_index.cluster(0, paragraphs=0).documents is None


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
@pytest.mark.parametrize("access", ["name", "link", "directory link"])
def test_the_index_is_never_overwritten(index, tmp_path, suffix, access):
    before, path = index.path.read_bytes(), tmp_path / (index.path.name + suffix)
    if access == "link":
        (path := tmp_path / "link").symlink_to(f"{index.path}{suffix}")
    if access == "directory link":
        (tmp_path / "here").symlink_to(tmp_path)
        path = tmp_path / "here" / path.name
    with pytest.raises(StorageError, match="the index itself"):
        index.export(path, "jsonl")
    assert index.path.read_bytes() == before


def test_a_hard_link_and_another_index_are_kept_but_a_previous_export_is_replaced(sample, index, tmp_path):
    os.link(index.path, tmp_path / "hard.db")
    with pytest.raises(StorageError, match="the index itself"):
        index.export(tmp_path / "hard.db")
    for suffix in ("", "-wal"):
        with pytest.raises(StorageError, match="another index"):
            sample.export(f"{index.path}{suffix}", "slim")
    sample.export(tmp_path / "out.db")
    (tmp_path / "out.db").chmod(0o600)
    before = (tmp_path / "out.db").stat().st_ino
    sample.export(tmp_path / "out.db")
    assert (tmp_path / "out.db").stat().st_ino != before
    assert (tmp_path / "out.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["out.txt", "out.db"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(sample_db, tmp_path, name):
    (tmp_path / name).write_text("earlier")
    result = subprocess.run(
        [sys.executable, "-m", "sdrindex", "export", name, "--force", "--db", sample_db],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: cannot write {name}")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "earlier")]


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("out", {}, SettingsError, "add format"),
        ("out", {"format": "xml"}, SettingsError, "word2vec-binary"),
        ("out.txt", {"vectors": "dense"}, SettingsError, "bits or profiles"),
        ("out.txt", {"limit": 0}, SettingsError, "1 or more"),
        ("out.db", {"limit": 5}, SettingsError, "vectors and limit"),
        ("out.npz.gz", {}, SettingsError, "compressed"),
        ("missing/out.txt", {}, StorageError, "directory"),
        (".", {"format": "csv"}, StorageError, "directory"),
    ],
)
def test_invalid_options_are_reported_and_write_nothing(sample, tmp_path, name, options, error, message):
    with pytest.raises(error, match=message):
        sample.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_index_without_fingerprints_reports_the_command_to_run(tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.add(["Some text about apples."])
        with pytest.raises(NotReadyError, match=r"rebuild.fingerprints"):
            index.export(tmp_path / "out.txt")


def test_the_command_writes_only_data_to_stdout_and_warns_of_stale_words(cli, index):
    index.add(["The apple is a fruit."])
    result = cli("export", "-", "--format", "jsonl", "--limit", 3, "--db", index.path)
    assert [json.loads(line)["word"] for line in result.stdout.splitlines()] == index.words()[:3]
    assert "stale" in result.stderr
    report = json.loads(cli("export", "v", "--format", "word2vec", "--json", "--db", index.path).stdout)
    assert (report["vectors"], report["words"]) == ("profiles", len(index.words()))


def test_no_export_has_the_words_of_removed_text(index, tmp_path):
    index.add([{"id": "x", "text": "Zorblatt keeps a lion.\n\n" * 8}], rebuild=True, keep_map=True)
    expected = [word for word in index.words() if "zorblatt" not in word]
    assert "zorblatt" in index
    index.remove("x")
    assert index.export(tmp_path / "out.jsonl").words <= len(expected)
    assert "zorblatt" not in (tmp_path / "out.jsonl").read_text() and '"lion"' in (tmp_path / "out.jsonl").read_text()
    with pytest.raises(NotReadyError, match=r"removed text: run rebuild_fingerprints"):
        index.export(tmp_path / "slim.db")
    index.rebuild_fingerprints()
    index.export(tmp_path / "slim.db")
    assert b"zorblatt" not in (tmp_path / "slim.db").read_bytes()
