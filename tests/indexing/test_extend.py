"""Maps that follow the corpus: extension on drift, and pruning of removed words."""

import json
import lzma
import random
import re
from pathlib import Path
from statistics import fmean

import pytest

from sdrindex import Index
from sdrindex.errors import NotReadyError, SettingsError

ASSIGNMENTS = "SELECT doc_id, cluster_id FROM assignments"
BITS = "SELECT word, bits FROM words JOIN fingerprints ON word_id = id"
HISTORY = "SELECT id, parent_id, cluster_count FROM map_history ORDER BY rowid"
SUBJECTS = [[f"{stem}{suffix}" for suffix in ("ab", "eku", "irm", "olt", "uzz", "ynd")] for stem in "bcdfghjkl"]
SECRET = {"id": "s", "text": "\n\n".join(f"Zqfirst Zqsecond {verb} the zqword." for verb in ("ate", "saw", "hid") * 4)}


def make_new_subject(article_count=54):
    """Return articles in invented words, each of which uses the words of one of SUBJECTS."""
    rng = random.Random(0)
    return [
        {"id": f"new-{number}", "text": " ".join(rng.choices(SUBJECTS[number % len(SUBJECTS)], k=30)) + "."}
        for number in range(article_count * 2)
    ]


def read_disk_bytes(index):
    index.close()
    return b"".join(path.read_bytes() for path in index.path.parent.glob(f"*{index.path.name}*")).lower()


def get_bit_sets(index, words):
    return [set(index.fingerprint(word).bits.tolist()) for word in words]


def test_a_new_subject_extends_the_map_and_old_clusters_keep_their_meaning(index, sample, read_content, new_index):
    old, words = sample.status(), sample.words()[:200]
    report = index.add(make_new_subject(), rebuild=True).rebuild
    assert report.extended and not report.fitted and "rare or absent" in report.reason
    assert index.status().clusters == old.clusters + report.new_clusters > old.clusters
    assert index.sql(HISTORY) == [(old.map, None, old.clusters), (report.map, old.map, index.status().clusters)]

    assert set(dict(index.most_similar("bab", 4))) < set(SUBJECTS[0])
    before, after = dict(sample.sql(ASSIGNMENTS)), dict(index.sql(ASSIGNMENTS))
    assert fmean(after[doc_id] == cluster for doc_id, cluster in before.items()) > 0.95
    assert all(after[doc_id] >= old.clusters for doc_id in after.keys() - before.keys())
    pairs = zip(get_bit_sets(sample, words), get_bit_sets(index, words), strict=True)
    assert fmean(len(first & current) / len(first) for first, current in pairs) > 0.7

    assert index.verify().ok and not index.status().work_due
    assert not index.rebuild_fingerprints().extended
    new_index.merge(index.path)
    new_index.fit(source=index.path)
    assert read_content(new_index) == read_content(index) and new_index.sql(HISTORY) == index.sql(HISTORY)


def test_an_extension_keeps_the_phrases_that_still_occur(index):
    index.add([SECRET])
    index.fit(phrases=["the apple", "zqfirst zqsecond"])
    index.remove("s")
    index.fit(extend=True, phrases=[])
    assert "the apple" in index and b"zqfirst" not in read_disk_bytes(index) and index.verify().ok


def test_changes_compares_bits_across_an_extension(index, sample):
    index.add(make_new_subject(), rebuild=True)
    changes = index.changes(5)
    assert changes.added >= 54 and not changes.notes
    for change in changes.words:
        [old] = get_bit_sets(sample, [change.word]) if change.change != "added" else [set()]
        [new] = get_bit_sets(index, [change.word]) if change.change != "dropped" else [set()]
        assert [{cluster.id for cluster in side} for side in (change.gained, change.lost)] == [new - old, old - new]


@pytest.mark.parametrize("method", ["profile", "counts"])
def test_growth_by_more_than_half_extends_once(new_index, sample_records, method):
    records = random.Random(0).sample(sample_records, len(sample_records))
    new_index.add(records[:60])
    new_index.fit(method=method)
    reports = [new_index.add(records[start : start + 10], rebuild=True).rebuild for start in range(60, 110, 10)]
    assert sum(report.extended for report in reports) == 1 and not reports[0].extended
    assert new_index.status().method == method and new_index.verify().ok


@pytest.mark.parametrize("cause", ["keep_map", "adopted", "clusters"])
def test_a_map_that_may_not_be_extended_stays_and_commands_say_that_it_no_longer_fits(index, sample, cli, cause):
    if cause != "keep_map":
        index.fit(source=sample.path) if cause == "adopted" else index.fit(clusters=100)
        with pytest.raises(SettingsError, match=f"cannot be extended.*{cause}"):
            index.fit(extend=True)
    map_id = index.status().map
    assert index.map_notes() == []
    ingest_notes = index.add(make_new_subject()).notes
    assert cause == "keep_map" or "no longer fits" in ingest_notes[-1]
    report = index.rebuild_fingerprints(keep_map=cause == "keep_map")
    assert report.map == map_id and not report.extended and "no longer fits" in report.notes[0]
    assert "no longer fits" in cli("similar", "bab", "--db", index.path).stderr
    assert "no longer fits" in cli("status", "--check", "--db", index.path, code=1).stderr
    index.fit(extend=True) if cause == "keep_map" else index.fit(preset="default")
    assert index.map_notes() == index.status().notes == []


def test_status_leads_with_the_state_of_the_map_and_check_fails_while_work_is_due(index, cli):
    lines = cli("status", "--check", "--db", index.path).stdout.splitlines()
    assert lines[2].split() == ["map_state", "fits"] and not any("settings." in line for line in lines)
    assert "settings.seed" in cli("status", "--settings", "--db", index.path).stdout
    index.add(["One more apple."])
    status = json.loads(cli("status", "--check", "--json", "--db", index.path, code=1).stdout)
    assert status["work_due"] and status["settings"]["seed"] == 0


def test_extend_refuses_settings_that_start_a_new_map(index, new_index):
    for options in ({"clusters": 50}, {"method": "counts"}, {"preset": "thesis"}, {"source": index.path}):
        with pytest.raises(SettingsError, match="leave"):
            index.fit(extend=True, **options)
    new_index.add(["An apple."])
    with pytest.raises(NotReadyError, match="no map to extend"):
        new_index.fit(extend=True)


def test_an_extension_can_change_the_word_rules_and_a_plain_fit_starts_a_new_line(index):
    assert index.fit(extend=True, tokens="stems").extended
    assert index.verify().ok and index.changes().moved and len(index.sql(HISTORY)) == 2
    assert index.sql(HISTORY) != [(index.fit().map, None, index.status().clusters)] == index.sql(HISTORY)


@pytest.mark.parametrize("options", [{}, {"clusters": 100}, {"method": "counts"}])
def test_a_rebuild_erases_removed_words_from_the_map_and_changes_no_bit_for_it(index, tmp_path, options):
    index.add([SECRET])
    map_id = index.fit(**options).map
    assert "zqfirst" in index.remove("s").notes[0]
    assert index.rebuild_fingerprints(keep_map=True).map == map_id and b"zqword" in read_disk_bytes(index)
    bits, assignments = index.sql(BITS), index.sql(ASSIGNMENTS)

    report = index.rebuild_fingerprints()
    assert not report.extended and index.sql(HISTORY)[-1][:2] == (report.map, map_id)
    assert not re.search(rb"zq(first|second|word)", read_disk_bytes(index))
    assert (index.sql(BITS), index.sql(ASSIGNMENTS)) == (bits, assignments) and index.verify().ok
    index.export(tmp_path / "slim.db")
    assert b"zqfirst" not in (tmp_path / "slim.db").read_bytes()
    assert index.rebuild_fingerprints().map == report.map


def test_a_word_that_a_revision_drops_leaves_the_file_at_the_next_rebuild(index):
    index.add([SECRET])
    index.fit()
    index.add([{"id": "s", "text": "Someone ate it."}], replace=True, rebuild=True)
    assert b"zqfirst" not in read_disk_bytes(index)


def test_purge_keeps_the_ids_of_clusters(index, sample):
    index.add([SECRET], rebuild=True)
    index.remove("s", purge=True)
    before, after = dict(sample.sql(ASSIGNMENTS)), dict(index.sql(ASSIGNMENTS))
    assert fmean(after[doc_id] == cluster for doc_id, cluster in before.items()) > 0.95
    assert b"zqword" not in read_disk_bytes(index) and index.verify().ok


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("method", ["profile", "counts"])
def test_a_map_of_a_released_format_can_be_extended(tmp_path, version, method):
    path = tmp_path / "released.db"
    path.write_bytes(lzma.decompress((Path(__file__).with_name(f"format{version}") / f"{method}.db.xz").read_bytes()))
    with Index(path) as index:
        old, before = index.status(), dict(index.sql(f"{ASSIGNMENTS} ORDER BY doc_id LIMIT 80"))
        report = index.add(make_new_subject(), rebuild=True).rebuild
        after = dict(index.sql(ASSIGNMENTS))
        assert report.extended and index.sql(HISTORY)[0] == (old.map, None, old.clusters)
        assert fmean(after[doc_id] == cluster for doc_id, cluster in before.items()) > 0.9
        assert index.verify().ok and index.topics() and index.search("apple")


def test_small_updates_postpone_measuring_the_drift_but_never_lose_it(index, update_records, monkeypatch):
    monkeypatch.setattr("sdrindex.store.drift._MIN_CHANGED_SHARE", 0.5)
    index.add(update_records[:1], rebuild=True)
    assert not index.add(make_new_subject(), rebuild=True).rebuild.extended
    assert index.status().work_due
    assert index.rebuild_fingerprints().extended


def test_a_map_that_was_fitted_on_a_sample_is_not_extended_for_one_article(index, update_records, monkeypatch):
    monkeypatch.setattr("sdrindex.store.token_batches.MAX_SAMPLE_TOKENS", 10_000)
    monkeypatch.setattr("sdrindex.store.drift._SURGING_MIN_DOCUMENTS", 3)
    monkeypatch.setattr("sdrindex.store.drift._SURGING_THRESHOLD", (50, 750))
    index.fit()
    assert not index.add(update_records[:1], rebuild=True).rebuild.extended
    assert index.add(make_new_subject(), rebuild=True).rebuild.extended
