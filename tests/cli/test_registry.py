"""The sections of the help, and the shell's spelling of parameters in messages."""

import ast
import pickle
import re
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import sdrindex
from sdrindex.cli.app import HELP_SECTIONS, app
from sdrindex.cli.registry import ShellSyntax
from sdrindex.errors import QueryError, format_call, format_parameter, use_parameter_syntax

COMMANDS = get_command(app).commands


def test_help_starts_with_the_four_main_commands_and_lists_every_command():
    output = CliRunner().invoke(app, ["--help"]).output
    names = re.findall(r"^  ([a-z-]+)  ", output.partition("Start here")[2], re.MULTILINE)
    assert names[:4] == ["ingest", "similar", "search", "serve"]
    assert set(names) == set(COMMANDS) == set(" ".join(HELP_SECTIONS.values()).split())


def test_every_registered_command_is_listed_and_a_misspelt_one_gets_a_suggestion():
    assert set(dict(COMMANDS)) == set(COMMANDS.app_by_name)
    assert "Did you mean 'similar'?" in CliRunner().invoke(app, ["simlar"]).output


@pytest.mark.parametrize(
    ("command", "name", "value", "expected"),
    [
        ("similar", "topn", ..., "-n"),
        ("similar", "path", ..., "--db"),
        ("fit", "source", ..., "--from"),
        ("status", "text_fields", ("a", "b c"), "--text-field a --text-field 'b c'"),
        ("shift", "between", ("a", "b"), "--between a b"),
        ("ingest", "skip_bad", True, "--skip-bad"),
        ("ingest", "pretokenized", False, "--no-pretokenized"),
        ("compare", "text", True, "--text"),
        ("search", "text", ..., "TEXT"),
    ],
)
def test_a_parameter_is_spelled_as_its_option(command, name, value, expected):
    with use_parameter_syntax(pickle.loads(pickle.dumps(ShellSyntax(command)))):
        assert format_parameter(name, value) == expected


def test_a_call_is_spelled_as_a_command_line():
    with use_parameter_syntax(ShellSyntax("status")):
        assert format_call("rebuild_fingerprints", all=True) == "sdrindex rebuild-fingerprints --all"
        assert format_call("remove", sources="my dump.json") == "sdrindex remove --source 'my dump.json'"


def test_an_error_names_an_option_in_the_shell_and_a_parameter_in_python(cli, sample):
    assert "--limit is for --articles:" in cli("topics", "--limit", 3, "--db", sample.path, code=1).stderr
    with pytest.raises(QueryError, match=r"^limit is for articles=True:"):
        sample.topics(limit=3)


def test_no_string_below_the_command_line_contains_an_option():
    flags = {flag for command in COMMANDS.values() for parameter in command.params for flag in parameter.opts}
    package, violations = Path(sdrindex.__file__).parent, []
    for path in set(package.rglob("*.py")) - set(package.glob("cli/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                violations += [(path.name, flag) for flag in re.findall(r"--[\w-]+", node.value) if flag in flags]
    # The page shows commands for a shell, whoever started the server.
    assert sorted(violations) == [("routes.py", "--db"), ("routes.py", "--extend")]
