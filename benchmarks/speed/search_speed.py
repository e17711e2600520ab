"""Time `search` against SQLite FTS5 with BM25, on an index's own sentences and titles.

    python -m benchmarks search_speed INDEX --work DIR

DIR gets an FTS5 table of the same paragraphs, which later runs use again: empty DIR when the index changes.
Both systems answer in one process, from files that are in the system's cache.
"""

import argparse
import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import mean, median

from tabulate import tabulate

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.store.load_map import load_tokeniser
from sdrindex.text.tokeniser import Tokeniser, find_sentence_starts, split_at_offsets

TOP_K = 10
SENTENCE_WORDS = range(10, 41)
TITLE_WEIGHT = 3  # of FTS5's title column; the text has 1


def sample_queries(index: Index, article_count: int) -> dict[str, list[str]]:
    """Return one sentence and the title of each of up to `article_count` random articles."""
    rng = random.Random(0)
    titled_articles = list(index.sql("SELECT id, title FROM articles WHERE title NOT NULL ORDER BY collection, key"))
    queries: dict[str, list[str]] = {"sentence": [], "title": []}
    for article, title in rng.sample(titled_articles, min(article_count, len(titled_articles))):
        texts = index.sql("SELECT text FROM documents WHERE article_id = ? ORDER BY position", [article])
        sentences = [sentence for (text,) in texts for sentence in split_at_offsets(text, find_sentence_starts(text))]
        if eligible := [sentence for sentence in sentences if len(sentence.split()) in SENTENCE_WORDS]:
            queries["sentence"].append(rng.choice(eligible).replace('"', " "))
            queries["title"].append(title)
    return queries


def build_fts5_index(source: Path, work_directory: Path) -> Path:
    if not (path := work_directory / "fts5.db").exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        (temp_path := work_directory / "unfinished.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(temp_path)) as fts:
            fts.execute("ATTACH ? AS ours", [str(source)])
            fts.executescript(
                """CREATE VIRTUAL TABLE paragraphs USING fts5(title, text, content='', tokenize='porter unicode61');
                INSERT INTO paragraphs (rowid, title, text)
                SELECT d.id, a.title, d.text FROM documents d JOIN articles a ON a.id = d.article_id;
                INSERT INTO paragraphs (paragraphs) VALUES ('optimize');
                CREATE TABLE owners (doc_id INTEGER PRIMARY KEY, article_id);
                INSERT INTO owners SELECT id, article_id FROM documents"""
            )
        temp_path.rename(path)
    return path


def search_fts5(fts: sqlite3.Connection, tokeniser: Tokeniser, text: str) -> list[int]:
    """Return the article ids of the best paragraphs for an OR query of the words of `text`, without stop words."""
    words = dict.fromkeys(filter(tokeniser.is_word, tokeniser.tokenise(text)))
    if not (match := " OR ".join('"{}"'.format(word.replace('"', '""')) for word in words)):
        return []
    rows = fts.execute(
        """SELECT article_id FROM (SELECT rowid AS id, bm25(paragraphs, ?, 1) AS score FROM paragraphs
        WHERE paragraphs MATCH ? ORDER BY score LIMIT 1000) CROSS JOIN owners ON doc_id = id ORDER BY score""",
        (TITLE_WEIGHT, match),
    )
    return list(dict.fromkeys(article for (article,) in rows))[:TOP_K]


def time_queries(search: Callable[[str], object], queries: list[str]) -> tuple[float, float, float]:
    """Return the mean wall time, median wall time and mean CPU time of `search` per query, in milliseconds."""
    times, cpu_start = [], time.process_time()
    for query in queries:
        start = time.perf_counter()
        with suppress(QueryError):  # a title of stop words only
            search(query)
        times.append(1000 * (time.perf_counter() - start))
    return mean(times), median(times), 1000 * (time.process_time() - cpu_start) / len(queries)


def warm_page_cache(path: Path) -> None:
    """Read a file into the system's cache, so that the times leave out the disk."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--queries", type=int, default=300)
    arguments = parser.parse_args()
    with Index(arguments.index) as index:
        queries, peer = sample_queries(index, arguments.queries), build_fts5_index(arguments.index, arguments.work)
        warm_page_cache(arguments.index)
        warm_page_cache(peer)
        with closing(sqlite3.connect(arguments.index)) as connection:
            tokeniser = load_tokeniser(connection)
        with closing(sqlite3.connect(peer)) as fts:
            systems: dict[str, Callable[[str], object]] = {
                "sdrindex": partial(index.search, topn=TOP_K, articles=True),
                "FTS5": partial(search_fts5, fts, tokeniser),
            }
            rows = [
                (kind, name, *time_queries(search, texts))
                for kind, texts in queries.items()
                for name, search in systems.items()
            ]
    print(tabulate(rows, ("query", "system", "mean ms", "median ms", "mean cpu ms"), "github", ".1f"))


if __name__ == "__main__":
    main()
