"""The examples of every --help, the README and docs/ run on the sample corpus.

A page's `sh`, `python` and `sql` blocks run in order, in a directory with a stub for each file that they name.
To leave a block out, put `<!-- not run: REASON -->` on the line above it.
"""

import gzip
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from sdrindex import Index
from sdrindex.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "write_commands.py"))
COMMANDS = GENERATOR["get_commands"]()
BENCHMARKS = runpy.run_path(str(ROOT / "benchmarks" / "__main__.py"))["find_benchmarks"]()

FILES = {
    "test-sets/pairs.csv": "word1,word2,score\nlion,tiger,9\napple,pear,8\nviolin,piano,7.5\ncopper,iron,7\n"
    "planet,moon,6.5\nriver,water,6\nbank,money,5.5\nlion,piano,1\npear,iron,0.5\nmoon,money,0.2\nviolin,river,1.5\n"
    "tiger,copper,0.7\ncar,engine,6.8\nheart,blood,7.2\ncar,blood,0.9\nengine,fruit,0.3\n",
    "other.vec": "4 2\nlion 1 0\ntiger 0.9 0.1\napple 0 1\npear 0.3 0.8\n",
    "export.csv": "ref,summary,review,text\nr1,A fine violin,Its tone is warm.,It came with a bow.\n",
    "query.sql": "SELECT count(*) FROM words",
    "minutes.txt": "Lions hunt zebra. Tigers stalk their prey. Banks lend money. A loan earns interest.",
    "tickets/cars/1.txt": "The engine will not start.",
    "tickets/money/1.txt": "The bank refused my loan.",
    "new.csv": "text\nThe brakes of the car failed.\nInterest was charged twice.\n",
}
DUMPS = {"dump.json": "update", "news.jsonl": "update", "news/1.json": "update", "enwiki-new/1.json": "base"}
SHELL_OPERATORS = {"|", "<", ">", "&&"}
INDEXES = ("sdrindex.db", "sample.db", "wiki.db", "copy.db", "second.db")


@pytest.fixture
def example_directory(tmp_path, monkeypatch, sample_db, sample_corpus, sample_records):
    tagged = "\n\n".join(re.sub(r"\bbank\b", "bank_NOUN", record["text"]) for record in sample_records)
    dumps = {name: (sample_corpus / f"{dump}.json").read_text(encoding="utf-8") for name, dump in DUMPS.items()}
    for name, text in (FILES | dumps | {"tagged.txt": tagged}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "dump.json.gz").write_bytes(gzip.compress(dumps["dump.json"].encode()))
    for name in INDEXES:
        shutil.copy(sample_db, tmp_path / name)
    for name in ("sample_corpus", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDRINDEX_DB", "sdrindex.db")


def iter_code_blocks(page):
    """(line, language, text) of each fenced block that has not opted out."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for previous, token in zip([None, *tokens], tokens, strict=False):
        opted_out = previous and re.match(r"<!-- not run: \S", previous.content)
        if token.type == "fence" and not opted_out and " -m venv " not in token.content:
            yield token.map[0] + 1, token.info, token.content


def run_in_process(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and result.output, f"{arguments}\n{result.output}"
    return result.stdout


def run_shell_line(line):
    """A plain command runs in this process, which saves its start-up; any other runs in bash."""
    match shlex.split(line, comments=True):
        case [] | ["pip", "install", *_]:
            pass
        case ["export", setting] if setting.startswith("SDRINDEX_DB="):
            os.environ["SDRINDEX_DB"] = setting.partition("=")[2]
        case ["python", "-m", "benchmarks", *arguments]:  # these need outside data
            assert not arguments or arguments[0] in BENCHMARKS, line
        case ["sqlite3", *_] if not shutil.which("sqlite3"):
            pytest.skip("the example needs the sqlite3 shell")
        case ["sdrindex", "serve", *arguments]:  # it never returns, so it is only parsed
            COMMANDS["serve"].make_context("serve", arguments)
        case ["sdrindex", *arguments, ">", file] if SHELL_OPERATORS.isdisjoint(arguments):
            Path(file).write_text(run_in_process(arguments), encoding="utf-8")
        case ["sdrindex", *arguments] if SHELL_OPERATORS.isdisjoint(arguments):
            run_in_process(arguments)
        case _:
            script = f'sdrindex() {{ {shlex.quote(sys.executable)} -m sdrindex "$@"; }}\n{line}'
            result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], input="", capture_output=True, text=True)
            assert result.returncode == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, example_directory):
    with Index("wiki.db") as index:
        namespace = {"index": index}
        for line, language, text in iter_code_blocks(page):
            location = f"{page.name}:{line}"
            print(location)
            if language in ("sh", "bash"):
                for command in text.replace("\\\n", " ").splitlines():
                    run_shell_line(command)
            elif language == "python":
                exec(compile("\n" * line + text, str(page), "exec"), namespace)
            elif language == "sql":
                assert index.sql(text), f"{location} gives no rows"
            else:
                assert not re.match(r"(\$ )?sdrindex ", text), f"{location} is a command: mark the block as sh"
        namespace["index"].close()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_that_runs(name, example_directory):
    help_text = CliRunner().invoke(app, [name, "--help"]).output
    example = re.search(rf"Example:\s+(sdrindex {name} +\S.*)", help_text)
    assert example, f"{name} has no example"
    run_shell_line(example[1])


def test_the_command_reference_is_up_to_date():
    written = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert written == GENERATOR["render_reference"](), "run python docs/write_commands.py"


def test_every_command_but_serve_is_a_method():
    assert [name for name in COMMANDS if not hasattr(Index, name.replace("-", "_"))] == ["serve"]


def test_the_python_manual_names_every_method():
    manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in dir(Index) if name[0] != "_" and f"`{name}`" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name
