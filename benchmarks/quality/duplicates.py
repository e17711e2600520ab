"""Find planted copies with `duplicates` and with datasketch's MinHash LSH, and time both.

    python -m benchmarks duplicates DUMP... [--articles N] [--shortest WORDS] [--no-peer] [--work DIRECTORY]

One article in ten gets a copy with 5% of its words, and at least one, replaced by other words of the corpus.
Only articles of 10 words or more are copied, since in shorter ones a single word is far more than 5%.
Real corpora have near copies of their own, so `precision` also accepts a pair whose words difflib finds 70% similar;
`planted only` does not. Pairs are those within a group. datasketch gets the shingles and threshold with the best F1.
"""

import argparse
import difflib
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet
from tabulate import tabulate

from sdrindex import Index

REPLACED_SHARE = 0.05
MIN_DIFFLIB_RATIO = 0.7
PEER_SETTINGS = {1: (0.7, 0.8), 2: (0.5, 0.6, 0.7), 3: (0.4, 0.5, 0.6)}  # words in a shingle: thresholds
type Pairs = set[tuple[int, int]]


def read_articles(dumps: Sequence[str], max_articles: int | None, directory: Path) -> list[str]:
    with Index(directory / "source.db") as index:
        index.ingest(dumps)
        query = "SELECT group_concat(text, char(10, 10)) FROM documents GROUP BY article_id LIMIT ?"
        return [text for (text,) in index.sql(query, (max_articles or -1,))]


def plant_copies(texts: list[str], min_word_count: int) -> tuple[list[str], Pairs]:
    rng = random.Random(0)
    pool = [word for text in rng.sample(texts, min(len(texts), 300)) for word in text.split()]
    long_enough = [number for number, text in enumerate(texts) if len(text.split()) >= min_word_count]
    originals, copies = rng.sample(long_enough, min(len(long_enough), len(texts) // 10)), []
    for original in originals:
        parts = re.split(r"(\s+)", texts[original])
        words = range(0, len(parts), 2)
        for index in rng.sample(words, max(1, round(REPLACED_SHARE * len(words)))):
            parts[index] = rng.choice(pool)
        copies.append("".join(parts))
    return texts + copies, {(original, len(texts) + number) for number, original in enumerate(originals)}


def time_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    return function(*arguments), time.perf_counter() - wall, time.process_time() - cpu


def list_pairs(groups: Iterable[Iterable[int]]) -> Pairs:
    return {pair for group in groups for pair in combinations(sorted(group), 2)}


def find_with_sdrindex(path: Path, where: str | None = None) -> Pairs:
    with Index(path) as index:
        return list_pairs(map(int, group.keys) for group in index.duplicates(where=where))


def compute_minhashes(texts: list[str], size: int) -> list[object]:
    from datasketch import MinHash

    def extract_shingles(text: str) -> set[bytes]:
        words = re.findall(r"\w+", text.lower())
        return {" ".join(words[index : index + size]).encode() for index in range(max(len(words) - size + 1, 1))}

    return list(MinHash.generator(map(extract_shingles, texts), num_perm=128))


def find_with_datasketch(minhashes: list[object], threshold: float) -> Pairs:
    from datasketch import MinHashLSH

    lsh, groups = MinHashLSH(threshold, 128), DisjointSet(range(len(minhashes)))
    for number, minhash in enumerate(minhashes):
        for other in lsh.query(minhash):
            groups.merge(number, other)
        lsh.insert(number, minhash)
    return list_pairs(groups.subsets())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps", nargs="+")
    parser.add_argument("--articles", type=int, help="use only the first N articles")
    parser.add_argument("--shortest", type=int, default=10, help="minimum word count of an article that is copied")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--work", type=Path)
    args = parser.parse_args()

    @cache
    def is_near_duplicate(a: int, b: int) -> bool:
        matcher = difflib.SequenceMatcher(None, *(re.findall(r"\w+", texts[row].lower()) for row in (a, b)))
        return matcher.quick_ratio() >= MIN_DIFFLIB_RATIO and matcher.ratio() >= MIN_DIFFLIB_RATIO

    def score_pairs(pairs: Pairs) -> tuple[float, float, float]:
        hits, others = len(pairs & planted), sorted(pairs - planted)
        sampled = random.Random(0).sample(others, min(len(others), 500))
        accepted_count = len(others) * sum(is_near_duplicate(*pair) for pair in sampled) / max(len(sampled), 1)
        return hits / len(planted), (hits + accepted_count) / max(len(pairs), 1), hits / max(len(pairs), 1)

    with tempfile.TemporaryDirectory(dir=args.work) as directory:
        texts, planted = plant_copies(read_articles(args.dumps, args.articles, Path(directory)), args.shortest)
        path = Path(directory, "planted.db")
        with Index(path) as index:
            _, *ingest = time_call(index.add, ({"id": n, "part": n % 4, "text": text} for n, text in enumerate(texts)))
        find_with_sdrindex(path, "part = 0")  # loads the compiled code
        pairs, *seconds = time_call(find_with_sdrindex, path)
        rows = [("sdrindex duplicates", *score_pairs(pairs), *seconds)]
        rows += [
            (f"  on {n}/4 of the articles", *[None] * 3, *time_call(find_with_sdrindex, path, f"part < {n}")[1:])
            for n in (1, 2)
        ]
        rows.append(("  the ingest before it", *[None] * 3, *ingest))
    peer_rows = []
    for size, thresholds in {} if args.no_peer else PEER_SETTINGS.items():
        minhashes, wall, cpu = time_call(compute_minhashes, texts, size)
        for threshold in thresholds:
            pairs, lsh_wall, lsh_cpu = time_call(find_with_datasketch, minhashes, threshold)
            peer_rows.append(
                (f"datasketch, {size}-word shingles, {threshold}", *score_pairs(pairs), wall + lsh_wall, cpu + lsh_cpu)
            )
    rows += sorted(peer_rows, key=lambda row: -row[1] * row[2] / max(row[1] + row[2], 1e-9))[:1]
    print(f"{len(texts):,} articles, {sum(len(text.split()) for text in texts):,} words, {len(planted):,} copies")
    print(tabulate(rows, ("", "recall", "precision", "planted only", "s", "cpu s"), "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
