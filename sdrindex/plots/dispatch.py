"""Running the queries that each kind of plot needs."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdrindex.errors import SettingsError, format_parameter
from sdrindex.fingerprint import Fingerprint
from sdrindex.formatting import format_caption
from sdrindex.plots.colours import SERIES
from sdrindex.plots.grid import plot_fingerprint, plot_map, plot_overlay, plot_senses
from sdrindex.query import lookup, neighbours
from sdrindex.query.grid import get_grid
from sdrindex.query.snapshot import Snapshot, get_vocabulary

if TYPE_CHECKING:
    from sdrindex.plots.figure import NotebookFigure

MAX_WORDS = 300  # more labels than this cannot be read
Subject = str | Fingerprint

# kind: (the minimum and maximum number of subjects, and their description)
_ARITY_BY_KIND = {
    "fingerprint": (1, 2, "one word or expression, or two to overlay (quote one that has spaces)"),
    "senses": (1, 1, "one word"),
    "map": (0, 0, "no word"),
    "topics": (0, 0, "no word"),
    "trend": (1, len(SERIES), f"1 to {len(SERIES)} words (quote a sequence of words)"),
    "tsne": (0, MAX_WORDS, f"up to {MAX_WORDS} words"),
    "sweep": (1, 1, "one file of a sweep's scores, in JSON"),
}
ARTICLE_PLOT_KINDS = ("topics", "trend")  # the kinds that read the articles, and take no fingerprint
_KINDS_BY_OPTION = {
    "topn": ("tsne", "topics"),
    "dense": ("tsne",),
    "raw": ("tsne",),
    "x": ("sweep",),
    "test_set": ("sweep",),
    "by": ARTICLE_PLOT_KINDS,
    "where": ARTICLE_PLOT_KINDS,
}


def check_plot_arguments(kind: str, subjects: Sequence[Any], **options: Any) -> None:
    """Raise SettingsError unless `kind` is a plot that takes this many `subjects`, and the `options` that are set."""
    if kind not in _ARITY_BY_KIND:
        raise SettingsError(f"there is no plot called {kind!r}: start with one of {', '.join(_ARITY_BY_KIND)}")
    min_count, max_count, description = _ARITY_BY_KIND[kind]
    if not min_count <= len(subjects) <= max_count:
        raise SettingsError(f"plot {kind} takes {description}, not {len(subjects)}")
    if kind == "trend" and not all(isinstance(subject, str) for subject in subjects):
        raise SettingsError("plot trend counts words as they are written: give strings")
    for name, value in options.items():
        if value is not None and value is not False and kind not in _KINDS_BY_OPTION[name]:
            kinds = " and plot ".join(_KINDS_BY_OPTION[name])
            raise SettingsError(f"{format_parameter(name)} is for plot {kinds}: leave it out here")


def plot_articles(
    snapshot: Snapshot,
    kind: str,
    words: Sequence[str],
    topic_count: int | None,
    by: str | None,
    where: str | None,
    progress: bool,
) -> NotebookFigure:
    """Plot the "trend" of `words`, or `topic_count` "topics", over the articles `where`, grouped by `by`."""
    if kind == "trend":
        from sdrindex.plots.groups import plot_trend
        from sdrindex.query.concordance import compute_trend

        return plot_trend(compute_trend(snapshot, words, by, where, progress), str(by), where)
    from sdrindex.plots.grid import plot_topic_map
    from sdrindex.plots.groups import check_topic_count, plot_topics_by_group
    from sdrindex.query import topics

    check_topic_count(topic_count or 0)
    if by is not None:
        return plot_topics_by_group(
            topics.list_group_topics(snapshot, topic_count, by, where, None, True, progress), by, where
        )
    topic_rows = topics.list_topics(snapshot, topic_count, where, None, True, progress)
    cells = topics.compute_topic_map(snapshot, topic_count, where, progress).cells
    row_major_cells = [cells[cluster_id] for cluster_id in np.argsort(snapshot.map.positions)]
    return plot_topic_map(topic_rows, row_major_cells, snapshot.map.grid_width, where)


def plot_fingerprints(
    snapshot: Snapshot,
    kind: str,
    subjects: Sequence[Subject],
    resolve: Callable[[Subject], Fingerprint],
    topn: int | None,
    dense: bool,
    raw: bool,
) -> NotebookFigure:
    """Draw the plot `kind` ("fingerprint", "senses", "map" or "tsne") of the `subjects`, which `resolve` looks up."""
    if kind == "tsne":
        return _plot_subjects_tsne(snapshot, subjects, resolve, topn, dense, raw)
    fingerprints, names = [resolve(subject) for subject in subjects], [_format_subject(subject) for subject in subjects]
    grid = get_grid(snapshot)
    if kind == "map":
        return plot_map(grid)
    if kind == "senses":
        from sdrindex.query.senses import induce_senses

        senses = induce_senses(snapshot, lookup.require_nonempty(fingerprints[0]), 1, 0)
        return plot_senses(grid, names[0], [(sense.label, np.array(sense.bits)) for sense in senses])
    return (
        plot_overlay(grid, names, *fingerprints)
        if len(fingerprints) == 2
        else plot_fingerprint(grid, names[0], fingerprints[0])
    )


def _plot_subjects_tsne(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    resolve: Callable[[Subject], Fingerprint],
    topn: int | None,
    dense: bool,
    raw: bool,
) -> NotebookFigure:
    """Plot the t-SNE of `subjects` with `topn` neighbours each, or of the `topn` most frequent words."""
    from sdrindex.plots.tsne import plot_tsne

    if topn is None:
        topn = {0: 100, 1: 40, 2: 20}.get(len(subjects), 0)
    if not 0 <= topn * max(len(subjects), 1) <= MAX_WORDS:
        raise SettingsError(
            f"a t-SNE holds up to {MAX_WORDS} neighbours: ask for fewer with {format_parameter('topn')}"
        )
    fingerprint_by_word = {_format_subject(subject): lookup.require_nonempty(resolve(subject)) for subject in subjects}
    subject_count = len(fingerprint_by_word)
    if not subjects:
        other_words = get_vocabulary(snapshot).words[:topn]
        title = f"The {len(other_words)} most frequent words"
    elif topn:
        other_words = [
            neighbour.word
            for fingerprint in fingerprint_by_word.values()
            for neighbour in neighbours.find_neighbours(snapshot, fingerprint, topn, dense, raw=raw)
        ]
        title = f"Neighbours of {format_caption(', '.join(fingerprint_by_word))}"
    else:
        other_words, title = [], f"{subject_count} words"
    for word in other_words:
        fingerprint_by_word.setdefault(word, lookup.resolve_word(snapshot, word))
    if len(fingerprint_by_word) < 3:
        raise SettingsError(
            f"a t-SNE needs 3 words or more, not {len(fingerprint_by_word)}: "
            f"give more, or add neighbours with {format_parameter('topn')}"
        )
    vectors = [
        neighbours.get_query_profile(snapshot, fingerprint) if dense else _to_unit_vector(fingerprint)
        for fingerprint in fingerprint_by_word.values()
    ]
    title += f" (t-SNE of {'profiles' if dense else 'bits'})"
    return plot_tsne(
        title, list(fingerprint_by_word), np.stack(vectors), highlight_count=subject_count if other_words else 0
    )


def _to_unit_vector(fingerprint: Fingerprint) -> np.ndarray:
    return np.bincount(fingerprint.bits, minlength=fingerprint.size) / math.sqrt(len(fingerprint))


def _format_subject(subject: Subject) -> str:
    return subject if isinstance(subject, str) else ", ".join(getattr(subject, "words", ())) or "fingerprint"
