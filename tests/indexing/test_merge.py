"""Under one map, merged indexes equal a single build."""

import lzma
import random
from dataclasses import asdict
from pathlib import Path

import pytest

from sdrindex import Index
from sdrindex.errors import InputError, MapMismatchError, NotReadyError, SettingsError, StorageError

BITS_QUERY = "SELECT word, count, doc_count, bits FROM words JOIN fingerprints ON word_id = id ORDER BY word"


@pytest.fixture
def build_shard(tmp_path, sample_db):
    def build_index(name, records, source=sample_db, **options):
        with Index(tmp_path / f"{name}.db") as index:
            index.fit(source=source)
            index.add(records, **options)
        return index.path

    return build_index


@pytest.mark.parametrize(
    ("method", "seed", "max_tokens"), [("profile", 1, 4_500), ("counts", 2, 4_500), ("profile", 3, 10**6)]
)
def test_any_split_with_repeats_and_revisions_gives_the_bits_of_a_single_build(
    index,
    new_index,
    build_shard,
    tmp_path,
    sample_records,
    read_content,
    build_expected,
    small_batches,
    monkeypatch,
    method,
    seed,
    max_tokens,
):
    monkeypatch.setattr("sdrindex.indexing.session.MemoryBudget.max_tokens", max_tokens)  # per transaction
    monkeypatch.setattr("sdrindex.indexing.partitions._MIN_TASK_BYTES", 100_000)
    monkeypatch.setattr("sdrindex.indexing.merge._DOCUMENT_PAGE_SIZE", 30)
    index.fit(method=method)
    records = random.Random(seed).sample(sample_records, 45)
    revised = records[3] | {"text": records[3]["text"].rsplit("\n\n", 1)[0] + "\n\nA quokka ate the apple."}
    parts = [records[:20], [records[1], *records[20:23], revised], [*records[23:], records[21]], records[:2]]
    paths = [build_shard(number, part, index.path, rebuild=number == 0) for number, part in enumerate(parts)]

    report = new_index.merge(paths, rebuild=True)
    assert (report.read, report.added, report.replaced, report.unchanged) == (50, 45, 1, 4)
    assert read_content(new_index) == build_expected([*records[:3], revised, *records[4:]], index.path)
    assert new_index.verify().ok

    with Index(tmp_path / "slim.db") as slim:
        assert slim.merge(paths, slim=True).read == 50
        assert slim.is_slim and slim.sql(BITS_QUERY) == new_index.sql(BITS_QUERY)
        assert slim.most_similar("apple") == new_index.most_similar("apple")
    assert b"ate the apple" not in slim.path.read_bytes()


def test_merge_extends_an_existing_index_without_tokenising(
    index, build_shard, sample_records, update_records, read_content, build_expected, monkeypatch
):
    path = build_shard("update", update_records)
    expected = build_expected(sample_records + update_records, index.path)
    with monkeypatch.context() as patch:
        patch.delattr("sdrindex.text.encoder.TokenEncoder.add_paragraphs")
        patch.setattr("sdrindex.indexing.session.WriteSession.check_token_libraries", lambda _: {})  # on a sample
        index.merge(path, rebuild=True)
    assert read_content(index) == expected and index.verify().ok
    assert index.merge(path).unchanged == len(update_records) and index.status().stale == 0


def test_merging_more_than_max_open_shards_gives_the_same_index(
    new_index, build_shard, tmp_path, sample_db, sample_records, read_content, build_expected, monkeypatch
):
    monkeypatch.setattr("sdrindex.indexing.merge.MAX_OPEN_SHARDS", 2)
    paths = [build_shard(number, sample_records[number:25:5]) for number in range(5)]
    new_index.merge(paths, rebuild=True)
    assert read_content(new_index) == build_expected(sample_records[:25], sample_db) and new_index.verify().ok
    with Index(tmp_path / "slim.db") as slim:
        slim.merge(paths, slim=True)
        assert slim.sql(BITS_QUERY) == new_index.sql(BITS_QUERY)


def test_merge_preserves_collections_and_metadata(new_index, build_shard):
    paths = [build_shard(name, [{"id": 1, "text": f"Rain {name}.", "year": 1990}], collection=name) for name in "ab"]
    new_index.merge(paths)
    assert new_index.sql("SELECT collection, meta ->> 'year' FROM articles") == [("a", 1990), ("b", 1990)]


@pytest.mark.parametrize("slim", [False, True])
def test_unrelated_articles_with_one_id_require_replace(new_index, build_shard, slim):
    paths = [build_shard(text, [{"id": 1, "text": text}]) for text in ("Rain", "Snow")]
    with pytest.raises(InputError, match="replace=True"):
        new_index.merge(paths, slim=slim)
    assert new_index.merge(paths, slim=slim, replace=True).replaced == 1


def test_incompatible_indexes_are_rejected_and_nothing_changes(index, new_index, build_shard, tmp_path, update_records):
    valid_path = build_shard("good", update_records)
    with Index(build_shard("other", update_records)) as other, Index(tmp_path / "plain.db") as unfitted:
        other.fit()
        unfitted.add(["Rain."])
        with pytest.raises(NotReadyError, match="ingest their dumps"):
            unfitted.merge(valid_path)
    index.export(tmp_path / "slim.db")
    before = index.path.read_bytes()
    for invalid_path, error in [
        (other.path, MapMismatchError),
        (unfitted.path, MapMismatchError),
        (tmp_path / "slim.db", StorageError),
        (tmp_path / "missing.db", StorageError),
    ]:
        for target in (index, new_index):
            with pytest.raises(error, match=Path(invalid_path).name):
                target.merge([valid_path, invalid_path])
    with pytest.raises(SettingsError, match="merged into"):
        index.merge([valid_path, index.path])
    with pytest.raises(StorageError, match="exists"):
        index.merge(valid_path, slim=True)
    assert index.path.read_bytes() == before and not new_index.path.exists()


@pytest.mark.parametrize("slim", [False, True])
def test_collection_keeps_unrelated_articles_with_one_id(new_index, build_shard, slim):
    paths = [build_shard(text, [{"id": 0, "text": text}]) for text in ("Rain", "Snow")]
    with pytest.raises(SettingsError, match="one for each"):
        new_index.merge(paths, slim=slim, collection=["a", "b", "c"])
    with pytest.raises(InputError, match="one name for each index"):
        new_index.merge(paths, slim=slim, collection="a")
    assert new_index.merge(paths, slim=slim, collection=["a", "b"]).added == 2
    if not slim:
        new_index.merge(paths[0], collection="c")
        assert new_index.status().collections == {"a": 1, "b": 1, "c": 1} and new_index.verify().ok


def test_a_slim_merge_overwrites_a_slim_index_only_with_force(cli, new_index, build_shard, sample_db):
    new_index.merge(sample_db, slim=True)
    before, path = new_index.path.read_bytes(), build_shard("rain", ["Rain."])
    with pytest.raises(StorageError, match="force=True"):
        new_index.merge(path, slim=True)
    assert new_index.path.read_bytes() == before
    cli("merge", path, "--slim", "--force", "--collection", "rain", "--db", new_index.path)
    assert new_index.sql(BITS_QUERY) == []


def test_a_source_of_an_older_format_is_unchanged(new_index, tmp_path):
    content = lzma.decompress((Path(__file__).with_name("format1") / "profile.db.xz").read_bytes())
    (source := tmp_path / "old" / "source.db").parent.mkdir()
    source.write_bytes(content)
    new_index.fit(source=source)
    assert new_index.merge(source).added == 34 and new_index.verify().ok
    assert source.read_bytes() == content and list(source.parent.iterdir()) == [source]
    assert not list(tmp_path.glob("*scratch"))


def test_maps_of_one_line_are_recounted_under_the_newest(
    index, build_shard, tmp_path, sample_records, update_records, read_content, build_expected
):
    old_path = build_shard("old", update_records[::2])
    old_content = old_path.read_bytes()
    index.add(update_records[1::2])
    newest_id = index.fit(extend=True).map
    expected = build_expected(sample_records + update_records, index.path)
    with Index(tmp_path / "all.db") as merged, Index(tmp_path / "slim.db") as slim:
        merged.merge([old_path, index.path], rebuild=True, keep_map=True)
        slim.merge([index.path, old_path], slim=True)
        assert read_content(merged) == expected and merged.verify().ok
        assert slim.sql(BITS_QUERY) == merged.sql(BITS_QUERY)
    assert old_path.read_bytes() == old_content
    with Index(old_path) as old:
        old.merge(index.path, rebuild=True, keep_map=True)
        assert old.status().map == newest_id and read_content(old) == expected
        old.fit(extend=True)
    index.add(["Otters swim in the river beside the orchard, and sleep on its bank."])
    index.fit(extend=True)
    with pytest.raises(MapMismatchError, match="neither extends the other"):
        index.merge(old_path)


def test_drift_after_a_merge_is_that_of_ingesting_the_other_text(
    index, new_index, build_shard, tmp_path, update_records
):
    new_path = build_shard("news", update_records[::2])
    with Index(tmp_path / "again.db") as again:
        index.add(update_records[1::2], collection="a")  # copied before the paragraphs that the map was fitted on
        new_index.merge([new_path, index.path])
        again.merge([new_path, new_index.path])
        index.add(update_records[::2])
        expected = asdict(index.status().drift)
        assert 0 < expected["new_documents"] < index.status().documents
        assert asdict(new_index.status().drift) == asdict(again.status().drift) == pytest.approx(expected)
    index.fit(extend=True)
    new_index.fit(extend=True)
    assert new_index.status().clusters == index.status().clusters and new_index.status().drift.new_documents == 0


@pytest.mark.filterwarnings("ignore:day has")
def test_merge_carries_field_conventions_and_rejects_contradictions(new_index, build_shard):
    paths = [build_shard(name, [{"text": f"Rain {name}.", "day": "03/04/2024", "cost": "1.250"}]) for name in "abc"]
    for path, choice in zip(
        paths, [{"day_first": "day"}, {"decimal_comma": "cost"}, {"month_first": "day"}], strict=True
    ):
        with Index(path) as shard:
            shard.fields(**choice)
    new_index.merge(paths[:2])
    assert len(new_index.search("rain", where="day = '2024-04-03' AND cost = 1250")) == 2
    with pytest.raises(InputError, match=r"c\.db differ on day_first for the field 'day'"):
        new_index.merge(paths[2])
    assert new_index.status().articles == 2
