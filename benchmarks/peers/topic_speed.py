"""Time `topics` and `related` on a built index, against gensim's LDA on the same words.

    python -m benchmarks topic_speed INDEX [--lda articles|paragraphs]... [--passes N]

`topics` is the whole shell command. LDA is its training alone, with no perplexity estimates, on words that are
already counted. It can take whole articles as its texts, or paragraphs as `topics` does.
"""

import argparse
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.tools.measuring import measure_command
from sdrindex import Index
from sdrindex.store import articles, tokens
from sdrindex.store.load_map import load_tokeniser

GENSIM_PYTHON = Path(__file__).parents[2] / ".gensim" / "bin" / "python"
TOPIC_COUNT, RUN_COUNT, QUERY_COUNT = 20, 3, 30
UNITS = ("articles", "paragraphs")

type Timing = tuple[float, float]  # wall and processor seconds


def time_command(index: Index, *arguments: object) -> Timing:
    """Return the fastest of RUN_COUNT runs of `sdrindex` with `arguments` on `index`."""
    runs = [measure_command(sys.executable, "-m", "sdrindex", *arguments, "--db", index.path) for _ in range(RUN_COUNT)]
    return min((run.wall_seconds, run.cpu_seconds) for run in runs)


def time_related(index: Index, keys: list[str]) -> list[Timing]:
    """Time `index.related` for each of `keys` in this process, omitting the first call as a warm-up."""
    timings = []
    for key in keys:
        wall, cpu = time.perf_counter(), time.process_time()
        index.related(key)
        timings.append((time.perf_counter() - wall, time.process_time() - cpu))
    return timings[1:]


def time_lda(index: Index, unit: str, passes: int) -> Timing:
    """Time gensim's LDA on the stored word ids, without stop words, with one text per `unit`."""
    with tempfile.TemporaryDirectory() as directory, closing(sqlite3.connect(index.path)) as connection:
        doc_ids, article_ids = articles.get_document_article_pairs(connection)
        texts = tokens.load_token_ids(connection, doc_ids)
        texts = texts.filter_entries(texts.indices >= len(load_tokeniser(connection).reserved_tokens))
        if unit == "articles":
            texts = texts._replace(indptr=texts.indptr[np.flatnonzero(np.diff(article_ids, prepend=0, append=0))])
        path = Path(directory, "words.txt")
        with path.open("w", encoding="utf-8") as lines:
            lines.writelines(" ".join(map(str, text.tolist())) + "\n" for text in texts.split_rows())
        wall, cpu = measure_command(
            GENSIM_PYTHON, Path(__file__).with_name("lda_job.py"), path, TOPIC_COUNT, passes
        ).output.split()
    return float(wall), float(cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--lda", choices=UNITS, action="append", default=[])
    parser.add_argument("--passes", type=int, default=1)
    arguments = parser.parse_args()
    with Index(arguments.index) as index:
        keys = [key for (key,) in index.sql("SELECT key FROM articles ORDER BY key")]
        keys = random.Random(0).choices(keys, k=QUERY_COUNT + 1)
        rows = {f"topics -n {TOPIC_COUNT}": time_command(index, "topics", "-n", TOPIC_COUNT)}
        rows["related, from the shell"] = time_command(index, "related", keys[0])
        warm_timings = time_related(index, keys)
        rows |= {
            "related, warm: median": statistics.median_low(warm_timings),
            "related, warm: slowest": max(warm_timings),
        }
        for unit in arguments.lda:
            rows[f"LDA on {unit}, passes={arguments.passes}"] = time_lda(index, unit, arguments.passes)
    print(tabulate([(name, *timing) for name, timing in rows.items()], ("", "wall s", "cpu s"), floatfmt=".2f"))


if __name__ == "__main__":
    main()
