"""The text commands, as processes."""

import json

TEXT = "Lions hunt zebra. Tigers stalk their prey. Banks lend money. A loan earns interest."


def test_a_text_may_be_an_argument_a_file_or_stdin(cli, sample_db, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    inputs = [[TEXT], ["--file", "text.txt"], ["-"]]
    first, *others = (
        json.loads(cli("slice", *arguments, "--json", "--db", sample_db, stdin=TEXT).stdout) for arguments in inputs
    )
    assert [(segment["start"], segment["end"]) for segment in first] == [(0, 43), (43, len(TEXT))]
    assert others == [first, first]


def test_search_prints_the_ten_best_and_loads_nothing_heavy(cli, sample_db):
    result = cli("search", "pipe", "organ", "--json", "--db", sample_db, env={"PYTHONPROFILEIMPORTTIME": "1"})
    hits = json.loads(result.stdout)
    assert len(hits) == 10
    assert hits[0]["title"] == "Pipe organ"
    assert {"title", "doc_id", "text", "score"} <= set(hits[0])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"numba", "scipy", "sklearn", "nltk", "alembic"}


def test_keywords_prints_a_table(cli, sample_db):
    lines = cli("keywords", "The solar system has planets.", "--db", sample_db).stdout.splitlines()
    assert {line.split("  ")[0] for line in lines[2:]} == {"solar system", "planets"}


def test_classify_labels_each_line_and_keeps_formulas_as_text(cli, sample_db, sample_corpus):
    lines = "=The cheetah runs down its prey\nof the\nCredit and debt\n"
    result = cli("classify", sample_corpus.parent / "docs/examples.csv", "-", "--csv", "--db", sample_db, stdin=lines)
    assert [line.split(",")[0] for line in result.stdout.splitlines()] == ["label", "animals", "", "finance"]
    assert ",'=The cheetah" in result.stdout
    assert "no label" in result.stderr


def test_missing_or_conflicting_input_is_an_error(cli, sample_db):
    assert "missing.txt" in cli("keywords", "--file", "missing.txt", "--db", sample_db, code=1).stderr
    assert "not both" in cli("search", "lion", "--file", "missing.txt", "--db", sample_db, code=2).stderr


def test_classify_keeps_ids_and_scores_labelled_records(cli, sample_db, sample_corpus, tmp_path):
    (tmp_path / "new.csv").write_text(
        "id,label,text\n007,Animals,The cheetah runs down its prey\nb,finance,Credit and debt\n"
        "c,finance,Lions hunt zebra\nd,,Banks lend money\n"
    )
    result = cli(
        "classify", sample_corpus.parent / "docs/examples.csv", "--file", "new.csv", "--json", "--db", sample_db
    )
    assert [(row["id"], row["label"]) for row in json.loads(result.stdout)] == [
        ("007", "animals"),
        ("b", "finance"),
        ("c", "animals"),
        ("d", "finance"),
    ]
    assert "accuracy 0.667 (2 of 3 labelled records); the largest class, 'finance', has 0.667" in result.stderr


def test_search_shows_the_match_among_the_selected_articles(cli, sample_db):
    rows = cli("search", '"cubs"', "--where", "title = 'Lion'", "--db", sample_db).stdout.splitlines()[2:]
    assert rows
    assert all("Lion" in row and "cubs" in row.lower() for row in rows)
