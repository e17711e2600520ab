"""`similar` over HTTP: its latency compared with the Python call's, and its responses while the index is being written.

python -m benchmarks serving wiki.db
python -m benchmarks serving copy.db --ingest more.json      # this changes copy.db
python -m benchmarks serving wiki.db --schemathesis 200
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from urllib.parse import quote

from sdrindex import Index

SDRINDEX = [sys.executable, "-m", "sdrindex"]
CLIENT_COUNT = 8
ROUND_COUNT = 5
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@contextmanager
def run_server(db: str) -> Iterator[int]:
    """Start a server for `db` in a subprocess, and yield its port."""
    with subprocess.Popen([*SDRINDEX, "serve", "--db", db, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            line = server.stderr.readline()
            if not (port := re.search(r":(\d+)/", line)):
                sys.exit(line)
            yield int(port[1])
        finally:
            server.terminate()
            print(server.stderr.read(), end="", file=sys.stderr)


def connect_client(port: int) -> Callable[[str], tuple[int, bytes]]:
    """Return a function from a word to the (status, body) of /api/similar, over one keep-alive connection."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def request_similar(word: str) -> tuple[int, bytes]:
        connection.request("GET", f"/api/similar?q={quote(word)}")
        response = connection.getresponse()
        return response.status, response.read()

    return request_similar


def time_calls_ms(call: Callable[[str], object], words: list[str]) -> Iterator[float]:
    for word in words:
        start = time.perf_counter()
        call(word)
        yield (time.perf_counter() - start) * 1000


def compare_latency(index: Index, port: int, words: list[str]) -> None:
    request_similar = connect_client(port)
    for word in words:  # which also warms both sides
        if json.loads(request_similar(word)[1]) != [neighbour._asdict() for neighbour in index.similar(word)]:
            sys.exit(f"the server and Python disagree on {word!r}")
    python_ms: list[float] = []
    http_ms: list[float] = []
    for _ in range(ROUND_COUNT):
        python_ms += time_calls_ms(index.similar, words)
        request_similar = connect_client(port)
        http_ms += time_calls_ms(
            lambda word, request_similar=request_similar: json.loads(request_similar(word)[1]), words
        )
    python_median, http_median = statistics.median(python_ms), statistics.median(http_ms)
    medians = f"Python {python_median:.2f} ms, HTTP {http_median:.2f} ms"
    print(f"median of {len(http_ms):,}: {medians}, {http_median / python_median:.2f}x")


def check_during_ingest(db: str, dump: str, port: int, words: list[str]) -> bool:
    """Test that while `dump` is ingested, each response is from before or after the update, and none reverts."""
    before = list(map(connect_client(port), words))
    start = time.perf_counter()
    writer = subprocess.Popen([*SDRINDEX, "ingest", dump, "--rebuild", "--db", db], stdout=subprocess.DEVNULL)

    def poll_server(seed: int) -> list[tuple[int, tuple[int, bytes], float]]:
        request_similar, history, requests_after_ingest = connect_client(port), [], 0
        for word_index in cycle(random.Random(seed).sample(range(len(words)), len(words))):
            request_start = time.perf_counter()
            history.append((word_index, request_similar(words[word_index]), time.perf_counter() - request_start))
            requests_after_ingest += writer.poll() is not None
            if requests_after_ingest > 50:
                break
        return history

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        histories = list(pool.map(poll_server, range(CLIENT_COUNT)))
    seconds = time.perf_counter() - start
    with Index(db) as index:
        after = [[neighbour._asdict() for neighbour in index.similar(word)] for word in words]

    outcomes: Counter[str] = Counter(
        dict.fromkeys(("before", "after", "unchanged", "error", "neither", "went back"), 0)
    )
    for history in histories:
        updated = False
        for word_index, response, _ in history:
            old, new = (
                response == before[word_index],
                response[0] == 200 and json.loads(response[1]) == after[word_index],
            )
            outcome = {(1, 1): "unchanged", (1, 0): "before", (0, 1): "after", (0, 0): "neither"}[old, new]
            outcomes[
                "error" if response[0] != 200 else "went back" if updated and outcome == "before" else outcome
            ] += 1
            updated |= outcome == "after"
    latencies_ms = [latency * 1000 for history in histories for *_, latency in history]
    summary = f"median {statistics.median(latencies_ms):.1f} ms, worst {max(latencies_ms):.0f} ms"
    print(f"{CLIENT_COUNT} clients for {seconds:.0f} s: {summary}")
    print("answers:", ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()))
    if not outcomes["after"]:
        sys.exit("the dump changed no answer, so nothing was shown: give one that the index does not hold yet")
    return not (writer.returncode or outcomes["error"] or outcomes["neither"] or outcomes["went back"])


def run_schemathesis(port: int, examples: int) -> bool:
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"http://127.0.0.1:{port}/openapi.json"]
    with tempfile.TemporaryDirectory() as directory:  # it leaves files where it runs
        return not subprocess.run([*command, "--checks", CHECKS, "-n", str(examples)], cwd=directory).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("db")
    parser.add_argument("--words", type=int, default=400, help="how many to draw from those with a fingerprint")
    parser.add_argument("--ingest", metavar="DUMP", help=f"ingest this and rebuild, while {CLIENT_COUNT} clients ask")
    parser.add_argument("--schemathesis", type=int, metavar="N", help="send N generated requests to each route")
    arguments = parser.parse_args()
    with run_server(arguments.db) as port, Index(arguments.db) as index:
        vocabulary = index.words()
        words = random.Random(0).sample(vocabulary, min(arguments.words, len(vocabulary)))
        if arguments.schemathesis:
            sys.exit(not run_schemathesis(port, arguments.schemathesis))
        if arguments.ingest:
            sys.exit(not check_during_ingest(arguments.db, arguments.ingest, port, words))
        compare_latency(index, port, words)


if __name__ == "__main__":
    main()
