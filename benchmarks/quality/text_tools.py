"""Score the similarity of texts against TF-IDF, and `slice` against nltk's TextTiling.

    python -m benchmarks text_tools INDEX --lee DIR --sentences FILE --stories FILE

DIR has lee50-texts.tsv and lee50-pairs.tsv. --sentences is a table of `a`, `b` and `score`. --stories has JSON lines
with a `text` of several paragraphs; `slice` must find where stories that were joined meet. Each may be left out.
"""

import argparse
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from nltk.metrics.segmentation import windowdiff
from nltk.tokenize import TextTilingTokenizer
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.preprocessing import normalize
from tabulate import tabulate

from benchmarks.tools.judged import read_json_lines
from sdrindex import Index
from sdrindex.readers.formats.delimited import read_table
from sdrindex.text.tokeniser import find_sentence_starts, split_at_offsets

type ResultRow = tuple[str, str, float, float | None]  # task, system, score, standard error

JOINED_TEXT_COUNT = 30
TILING_SETTINGS = [(20, 10), (20, 2), (40, 2), (60, 2)]  # (w, k); the first is the default


def score_similarity(index: Index, task: str, pairs: list[tuple[str, ...]]) -> Iterator[ResultRow]:
    """Yield each system's Pearson correlation with the scores of `pairs`, which are (text, text, score)."""
    row_by_text = {text: row for row, text in enumerate(sorted({text for pair in pairs for text in pair[:2]}))}
    first, second = ([row_by_text[pair[side]] for pair in pairs] for side in (0, 1))
    systems = {
        "sdrindex, bits": normalize(index.text_matrix(row_by_text)),
        "TF-IDF": TfidfVectorizer(stop_words="english", sublinear_tf=True).fit_transform(row_by_text),
    }
    for name, rows in systems.items():
        cosines = np.asarray(rows[first].multiply(rows[second]).sum(axis=1)).ravel()
        yield f"{task}, Pearson", name, np.corrcoef(cosines, [float(pair[2]) for pair in pairs])[0, 1], None


def read_lee_pairs(directory: Path) -> list[tuple[str, ...]]:
    texts = {row.cells[0]: row.cells[1] for row in read_table(directory / "lee50-texts.tsv", ("id", "text")).rows}
    pairs = [row.cells for row in read_table(directory / "lee50-pairs.tsv", ("id1", "id2", "score")).rows]
    return [(texts[first], texts[second], score) for first, second, score in pairs]


def generate_joined_stories(path: Path) -> Iterator[list[list[str]]]:
    """Yield texts of 4 to 8 topics, each 1 to 3 consecutive paragraphs of a different story, after its headline."""
    rng = random.Random(0)
    stories = [texts for record in read_json_lines(path) if len(texts := record["text"].strip().split("\n\n")[1:]) >= 3]
    for _ in range(JOINED_TEXT_COUNT):
        yield [texts[: rng.randint(1, 3)] for texts in rng.sample(stories, rng.randint(4, 8))]


def compute_window_diff(
    topics: list[list[str]], separators: tuple[str, str], segment_text: Callable[[str], list[str]]
) -> float:
    """Return WindowDiff over sentences, at half the mean topic length. `separators` end a sentence and a paragraph."""
    units, truth = [], ""
    for topic in topics:
        for paragraph in topic:
            *inner, last = (
                sentence.strip() for sentence in split_at_offsets(paragraph, find_sentence_starts(paragraph))
            )
            units += [*(sentence + separators[0] for sentence in inner), last + separators[1]]
        truth = truth.ljust(len(units) - 1, "0") + "1"
    ends = np.cumsum([len(unit) for unit in units])
    cuts = {int(np.abs(ends - offset).argmin()) for offset in accumulate(map(len, segment_text("".join(units))))}
    predicted = "".join("01"[index in cuts] for index in range(len(units)))
    return float(windowdiff(truth[:-1], predicted[:-1], max(1, round(len(units) / len(topics) / 2))))


def score_segmentation(index: Index, texts: list[list[list[str]]]) -> Iterator[ResultRow]:
    def compute_mean_and_error(
        separators: tuple[str, str], segment_text: Callable[[str], list[str]]
    ) -> tuple[float, float]:
        scores = [compute_window_diff(topics, separators, segment_text) for topics in texts]
        return mean(scores), stdev(scores) / len(scores) ** 0.5

    # TextTiling cuts at blank lines only, so where paragraphs are run together it gets one after every sentence.
    layouts = {"breaks kept": ((" ", "\n\n"), (" ", "\n\n")), "run together": ((" ", " "), ("\n\n", "\n\n"))}
    tiling = partial(TextTilingTokenizer, stopwords=ENGLISH_STOP_WORDS)
    for layout, (sdrindex_separators, tiling_separators) in layouts.items():
        task = f"slice, {layout}, WindowDiff"
        yield (
            task,
            "sdrindex",
            *compute_mean_and_error(sdrindex_separators, lambda text: [part.text for part in index.slice(text)]),
        )
        yield (
            task,
            f"TextTiling, best of {len(TILING_SETTINGS)}",
            *min(compute_mean_and_error(tiling_separators, tiling(*setting).tokenize) for setting in TILING_SETTINGS),
        )
        yield task, "no cuts", *compute_mean_and_error(sdrindex_separators, lambda text: [text])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    for name in ("--lee", "--sentences", "--stories"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    rows: list[ResultRow] = []
    with Index(arguments.index) as index:
        if arguments.lee:
            rows += score_similarity(index, "Lee-50", read_lee_pairs(arguments.lee))
        if arguments.sentences:
            pairs = [tuple(row.cells) for row in read_table(arguments.sentences, ("a", "b", "score")).rows]
            rows += score_similarity(index, "sentence pairs", pairs)
        if arguments.stories:
            rows += score_segmentation(index, list(generate_joined_stories(arguments.stories)))
    print(tabulate(rows, ("task", "system", "score", "standard error"), "github", ".3f"))


if __name__ == "__main__":
    main()
