"""Score `classify` against TF-IDF with a linear SVM, at several numbers of examples per class.

    python -m benchmarks text_classes FILE... --work DIR

Each FILE is a set in JSON lines, with `id`, `label` and `text`; `text_sets` derives more. A set's texts, without their
labels, get their own index in DIR, which later runs use again. Examples are drawn at random, at most five sixths of a
class, and up to 3,000 other texts are classified. A row is left out if no class is large enough for it.
The peer is shown with the best of its 18 settings for each row, as judged by the answers themselves.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from tabulate import tabulate

from benchmarks.tools.judged import build_index, read_json_lines
from sdrindex import Index

MAX_TEST_TEXTS = 3_000
DRAW_COUNT_BY_SHOTS = {5: 5, 50: 2, 500: 1}
SVM_COSTS = (0.3, 1, 10)

type Split = tuple[np.ndarray, np.ndarray]  # rows of the examples, and of the texts to classify


def draw_split(labels: np.ndarray, shots: int, seed: int) -> Split:
    """Draw `shots` examples of each class of `labels`, and the texts to classify."""
    rng = np.random.default_rng(seed)
    class_rows = [rng.permutation(np.flatnonzero(labels == name)) for name in np.unique(labels)]
    example_rows = np.concatenate([rows[: min(shots, len(rows) * 5 // 6)] for rows in class_rows])
    return example_rows, rng.permutation(np.delete(np.arange(len(labels)), example_rows))[:MAX_TEST_TEXTS]


def count_peer_features(texts: list[str]) -> dict[str, list[Any]]:
    """Return the blocks of counts, a row for each of `texts`, of each of the peer's feature sets."""
    words = CountVectorizer(stop_words="english").fit_transform(texts)
    bigrams = CountVectorizer(ngram_range=(1, 2)).fit_transform(texts)
    characters = CountVectorizer(analyzer="char_wb", ngram_range=(2, 5)).fit_transform(texts)
    return {"words": [words], "word 1-2-grams": [bigrams], "word and character n-grams": [bigrams, characters]}


def score_peer(features: dict[str, list[Any]], labels: np.ndarray, split: Split) -> Iterator[tuple[str, float]]:
    """Yield the name and accuracy of each setting of TF-IDF with a linear SVM."""
    example_rows, test_rows = split
    for name, blocks in features.items():
        blocks = [counts[:, np.unique(counts[example_rows].indices)] for counts in blocks]
        for idf_source, idf_rows in (("examples", example_rows), ("all texts", slice(None))):
            fitted = [(TfidfTransformer(sublinear_tf=True).fit(counts[idf_rows]), counts) for counts in blocks]
            examples, tests = (
                normalize(hstack([transformer.transform(counts[rows]) for transformer, counts in fitted], "csr"))
                for rows in split
            )
            for cost in SVM_COSTS:
                model = LinearSVC(C=cost, dual=True, tol=0.1, random_state=0).fit(examples, labels[example_rows])
                yield f"{name}, IDF of {idf_source}, C={cost}", model.score(tests, labels[test_rows])


def score_sdrindex(index: Index, texts: list[str], labels: np.ndarray, split: Split) -> float:
    """Return the accuracy of `classify`."""
    example_rows, test_rows = split
    examples = defaultdict(list)
    for row in example_rows:
        examples[str(labels[row])].append(texts[row])
    predictions = index.classify([texts[row] for row in test_rows], examples)
    return float(np.mean([prediction.label for prediction in predictions] == labels[test_rows]))


def measure_set(index: Index, texts: list[str], labels: np.ndarray) -> Iterator[list[object]]:
    """Yield the classes, shots, both systems' mean accuracies and the peer's best setting, for each number of shots."""
    features, class_sizes = count_peer_features(texts), np.unique(labels, return_counts=True)[1]
    for shots, draw_count in DRAW_COUNT_BY_SHOTS.items():
        if class_sizes.max() * 5 // 6 < shots:
            continue
        splits = [draw_split(labels, shots, seed) for seed in range(draw_count)]
        peer_draws = [dict(score_peer(features, labels, split)) for split in splits]
        peer_accuracy, setting = max((mean(draw[name] for draw in peer_draws), name) for name in peer_draws[0])
        accuracy = mean(score_sdrindex(index, texts, labels, split) for split in splits)
        yield [len(class_sizes), shots, accuracy, peer_accuracy, setting]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--index", type=Path, help="classify by this index, in place of each set's own")
    arguments = parser.parse_args()
    table = []
    for file in arguments.files:
        rows = read_json_lines(file)
        unlabelled = [{"id": row["id"], "text": row["text"]} for row in rows]
        texts, labels = [row["text"] for row in rows], np.array([str(row["label"]) for row in rows])
        with (
            Index(arguments.index)
            if arguments.index
            else build_index(unlabelled, arguments.work / f"{file.stem}.db") as index
        ):
            table += [[file.stem, *row] for row in measure_set(index, texts, labels)]
    print(tabulate(table, ["set", "classes", "examples", "sdrindex", "peer", "peer's setting"], "github", ".3f"))


if __name__ == "__main__":
    main()
