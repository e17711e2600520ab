"""How well `senses` classifies sentences that people have labelled with a word's meaning.

    python -m benchmarks senses INDEX SENTENCES

SENTENCES is JSON lines with `word`, `sense` and `text`, such as CoarseWSD-20. The measure is the adjusted Rand index
between the labels and `Index.sense_of`: 0 for chance or a single sense, 1 for the same split.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean

from sklearn.metrics import adjusted_rand_score
from tabulate import tabulate

from sdrindex import Index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("sentences", type=Path)
    options = parser.parse_args()

    records_by_word = defaultdict(list)
    for line in options.sentences.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        records_by_word[record["word"]].append((record["text"], record["sense"]))
    rows = []
    with Index(options.index) as index:
        for word, records in records_by_word.items():
            texts, labels = zip(*records, strict=True)
            senses = index.senses(word, paragraphs=0)
            predictions = [-1 if sense_index is None else sense_index for sense_index in index.sense_of(word, texts)]
            rows.append((word, len(texts), len(set(labels)), len(senses), adjusted_rand_score(labels, predictions)))
    rows.append(("mean", *map(mean, list(zip(*rows, strict=True))[1:])))
    print(tabulate(rows, ("word", "sentences", "labels", "senses", "ARI"), floatfmt=("", ".0f", ".1f", ".1f", ".3f")))


if __name__ == "__main__":
    main()
