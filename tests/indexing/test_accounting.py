"""Every record is accounted for, and text is deleted only on request."""

import gc
import itertools
import json
import sqlite3
import weakref
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdrindex import Index
from sdrindex.errors import InputError

TEXTS = ["Otters swim.", "Kilns are hot.\n\nClay dries.", "Set formula_1 in a <table>."]
RECORDS = st.dictionaries(
    st.sampled_from("abcdef"),
    st.sampled_from([*TEXTS, *TEXTS, "no_text_field", "empty", "redirect", "bad"]),
    max_size=6,
)


def format_record(key, kind):
    fields = {
        "no_text_field": {"summary": "Elsewhere."},
        "empty": {"text": " "},
        "redirect": {"title": key, "url": "https://example.org/wiki?curid=1", "text": ""},
    }.get(kind, {"text": kind})
    line = json.dumps({"id": key, **fields})
    return line[:-3] if kind == "bad" else line


def read_texts_by_key(index):
    query = """SELECT key, group_concat(text, char(10, 10)) FROM
        (SELECT * FROM documents d JOIN articles a ON a.id = article_id ORDER BY position) GROUP BY key"""
    return dict(index.sql(query))


def test_each_record_is_counted_once_and_text_is_deleted_only_on_request(tmp_path):
    counter = itertools.count()

    @settings(max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(RECORDS, st.booleans(), st.booleans()), min_size=2, max_size=4))
    def check_runs(runs):
        expected, path = {}, tmp_path / "dump.jsonl"
        with Index(tmp_path / f"{next(counter)}.db") as index:
            for records, has_repeats, sync in runs:
                records = {"always": TEXTS[0], **records}
                texts = {key: kind for key, kind in records.items() if kind in TEXTS}
                repeats = list(texts.items()) * has_repeats
                path.write_text("".join(format_record(*item) + "\n" for item in [*records.items(), *repeats]))
                report = index.ingest(path, replace=True, sync=sync, force=True, skip_bad=True)

                removed_keys = [key for key in expected if records.get(key, "redirect") in ("redirect", "empty")]
                removed_keys = removed_keys if sync and "bad" not in records.values() else []
                assert report.read == len(records) + len(repeats)
                assert report.left_out == Counter(kind for kind in records.values() if kind not in TEXTS)
                assert report.added == len(texts.keys() - expected.keys())
                assert report.replaced == sum(expected.get(key, text) != text for key, text in texts.items())
                assert report.read == report.added + report.replaced + report.unchanged + sum(report.left_out.values())
                assert report.removed == len(removed_keys)
                expected = {key: text for key, text in (expected | texts).items() if key not in removed_keys}
                assert read_texts_by_key(index) == expected

    check_runs()


@pytest.mark.parametrize(
    "file_text", ["", "\n\n", "<html><body><p>Not found</p></body></html>", '{"id": 5, "text": ""}\n']
)
@pytest.mark.parametrize("moved", [False, True])
def test_sync_rejects_a_file_that_has_lost_all_its_records(new_index, write_dump, file_text, moved):
    paths = [write_dump([{"id": f"{part}{n}", "text": "Rain."} for n in range(3)], f"in/{part}.json") for part in "abc"]
    directory = paths[0].parent
    new_index.ingest(directory)
    paths[1].write_text(file_text)
    directory = directory.rename(directory.with_name("elsewhere")) if moved else directory
    with pytest.raises(InputError, match=r"b\.json"):
        new_index.ingest(directory, sync=True)
    assert new_index.status().articles == 9
    (directory / "b.json").unlink()
    assert new_index.ingest(directory, sync=True).removed == 3


@pytest.fixture
def text_directory(new_index, tmp_path):
    for name, text in {
        "a.txt": "Alpha.",
        "b.md": "Beta.",
        "old/a.txt": "Older.",
        "old/duplicate.txt": "Alpha.",
    }.items():
        (tmp_path / "original" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "original" / name).write_text(text)
    new_index.ingest(tmp_path / "original")
    return tmp_path / "original"


@pytest.mark.parametrize("sync", [False, True])
def test_files_in_a_renamed_directory_keep_their_article_ids(new_index, text_directory, sync):
    before = new_index.sql("SELECT id, replace(key, 'original/', 'renamed/') FROM articles")
    renamed = text_directory.rename(text_directory.with_name("renamed"))
    report = new_index.ingest(renamed, sync=sync)
    assert (report.added, report.unchanged, report.removed) == (0, 4, 0)
    assert sorted(new_index.sql("SELECT id, key FROM articles")) == sorted(before)
    assert len(new_index.remove(sources=renamed).articles) == 4


@pytest.mark.parametrize("sync", [False, True])
def test_an_edited_file_is_matched_when_read_before_the_move_is_detected(new_index, text_directory, monkeypatch, sync):
    monkeypatch.setattr("sdrindex.indexing.plan.MAX_BATCH_CHARACTERS", 1)
    renamed = text_directory.rename(text_directory.with_name("renamed"))
    (renamed / "a.txt").write_text("Edited.")
    report = new_index.ingest(renamed, replace=True, sync=sync)
    assert (report.added, report.replaced, report.unchanged, report.removed) == (0, 1, 3, 0)
    assert sorted(read_texts_by_key(new_index).values()) == ["Alpha.", "Beta.", "Edited.", "Older."]


@pytest.mark.parametrize(("options", "text"), [({}, None), ({}, ""), ({"replace": True}, ""), ({"sync": True}, None)])
def test_a_title_only_record_keeps_the_stored_text(new_index, options, text):
    kiln = {"id": 2, "title": "Kiln", "url": "https://example.org/kiln"}
    new_index.add([{"id": 1, "title": "Otter", "text": "Otters swim."}, kiln | {"text": ""}])
    report = new_index.add([{"id": 1, "title": "Otter", "text": text}, kiln | {"text": "Hot."}], **options)
    assert (report.read, report.replaced, report.left_out) == (2, 1, {"empty": 1})
    assert read_texts_by_key(new_index) == {"1": "Otters swim.", "2": "Hot."}


def test_sync_keeps_the_articles_of_a_file_with_an_unidentifiable_record(new_index, write_dump):
    new_index.ingest(write_dump([{"text": text} for text in TEXTS]))
    path = write_dump([{"text": TEXTS[0]}, {"text": TEXTS[1]}, {"prose": TEXTS[2]}])
    report = new_index.ingest(path, sync=True)
    assert report.removed == 0 and "force=True" in report.notes[0]
    assert new_index.ingest(path, sync=True, force=True).removed == 1


def test_a_moved_file_that_was_also_edited_or_renamed_is_not_duplicated(new_index, text_directory):
    renamed = text_directory.rename(text_directory.with_name("renamed"))
    (renamed / "old/a.txt").write_text("Edited.")
    (renamed / "b.md").rename(renamed / "c.md")
    with pytest.raises(InputError, match="replace=True"):
        new_index.ingest(renamed)
    report = new_index.ingest(renamed, replace=True)
    assert (report.added, report.replaced, report.unchanged) == (0, 1, 3)
    assert new_index.verify().ok


def test_a_copy_of_an_existing_file_is_added_with_a_note(new_index, text_directory):
    report = new_index.ingest(text_directory.copy(text_directory.with_name("copy")))
    assert report.added == 4 and "same name and text: 4" in report.notes[0]


@pytest.mark.parametrize(
    ("sync", "keeps_old_file", "source_changes"), [(True, True, True), (False, False, True), (False, True, False)]
)
def test_the_source_is_updated_for_a_moved_dump_but_not_for_a_copy(
    new_index, write_dump, sync, keeps_old_file, source_changes
):
    records = [{"id": n, "text": f"Rain {n}."} for n in range(3)]
    old, moved = write_dump(records, "old.json"), write_dump(records, "new.json")
    new_index.ingest(old)
    if not keeps_old_file:
        old.unlink()
    assert new_index.ingest(moved, sync=sync).unchanged == 3
    assert len(new_index.remove(sources=moved if source_changes else old).articles) == 3


@pytest.mark.parametrize("sync", [False, True])
def test_an_iterator_is_read_on_its_callers_thread(new_index, sync):
    with closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.execute("SELECT 'Rain ' || value FROM json_each('[1, 2, 3]')")
        assert new_index.add((text for (text,) in cursor), sync=sync).added == 3


def test_reference_cycles_in_a_generator_are_collected_during_ingest(new_index):
    class Node:
        pass

    live_nodes, max_live_count = weakref.WeakSet(), 0

    def generate_texts():
        nonlocal max_live_count
        for number in range(30_000):
            node = Node()
            node.self_reference = node
            live_nodes.add(node)
            max_live_count = max(max_live_count, len(live_nodes))
            yield f"Rain {number % 50}."

    new_index.add(generate_texts())
    assert gc.isenabled() and max_live_count < 15_000


def test_title_stems_track_inserts_updates_and_deletes_without_adding_documents(new_index):
    title_query = "SELECT stem, count FROM _title_stems ORDER BY 1"
    new_index.add([{"id": 1, "title": "The Otters of otter lake", "text": "They swim."}])
    assert new_index.sql(title_query) == [("lake", 1), ("otter", 2)]
    assert new_index.sql("SELECT text FROM documents") == [("They swim.",)]
    new_index.add([{"id": 1, "title": "Quokka", "text": "They swim."}])
    assert new_index.sql(title_query) == [("quokka", 1)] and new_index.verify().ok
    with closing(sqlite3.connect(new_index.path)) as connection, connection:
        connection.execute("UPDATE _title_stems SET stem = 'wombat'")
    assert new_index.verify().problems[0].startswith("titles:")
    assert new_index.verify(repair=True).ok
    new_index.remove(1)
    assert new_index.sql(title_query) == []
