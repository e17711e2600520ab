import csv
import json
import random
from collections import Counter

import pandas as pd
import pytest
from typer.testing import CliRunner

from sdrindex import Index
from sdrindex.cli.app import app
from sdrindex.errors import NotReadyError, QueryError, StorageError
from sdrindex.model import topics as topic_model
from sdrindex.query import corpus_stats, grid

SUBJECTS = {
    "sea": "harbour sail anchor tide mast voyage captain deck wave storm port cargo",
    "farm": "barn wheat plough harvest tractor field barley cattle orchard fence hay soil",
    "court": "judge jury verdict appeal witness trial lawyer statute sentence bail plea clerk",
    "music": "violin choir melody rhythm concert piano chord opera tenor drum flute score",
}
NEW_SUBJECTS = {
    "clinic": "insulin tumour nurse vaccine artery fever surgeon dose biopsy kidney virus ward",
    "space": "orbit comet rocket nebula galaxy crater eclipse quasar meteor lunar probe cosmos",
}
COMMON_WORDS = ["people", "day", "year", "thing", "place", "time", "way", "work"]


def generate_posts(subjects, count, start=0, seed=0, **fields):
    rng = random.Random(seed)
    for number in range(start, start + count):
        subject = subjects[number % len(subjects)]
        text = " and ".join(rng.sample((SUBJECTS | NEW_SUBJECTS)[subject].split(), 5) + rng.sample(COMMON_WORDS, 2))
        yield {"id": f"p{number}", "text": text, "subject": subject, "year": 2000 + number % 12, **fields}


@pytest.fixture(scope="module")
def planted_index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("topics") / "posts.db") as index:
        index.add(generate_posts(list(SUBJECTS), 400), rebuild=True)
        yield index


@pytest.fixture
def empty_index(planted_index, tmp_path):
    """An index with the same map, and no text."""
    with Index(tmp_path / "fresh.db") as index:
        index.fit(source=planted_index.path)
        yield index


def get_main_topics(index, n=4):
    return {row.key: row.topic for row in index.topics(n, articles=True)}


@pytest.fixture
def fed_index(tmp_path):
    """An index that was fitted on the planted subjects, and then fed more of them and 100 posts on a new one."""
    with Index(tmp_path / "fed.db") as index:
        index.add(generate_posts(list(SUBJECTS), 400), rebuild=True)
        index.add([*generate_posts(list(SUBJECTS), 100, 400, seed=1), *generate_posts(["clinic"], 100, 500)])
        yield index


def get_subject_topics(index, subject, n=None):
    return {row.topic for row in index.topics(n, articles=True, where=f"subject = '{subject}'")}


def run_command(index, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--db", str(index.path)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_planted_subjects_are_recovered_and_labelled_with_their_words(planted_index):
    topics = planted_index.topics(4)
    subjects = [next(name for name, words in SUBJECTS.items() if row.words[0] in words.split()) for row in topics]
    assert sorted(subjects) == sorted(SUBJECTS)
    for topic, subject in zip(topics, subjects, strict=True):
        assert len(topic.words) == 10 and set(topic.words) <= set(SUBJECTS[subject].split())
        assert topic.label == ", ".join(topic.words[:3])
        assert (topic.share, topic.articles) == (0.25, 100)
        assert planted_index.show(topic.example_key).paragraphs[0].text == topic.example
        article_rows = planted_index.topics(4, articles=True, topic=topic.topic)
        assert {planted_index.show(row.key).fields["subject"] for row in article_rows} == {subject}
        assert article_rows[0].example == topic.example


def test_the_default_topic_count_grows_with_the_corpus(planted_index, sample):
    assert 3 <= len(planted_index.topics()) < len(sample.topics()) <= 30


def test_topics_keep_their_numbers_while_shares_follow_the_text(planted_index, empty_index):
    empty_index.add(generate_posts(list(SUBJECTS), 400))
    before, map_id = get_main_topics(empty_index), empty_index.grid().map
    assert before == get_main_topics(planted_index)
    sea = before["p0"]
    empty_index.add(
        [row | {"text": row["text"] + " kraken" * 2} for row in generate_posts(["sea"], 400, start=400, seed=1)]
    )
    assert get_main_topics(empty_index) == before | {f"p{number}": sea for number in range(400, 800)}
    assert empty_index.topics(4)[sea].articles == 500 and "kraken" in empty_index.topics(4)[sea].words
    empty_index.remove(ids=[key for key, topic in get_main_topics(empty_index).items() if topic == sea])
    assert get_main_topics(empty_index) == {key: topic for key, topic in before.items() if topic != sea}
    removed_topic = empty_index.topics(4)[sea]
    assert (removed_topic.share, removed_topic.words, removed_topic.example) == (0, [], None)
    assert empty_index.grid().map == map_id


def test_results_do_not_depend_on_ingest_order_or_batch_size(sample, sample_records, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_stats, "_DOCUMENT_BATCH_SIZE", 40)
    with Index(tmp_path / "reversed.db") as other:
        other.fit(source=sample.path)
        other.add(sample_records[::-1])
        assert other.topics(9, by="subject") == sample.topics(9, by="subject")
        assert sorted(other.topics(9, articles=True)) == sorted(sample.topics(9, articles=True))
        assert other.related("Jaguar") == sample.related("Jaguar")


def test_shares_are_of_the_words_of_each_article_and_group(planted_index, empty_index):
    sea, farm = " ".join(SUBJECTS["sea"].split() * 3), SUBJECTS["farm"]
    empty_index.add([{"id": "both", "text": f"{sea * 9}\n\n{sea}\n\n{(farm + ' ') * 10}", "side": "a"}])
    empty_index.add([{"id": "farm", "text": farm, "side": "b"}, {"id": "unknown", "text": "zzz qqq"}])
    sea_topic, farm_topic = get_main_topics(planted_index)["p0"], get_main_topics(planted_index)["p1"]
    both, farm_only, unknown = empty_index.topics(4, articles=True)
    word_counts = Counter(dict(empty_index.sql("SELECT doc_id, sum(count) FROM document_words GROUP BY doc_id")))
    share = (word_counts[1] + word_counts[2]) / (word_counts[1] + word_counts[2] + word_counts[3])
    assert (both.topic, both.share) == (sea_topic, pytest.approx(share))
    assert (farm_only.topic, farm_only.share, unknown.topic, unknown.label) == (farm_topic, 1, None, None)
    table = (
        pd.DataFrame(empty_index.topics(4, by="side")).fillna({"group": "none"}).pivot(index="group", columns="topic")
    )
    assert [(row.group, row.share) for row in empty_index.topics(4, by="side", topic=-1) if row.share] == [(None, 1)]
    assert table["share"].sum(axis=1).to_dict() == pytest.approx({"a": 1, "b": 1, "none": 0})
    assert table["share"].loc["a", farm_topic] == pytest.approx(1 - share)
    assert [row.key for row in empty_index.topics(4, articles=True, topic=farm_topic)] == ["farm", "both"]


def test_where_filters_articles_without_changing_labels(planted_index):
    unfiltered, filtered = planted_index.topics(4), planted_index.topics(4, where="subject = 'farm'")
    assert [row.label for row in filtered] == [row.label for row in unfiltered]
    assert sorted(row.share for row in filtered) == [0, 0, 0, 1]
    assert [row.key for row in planted_index.topics(4, articles=True, where="year = 2003", limit=2)] == ["p3", "p15"]


def test_each_cell_of_the_map_gets_the_topic_of_its_paragraphs(planted_index):
    cells, topics = planted_index.topic_map(4).cells, get_main_topics(planted_index)
    assignments = planted_index.sql(
        "SELECT key, cluster_id FROM assignments JOIN documents d ON d.id = doc_id JOIN articles a ON a.id = article_id"
    )
    assert all(cells[cluster] == topics[key] for key, cluster in assignments)
    assert set(planted_index.topic_map(4, where="subject = 'sea'").cells) == {-1, topics["p0"]}


def test_a_map_without_topic_centroids_falls_back_to_its_clusters(planted_index, monkeypatch):
    for module in (topic_model, grid):
        monkeypatch.setattr(module, "has_topics_and_regions", lambda _: False)
    with Index(planted_index.path) as index:
        assert [row.articles for row in index.topics(4)] == [100] * 4
        assert all(region.label for region in index.grid().regions)


def test_text_on_a_new_subject_is_unassigned_until_an_extension(fed_index):
    unassigned_keys = [key for key, topic in get_main_topics(fed_index).items() if topic is None]
    assert unassigned_keys == [f"p{number}" for number in range(500, 600)]
    *topics, unassigned = fed_index.topics(4, unassigned=True)
    assert topics == fed_index.topics(4) and [unassigned] == fed_index.topics(4, topic=-1)
    assert (unassigned.topic, unassigned.label, unassigned.articles) == (-1, "unassigned", 100)
    assert unassigned.share == pytest.approx(1 / 6) == 1 - sum(row.share for row in topics)
    assert set(unassigned.words) <= set(NEW_SUBJECTS["clinic"].split())
    assert not set(NEW_SUBJECTS["clinic"].split()) & {word for row in topics for word in row.words}
    assert sorted(row.key for row in fed_index.topics(4, articles=True, topic=-1)) == unassigned_keys
    shares = {row.group: row.share for row in fed_index.topics(4, by="subject", unassigned=True) if row.topic == -1}
    assert shares == dict.fromkeys(SUBJECTS, 0) | {"clinic": 1}
    assert len(fed_index.topics(4, where="subject = 'sea'", unassigned=True)) == 4
    assert set(fed_index.topic_map(4, where="subject = 'clinic'").cells) == {-1}


def test_unassigned_text_is_shown_in_tables_and_plots_and_added_to_data_on_request(fed_index):
    for options in ([], ["--by", "year"], ["--by", "subject"], ["--by", "subject || year"], ["--articles"]):
        assert "unassigned" in run_command(fed_index, "topics", *options)
    result = CliRunner().invoke(app, ["topics", "-n", "4", "--json", "--db", str(fed_index.path)])
    assert [row["topic"] for row in json.loads(result.stdout)] == [0, 1, 2, 3]
    assert "17% of the words are unassigned" in result.stderr
    assert json.loads(run_command(fed_index, "topics", "--json", "--unassigned"))[-1]["topic"] == -1
    for by in (None, "subject"):
        labels = [label.get_text() for axes in fed_index.plot("topics", by=by).axes for label in axes.get_yticklabels()]
        assert labels[-1] == "unassigned"


def test_a_name_that_one_article_repeats_is_no_new_subject(planted_index, empty_index):
    empty_index.add([*generate_posts(list(SUBJECTS), 400), {"id": "whale", "text": SUBJECTS["sea"] + " moby" * 60}])
    assert get_main_topics(empty_index)["whale"] == get_main_topics(planted_index)["p0"]


def test_extensions_keep_topic_numbers_and_append_topics_for_new_subjects(fed_index):
    before = {n: get_main_topics(fed_index, n) for n in (None, 2, 4, 9)}
    first_new_topic = len(fed_index.topics())
    fed_index.fit(extend=True)
    clinic_topics, topic_count = get_subject_topics(fed_index, "clinic"), len(fed_index.topics())
    assert clinic_topics == set(range(first_new_topic, topic_count))
    assert get_subject_topics(fed_index, "clinic", n=4) == {None} and len(fed_index.topics(4)) == 4

    fed_index.add(generate_posts(["space"], 100, 600))
    assert get_subject_topics(fed_index, "space") == {None}
    fed_index.fit(extend=True)
    assert min(get_subject_topics(fed_index, "space")) == topic_count
    assert get_subject_topics(fed_index, "clinic") == clinic_topics
    assert fed_index.topics(topic=-1)[0].share == 0
    for n, topics in before.items():
        after = get_main_topics(fed_index, n)
        assert sum(after[f"p{number}"] == topics[f"p{number}"] for number in range(500)) >= 475

    topics, map_id = get_main_topics(fed_index, None), fed_index.grid().map
    fed_index.remove(ids=[f"p{number}" for number in range(1, 500, 4)])  # the farm
    fed_index.rebuild_fingerprints()  # which prunes the map's terms
    assert fed_index.grid().map != map_id and get_main_topics(fed_index, None).items() <= topics.items()


def test_more_or_replaced_text_on_the_same_subjects_appends_no_topic(planted_index, tmp_path):
    with Index(tmp_path / "same.db") as index:
        index.add(generate_posts(list(SUBJECTS), 400), rebuild=True)
        index.remove(ids=[f"p{number}" for number in range(0, 400, 4)])  # the sea
        index.add(generate_posts(list(SUBJECTS), 800, 400, seed=1))
        index.fit(extend=True)
        assert len(index.topics(unassigned=True)) == len(planted_index.topics())
        assert get_subject_topics(index, "sea", n=4) == get_subject_topics(planted_index, "sea", n=4)


def test_a_map_without_topic_centroids_keeps_its_topic_numbers_when_extended(fed_index, monkeypatch):
    monkeypatch.setattr(topic_model, "has_topics_and_regions", lambda map_: bool(map_.ancestors))
    before = get_main_topics(fed_index)
    fed_index.fit(extend=True)
    assert get_main_topics(fed_index) == before
    assert None not in get_subject_topics(fed_index, "clinic")


def test_poor_topics_of_a_tiny_first_text_are_replaced_once_the_corpus_outgrows_it(tmp_path):
    rng, words = random.Random(0), " ".join(SUBJECTS.values()).split()
    with Index(tmp_path / "tiny.db") as index:
        index.add([" and ".join(rng.sample(words, 7)) for _ in range(60)], rebuild=True)
        index.add(generate_posts(list(SUBJECTS), 1_200))
        assert "renumbered" in index.fit(extend=True).notes[-1]
        topics = [get_subject_topics(index, subject, n=4) for subject in SUBJECTS]
        assert sorted(map(list, topics)) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("n", [1, 2, 60])
def test_any_allowed_number_gives_that_many_topics(planted_index, n):
    topics = planted_index.topics(n)
    assert [row.topic for row in topics] == list(range(n))
    assert sum(row.share for row in topics) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "allows 1 to"),
        ({"n": 10**30}, "allows 1 to"),
        ({"n": 4, "topic": 4}, "from 0 to 3"),
        ({"by": "year", "articles": True}, "cannot group"),
        ({"limit": 3}, "is for articles"),
        ({"articles": True, "limit": 0}, "cannot list 0"),
        ({"where": "colour = 1"}, "no field colour"),
    ],
)
def test_invalid_arguments_raise_with_the_cause(planted_index, options, message):
    with pytest.raises(QueryError, match=message):
        planted_index.topics(**options)


def test_topics_need_a_map_and_the_text(planted_index, empty_index, tmp_path):
    assert empty_index.topics() == empty_index.topics(articles=True) == []
    with Index(tmp_path / "bare.db") as unfitted:
        unfitted.add(["One line."])
        with pytest.raises(NotReadyError):
            unfitted.topics()
    planted_index.export(tmp_path / "slim.db", "slim")
    with Index(tmp_path / "slim.db") as slim, pytest.raises(StorageError, match="slim"):
        slim.topics()


def test_the_shell_prints_every_pair_as_data_and_a_summary_as_a_table(planted_index):
    rows = json.loads(run_command(planted_index, "topics", "-n", "4", "--by", "year", "--json"))
    assert rows == [row._asdict() for row in planted_index.topics(4, by="year")] and len(rows) == 48
    csv_rows = list(csv.DictReader(run_command(planted_index, "topics", "-n", "4", "--articles", "--csv").splitlines()))
    assert {row["key"]: int(row["topic"]) for row in csv_rows} == get_main_topics(planted_index)
    # Each year has one subject, so a line of bars is high every fourth year.
    assert "█▁▁▁█▁▁▁█▁▁▁" in run_command(planted_index, "topics", "-n", "4", "--by", "year")
    assert run_command(planted_index, "topics", "-n", "4", "--by", "subject").count("100.0") == 4
    assert run_command(planted_index, "topics", "-n", "4", "--by", "subject || year").count("100.0") == 12
    assert planted_index.topics(4)[0].words[9] in run_command(planted_index, "topics", "-n", "4")


def test_the_shell_prints_related_articles(sample):
    assert sample.related("Lion", topn=1)[0].title in run_command(sample, "related", "Lion", "-n", "1")
