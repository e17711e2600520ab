"""Resolving a word or phrase, as a user types it, to a fingerprint; and diagnostics for a lookup that fails."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sdrindex.arrays import normalise_l2
from sdrindex.errors import QueryError, UnknownWordError, format_call
from sdrindex.fingerprint import BlendBasis, Fingerprint, MapLineage
from sdrindex.model.map import FittedMap
from sdrindex.query.snapshot import Snapshot
from sdrindex.store import fingerprints, maps, slim, tokens, words
from sdrindex.store.database import get_state
from sdrindex.store.slim import is_slim
from sdrindex.store.sql import SqlParameters

MAX_PHRASE_DOCUMENTS = 2_000  # more would hardly change an unstored phrase's profile
_LETTERS_PER_EDIT, _MAX_EDIT_DISTANCE = 3, 2
_MAX_SQL_HINTS = 3
_HYPHENATED = re.compile(r"[^\s–-]+[–-][^\s–-]+")
_SQL_TOKEN = re.compile(r"--[^\n]*|/\*.*?(?:\*/|$)|('(?:[^']|'')*'|\"[^\"]*\"|\?\d*|[:@$]?\w+|[=!<>]+|\S)", re.DOTALL)


class EmptyResultError(QueryError):
    """An expression evaluated to a fingerprint with no bits."""


def find_stored_word(snapshot: Snapshot, text: str) -> words.WordRow | None:
    """Return the `words` row for the user's word or phrase `text`, with or without a fingerprint, or None."""
    rows = map(snapshot.find_word_row, snapshot.tokeniser.iter_candidate_keys(text))
    row = next(filter(None, rows), None)
    if row is None and (variants := find_spelling_variants(snapshot, snapshot.tokeniser.make_key(text))):
        return words.find_word_row(snapshot.connection, variants[0])
    return row


def find_spelling_variants(snapshot: Snapshot, token: str) -> list[str]:
    """Return the stored words that are `token` with optional marks added or all removed, most frequent first."""
    if not snapshot.tokeniser.has_optional_marks:
        return []
    unmarked = snapshot.tokeniser.stem(token)
    rows = sorted(words.get_inflections(snapshot.connection, unmarked), key=lambda row: (-row.doc_count, row.word))
    return [row.word for row in rows if unmarked in (token, row.word)]


def find_stored_fingerprint(snapshot: Snapshot, text: str) -> Fingerprint | None:
    """Return the stored fingerprint of the user's word or phrase `text`, or None."""
    map_, row = snapshot.map, find_stored_word(snapshot, text)
    if not (row and (stored := fingerprints.load_bits_and_profile(snapshot.connection, row.id))):
        return None
    bits, profile = stored
    return create_fingerprint(map_, bits, profile, (row.word,))


def create_fingerprint(
    map_: FittedMap,
    bits: np.ndarray,
    profile: np.ndarray | None = None,
    source_words: tuple[str, ...] = (),
    guessed: tuple[str, ...] = (),
) -> Fingerprint:
    """Return the Fingerprint of `bits` under `map_`, with `profile` normalised."""
    same_space_ids = tuple(map_.metadata.get("same_space_ids", ()))
    lineage = MapLineage(tuple(map_.ancestors), same_space_ids, map_.positions) if map_.ancestors else None
    profile = None if profile is None else normalise_l2(profile)
    size = map_.cluster_count
    return Fingerprint(bits.astype(np.int64), size, map_.id, source_words, guessed, profile, lineage=lineage)


def attach_basis(snapshot: Snapshot, fingerprint: Fingerprint) -> Fingerprint:
    """Return `fingerprint` under the current map, with its BlendBasis, so that `+` works after the index is closed."""
    map_ = snapshot.map
    if fingerprint.map == map_.id and type(fingerprint.basis) is BlendBasis:
        return fingerprint
    basis = BlendBasis(map_["topics"], map_.max_active_bits)
    return replace(fingerprint.convert_map(replace(create_fingerprint(map_, np.empty(0)), basis=basis)), basis=basis)


def require_nonempty(fingerprint: Fingerprint) -> Fingerprint:
    """Return `fingerprint`, or raise EmptyResultError if it has no bits."""
    if not len(fingerprint):
        raise EmptyResultError("the result is empty, as no bit is left: subtract less, or join words with | or +")
    return fingerprint


def fingerprint_profile(
    snapshot: Snapshot, profile: np.ndarray, source_words: tuple[str, ...] = (), guessed: tuple[str, ...] = ()
) -> Fingerprint:
    """Compute the fingerprint of the dense vector `profile`. `guessed` are the `source_words` embedded by spelling."""
    map_ = snapshot.map
    return create_fingerprint(map_, map_.select_bits(map_.score_clusters(profile)), profile, source_words, guessed)


def fingerprint_user_vector(snapshot: Snapshot, vector: object) -> Fingerprint:
    """Check that `vector` is a finite, non-zero array of the map's dimensions, and compute its fingerprint."""
    dimensions = snapshot.map.dimensions
    if not (isinstance(vector, np.ndarray) and vector.shape == (dimensions,) and 0 < np.abs(vector).sum() < np.inf):
        raise QueryError(
            f"cannot look up this {type(vector).__name__}: "
            f"give a string, a Fingerprint or an array of {dimensions} finite numbers that are not all 0"
        )
    return fingerprint_profile(snapshot, vector)


def resolve_word(snapshot: Snapshot, text: str) -> Fingerprint:
    """Return the stored fingerprint of the word or phrase `text`, or else an estimated one, or UnknownWordError."""
    if (fingerprint := find_stored_fingerprint(snapshot, text)) is None:
        fingerprint = _estimate_fingerprint(snapshot, text)
    parts = fingerprint.words[0].split(" ")
    if len(parts) == 2 and _HYPHENATED.fullmatch(text) and all(map(snapshot.tokeniser.is_word, parts)):
        note = f"{text!r} is read as one phrase: to subtract, write {' - '.join(parts)!r}"
        return replace(fingerprint, notes=(note, *fingerprint.notes))
    return fingerprint


def _estimate_fingerprint(snapshot: Snapshot, text: str) -> Fingerprint:
    """Fingerprint an unstored word by its character n-grams, or a phrase by its documents or else its words' mean."""
    key = snapshot.tokeniser.make_key(text)
    content_words = [token for token in key.split(" ") if snapshot.tokeniser.is_word(token)]
    if not key:
        raise UnknownWordError(f"{text!r} has no word in it: give a word or a phrase")
    if not content_words:
        raise UnknownWordError(f"{key!r} is a stop word, and stop words have no fingerprint: try another word")
    if " " not in key:
        profile = snapshot.map.embed_from_ngrams([key])[0]
        if not profile.any():
            raise UnknownWordError(f"{key!r} has no fingerprint: {_explain_missing_fingerprint(snapshot, key)}")
        if snapshot.map.has_pretrained_vector(key):
            note = f"{key!r} has no stored fingerprint, so it is answered from its pretrained vector"
            return replace(fingerprint_profile(snapshot, profile, (key,)), notes=(note,))
        return fingerprint_profile(snapshot, profile, (key,), (key,))

    notes: tuple[str, ...] = ()
    if len(content_words) > 1:
        estimate = estimate_phrase(snapshot, text, key)
        if isinstance(estimate, Fingerprint):
            return estimate
        notes = (f"{key[:80]!r} {estimate}, so its words are averaged",)
    parts = [resolve_word(snapshot, word) for word in content_words]
    total = np.sum([part.profile for part in parts if part.profile is not None], axis=0)
    guessed = tuple(word for part in parts for word in part.guessed)
    return replace(fingerprint_profile(snapshot, total, (key, *content_words), guessed), notes=notes)


def estimate_phrase(snapshot: Snapshot, text: str, key: str) -> Fingerprint | str:
    """Return the fingerprint that the phrase `text` would have if stored as `key`, or the reason why it has none."""
    from sdrindex.query import ngrams

    if slim.is_slim(snapshot.connection):
        return "is no stored phrase, and a slim index has no paragraphs"
    if len(snapshot.tokeniser.tokenise(text, strip=False)) > ngrams.MAX_NGRAM_LENGTH:
        return "is too long for a phrase"
    pattern, min_count = ngrams.parse_ngram(snapshot, text.replace("*", " ")), snapshot.map.min_count
    doc_ids = ngrams.find_ngram_doc_ids(snapshot, pattern)
    if len(doc_ids) >= min_count:
        phrase = tuple(token_pattern.token for token_pattern in pattern)
        if (fingerprint := _compute_phrase_fingerprint(snapshot, phrase, key, np.unique(doc_ids))) is not None:
            return fingerprint
    return f"occurs {len(doc_ids)} of the {min_count} times needed" if len(doc_ids) else "does not occur"


def _compute_phrase_fingerprint(
    snapshot: Snapshot, phrase: tuple[str, ...], key: str, doc_ids: np.ndarray
) -> Fingerprint | None:
    """Fingerprint the token sequence `phrase`, under the name `key`, from a sample of `doc_ids`; None for no bits."""
    # These modules import numba, which a lookup of a stored word must not load.
    from sdrindex.model.methods import create_method
    from sdrindex.store.compute_fingerprints import compute_from_documents
    from sdrindex.store.token_batches import load_token_batch, subset_documents
    from sdrindex.text.phrases import join_phrase, mark_phrases

    map_, sizes, names = snapshot.map, tokens.get_document_sizes(snapshot.connection, doc_ids), [join_phrase(phrase)]
    sizes = subset_documents(sizes, np.sort(np.argsort(sizes.digests)[:MAX_PHRASE_DOCUMENTS]))
    batch = mark_phrases(load_token_batch(snapshot.connection, snapshot.tokeniser, sizes), [phrase])
    cluster_ids = maps.get_document_clusters(snapshot.connection, sizes.doc_ids)
    method = snapshot.get_cached("method", "map", lambda: create_method(map_))
    for result in compute_from_documents(method, [(batch, cluster_ids)], names, names, map_.min_count):
        bit_rows, profiles = result.fingerprints
        if len(bit_rows.indices):
            return create_fingerprint(map_, bit_rows.indices, profiles[0], (key,))
    return None


def _explain_missing_fingerprint(snapshot: Snapshot, key: str) -> str:
    """Return the reason why the word `key` has no stored fingerprint, and the remedy, for an error message."""
    row, min_count = words.find_word_row(snapshot.connection, key), snapshot.map.min_count
    if row is None or not row.count:
        return "it is not in the corpus; check its spelling, or ingest text that has it"
    if row.count < min_count:
        return f"it occurs {row.count} of the {min_count} times needed; ingest more text that has it"
    if row.stale:
        return f"it is new; run {format_call('rebuild_fingerprints')}"
    return f"this map's settings give it no bits; see the options of {format_call('fit')}"


def suggest_spelling(snapshot: Snapshot, key: str) -> str | None:
    """Return the corpus word nearest to `key` by OSA edit distance, or None. Ties go to the more frequent word."""
    from rapidfuzz import distance, process

    max_edits = min(max(len(key) // _LETTERS_PER_EDIT, 1), _MAX_EDIT_DISTANCE)
    min_length, max_length = len(key) - max_edits, len(key) + max_edits
    counts = words.get_counts_by_word_length(snapshot.connection, min_length, max_length, snapshot.map.min_count)
    matches = process.extract(key, list(counts), scorer=distance.OSA.distance, score_cutoff=max_edits, limit=None)
    candidates = [(edit_distance, -counts[word], word) for word, edit_distance, _ in matches if edit_distance]
    return min(candidates)[2] if candidates else None


def build_unknown_word_error(snapshot: Snapshot, key: str) -> UnknownWordError:
    """Build the error for a word `key` that does not occur in the index, with a spelling suggestion if there is one."""
    cause = "is not in this slim index" if slim.is_slim(snapshot.connection) else "does not occur in the corpus"
    suggestion = suggest_spelling(snapshot, key)
    advice = f"did you mean {suggestion!r}?" if suggestion else "check its spelling, or ingest text that has it"
    return UnknownWordError(f"{key[:80]!r} {cause}: {advice}")


def build_sql_hints(snapshot: Snapshot, query: str, parameters: SqlParameters = ()) -> list[str]:
    """Return a note for each value in the SQL `query` that cannot match `word`: a stop word, or 'Paris' for 'paris'."""
    hints = []
    for value in dict.fromkeys(_extract_word_operands(query, parameters)):
        if words.find_word_row(snapshot.connection, value):
            continue
        if row := find_stored_word(snapshot, value):
            hints.append(f"no row of words has {value!r}, which is stored as {row.word!r}: compare with that")
        elif (key := next(snapshot.tokeniser.iter_candidate_keys(value))) and not snapshot.tokeniser.is_word(key):
            hints.append(f"{value!r} is a stop word, so it has no rows: look for it in documents.text")
        if len(hints) == _MAX_SQL_HINTS:
            break
    return hints


def _extract_word_operands(query: str, parameters: SqlParameters) -> Iterator[str]:
    """Yield the string literals and bound `parameters` in `word = VALUE` and `word IN (VALUE, ...)` of `query`."""
    sql_tokens = [token for token in _SQL_TOKEN.findall(query) if token]
    is_in_list, last_number = False, 0
    for index, token in enumerate(sql_tokens):
        previous = [other.lower().strip('"') for other in sql_tokens[max(index - 3, 0) : index]]
        is_in_list = previous == ["word", "in", "("] or (is_in_list and previous[-1] not in (")", "select"))
        is_operand = is_in_list or previous[-2:] in (["word", "="], ["word", "=="])
        value: object = None
        if token[0] == "'":
            value = token[1:-1].replace("''", "'")
        elif isinstance(parameters, Mapping):
            value = parameters.get(token[1:]) if token[0] in ":@$" else None
        elif token[0] == "?":
            number = int(token[1:] or last_number + 1)
            value, last_number = next(iter(parameters[number - 1 : number]), None), max(last_number, number)
        # Under an explicit collation, a differently spelt value may match.
        if is_operand and isinstance(value, str) and "collate" not in map(str.lower, sql_tokens[index + 1 : index + 2]):
            yield value


def get_map_notes(snapshot: Snapshot) -> list[str]:
    """Return the note on a map that no longer fits its text, as the last write recorded it; usually none."""
    if not (reason := get_state(snapshot.connection, "misfit")) or is_slim(snapshot.connection):
        return []
    from sdrindex.store.drift import describe_misfit

    return describe_misfit(snapshot.connection, snapshot.map, reason)
