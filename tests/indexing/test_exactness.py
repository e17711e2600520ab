"""Given the map, an index is a function of the articles that it contains."""

import itertools
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sdrindex import Index
from sdrindex.arrays import DiskArray
from sdrindex.errors import InputError
from sdrindex.store import token_batches

ASSIGNMENTS = "SELECT doc_id, cluster_id FROM assignments"


@pytest.mark.parametrize("method", ["profile", "counts"])
def test_an_update_equals_a_fresh_build_and_moves_no_assignment(
    index, sample_records, update_records, read_content, build_expected, method
):
    index.fit(method=method)
    assigned = set(index.sql(ASSIGNMENTS))
    report = index.add(update_records, rebuild=True).rebuild
    assert 0 < report.recomputed < report.fingerprints
    assert assigned < set(index.sql(ASSIGNMENTS))
    assert read_content(index) == build_expected(sample_records + update_records, index.path)
    assert index.rebuild_fingerprints(all=True).changed == 0


def test_updates_from_stored_context_sums_equal_a_fresh_build(
    index, sample_records, update_records, read_content, build_expected, monkeypatch
):
    monkeypatch.setattr("sdrindex.store.context_sums.MIN_COUNT", 8)
    monkeypatch.setattr("sdrindex.model.pmi._MIN_ROUNDED_OCCURRENCES", 4)
    monkeypatch.setattr("sdrindex.store.cooccurrence_counts._MAX_BLOBS_PER_WORD", 3)
    index.fit()
    for start in range(5):
        index.add(update_records[start::5], rebuild=True, keep_map=True)
    index.remove(ids=[record["id"] for record in sample_records[:9]])
    index.rebuild_fingerprints(keep_map=True)
    assert read_content(index) == build_expected(sample_records[9:] + update_records, index.path)
    assert index.verify().ok

    with closing(sqlite3.connect(index.path)) as connection, connection:
        assert connection.execute("SELECT max(blob_count) FROM _context_sums").fetchone()[0] > 1
        connection.execute("UPDATE _context_sums SET record = zeroblob(length(record))")
    assert "context sums" in index.verify().problems[0]
    assert index.rebuild_fingerprints(all=True, keep_map=True).changed == 0
    assert index.verify().ok


@pytest.mark.parametrize("threads", ["1", "2"])
def test_order_batch_size_and_threads_change_nothing(
    new_index, sample, sample_records, read_content, small_batches, monkeypatch, threads
):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    new_index.fit(source=sample.path)
    new_index.add(sample_records[:60:-1], rebuild=True)
    new_index.add(sample_records[60::-1], rebuild=True)
    assert read_content(new_index) == read_content(sample)


def test_fit_is_deterministic_in_reverse_order_on_one_thread(
    cli, write_dump, tmp_path, sample, sample_records, read_content
):
    cli("ingest", write_dump(sample_records[::-1]), "--rebuild", env={"NUMBA_NUM_THREADS": "1"})
    with Index(tmp_path / "sdrindex.db") as index:
        assert index.status().map == sample.status().map
        assert read_content(index) == read_content(sample)


def test_a_map_is_the_same_when_its_sample_does_not_fit_in_memory(index, read_content, monkeypatch, request):
    monkeypatch.setattr("sdrindex.text.batch._MIN_PARTITION_TOKENS", 8_000)
    monkeypatch.setattr("sdrindex.model.cooccurrence._OCCURRENCES_PER_TASK", 500)
    monkeypatch.setattr("sdrindex.model.cooccurrence._DISK_BATCHES_PER_PASS", 3)
    expected = index.fit().map, read_content(index)
    request.getfixturevalue("small_batches")
    disk_arrays = []
    monkeypatch.setattr(
        token_batches, "DiskArray", lambda *arguments: disk_arrays.append(arguments) or DiskArray(*arguments)
    )
    assert (index.fit(memory="500MB").map, read_content(index)) == expected
    assert len(disk_arrays) == 1 and index.verify().ok


def test_any_history_equals_a_fresh_build(
    tmp_path, write_dump, sample_db, sample_records, update_records, read_content, build_expected
):
    # Few paragraphs, so that they repeat and words cross the minimum count in both directions.
    paragraph_pool = [
        text for record in sample_records[:3] + update_records[:2] for text in record["text"].split("\n\n")[1:3]
    ]
    paragraph_pool += ["Apples, apple and appled pears.", "New York is not old York.", "It is so.", "Quokka quokkas."]
    keys, paragraphs = st.sampled_from("abcde"), st.lists(st.sampled_from(paragraph_pool), min_size=1, max_size=4)
    batches = st.dictionaries(keys, paragraphs, min_size=1, max_size=3)
    short_texts = st.lists(st.sampled_from(["thanks", "ok"]), max_size=3)
    with Index(tmp_path / "start.db") as start:
        start.fit(source=sample_db)

    def make_records(articles):
        return [{"id": key, "title": "#general", "text": "\n\n".join(texts)} for key, texts in articles.items()]

    class IndexStateMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.index, self.articles = Index(shutil.copy(start.path, tmp_path / "history.db")), {}
            self.records_by_path, self.file_numbers = {}, itertools.count()  # the records without an id

        @initialize(articles=batches, texts=short_texts)
        def ingest_initial_articles(self, articles, texts):
            self.ingest(articles)
            self.ingest_new_day(texts)

        @rule(articles=batches)
        def ingest(self, articles):
            if any(self.articles.get(key, texts) != texts for key, texts in articles.items()):
                self.index.add(make_records(articles), replace=True)
            else:
                self.index.add(make_records(articles))
            self.articles |= articles

        @precondition(lambda self: self.articles)
        @rule(data=st.data())
        def ingest_unrelated_text_with_a_known_id_and_title(self, data):
            with pytest.raises(InputError, match="already has another text"):
                self.index.add(make_records({data.draw(st.sampled_from(sorted(self.articles))): ["Unrelated."]}))

        @precondition(lambda self: self.articles)
        @rule(data=st.data(), added=st.sampled_from(paragraph_pool))
        def revise(self, data, added):
            key = data.draw(st.sampled_from(sorted(self.articles)))
            self.ingest({key: data.draw(st.permutations([*self.articles[key][1:], added]))})

        @precondition(lambda self: self.articles)
        @rule(data=st.data())
        def remove(self, data):
            key = data.draw(st.sampled_from(sorted(self.articles)))
            self.index.remove(key)
            del self.articles[key]

        @rule(articles=batches)
        def sync(self, articles):
            self.index.add(make_records(articles), sync=True, force=True)
            self.articles = dict(articles)

        def ingest_file(self, records):
            path = write_dump(records, f"{next(self.file_numbers)}.jsonl")
            self.records_by_path[path] = records
            return self.index.ingest(path, collection="chat")

        @rule(texts=short_texts)
        def ingest_new_day(self, texts):
            day = next(self.file_numbers)
            texts = [*texts, *(f"On day {day} the orchard had {count} apples." for count in range(4))]
            assert self.ingest_file([{"title": "#general", "text": text, "likes": 0} for text in texts]).added == len(
                texts
            )

        @rule(data=st.data(), appended=short_texts, keeps_old_file=st.booleans())
        def ingest_reexport(self, data, appended, keeps_old_file):
            path = data.draw(st.sampled_from(sorted(self.records_by_path)))
            records = [record | {"likes": data.draw(st.integers(0, 2))} for record in self.records_by_path.pop(path)]
            records += [{"title": "#general", "text": text, "likes": 0} for text in appended]
            if not keeps_old_file:
                path.unlink()
            assert self.ingest_file(data.draw(st.permutations(records))).added == len(appended)

        @rule(data=st.data())
        def ingest_same_file_again(self, data):
            report = self.index.ingest(data.draw(st.sampled_from(sorted(self.records_by_path))), collection="chat")
            assert report.unchanged == report.read

        @rule()
        def rebuild(self):
            self.index.rebuild_fingerprints()

        @invariant()
        def check_verify_passes(self):
            assert self.index.verify().problems == []

        @invariant()
        def check_each_record_is_one_article(self):
            query = """SELECT text, meta ->> 'likes' FROM articles a JOIN documents ON article_id = a.id
                WHERE collection = 'chat'"""
            records = itertools.chain(*self.records_by_path.values())
            assert sorted(self.index.sql(query)) == sorted((record["text"], record["likes"]) for record in records)

        def teardown(self):
            with self.index:
                self.index.rebuild_fingerprints()
                query = "SELECT key, text FROM articles a JOIN documents ON article_id = a.id WHERE collection = 'chat'"
                chat_records = [{"id": key, "text": text} for key, text in self.index.sql(query)]
                content = read_content(self.index)
                expected = build_expected(make_records(self.articles) + chat_records, sample_db)
                for tables in (content, expected):
                    tables["documents"] = sorted(row[1:] for row in tables["documents"])  # without the collection
                assert content == expected

    test_settings = settings(
        max_examples=12,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(IndexStateMachine, settings=test_settings)


def test_a_word_that_becomes_frequent_is_counted_from_its_earlier_paragraphs(
    index, sample_records, read_content, build_expected
):
    records = [{"id": verb, "text": f"The zqquince {verb} near the pear."} for verb in ("grew", "fell")]
    index.add(records[:1], rebuild=True)
    assert "zqquince" not in index
    index.add(records[1:])
    assert index.verify().ok
    index.rebuild_fingerprints()
    assert "zqquince" in index
    assert read_content(index) == build_expected(sample_records + records, index.path)
