"""The word commands, as processes."""

import csv
import json
import re

import pytest

HEAVY_MODULES = {"scipy", "sklearn", "nltk", "numba", "alembic", "matplotlib", "pyarrow"}
WHERE = "id % 2 = 0"


@pytest.fixture
def run_command(cli, sample_db):
    return lambda *args, **options: cli(*args, env={"SDRINDEX_DB": str(sample_db)} | options.pop("env", {}), **options)


@pytest.mark.parametrize(
    ("args", "keys"),
    [
        ("similar apple", "word score overlap count guessed"),
        ("fingerprint new_york", "map size bits guessed"),
        ("compare lion tiger", "overlap cosine jaccard guessed"),
        ("analogy lion lions planet", "word score count guessed"),
        ("odd-one-out violin piano copper", "word score guessed"),
    ],
)
def test_each_tool_prints_json_without_heavy_imports(run_command, args, keys):
    result = run_command(*args.split(), "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    output = json.loads(result.stdout)
    assert list(output[0] if isinstance(output, list) else output) == keys.split()
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "numpy" in imported and not imported & {*HEAVY_MODULES, "lark"}


def test_an_expression_needs_no_shell_quotes(run_command, sample):
    output = json.loads(run_command("similar", "apple", "-", "macintosh", "-n", 3, "--min-count", 5, "--json").stdout)
    assert output == [neighbour._asdict() for neighbour in sample.similar("apple - macintosh", 3, min_count=5)]


def test_an_unseen_word_is_named_in_the_result_and_on_stderr(run_command):
    result = run_command("similar", "planetoids", "--json")
    assert json.loads(result.stdout)[0]["guessed"] == ["planetoids"]
    assert "'planetoids'" in result.stderr and "spelling" in result.stderr


@pytest.mark.parametrize(
    ("query", "message"), [("the", "stop word"), ("-apple", "character 1"), ("pear - pear", "empty")]
)
def test_a_query_without_an_answer_is_a_one_line_error(run_command, query, message):
    result = run_command("similar", "--", query, code=1)
    assert not result.stdout and message in result.stderr and result.stderr.count("\n") == 1


def test_an_empty_fingerprint_is_printed_with_a_note(run_command):
    result = run_command("fingerprint", "pear - pear", "--json")
    assert json.loads(result.stdout)["bits"] == [] and "empty" in result.stderr


def test_a_batch_continues_after_a_failed_line(run_command):
    result = run_command("similar", "-", "-n", 2, "--json", stdin="\ufefflion\r\nzq\n\n-x\nNew York | pear", code=1)
    assert [row["query"] for row in json.loads(result.stdout)] == ["lion"] * 2 + ["New York | pear"] * 2
    assert "line 2: 'zq'" in result.stderr and "line 4: syntax" in result.stderr


def test_an_index_without_a_map_is_one_error_for_a_whole_batch(cli):
    cli("ingest", "-", stdin='{"text": "Apples and pears."}\n')
    result = cli("similar", "-", stdin="apples\npears\n", code=1)
    assert "rebuild-fingerprints" in result.stderr and result.stderr.count("\n") == 1


def test_draw_prints_the_grid(run_command, sample):
    assert (
        len(run_command("fingerprint", "apple", "--draw").stdout.splitlines())
        >= sample.fingerprint("apple").size ** 0.5 / 2
    )
    run_command("fingerprint", "apple", "--draw", "--json", code=2)
    assert "<svg" in sample.fingerprint("apple")._repr_svg_()


def test_compare_takes_sentences(run_command, sample):
    texts = "A lion (a big cat) hunts at night.", "Tigers hunt too - in forests."
    assert json.loads(run_command("compare", *texts, "--json").stdout) == sample.compare(*texts, text=True)._asdict()


@pytest.mark.parametrize("command", [("similar", "planet"), ("analogy", "violin", "planet", "piano")])
def test_raw_keeps_the_querys_inflections(run_command, command):
    default_rows, raw = (
        json.loads(run_command(*command, "-n", 100, "--json", *flag).stdout) for flag in ((), ("--raw",))
    )
    assert "planets" in {row["word"] for row in raw} - {row["word"] for row in default_rows}


def test_a_hyphen_that_was_meant_to_subtract_gets_a_note(run_command):
    result = run_command("similar", "violin-copper", "--json")
    assert json.loads(result.stdout) and "'violin - copper'" in result.stderr and "averaged" in result.stderr


def test_a_table_has_excerpts_and_csv_has_whole_paragraphs(run_command, sample):
    paragraphs = [paragraph for sense in sample.senses("bank") for paragraph in sense.paragraphs]
    excerpts = run_command("senses", "bank").stdout.splitlines()[-len(paragraphs) :]
    assert all(
        paragraph.title in line and "bank" in line.lower() for paragraph, line in zip(paragraphs, excerpts, strict=True)
    )
    rows = csv.DictReader(run_command("senses", "bank", "--csv").stdout.splitlines())
    assert [row["text"] for row in rows] == [paragraph.text for paragraph in paragraphs]


def test_explain_numbers_its_topics_from_0(run_command):
    rows = csv.DictReader(run_command("explain", "jaguar", "-n", "2", "--csv").stdout.splitlines())
    assert {row["topic"] for row in rows} == {"0", "1"}


def test_an_excerpt_shows_both_words(run_command):
    line = run_command("explain", "jaguar", "lion", "-n", "1", "--paragraphs", "1").stdout.splitlines()[-1].lower()
    assert "jaguar" in line[-105:] and "lion" in line[-105:]


def test_senses_in_classifies_each_text(run_command, sample):
    texts = ["The bank lends money at interest.", "Reeds grow on the bank of the river.", "No such word."]
    result = run_command("senses", "bank", "--in", "-", "--json", stdin="\n".join(texts))
    assert [row["sense"] for row in json.loads(result.stdout)] == sample.sense_of("bank", texts)
    assert "1 of 3 texts" in result.stderr
    assert "did you mean 'jaguar'" in run_command("senses", "jagaur", "--in", texts[0], code=1).stderr


def test_senses_have_the_same_numbers_in_every_format(run_command, sample):
    expected = [(str(index), sense.label) for index, sense in enumerate(sample.senses("bank"))]
    texts = "\n".join(sense.paragraphs[0].text for sense in sample.senses("bank"))
    json_rows = json.loads(run_command("senses", "bank", "--json").stdout)
    csv_rows = csv.DictReader(run_command("senses", "bank", "--in", "-", "--csv", stdin=texts).stdout.splitlines())
    for rows in (json_rows, csv_rows):
        assert [(str(row["sense"]), row["label"]) for row in rows] == expected
    lines = run_command("senses", "bank").stdout.splitlines()[2:]
    assert all(
        line.split()[0] == number and label in line for (number, label), line in zip(expected, lines, strict=False)
    )


def test_a_ranking_names_its_sides_in_a_table_and_has_fixed_json_keys(run_command, sample):
    assert f"paragraphs in {WHERE}" in run_command("shift", "--where", WHERE).stdout.splitlines()[0]
    (row,) = json.loads(run_command("shift", "--where", WHERE, "-n", "1", "--json").stdout)
    assert row.items() >= (sample.shift(where=WHERE)[0]._asdict() | {"side_a": WHERE, "side_b": "the rest"}).items()


def test_a_slim_export_reports_that_it_has_no_paragraphs(cli, sample, tmp_path):
    sample.export(tmp_path / "small.db", format="slim")
    assert "slim index has no paragraphs" in cli("senses", "jaguar", "--db", "small.db").stderr
    assert "small.db is a slim" in cli("shift", "--db", "small.db", code=1).stderr
