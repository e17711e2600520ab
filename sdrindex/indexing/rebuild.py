"""`rebuild-fingerprints` and `fit`: fitting, extending, pruning or adopting a map, and reindexing under it.

The `run_*` functions, `adopt_map` and `fit_map_on_sample` open a transaction. The other writers need an open one.
`baseline` is the state entry "fitted", which describes the corpus that the map was fitted on.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from sdrindex.errors import NotReadyError, SettingsError, format_call, format_parameter
from sdrindex.formatting import format_count
from sdrindex.indexing import count_writer
from sdrindex.indexing.fingerprint_writer import recompute_fingerprints
from sdrindex.indexing.reports import RebuildReport
from sdrindex.indexing.session import WriteSession
from sdrindex.memory import trim_heap
from sdrindex.model.assignment import ClusterAssignments, assign_clusters
from sdrindex.model.extend import ParentMap, list_map_words, prune_map_arrays
from sdrindex.model.fit import fit_map_arrays
from sdrindex.model.map import FittedMap, is_number
from sdrindex.model.methods import create_method
from sdrindex.model.prior import PriorTable
from sdrindex.model.sampling import check_paragraph_count
from sdrindex.parallel import map_parallel
from sdrindex.settings import FitSettings, TokeniserSettings, resolve_fit_options
from sdrindex.store import articles, drift, fingerprints, maps, schema, statements, token_batches, words
from sdrindex.store.database import Database, get_state, set_state, write_transaction
from sdrindex.store.load_map import save_tokeniser
from sdrindex.store.secure_erase import PENDING_ERASE_KEY, erase_deleted_text
from sdrindex.text.batch import TokenBatch
from sdrindex.text.languages import (
    LANGUAGE_CHECK_PARAGRAPHS,
    check_language,
    convert_tokeniser,
    resolve_tokeniser_settings,
)
from sdrindex.text.phrases import join_phrase, mark_phrases, parse_phrases
from sdrindex.text.tokeniser import TOKENISER_VERSION, Tokeniser

type _AssignedBatch = tuple[np.ndarray, TokenBatch, ClusterAssignments]  # document ids, tokens with phrases, clusters
type PriorLoader = Callable[[Tokeniser, Mapping[str, int]], PriorTable | None]  # from the corpus's word counts

SUGGESTED_MODEL = "minishlab/potion-base-32M"
SMALL_CORPUS_TOKENS = 2_000_000  # without stop words; below this, a first fit suggests pretrained vectors


class MapToAdopt(NamedTuple):
    """What an index needs to take over the map of another."""

    arrays: Mapping[str, np.ndarray]
    baseline: Mapping[str, Any]
    fit_times: Mapping[str, str]


def run_rebuild(session: WriteSession, recompute_all: bool, keep_map: bool) -> RebuildReport:
    """Recompute the stale fingerprints, or all, after fitting a map if there is none.

    Unless `keep_map`, a map that no longer fits is extended, and words that stopped occurring are erased.
    """
    connection = session.connection
    if session.map is None:
        with write_transaction(connection):
            return fit_and_apply_map(session, get_last_fit_settings(session))
    reason, measured_at = drift.find_misfit(connection, session.map)
    if reason and not keep_map and not drift.get_extension_ban(connection, session.map):
        # If too little text is left for a map, the present one has to serve.
        with suppress(NotReadyError, SettingsError):
            return run_fit(session, None, {}, extend=True)
    with write_transaction(connection):
        report = recompute_fingerprints(session, recompute_all)
        drift.record_misfit(connection, reason, measured_at)
        report.notes += drift.describe_misfit(connection, session.map, reason)
        must_erase = not keep_map and _drop_vanished_words(session, report)
    report.notes += erase_pending_text(session) if must_erase else []
    return report


def run_fit(
    session: WriteSession,
    preset: str | None,
    options: Mapping[str, Any],
    estimator: Any = None,
    extend: bool = False,
    load_prior: PriorLoader | None = None,
) -> RebuildReport:
    """Fit and apply a new map, or `extend` the present one, with `preset` and `options` overriding its settings.

    Changed tokeniser options retokenise the stored text first. `estimator` is an optional scikit-learn clusterer.
    The prior comes from `load_prior`; without it, the present one carries over as the settings do.
    """
    connection = session.connection
    reason = _check_extension(session, {"preset": preset, "clusterer": estimator, **options}) if extend else None
    tokeniser_overrides, settings = resolve_fit_options(get_last_fit_settings(session), preset, options)
    tokeniser_settings = resolve_tokeniser_settings(session.tokeniser.settings, tokeniser_overrides)
    check_paragraph_count(settings, articles.count_documents(connection))
    if load_prior and settings.method != "profile":
        raise SettingsError(
            f"{format_parameter('pretrained')} needs {format_parameter('method', 'profile')}, not {settings.method}"
        )
    if not load_prior and (preset or options.get("method")):
        load_prior = _load_no_prior
    if tokeniser_settings != session.tokeniser.settings:
        doc_ids = articles.get_document_ids(connection)
        sample = articles.get_documents(connection, doc_ids[:: len(doc_ids) // LANGUAGE_CHECK_PARAGRAPHS + 1])
        check_language(tokeniser_settings, [document.text for document in sample], session.database.name)
    with write_transaction(connection):
        must_erase = drift.has_new_deletions(connection)
        report = fit_and_apply_map(session, settings, estimator, extend, tokeniser_settings, load_prior)
        if must_erase:
            _mark_erase_pending(connection)
    if extend:
        report.reason = reason
        new_clusters = format_count(report.new_clusters, "cluster")
        report.notes.append(f"the map was extended by {new_clusters}, and bits keep their meaning")
        if session.map and "topics" not in session.map.metadata:
            report.notes.append("the topics came from too little text to describe the corpus, and are renumbered")
    report.notes += erase_pending_text(session) if must_erase else []
    return report


def _load_no_prior(tokeniser: Tokeniser, word_counts: Mapping[str, int]) -> None:
    """The PriorLoader of a fit that resets the settings."""


def _get_present_prior(session: WriteSession) -> PriorTable | None:
    """Return the pretrained vectors of the session's map, or raise if its tokeniser now spells words differently."""
    if session.map is None or session.map.prior is None:
        return None
    for name in ("language", "tokens", "pretokenized"):
        if getattr(session.map.tokeniser_settings, name) != getattr(session.tokeniser.settings, name):
            raise SettingsError(
                f"the map's pretrained vectors are stored for another {format_parameter(name)}: give "
                f"{format_parameter('pretrained')} again, or drop them with {format_parameter('preset', 'default')}"
            )
    return session.map.prior.table


def _suggest_prior(session: WriteSession) -> list[str]:
    """Return a note that suggests pretrained vectors, if the map is of a small corpus and could use them."""
    assert session.map
    is_small = words.count_tokens(session.connection) < SMALL_CORPUS_TOKENS
    if not is_small or session.map.prior or session.map.settings.method != "profile":
        return []
    source = SUGGESTED_MODEL if session.tokeniser.settings.language == "english" else ...
    return [f"a corpus this small gets better neighbours with {format_call('fit', pretrained=source)}"]


def _check_extension(session: WriteSession, options: Mapping[str, Any]) -> str | None:
    """Raise unless the map can be extended with `options`. Return the drift that calls for it, if any."""
    if session.map is None:
        raise NotReadyError(f"{session.database.name} has no map to extend: run {format_call('fit')}")
    if ban := drift.get_extension_ban(session.connection, session.map):
        raise SettingsError(
            f"the map cannot be extended since {ban}: {format_call('fit', preset='default')} fits a new one"
        )
    for name in ("preset", "method", "clusterer", "clusters"):
        if options.get(name) is not None:
            extend = format_parameter("extend", True)
            raise SettingsError(
                f"{format_parameter(name)} starts a new map, but {extend} keeps the clusters: leave one out"
            )
    return drift.measure_drift(session.connection, session.map).reason


def get_last_fit_settings(session: WriteSession) -> FitSettings:
    """Return the settings requested for the current map; without a map, the defaults with the user's saved phrases."""
    if session.map:
        return session.map.requested_settings
    return FitSettings(phrases=get_state(session.connection, "phrases") or ())


def fit_and_apply_map(
    session: WriteSession,
    settings: FitSettings,
    estimator: Any = None,
    extend: bool = False,
    tokeniser_settings: TokeniserSettings | None = None,
    load_prior: PriorLoader | None = None,
) -> RebuildReport:
    """Fit a map on a sample of the stored documents, or `extend` the present one, and reindex all of them under it.

    The text is tokenised again first if `tokeniser_settings` or the word rules differ from the stored ones.
    The new map keeps the present one's prior, unless `load_prior` is given.
    """
    connection, parent_map = session.connection, session.map if extend else None
    statements.clear_tables(connection, schema.flipped_bits)
    if parent_map:
        fingerprints.stash_bits_by_word(connection)
    tokeniser_settings = tokeniser_settings or session.tokeniser.settings
    if tokeniser_settings != session.tokeniser.settings or session.tokeniser.version != TOKENISER_VERSION:
        _retokenise_documents(session, convert_tokeniser(tokeniser_settings))
    if load_prior:
        prior = load_prior(session.tokeniser, dict(words.iter_unigram_counts(connection)))
    else:
        prior = _get_present_prior(session)
    is_first_fit, sample = session.map is None, token_batches.sample_document_sizes(connection, settings.seed)
    is_whole_corpus = len(sample.doc_ids) == articles.count_documents(connection)
    corpus_counts = parent = None
    if settings.max_words and not is_whole_corpus:
        corpus_counts = _get_unigram_counts(connection, settings.numbers)
    if parent_map:
        parent_map = _release_map(session)
        is_new = ~drift.compute_fitted_mask(drift.get_fitted_bounds(connection), sample.doc_ids)
        parent = ParentMap(parent_map, maps.get_document_clusters(connection, sample.doc_ids), is_new)
    with session.create_progress_bar("extending the map" if parent else "learning the map", None, ""):
        max_tokens = session.budget.max_tokens // (2 if parent else 1)  # the parent map stays in memory too
        directory = session.database.path.parent if sample.token_counts.sum() > max_tokens else None
        batch = token_batches.load_token_batch(connection, session.tokeniser, sample, directory)
        try:
            arrays, batch, assignments = fit_map_arrays(
                batch, session.tokeniser, settings, estimator, corpus_counts, parent, prior
            )
        except NotReadyError, SettingsError:
            session.load_map(session.method)  # the caller goes on under the stored map
            raise
    # A sample of the whole corpus is already assigned. A smaller one is released to free its memory.
    preassigned = [(sample.doc_ids, batch, assignments)] if is_whole_corpus else None
    old_cluster_count = parent_map.cluster_count if parent_map else None
    del batch, assignments, parent, parent_map, sample
    report = _apply_map(session, arrays, maps.get_fit_times(connection) if extend else {}, preassigned)
    assert session.map
    set_state(connection, "fitted", drift.measure_drift_baseline(connection, session.map))
    report.notes += _suggest_prior(session) if is_first_fit else []
    if old_cluster_count:
        fingerprints.convert_stash_to_flipped_bits(connection)
        statements.prune_flipped_bits(connection)
        set_state(connection, "last_rebuild", "rebuild")
        report.fitted, report.extended, report.new_clusters = False, True, session.map.cluster_count - old_cluster_count
    return report


def _get_unigram_counts(connection: Connection, include_numbers: bool) -> np.ndarray:
    """Return the occurrence count of each word, leaving out numbers unless `include_numbers`."""
    rows = words.iter_unigram_counts(connection)
    return np.fromiter((count for word, count in rows if include_numbers or not is_number(word)), np.int64)


def _release_map(session: WriteSession) -> FittedMap:
    """Unload the session's map, and return a copy without the two large arrays that its extension does not read."""
    assert session.map
    arrays = {
        name: array for name, array in get_map_arrays(session).items() if name not in ("projection", "gram_table")
    }
    parent_map = FittedMap(session.map.id, arrays.__getitem__)
    session.method = session.database.writer_cache = None
    return parent_map


def _drop_vanished_words(session: WriteSession, report: RebuildReport) -> bool:
    """Delete the words that stopped occurring, from the map too. Return whether the file then needs an erase."""
    connection = session.connection
    if not drift.has_new_deletions(connection):
        return bool(get_state(connection, PENDING_ERASE_KEY))
    baseline = get_state(connection, "fitted") | {"deleted_documents": drift.count_deleted_documents(connection)}
    set_state(connection, "fitted", baseline)
    statements.delete_unused_words(connection, words.get_unused_word_ids(connection))
    statements.prune_flipped_bits(connection)
    if vanished_words := find_vanished_map_words(session):
        arrays = prune_map_arrays(get_map_arrays(session), vanished_words)
        session.method = create_method(statements.save_map(connection, arrays, maps.get_fit_times(connection)))
        report.map = session.method.map.id
        report.notes.append(
            f"dropped {format_count(len(vanished_words), 'removed word')} from the map, which changes no bit"
        )
    _mark_erase_pending(connection)
    return True


def find_vanished_map_words(session: WriteSession) -> set[str]:
    """Return the words and phrases that the map learned from this index and that no longer occur in it."""
    if session.map is None or drift.is_map_adopted(session.connection):
        return set()
    user_phrases = map(join_phrase, parse_phrases(session.map.requested_settings.phrases, session.tokeniser))
    map_words = list_map_words(get_map_arrays(session)).difference(session.tokeniser.reserved_tokens, user_phrases)
    return set(words.filter_absent_words(session.connection, list(map_words)))


def get_map_arrays(session: WriteSession) -> dict[str, np.ndarray]:
    """Return all arrays of the session's map, by name."""
    assert session.map
    return {name: session.map[name] for name in maps.get_map_array_names(session.connection)}


def _mark_erase_pending(connection: Connection) -> None:
    """Record that the file holds deleted text, so that an interrupted erase is completed later."""
    set_state(connection, PENDING_ERASE_KEY, get_state(connection, PENDING_ERASE_KEY) or {"whole_file": False})


def erase_pending_text(session: WriteSession) -> list[str]:
    """Erase deleted text from the disk and clear the pending flag. Return a note if a reader prevents it."""
    whole_file = get_state(session.connection, PENDING_ERASE_KEY)["whole_file"]
    if not erase_deleted_text(session.connection, session.database.path, whole_file):
        return [
            f"an open reader keeps the removed text in {session.database.name} and its WAL: "
            "close the reader, then run the same command again"
        ]
    with write_transaction(session.connection):
        set_state(session.connection, PENDING_ERASE_KEY, None)
    return []


def fit_map_on_sample(session: WriteSession, sample: TokenBatch, document_count: int) -> None:
    """Fit and adopt a map on `sample`, drawn from a corpus of `document_count` paragraphs that is not yet ingested."""
    with session.create_progress_bar("learning the map", None, ""):
        arrays = fit_map_arrays(sample, session.tokeniser, get_last_fit_settings(session)).arrays
    baseline = {"documents": document_count, "closeness": None, "unknown_share": 0.0, "on_sample": True}
    adopt_map(session, arrays, baseline, {})


def read_map_to_adopt(path: str | os.PathLike[str]) -> MapToAdopt:
    """Return the map of the index at `path`, as `adopt_map` takes it."""
    with (source := Database(path)).open_unmigrated_reader() as connection:
        if (header := maps.get_map_header(connection)) is None:
            raise NotReadyError(f"{source.name} has no map to adopt: run {format_call('fit')} on it first")
        arrays = {name: maps.load_map_array(connection, name) for name in maps.get_map_array_names(connection)}
        baseline = {**get_state(connection, "fitted"), "on_sample": False, "merged": False, "bounds": None}
        fit_times = {header.id: header.fitted_at} if source.has_older_format() else maps.get_fit_times(connection)
        return MapToAdopt(arrays, baseline, fit_times)


def adopt_map(
    session: WriteSession, arrays: Mapping[str, np.ndarray], baseline: Mapping[str, Any], fit_times: Mapping[str, str]
) -> RebuildReport:
    """Reindex all documents under the map `arrays`, which was fitted on the corpus that `baseline` describes.

    The index takes the map's version of the word rules, whether that is older or newer than its own.
    """
    connection, map_ = session.connection, FittedMap.from_arrays(arrays)
    settings, version = map_.tokeniser_settings, map_.tokeniser_version
    with write_transaction(connection):
        if must_retokenise := session.tokeniser.version != version:
            session.tokeniser = convert_tokeniser(session.tokeniser.settings, version)
        if get_state(connection, "tokeniser"):
            advice = f"give this index the other's setting with {{}} first, or use a new {format_parameter('path')}"
            session.check_settings_match(settings, advice)
        session.tokeniser = Tokeniser(settings, version)
        save_tokeniser(connection, session.tokeniser)
        if must_retokenise:
            _retokenise_documents(session, session.tokeniser)
        statements.clear_tables(connection, schema.flipped_bits)
        report = _apply_map(session, arrays, fit_times)
        deleted_count = drift.count_deleted_documents(connection)
        set_state(connection, "fitted", {**baseline, "last_doc_id": 0, "deleted_documents": deleted_count})
        report.notes += check_map_fit(session)
    return report


def check_map_fit(session: WriteSession) -> list[str]:
    """If the map cannot be extended, record whether it still fits the text, and return a note if it does not."""
    if session.map is None or not drift.get_extension_ban(session.connection, session.map):
        return []
    reason = drift.measure_drift(session.connection, session.map).reason
    drift.record_misfit(session.connection, reason)
    return drift.describe_misfit(session.connection, session.map, reason)


def drop_map(session: WriteSession) -> None:
    """Delete the map and everything derived from it, but save the user's phrases for the next fit."""
    connection = session.connection
    set_state(connection, "phrases", get_last_fit_settings(session).phrases)
    set_state(connection, "fitted", None)
    drift.record_misfit(connection, None)
    statements.clear_map(connection)
    statements.clear_tables(connection, schema.flipped_bits)
    statements.delete_phrases(connection)
    statements.mark_all_stale(connection)
    session.method = None


def reindex_from_text(session: WriteSession) -> None:
    """Rewrite all tokens, counts, assignments and fingerprints from the stored paragraphs, under the same map."""
    connection = session.connection
    _retokenise_documents(session, session.tokeniser)
    statements.clear_tables(connection, schema.flipped_bits)
    if session.map:
        _apply_map(session, get_map_arrays(session), maps.get_fit_times(connection))
    else:
        statements.clear_map(connection)


def _retokenise_documents(session: WriteSession, tokeniser: Tokeniser) -> None:
    """Make `tokeniser` the index's, and rewrite words, postings, tokens and title stems from the stored text."""
    connection, session.tokeniser = session.connection, tokeniser
    save_tokeniser(connection, tokeniser)
    statements.clear_tables(connection, schema.postings, schema.tokens, schema.words, schema.title_stems)
    articles.insert_title_stems(connection, tokeniser, articles.iter_titles(connection))
    for doc_ids, batch in token_batches.iter_retokenised_batches(connection, tokeniser, session.budget.max_characters):
        count_writer.store_tokenised_documents(session, doc_ids, batch, count_writer.lookup_word_ids(session, batch))


def _apply_map(
    session: WriteSession,
    arrays: Mapping[str, np.ndarray],
    fit_times: Mapping[str, str],
    preassigned: list[_AssignedBatch] | None = None,
) -> RebuildReport:
    """Save the map `arrays`, assign and count all documents, and recompute every fingerprint.

    `preassigned` may contain the whole corpus as one assigned batch. It is popped, to free it before the recompute.
    """
    connection = session.connection
    statements.clear_map(connection)
    statements.delete_phrases(connection)
    drift.record_misfit(connection, None)
    map_ = statements.save_map(connection, arrays, fit_times)
    session.method = create_method(map_)
    frequent_ids = words.get_frequent_ids(connection, map_.min_count)

    def assign_batch(stored: tuple[np.ndarray, TokenBatch]) -> _AssignedBatch:
        batch = mark_phrases(stored[1], map_.phrases)
        return stored[0], batch, assign_clusters(map_, batch)

    def store_batches(assigned_batches: Iterable[_AssignedBatch]) -> None:
        with session.create_progress_bar("assigning", articles.count_documents(connection), " paragraphs") as bar:
            for doc_ids, batch, assignments in assigned_batches:
                word_ids = count_writer.lookup_word_ids(session, batch)
                mask = np.isin(word_ids, frequent_ids)
                mask[batch.first_phrase_id :] = True  # the phrases' corpus counts are not known yet
                count_writer.store_tokenised_documents(session, doc_ids, batch, word_ids, phrases_only=True)
                chunks = count_writer.encode_cooccurrences(session, batch, assignments.clusters, mask)
                maps.insert_assignments(connection, doc_ids, *assignments)
                count_writer.append_cooccurrences(session, word_ids, chunks)
                bar.update(len(doc_ids))

    # One thread assigns the next batch while SQLite stores the current one.
    batches = token_batches.iter_all_token_batches(connection, session.tokeniser, session.budget.max_tokens // 3)
    store_batches([preassigned.pop()] if preassigned else map_parallel(assign_batch, batches, 1))
    trim_heap()
    return recompute_fingerprints(session, recompute_all=True, is_new_map=True)
