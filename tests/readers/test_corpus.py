import bz2
import gzip
import io
import json
import lzma
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sdrindex.errors import InputError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles, read_python_records

FIRST_RECORD = b'{"id": 1, "text": "Herons wade."}\n'
LAST_RECORD = b'{"id": 3, "text": "Kilns glow."}\n'


def read_path(path, report=None, **options):
    return list(read_articles([path], ReadOptions(**options), report or ReadReport()))


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory / name


def test_a_directory_is_read_in_name_order_without_markers_or_databases(tmp_path):
    skipped = [".hidden", ".git/x", "_SUCCESS", "index.db.lock", "index.db-shm"]
    write_files(tmp_path, dict.fromkeys([*skipped, "b.txt", "a/z.txt", "_index.md"], b"Herons wade.") | {"empty": b""})
    with closing(sqlite3.connect(tmp_path / "index.db")) as database:
        database.execute("CREATE TABLE t(x)")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert [os.path.relpath(article.source, tmp_path) for article in read_path(tmp_path)] == [
        "_index.md",
        "a/z.txt",
        "b.txt",
    ]


def test_a_missing_path_is_rejected_before_anything_is_read(tmp_path):
    with pytest.raises(InputError, match="nowhere: no such file"):
        read_articles([write_files(tmp_path, {"a": FIRST_RECORD}), tmp_path / "nowhere"], ReadOptions(), ReadReport())


def test_progress_ends_at_the_size_of_the_files(tmp_path):
    write_files(tmp_path, {"a": FIRST_RECORD, "b": gzip.compress(LAST_RECORD)})
    calls = []
    list(read_articles([tmp_path], ReadOptions(), ReadReport(), lambda *call: calls.append(call)))
    total = len(FIRST_RECORD) + len(gzip.compress(LAST_RECORD))
    assert calls == [(len(FIRST_RECORD), total), (total, total)]


def test_piped_text_is_identified_by_its_content(monkeypatch):
    def read_stdin(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return read_path("-")[0]

    assert read_stdin(gzip.compress(FIRST_RECORD)).source == "-"
    assert read_stdin(b"Herons wade.").key == read_stdin(b"Herons wade.").key != read_stdin(b"Kilns glow.").key


INVALID_DUMPS = {
    "JSON lines": (FIRST_RECORD + b'{"id": 2, "text": "cut\n' + LAST_RECORD, "line 2: broken JSON"),
    "first line": (b'{"id": 2, "text": "cut\n' + FIRST_RECORD + LAST_RECORD, "line 1: broken JSON"),
    "noise first": (b"INFO: starting\n" + FIRST_RECORD + LAST_RECORD, "line 1: broken JSON"),
    "a number": (FIRST_RECORD + b"7\n" + LAST_RECORD, "line 2: expected a record"),
    "bytes": (FIRST_RECORD + b'{"text": "caf\xe9"}\n' + LAST_RECORD, "line 2: the bytes are not utf-8.*with encoding"),
    "nesting": (
        FIRST_RECORD + b'{"text": "a", "x": ' + b"[" * 101 + b"]" * 101 + b"}\n" + LAST_RECORD,
        "line 2: .*nested",
    ),
    "deep nesting": (FIRST_RECORD + b'{"text": ' + b"[" * 100_000 + b"\n" + LAST_RECORD, "line 2: .*nested"),
    "array": (b"[" + FIRST_RECORD + b',{"id": 2, "text": oops},\n' + LAST_RECORD + b"]", "line 2: broken JSON"),
    "doc": (
        b'<doc id="1">\nHerons wade.\n</doc>\n<doc id="2">\ncut\n<doc id="3">\nKilns glow.\n</doc>',
        "line 4: a <doc> has no </doc>",
    ),
    "between docs": (b'<doc id="1">a</doc>\nstray\n<doc id="3">b</doc>', "line 2: text outside"),
    "open quote": (b'id,text\n1,Herons wade.\n2,"cut\n3,Kilns glow.\n', "line 3: a quoted cell"),
    "extra cell": (b"id,text\n1,Herons wade.\n2,one, two\n3,Kilns glow.\n", "line 3: the row has 3 cells"),
}


@pytest.mark.parametrize("case", INVALID_DUMPS)
def test_an_invalid_record_is_reported_or_skipped_and_counted(tmp_path, case):
    content, message = INVALID_DUMPS[case]
    path = write_files(tmp_path, {"dump": content})
    with pytest.raises(InputError, match=f"dump, {message}"):
        read_path(path)
    report = ReadReport()
    assert [article.key for article in read_path(path, report, skip_bad=True)] == ["1", "3"]
    assert report.skipped_error_count == 1 and str(path) in report.first_error


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_truncated_archive_yields_its_complete_articles_then_fails(tmp_path, compress):
    path = write_files(tmp_path, {"dump": compress(FIRST_RECORD + LAST_RECORD[:9]) + compress(LAST_RECORD[9:])[:14]})
    articles = read_articles([path], ReadOptions(), ReadReport())
    assert next(articles).key == "1"
    with pytest.raises(InputError, match="dump, line 2: the archive is truncated"):
        next(articles)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_an_archive_of_many_blocks_loses_nothing(tmp_path, compress):
    line = json.dumps({"text": "Herons wade.", "pad": random.Random(0).randbytes(500).hex()}).encode() + b"\n"
    archive = compress(line * 5000) if compress is not bz2.compress else compress(b" " * 5_000_000 + line * 50)
    articles = read_path(write_files(tmp_path, {"dump": compress(line) + archive}))
    assert len(articles) == (51 if compress is bz2.compress else 5001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no text found"),
        (b" \n\n", "no text found"),
        (b"[]", "no text found"),
        (b'{"id": 1, "text": ""}\n', r"fields seen: id, text\)"),
        (b'{"id": 1, "summary": "Herons wade."}\n', r"fields seen: id, summary\).*text_fields"),
        (b"name,summary\na,Herons wade.\nb,Kilns glow.\nc,Snow falls.\n", "fields seen: name, summary"),
        (b"Herons wade.\ncaf\xe9\n", "line 2: the bytes are not utf-8.*with encoding"),
        ("Herons wade.".encode("utf-16-le"), "with encoding"),
        (gzip.compress(FIRST_RECORD)[:10] + b"\xff" * 20, "damaged"),
        (b"PAR1\x15\x04cut", "Parquet file is truncated"),
        (b"# Quotes\n\n" + b">" * 500 + b" Herons wade.", "nested"),
        (b"PK\x03\x04", "archive is damaged"),
        (b"<?xml version='1.0'?><rss>Herons</rss>", "XML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "real file was not downloaded"),
    ],
)
@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_file_without_text_is_always_an_error(tmp_path, content, message, skip_bad):
    path = write_files(tmp_path, {"dump": content})
    with pytest.raises(InputError, match=message):
        read_path(path, skip_bad=skip_bad)


@pytest.mark.parametrize("end", [b"", b",", b',{"id": 2, "te'])
def test_a_truncated_json_array_is_rejected(tmp_path, end):
    with pytest.raises(InputError, match="dump, line 2"):
        read_path(write_files(tmp_path, {"dump": b"[" + FIRST_RECORD + end}))


def test_records_without_text_are_never_yielded(tmp_path):
    articles = read_articles(
        [write_files(tmp_path, {"a": b'{"id": 1, "summary": "x"}\n'})], ReadOptions(), ReadReport()
    )
    with pytest.raises(InputError):
        next(articles)
    redirect_first = read_path(write_files(tmp_path, {"b": b'{"id": 2, "text": ""}\n' + LAST_RECORD}))
    assert [article.paragraphs for article in redirect_first] == [["Kilns glow."]]


def test_a_directory_may_contain_a_file_of_redirects_but_not_only_those(tmp_path):
    write_files(tmp_path, {"a": b'{"id": 2, "text": ""}\n'})
    with pytest.raises(InputError, match="no text found in any file"):
        read_path(tmp_path)
    write_files(tmp_path, {"b": FIRST_RECORD})
    assert len(read_path(tmp_path)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id_field": "ref"}, "no 'ref'.*id_field"),
        ({"title_field": "name"}, "no 'name'.*title_field"),
        ({"text_fields": ("summary",)}, "text_fields"),
        ({"text_fields": ("text", "sumary")}, "no 'sumary'.*text_fields"),
        ({"encoding": "klingon"}, "unknown encoding"),
        ({"encoding": "base64"}, "unknown encoding"),
    ],
)
def test_a_mistyped_option_is_reported(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_path(write_files(tmp_path, {"dump": FIRST_RECORD}), **options)


def test_the_command_spells_parameters_in_errors_as_options(cli, tmp_path):
    write_files(tmp_path, {"no_text": b'{"summary": "Herons wade."}', "invalid": FIRST_RECORD + b"{oops"})
    assert "with --text-field, or number its column: --text-field 2" in cli("ingest", "no_text", code=1).stderr
    assert "fix it, or pass --skip-bad to go on" in cli("ingest", "invalid", code=1).stderr


def test_a_named_field_may_be_missing_from_the_first_record(tmp_path):
    path = write_files(tmp_path, {"dump": FIRST_RECORD + b'{"name": "Kiln", "text": "It glows."}'})
    assert [article.title for article in read_path(path, title_field="name")] == [None, "Kiln"]


@pytest.mark.parametrize("start", [b"", b"["])
def test_a_record_of_millions_of_lists_is_rejected(tmp_path, start):
    path = write_files(tmp_path, {"dump": start + b'{"text": "a", "x": [' + b"[]," * 3_000_000 + b"[]]}\n"})
    with pytest.raises(InputError, match="lists and objects"):
        read_path(path)


def test_json_under_a_comment_is_rejected_and_not_read_as_prose(tmp_path):
    with pytest.raises(InputError, match="line 1: broken JSON"):
        read_path(write_files(tmp_path, {"dump.json": b'// exported\n[\n{\n"text": "Herons wade."\n}\n]'}))


def test_python_records_follow_the_rules_for_json(tmp_path):
    text, record = read_python_records(
        ["Herons wade.", {"id": 7, "title": "T", "text": "T\nMore.", "n": 1}], ReadOptions()
    )
    assert text.key == read_path(write_files(tmp_path, {"dump": b'{"text": "Herons wade."}'}))[0].key
    assert (record.key, record.paragraphs, record.meta, record.line) == ("7", ["More."], '{"n":1}', 2)
    assert list(read_python_records([], ReadOptions())) == []


def test_invalid_python_records_are_reported():
    cyclic_record = {"text": "a"}
    cyclic_record["self"] = [cyclic_record, cyclic_record]
    for records, message in [(["a", None], "record 2"), ([{"name": "a"}], "seen: name"), ([cyclic_record], "nested")]:
        with pytest.raises(InputError, match=message):
            list(read_python_records(records, ReadOptions()))


MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
from sdrindex.errors import InputError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles
try:
    sum(1 for _ in read_articles(sys.argv[1:], ReadOptions(), ReadReport()))
except InputError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is enforced only on Linux")
@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (FIRST_RECORD + b'{"text": "', b"a"),
        (b'[{"text": "', b"a"),
        (b"[[", b"["),
        (b'<doc id="1">\n', b"a\n"),
        (b"<mediawiki><page><revision><text>", b"a"),
        (b"<mediawiki>", b"<a>"),
        (b'id,text\n1,"', b"a\n"),
        (b"id,text\n1,a\n", b",\n"),
        (b"", b"a "),
        (b"", b"\n"),
        (FIRST_RECORD, b"\n"),
        (FIRST_RECORD, b"{}\n"),
        (b"", b'{"text":"a"}\n'),
    ],
)
def test_a_decompression_bomb_is_rejected_in_bounded_memory(tmp_path, start, filler):
    path = write_files(tmp_path, {"dump": gzip.compress(start) + gzip.compress(filler * (1 << 20)) * 2000})
    result = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, path], capture_output=True, text=True, timeout=60
    )
    assert "limit" in result.stdout, result.stdout + result.stderr


def test_text_that_opens_with_a_word_in_braces_is_not_json(tmp_path):
    (tmp_path / "letter").write_text("{First name}, welcome.\n\nRead on.\n")
    (article,) = read_articles([tmp_path / "letter"], ReadOptions(), ReadReport())
    assert article.paragraphs == ["{First name}, welcome.", "Read on."]
