"""The commands that build, change and inspect an index, as processes."""

import csv
import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

INFINITE_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"


@pytest.fixture
def start_command(db):
    """Starts a command on the sample index, with all three streams piped."""
    processes = []

    def run_command(*args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([sys.executable, "-m", "sdrindex", *args, "--db", db], text=True, **pipes))
        return processes[-1]

    yield run_command
    for process in processes:
        with process:
            process.kill()


def test_an_update_from_stdin_is_rebuilt_listed_and_removed(cli, db, sample_corpus):
    def run_command(*args, **options):
        return cli(*args, env={"SDRINDEX_DB": str(db)}, **options)

    result = run_command(
        "ingest", "-", "--collection", "new", "--json", stdin=(sample_corpus / "update.json").read_text("utf-8")
    )
    assert json.loads(result.stdout)["added"] == 24
    assert "rebuild-fingerprints" in result.stderr
    assert json.loads(run_command("rebuild-fingerprints", "--json").stdout)["changed"] > 0
    changes = list(csv.DictReader(run_command("changes", "-n", "2", "--csv").stdout.splitlines()))
    assert [row["change"] for row in changes] == ["moved", "moved", "added", "added"]
    assert changes[2]["word"] == "lava"
    assert "would remove" in run_command("remove", "--collection", "new", "--dry-run").stderr
    assert "Volcano" in run_command("remove", "--title", "Volcano").stdout
    assert json.loads(run_command("status", "--json").stdout)["collections"] == {"default": 129, "new": 23}


def test_a_dry_run_prints_the_format_and_creates_nothing(cli, tmp_path, sample_corpus):
    assert "JSON lines" in cli("ingest", sample_corpus / "base.json", "--dry-run").stdout
    assert not list(tmp_path.iterdir())


def test_an_error_is_one_line_and_a_usage_error_exits_2(cli, db):
    assert cli("remove", "--title", "No\nsuch", "--db", db, code=1).stderr.count("\n") == 1
    assert "--title" in cli("remove", "--db", db, code=2).stderr


def test_a_failed_verify_exits_1_naming_the_paragraph_and_the_repair(cli, db):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("DELETE FROM assignments WHERE doc_id = 7")
    result = cli("verify", "--json", "--db", db, code=1)
    assert "paragraph 7" in result.stderr and "--repair" in result.stderr
    assert json.loads(result.stdout)["ok"] is False
    cli("verify", "--repair", "--db", db)


def test_control_characters_and_formulas_are_escaped(cli, db):
    query = "SELECT '=1+1' AS a, char(27) || '[2J' AS b, -1 AS c"
    assert cli("sql", query, "--csv", "--db", db).stdout.splitlines()[1].startswith("'=1+1,")
    assert "\x1b" not in cli("sql", query, "--db", db).stdout
    assert json.loads(cli("sql", "-", "--json", "--db", db, stdin=query).stdout) == [
        {"a": "=1+1", "b": "\x1b[2J", "c": -1}
    ]


def test_a_closed_pipe_exits_without_a_message(start_command, db):
    process = start_command("sql", INFINITE_QUERY, "--csv")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (0, "")
    assert list(db.parent.iterdir()) == [db]


def test_ctrl_c_ends_an_ingest_that_waits_for_stdin(start_command, index):
    process = start_command("ingest", "-")
    process.stdin.write('{"text": "An apple."}\n' * 20_000)  # more than a pipe holds, so it has begun to read
    process.stdin.flush()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (130, "")
    assert index.add(["A pear."]).added == 1


def test_ctrl_c_ends_a_query_that_stays_inside_sqlite(start_command):
    single_step_query = "SELECT instr(printf('%.*c', 9000000, 'a'), printf('%.*c', 4000000, 'a') || 'b')"
    process = start_command(
        "sql", f"SELECT * FROM ({INFINITE_QUERY} LIMIT 5000) UNION ALL {single_step_query}", "--csv"
    )
    process.stdout.readline()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) in (130, -signal.SIGINT) and process.stderr.read() == ""  # a shell shows 130 for both


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_pipes_carry_utf8_in_any_locale(cli, sample_db, encoding):
    result = cli("sql", "-", "--json", "--db", sample_db, stdin="SELECT 'ж' AS a", env={"PYTHONIOENCODING": encoding})
    assert json.loads(result.stdout) == [{"a": "ж"}]


def test_an_argument_in_another_encoding_gets_a_message(cli, sample_db):
    assert "UTF-8" in cli("search", "lion", "--collection", "caf\udce9", "--db", sample_db, code=1).stderr


@pytest.mark.parametrize("format_flags", [(), ("--csv",)])
def test_sql_that_fails_after_its_first_rows_gets_a_message(cli, sample_db, format_flags):
    query = "SELECT json(CASE WHEN id < 5 THEN id ELSE text END) FROM documents"
    assert "malformed JSON" in cli("sql", query, *format_flags, "--db", sample_db, code=1).stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_writer_leaves_the_index_as_one_file(start_command, db, signal_number):
    process = start_command("ingest", "-")
    process.stdin.write('{"text": "An apple."}\n' * 20_000)
    process.stdin.flush()
    assert db.with_name(f"{db.name}-wal").exists()
    process.send_signal(signal_number)
    assert (process.wait(30), process.stderr.read()) == (130 if signal_number == signal.SIGINT else -signal_number, "")
    assert [path.name for path in db.parent.glob(f"{db.name}*")] == [db.name]


def test_ctrl_c_ends_an_infinite_query_cleanly(start_command, db):
    process = start_command(
        "sql", f"SELECT * FROM ({INFINITE_QUERY} LIMIT 5000) UNION ALL SELECT max(i) FROM ({INFINITE_QUERY})", "--csv"
    )
    process.stdout.readline()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (130, "")
    assert list(db.parent.iterdir()) == [db]


def test_an_error_ends_an_ingest_whose_stdin_stays_open_with_its_message_alone(start_command):
    process = start_command("ingest", "-")
    with suppress(BrokenPipeError):
        process.stdin.buffer.raw.write(b'{"text": "An apple."}\n' * 100 + b'{"text": \n' * 400_000)
    assert process.wait(60) == 1
    [line] = process.stderr.read().splitlines()
    assert line.startswith("error: stdin")
