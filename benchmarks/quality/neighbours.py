"""How many of a word's ten neighbours are related to it in WordNet, and how many only look like it.

The queries are seeded words of four letters or more that WordNet lists, from each band of frequency ranks.
A neighbour is 'same stem' if one of its words has the query's Snowball stem. Otherwise it is related if
a synset of each are at most two links apart, and else a look-alike if it shares a character 4-gram with the query.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tabulate import tabulate

from benchmarks.quality.wordnet import WordNet
from sdrindex import Index
from sdrindex.text.stemmer import get_stemmer

BANDS = ((100, 5_000), (5_000, 30_000), (30_000, 100_000))
CATEGORIES = ("related", "same stem", "look-alike")
MODES = {"default": {}, "--dense": {"dense": True}, "--raw": {"raw": True}}
NGRAM_LENGTH = 4
TOP_K = 10


def sample_queries(words: list[str], wordnet: WordNet, size: int, seed: int) -> Iterator[tuple[str, list[str]]]:
    for start, stop in BANDS:
        candidates = [word for word in words[start:stop] if len(word) >= NGRAM_LENGTH and word in wordnet.lemmas]
        if candidates := [word for word in candidates if word.isalpha()]:
            yield (
                f"{start:,}–{min(stop, len(words)):,}",
                random.Random(seed).sample(candidates, min(size, len(candidates))),
            )


def categorise_neighbours(wordnet: WordNet, query: str, neighbours: list[str]) -> Iterator[str]:
    nearby_synsets = wordnet.find_nearby_synsets(query)
    ngrams = [query[start : start + NGRAM_LENGTH] for start in range(len(query) - NGRAM_LENGTH + 1)]
    for word in neighbours:
        if wordnet.stem_phrase(query) in wordnet.stem_phrase(word).split():
            yield "same stem"
        elif not nearby_synsets.isdisjoint(wordnet.get_synsets(word)):
            yield "related"
        elif any(ngram in word for ngram in ngrams):
            yield "look-alike"


def compute_fractions(wordnet: WordNet, queries: list[str], answers: list[list[tuple[str, float]]]) -> list[float]:
    """Return the fraction of `answers` in each of `CATEGORIES`. A short list counts as padded with unrelated words."""
    counts = Counter[str]()
    for query, answer in zip(queries, answers, strict=True):
        counts.update(categorise_neighbours(wordnet, query, [word for word, _ in answer]))
    return [counts[category] / (TOP_K * len(queries)) for category in CATEGORIES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path, help="an index of English text")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="as Debian's wordnet-base")
    parser.add_argument("--words", type=int, default=400, help="from each band")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not (arguments.wordnet / "data.noun").is_file():
        parser.error(f"{arguments.wordnet} has no data.noun: install WordNet, and name its directory with --wordnet")
    wordnet = WordNet(arguments.wordnet, cache(get_stemmer("english")))
    with Index(arguments.index) as index:
        rows = [
            (band, mode, *compute_fractions(wordnet, queries, index.most_similar_many(queries, TOP_K, **options)))
            for band, queries in sample_queries(index.words(), wordnet, arguments.words, arguments.seed)
            for mode, options in MODES.items()
        ]
    print(tabulate(rows, ("ranks", "similar", *CATEGORIES), "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
