"""Score small corpora with and without `fit --pretrained`, and against the Model2Vec model alone.

    python -m benchmarks pretrained words CORPUS... --sets DIRECTORY --work DIR
    python -m benchmarks pretrained texts SET... --work DIR

`words` scores each corpus's words. Similarity is the mean Spearman correlation over the sets in DIRECTORY, on those
pairs of a held-out half that the corpus has. Related and look-alike are as in the benchmark `neighbours`, for words
with 15 uses or more. The model alone embeds the same vocabulary, and is ranked as `similar` ranks: by stem, with rare
words discounted. Renamed words have about 200 uses, and are given an unrelated word's pretrained vector.
`texts` scores `search` on each SET in BEIR's layout, and `classify` and `topics` on each labelled JSON lines file.
"""

import argparse
import random
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import mean

import numpy as np
from model2vec import StaticModel
from scipy.stats import spearmanr
from sklearn.metrics import normalized_mutual_info_score
from tabulate import tabulate

from benchmarks.quality.neighbours import TOP_K, compute_fractions
from benchmarks.quality.wordnet import WordNet
from benchmarks.tools.judged import build_index, read_json_lines
from sdrindex import Index
from sdrindex.arrays import normalise_l2
from sdrindex.evaluation.reading import LabelledSet, read_test_sets
from sdrindex.query import ranking
from sdrindex.text.stemmer import get_stemmer

QUERY_COUNT, MIN_QUERY_COUNT, MIN_PAIRS, RENAMED_COUNT = 400, 15, 20, 20
SHOTS, DRAWS, CLASSIFIED_COUNT = 5, 5, 2_000
stem = cache(get_stemmer("english"))


def fit_copy(index: Index, name: str, source: str | Path) -> Index:
    index.close()
    copy = Index(shutil.copy(index.path, index.path.with_suffix(f".{name}.db")))
    copy.fit(pretrained=source)
    return copy


def select_pairs(test_set: LabelledSet, counts: dict[str, int]) -> list[tuple]:
    """Return (word, word, rating) for the pairs of `counts` in the half of `test_set` that chose no constant."""
    rows = [
        (*sorted(map(str.lower, pair)), rating) for pair, rating in zip(test_set.items, test_set.labels, strict=True)
    ]
    return [(a, b, rating) for a, b, rating in rows if {a, b} <= counts.keys() and zlib.crc32((a + b).encode()) % 2]


def score_similarity(pair_sets: list[list[tuple]], compare: Callable[[str, str], float]) -> float:
    return mean(spearmanr([compare(a, b) for a, b, _ in rows], [row[2] for row in rows])[0] for rows in pair_sets)


def rank_with_model(query: str, counts: dict[str, int], vectors: np.ndarray) -> list[tuple[str, float]]:
    """Return the nearest words by `vectors`, whose rows are the words of `counts`, under the rules of `similar`."""
    words, threshold = list(counts), min(counts[query] * (counts[query] - 4), ranking.MAX_EVIDENCE_THRESHOLD)
    discounts = np.minimum(np.array(list(counts.values())) / threshold, 1) ** ranking.DISCOUNT_EXPONENT
    discounts *= np.array([ranking.PHRASE_DISCOUNT if " " in word else 1 for word in words])
    scores, best = vectors @ vectors[words.index(query)] * discounts, {}
    for row in np.argsort(-scores)[: 20 * TOP_K].tolist():
        if stem(query) not in (key := tuple(map(stem, words[row].split()))):
            best.setdefault(key, (words[row], float(scores[row])))
    return list(best.values())[:TOP_K]


def score_renamed_words(plain: Index, model: StaticModel, counts: dict[str, int]) -> list[float]:
    """Return the shares of renamed words' neighbours that are among the corpus's 50 nearest, and the model's."""
    rng, vectors = random.Random(1), dict(zip(model.tokens, model.embedding, strict=True))
    words = [word for word in counts if word.isalpha() and word in vectors]
    renamed = rng.sample([word for word in words if 150 <= counts[word] <= 300], RENAMED_COUNT)
    donor_by_stem = {stem(word): vectors[rng.choice(words)] for word in renamed}
    rows = [(word, donor_by_stem.get(stem(word), vectors[word])) for word in vectors if word.isalnum()]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "renamed.bin")
        entries = (word.encode() + b" " + vector.astype("<f4").tobytes() for word, vector in rows)
        path.write_bytes(b"\n".join([b"%d %d" % (len(rows), model.dim), *entries]))
        with fit_copy(plain, "renamed", path) as index:
            lists = [{word for word, _ in answer} for answer in index.most_similar_many(renamed, TOP_K)]
    matrix = normalise_l2(np.stack([vectors[word] for word in words]))
    by_corpus = [{word for word, _ in answer} for answer in plain.most_similar_many(renamed, 50)]
    by_model = [{words[row] for row in np.argsort(-matrix @ donor_by_stem[stem(word)])[:50]} for word in renamed]
    return [mean(len(a & b) / TOP_K for a, b in zip(lists, side, strict=True)) for side in (by_corpus, by_model)]


def score_words(corpus: Path, arguments: argparse.Namespace) -> Iterator[tuple]:
    model, wordnet = StaticModel.from_pretrained(arguments.model, force_download=False), arguments.wordnet
    name = corpus.name.partition(".")[0]
    with Index(arguments.work / f"{name}.db") as plain:
        plain.ingest(corpus, rebuild=True)
        counts = dict(plain.sql("SELECT word, count FROM words JOIN fingerprints ON word_id = id ORDER BY word"))
        candidates = [word for word in counts if counts[word] >= MIN_QUERY_COUNT and word in wordnet.lemmas]
        queries = random.Random(1).sample(
            [word for word in candidates if len(word) >= 4 and word.isalpha()], QUERY_COUNT
        )
        pair_sets = [select_pairs(test_set, counts) for test_set in read_test_sets(arguments.sets)]
        score_pairs = partial(score_similarity, [rows for rows in pair_sets if len(rows) >= MIN_PAIRS])

        def score_index(index: Index) -> list[float]:
            get_fingerprint = cache(index.fingerprint)
            return [
                score_pairs(lambda a, b: get_fingerprint(a).profile @ get_fingerprint(b).profile),
                score_pairs(lambda a, b: get_fingerprint(a).cosine(get_fingerprint(b))),
                *compute_fractions(wordnet, queries, index.most_similar_many(queries, TOP_K))[::2],
            ]

        yield name, "corpus alone", *score_index(plain)
        vectors = normalise_l2(model.encode(list(counts)))
        vectors, row_by_word = normalise_l2(vectors - vectors.mean(axis=0)), {w: row for row, w in enumerate(counts)}
        similarity = score_pairs(lambda a, b: vectors[row_by_word[a]] @ vectors[row_by_word[b]])
        answers = [rank_with_model(query, counts, vectors) for query in queries]
        yield name, "model alone", similarity, None, *compute_fractions(wordnet, queries, answers)[::2]
        with fit_copy(plain, "joined", arguments.model) as joined:
            yield name, "joined", *score_index(joined), *score_renamed_words(plain, model, counts)


def score_search(index: Index, directory: Path) -> float:
    from benchmarks.quality.text_search import compute_ndcg, rank_with_sdrindex, read_qrels

    grades = read_qrels(directory / "qrels.tsv")
    queries = [row for row in read_json_lines(directory / "queries.jsonl") if row["_id"] in grades]
    return mean(compute_ndcg(rank_with_sdrindex(index, row["text"]), grades[row["_id"]]) for row in queries)


def score_classes(index: Index, texts: np.ndarray, labels: np.ndarray) -> float:
    accuracies = []
    for rng in map(np.random.default_rng, range(DRAWS)):
        rows = {str(label): rng.choice(np.flatnonzero(labels == label), SHOTS, False) for label in np.unique(labels)}
        tested = rng.permutation(np.delete(np.arange(len(texts)), list(rows.values())))[:CLASSIFIED_COUNT]
        predictions = index.classify(list(texts[tested]), {label: list(texts[rows[label]]) for label in rows})
        accuracies.append(np.mean([prediction.label for prediction in predictions] == labels[tested]))
    return float(np.mean(accuracies))


def score_topics(index: Index, labels: np.ndarray) -> float:
    topic_by_key = {row.key: row.topic for row in index.topics(len(set(labels)), articles=True)}
    return normalized_mutual_info_score(labels, [str(topic_by_key.get(str(row))) for row in range(len(labels))])


def score_texts(path: Path, arguments: argparse.Namespace) -> Iterator[tuple]:
    records = read_json_lines(path / "corpus.jsonl" if path.is_dir() else path)
    if path.is_dir():
        articles = [{"id": row["_id"], "title": row.get("title", ""), "text": row["text"]} for row in records]
        scorers = {"search, nDCG@10": partial(score_search, directory=path)}
    else:
        articles = [{"id": str(number), "text": row["text"]} for number, row in enumerate(records)]
        texts, labels = np.array([row["text"] for row in records], object), np.array([str(r["label"]) for r in records])
        scorers = {
            f"classify, {SHOTS}-shot accuracy": partial(score_classes, texts=texts, labels=labels),
            "topics, NMI": partial(score_topics, labels=labels),
        }
    with (
        build_index(articles, arguments.work / f"{path.stem}-texts.db") as plain,
        fit_copy(plain, "joined", arguments.model) as joined,
    ):
        for task, score in scorers.items():
            yield task, path.stem, score(plain), score(joined)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("words", "texts"))
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", default="minishlab/potion-base-32M")
    parser.add_argument("--sets", type=Path, help="word similarity sets, for `words`")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="as Debian's wordnet-base")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.task == "texts":
        rows = sorted(row for path in arguments.paths for row in score_texts(path, arguments))
        print(tabulate(rows, ("task", "set", "corpus alone", "joined"), "github", ".3f"))
        return
    if arguments.sets is None:
        parser.error("words needs --sets")
    arguments.wordnet = WordNet(arguments.wordnet, stem)
    rows = [row for corpus in arguments.paths for row in score_words(corpus, arguments)]
    headers = "corpus", "vectors", "profiles", "bits", "related", "look-alike", "renamed: corpus's", "model's"
    print(tabulate(rows, headers, "github", ".3f"))


if __name__ == "__main__":
    main()
