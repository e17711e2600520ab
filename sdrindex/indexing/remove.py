"""`remove`: deleting articles, and erasing their text from the database file and its WAL."""

from collections.abc import Sequence
from dataclasses import replace

from sdrindex.errors import NotReadyError, QueryError, SettingsError, StorageError, format_call
from sdrindex.formatting import format_count
from sdrindex.indexing.count_writer import unindex_documents
from sdrindex.indexing.rebuild import (
    drop_map,
    erase_pending_text,
    find_vanished_map_words,
    fit_and_apply_map,
    get_map_arrays,
)
from sdrindex.indexing.reports import RemoveReport
from sdrindex.indexing.selectors import ArticleSelectors, select_articles_to_remove
from sdrindex.indexing.session import WriteSession
from sdrindex.model.extend import list_map_words
from sdrindex.store import articles, schema, statements, words
from sdrindex.store.database import get_state, set_state, write_transaction
from sdrindex.store.drift import is_map_adopted
from sdrindex.store.secure_erase import PENDING_ERASE_KEY

_MAX_WORDS_SHOWN = 20


def run_remove(session: WriteSession, selectors: ArticleSelectors, purge: bool) -> RemoveReport:
    """Delete the selected articles, refit if `purge`, and erase their text. A repeat completes an interrupted run."""
    connection, digest = session.connection, selectors.compute_digest()
    pending = get_state(connection, PENDING_ERASE_KEY) or {}
    article_ids, report = list[int](), RemoveReport([], 0)
    try:
        if selectors:
            article_ids, report = select_articles_to_remove(connection, selectors)
    except QueryError:
        if pending.get("selectors") != digest:
            raise
        report.notes.append("an earlier run removed these articles; their text is now erased from the disk too")
    # An interrupted purge has already refitted, unless documents were added or deleted since.
    needs_refit = purge and (bool(article_ids) or pending.get("refitted_on") != _get_documents_version(session))
    whole_file = purge or bool(pending.get("whole_file"))
    with write_transaction(connection):
        unused_words = _delete_articles(session, article_ids)
        report.notes += _refit_map(session) if needs_refit else _describe_residual_words(session, unused_words)
        version = _get_documents_version(session) if purge else None
        pending = {"selectors": digest, "whole_file": whole_file, "refitted_on": version}
        set_state(connection, PENDING_ERASE_KEY, pending)
    if failures := erase_pending_text(session):
        raise StorageError(f"the articles are removed, but {failures[0]}")
    if article_ids and session.map and not purge:
        report.notes.append(f"next: {format_call('rebuild_fingerprints')}")
    return report


def remove_articles_by_id(session: WriteSession, article_ids: Sequence[int], erase_revisions: bool) -> list[str]:
    """Delete `article_ids`, erase all deleted text, and return notes for the user.

    With no ids, the erase still runs if `erase_revisions` is set or an earlier erase is pending.
    """
    pending = get_state(session.connection, PENDING_ERASE_KEY)
    if not (article_ids or erase_revisions or pending):
        return []
    pending = pending or {"whole_file": False}
    with write_transaction(session.connection):
        _delete_articles(session, article_ids)
        set_state(session.connection, PENDING_ERASE_KEY, pending)
    return erase_pending_text(session)


def _get_documents_version(session: WriteSession) -> list[int]:
    """Return [next document id, document count], which changes on any insert or delete since ids are never reused."""
    return [articles.get_next_id(session.connection, "documents"), articles.count_documents(session.connection)]


def _delete_articles(session: WriteSession, article_ids: Sequence[int]) -> list[str]:
    """Delete `article_ids` with their documents and counts, and return the words whose count is then zero."""
    connection, unused_words = session.connection, []
    if article_ids:
        affected_ids = unindex_documents(session, articles.get_document_ids(connection, article_ids))
        statements.delete_rows(connection, article_ids, schema.articles.c.id, schema.title_stems.c.article_id)
        unused_words = words.get_unused_words(connection)
        statements.delete_unused_words(connection, affected_ids)
    statements.prune_flipped_bits(connection)
    return unused_words


def _describe_residual_words(session: WriteSession, unused_words: list[str]) -> list[str]:
    """Return a note listing the words that no longer occur but remain in the map or the fingerprints, if any.

    Most words of an adopted map never occurred in this index, so only `unused_words` are looked up in one.
    """
    if session.map is None:
        return []
    if is_map_adopted(session.connection):
        residual = list_map_words(get_map_arrays(session)).intersection(unused_words)
        fate = f"will stay in the adopted map until {format_call('remove', purge=True)} learns it again from this text"
    else:
        residual = find_vanished_map_words(session).union(words.get_unused_words(session.connection))
        fate = "will stay in the map or the fingerprints until the next rebuild"
    examples = ", ".join(sorted(residual)[:_MAX_WORDS_SHOWN]) + ", ..." * (len(residual) > _MAX_WORDS_SHOWN)
    return [f"{format_count(len(residual), 'removed word')} ({examples}) {fate}"] if residual else []


def _refit_map(session: WriteSession) -> list[str]:
    """Extend the map on the remaining text, or delete it if too little text remains. Return notes for the user."""
    if session.map is None:
        return []
    settings, notes = session.map.requested_settings, []
    try:
        report = fit_and_apply_map(session, settings, extend=True)
    except (NotReadyError, SettingsError) as error:
        cause = str(error).partition(":")[0]
        notes.append(f"the last fit's sizes no longer suit the text ({cause}), so they were chosen again")
        try:
            automatic = replace(settings, dimensions=None, min_length=None, min_count=None)
            report = fit_and_apply_map(session, automatic, extend=True)
        except (NotReadyError, SettingsError) as retry_error:  # with automatic sizes, only a lack of text can fail
            drop_map(session)
            return [f"the map and all fingerprints are deleted, since no new map can be fitted: {retry_error}"]
    return [*notes, f"the map was learned again from the remaining text, as {report.map}; bits keep their meaning"]
