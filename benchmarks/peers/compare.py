"""Time and score sdrindex against gensim, fastText and SQLite FTS5, from dump to usable vectors.

    python -m benchmarks compare CORPUS_DIR TEST_SETS_DIR --work DIR

CORPUS_DIR holds part-*.json.xz and update.json.xz, as wikiextractor JSON lines. Each result is saved in
DIR/results as soon as it exists, and the tables show all that is saved there, so a later run can repeat
some steps only: --peers none --steps build,score. The benchmark `builds` times builds and updates more closely.
"""

import argparse
import json
import lzma
import random
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import xxhash

from benchmarks.peers import jobs as peers
from benchmarks.peers.jobs import GENSIM_JOB, GENSIM_PYTHON, PEERS
from benchmarks.peers.tables import format_report
from benchmarks.tools.measuring import measure_command

STEPS = ("build", "cores", "fts5", "queries", "compiling", "growth", "score")
SDRINDEX = Path(sys.executable).with_name("sdrindex")
PEER_JOB = (sys.executable, peers.__file__)
SEED = 0


@dataclass(frozen=True)
class Workspace:
    """The inputs of a comparison, and the directory with its vectors and results."""

    directory: Path
    corpus: Path
    test_sets: Path = Path()

    @property
    def dumps(self) -> list[Path]:
        """The parts, then the update."""
        return [*sorted(self.corpus.glob("part-*.json.xz")), self.corpus / "update.json.xz"]

    def reset_database(self, name: str) -> Path:
        """Delete the files of the database `name`, and return its path."""
        for path in self.directory.glob(f"{name}.db*"):
            path.unlink()
        return self.directory / f"{name}.db"

    def save_result(self, name: str, result: Any) -> None:
        (self.directory / "results" / f"{name}.json").write_text(json.dumps(result, indent=1))
        print(f"saved {name}", file=sys.stderr)

    def delete_results(self, *names: str) -> None:
        for name in names:
            (self.directory / "results" / f"{name}.json").unlink(missing_ok=True)

    def time_command(self, name: str, *command: object) -> None:
        """Run `command`, and save its Measurement as the result `name`."""
        self.save_result(name, asdict(measure_command(*command)))

    def load_results(self) -> dict[str, Any]:
        return {path.stem: json.loads(path.read_text()) for path in self.directory.glob("results/*.json")}


def run_in_subprocess(job: Callable[..., Any], *arguments: Any) -> Any:
    """Return `job(*arguments)` from a new process, so that this one stays small and jobs share no state."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def write_dump(path: Path, articles: Sequence[dict[str, Any]]) -> None:
    with lzma.open(path, "wt", preset=1) as dump:
        dump.writelines(json.dumps(article) + "\n" for article in articles)


def load_shuffled_articles(dumps: Sequence[Path]) -> list[dict[str, Any]]:
    articles = [article for dump in dumps for article in peers.read_articles(dump)]
    return sorted(articles, key=lambda article: xxhash.xxh64_intdigest(str(article["id"]).encode(), SEED))


def write_tenth(dumps: Sequence[Path], path: Path) -> None:
    write_dump(path, load_shuffled_articles(dumps)[::10])


def write_subset(dumps: Sequence[Path], max_words: int, directory: Path) -> None:
    """Write a seeded sample of about `max_words` words to `directory` as dumps. The last 1% are the update."""
    selected, word_count, base_count = [], 0, 0
    for article in load_shuffled_articles(dumps):
        if word_count >= max_words:
            break
        selected.append(article)
        word_count += len(article["text"].split())
        base_count += word_count <= 0.99 * max_words
    base_count = min(base_count, len(selected) - 1)
    parts = min(len(dumps) - 1, base_count)
    directory.mkdir(exist_ok=True)
    for part in range(parts):
        write_dump(directory / f"part-{part + 1}.json.xz", selected[part:base_count:parts])
    write_dump(directory / "update.json.xz", selected[base_count:])


def train_peers(workspace: Workspace, selected: Sequence[str]) -> None:
    tokens = workspace.directory / "tokens.txt"
    if selected or "tokenise" not in workspace.load_results():
        workspace.time_command("tokenise", *PEER_JOB, "tokenise", tokens, *workspace.dumps)
    # A shared machine's speed drifts, so the closest competitor runs immediately before the sdrindex build.
    for peer in sorted(selected, key=lambda name: name == "cbow"):
        workspace.delete_results(peer, f"scores-{peer}")
        workspace.time_command(peer, *peers.build_training_command(peer, tokens, workspace.directory))


def time_small_build(workspace: Workspace, *prefix: str) -> float:
    """Return the seconds of a small build and update, which call every kernel. `prefix` precedes each command."""
    articles, characters = [], 0
    for article in (article for dump in workspace.dumps for article in peers.read_articles(dump)):
        articles.append(article)
        if (characters := characters + len(article["text"])) > 500_000:
            break
    database, dump, wall_seconds = workspace.reset_database("small"), workspace.directory / "small.json.xz", 0.0
    for batch in (articles[:-1], articles[-1:]):
        write_dump(dump, batch)
        wall_seconds += measure_command(*prefix, SDRINDEX, "ingest", dump, "--rebuild", "--db", database).wall_seconds
    return wall_seconds


def measure_compilation(workspace: Workspace) -> None:
    """Time a small build with an empty kernel cache, and again with the cache filled."""
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first-run", "second-run"):
            workspace.save_result(
                name, {"wall_seconds": time_small_build(workspace, "env", f"NUMBA_CACHE_DIR={cache}")}
            )


def measure_growth(workspace: Workspace) -> None:
    """Fit a map on a tenth of the articles, and add the rest under it."""
    database, tenth = workspace.reset_database("grown"), workspace.directory / "tenth.json.xz"
    run_in_subprocess(write_tenth, workspace.dumps, tenth)
    measure_command(SDRINDEX, "ingest", tenth, "--rebuild", "--db", database)
    measure_command(SDRINDEX, "ingest", *workspace.dumps, "--rebuild", "--keep-map", "--db", database)
    workspace.save_result("scores-grown", run_in_subprocess(score_system, workspace, "grown"))


def measure_build(workspace: Workspace) -> None:
    """Time the ingest and rebuild of all dumps, and record the index's size."""
    database = workspace.reset_database("full")
    workspace.delete_results("rebuild", "index-bytes", "queries", "scores-sdrindex")
    workspace.time_command("ingest", SDRINDEX, "ingest", *workspace.dumps, "--db", database)
    workspace.time_command("rebuild", SDRINDEX, "rebuild-fingerprints", "--db", database)
    workspace.save_result("index-bytes", sum(path.stat().st_size for path in workspace.directory.glob("full.db*")))


def measure_one_core(workspace: Workspace) -> None:
    """Time the first rebuild on one core."""
    database = workspace.reset_database("one-core")
    measure_command(SDRINDEX, "ingest", *workspace.dumps, "--db", database)
    workspace.time_command("rebuild-one-core", "taskset", "-c", 0, SDRINDEX, "rebuild-fingerprints", "--db", database)
    workspace.reset_database("one-core")


def measure_queries(workspace: Workspace) -> None:
    """Time `similar` and gensim's equivalent as whole processes. In-process calls have a separate benchmark."""
    database, vectors = workspace.directory / "full.db", min(workspace.directory.glob("*.kv"), default=None)
    if vectors is None or not database.exists():
        print("queries left out: they need the build step, and cbow or skipgram", file=sys.stderr)
        return
    with closing(sqlite3.connect(database)) as connection:
        frequent = connection.execute("SELECT word FROM words WHERE count >= 20 ORDER BY count DESC, word LIMIT 20000")
        words = random.Random(SEED).sample([word for (word,) in frequent if word.isalpha()], 7)
    pairs = [
        (
            measure_command(SDRINDEX, "similar", word, "--db", database),
            measure_command(*GENSIM_JOB, "similar", vectors, word),
        )
        for word in words
    ]
    workspace.save_result("queries", [median(run.wall_seconds for run in runs) for runs in zip(*pairs, strict=True)])


def score_systems(workspace: Workspace) -> None:
    """Score sdrindex and each trained peer that has no saved scores."""
    results = workspace.load_results()
    systems = [peer for peer in PEERS if peer in results and f"scores-{peer}" not in results]
    for system in systems + ["sdrindex"] * ("rebuild" in results):
        workspace.save_result(f"scores-{system}", run_in_subprocess(score_system, workspace, system))


def score_system(workspace: Workspace, system: str) -> dict[str, list[dict[str, Any]]]:
    """Return the scores of `system` on the whole test sets and on their half 1."""
    from sdrindex.evaluation.reading import read_test_sets
    from sdrindex.evaluation.scoring import evaluate

    sets = read_test_sets(workspace.test_sets)

    def score_spaces(spaces: Sequence[Any]) -> dict[str, list[dict[str, Any]]]:
        parts = {"whole": None, "half 1": 1}
        return {part: [asdict(row) for row in evaluate(spaces, sets, half=parts[part])] for part in parts}

    if system in PEERS:
        words = {word for test_set in sets for item in test_set.items for word in item}
        return score_spaces([peers.load_peer_space(system, workspace.directory, words)])
    from sdrindex import Index

    with Index(workspace.directory / ("grown.db" if system == "grown" else "full.db")) as index:
        suffix = ", map of a tenth" if system == "grown" else ""
        return score_spaces([replace(space, name=space.name + suffix) for space in index.spaces()])


def make_list_parser(allowed: Sequence[str]) -> Callable[[str], list[str]]:
    """Return an argparse type for `none` or a comma-separated subset of `allowed`."""

    def parse_list(text: str) -> list[str]:
        selected = [] if text == "none" else text.split(",")
        if not set(selected) <= set(allowed):
            raise argparse.ArgumentTypeError(f"choose from {','.join(allowed)}, or none")
        return selected

    return parse_list


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, metavar="CORPUS_DIR")
    parser.add_argument("test_sets", type=Path, metavar="TEST_SETS_DIR")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR")
    parser.add_argument("--peers", type=make_list_parser(PEERS), default=PEERS, help=f"to train: {','.join(PEERS)}")
    parser.add_argument("--steps", type=make_list_parser(STEPS), default=STEPS, help=f"to run: {','.join(STEPS)}")
    parser.add_argument("--words", type=int, metavar="N", help="use a seeded subset of about N words")
    options = parser.parse_args()
    workspace = Workspace(options.work, options.corpus, options.test_sets)
    if len(workspace.dumps) < 2 or not workspace.dumps[-1].exists() or not workspace.test_sets.exists():
        parser.error("CORPUS_DIR needs part-*.json.xz and update.json.xz, and TEST_SETS_DIR must exist")
    if "fasttext" in options.peers and not shutil.which("fasttext"):
        parser.error("fasttext is not installed: install it, or pass --peers cbow,skipgram")
    if not GENSIM_PYTHON.exists():
        parser.error("gensim's environment is missing: the README has the command that makes it")
    (workspace.directory / "results").mkdir(parents=True, exist_ok=True)
    inputs = [str(path.resolve()) for path in (workspace.corpus, workspace.test_sets)] + [options.words]
    if workspace.load_results().get("inputs", inputs) != inputs:
        parser.error(f"{workspace.directory} holds results for other inputs: choose another --work")
    workspace.save_result("inputs", inputs)
    if options.words:
        subset = Workspace(workspace.directory, workspace.directory / "subset", workspace.test_sets)
        if not subset.dumps[-1].exists():
            run_in_subprocess(write_subset, workspace.dumps, options.words, subset.corpus)
        workspace = subset

    train_peers(workspace, options.peers)
    if "fts5" in options.steps:
        workspace.time_command("fts5", *PEER_JOB, "fts5", workspace.reset_database("fts5"), *workspace.dumps)
    if "build" in options.steps:
        time_small_build(workspace)  # compiles the kernels, which happens once after installing
    steps = {
        "build": measure_build,
        "cores": measure_one_core,
        "queries": measure_queries,
        "compiling": measure_compilation,
        "growth": measure_growth,
        "score": score_systems,
    }
    for name, run_step in steps.items():
        if name in options.steps:
            run_step(workspace)
    print(format_report(workspace.load_results()), end="")


if __name__ == "__main__":
    main()
