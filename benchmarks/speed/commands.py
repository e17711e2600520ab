"""Time every command through the shell, Python and HTTP, and print one Markdown table.

python -m benchmarks commands sample.db medium.db large.db

Words and texts are drawn by seed from each index, and come again only if it has too few. A cell is the median of
up to 3 whole processes or 15 warm calls, cut short after half a second; in brackets is the slowest, the first included.
That table is measured on a copy in --work.
Run sdrindex once beforehand, so that its kernels are compiled.

A first table has ratios of whole processes, run in turn: `similar` over a one-command typer program that imports numpy,
and the study commands over `similar`. A cell has the median ratio and the range. --ratios prints only this table.
"""

import argparse
import http.client
import json
import math
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from tabulate import tabulate

from benchmarks.speed.serving import SDRINDEX, run_server
from benchmarks.tools import measuring
from sdrindex import Index, SdrindexError

DB = "copy.db"
ADDED_COLLECTION = "added-by-benchmark"  # the collection that the writing commands fill and empty
INTERFACES = ("shell", "Python", "HTTP")
QUERY_VOCABULARY_SIZE = 20_000  # query words come from this many of the most frequent
PARAGRAPH_SAMPLE_SIZE = 2_000  # drawn for texts, before the short ones are dropped
LARGE_INDEX_WORDS = 1_000_000  # words, from which the commands that read the whole corpus wait for --all
MAX_RUNS = {"shell": 3, "Python": 15, "HTTP": 15}
CELL_BUDGET_SECONDS = 0.5  # a cell starts no further run after this long
SERVER_WARMUP_SECONDS = 2
FIRST_CALL_SUFFIX = ", first call"
TENTH_FILTER, GROUP_EXPRESSION = "id % 10 = 0", "id % 10"
BASELINE_PROGRAM = "import numpy, typer\ndef main(word: str): print(word)\ntyper.run(main)"
BASELINE_ROW = "typer and numpy"
RATIO_WORD_RANKS = slice(100, 1_000)  # by frequency, so that both halves of a small corpus have the word
START_UP_ROUNDS = 11  # of the two quick processes, whose ratio needs more
COUNT_QUERY = "SELECT count(*) FROM word_postings WHERE word = '{}'"


class CommandCall(NamedTuple):
    """One command, as shell arguments, as a Python call and as an HTTP request."""

    shell: list[str]
    python: Callable[[], object]
    route: str | None = None
    body: dict[str, Any] | None = None


class InputSampler:
    """Seeded words, paragraphs and test sets from an index."""

    def __init__(self, index: Index, seed: int) -> None:
        self._random = random.Random(seed)
        self._words = self._cycle_shuffled([word for word in index.words()[:QUERY_VOCABULARY_SIZE] if word.isalpha()])
        self._keys = self._cycle_shuffled([key for (key,) in index.sql("SELECT key FROM articles LIMIT 20000")])
        [(max_doc_id,)] = index.sql("SELECT max(id) FROM documents")
        ids = json.dumps(self._random.sample(range(1, max_doc_id + 1), min(max_doc_id, PARAGRAPH_SAMPLE_SIZE)))
        query = "SELECT text FROM documents WHERE id IN (SELECT value FROM json_each(?)) AND length(text) >= 200"
        self._paragraphs = self._cycle_shuffled([text for (text,) in index.sql(query, [ids])])

    def _cycle_shuffled(self, values: list[str]) -> Iterator[str]:
        if not values:
            sys.exit("the index needs fingerprints, and paragraphs of 200 characters")
        while True:  # only a small index runs out, and starts again
            yield from self._random.sample(values, len(values))

    def sample_words(self, word_count: int) -> list[str]:
        return [next(self._words) for _ in range(word_count)]

    def sample_key(self) -> str:
        return next(self._keys)

    def sample_text(self, paragraph_count: int = 1) -> str:
        return "\n\n".join(next(self._paragraphs) for _ in range(paragraph_count))

    def write_test_set(self, path: str) -> None:
        """The ratings are random, since only the time counts."""
        rows = [f"{','.join(self.sample_words(2))},{self._random.random():.3f}\n" for _ in range(300)]
        Path(path).write_text("".join(["word1,word2,score\n", *rows]), encoding="utf-8")


def build_url(route: str, **parameters: object) -> str:
    return f"{route}?{urlencode(parameters, doseq=True)}"


def build_query_factories(index: Index, inputs: InputSampler) -> dict[str, Callable[[], CommandCall]]:
    """For each row of the table, a function that builds a call with new random inputs."""

    def build_word_call(name: str, parameter: str = "q") -> CommandCall:
        [word] = inputs.sample_words(1)
        return CommandCall([name, word], lambda: getattr(index, name)(word), build_url(name, **{parameter: word}))

    def build_text_call(name: str, text: str) -> CommandCall:
        return CommandCall([name, "--", text], lambda: getattr(index, name)(text), name, {"text": text})

    def build_dense_call(word: str) -> CommandCall:
        return CommandCall(
            ["similar", word, "--dense"],
            lambda: index.similar(word, dense=True),
            build_url("similar", q=word, dense=True),
        )

    def build_compare_call(a: str, b: str) -> CommandCall:
        return CommandCall(["compare", a, b], lambda: index.compare(a, b), "compare", {"a": a, "b": b})

    def build_analogy_call(a: str, b: str, c: str) -> CommandCall:
        return CommandCall(["analogy", a, b, c], lambda: index.analogy(a, b, c), build_url("analogy", a=a, b=b, c=c))

    def build_odd_one_out_call(*words: str) -> CommandCall:
        return CommandCall(["odd-one-out", *words], lambda: index.fits(words), build_url("odd-one-out", word=words))

    def build_classify_call(text: str) -> CommandCall:
        examples = {label: [inputs.sample_text() for _ in range(3)] for label in ("first", "second")}
        records = [{"label": label, "text": example} for label, texts in examples.items() for example in texts]
        Path("examples.json").write_text(json.dumps(records), encoding="utf-8")
        body = {"texts": [text], "examples": examples}
        return CommandCall(
            ["classify", "examples.json", "--", text], lambda: index.classify(text, examples), "classify", body
        )

    def build_trend_call(word: str) -> CommandCall:
        return CommandCall(
            ["trend", word, "--by", GROUP_EXPRESSION],
            lambda: index.trend(word, GROUP_EXPRESSION),
            build_url("trend", word=word, by=GROUP_EXPRESSION),
        )

    def build_key_call(name: str) -> CommandCall:
        key = inputs.sample_key()
        return CommandCall([name, "--", key], lambda: getattr(index, name)(key), build_url(name, key=key))

    def build_sql_call(query: str) -> CommandCall:
        return CommandCall(["sql", query], lambda: index.sql(query))

    def build_plot_call(word: str) -> CommandCall:
        return CommandCall(["plot", "fingerprint", word], lambda: index.plot("fingerprint", word, output="plot.png"))

    return {
        "similar": lambda: build_word_call("similar"),
        "similar --dense": lambda: build_dense_call(*inputs.sample_words(1)),
        "fingerprint": lambda: build_word_call("fingerprint"),
        "compare": lambda: build_compare_call(*inputs.sample_words(2)),
        "analogy": lambda: build_analogy_call(*inputs.sample_words(3)),
        "odd-one-out": lambda: build_odd_one_out_call(*inputs.sample_words(4)),
        "explain": lambda: build_word_call("explain", "a"),
        "senses": lambda: build_word_call("senses"),
        "search, 8 words": lambda: build_text_call("search", " ".join(inputs.sample_text().split()[:8])),
        "keywords, 1 paragraph": lambda: build_text_call("keywords", inputs.sample_text()),
        "slice, 5 paragraphs": lambda: build_text_call("slice", inputs.sample_text(5)),
        "classify, 6 examples": lambda: build_classify_call(inputs.sample_text()),
        "concordance": lambda: build_word_call("concordance", "text"),
        "collocations": lambda: build_word_call("collocations", "word"),
        "trend": lambda: build_trend_call(*inputs.sample_words(1)),
        "distinctive, a tenth": lambda: CommandCall(
            ["distinctive", "--where", TENTH_FILTER],
            lambda: index.distinctive(TENTH_FILTER),
            build_url("distinctive", where=TENTH_FILTER),
        ),
        "topics": lambda: CommandCall(["topics"], index.topics, "topics"),
        "related": lambda: build_key_call("related"),
        "show": lambda: build_key_call("show"),
        "duplicates": lambda: CommandCall(["duplicates"], index.duplicates, "duplicates"),
        "status": lambda: CommandCall(["status"], index.status, "status"),
        "sql, a word's postings": lambda: build_sql_call(COUNT_QUERY.format(*inputs.sample_words(1))),
        "evaluate, 300 pairs": lambda: CommandCall(["evaluate", "pairs.csv"], lambda: index.evaluate("pairs.csv")),
        "export, word2vec binary": lambda: CommandCall(["export", "words.bin"], lambda: index.export("words.bin")),
        "plot fingerprint": lambda: build_plot_call(*inputs.sample_words(1)),
    }


class CommandTimer:
    """Collects the seconds of each run, by table row and interface."""

    def __init__(self, port: int) -> None:
        self.seconds: dict[str, dict[str, list[float]]] = {}
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)

    def wait_for_server(self) -> None:
        """Wait until the server has loaded the map and the bits, which would slow the first rows."""
        for route in ["grid", "complete?q=a"]:
            self._time_call("HTTP", CommandCall([], object, route))
        time.sleep(SERVER_WARMUP_SECONDS)

    def _time_call(self, interface: str, call: CommandCall) -> float:
        start = time.perf_counter()
        if interface == "Python":
            call.python()
        elif interface == "shell":
            name, *rest = call.shell
            measurement = measuring.measure_command(*SDRINDEX, name, "--db", DB, *rest, check=False)
            if measurement.exit_code:
                raise SdrindexError(f"exit code {measurement.exit_code}")
            return measurement.wall_seconds
        else:
            method, body = ("POST", json.dumps(call.body)) if call.body else ("GET", None)
            self._connection.request(method, f"/api/{call.route}", body, {"Content-Type": "application/json"})
            response = self._connection.getresponse()
            response_body = json.load(response)
            if response.status != 200:
                raise SdrindexError(response_body)
        return time.perf_counter() - start

    def _time_call_or_nan(self, row: str, interface: str, call: CommandCall) -> float:
        """Return the call's seconds, or NaN if it fails, so that a failure affects only one cell."""
        try:
            return self._time_call(interface, call)
        except SdrindexError as error:
            print(f"{row}, {interface}: {error}", file=sys.stderr)
            return math.nan

    def time_once(self, row: str, interface: str, call: CommandCall) -> None:
        self.seconds.setdefault(row, {}).setdefault(interface, []).append(self._time_call_or_nan(row, interface, call))

    def time_repeatedly(self, row: str, build_call: Callable[[], CommandCall]) -> None:
        """Time `row` on each interface. The first Python or HTTP call loads caches, so it is recorded separately."""
        for interface in INTERFACES if build_call().route else INTERFACES[:2]:
            self._connection.close()  # the server drops one that is idle
            if interface != "shell":
                self.time_once(f"{row}{FIRST_CALL_SUFFIX}", interface, build_call())
            for _ in range(MAX_RUNS[interface]):
                self.time_once(row, interface, build_call())
                if sum(self.seconds[row][interface]) > CELL_BUDGET_SECONDS:
                    break


def time_writing(timer: CommandTimer, index: Index, inputs: InputSampler, largest_collection: str) -> None:
    """Add articles, compare them with the `largest_collection`, and remove them again."""
    article_keys = count()

    def build_ingest_call() -> CommandCall:
        record = {"id": next(article_keys), "text": inputs.sample_text(10)}
        Path("article.json").write_text(json.dumps(record), encoding="utf-8")
        arguments = ["ingest", "article.json", "--collection", ADDED_COLLECTION]
        return CommandCall(arguments, lambda: index.ingest("article.json", collection=ADDED_COLLECTION))

    def build_shift_call(word: str) -> CommandCall:
        arguments, route = (
            ["shift", word, "--between", largest_collection, ADDED_COLLECTION],
            build_url("shift", word=word, a=largest_collection, b=ADDED_COLLECTION),
        )
        return CommandCall(arguments, lambda: index.shift(word, between=(largest_collection, ADDED_COLLECTION)), route)

    rebuild = CommandCall(["rebuild-fingerprints", "--keep-map"], lambda: index.rebuild_fingerprints(keep_map=True))
    build_ingest_call().python()
    rebuild.python()
    for interface in INTERFACES[:2]:
        timer.time_once("ingest, 10 paragraphs", interface, build_ingest_call())
        timer.time_once("rebuild-fingerprints, after that", interface, rebuild)
    timer.time_repeatedly("changes", lambda: CommandCall(["changes"], index.changes))

    added = index.sql(
        "SELECT text FROM documents d JOIN articles a ON a.id = article_id WHERE collection = ?", [ADDED_COLLECTION]
    )
    keywords = [
        keyword.word for keyword in index.keywords(" ".join(text for (text,) in added), 200) if keyword.word in index
    ]
    shared_words = iter(random.Random(0).sample(keywords, len(keywords)))
    timer.time_repeatedly("shift WORD", lambda: build_shift_call(next(shared_words)))

    for key, interface in enumerate(INTERFACES[:2]):
        arguments = ["remove", "--id", str(key), "--collection", ADDED_COLLECTION]
        timer.time_once(
            "remove, 1 article",
            interface,
            CommandCall(arguments, lambda key=key: index.remove(key, collection=ADDED_COLLECTION)),
        )


def time_whole_corpus(timer: CommandTimer, index: Index) -> None:
    values = [0.02, 0.04]
    calls = {
        "verify": CommandCall(["verify"], index.verify),
        "sweep, 2 sparsities": CommandCall(
            ["sweep", "pairs.csv", "--fresh", "--vary", f"sparsity={','.join(map(str, values))}"],
            lambda: index.sweep("pairs.csv", {"sparsity": values}, fresh=True),
        ),
        "fit": CommandCall(["fit"], index.fit),
    }
    for row, call in calls.items():
        for interface in INTERFACES[:2]:
            timer.time_once(row, interface, call)


def measure_index(db: Path, args: argparse.Namespace) -> dict[str, dict[str, list[float]]]:
    with tempfile.TemporaryDirectory(dir=args.work) as directory, chdir(directory):
        with closing(sqlite3.connect(db)) as original, closing(sqlite3.connect(DB)) as copy:
            original.backup(copy)
        with Index(DB) as index, run_server(DB) as port:
            inputs, timer = InputSampler(index, args.seed), CommandTimer(port)
            inputs.write_test_set("pairs.csv")
            [(words,)] = index.sql("SELECT sum(count) FROM words")
            [(largest_collection,)] = index.sql(
                "SELECT collection FROM articles GROUP BY 1 ORDER BY count(*) DESC LIMIT 1"
            )
            timer.wait_for_server()
            for row, build_call in build_query_factories(index, inputs).items():
                timer.time_repeatedly(row, build_call)
            time_writing(timer, index, inputs, largest_collection)
            if args.all or words < LARGE_INDEX_WORDS:
                time_whole_corpus(timer, index)
            return timer.seconds


def measure_ratios(db: Path, args: argparse.Namespace) -> dict[str, str]:
    """Return, by row, the formatted ratio of a command's wall time to that of its reference in the same round."""
    with tempfile.TemporaryDirectory(dir=args.work) as directory, chdir(directory), Index(db) as index:
        inputs, rng = InputSampler(index, args.seed), random.Random(args.seed)
        words = [word for word in index.words() if word.isalpha()][RATIO_WORD_RANKS]
        factories = build_query_factories(index, inputs)
        factories["similar"] = lambda: CommandCall(["similar", rng.choice(words)], object)
        factories["shift WORD"] = lambda: CommandCall(["shift", rng.choice(words), "--where", "id % 2 = 0"], object)

        def time_process(row: str) -> float:
            if row == BASELINE_ROW:
                return measuring.measure_command(sys.executable, "-c", BASELINE_PROGRAM, "word").wall_seconds
            name, *rest = factories[row]().shell
            measurement = measuring.measure_command(*SDRINDEX, name, "--db", db, *rest, check=False)
            return math.nan if measurement.exit_code else measurement.wall_seconds

        time_process("similar")  # writes the bytecode
        comparisons = [("similar", BASELINE_ROW, START_UP_ROUNDS)]
        study_rows = "trend", "distinctive, a tenth", "topics", "classify, 6 examples", "shift WORD"
        comparisons += [(row, "similar", args.rounds) for row in study_rows]
        return {
            f"{row} / {reference}": format_ratio([(time_process(row), time_process(reference)) for _ in range(rounds)])
            for row, reference, rounds in comparisons
        }


def format_ratio(pairs: list[tuple[float, float]]) -> str:
    """Format the median and range of the ratios in `pairs` of seconds, and the median of their first members."""
    ratios, seconds = [first / second for first, second in pairs], statistics.median(first for first, _ in pairs)
    if math.isnan(sum(ratios)):
        return "failed"
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}), {1000 * seconds:,.0f} ms"


def format_cell(runs: list[float] | None, first: list[float]) -> str:
    if not runs:
        return ""
    if math.isnan(sum(runs)):
        return "failed"
    median, slowest = 1000 * statistics.median(runs), 1000 * max(runs + first)
    return f"{median:,.{int(median < 10)}f} ({slowest:,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dbs", nargs="+", type=lambda path: Path(path).resolve(), metavar="DB")
    parser.add_argument("--all", action="store_true", help="also time verify, sweep and fit on large indexes")
    parser.add_argument("--ratios", action="store_true", help="print only the table of ratios")
    parser.add_argument("--rounds", type=int, default=3, help="for each study command's ratio")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--work", type=lambda path: Path(path).resolve(), help="a directory with space for a copy of the index"
    )
    args = parser.parse_args()
    for db in args.dbs:
        if not db.is_file():
            parser.error(f"{db} is not a file")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    ratios = [measure_ratios(db, args) for db in args.dbs]
    ratio_rows = [[row, *(result[row] for result in ratios)] for row in ratios[0]]
    print(tabulate(ratio_rows, ["from the shell", *(db.stem for db in args.dbs)], "pipe"), end="\n\n", flush=True)
    if args.ratios:
        return
    results = []
    for db in args.dbs:
        start = time.perf_counter()
        results.append(measure_index(db, args))
        print(f"{db.name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    names = dict.fromkeys(row for result in results for row in result if not row.endswith(FIRST_CALL_SUFFIX))
    rows = [
        [
            row,
            *(
                format_cell(
                    result.get(row, {}).get(interface), result.get(row + FIRST_CALL_SUFFIX, {}).get(interface, [])
                )
                for result in results
                for interface in INTERFACES
            ),
        ]
        for row in names
    ]
    header = ["median ms", *(f"{db.stem}: {interface}" for db in args.dbs for interface in INTERFACES)]
    print(tabulate(rows, header, "pipe", disable_numparse=True, colalign=["left", *["right"] * (len(header) - 1)]))


if __name__ == "__main__":
    main()
