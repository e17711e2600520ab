import pytest

from sdrindex.errors import InputError


def test_a_sync_adds_replaces_and_removes(
    index, write_dump, sample_records, update_records, read_content, build_expected
):
    edited = sample_records[5] | {"title": "Renamed", "text": "Cider is pressed from apples."}
    redirect = sample_records[6] | {"text": "", "url": "https://example.org/wiki?curid=7"}
    records = [edited, redirect, *sample_records[7:], *update_records[:3]]
    report = index.ingest(write_dump(records), sync=True, rebuild=True)
    assert (report.added, report.replaced, report.removed) == (3, 1, 6)
    assert report.unchanged == len(sample_records) - 7
    assert read_content(index) == build_expected(records, index.path)
    assert index.status().articles == len(records) - 1
    second_report = index.ingest(write_dump(records), sync=True)
    assert (second_report.added, second_report.replaced, second_report.removed, index.status().stale) == (0, 0, 0, 0)


def test_sync_does_not_modify_other_collections(index, sample_records, update_records):
    index.add(update_records, collection="update", sync=True)
    index.add(update_records[1:], collection="update", sync=True)
    assert index.status().collections == {"default": len(sample_records), "update": len(update_records) - 1}


def test_the_text_of_a_removed_article_is_overwritten(index, sample_records):
    index.add([{"id": "s", "text": "The apple keeps a zqrare secret."}])
    index.add(sample_records, sync=True)
    index.close()
    assert b"zqrare" not in index.path.read_bytes()


def test_a_dump_with_an_error_changes_nothing_and_with_skip_bad_removes_nothing(
    index, write_dump, sample_records, read_content
):
    path = write_dump([{"id": "new", "text": "New."}, *sample_records[3:]])
    path.write_bytes(path.read_bytes()[:-50])
    before = read_content(index)
    with pytest.raises(InputError, match="line"):
        index.ingest(path, sync=True)
    assert read_content(index) == before
    report = index.ingest(path, sync=True, skip_bad=True)
    assert (report.added, report.removed) == (1, 0)
    assert "nothing was removed" in report.notes[0]


@pytest.mark.parametrize("mistake", ["part of the dump", "another corpus"])
def test_removing_or_rewriting_most_of_a_collection_requires_force(index, sample_records, read_content, mistake):
    other = [{"id": record["id"], "text": f"Review {record['id']}."} for record in sample_records]
    records = sample_records[:60] if mistake == "part of the dump" else other
    before = read_content(index)
    with pytest.raises(InputError, match="force=True"):
        index.add(records, sync=True)
    assert read_content(index) == before
    index.add(records, sync=True, force=True)
    assert index.status().articles == len(records)
    assert index.verify().ok


def test_the_later_file_takes_precedence_even_if_it_equals_the_stored_text(
    index, write_dump, sample_records, read_content
):
    files = [
        write_dump([sample_records[0] | {"text": "An older apple."}], "1.json"),
        write_dump(sample_records, "2.json"),
    ]
    before = read_content(index)
    index.ingest(files, sync=True, rebuild=True)
    assert read_content(index) == before
