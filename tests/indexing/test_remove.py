import random
import re
import sqlite3
from contextlib import closing

import pytest

from sdrindex.errors import NotReadyError, QueryError, SettingsError, StorageError

SECRET = {"id": "s", "title": "Zqtitle", "note": "zqmeta", "text": "The apple keeps a zqrare secret for the pear."}


def read_disk_bytes(index):
    """Return the concatenated bytes of the index and its sidecar files."""
    index.close()
    return b"".join(path.read_bytes() for path in index.path.parent.glob(f"*{index.path.name}*"))


def get_keys(report):
    return [article["key"] for article in report.articles]


@pytest.fixture
def short_lock_timeout(monkeypatch):
    monkeypatch.setattr("sdrindex.store.database.LOCK_TIMEOUT_SECONDS", 0.05)


def test_after_a_rebuild_the_index_equals_one_that_never_contained_the_articles(
    index, sample_records, read_content, build_expected
):
    index.remove([1, "2"], titles="Jaguar")
    assert index.verify().ok
    index.rebuild_fingerprints()
    remaining = [record for record in sample_records if record["title"] not in ("Apple", "Pear", "Jaguar")]
    assert read_content(index) == build_expected(remaining, index.path)


def test_each_selector_finds_its_articles_and_a_dry_run_removes_none(index, write_dump, monkeypatch, read_content):
    path = write_dump(
        [{"id": 1, "title": "Apple", "text": "Other apples."}, {"id": "x", "text": "More."}], "in/extra.json"
    )
    index.ingest(path, collection="extra")
    monkeypatch.chdir(path.parent)
    before = read_content(index)
    for selectors, expected in [
        ({"ids": "x"}, ["x"]),
        ({"article_ids": 131}, ["x"]),
        ({"titles": ["Pear", "Citrus"]}, ["2", "5"]),
        ({"titles": "Apple", "collection": "extra"}, ["1"]),
        ({"sources": "extra.json"}, ["1", "x"]),
        ({"sources": path.parent}, ["1", "x"]),
        ({"collection": "extra"}, ["1", "x"]),
    ]:
        assert sorted(get_keys(index.remove(**selectors, dry_run=True))) == expected
    assert read_content(index) == before
    with pytest.raises(QueryError, match=r"several collections \(default, extra\)"):
        index.remove(1)


@pytest.mark.parametrize(
    "selectors",
    [
        {"ids": [1, 999]},
        {"titles": "apple"},
        {"sources": "/no/such"},
        {"collection": "x"},
        {"ids": 1, "collection": "x"},
    ],
)
def test_a_selector_that_matches_nothing_removes_nothing(index, sample_records, selectors):
    with pytest.raises(QueryError, match="no "):
        index.remove(**selectors)
    assert index.status().articles == len(sample_records)


@pytest.mark.parametrize("selectors", [{}, {"sources": ""}, {"collection": "", "purge": True}, {"titles": []}])
def test_a_missing_or_empty_selector_is_rejected(index, selectors):
    with pytest.raises(SettingsError):
        index.remove(**selectors)


def test_an_id_that_equals_a_row_id_gives_a_hint(new_index):
    new_index.add([{"id": 2, "text": "One."}, {"id": 9, "text": "Two."}])
    with pytest.raises(QueryError, match="use article_ids"):
        new_index.remove(1)
    report = new_index.remove(2, dry_run=True)
    assert get_keys(report) == ["2"]
    assert "use article_ids" in report.notes[0]


def test_text_title_metadata_old_revisions_and_rare_words_are_erased_from_disk(index):
    index.add([SECRET | {"text": "An earlier zqdraft of it."}], rebuild=True)
    index.add([SECRET], replace=True, rebuild=True)
    assert b"zqrare secret" in read_disk_bytes(index)
    with closing(sqlite3.connect(index.path)) as idle_connection:  # it keeps the WAL from being deleted
        idle_connection.execute("SELECT count(*) FROM words").fetchall()
        report = index.remove(titles="Zqtitle")
        assert not re.search(rb"(?i)zq(title|meta|rare|draft)", read_disk_bytes(index))
    assert not any("purge=True" in note for note in report.notes)


@pytest.mark.parametrize("by_sync", [False, True])
def test_removed_text_is_erased_from_rebalanced_pages(new_index, by_sync):
    rng = random.Random(0)

    def make_article(number, revision):
        texts = [f"zq{number}x{revision}x{position} " * rng.randrange(1, 40) for position in range(3)]
        return {"id": number, "title": f"zq{number}x", "text": "\n\n".join(texts)}

    records = [make_article(number, 0) for number in range(1_500)]
    new_index.add(records)
    records[::2] = [make_article(number, 1) for number in range(0, 1_500, 2)]
    new_index.add(records, replace=True)
    removed_ids = rng.sample(range(1_500), 900)
    if by_sync:
        new_index.add([record for record in records if record["id"] not in removed_ids], sync=True, force=True)
    else:
        new_index.remove(removed_ids)
    assert {int(number) for number in re.findall(rb"zq(\d+)x", read_disk_bytes(new_index))}.isdisjoint(removed_ids)


def test_purge_erases_words_that_remain_in_the_map(index):
    text = "\n\n".join(f"Zqfirst Zqsecond {verb} the zqwords and a zqword." for verb in ("ate", "saw", "hid") * 4)
    index.add([{"id": "s", "text": text}])
    index.fit()
    report = index.remove("s")
    assert "zqfirst" in report.notes[0]
    index.rebuild_fingerprints(keep_map=True)
    assert b"zqword" in read_disk_bytes(index) and b"ate the zqwords" not in read_disk_bytes(index)
    index.remove(purge=True)
    assert not re.search(rb"(?i)zq(first|second|word)", read_disk_bytes(index))
    assert index.verify().ok


def test_a_sync_blocked_by_a_reader_adds_a_note_and_the_next_sync_completes_it(
    index, short_lock_timeout, sample_records
):
    index.add([SECRET])
    with closing(sqlite3.connect(index.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM documents").fetchall()
        assert "open reader" in index.add(sample_records, sync=True).notes[-1]
        reader.execute("COMMIT")
        assert index.add(sample_records, sync=True).removed == 0
        assert not re.search(rb"(?i)zq(title|meta|rare)", read_disk_bytes(index))
    assert not any("interrupted" in note for note in index.status().notes)


@pytest.mark.parametrize("purge", [False, True])
def test_a_remove_that_a_reader_blocks_is_finished_by_the_same_command(index, short_lock_timeout, purge):
    index.add([SECRET])
    with closing(sqlite3.connect(index.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM documents").fetchall()
        with pytest.raises(StorageError, match="open reader"):
            index.remove(titles="Zqtitle", purge=purge)
        assert "interrupted" in index.status().notes[0]
        reader.execute("COMMIT")
        with pytest.raises(QueryError):
            index.remove(titles="Another")
        report = index.remove(titles="Zqtitle", purge=purge)
        assert not re.search(rb"(?i)zq(title|meta|rare)", read_disk_bytes(index))
    assert not any("refitted" in note for note in report.notes)
    assert not any("interrupted" in note for note in index.status().notes)
    with pytest.raises(QueryError):
        index.remove(titles="Zqtitle", purge=purge)


@pytest.mark.parametrize("purge", [False, True])
def test_an_emptied_index_can_be_queried_and_refilled(
    index, sample, sample_records, read_content, build_expected, purge
):
    index.remove(collection="default", purge=purge)
    if purge:
        assert b"orchard" not in read_disk_bytes(index)
        with pytest.raises(NotReadyError):
            index.rebuild_fingerprints()
    else:
        assert index.rebuild_fingerprints().fingerprints == 0
        assert b"orchard" not in read_disk_bytes(index)
    assert index.status().words == 0
    assert index.verify().ok
    with pytest.raises(NotReadyError):
        index.fit()
    index.add(sample_records, rebuild=True)
    assert read_content(index) == build_expected(sample_records, index.path)
    assert "pear" in dict(index.most_similar("apple"))
    assert index.sql("SELECT min(id) FROM documents") > sample.sql("SELECT max(id) FROM documents")


@pytest.mark.parametrize("is_in_map", [False, True])
def test_a_word_deleted_by_sync_is_erased_or_reported_by_a_later_remove(index, sample_records, is_in_map):
    text = "\n\n".join(f"Zqname {verb} the apple." for verb in ("ate", "saw", "hid") * 3)
    index.add([{"id": "s", "text": text}], rebuild=True)
    if is_in_map:
        index.fit()
    index.add([*sample_records, {"id": "s", "text": "Someone ate the apple."}], sync=True, rebuild=True, keep_map=True)
    report = index.remove("s")
    assert (b"zqname" in read_disk_bytes(index).lower()) == ("zqname" in report.notes[0]) == is_in_map


def test_purge_refits_with_automatic_sizes_when_the_requested_sizes_fail(index, sample_records):
    index.fit(clusters=300, min_count=30, phrases=["the apple"])
    report = index.remove([record["id"] for record in sample_records[20:]], purge=True)
    assert "chosen again" in report.notes[0]
    assert index.status().clusters == 300 and "the apple" in index and index.verify().ok


def test_user_phrases_persist_when_purge_deletes_the_map(index, sample_records):
    index.fit(phrases=["the apple"])
    index.remove(collection="default", purge=True)
    assert index.status().map is None
    index.add(sample_records, rebuild=True)
    assert "the apple" in index


@pytest.mark.parametrize("merged", [False, True])
def test_a_residual_word_in_an_adopted_map_is_reported(index, new_index, merged):
    record = {"id": "s", "title": "S", "text": "\n\n".join(f"Zqname ate apple {number}." for number in range(9))}
    index.add([record])
    index.fit()
    if merged:
        new_index.merge(index.path)
        new_index.add([record | {"text": "Someone ate it."}], replace=True)
    else:
        new_index.fit(source=index.path)
        new_index.add([record], replace=True)
    assert "zqname" in new_index.remove("s").notes[0]
