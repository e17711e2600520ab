"""Time a full build and a 1% update against gensim's CBOW, the fastest word2vec, with the two sides alternating.

    python -m benchmarks builds CORPUS_DIR --work DIR [--words 4000000]

CORPUS_DIR holds part-*.json.xz, from which both sides build, and update.json.xz, as wikiextractor JSON lines.
Each command is a process of its own, after an untimed small build that compiles the kernels. A ratio is the median of
the ratios of neighbouring runs. `--reuse` keeps the builds in DIR, and repeats only the updates.
"""

import argparse
import json
import shutil
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.peers import jobs as peers
from benchmarks.peers.compare import PEER_JOB, SDRINDEX, Workspace, run_in_subprocess, time_small_build, write_subset
from benchmarks.peers.jobs import GENSIM_JOB
from benchmarks.peers.tables import format_number, format_table
from benchmarks.tools.measuring import measure_command

ARTICLE_COUNT = 15
RATIOS = (
    ("CBOW: build, s", "build, s"),
    ("CBOW: online update, s", "update with rebuild, s"),
    ("the update's rebuild, s", "rebuild-fingerprints --all, s"),
    ("in one process: one article with rebuild, s", "in one process: rebuild_fingerprints(all=True), s"),
    ("index, MB", "text, MB"),
)

type Samples = defaultdict[str, list[float]]


def measure_builds(workspace: Workspace, samples: Samples) -> None:
    """Build a CBOW model and then an index from all dumps but the last, and add their figures to `samples`."""
    dumps, tokens = workspace.dumps[:-1], workspace.directory / "tokens.txt"
    tokenise = measure_command(*PEER_JOB, "tokenise", tokens, *dumps)
    train = measure_command(*GENSIM_JOB, "cbow-model", tokens, workspace.directory / "cbow.model")
    database = workspace.reset_database("base")
    ingest = measure_command(SDRINDEX, "ingest", *dumps, "--db", database)
    rebuild = measure_command(SDRINDEX, "rebuild-fingerprints", "--db", database)
    for prefix, runs in (("CBOW: ", (tokenise, train)), ("", (ingest, rebuild))):
        samples[f"{prefix}build, s"].append(sum(run.wall_seconds for run in runs))
        samples[f"{prefix}build, processor s"].append(sum(run.cpu_seconds for run in runs))
        samples[f"{prefix}build, peak MB"].append(max(run.peak_bytes for run in runs) / 1e6)
    samples["ingest alone, s"].append(ingest.wall_seconds)
    samples["index, MB"].append(database.stat().st_size / 1e6)
    samples["text, MB"].append(json.loads(tokenise.output)["text_bytes"] / 1e6)


def copy_base_index(workspace: Workspace) -> Path:
    return Path(shutil.copy(workspace.directory / "base.db", workspace.reset_database("updated")))


def measure_updates(workspace: Workspace, samples: Samples) -> None:
    """Add the last dump to the CBOW model and to copies of the index, and add the times to `samples`."""
    update, directory, database = workspace.dumps[-1], workspace.directory, copy_base_index(workspace)

    def time_command(name: str, *command: object) -> str:
        run = measure_command(*command)
        samples[name].append(run.wall_seconds)
        return run.output

    time_command(
        "CBOW: online update, s", *GENSIM_JOB, "cbow-update", directory / "cbow.model", update, directory / "up"
    )
    time_command("update with rebuild, s", SDRINDEX, "ingest", update, "--rebuild", "--db", database)
    measure_command(SDRINDEX, "ingest", update, "--db", copy_base_index(workspace))
    rebuild = SDRINDEX, "rebuild-fingerprints", "--json", "--db", database
    samples["fingerprints recomputed"].append(
        json.loads(time_command("the update's rebuild, s", *rebuild))["recomputed"]
    )
    report = json.loads(time_command("rebuild-fingerprints --all, s", *rebuild, "--all"))
    samples["fingerprints"].append(report["fingerprints"])
    samples["fingerprints that --all changed"].append(report["changed"])


def count_moved_assignments(workspace: Workspace) -> int:
    """Return the number of the base index's paragraphs that have another cluster after the update."""
    with closing(sqlite3.connect(workspace.directory / "updated.db")) as connection:
        connection.execute("ATTACH ? AS base", (str(workspace.directory / "base.db"),))
        select = "SELECT doc_id, cluster_id FROM {}.assignments".format
        return connection.execute(f"SELECT count(*) FROM ({select('base')} EXCEPT {select('main')})").fetchone()[0]


def time_single_articles(workspace: Workspace) -> tuple[float, float]:
    """Return the seconds of (adding an article of middling length with its rebuild, recomputing every word)."""
    from sdrindex import Index

    articles = sorted(peers.read_articles(workspace.dumps[-1]), key=lambda article: len(article["text"]))
    seconds = []
    with Index(copy_base_index(workspace)) as index:
        for article in articles[max(len(articles) - ARTICLE_COUNT, 0) // 2 :][:ARTICLE_COUNT]:
            start = time.perf_counter()
            index.add([article], rebuild=True)
            seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        index.rebuild_fingerprints(all=True)
        return median(seconds), time.perf_counter() - start


def format_samples(title: str, samples: dict[str, list[float]]) -> str:
    rows = [[name, *(format_number(reduce(runs)) for reduce in (median, min, max))] for name, runs in samples.items()]
    return format_table(title, ["", "median", "lowest", "highest"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, metavar="CORPUS_DIR")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR")
    parser.add_argument("--words", type=int, metavar="N", help="use a seeded subset of about N words")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--reuse", action="store_true")
    options = parser.parse_args()
    workspace, samples = Workspace(options.work, options.corpus), defaultdict[str, list[float]](list)
    options.work.mkdir(parents=True, exist_ok=True)
    if options.words:
        run_in_subprocess(write_subset, workspace.dumps, options.words, options.work / "subset")
        workspace = Workspace(options.work, options.work / "subset")
    time_small_build(workspace)
    for _ in range(0 if options.reuse else options.repeats):
        measure_builds(workspace, samples)
    for _ in range(options.repeats):
        measure_updates(workspace, samples)
    samples["assignments that moved"].append(run_in_subprocess(count_moved_assignments, workspace))
    for _ in range(options.repeats):
        for name, seconds in zip(RATIOS[3], run_in_subprocess(time_single_articles, workspace), strict=True):
            samples[name].append(seconds)
    ratios = {
        f"{first} / {second}": [a / b for a, b in zip(samples[first], samples[second], strict=True)]
        for first, second in RATIOS
        if first in samples
    }
    print(format_samples("Figures", samples) + format_samples("Ratios", ratios), end="")


if __name__ == "__main__":
    main()
