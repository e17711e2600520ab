"""`export` and `plot` replace their previous output, and anything else only if forced."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from matplotlib.figure import Figure

from sdrindex.errors import StorageError


def write_trained_binary(path):
    path.write_bytes(b"1 3\nlion " + np.float32([0.5, -2, 1.25]).tobytes() + b"\n")


def write_user_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE mine (value)")


def write_user_plot(path):
    Figure((1, 1)).savefig(path)


WRITER_BY_USER_FILE = {
    "dump.txt": lambda path: path.write_text("1 2\nThe first chapter.\n"),
    "trained.vec": lambda path: path.write_text("1 3\nlion 0.5 -2 1.25\n"),
    "normalised.vec": lambda path: path.write_text("1 2\nlion 0.6 0.8\n"),
    "one_hot.vec.gz": lambda path: path.write_bytes(gzip.compress(b"1 2\nlion 0 1\n")),
    "normalised.bin": lambda path: path.write_bytes(b"1 2\nlion " + np.float32([0.6, 0.8]).tobytes() + b"\n"),
    "trained.bin": write_trained_binary,
    "dump.jsonl": lambda path: path.write_text('{"word": "otter", "text": "Otters swim."}\n'),
    "dump.jsonl.gz": lambda path: path.write_bytes(gzip.compress(b'{"text": "Otters swim."}\n')),
    "broken.bin.xz": lambda path: path.write_bytes(b"no archive"),
    "counts.csv": lambda path: path.write_text("word,count\notter,3\n"),
    "arrays.npz": lambda path: np.savez(path, words=[1]),
    "mine.db": write_user_database,
    **dict.fromkeys(("photo.png", "drawing.svg", "paper.pdf"), write_user_plot),
}


@pytest.mark.parametrize("name", WRITER_BY_USER_FILE)
def test_a_users_file_needs_force_and_a_previous_output_does_not(sample, tmp_path, name):
    def write_output(**options):
        if WRITER_BY_USER_FILE[name] is write_user_plot:
            sample.plot("fingerprint", "apple", output=path, **options)
        else:
            sample.export(path, **options)

    WRITER_BY_USER_FILE[name](path := tmp_path / name)
    original_content = path.read_bytes()
    with pytest.raises(StorageError, match="force=True"):
        write_output()
    assert path.read_bytes() == original_content and list(tmp_path.iterdir()) == [path]
    write_output(force=True)
    assert path.read_bytes() != original_content
    forced_inode = path.stat().st_ino
    write_output()
    assert path.stat().st_ino != forced_inode


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.jsonl", "v.csv", "v.npz"])
def test_either_kind_of_vector_replaces_the_other_and_an_empty_file(sample, tmp_path, name):
    (tmp_path / name).touch()
    for vectors in ("bits", "profiles", "bits"):
        assert sample.export(tmp_path / name, vectors=vectors, limit=3).bytes == (tmp_path / name).stat().st_size


def test_force_does_not_overwrite_an_index(sample, index):
    with pytest.raises(StorageError, match="another index"):
        sample.export(index.path, "slim", force=True)


def test_the_command_overwrites_a_dump_only_with_force(cli, sample_db, tmp_path):
    (tmp_path / "dump.json").write_text('{"text": "Otters swim."}\n')
    arguments = "export", "dump.json", "--format", "word2vec", "--limit", 2, "--db", sample_db
    assert "--force" in cli(*arguments, code=1).stderr and "Otters" in (tmp_path / "dump.json").read_text()
    cli(*arguments, "--force")
    assert (tmp_path / "dump.json").read_text().startswith("2 ")
