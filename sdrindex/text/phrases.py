"""Multi-word names and terms: learning them from a TokenBatch, and marking their occurrences in one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sdrindex.errors import SettingsError
from sdrindex.jit import jit_kernel
from sdrindex.parallel import map_parallel
from sdrindex.text.batch import TokenBatch
from sdrindex.text.tokeniser import BREAK, Tokeniser

Phrase = tuple[str, ...]  # tokens; a user's phrase may contain a BREAK, as "St. Louis" does

MAX_LEARNED_TOKENS = 4
MAX_PHRASE_TOKENS = 16
MIN_NPMI = 0.5
FRAGMENT_SHARE = 0.75  # a phrase with this share of its occurrences inside one longer phrase is dropped
_HASH_MULTIPLIER = 0x5851F42D4C957F2D


def join_phrase(phrase: Phrase) -> str:
    """Return the key of `phrase` in the words table: its tokens but BREAKs, joined by spaces."""
    return " ".join(token for token in phrase if token != BREAK)


def parse_phrases(entries: Iterable[str], tokeniser: Tokeniser) -> list[Phrase]:
    """Tokenise the user's phrase `entries`, omitting those of fewer than two tokens."""
    phrases = []
    for entry in entries:
        tokens = tokeniser.tokenise(entry, strip=False)
        phrase = tuple(tokens[:-1] if tokens[-1:] == [BREAK] else tokens)
        if len(phrase) > MAX_PHRASE_TOKENS:
            raise SettingsError(f"the phrase {entry[:60]!r} has over {MAX_PHRASE_TOKENS} words: give one phrase a line")
        if len(phrase) > 1:
            phrases.append(phrase)
    return phrases


def learn_phrases(batch: TokenBatch) -> list[Phrase]:
    """Return the sorted collocations of `batch`, by normalised pointwise mutual information (Bouma, 2009).

    A phrase grows by one token at a time, and may have stop words inside it ("bank of england").
    """
    min_count = max(5, round(len(batch.tokens) ** 0.5 / 350))
    eligible = batch.occurrence_counts >= min_count
    eligible[0] = False  # BREAK
    eligible[[word_id for word_id in np.flatnonzero(eligible).tolist() if batch.words[word_id][0].isdigit()]] = False
    first_ids = np.flatnonzero(eligible[batch.reserved_count :]) + batch.reserved_count
    partitions = [first_ids[partition] for partition in batch.partition_words(first_ids)]
    counts: dict[tuple[int, ...], int] = {}
    for partition_counts in map_parallel(lambda ids: _grow_phrases(batch, ids, eligible, min_count), partitions):
        counts |= partition_counts
    fragments = {
        part
        for ngram, count in counts.items()
        for split in range(1, len(ngram))
        for part in (ngram[:split], ngram[split:])
        if part in counts and count >= FRAGMENT_SHARE * counts[part]
    }
    return sorted(tuple(batch.words[word_id] for word_id in ngram) for ngram in counts if ngram not in fragments)


def _grow_phrases(
    batch: TokenBatch, first_ids: np.ndarray, eligible: np.ndarray, min_count: int
) -> dict[tuple[int, ...], int]:
    """Count the n-grams of `eligible` ids that start with any of `first_ids`, and reach MIN_NPMI and `min_count`."""
    total, (offsets, cursors) = len(batch.tokens), batch.build_sort_cursors(first_ids)
    tails = np.empty((offsets[-1], MAX_LEARNED_TOKENS - 1), np.int32)
    for _, documents in batch.iter_slices():
        _gather_tails(documents.indices, documents.indptr, cursors, tails)
    phrase_counts: dict[tuple[int, ...], int] = {}
    # Per growing n-gram: its word ids, the count of its longest prefix that ends in a word, and its range of `tails`.
    ngrams, prefix_counts = first_ids[:, None], batch.occurrence_counts[first_ids]
    ranges = np.stack([offsets[:-1], offsets[1:]], axis=1)
    scratch = np.zeros((len(eligible), 2), np.int32)
    for length in range(2, MAX_LEARNED_TOKENS + 1):
        next_tails = np.empty((len(tails), tails.shape[1] - 1), np.int32)
        children = np.empty((len(tails) // min_count + 1, 4), np.int64)
        children = children[: _extend_ngrams(tails, ranges, eligible, min_count, scratch, next_tails, children)]
        parents, word_ids, counts = children[:, 0], children[:, 1], children[:, 3] - children[:, 2]
        pmi = np.log(counts * total / (prefix_counts[parents] * batch.occurrence_counts[word_ids]))
        ends_in_stop_word = word_ids < batch.reserved_count
        is_phrase = ~ends_in_stop_word & (pmi / np.log(total / counts) >= MIN_NPMI)
        ngrams, keep = np.c_[ngrams[parents], word_ids], is_phrase | (ends_in_stop_word & (length < MAX_LEARNED_TOKENS))
        phrase_counts.update(zip(map(tuple, ngrams[is_phrase].tolist()), counts[is_phrase].tolist(), strict=True))
        prefix_counts = np.where(ends_in_stop_word, prefix_counts[parents], counts)[keep]
        ngrams, ranges, tails = ngrams[keep], children[keep, 2:], next_tails
    return phrase_counts


@jit_kernel
def _gather_tails(tokens: np.ndarray, offsets: np.ndarray, cursors: np.ndarray, tails: np.ndarray) -> None:
    """Counting-sort into `tails` the tokens that follow each word that has a cursor, padded with BREAKs."""
    for document in range(len(offsets) - 1):
        stop = offsets[document + 1]
        for position in range(offsets[document], stop):
            word_id = np.uint32(tokens[np.uint64(position)])
            row = cursors[word_id]
            if row >= 0:
                cursors[word_id] += 1
                for step in range(MAX_LEARNED_TOKENS - 1):
                    tails[row, step] = tokens[min(position + 1 + step, stop - 1)] * (position + 1 + step < stop)


@jit_kernel
def _extend_ngrams(
    tails: np.ndarray,
    ranges: np.ndarray,
    eligible: np.ndarray,
    min_count: int,
    scratch: np.ndarray,
    next_tails: np.ndarray,
    children: np.ndarray,
) -> int:
    """Group each n-gram's range of `tails` by first token, and return the number of groups of `min_count` or more.

    Each such group writes (n-gram index, word id, start, stop) to `children`, and the rest of its tails to that range
    of `next_tails`. `scratch` starts as zeros, and holds each word id's (count in the range, cursor).
    """
    child_count = tail_count = 0
    for parent in range(len(ranges)):
        for row in range(ranges[parent, 0], ranges[parent, 1]):
            scratch[tails[row, 0], 0] += 1
        for row in range(ranges[parent, 0], ranges[parent, 1]):
            word_id = tails[row, 0]
            if scratch[word_id, 0] >= min_count and eligible[word_id]:
                children[child_count, 0], children[child_count, 1] = parent, word_id
                children[child_count, 2] = scratch[word_id, 1] = tail_count
                tail_count += scratch[word_id, 0]
                children[child_count, 3] = tail_count
                child_count += 1
                scratch[word_id, 0] = -1
            if scratch[word_id, 0] < 0:
                for step in range(next_tails.shape[1]):
                    next_tails[scratch[word_id, 1], step] = tails[row, step + 1]
                scratch[word_id, 1] += 1
        for row in range(ranges[parent, 0], ranges[parent, 1]):
            scratch[tails[row, 0], 0] = 0
    return child_count


def mark_phrases(batch: TokenBatch, phrases: Sequence[Phrase]) -> TokenBatch:
    """Return a copy of `batch` that lists every occurrence of `phrases`, nested and overlapping ones too.

    No two `phrases` may have the same `join_phrase` key.
    """
    word_count = batch.first_phrase_id
    word_ids = dict(zip(batch.words[:word_count], range(word_count), strict=True))
    candidates = [phrase for phrase in phrases if all(map(word_ids.__contains__, phrase))]
    # A trie whose first nodes are the word ids. An edge's key is node * word_count + word id.
    edges: dict[int, int] = {}
    final_nodes = []
    for phrase in candidates:
        node = word_ids[phrase[0]]
        for token in phrase[1:]:
            node = edges.setdefault(node * word_count + word_ids[token], word_count + len(edges))
        final_nodes.append(node)
    phrase_by_node = np.full(word_count + len(edges), -1, np.int32)
    phrase_by_node[final_nodes] = np.arange(len(final_nodes))
    table = np.full((4 << len(edges).bit_length(), 2), -1, np.int64)
    _hash_edges(np.fromiter(edges, np.int64), word_count, table)
    has_edges = np.zeros(len(phrase_by_node), bool)
    has_edges[[key // word_count for key in edges]] = True

    def match_slice(rows: slice) -> np.ndarray:
        offsets, tokens, _ = batch.documents.slice_rows(rows)
        matches = np.empty((2, len(tokens) // 4 + 1), np.int32)
        while (count := _match_phrases(tokens, offsets, word_count, table, has_edges, phrase_by_node, matches)) < 0:
            matches = np.empty((2, 4 * matches.shape[1]), np.int32)
        matches[0, :count] += batch.offsets[rows.start]
        return matches[:, :count].copy()

    starts, phrase_indices = np.hstack([np.empty((2, 0), np.int32), *map_parallel(match_slice, batch.document_slices)])
    occurring = np.flatnonzero(np.bincount(phrase_indices, minlength=len(candidates)))
    phrase_ids = np.zeros(len(candidates), np.int32)
    phrase_ids[occurring] = word_count + np.arange(len(occurring))
    return replace(
        batch,
        words=batch.words[:word_count] + [join_phrase(candidates[index]) for index in occurring],
        phrase_lengths=np.array([len(candidates[index]) for index in occurring], np.int32),
        phrase_starts=starts.copy(),
        phrase_ids=phrase_ids[phrase_indices],
    )


@jit_kernel
def _hash_edges(edge_keys: np.ndarray, word_count: int, table: np.ndarray) -> None:
    """Insert (key, child node) into the linear-probing `table` for each edge. Edge i leads to node `word_count` + i."""
    mask = len(table) - 1
    for edge in range(len(edge_keys)):
        slot = (edge_keys[edge] * _HASH_MULTIPLIER >> 34) & mask
        while table[slot, 0] >= 0:
            slot = (slot + 1) & mask
        table[slot, 0], table[slot, 1] = edge_keys[edge], word_count + edge


@jit_kernel
def _match_phrases(
    tokens: np.ndarray,
    offsets: np.ndarray,
    word_count: int,
    table: np.ndarray,
    has_edges: np.ndarray,
    phrase_by_node: np.ndarray,
    matches: np.ndarray,
) -> int:
    """Walk the trie from every token; write (start, phrase) columns to `matches`. Return their count, -1 if full."""
    mask, match_count = len(table) - 1, 0
    for document in range(len(offsets) - 1):
        for start in range(offsets[document], offsets[document + 1]):
            node, position = np.int64(tokens[start]), start + 1
            while has_edges[node] and position < offsets[document + 1]:
                key = node * word_count + tokens[position]
                slot = (key * _HASH_MULTIPLIER >> 34) & mask
                while table[slot, 0] >= 0 and table[slot, 0] != key:
                    slot = (slot + 1) & mask
                node, position = table[slot, 1], position + 1
                if node < 0:
                    break
                if phrase_by_node[node] >= 0:
                    if match_count == matches.shape[1]:
                        return -1
                    matches[0, match_count], matches[1, match_count] = start, phrase_by_node[node]
                    match_count += 1
    return match_count
