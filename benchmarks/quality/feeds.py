"""Feed an index with default commands, and compare it with a fresh fit of the same text and with its own past.

    python -m benchmarks feeds DATA_DIRECTORY [--feed NAME]... [--gensim] [--work DIRECTORY]

DATA_DIRECTORY holds corpus/part-N.json.xz (Wikipedia), studies/state-of-the-union.json.xz, judged/retrieval/nfcorpus,
judged/topics/bbc.jsonl and benchmarks/similarity. Each dump of a feed goes through `add(rebuild=True)`.

New words have 30 uses or more, nine tenths of them in the feed; old words have 30 or more before it. Their score is
the share of their ten neighbours that WordNet relates to them. Bits kept is the share of a word's first bits that it
still has: for the old words, and for the untouched words, whose count the feed did not change. With --gensim, a
skip-gram model gets the same dumps through its online update.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from shutil import copy
from statistics import fmean

from tabulate import tabulate

from benchmarks.peers.jobs import GENSIM_JOB, SEPARATOR, read_articles
from benchmarks.quality.neighbours import TOP_K, compute_fractions
from benchmarks.quality.wordnet import WordNet
from benchmarks.tools.judged import read_json_lines
from sdrindex import Index
from sdrindex.text.stemmer import get_stemmer

FEEDS = ("medicine", "days", "sport", "decades", "replaced", "half", "tenfold", "hundredfold", "wiki-medicine")
MIN_COUNT, QUERY_COUNT = 30, 500
type Dump = list[dict]


def split_dump(records: Dump, cuts: list[float]) -> list[Dump]:
    """Split `records` at the ascending fractions `cuts`."""
    return [records[start:stop] for start, stop in pairwise([0, *(round(cut * len(records)) for cut in cuts), None])]


def load_feed(name: str, data: Path, wikipedia_parts: int) -> list[Dump]:
    """Return the dumps of the feed `name`. The first one builds the index."""
    addresses = list(read_articles(data / "studies/state-of-the-union.json.xz"))
    medicine = [
        {"id": record["_id"], "title": record["title"], "text": record["text"]}
        for record in read_json_lines(data / "judged/retrieval/nfcorpus/corpus.jsonl")
    ]
    parts = (data / f"corpus/part-{number + 1}.json.xz" for number in range(wikipedia_parts))
    wikipedia = [record for part in parts for record in read_articles(part)]
    news = read_json_lines(data / "judged/topics/bbc.jsonl")
    random.Random(0).shuffle(wikipedia)
    random.Random(0).shuffle(medicine)
    return {
        "medicine": [addresses, medicine],
        "days": [addresses, *split_dump(medicine, [day / 30 for day in range(1, 30)])],
        "sport": [[record for record in news if record["label"] == label] for label in ("business", "sport")],
        "decades": [list(group) for _, group in groupby(addresses, lambda record: max(record["year"] // 10, 189))],
        "replaced": [addresses, addresses[::10] + medicine],
        "half": split_dump(wikipedia, [step / 30 for step in range(20, 30)]),
        "tenfold": split_dump(wikipedia, [10 ** (step / 20 - 1) for step in range(20)]),
        "hundredfold": split_dump(wikipedia, [100 ** (step / 40 - 1) for step in range(40)]),
        "wiki-medicine": [wikipedia, medicine],
    }[name]


def get_counts(index: Index) -> Counter[str]:
    return Counter(dict(index.sql("SELECT word, count FROM words JOIN fingerprints ON word_id = id")))


def sample_words(words: Iterator[str]) -> list[str]:
    candidates = sorted(word for word in words if word.isalpha())
    return random.Random(0).sample(candidates, min(QUERY_COUNT, len(candidates)))


def compute_agreement(before: dict, after: dict) -> float:
    """Return the share of the keys of both mappings that have the same value in both."""
    return fmean(after[key] == value for key, value in before.items() if key in after)


def query_gensim(dumps: list[Dump], queries: list[str], directory: Path) -> list[list[tuple[str, float]]]:
    """Train on the first of `dumps`, update online with each later one, and return the neighbours of `queries`."""
    paths = [directory / f"tokens-{number}.txt" for number in range(len(dumps))]
    for path, dump in zip(paths, dumps, strict=True):
        path.write_text("\n".join(SEPARATOR.sub(" ", record["text"].lower()) for record in dump), encoding="utf-8")
    return json.loads(subprocess.check_output([*GENSIM_JOB, "online", *paths], input=json.dumps(queries), text=True))


def measure_feed(name: str, options: argparse.Namespace, directory: Path, wordnet: WordNet) -> dict[str, object]:
    """Run the feed `name` in `directory`, and return its measures by name."""
    dumps = load_feed(name, options.data, options.wikipedia_parts)
    index, extension_seconds = Index(directory / f"{name}.db"), []
    index.add(dumps[0], rebuild=True)
    first = Index(copy(index.path, directory / f"{name}-first.db"))
    for dump in dumps[1:]:
        index.add(dump, sync=name == "replaced", force=name == "replaced")
        start = time.perf_counter()
        if index.rebuild_fingerprints().extended:
            extension_seconds.append(time.perf_counter() - start)
    fresh, start = Index(directory / f"{name}-fresh.db"), time.perf_counter()
    fresh.add(dumps[-1] if name == "replaced" else (record for dump in dumps for record in dump), rebuild=True)
    fresh_seconds = time.perf_counter() - start

    before, after, in_fresh = get_counts(first), get_counts(index), get_counts(fresh)
    listed = [word for word in after if word in in_fresh and word in wordnet.lemmas and after[word] >= MIN_COUNT]
    new_words = sample_words(word for word in listed if before[word] <= after[word] / 10)
    old_words = sample_words(word for word in listed if before[word] >= MIN_COUNT)
    untouched = sample_words(word for word in before if before[word] == after[word])
    row: dict[str, object] = {
        "extensions": len(extension_seconds),
        "clusters": f"{first.status().clusters:,} → {index.status().clusters:,}",
        "extension time / a fresh build": sum(extension_seconds) / fresh_seconds,
    }
    for label, subject in (("", index), (", fresh fit", fresh)):
        for kind, queries in (("new words", new_words), ("old words", old_words)):
            answers = subject.most_similar_many(queries, TOP_K)
            row[kind + label] = compute_fractions(wordnet, queries, answers)[0] if queries else None
        scores = subject.evaluate(options.data / "benchmarks/similarity")
        row[f"similarity{label}"] = next(s.score for s in scores if (s.vectors, s.test_set) == ("bits", "mean"))
    if options.gensim and new_words:
        row["new words, gensim"] = compute_fractions(wordnet, new_words, query_gensim(dumps, new_words, directory))[0]
    for kind, queries in (("untouched", untouched), ("old", old_words)):
        bits = [[set(subject.fingerprint(word).bits.tolist()) for subject in (first, index)] for word in queries]
        row[f"bits kept, {kind} words"] = fmean(len(old & new) / len(old) for old, new in bits) if bits else None
        row[f"saved bits find the word, {kind}"] = measure_self_retrieval(first, index, queries) if bits else None
    assignments = (dict(subject.sql("SELECT doc_id, cluster_id FROM assignments")) for subject in (first, index))
    row["paragraphs in their cluster"] = compute_agreement(*assignments)
    topics = ({item.key: item.topic for item in subject.topics(articles=True)} for subject in (first, index))
    row["articles in their topic"] = compute_agreement(*topics)
    return row


def measure_self_retrieval(first: Index, index: Index, words: list[str]) -> float:
    """Return the share of `words` whose bits in `first` overlap no fingerprint of `index` more than their own."""
    space = next(space for space in index.spaces() if space.name == "bits")
    by_cluster, hit_count = space.vectors.tocsc(), 0
    for word in words:
        overlaps = (by_cluster[:, first.fingerprint(word).bits] != 0).sum(axis=1)
        hit_count += overlaps[space.ids[word]] == overlaps.max()
    return float(hit_count / len(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--feed", action="append", choices=FEEDS, help="default: all")
    parser.add_argument("--wikipedia-parts", type=int, default=1, help="of about 4 million words each")
    parser.add_argument("--gensim", action="store_true")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="as Debian's wordnet-base")
    parser.add_argument("--work", type=Path, help="an empty directory that keeps the indexes")
    options = parser.parse_args()
    wordnet = WordNet(options.wordnet, cache(get_stemmer("english")))
    with nullcontext(options.work) if options.work else tempfile.TemporaryDirectory() as directory:
        columns = {name: measure_feed(name, options, Path(directory), wordnet) for name in options.feed or FEEDS}
    measures = dict.fromkeys(measure for column in columns.values() for measure in column)
    rows = [[measure, *(column.get(measure) for column in columns.values())] for measure in measures]
    rows = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    print(tabulate(rows, ["", *columns], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
