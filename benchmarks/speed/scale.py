"""Build and update an index at one or more sizes, from text generated out of a corpus.

    python -m benchmarks scale DUMP... --update UPDATE [--words 40_000_000 400_000_000] [--corpus DIRECTORY] [--verify]

The generated files are uncompressed JSON lines; see dumps.py. In `--corpus` they are kept and used again, and a
smaller size takes the first of them.
"""

import argparse
import json
import sys
import tempfile
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.tools.measuring import measure_command

SDRINDEX = (sys.executable, "-m", "sdrindex")
DUMPS = (sys.executable, "-m", "benchmarks.tools.dumps")


class Corpus(NamedTuple):
    files: list[Path]
    word_count: int
    text_bytes: int


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="+")
    parser.add_argument("--corpus", type=Path, help="a directory that keeps the generated text between runs")
    parser.add_argument("--work", type=Path, help="an existing directory for temporary indexes")


def prepare_corpus(directory: Path, min_words: int, dumps: list[str]) -> Corpus:
    """Return the first files in `directory` with `min_words` in all, after generating them from `dumps` if need be."""
    directory.mkdir(parents=True, exist_ok=True)
    sizes_path = directory / ".sizes.json"
    if not sizes_path.exists() or sum(file["words"] for file in json.loads(sizes_path.read_text())) < min_words:
        sizes_path.unlink(missing_ok=True)
        sizes_path.write_text(measure_command(*DUMPS, "grown", directory, min_words, *dumps).output)
    files = json.loads(sizes_path.read_text())
    files = files[: bisect_left(list(accumulate(file["words"] for file in files)), min_words) + 1]
    word_count, text_bytes = (sum(file[name] for file in files) for name in ("words", "bytes"))
    return Corpus([directory / file["name"] for file in files], word_count, text_bytes)


def measure_size(word_count: int, args: argparse.Namespace, temp_directory: Path) -> dict[str, float]:
    corpus = prepare_corpus(args.corpus or temp_directory / "corpus", word_count, args.dumps)
    db = temp_directory / f"{word_count}.db"
    build = measure_command(*SDRINDEX, "ingest", *corpus.files, "--rebuild", "--db", db)
    status = json.loads(measure_command(*SDRINDEX, "status", "--json", "--db", db).output)
    update = measure_command(
        *SDRINDEX, "ingest", args.update, "--collection", "update", "--rebuild", "--keep-map", "--db", db
    )
    if args.verify:
        measure_command(*SDRINDEX, "verify", "--db", db)
    db.unlink()
    return {
        "words, millions": round(corpus.word_count / 1e6),
        "distinct words": status["words"],
        "fingerprints": status["fingerprints"],
        "build, s": build.wall_seconds,
        "build, cpu s": build.cpu_seconds,
        "build, peak GB": build.peak_bytes / 1e9,
        "update, s": update.wall_seconds,
        "update, peak GB": update.peak_bytes / 1e9,
        "file, GB": status["bytes"] / 1e9,
        "file / plain text": status["bytes"] / corpus.text_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--update", required=True)
    parser.add_argument("--words", type=int, nargs="+", default=[40_000_000, 400_000_000])
    parser.add_argument("--verify", action="store_true")
    args = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory(dir=args.work) as temp_directory:
        for word_count in args.words:
            results.append(measure_size(word_count, args, Path(temp_directory)))
            print(json.dumps(results[-1]), file=sys.stderr, flush=True)
    rows = [(name, *(result[name] for result in results)) for name in results[0]]
    print(tabulate(rows[1:], tuple(map(str, rows[0])), "github", floatfmt=",.2f"))


if __name__ == "__main__":
    main()
