"""Compare topics with scikit-learn's NMF and LDA, by agreement with people's labels and by word coherence.

    python -m benchmarks topics SET.jsonl...

A set has `label` and `text` on each line, and gets an index of its own. Every system is given the number of labels.
NMI is between the labels and each article's main topic. NPMI is the mean over the pairs of each topic's first ten
words, by the set's own articles (Lau et al., 2014). A peer gets its best figure of several settings.

With --feed, an index is instead extended step by step: by one label at a time, and by growing a random tenth. The
table gives the lowest share of articles that keep their topic, from any earlier step to any later one.
"""

import argparse
import json
import math
import random
import tempfile
from collections.abc import Iterator, Sequence
from itertools import batched, combinations, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score
from tabulate import tabulate

from sdrindex import Index
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.tokeniser import Tokeniser

TOPIC_WORD_COUNT = 10
FEED_COLUMNS = ("extensions", "kept", "kept with n", "fed articles unassigned", "first topics", "last topics")

type TopicResult = tuple[Sequence[int], list[list[str]]]  # each article's topic, and each topic's words


class TopicScorer:
    """Scores topics against one labelled set, whose word counts all systems share."""

    def __init__(self, path: Path) -> None:
        records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        self.texts, self.labels = [record["text"] for record in records], [record["label"] for record in records]
        self.label_count = len(set(self.labels))
        tokeniser = Tokeniser(resolve_tokeniser_settings(None, {}))
        counter = CountVectorizer(analyzer=lambda text: filter(tokeniser.is_word, tokeniser.tokenise(text)))
        self.counts = counter.fit_transform(self.texts).tocsc()
        self.column_by_word, self.words = counter.vocabulary_, counter.get_feature_names_out()

    def compute_scores(self, topics: Sequence[int], words: list[list[str]]) -> tuple[float, float]:
        coherence = np.mean([self._compute_npmi(topic_words[:TOPIC_WORD_COUNT]) for topic_words in words])
        return normalized_mutual_info_score(self.labels, topics), float(coherence)

    def _compute_npmi(self, words: list[str]) -> float:
        """Return the mean NPMI of the pairs of `words`: -1 for a pair that never co-occurs, or if there is no pair."""
        if len(words) < 2:
            return -1.0
        has_word = (self.counts[:, [self.column_by_word[word] for word in words]] > 0).astype(float)
        joint = (has_word.T @ has_word).toarray() / len(self.texts)
        first, second = np.triu_indices(len(words), 1)
        pair_joint, marginal = joint[first, second].clip(1e-12, 1 - 1e-12), joint.diagonal()
        scores = np.log(pair_joint / marginal[first] / marginal[second]) / -np.log(pair_joint)
        return float(np.where(joint[first, second] > 0, scores, -1).mean())


def fit_with_sdrindex(index: Index, scorer: TopicScorer) -> TopicResult:
    topic_by_key = {row.key: row.topic for row in index.topics(scorer.label_count, articles=True)}
    topics = [topic_by_key.get(str(position)) for position in range(len(scorer.texts))]
    return [-1 if topic is None else topic for topic in topics], [row.words for row in index.topics(scorer.label_count)]


def fit_with_peers(scorer: TopicScorer) -> Iterator[tuple[str, TopicResult]]:
    frequent = np.asarray((scorer.counts > 0).sum(axis=0)).ravel() >= 3
    columns = np.flatnonzero(
        frequent & [word not in ENGLISH_STOP_WORDS and not word.isdigit() for word in scorer.words]
    )
    counts = scorer.counts[:, columns].tocsr()

    def fit_model(model: Any, matrix: Any) -> TopicResult:
        shares = model.fit_transform(matrix)
        if isinstance(model, NMF):  # whose two factors have arbitrary scales
            shares *= np.linalg.norm(model.components_, axis=1)
        return shares.argmax(axis=1), [
            scorer.words[columns[np.argsort(-weights)[:TOPIC_WORD_COUNT]]].tolist() for weights in model.components_
        ]

    losses = ({"solver": "cd"}, {"solver": "mu", "beta_loss": "kullback-leibler"})
    for loss, sublinear_tf in product(losses, (False, True)):
        matrix = TfidfTransformer(sublinear_tf=sublinear_tf).fit_transform(counts)
        yield "NMF", fit_model(NMF(scorer.label_count, init="nndsvda", max_iter=400, random_state=0, **loss), matrix)
    for method, rounds in (("batch", 30), ("online", 10)):
        model = LatentDirichletAllocation(scorer.label_count, learning_method=method, max_iter=rounds, random_state=0)
        yield "LDA", fit_model(model, counts)


def measure_feed(steps: list[list[dict[str, str]]], topic_count: int) -> list[float]:
    """Add each of `steps` to an index and extend its map. Return the cells of a row under `FEED_COLUMNS`."""
    history: dict[int | None, list[dict[str, int | None]]] = {None: [], topic_count: []}
    counts, unassigned_count = [], 0
    with tempfile.TemporaryDirectory() as directory, Index(Path(directory, "feed.db")) as index:
        for number, records in enumerate(steps):
            index.add([record | {"step": number} for record in records])
            if number:
                unassigned_count += index.topics(topic=-1, where=f"step = {number}")[0].articles
            index.fit(extend=bool(number))
            counts.append(len(index.topics()))
            for n, results in history.items():
                results.append({row.key: row.topic for row in index.topics(n, articles=True)})
    retention = [
        min(
            float(np.mean([later[key] == topic for key, topic in earlier.items() if topic is not None]))
            for earlier, later in combinations(results, 2)
        )
        for results in history.values()
    ]
    return [len(steps) - 1, *retention, unassigned_count / sum(map(len, steps[1:])), counts[0], counts[-1]]


def measure_feeds(path: Path) -> Iterator[list[Any]]:
    """Yield a row for feeding the set at `path` by label (at most five steps), and one for feeding it at random."""
    records = [
        {"text": record["text"], "label": record["label"]}
        for record in map(json.loads, path.read_text(encoding="utf-8").splitlines())
    ]
    random.Random(0).shuffle(records)
    labels = sorted({record["label"] for record in records})
    label_groups = batched(labels, math.ceil(len(labels) / 5), strict=False)
    by_label = [[record for record in records if record["label"] in group] for group in label_groups]
    offsets = [0, *(len(records) * tenths // 10 for tenths in (1, 2, 4, 10))]
    for name, steps in (("by label", by_label), ("at random", [records[a:b] for a, b in pairwise(offsets)])):
        yield [f"{path.stem}, {name}", *measure_feed(steps, len(labels))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="score only sdrindex, which is much quicker")
    parser.add_argument("--feed", action="store_true", help="measure how well extensions keep the topics")
    arguments = parser.parse_args()
    if arguments.feed:
        print(tabulate([row for path in arguments.sets for row in measure_feeds(path)], FEED_COLUMNS, floatfmt=".3f"))
        return
    rows: dict[str, list[np.ndarray]] = {}
    for path in arguments.sets:
        scorer = TopicScorer(path)
        with tempfile.TemporaryDirectory() as directory, Index(Path(directory, "set.db")) as index:
            index.add([{"id": str(position), "text": text} for position, text in enumerate(scorer.texts)], rebuild=True)
            results = [
                ("sdrindex", fit_with_sdrindex(index, scorer)),
                *(() if arguments.no_peers else fit_with_peers(scorer)),
            ]
        for name in dict(results):
            scores = [scorer.compute_scores(*result) for system, result in results if system == name]
            rows.setdefault(name, []).append(np.max(scores, axis=0))
    for position, measure in enumerate(("NMI", "NPMI")):
        table = [
            [name, *np.array(values)[:, position], np.mean(values, axis=0)[position]] for name, values in rows.items()
        ]
        print(tabulate(table, [measure, *(path.stem for path in arguments.sets), "mean"], floatfmt=".3f"), end="\n\n")


if __name__ == "__main__":
    main()
