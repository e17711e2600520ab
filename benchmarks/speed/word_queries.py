"""The first 500 `most_similar` calls on a freshly opened index, and batches of queries, compared with gensim's loop.

gensim gets random 100-dimension vectors of the same vocabulary, since their values do not change its time.
It runs in its own Python. Neither side's imports or opening of its file are timed; whatever a call loads is.
`similar -` is timed as a whole process that writes CSV. gensim's time for a query does not depend on the word.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

CALL_COUNT = 500
SHORT_CALL_COUNT = 100
GENSIM = "gensim most_similar"
RUN_COUNT = 3
GENSIM_PYTHON = Path(__file__).parents[2] / ".gensim" / "bin" / "python"


def time_calls[T](call: Callable[[T], object], arguments: Iterable[T]) -> list[float]:
    """Return the milliseconds that `call` takes on each of `arguments`."""
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - start))
    return times


def time_gensim(words: list[str], queries: list[str]) -> dict[str, list[float]]:
    import numpy as np
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(100)
    vectors.add_vectors(words, np.random.default_rng(0).standard_normal((len(words), 100), np.float32))
    return {GENSIM: time_calls(vectors.most_similar, queries)}


def time_sdrindex(path: str, queries: list[str], batch: list[str]) -> dict[str, list[float]]:
    """Return the milliseconds of each query, by kind. A batch's time is divided equally among its queries."""
    from sdrindex import Index

    index, few = Index(path), queries[:SHORT_CALL_COUNT]
    command = [sys.executable, "-m", "sdrindex", "similar", "-", "--csv", "--db", path]
    calls: dict[str, tuple[Callable[[Any], object], Iterable[Any]]] = {
        "most_similar": (index.most_similar, queries),
        "most_similar, raw": (lambda word: index.most_similar(word, raw=True), queries),
        "most_similar, dense": (lambda word: index.most_similar(word, dense=True), few),
        "analogy": (lambda words: index.analogy(*words), list(zip(few, few[1:], few[2:], strict=False))),
    }
    batch_calls: dict[str, Callable[[list[str]], object]] = {
        "most_similar_many": index.most_similar_many,
        "similar -": lambda words: subprocess.run(
            command, input="\n".join(words).encode(), stdout=subprocess.DEVNULL, check=True
        ),
    }
    times = {}
    for name, (call, arguments) in calls.items():
        with index:  # closing clears its caches
            times[name] = time_calls(call, arguments)
    for name, call in batch_calls.items():
        with index:
            times[name] = [time_calls(call, [batch])[0] / len(batch)] * len(batch)
    return times


def time_in_subprocess(python: Path | str, request: dict[str, object]) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as directory:
        exchange_path = Path(directory, "exchange.json")
        exchange_path.write_text(json.dumps(request), encoding="utf-8")
        subprocess.run([python, "-P", __file__, exchange_path], check=True)
        times: dict[str, list[float]] = json.loads(exchange_path.read_text(encoding="utf-8"))
    return times


def handle_request(exchange_path: Path) -> None:
    request = json.loads(exchange_path.read_text(encoding="utf-8"))
    times = time_gensim(**request) if "words" in request else time_sdrindex(**request)
    exchange_path.write_text(json.dumps(times), encoding="utf-8")


def format_median(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}–{max(values):.2f})"


def main() -> None:
    from tabulate import tabulate

    from sdrindex import Index

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    parser.add_argument("--frequent", type=int, default=20_000, help="draw the queries from this many words")
    parser.add_argument("--batch", type=int, default=20_000, help="words in a batch, from the whole vocabulary")
    parser.add_argument("--gensim", type=Path, default=GENSIM_PYTHON, help="a Python that has gensim")
    arguments = parser.parse_args()
    with Index(arguments.index) as index:
        words = index.words()
    queries = random.Random(0).sample(words[: arguments.frequent], min(CALL_COUNT, len(words), arguments.frequent))
    batch = random.Random(0).sample(words, min(arguments.batch, len(words)))
    runs = [
        time_in_subprocess(arguments.gensim, {"words": words, "queries": queries})
        | time_in_subprocess(sys.executable, {"path": arguments.index, "queries": queries, "batch": batch})
        for _ in range(RUN_COUNT)
    ]
    rows = [
        (
            name,
            len(runs[0][name]),
            format_median([statistics.mean(run[name]) for run in runs]),
            statistics.median(run[name][0] for run in runs),
            statistics.median(max(run[name][1:]) for run in runs),
            statistics.median(statistics.median(run[name]) for run in runs),
            format_median([statistics.mean(run[GENSIM]) / statistics.mean(run[name]) for run in runs]),
        )
        for name in runs[0]
    ]
    print(f"{len(words):,} words; milliseconds a query, as the median (and range) of {RUN_COUNT} runs")
    headers = "", "queries", "mean", "first", "slowest later", "median", "speed over gensim's most_similar"
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    if len(sys.argv) == 2 and Path(sys.argv[1]).name == "exchange.json":
        handle_request(Path(sys.argv[1]))
    else:
        main()
