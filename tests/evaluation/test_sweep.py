import json
from collections import Counter

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import SdrindexError, SettingsError, StorageError
from sdrindex.evaluation import reading, scoring, sweep
from sdrindex.evaluation.sweep import RECORD_FIELDS, parse_sweep_ranges
from sdrindex.store import token_batches
from sdrindex.store.token_batches import load_token_batch

THESIS = {"preset": "thesis", "clusters": 60, "dimensions": 20, "sparsity": 0.1}


@pytest.fixture
def test_sets(sample, tmp_path):
    """A directory of randomly rated pairs, enough to distinguish two spaces. One word has only known n-grams."""
    words = [word for word in sample.words() if word.isalpha() and len(word) > 5][:150]
    rng = np.random.default_rng(0)
    pairs = [*rng.choice(words, (200, 2)).tolist(), ["computerish", words[0]]]
    directory = tmp_path / "sets"
    directory.mkdir()
    (directory / "pairs.tsv").write_text(
        "word1\tword2\tscore\n" + "".join(f"{a}\t{b}\t{rng.random()}\n" for a, b in pairs)
    )
    return directory


@pytest.fixture
def call_counts(monkeypatch):
    """The number of calls of each expensive stage of a sweep, by function name."""
    calls = Counter()

    def count_calls(name):
        original = getattr(sweep, name)
        monkeypatch.setattr(sweep, name, lambda *arguments: calls.update([name]) or original(*arguments))

    count_calls("load_token_batch")
    count_calls("fit_embedding")
    count_calls("fit_from_embedding")
    return calls


def assert_sweep_equals_fit(index, test_sets, vary, **fixed):
    records = index.sweep(test_sets, vary, **fixed)
    for name, values in vary.items():
        for value in values:
            index.fit(**fixed | {name: value})
            expected = [
                {name: value} | {field: getattr(score, field) for field in RECORD_FIELDS}
                for score in index.evaluate(test_sets)
                if not score.section
            ]
            assert [record for record in records if record[name] == value] == expected


@pytest.mark.parametrize("fixed", [{"preset": "default"}, THESIS], ids=["profile", "thesis"])
@pytest.mark.parametrize(
    "vary",
    [
        {"sparsity": [0.05, 0.2]},
        {"min_length": [100, 300]},
        {"min_count": [2, 6]},
        {"tokens": ["stems", "words"]},
        {"clusterer": ["minibatch", "som"]},
    ],
    ids=str,
)
def test_a_point_scores_just_as_fit_and_evaluate_would(index, test_sets, vary, fixed):
    assert_sweep_equals_fit(index, test_sets, vary, **fixed)


def test_analogies_and_words_without_known_ngrams_use_the_whole_vocabulary(index, test_sets):
    with (test_sets / "pairs.tsv").open("a") as file:
        file.writelines(f"qzx\t{word}\t0.{position}\n" for position, word in enumerate(index.words()[:9]))
    assert_sweep_equals_fit(index, test_sets, {"clusters": [50]})
    (test_sets / "questions.tsv").write_text(
        "a\tb\tc\tanswer\ncar\tcars\tcomputer\tcomputers\ncars\tcar\trivers\triver\n"
    )
    assert_sweep_equals_fit(index, test_sets, {"clusters": [70]})


def test_a_corpus_larger_than_the_sample_scores_as_fit_would(index, test_sets, monkeypatch):
    for module in (sweep, token_batches):
        monkeypatch.setattr(module, "MAX_SAMPLE_TOKENS", 15_000)
    monkeypatch.setattr(sweep, "BATCH_TOKENS", 9_000)
    assert_sweep_equals_fit(index, test_sets, {"method": ["counts", "profile"]}, max_words=900)


def test_a_share_of_the_corpus_scores_as_an_index_of_those_paragraphs(index, test_sets, tmp_path, monkeypatch):
    loaded_ids = []

    def record_and_load(connection, tokeniser, documents):
        loaded_ids.append(set(documents.doc_ids))
        return load_token_batch(connection, tokeniser, documents)

    monkeypatch.setattr(sweep, "load_token_batch", record_and_load)
    records = index.sweep(test_sets, {"corpus": [0.5, 0.8]})
    paragraphs = dict(index.sql("SELECT id, text FROM documents"))
    assert loaded_ids[0] < loaded_ids[1] and len(loaded_ids[0]) == pytest.approx(len(paragraphs) / 2, rel=0.15)
    with Index(tmp_path / "half.db") as half:
        half.add([paragraphs[doc_id] for doc_id in loaded_ids[0]], rebuild=True)
        assert [record["score"] for record in records[:4]] == [row.score for row in half.evaluate(test_sets)]


def test_stages_that_a_setting_does_not_affect_run_once(index, test_sets, call_counts):
    index.sweep(test_sets, {"sparsity": [0.05, 0.1], "clusters": [30, 40], "dimensions": [8, 12]})
    assert call_counts == {"load_token_batch": 1, "fit_embedding": 2, "fit_from_embedding": 4}


def test_an_interrupted_sweep_resumes_even_after_a_truncated_line(index, test_sets, call_counts, monkeypatch):
    vary, fit_clusters = {"clusters": [30, 40, 50]}, sweep.fit_from_embedding

    def interrupt_third_call(*arguments):
        if call_counts["fit_from_embedding"] == 2:
            raise KeyboardInterrupt
        return fit_clusters(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweep, "fit_from_embedding", interrupt_third_call)
        index.sweep(test_sets, vary)
    with open(f"{index.path}.sweep.jsonl", "a") as file:
        file.write('\n{"key": "ab')
    resumed = index.sweep(test_sets, vary)
    assert index.sweep(test_sets, vary) == resumed and call_counts["fit_from_embedding"] == 3
    assert index.sweep(test_sets, vary, fresh=True) == resumed and call_counts["fit_from_embedding"] == 6


def test_finished_points_are_not_reused_for_other_text_settings_or_sets(index, test_sets, call_counts):
    def run_sweep(**fixed):
        index.sweep(test_sets, {"clusters": [30]}, **fixed)

    run_sweep()
    run_sweep(seed=1)
    run_sweep(half=0)
    index.add(["One more paragraph about the jaguar."])
    run_sweep()
    with (test_sets / "pairs.tsv").open("a") as file:
        file.write("car\tengine\t1\n")
    run_sweep()
    assert call_counts["fit_from_embedding"] == 5


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"clusters": [30, 9_000]}, "at clusters=9000: .* use 4 to"),
        ({"sparsity": [0.1, 0]}, "0.0001 to 0.5"),
        ({"clusterer": ["kmeans", "ward"]}, "kmeans, minibatch, som"),
        ({"min_length": [0, 90_000]}, "only 0 paragraphs"),
        ({"corpus": [1, 40]}, "up to 1"),
        ({"corpus": [1, 0.01]}, "at least 50 paragraphs"),
        ({"colour": [1]}, "use one of corpus"),
        ({"clusters": []}, "no values"),
        ({}, "nothing to vary"),
        ({"seed": range(200), "clusters": range(4, 200)}, "at most 10,000"),
    ],
)
def test_an_invalid_point_is_rejected_before_any_stage_runs(index, test_sets, call_counts, vary, message):
    with pytest.raises(SdrindexError, match=message):
        index.sweep(test_sets, vary)
    assert not call_counts


@pytest.mark.parametrize("name", ["sets/pairs.tsv", "copy.db", "missing/progress.jsonl"])
def test_an_invalid_resume_file_is_rejected_and_unchanged(index, test_sets, tmp_path, name):
    before = (test_sets / "pairs.tsv").read_bytes(), index.path.read_bytes()
    with pytest.raises(StorageError, match="resume_file"):
        index.sweep(test_sets, {"clusters": [30]}, resume_file=tmp_path / name)
    assert ((test_sets / "pairs.tsv").read_bytes(), index.path.read_bytes()) == before


def test_ranges_include_their_end_without_rounding_errors():
    arguments = ["sparsity=0.01:0.04:0.01", "min-length = 0, 100:300:100", "numbers=yes,No", "min_length=7"]
    assert parse_sweep_ranges(arguments) == {
        "sparsity": [0.01, 0.02, 0.03, 0.04],
        "min_length": [0, 100, 200, 300, 7],
        "numbers": [True, False],
    }


@pytest.mark.parametrize(
    "argument",
    ["clusters", "clusters=a", "clusters=1.5", "clusters=9:4:1", "seed=1:2:0", "seed=1:inf:1", "seed=0:1e12:1"],
)
def test_a_malformed_range_is_refused(argument):
    with pytest.raises(SettingsError):
        parse_sweep_ranges([argument])


def test_the_command_prints_records_or_a_table_and_leaves_the_index_unchanged(cli, db, test_sets):
    before = db.read_bytes()
    command = ("sweep", test_sets, "--db", db, "--vary", "clusters=30,40", "--vary", "corpus=0.5", "--separately")
    records = json.loads(cli(*command, "--json").stdout)
    assert list(records[0]) == ["clusters", "corpus", *RECORD_FIELDS]
    assert {(record["clusters"], record["corpus"]) for record in records} == {(30, None), (40, None), (None, 0.5)}
    lines = cli(*command).stdout.splitlines()
    assert lines[0].split() == ["clusters", "corpus", "vectors", "pairs", "mean"]
    assert lines[2].split()[:3] == ["30", "bits", f"{records[0]['score']:.4f}"]
    assert db.read_bytes() == before


def test_reading_only_the_words_of_a_test_set_changes_no_score(sample, test_sets):
    labelled = reading.read_test_sets(str(test_sets), "utf-8")
    assert sample.evaluate(test_sets, tasks=["similarity"]) == scoring.evaluate(
        sample.spaces(), labelled, ["similarity"]
    )
