from collections import defaultdict

import pytest

from sdrindex import Index

# The sample has too few paragraphs for the preset's own sizes.
SMALL_THESIS_OPTIONS = {"preset": "thesis", "clusters": 60, "dimensions": 20, "sparsity": 0.1, "min_length": 200}

BITS_QUERY = """
WITH counts AS (
    SELECT word_id, cluster_id, sum(count) AS n FROM postings JOIN assignments USING (doc_id) GROUP BY 1, 2
), ranked AS (
    SELECT *, row_number() OVER (PARTITION BY word_id ORDER BY n DESC, cluster_id) AS top,
              count(*) OVER (PARTITION BY word_id ORDER BY n DESC) AS histogram
    FROM counts
)
SELECT word, cluster_id FROM ranked JOIN words ON id = word_id WHERE {} <= 6 AND count >= 2
"""


def read_clusters_by_word(index, query):
    clusters_by_word = defaultdict(set)
    for word, cluster in index.sql(query):
        clusters_by_word[word].add(cluster)
    return clusters_by_word


@pytest.mark.parametrize("binarise", ["top", "histogram"])
def test_counts_fingerprints_equal_a_plain_sql_query(index, sample_corpus, binarise):
    index.fit(method="counts", clusters=60, sparsity=0.1, min_count=2, binarise=binarise)
    for _ in range(2):
        stored = read_clusters_by_word(index, "SELECT word, cluster_id FROM word_bits")
        assert len(stored) > 1_000
        assert stored == read_clusters_by_word(index, BITS_QUERY.format(binarise))
        index.ingest(sample_corpus / "update.json", rebuild=True)
    assert read_clusters_by_word(index, BITS_QUERY.format("top")) != read_clusters_by_word(
        index, BITS_QUERY.format("histogram")
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_length": 100},
        {"tokens": "stems"},
        {"terms": 300},
        {"dimensions": 100},
        {"clusterer": "som"},
        {"clusterer": "minibatch"},
        {"clusters": 49},
        {"sparsity": 0.02},
        {"max_words": 500},
        {"method": "profile", "clusterer": "som", "tokens": "stems"},
        {"method": "profile", "clusterer": "minibatch", "binarise": "top"},
    ],
    ids=str,
)
def test_an_update_verifies_under_every_variable_of_the_study(index, sample_corpus, sample_records, options):
    fitted = index.fit(**SMALL_THESIS_OPTIONS | options).map
    index.ingest(sample_corpus / "update.json")
    index.remove(sample_records[3]["id"])
    assert index.verify().problems == []
    report = index.rebuild_fingerprints()
    assert report.changed and not (report.fitted or report.extended)
    assert index.sql("SELECT id FROM map_history WHERE parent_id IS NULL") == [(fitted,)]  # the map may be pruned
    assert index.verify().problems == []


@pytest.mark.parametrize("clusterer", ["kmeans", "minibatch", "som"])
def test_the_map_does_not_depend_on_the_order_of_arrival(index, sample_records, tmp_path, clusterer):
    with Index(tmp_path / "reversed.db") as other:
        other.add(sample_records[::-1])
        assert (
            other.fit(**SMALL_THESIS_OPTIONS, clusterer=clusterer).map
            == index.fit(**SMALL_THESIS_OPTIONS, clusterer=clusterer).map
        )


def test_the_preset_excludes_short_paragraphs_numbers_and_phrases(index):
    index.fit(**SMALL_THESIS_OPTIONS | {"min_length": 300})

    def count_rows(from_clause):
        return next(iter(index.sql(f"SELECT count(*) FROM {from_clause}")))[0]

    assert count_rows("documents WHERE length(text) < 300") and count_rows("words WHERE word NOT GLOB '*[^0-9]*'")
    assert count_rows("assignments") == count_rows("documents WHERE length(text) >= 300")
    assert not any(word.isdigit() or " " in word for word in index.words())


def test_stems_share_one_fingerprint(index):
    index.fit(**SMALL_THESIS_OPTIONS, tokens="stems")
    assert "cars" not in index.words()
    assert index.fingerprint("cars") == index.fingerprint("car")


@pytest.mark.parametrize(
    ("options", "allowed_values"),
    [
        (["--preset", "thesis"], "use 4 to"),
        (["--sparsity", "0"], "0.0001 to 0.5"),
        (["--clusterer", "dbscan"], "kmeans, minibatch, som"),
        (["--preset", "paper"], "default, thesis"),
    ],
)
def test_an_invalid_setting_is_rejected_and_changes_nothing(cli, db, options, allowed_values):
    before = db.read_bytes()
    assert allowed_values in cli("fit", "--db", db, *options, code=1).stderr
    assert db.read_bytes() == before
