"""Score `search` against bm25s, by nDCG@10 on collections whose results people judged.

    python -m benchmarks text_search DIRECTORY... --work DIR [--cross-validate]

Each DIRECTORY has a subdirectory for each collection, in BEIR's layout: corpus.jsonl, queries.jsonl and qrels.tsv.
Each collection gets its own index in DIR, which later runs use again. `text_sets` derives more collections.
Double quotes are removed from queries: their authors meant punctuation, and `search` would require the phrase.

--cross-validate also scores each collection with the reranking weights that are best on all the others, and prints the
weights that are best on all. Each query runs once: its pool's features are recorded, and scored for every setting.
"""

import argparse
import csv
import re
from collections.abc import Sequence
from itertools import product
from math import log2
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import bm25s
import numpy as np
import Stemmer
from tabulate import tabulate

from benchmarks.tools.judged import build_index, read_json_lines
from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import search

TOP_K = 10
BM25_GRID = [(k1, b) for k1 in (0.9, 1.2, 1.5, 2.0) for b in (0.4, 0.6, 0.75, 0.9)]
# Proximity and the dense cosine stay positive: they order the results that BM25 ties, or cannot score.
WEIGHT_GRID = [
    search.RerankWeights(*weights)
    for weights in product((0.3, 0.6), (0, 0.3, 0.6, 0.9), (0.3, 0.6), (0, 0.3, 0.6, 0.9), (0, 0.2, 0.4))
]
DEFAULT_BM25 = "bm25s, k1=1.5, b=0.75"


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    """Return the grade of each relevant document, by query id and document id."""
    grades: dict[str, dict[str, int]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if (grade := int(row["score"])) > 0:
                grades.setdefault(row["query-id"], {})[row["corpus-id"]] = grade
    return grades


def compute_ndcg(ranked: Sequence[str], grades: dict[str, int]) -> float:
    """Return nDCG@10 of the keys `ranked`, with the grade as the gain, as in trec_eval."""

    def compute_dcg(gains: Sequence[int]) -> float:
        return sum(grade / log2(rank + 2) for rank, grade in enumerate(gains[:TOP_K]))

    return compute_dcg([grades.get(key, 0) for key in ranked]) / compute_dcg(sorted(grades.values(), reverse=True))


def rank_with_sdrindex(index: Index, query: str) -> list[str]:
    try:
        return [hit.key for hit in index.search(re.sub('["“”]', " ", query), TOP_K, articles=True)]
    except QueryError:  # only stop words
        return []


def score_weight_grid(index: Index, queries: list[str], query_grades: list[dict[str, int]]) -> np.ndarray:
    """Return the mean nDCG@10 of `queries` for each setting of `WEIGHT_GRID`."""
    key_by_id = {row[0]: row[1] for row in index.sql("SELECT id, key FROM articles")}
    compute_pool_features, totals = search.compute_pool_features, np.zeros(len(WEIGHT_GRID))
    pools: list[search.PoolFeatures] = []

    def record_pool_features(*arguments: Any) -> search.PoolFeatures:
        pools.append(compute_pool_features(*arguments))
        return pools[-1]

    with patch.object(search, "compute_pool_features", record_pool_features):
        for query, grades in zip(queries, query_grades, strict=True):
            ranking = rank_with_sdrindex(index, query)
            if not pools:  # nothing was reranked
                totals += compute_ndcg(ranking, grades)
                continue
            pool = pools.pop()
            keys = np.array([key_by_id[id_] for id_ in pool.article_ids.tolist()], object)
            for row, weights in enumerate(WEIGHT_GRID):
                order = np.argsort(-pool.compute_scores(weights), kind="stable")
                totals[row] += compute_ndcg(list(dict.fromkeys(keys[order])), grades)
    return totals / len(queries)


def select_held_out_scores(grid_scores: np.ndarray) -> list[float]:
    """Return, per row of `grid_scores` (collections × settings), its score at the other rows' best setting."""
    return [row[np.delete(grid_scores, index, 0).mean(axis=0).argmax()] for index, row in enumerate(grid_scores)]


def rank_with_bm25s(corpus: list[dict[str, str]], queries: list[str]) -> dict[tuple[float, float], list[list[str]]]:
    """Return the ranked ids per query for each (k1, b), with the longer English stop list and Snowball stems."""
    options = {"stopwords": "en_plus", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    texts = bm25s.tokenize([f"{record['title']} {record['text']}" for record in corpus], **options)
    query_tokens = bm25s.tokenize(queries, return_ids=False, **options)
    rankings = {}
    for k1, b in BM25_GRID:
        engine = bm25s.BM25(k1=k1, b=b)
        engine.index(texts, show_progress=False)
        indices, scores = engine.retrieve(query_tokens, k=TOP_K, show_progress=False)
        rankings[k1, b] = [
            [corpus[index]["id"] for index in row[values > 0]] for row, values in zip(indices, scores, strict=True)
        ]
    return rankings


def score_collection(
    directory: Path, work_directory: Path, cross_validate: bool
) -> tuple[dict[str, float], np.ndarray]:
    """Return nDCG@10 by system and, with `cross_validate`, for each setting of `WEIGHT_GRID`."""
    corpus = [
        {"id": record["_id"], "title": record.get("title", ""), "text": record["text"]}
        for record in read_json_lines(directory / "corpus.jsonl")
    ]
    grades = read_qrels(directory / "qrels.tsv")
    queries = {
        record["_id"]: record["text"]
        for record in read_json_lines(directory / "queries.jsonl")
        if record["_id"] in grades
    }
    texts, query_grades = list(queries.values()), [grades[key] for key in queries]
    with build_index(corpus, work_directory / f"{directory.name}.db") as index:
        rankings = {"sdrindex": [rank_with_sdrindex(index, text) for text in texts]}
        grid_scores = score_weight_grid(index, texts, query_grades) if cross_validate else np.empty(0)
    for (k1, b), ranking in rank_with_bm25s(corpus, texts).items():
        rankings[f"bm25s, k1={k1}, b={b}"] = ranking
    scores = {name: mean(map(compute_ndcg, ranking, query_grades, strict=True)) for name, ranking in rankings.items()}
    return scores, grid_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    directories = [path.parent for root in arguments.directories for path in sorted(root.glob("*/corpus.jsonl"))]
    if len(directories) < (min_count := 1 + arguments.cross_validate):
        parser.error(f"{len(directories)} subdirectories have a corpus.jsonl, but {min_count} or more are needed")
    results = [score_collection(directory, arguments.work, arguments.cross_validate) for directory in directories]
    scores = {name: [column[name] for column, _ in results] for name in results[0][0]}
    rows = {"sdrindex": scores.pop("sdrindex")}
    if arguments.cross_validate:
        grid_scores = np.array([grid for _, grid in results])
        rows["sdrindex, leave-one-set-out"] = select_held_out_scores(grid_scores)
        print(f"best of {len(WEIGHT_GRID)} on all collections: {WEIGHT_GRID[grid_scores.mean(axis=0).argmax()]}\n")
    tuned = max(scores, key=lambda name: mean(scores[name]))
    rows[f"{DEFAULT_BM25} (the defaults)"] = scores[DEFAULT_BM25]
    rows[f"{tuned} (best of {len(BM25_GRID)})"] = scores[tuned]
    table = [[name, *values, mean(values)] for name, values in rows.items()]
    print(tabulate(table, [f"nDCG@{TOP_K}", *(directory.name for directory in directories), "mean"], "github", ".3f"))


if __name__ == "__main__":
    main()
