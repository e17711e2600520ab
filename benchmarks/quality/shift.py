"""Whether `shift` ranks words by change and not by frequency, and how long ranking them all takes.

    python -m benchmarks shift INDEX --where "year >= 1945"
    python -m benchmarks shift INDEX --where "year >= 1945" --trials 5

The first prints the time, the correlation of score with frequency, and how many words are significant.
With --trials, the text is also copied to a
new index, with four random pairs of words swapped throughout one side, so that each takes on another's meaning.
Those eight must then stand out among the words that really differ between the sides.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.tools.measuring import measure_command

PAIR_COUNT = 4
TOP_K = 30
ALL_WORDS = 10_000_000


def rank_swapped_words(sides: Sequence[list[str]], words: list[str]) -> dict[str, int | None]:
    """Swap consecutive pairs of `words` in the second of `sides`, build an index, and return each word's shift rank."""
    from sdrindex import Index

    swaps = {word: words[position ^ 1] for position, word in enumerate(words)}
    pattern = re.compile(rf"\b(?:{'|'.join(swaps)})\b", re.IGNORECASE)
    with tempfile.TemporaryDirectory() as directory, Index(Path(directory, "swapped.db")) as index:
        index.add(sides[0], collection="a")
        index.add((pattern.sub(lambda match: swaps[match[0].lower()], text) for text in sides[1]), collection="b")
        index.fit()
        ranks = {shift.word: rank for rank, shift in enumerate(index.shift(topn=ALL_WORDS), 1)}
    return {word: ranks.get(word) for word in words}


def load_side_texts(path: Path, where: str) -> list[list[str]]:
    """Return the texts of the articles that satisfy `where`, and of all the others."""
    from sdrindex.query.filters import select_comparison_sides
    from sdrindex.query.snapshot import SnapshotManager
    from sdrindex.store.articles import get_article_paragraphs
    from sdrindex.store.database import Database

    with SnapshotManager(Database(path)).open_snapshot() as snapshot:
        return [
            [
                "\n\n".join(row[2] for row in get_article_paragraphs(snapshot.connection, article_id))
                for article_id in side.article_ids.tolist()
            ]
            for side in select_comparison_sides(snapshot, where)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--where", required=True, help="the first side; the rest is the second")
    parser.add_argument("--trials", type=int, default=0, help="each builds an index")
    parser.add_argument("--min-paragraphs", type=int, default=50, help="on each side, of a word that may be swapped")
    options = parser.parse_args()

    command = ["shift", "--where", options.where, "-n", ALL_WORDS, "--json", "--db", options.index]
    measurement = measure_command(sys.executable, "-m", "sdrindex", *command)
    rows = json.loads(measurement.output)
    # Imported only now, or its memory would count toward the command's.
    from scipy.stats import pearsonr, spearmanr

    scores, counts = [row["score"] for row in rows], [row["paragraphs_a"] + row["paragraphs_b"] for row in rows]
    seconds = f"{measurement.wall_seconds:.1f} s, {measurement.cpu_seconds:.1f} cpu s"
    print(f"ranking {len(rows):,} words took {seconds} and {measurement.peak_bytes / 1e6:.0f} MB")
    print(
        f"score with frequency: Spearman {spearmanr(scores, counts)[0]:.2f}, Pearson {pearsonr(scores, counts)[0]:.2f}"
    )
    print(f"significant: {sum(row['significant'] for row in rows):,} words")
    print(f"top {TOP_K}: {', '.join(row['word'] for row in rows[:TOP_K])}")

    frequent_words = [
        row["word"] for row in rows if min(row["paragraphs_a"], row["paragraphs_b"]) >= options.min_paragraphs
    ]
    frequent_words = sorted(word for word in frequent_words if word.isalpha())
    sides, hit_count = load_side_texts(options.index, options.where) if options.trials else [], 0
    for seed in range(options.trials):
        ranks = rank_swapped_words(sides, random.Random(seed).sample(frequent_words, 2 * PAIR_COUNT))
        hit_count += sum(rank is not None and rank <= TOP_K for rank in ranks.values())
        print(f"ranks of the swapped words: {ranks}", flush=True)
    if options.trials:
        print(f"in the top {TOP_K}: {hit_count / options.trials:.1f} of {2 * PAIR_COUNT} on average")


if __name__ == "__main__":
    main()
