"""Indexes of the sample corpus, the real command line, and gensim."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sdrindex import Index

SAMPLE = Path(__file__).parent.parent / "sample_corpus"
NEW_SUBJECTS = ("music", "anatomy")
GENSIM_PYTHON = SAMPLE.parent / ".gensim" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def pytest_configure():
    # A background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The tests already fill every core, so BLAS threads in their processes would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile all of our modules again


@pytest.fixture(scope="session")
def sample_corpus():
    return SAMPLE


@pytest.fixture(scope="session")
def sample_records():
    """The articles of the base dump, as mappings."""
    return [json.loads(line) for line in (SAMPLE / "base.json").read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="session")
def sample_db(tmp_path_factory):
    """The base dump, built once. Only read it."""
    path = tmp_path_factory.mktemp("sample") / "sample.db"
    with Index(path) as index:
        index.ingest(SAMPLE / "base.json", rebuild=True)
    return path


@pytest.fixture(scope="session")
def sample(sample_db):
    with Index(sample_db) as index:
        yield index


@pytest.fixture(scope="session")
def parent_db(sample_records, tmp_path_factory):
    """The base dump without the NEW_SUBJECTS. Only read it."""
    with Index(tmp_path_factory.mktemp("parent") / "parent.db") as index:
        index.add([record for record in sample_records if record["subject"] not in NEW_SUBJECTS], rebuild=True)
        return index.path


@pytest.fixture(scope="session")
def extended_db(parent_db, sample_records, tmp_path_factory):
    """A copy of `parent_db` whose map was extended with the NEW_SUBJECTS. Only read it."""
    with Index(shutil.copy(parent_db, tmp_path_factory.mktemp("extended") / "extended.db")) as index:
        index.add([record for record in sample_records if record["subject"] in NEW_SUBJECTS])
        index.fit(extend=True)
        return index.path


@pytest.fixture
def db(sample_db, tmp_path):
    """A copy of the sample index that a test may change."""
    return Path(shutil.copy(sample_db, tmp_path / "copy.db"))


@pytest.fixture
def index(db):
    with Index(db) as index:
        yield index


@pytest.fixture
def cli(tmp_path):
    """Runs `sdrindex ARGS` in the test's directory, and checks its exit code and that no traceback escapes."""

    def run(*args, code=0, stdin=None, env=None):
        inherited = {name: value for name, value in os.environ.items() if name != "SDRINDEX_DB"}
        result = subprocess.run(
            [sys.executable, "-m", "sdrindex", *map(str, args)],
            cwd=tmp_path,
            input=stdin or "",
            env=inherited | (env or {}),
            capture_output=True,
            encoding="utf-8",
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == code, result.stderr
        return result

    return run


class Gensim:
    """gensim's test utilities, or a KeyedVectors, in another Python. Calls and answers travel as files."""

    def __init__(self, process, file, source=None):
        self._process, self._file, self._source = process, file, source

    def vectors(self, words, vectors):
        return Gensim(self._process, self._file, {"words": words, "vectors": vectors})

    def load_word2vec_format(self, path, binary=False):
        return Gensim(self._process, self._file, {"fname": path, "binary": binary})

    def each(self, name, calls):
        """The answers to many (arguments, options) calls of one method, or an attribute's value."""
        request = {"source": self._source, "name": name, "calls": calls}
        self._file.write_text(json.dumps(request, default=lambda x: str(x) if isinstance(x, Path) else x.tolist()))
        print(self._file, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "answered\n", "gensim failed: see the captured stderr"
        return json.loads(self._file.read_text())

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **options: self.each(name, [(args, options)])[0]


@pytest.fixture(scope="session")
def gensim(tmp_path_factory):
    if not GENSIM_PYTHON.exists():
        report_missing = pytest.fail if os.environ.get("SDRINDEX_REQUIRE_GENSIM") else pytest.skip
        report_missing("a comparison with gensim, which needs the .gensim environment: see the README")
    command = [GENSIM_PYTHON, Path(__file__).with_name("gensim_side.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Gensim(process, tmp_path_factory.mktemp("gensim") / "call.json")
        process.kill()  # a forked worker may still hold its stdin open
