"""The state of an index: its sizes, staleness and drift, and what the last rebuild did to the fingerprints."""

from dataclasses import asdict, dataclass, field
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import compute_offsets
from sdrindex.errors import format_call, format_parameter
from sdrindex.formatting import format_count
from sdrindex.model.labels import is_label_word
from sdrindex.model.map import has_lsa_components
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, bulk, fingerprints, maps, slim, words
from sdrindex.store.database import get_state
from sdrindex.store.drift import Drift, describe_misfit, get_extension_ban, measure_drift
from sdrindex.store.secure_erase import PENDING_ERASE_KEY
from sdrindex.text.tokeniser import TOKENISER_VERSION

_SHRINKAGE_COUNT = 50  # occurrences; a few new paragraphs move a rarer word far, so its move is discounted
_MASK_BATCH_SIZE = 4_000_000  # words times clusters


@dataclass
class IndexStatus:
    """The sizes of an index, and the properties of its map, which are None before the first fit."""

    articles: int
    documents: int
    words: int  # distinct, as are phrases
    phrases: int
    tokens: int  # occurrences of words, excluding stop words
    postings: int
    fingerprints: int
    stale: int
    collections: dict[str, int]  # article count by name
    language: str
    bytes: int
    map: str | None = None
    fitted_at: str | None = None
    provisional: bool = False  # no map is
    method: str | None = None
    clusters: int | None = None
    active_bits: int | None = None
    settings: dict[str, Any] | None = None
    drift: Drift | None = None
    map_state: str = "none"  # or "fits", "extension due", "drifted" (and cannot be extended) or "slim"
    earlier_maps: int = 0  # those that this one descends from
    work_due: bool = False  # whether a rebuild, a fit or an erase is needed
    notes: list[str] = field(default_factory=list)


class LabelledCluster(NamedTuple):
    """A bit of a fingerprint, with the words that name its cluster."""

    id: int
    label: str


@dataclass
class WordChange:
    """What the last rebuild did to one word's fingerprint."""

    word: str
    change: str  # added, dropped or moved
    count: int  # the word's current occurrences
    cosine: float  # between its bits before and after
    gained: list[LabelledCluster]  # by descending score for the word
    lost: list[LabelledCluster]  # by ascending score for the word


@dataclass
class RebuildChanges:
    """How many words the last rebuild added, dropped and moved, and the top `words` of each kind."""

    added: int = 0
    dropped: int = 0
    moved: int = 0
    words: list[WordChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def get_status(snapshot: Snapshot) -> IndexStatus:
    """Return the index's row counts, map settings and drift, with notes on any maintenance that it needs."""
    connection = snapshot.connection
    collections = articles.count_articles_by_collection(connection)
    word_totals: dict[str, Any] = words.get_word_totals(connection)
    status = IndexStatus(
        articles=sum(collections.values()),
        documents=articles.count_documents(connection),
        fingerprints=fingerprints.count_fingerprints(connection),
        collections=collections,
        language=snapshot.tokeniser.settings.language,
        bytes=snapshot.database.path.stat().st_size,
        **word_totals,
    )
    if header := maps.get_map_header(connection):
        map_, settings = snapshot.map, snapshot.map.settings
        (status.map, status.fitted_at), status.earlier_maps = header, len(map_.ancestors)
        status.method, status.clusters, status.active_bits = settings.method, map_.cluster_count, map_.max_active_bits
        clusterer = map_.metadata.get("estimator") or settings.clusterer
        status.settings = asdict(settings) | {"phrases": len(settings.phrases), "clusterer": clusterer}
        status.settings["pretrained"] = map_.metadata.get("prior", {}).get("name")
        if slim.is_slim(connection):
            status.map_state = "slim"
            status.notes.append("this is a slim index: it answers word queries, but has no text")
        else:
            status.drift = measure_drift(connection, map_)
            status.map_state, reason = "fits", status.drift.reason
            if reason and get_extension_ban(connection, map_):
                status.map_state = "drifted"
                status.notes += describe_misfit(connection, map_, reason)
            elif reason:
                status.map_state = "extension due"
                status.notes.append(
                    f"the map no longer fits the text: {reason}; {format_call('rebuild_fingerprints')} extends it, "
                    f"unless it gets {format_parameter('keep_map', True)}"
                )
            if not has_lsa_components(map_):
                status.notes.append(
                    "this map has no axes of exact words, which sharpen search, classify, topics and related: "
                    f"{format_call('fit', extend=True)} adds them"
                )
    tokeniser = snapshot.tokeniser
    if tokeniser.version < TOKENISER_VERSION and not (tokeniser.settings.pretokenized or status.map_state == "slim"):
        can_extend = header and not get_extension_ban(connection, snapshot.map)
        status.notes.append(
            "this index keeps the word rules of an earlier release, under which URLs and HTML tags make words: "
            f"{format_call('fit', extend=True) if can_extend else format_call('fit')} applies the present rules"
        )
    is_erase_pending = get_state(connection, PENDING_ERASE_KEY)
    status.work_due = bool(is_erase_pending or status.stale or (status.drift and status.drift.reason))
    if is_erase_pending:
        status.notes.append("a removal was interrupted, so its text may still be on disk: run that command again")
    if status.stale:
        cause = format_count(status.stale, "stale word") if header else "there are no fingerprints yet"
        status.notes.append(f"{cause}: run {format_call('rebuild_fingerprints')}")
    return status


def list_changes(snapshot: Snapshot, topn: int, min_count: int) -> RebuildChanges:
    """Return the `topn` most changed words of each kind. Unless dropped, a word needs `min_count` occurrences."""
    check_result_count(topn, "words")
    connection, cluster_count = snapshot.connection, snapshot.map.cluster_count
    ranked: dict[str, list[tuple[Any, ...]]] = {"moved": [], "added": [], "dropped": []}
    totals = dict.fromkeys(ranked, 0)
    for rows in batched(fingerprints.iter_flipped_bits(connection), _MASK_BATCH_SIZE // cluster_count, strict=False):
        cosines = _compute_change_cosines([row[2] for row in rows], [row[3] for row in rows], cluster_count)
        for (word, count, flipped, current), cosine in zip(rows, cosines.tolist(), strict=True):
            kind = "dropped" if not current else "added" if flipped == current else "moved"
            totals[kind] += 1
            if count >= min_count or kind == "dropped":
                weight = (1 - cosine) * (count / (count + _SHRINKAGE_COUNT)) ** 2
                # Numbers and single letters sort last.
                ranked[kind].append((not is_label_word(word), -weight, word, count, cosine, flipped, current))
        ranked = {kind: sorted(entries)[:topn] for kind, entries in ranked.items()}

    changes = RebuildChanges(totals["added"], totals["dropped"], totals["moved"])
    labels = maps.get_cluster_labels(connection)
    for kind, entries in ranked.items():
        for *_, word, count, cosine, flipped, current in entries:
            gained, lost = _split_flipped_bits(snapshot, word, flipped, current, labels)
            changes.words.append(WordChange(word, kind, count, cosine, gained, lost))
    if slim.is_slim(connection):
        changes.notes.append("a slim index keeps no record of rebuilds: ask the full index")
    elif get_state(connection, "last_rebuild") == "fit":
        changes.notes.append("the last rebuild made a new map, so there are no earlier bits to compare with")
    return changes


def _compute_change_cosines(flipped: list[bytes], current: list[bytes], cluster_count: int) -> np.ndarray:
    """Return each word's cosine between its old and new bits, from blobs of its `flipped` and `current` bits."""
    flipped_offsets, flipped_bits, _ = bulk.join_blobs(flipped, fingerprints.BITS_DTYPE)
    current_offsets, current_bits, _ = bulk.join_blobs(current, fingerprints.BITS_DTYPE)
    flip_counts, sizes = np.diff(flipped_offsets), np.diff(current_offsets)
    row_starts, is_set = np.arange(len(current)) * cluster_count, np.zeros(len(current) * cluster_count, bool)
    is_set[np.repeat(row_starts, sizes) + current_bits] = True
    gained = np.diff(compute_offsets(is_set[np.repeat(row_starts, flip_counts) + flipped_bits])[flipped_offsets])
    return np.asarray((sizes - gained) / np.sqrt(np.maximum((sizes + flip_counts - 2 * gained) * sizes, 1)))


def _split_flipped_bits(
    snapshot: Snapshot, word: str, flipped: bytes, current: bytes, labels: list[str]
) -> list[list[LabelledCluster]]:
    """Return the clusters that `word` gained, highest score first, and those that it lost, lowest score first."""
    bits = [np.frombuffer(blob, fingerprints.BITS_DTYPE) for blob in (flipped, current)]
    row, map_ = words.find_word_row(snapshot.connection, word), snapshot.map
    stored = fingerprints.load_bits_and_profile(snapshot.connection, row.id) if row else None
    scores = map_.score_clusters(stored[1].astype(np.float32)) if stored else np.zeros(map_.cluster_count)
    return [
        [LabelledCluster(id_, labels[id_]) for id_ in ids[np.argsort(sign * scores[ids], kind="stable")].tolist()]
        for ids, sign in ((np.intersect1d(bits[0], bits[1]), -1), (np.setdiff1d(bits[0], bits[1]), 1))
    ]
