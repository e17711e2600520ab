import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from compression import zstd

import pyarrow
import pyarrow.parquet
import pytest

from sdrindex import Index
from sdrindex.errors import InputError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles

FIRST_RECORD = b'{"id": 1, "text": "Herons wade."}\n'
SECOND_RECORD = b'{"id": 2, "text": "Kilns glow."}\n'


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def build_columnar(open_writer):
    buffer, table = io.BytesIO(), pyarrow.table({"id": [1], "text": ["Herons wade."]})
    with open_writer(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


@pytest.fixture(params=["directory", "zip", "tar", "tar.zst"])
def read_tree(request, tmp_path):
    """Return a function that reads `files` as a directory or archive, as sorted (relative path, *paragraphs)."""

    def read_tree(files, report=None, **options):
        path = tmp_path / "all"
        if request.param == "directory":
            for name, content in files.items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_bytes(content)
        else:
            archive = build_zip(files) if request.param == "zip" else build_tar(files)
            path.write_bytes(zstd.compress(archive) if request.param == "tar.zst" else archive)
        articles = list(read_articles([path], ReadOptions(**options), report or ReadReport()))
        assert os.listdir(tmp_path) == ["all"]
        assert all(article.key == article.source for article in articles if article.is_whole_file)
        return sorted((os.path.relpath(article.source, path), *article.paragraphs) for article in articles)

    return read_tree


def test_an_archive_is_read_like_the_equivalent_directory(read_tree):
    files = {"a/b.jsonl.gz": gzip.compress(SECOND_RECORD), "a/c.parquet": build_columnar(pyarrow.parquet.ParquetWriter)}
    files |= {
        "README.md": b"Snow *falls*.",
        "empty": b"",
        "a/.hidden": b"No.",
        "__MACOSX/a/b": b"No.",
        "_SUCCESS": b"No.",
    }
    expected = [("README.md", "Snow falls."), ("a/b.jsonl.gz", "Kilns glow."), ("a/c.parquet", "Herons wade.")]
    assert read_tree(files, report := ReadReport()) == expected
    assert sorted(report.record_count_by_source.values()) == [0, 1, 1, 1]


@pytest.mark.parametrize(
    "files",
    [
        {
            "dataset_infos.json": b'{"default": {}}',
            "load.py": b"pass",
            "data/0": build_columnar(pyarrow.parquet.ParquetWriter),
        },
        {"LICENSE": b"Free.", ".gitattributes": b"*.jsonl lfs", "train.jsonl": FIRST_RECORD},
        {
            "dataset_info.json": b"{}",
            "state.json": b'{"_split": null}',
            "0.arrow": build_columnar(pyarrow.ipc.new_stream),
        },
        {"train/0.arrow": build_columnar(pyarrow.ipc.new_file)},
    ],
)
def test_a_data_set_yields_records_and_ignores_metadata_files(read_tree, files):
    assert [text for _, text in read_tree({"README.md": b"# Card\n\nAbout this set."} | files)] == ["Herons wade."]


def test_stylesheets_scripts_and_images_next_to_html_pages_are_ignored(read_tree):
    files = {"a.css": b"p { margin: 0 }", "b.html": b"<p>Herons wade.", "b_files/c.png": b"\x89PNG", "d.js": b"go()"}
    assert read_tree(files) == [("b.html", "Herons wade.")]


def test_an_invalid_member_is_reported_or_skipped(read_tree):
    files = {"a/b.jsonl": FIRST_RECORD + b"{oops\n", "c.zip": build_zip({"d": b"Deep."})[:30], "e.jsonl": SECOND_RECORD}
    with pytest.raises(InputError, match=r"all/a/b\.jsonl, line 2: broken JSON"):
        read_tree(files)
    assert len(read_tree(files, report := ReadReport(), skip_bad=True)) == report.skipped_error_count == 2


@pytest.mark.parametrize(
    "corrupt", [lambda tar: tar[:1024], lambda tar: tar[:1100], lambda tar: tar[:1024] + b"x" + tar[1025:]]
)
def test_a_tar_truncated_between_members_is_an_error(read_dump, corrupt):
    with pytest.raises(InputError, match="dump: the archive is damaged"):
        read_dump(corrupt(build_tar({"a": FIRST_RECORD, "b": SECOND_RECORD})))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_damage_in_a_later_stream_is_not_treated_as_end_of_file(read_dump, compress):
    with pytest.raises(InputError, match="dump, line 2: the archive is damaged"):
        read_dump(compress(FIRST_RECORD) + b"xx" + compress(SECOND_RECORD)[2:])


def test_zstandard_may_have_the_maximum_window_and_many_frames(read_dump):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    skippable = b"\x50\x2a\x4d\x18\1\0\0\0x"
    assert (
        len(
            read_dump(skippable + compressor.compress(FIRST_RECORD) + compressor.flush() + zstd.compress(SECOND_RECORD))
        )
        == 2
    )


@pytest.mark.parametrize("build_archive", [build_zip, build_tar])
def test_too_many_members_are_rejected(read_dump, build_archive, monkeypatch):
    monkeypatch.setattr("sdrindex.readers.archives.MAX_ARCHIVE_MEMBERS", 2)
    with pytest.raises(InputError, match="more members than the limit"):
        read_dump(build_archive(dict.fromkeys("abc", FIRST_RECORD)))


@pytest.mark.parametrize("build_archive", [build_zip, build_tar])
def test_members_share_one_compression_ratio_limit(read_dump, build_archive, monkeypatch):
    monkeypatch.setattr("sdrindex.readers.limits.MAX_TEXT_FILE_BYTES", 3_000_000)
    with pytest.raises(InputError, match="inflates past the limit"):
        read_dump(build_archive(dict.fromkeys("abcd", zstd.compress(json.dumps({"text": "a " * 500_000}).encode()))))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"[Content_Types].xml": b"<x/>", "ppt/a.xml": b"<x/>"}, "office document"),
        ({"a.zip": build_zip({"b": FIRST_RECORD})}, "a.zip: this is an archive inside an archive"),
        ({}, "no text found in any file"),
    ],
)
def test_a_zip_without_a_corpus_reports_its_type(read_dump, files, message):
    with pytest.raises(InputError, match=message):
        read_dump(build_zip(files))


def test_a_dry_run_shows_each_member(tmp_path):
    (tmp_path / "a.zip").write_bytes(build_zip({"b.jsonl": FIRST_RECORD + SECOND_RECORD, "c.html": b"<p>Snow falls."}))
    rows = Index(tmp_path / "index.db").preview(tmp_path / "a.zip", documents=1)
    assert [(row["source"], row["form"], row["text"]) for row in rows] == [
        (str(tmp_path / "a.zip/b.jsonl"), "JSON lines", "Herons wade."),
        (str(tmp_path / "a.zip/c.html"), "HTML", "Snow falls."),
    ]


def test_underscored_directories_are_read_and_ignored_files_are_counted(read_tree):
    files = {"_INBOX/a.txt": b"Herons wade.", "_SENT": b"Kilns glow.", "_SUCCESS": b"", ".hidden": b"No."}
    assert read_tree(files, report := ReadReport()) == [("_INBOX/a.txt", "Herons wade."), ("_SENT", "Kilns glow.")]
    assert report.ignored_file_count == 2


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_that_share_a_name_are_all_read(read_dump):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for text in ("One.", "Two.", "Three."):
            archive.writestr("a.txt", text)
    articles = {os.path.basename(article.key): article.paragraphs for article in read_dump(buffer.getvalue())}
    assert articles == {"a.txt": ["Three."], "a (2).txt": ["Two."], "a (3).txt": ["One."]}


def test_links_in_a_tar_are_read_if_they_lead_to_its_members(read_dump):
    buffer = io.BytesIO(build_tar({".blobs/a": b"Herons wade."}))
    links = {"d/hard": "./.blobs/a", "d/soft": "../.blobs/a", "d/chain": "soft", "d/out": "../../a", "d/loop": "loop"}
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.LNKTYPE if "hard" in name else tarfile.SYMTYPE, target
            archive.addfile(entry)
    articles = read_dump(gzip.compress(buffer.getvalue()), report=(report := ReadReport()))
    assert [(article.title, *article.paragraphs) for article in articles] == [
        (name, "Herons wade.") for name in ("hard", "soft", "chain")
    ]
    assert report.ignored_file_count == 3
