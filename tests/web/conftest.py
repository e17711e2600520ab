"""Real servers, started by the command line on free ports."""

import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import pytest


@contextmanager
def run_server(db, *options):
    command = [sys.executable, "-m", "sdrindex", "serve", "--db", str(db), "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"http://\S+", line)
            assert url, line
            with httpx.Client(base_url=url[0], timeout=60, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            process.terminate()
        assert process.stderr.read() == ""


@pytest.fixture(scope="session")
def api(sample_db):
    """A client of a server on the sample index."""
    with run_server(sample_db) as client:
        yield client


@pytest.fixture
def serve():
    """Starts a server for one test, and returns its client."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(run_server(*arguments))


@pytest.fixture(scope="session")
def serve_shared():
    """Starts a server that several tests share, and returns its client."""
    with ExitStack() as stack:
        yield lambda db: stack.enter_context(run_server(db))
