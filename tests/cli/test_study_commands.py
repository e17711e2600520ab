"""The corpus study commands, in this process."""

import csv
import json
import re

import pytest
from typer.testing import CliRunner

from sdrindex.cli.app import app

COLUMNS_BY_COMMAND = {
    ("trend", "water", "of the", "--by", "year(revised)"): {"group", "word", "count", "per_million"},
    ("distinctive", "--where", "subject = 'cars'"): {"word", "score", "count", "count_against"},
    ("distinctive", "--by", "subject", "-n", "2"): {"group", "word", "score"},
    ("concordance", "of the", "-n", "3", "--sort", "left"): {"left", "match", "right", "doc_id", "title"},
    ("collocations", "heart", "--window", "3"): {"word", "count", "score"},
    ("duplicates",): {"keys", "score"},
    ("fields",): {"name", "kind"},
}


@pytest.fixture
def run_command(index, sample_records):
    index.add([sample_records[0] | {"id": "a, copy"}])

    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--db", str(index.path)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run_command


def test_each_command_prints_the_same_rows_in_every_format(run_command):
    for arguments, columns in COLUMNS_BY_COMMAND.items():
        rows = json.loads(run_command(*arguments, "--json").stdout)
        assert columns <= set(rows[0])
        for flag, delimiter in (("--csv", ","), ("--tsv", "\t")):
            table = list(csv.DictReader(run_command(*arguments, flag).stdout.splitlines(), delimiter=delimiter))
            assert len(table) == len(rows) and columns <= set(table[0])
        assert run_command(*arguments).stdout


def test_duplicate_keys_are_json_in_a_csv_cell(run_command):
    assert json.loads(next(csv.DictReader(run_command("duplicates", "--csv").stdout.splitlines()))["keys"]) == [
        "1",
        "a, copy",
    ]


def test_concordance_matches_are_aligned(run_command):
    result = run_command("concordance", "solar system", "--width", "20")
    lines = result.stdout.splitlines()
    assert len({re.search("(?i)solar system", line).start() for line in lines}) == 1
    assert result.stderr.startswith(f"{len(lines)} occurrences")
    assert "there are more" in run_command("concordance", "solar system", "-n", "2").stderr


def test_a_word_that_never_occurs_is_named(run_command):
    assert "'watre' does not occur" in run_command("trend", "watre", "--by", "subject").stderr
    assert "'watre' does not occur" in run_command("concordance", "watre").stderr


def test_an_article_is_shown_with_its_fields(run_command):
    assert re.search(r"subject: computers\n.*\n\n\[\d+\] Alan Turing was", run_command("show", "alan turing").stdout)
    assert json.loads(run_command("show", "12", "--json").stdout)["fields"]["subject"] == "computers"
