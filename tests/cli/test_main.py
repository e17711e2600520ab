"""Starting and ending the process."""

import json
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from sdrindex.cli.tables import Table, print_table

PRINT_LOADED_MODULES = (
    "import atexit, sys, sdrindex.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.run()"
)
INTERRUPTED_AT_AN_IMPORT = """
import runpy, signal, sys
module = sys.argv.pop()
sys.addaudithook(lambda event, args: event == "import" and args[0] == module and signal.raise_signal(signal.SIGINT))
runpy.run_module("sdrindex", run_name="__main__")
"""


@pytest.fixture
def run_redirected(db):
    """Runs a command under a redirection that closes a stream."""

    def run(redirection, *args):
        command = [sys.executable, "-m", "sdrindex", *args, "--db", db]
        return subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *command], capture_output=True, text=True)

    return run


def test_the_version_is_printed(cli):
    assert cli("--version").stdout == f"sdrindex {version('sdrindex')}\n"


@pytest.mark.parametrize(
    ("args", "cause"), [("ingest -", "stdin, line 1: no text"), ("sql -", "is empty"), ("search", "no word")]
)
def test_a_closed_stdin_is_empty(run_redirected, args, cause):
    result = run_redirected("<&-", *args.split())
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and cause in line


@pytest.mark.parametrize("args", ["similar lion", "status --csv", "export - --format csv"])
def test_a_closed_stdout_discards_the_data(run_redirected, args):
    result = run_redirected(">&-", *args.split())
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_stderr_keeps_notes_out_of_the_data(run_redirected):
    assert json.loads(run_redirected("2>&-", "similar", "planetoids", "--json").stdout)


@pytest.mark.parametrize("module", ["numpy", "typer", "sqlite3"])
def test_ctrl_c_during_the_first_imports_ends_quietly(module):
    program = [sys.executable, "-c", INTERRUPTED_AT_AN_IMPORT, "--help", module]
    result = subprocess.run(program, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")


def run_with_memory_limit(megabytes, *arguments):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * 10**6, megabytes * 10**6))

    return subprocess.run([sys.executable, *arguments], preexec_fn=set_limit, capture_output=True, text=True)


@pytest.mark.parametrize("megabytes", [100, 450, 790])
def test_a_memory_limit_too_low_for_a_build_is_refused_before_any_library_loads(sample_corpus, tmp_path, megabytes):
    arguments = ["ingest", sample_corpus / "base.json", "--rebuild", "--db", tmp_path / "x"]
    result = run_with_memory_limit(megabytes, "-c", PRINT_LOADED_MODULES, *arguments)
    assert result.returncode == 1 and result.stderr.startswith(f"error: out of memory: ulimit allows {megabytes} MB")
    assert "sdrindex.errors" in result.stdout.split() and not {"numpy", "typer"} & set(result.stdout.split())


def test_commands_finish_under_the_lowest_memory_limits_that_they_accept(sample_corpus, tmp_path):
    arguments = ["-m", "sdrindex", "ingest", sample_corpus / "base.json", "--rebuild", "--db", tmp_path / "x"]
    assert "fingerprints" in run_with_memory_limit(800, *arguments).stdout
    assert "pear" in run_with_memory_limit(250, "-m", "sdrindex", "similar", "apple", "--db", tmp_path / "x").stdout


def test_a_failed_allocation_gets_a_message():
    program = "import sdrindex.cli.app as a, sdrindex.cli.main as m; a.app = lambda **_: bytearray(10**10); m.run()"
    result = run_with_memory_limit(8000, "-c", program)
    assert result.returncode == 1 and result.stderr.startswith("error: out of memory")


@pytest.mark.parametrize("word", ["apple", "Planetoid's"])
def test_similar_answers_without_loading_a_heavy_library(sample_db, word):
    command = [sys.executable, "-c", PRINT_LOADED_MODULES, "similar", word, "-n", "3", "--json", "--db", sample_db]
    *answer, loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(json.loads("".join(answer))) == 3 and "numpy" in loaded.split()
    heavy = {"alembic", "fastapi", "jieba", "matplotlib", "nltk", "numba", "pandas", "scipy", "sklearn", "sqlalchemy"}
    assert not heavy & set(loaded.split())


def test_a_command_loads_only_its_own_module(sample_db):
    command = [sys.executable, "-c", PRINT_LOADED_MODULES, "similar", "apple", "--db", sample_db]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()
    assert [module for module in loaded if module.endswith("_commands")] == ["sdrindex.cli.word_commands"]
    assert not {"concurrent.futures", "sdrindex.readers", "wcwidth"} & set(loaded)


def test_columns_are_aligned_by_display_width(capsys):
    print_table(
        Table(["word", "n", "note"], [["東京タワー駅", 1, None], ["cafe\u0301", 2.5, "æ"]], decimals=1), "table"
    )
    assert capsys.readouterr().out.splitlines() == [
        "word            n  note",
        "------------  ---  ------",
        "東京タワー駅    1",
        "cafe\u0301          2.5  æ",
    ]


@pytest.mark.parametrize("closed_streams", [["stdout"], ["stdout", "stderr"]])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_failure_keeps_its_exit_code_when_the_pipe_is_closed(db, closed_streams, unbuffered):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript("DELETE FROM _tokens WHERE doc_id < 3")
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stderr": subprocess.PIPE} | dict.fromkeys(closed_streams, writer)
    command = [sys.executable, "-m", "sdrindex", "verify", "--db", db]
    result = subprocess.run(command, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}, **streams)
    os.close(writer)
    assert result.returncode == 1 and (result.stderr is None or b"verify failed" in result.stderr)


@pytest.mark.parametrize("output_format", ["csv", "tsv", "json"])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_control_codes_are_escaped_only_on_a_terminal(capsys, monkeypatch, output_format, is_terminal):
    text = "a\x1b[2J\x9b2J\u202eb"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    for table in (Table([text], [[text]]), Table(["text"], [[[text]]], json_value=[{text: text}])):
        print_table(table, output_format)
        output = capsys.readouterr().out
        assert set(output).isdisjoint("\x1b\x9b\u202e") == is_terminal
        assert output_format != "json" or json.loads(output) == [{text: text}]
