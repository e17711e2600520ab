"""Rerun the experiments of Silva (2018): the study of its Table 1, and the evaluation of its Tables 7 to 11.

    python -m benchmarks thesis TEST_SETS --db wiki.db [--ingest DUMP ...]

TEST_SETS has the directories similarity, analogy and categories. The tables of docs/thesis.md are printed as Markdown.
The index is only read. After an interruption, run the same command again to resume.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from sdrindex import Index, SdrindexError
from sdrindex.evaluation.reading import TASKS, read_test_sets
from sdrindex.evaluation.scoring import ALL_SECTIONS, MEAN_TEST_SET, Score
from sdrindex.evaluation.sweep import EvaluationConfig, run_sweep
from sdrindex.indexing.session import WriteSession
from sdrindex.store.database import Database

CLUSTERERS = ("kmeans", "som")
# Table 1: each variable's range and fixed value. The thesis's 2 to 5 dump files are fifths of our corpus.
STUDY: dict[str, tuple[list[Any], Any]] = {
    "min_length": ([100, 200, 300, 400, 500], 300),
    "corpus": ([0.4, 0.6, 0.8, 1.0], 0.4),
    "tokens": (["stems", "words"], "words"),
    "terms": ([1_000, 3_000, 5_000, 7_000, 9_000], 5_000),
    "dimensions": ([100, 200, 300, 400, 500, 600, 700], 400),
    "clusters": ([49, 100, 625, 4_096, 16_384], 625),
    "sparsity": ([0.01, 0.02, 0.03, 0.04], 0.02),
}

# The thesis's scores for We-KM-8464, by our names for the test sets and their sections.
SIMILARITY = {
    "men": 0.618,
    "mturk287": 0.548,
    "rg65": 0.638,
    "rw": 0.117,
    "simlex999": 0.160,
    "ws353": 0.578,
    "ws353r": 0.595,
    "ws353s": 0.583,
}
ANALOGY = {"google": 0.176, "msr": 0.180}
GOOGLE = {
    "capital-common-countries": 0.227,
    "capital-world": 0.154,
    "city-in-state": 0.074,
    "currency": 0.009,
    "family": 0.138,
    "gram1-adjective-to-adverb": 0.021,
    "gram2-opposite": 0.000,
    "gram3-comparative": 0.180,
    "gram4-superlative": 0.004,
    "gram5-present-participle": 0.167,
    "gram6-nationality-adjective": 0.443,
    "gram7-past-tense": 0.260,
    "gram8-plural": 0.515,
    "gram9-plural-verbs": 0.160,
}
MSR = {
    "JJ_JJR": 0.058,
    "JJ_JJS": 0.004,
    "JJR_JJ": 0.072,
    "JJR_JJS": 0.018,
    "JJS_JJ": 0.020,
    "JJS_JJR": 0.032,
    "NN_NNPOS": 0.354,
    "NN_NNS": 0.586,
    "NNPOS_NN": 0.422,
    "NNS_NN": 0.540,
    "VB_VBD": 0.132,
    "VB_VBZ": 0.168,
    "VBD_VB": 0.168,
    "VBD_VBZ": 0.006,
    "VBZ_VB": 0.284,
    "VBZ_VBD": 0.018,
}
CATEGORIES = {"ap": 0.440, "bless": 0.550, "battig": 0.275, "esslli1a": 0.680, "esslli2b": 0.525, "esslli2c": 0.489}


def print_table(title: str, rows: list[list[Any]], *headers: str) -> None:
    print(f"### {title}\n\n{tabulate(rows, headers, 'pipe', floatfmt='.3f', missingval='–')}\n", flush=True)


def index_scores(scores: list[Score]) -> dict[tuple[str, str], float]:
    """Return `scores` by (test set, section), without 3CosMul: the thesis answers analogies by 3CosAdd."""
    return {(row.test_set, row.section): row.score for row in scores if row.metric != "3CosMul"}


def run_study(
    session: WriteSession, config: EvaluationConfig, variables: list[str], resume_file: Path, fresh: bool
) -> None:
    """Sweep each of `variables` over its STUDY range with both clusterers, and print Table 1."""
    fixed = {name: value for name, (_, value) in STUDY.items()}
    values = [(name, value) for name in variables for value in STUDY[name][0]]
    points = [{name: value, "clusterer": clusterer} for name, value in values for clusterer in CLUSTERERS]
    point_scores = map(index_scores, run_sweep(session, points, "thesis", fixed, config, resume_file, fresh))
    rows = []
    for name, value in values:
        clusterer_scores = [next(point_scores) for _ in CLUSTERERS]
        scores = [
            by_key.get((test_set, ALL_SECTIONS)) for test_set in ("rg65", MEAN_TEST_SET) for by_key in clusterer_scores
        ]
        rows.append([f"`{name}`", f"**{value}**" if value == fixed[name] else str(value), *scores])
    columns = [f"{test_set}, {clusterer}" for test_set in ("RG-65", "mean") for clusterer in CLUSTERERS]
    print_table("Table 1: one variable at a time", rows, "setting", "value", *columns)


def run_evaluation(session: WriteSession, config: EvaluationConfig, resume_file: Path, fresh: bool) -> None:
    """Score the thesis preset, and print Tables 7 to 11 with the thesis's scores for comparison."""
    our_scores = index_scores(run_sweep(session, [{}], "thesis", {}, config, resume_file, fresh)[0])

    def print_set_table(title: str, thesis_scores: dict[str, float]) -> None:
        rows: list[list[Any]] = [
            [name, score, our_scores.get((name, ALL_SECTIONS))] for name, score in thesis_scores.items()
        ]
        if scored_rows := [row for row in rows if row[2] is not None]:
            rows.append(
                [
                    f"mean of {len(scored_rows)}",
                    fmean(row[1] for row in scored_rows),
                    fmean(row[2] for row in scored_rows),
                ]
            )
        print_table(title, rows, "test set", "thesis", "sdrindex")

    def print_section_table(title: str, test_set: str, thesis_scores: dict[str, float]) -> None:
        rows = [[name, score, our_scores.get((test_set, name))] for name, score in thesis_scores.items()]
        print_table(title, rows, "section", "thesis", "sdrindex")

    print_set_table("Table 7: similarity (Spearman)", SIMILARITY)
    print_set_table("Table 8: analogies (accuracy)", ANALOGY)
    print_section_table("Table 9: Google analogies by section", "google", GOOGLE)
    print_section_table("Table 10: MSR analogies by section", "msr", MSR)
    print_set_table("Table 11: categories (purity)", CATEGORIES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test_sets", type=Path)
    parser.add_argument("--db", type=Path, required=True, help="an index; it needs no fingerprints")
    parser.add_argument("--ingest", nargs="+", metavar="DUMP", help="first store these files or directories in it")
    parser.add_argument("--only", nargs="+", choices=[*STUDY, "evaluation"], default=[*STUDY, "evaluation"])
    parser.add_argument("--resume-file", type=Path, help="default: the index's name plus .sweep.jsonl")
    parser.add_argument("--fresh", action="store_true", help="compute finished points again")
    options = parser.parse_args()

    sets = read_test_sets(options.test_sets)
    if options.ingest:
        with Index(options.db, progress=True) as index:
            index.ingest(options.ingest)
    resume_arguments = options.resume_file or Path(f"{options.db}.sweep.jsonl"), options.fresh
    with closing(Database(options.db)) as database, database.open_reader() as connection:
        session = WriteSession(database, connection, True)
        if variables := [name for name in STUDY if name in options.only]:
            run_study(session, EvaluationConfig(sets, ["similarity"], vectors=["bits"]), variables, *resume_arguments)
        if "evaluation" in options.only:
            run_evaluation(session, EvaluationConfig(sets, TASKS, vectors=["bits"]), *resume_arguments)


if __name__ == "__main__":
    try:
        main()
    except SdrindexError as error:
        sys.exit(str(error))
