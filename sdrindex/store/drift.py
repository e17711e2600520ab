"""Measuring how far the corpus has drifted from its map, and deciding when the map is due for an extension.

The baseline, which is the state entry "fitted", describes the corpus at the map's fit or last extension.
"""

import math
from dataclasses import dataclass
from itertools import batched, compress
from sqlite3 import Connection
from typing import Any

import numpy as np

from sdrindex.errors import format_call, format_parameter
from sdrindex.model.labels import is_label_word
from sdrindex.model.map import FittedMap
from sdrindex.store import articles, maps, tokens, words
from sdrindex.store.bulk import execute_query, select_int_columns
from sdrindex.store.database import get_state, set_state

# Each of these makes an extension due. The first is growth by 43%, so that all extensions cost a few fits in total.
_MAX_NEW_SHARE = 0.3
_MAX_UNKNOWN_SHARE_RISE = 0.06
# A number of words, plus one for so many new tokens. More of the same Wikipedia brings a third of those rates.
_EMERGING_THRESHOLD, _SURGING_THRESHOLD = (40, 8_000), (200, 750)
_SURGING_SCALE_TOKENS = 2_500_000  # in a larger corpus, chance surges thin out with the square root of its size

_MAX_ID = 2**63 - 1
_MEASURED_AT_KEY = "drift_measured_at"  # in `_state`: the documents ever added or deleted, at the last measurement
_MIN_CHANGED_SHARE = 0.001
_MIN_DOCUMENTS = 50  # the shares of words in fewer are mostly chance

# An emerging word was rare or absent at the fit, and marks a new subject.
_EMERGING_MIN_COUNT, _EMERGING_COUNT_RATIO = 20, 4
_EMERGING_MIN_ARTICLES = 8  # on any subject, an article brings names that it alone repeats
_MAX_EMERGING_CANDIDATES = 1_000
# A surging word marks a subject that grows faster than the rest.
_SURGING_MIN_DOCUMENTS, _SURGING_COUNT_RATIO = 30, 1.3


@dataclass
class Drift:
    """The current corpus compared with the corpus that the map was fitted on."""

    growth: float | None  # current document count divided by that at the fit
    unknown_share: float  # the fraction of tokens whose word is not a term of the map
    unknown_share_at_fit: float
    new_documents: int  # assigned since the fit
    closeness: float | None  # the new documents' mean cosine to their centroids
    closeness_at_fit: float | None
    emerging_words: int  # common in several articles, but rare or absent at the fit; counted up to 1,000
    reason: str | None  # why the map no longer fits the corpus, or None if it does


def measure_drift_baseline(connection: Connection, map_: FittedMap) -> dict[str, Any]:
    """Return the statistics of the current corpus, to be stored as the baseline of `map_`."""
    return {
        "documents": articles.count_documents(connection),
        "last_doc_id": articles.get_next_id(connection, "documents") - 1,
        "deleted_documents": count_deleted_documents(connection),
        "closeness": maps.get_mean_closeness(connection)[1],
        "unknown_share": words.compute_unknown_share(connection, map_.load_json("terms")),
        # A map of a large corpus ranks its terms by a sample, so by chance some words seem to trend from the start.
        "chance_trends": list(map(len, _find_trending_words(connection, map_))),
    }


def has_new_deletions(connection: Connection) -> bool:
    """Return whether a document was deleted since the map was fitted or last checked for vanished words."""
    baseline = get_state(connection, "fitted")
    return bool(baseline) and count_deleted_documents(connection) != baseline.get("deleted_documents", 0)


def count_deleted_documents(connection: Connection) -> int:
    """Return the number of documents that were ever deleted, which is that of unused ids: none is used twice."""
    return articles.get_next_id(connection, "documents") - 1 - articles.count_documents(connection)


def get_fitted_bounds(connection: Connection) -> list[int]:
    """Return the start and the stop of each ascending range of ids of documents that the map was fitted on.

    A map that was stored before its documents is taken to have been fitted on the first of them, unless a merge
    recorded which they are.
    """
    baseline = get_state(connection, "fitted")
    if baseline.get("bounds") is not None:
        return list(baseline["bounds"])
    query = "SELECT coalesce(max(id), 0) FROM (SELECT id FROM documents ORDER BY id LIMIT ?)"
    return [0, 1 + (baseline["last_doc_id"] or connection.execute(query, (baseline["documents"],)).fetchone()[0])]


def compute_fitted_mask(bounds: list[int], doc_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the `doc_ids` that lie in one of the ranges `bounds` from `get_fitted_bounds`."""
    return np.asarray(np.searchsorted(bounds, doc_ids, "right") % 2 == 1)


def record_fitted_digests(connection: Connection, digests: np.ndarray) -> None:
    """Record that the map was also fitted on the documents whose text hashes are among `digests`."""
    bounds, new_bounds = get_fitted_bounds(connection), []
    for sizes in tokens.iter_document_sizes(connection):
        is_fitted = compute_fitted_mask(bounds, sizes.doc_ids) | np.isin(sizes.digests, digests)
        starts, stops = np.flatnonzero(np.diff(is_fitted, prepend=False, append=False)).reshape(-1, 2).T
        new_bounds += np.column_stack([sizes.doc_ids[starts], sizes.doc_ids[stops - 1] + 1]).ravel().tolist()
    set_state(connection, "fitted", get_state(connection, "fitted") | {"bounds": new_bounds})


def _aggregate_unseen_documents(connection: Connection, select: str, table: str) -> tuple[Any, ...]:
    """Return the aggregates `select` over the rows of `table` for documents that the map was not fitted on."""
    ranges = list(batched([0, *get_fitted_bounds(connection), _MAX_ID], 2, strict=True))
    query = f"""SELECT {select} FROM json_each(?) j
        CROSS JOIN {table} ON doc_id >= j.value ->> 0 AND doc_id < j.value ->> 1"""
    return tuple(execute_query(connection, query, ranges).fetchone())


def measure_drift(connection: Connection, map_: FittedMap) -> Drift:
    """Compare the corpus with the baseline of `map_`, and give the reason if the map no longer fits it."""
    baseline, document_count = get_state(connection, "fitted"), articles.count_documents(connection)
    if baseline.get("bounds") is None:
        new_documents, closeness = maps.get_mean_closeness(connection, baseline["last_doc_id"])
    else:
        new_documents, closeness = _aggregate_unseen_documents(connection, "count(*), avg(closeness)", "assignments")
    unknown_share = words.compute_unknown_share(connection, map_.load_json("terms"))
    unseen_count, unseen_tokens = _aggregate_unseen_documents(connection, "count(*), total(size)", "_tokens")
    has_unseen_text = (unseen_count or is_map_adopted(connection)) and document_count >= _MIN_DOCUMENTS
    emerging_words, surging_words = _find_trending_words(connection, map_) if has_unseen_text else ([], [])
    corpus_scale = math.sqrt(max(words.count_tokens(connection) / _SURGING_SCALE_TOKENS, 1))
    emerging_limit = _EMERGING_THRESHOLD[0] + unseen_tokens / _EMERGING_THRESHOLD[1]
    surging_limit = _SURGING_THRESHOLD[0] + unseen_tokens / (_SURGING_THRESHOLD[1] * corpus_scale)
    # Without this baseline, which a map of format 1 or 2 lacks, a surge cannot be told from chance.
    chance_emerging, chance_surging = baseline.get("chance_trends", (0, len(surging_words)))
    emerging_count, surging_count = max(len(emerging_words) - chance_emerging, 0), len(surging_words) - chance_surging
    reason = None
    if emerging_count >= min(emerging_limit, _MAX_EMERGING_CANDIDATES / 2):
        reason = f"words that were rare or absent at the fit are now common ({_summarise_words(emerging_words)})"
    elif unseen_count >= max(_MAX_NEW_SHARE * document_count, 1):
        reason = f"{unseen_count / document_count:.0%} of the paragraphs arrived after the map was fitted"
    elif has_unseen_text and unknown_share - baseline["unknown_share"] >= _MAX_UNKNOWN_SHARE_RISE:
        reason = f"the map lacks {unknown_share:.0%} of the words in the text, up from {baseline['unknown_share']:.0%}"
    elif surging_count >= surging_limit and not is_map_adopted(connection):  # other text has other proportions
        reason = f"some subjects have grown much faster than the rest ({_summarise_words(surging_words)})"
    return Drift(
        document_count / baseline["documents"],
        unknown_share,
        baseline["unknown_share"],
        new_documents,
        closeness,
        baseline["closeness"],
        emerging_count,
        reason,
    )


def find_misfit(connection: Connection, map_: FittedMap) -> tuple[str | None, int | None]:
    """Return (why `map_` no longer fits or None, the `measured_at` for `record_misfit`), for a rebuild.

    Measuring scans the vocabulary, which would outlast the rebuild of one article. So a rebuild that has stale words
    reuses the last measurement, until `_MIN_CHANGED_SHARE` of the documents have been added or deleted since.
    """
    document_count, measured_at = articles.count_documents(connection), get_state(connection, _MEASURED_AT_KEY)
    change_count = 2 * (articles.get_next_id(connection, "documents") - 1) - document_count
    is_recent = measured_at and change_count - measured_at < _MIN_CHANGED_SHARE * document_count
    has_stale_words = len(words.get_stale_word_ids(connection)) > 0
    if has_stale_words and is_recent and not get_state(connection, "misfit"):
        return None, measured_at
    return measure_drift(connection, map_).reason, change_count if has_stale_words else measured_at


def _summarise_words(terms: list[str]) -> str:
    return f"{', '.join(terms[:4])} and {len(terms) - 4:,} more"


def _find_trending_words(connection: Connection, map_: FittedMap) -> tuple[list[str], list[str]]:
    """Return (emerging words, surging words) since the fit of `map_`, those in the most documents first.

    The map's terms are in order of frequency, so a word is expected to be as frequent as the one now at its rank.
    """
    min_count = _EMERGING_MIN_COUNT // _EMERGING_COUNT_RATIO
    word_ids, terms, counts, doc_counts = words.get_frequent_unigrams(connection, min_count)
    ranks, term_count = map_.get_word_indices("terms", terms), len(map_["term_weights"])
    ranks[ranks < 0] = term_count
    ratios = counts / np.append(np.sort(counts)[::-1], min_count).take(ranks, mode="clip")

    def rank_words(mask: np.ndarray) -> list[int]:
        indices = (index for index in np.flatnonzero(mask).tolist() if is_label_word(terms[index]))
        return sorted(indices, key=lambda index: (-doc_counts[index], terms[index]))

    surging = rank_words((ratios >= _SURGING_COUNT_RATIO) & (doc_counts >= _SURGING_MIN_DOCUMENTS))
    candidates = rank_words(
        (ranks >= term_count // 3) & (ratios >= _EMERGING_COUNT_RATIO) & (doc_counts >= _EMERGING_MIN_ARTICLES)
    )[:_MAX_EMERGING_CANDIDATES]
    clauses = """FROM (SELECT (SELECT count(*) FROM (SELECT DISTINCT article_id FROM postings
        CROSS JOIN documents INDEXED BY _ix_documents_owner ON id = doc_id WHERE word_id = j.value LIMIT ?)) AS n
        FROM json_each(?) j)"""
    (article_counts,) = select_int_columns(connection, "n", clauses, _EMERGING_MIN_ARTICLES, word_ids[candidates])
    emerging = compress(candidates, article_counts >= _EMERGING_MIN_ARTICLES)
    return [terms[index] for index in emerging], [terms[index] for index in surging]


def is_map_adopted(connection: Connection) -> bool:
    """Return whether the map was fitted on another index's text, none of which was merged into this one."""
    baseline = get_state(connection, "fitted")
    return not (baseline["last_doc_id"] or baseline.get("merged") or baseline.get("on_sample"))


def get_extension_ban(connection: Connection, map_: FittedMap) -> str | None:
    """Return why `map_` may not be extended, as a clause about "it", or None if it may."""
    if is_map_adopted(connection):
        return f"it was adopted with {format_call('fit', source=...)}"
    if cluster_count := map_.requested_settings.clusters:
        return f"it was fitted with {format_parameter('clusters', cluster_count)}"
    return None


def record_misfit(connection: Connection, reason: str | None, measured_at: int | None = None) -> None:
    """Store the `reason` why a map that was not extended no longer fits, so that queries need not measure it.

    `measured_at` comes from `find_misfit`. Without it, the next rebuild measures the drift.
    """
    for key, value in (("misfit", reason), (_MEASURED_AT_KEY, measured_at)):
        if value != get_state(connection, key):
            set_state(connection, key, value)


def describe_misfit(connection: Connection, map_: FittedMap, reason: str | None) -> list[str]:
    """Return a note that `map_` no longer fits for `reason`, with the cure; no note if `reason` is None."""
    if not reason:
        return []
    cure = f"{format_call('fit', extend=True)} extends it, and bits keep their meaning"
    if ban := get_extension_ban(connection, map_):
        cure = f"it cannot be extended since {ban}, but {format_call('fit', preset='default')} fits a new one"
        cure += " and renumbers every bit"
    return [f"the map no longer fits the text, so answers about new subjects are poor: {reason}; {cure}"]
