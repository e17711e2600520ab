"""Encoding of paragraphs as a TokenBatch.

Kernels intern the chunks (the strings between ASCII whitespace), so the tokeniser runs once per distinct chunk.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from xxhash import xxh3_64_intdigest

from sdrindex.arrays import compute_offsets
from sdrindex.jit import jit_kernel, prefetch
from sdrindex.text.batch import TokenBatch
from sdrindex.text.tokeniser import BREAK, Tokeniser

_SPACE, _PUNCTUATION = 1, 2  # byte types
_PUNCTUATION_CHUNK_ID = 0  # stands for any edge punctuation
_HASH_MULTIPLIER = 0x5851F42D4C957F2D


def encode_paragraphs(paragraphs: Sequence[str], tokeniser: Tokeniser) -> TokenBatch:
    """Tokenise `paragraphs` into a batch with one document per paragraph, and no phrases marked."""
    encoder = TokenEncoder(tokeniser)
    encoder.add_paragraphs(paragraphs)
    return encoder.build_batch()


class TokenEncoder:
    """Accumulates documents into one TokenBatch. Their tokens equal those of `Tokeniser.tokenise`."""

    def __init__(self, tokeniser: Tokeniser) -> None:
        self.character_count = 0  # of the paragraphs passed to `add_paragraphs`
        self._tokeniser = tokeniser
        self._byte_types = np.zeros(256, np.uint8)
        self._byte_types[list(b" \t\n\r\v\f")] = _SPACE
        self._byte_types[list(tokeniser.edge_punctuation.encode())] = _PUNCTUATION
        self._table = np.zeros((1 << 12, 2), np.int64)  # see `_intern_chunks`
        self._pool = np.empty(0, np.uint8)  # the distinct chunks in id order, each followed by a space
        self._pool_size = 0  # bytes in use
        self._spans = np.empty((0, 2), np.int64)  # a scratch buffer, reused to avoid page faults
        self._word_ids: defaultdict[str, int] = defaultdict(count().__next__)
        self._reserved_count = len([self._word_ids[token] for token in tokeniser.reserved_tokens])
        # The word ids of each distinct chunk, as a ragged array.
        self._chunk_tokens, self._chunk_offsets = array("i", [self._word_ids[BREAK]]), array("i", [0, 1])
        # Per addition: the tokens, and the documents' token counts, character counts and digests.
        self._additions = [(np.empty(0, np.int32), *np.empty((3, 0), np.int64))]

    def add_paragraphs(self, paragraphs: Sequence[str]) -> None:
        """Tokenise `paragraphs`, and append each as a document."""
        strip, mask = self._tokeniser.apply_strip_patterns, self._tokeniser.mask_markup
        encoded = [mask(strip(paragraph)).encode(errors="replace") for paragraph in paragraphs]
        ends = np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1)
        text, old_size = np.frombuffer(b" ".join([*encoded, b""]), np.uint8), self._pool_size
        old_chunks = self._pool[:old_size]
        if len(self._pool) < old_size + len(text):
            self._pool = np.empty(2 * old_size + len(text), np.uint8)
            self._pool[:old_size] = old_chunks
        while (interned := self._try_intern(text, ends, old_size, len(self._chunk_offsets) - 2)) is None:
            # Rehash: the pool is itself a text, whose chunks get the same ids in a larger table.
            self._table = np.zeros((4 * len(self._table), 2), np.int64)
            self._try_intern(np.frombuffer(old_chunks.tobytes(), np.uint8), np.array([old_size], np.int64), 0, 0)
        for chunk in self._pool[old_size : self._pool_size].tobytes().decode().split(" ")[:-1]:
            self._chunk_tokens.extend(map(self._word_ids.__getitem__, self._tokeniser.tokenise_chunk(chunk)))
            self._chunk_offsets.append(len(self._chunk_tokens))

        (chunk_ids, offsets), chunk_offsets = interned, np.array(self._chunk_offsets, np.int32)
        tokens = np.empty(np.diff(chunk_offsets).take(chunk_ids).sum(), np.int32)
        _expand_chunks(chunk_ids, offsets, chunk_offsets, np.array(self._chunk_tokens, np.int32), tokens)
        character_counts = np.fromiter(map(len, paragraphs), np.int64, len(paragraphs))
        digests = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded)).view(np.int64)
        self._additions.append((tokens[: offsets[-1]], np.diff(offsets), character_counts, digests))
        self.character_count += int(character_counts.sum())

    def add_batch(self, batch: TokenBatch) -> None:
        """Append the documents of `batch`, which must come from the same tokeniser and have no phrases marked."""
        tokens = np.fromiter(map(self._word_ids.__getitem__, batch.words), np.int32, len(batch.words)).take(
            batch.tokens
        )
        self._additions.append((tokens, np.diff(batch.offsets), batch.character_counts, batch.digests))

    def build_batch(self) -> TokenBatch:
        """Return all added documents as one batch. The encoder cannot be used afterwards."""
        tokens, token_counts, character_counts, digests = map(np.concatenate, zip(*self._additions, strict=True))
        self._additions.clear()
        offsets = compute_offsets(token_counts)
        return TokenBatch(list(self._word_ids), self._reserved_count, tokens, offsets, character_counts, digests)

    def _try_intern(
        self, text: np.ndarray, ends: np.ndarray, pool_size: int, last_id: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the chunk ids of `text` and the offsets of its documents into them; None if the table fills up.

        The documents end at the byte offsets `ends`. New chunks are stored from `pool_size`, with ids after `last_id`.
        """
        if len(self._spans) < len(text):
            self._spans = np.empty((len(text) + len(text) // 8, 2), np.int64)
        offsets = np.zeros(len(ends) + 1, np.int64)
        _scan_chunks(text, ends, self._byte_types, self._spans, offsets)
        chunk_ids = np.empty(offsets[-1], np.int32)
        self._pool_size = _intern_chunks(text, self._spans, self._table, self._pool, pool_size, last_id, chunk_ids)
        return (chunk_ids, offsets) if self._pool_size >= 0 else None


@jit_kernel
def _scan_chunks(text: np.ndarray, ends: np.ndarray, types: np.ndarray, spans: np.ndarray, offsets: np.ndarray) -> None:
    """Write (key, start << 32 | length) to `spans` for each chunk of `text`, and each document's end to `offsets`.

    A key is the chunk's bytes in base 257: unique up to 7 bytes, a negative hash beyond, and 0 for edge punctuation.
    """
    position = span_count = 0
    for document in range(len(ends)):
        while position < ends[document]:
            punctuation_start = position
            while types[text[np.uint64(position)]] == _PUNCTUATION:
                position += 1
            if position > punctuation_start:
                spans[span_count, 0] = 0
                span_count += 1
            start = stop = position
            prefix_key = key = 0
            while types[text[np.uint64(position)]] != _SPACE:
                prefix_key = prefix_key * 257 + text[np.uint64(position)] + 1
                position += 1
                if types[text[np.uint64(position - 1)]] != _PUNCTUATION:
                    stop, key = position, prefix_key
            if stop > start:
                spans[span_count, 0], spans[span_count, 1] = key | (stop - start > 7) << 63, start << 32 | stop - start
                span_count += 1
            if position > stop:
                spans[span_count, 0] = 0
                span_count += 1
            position += 1
        offsets[document + 1] = span_count


@jit_kernel
def _intern_chunks(
    text: np.ndarray, spans: np.ndarray, table: np.ndarray, pool: np.ndarray, size: int, last_id: int, ids: np.ndarray
) -> int:
    """Write the chunk id of each of `spans` to `ids`, appending new chunks to the first `size` bytes of `pool`.

    `table` maps, by linear probing, a key to (pool offset << 32 | id). Returns the new size, or -1 if it is half full.
    """
    mask, last_index = len(table) - 1, len(ids) - 1
    for index in range(len(ids)):
        prefetch(table, 2 * (spans[min(index + 32, last_index), 0] * _HASH_MULTIPLIER >> 34 & mask))
        prefetch(pool, table[spans[min(index + 12, last_index), 0] * _HASH_MULTIPLIER >> 34 & mask, 1] >> 32)
        key, start, length = spans[index, 0], spans[index, 1] >> 32, spans[index, 1] & 0xFFFFFFFF
        if not key:
            ids[index] = _PUNCTUATION_CHUNK_ID
            continue
        slot = key * _HASH_MULTIPLIER >> 34 & mask
        while table[slot, 0]:
            if table[slot, 0] == key:
                if key > 0:
                    break
                pool_start, match_length = table[slot, 1] >> 32, 0
                while match_length < length and pool[pool_start + match_length] == text[start + match_length]:
                    match_length += 1
                if match_length == length and pool[pool_start + length] == 32:
                    break
            slot = (slot + 1) & mask
        if not table[slot, 0]:
            last_id += 1
            if 2 * last_id > mask:
                return -1
            table[slot, 0], table[slot, 1] = key, size << 32 | last_id
            for step in range(length):
                pool[size + step] = text[start + step]
            pool[size + length] = 32
            size += length + 1
        ids[index] = table[slot, 1] & 0xFFFFFFFF
    return size


@jit_kernel
def _expand_chunks(
    chunk_ids: np.ndarray, offsets: np.ndarray, chunk_offsets: np.ndarray, chunk_tokens: np.ndarray, tokens: np.ndarray
) -> None:
    """Write the word ids of `chunk_ids` to `tokens`, less leading and repeated BREAKs, and point `offsets` at them."""
    position = token_count = 0
    for document in range(len(offsets) - 1):
        previous_id = 0
        while position < offsets[document + 1]:
            for index in range(chunk_offsets[chunk_ids[position]], chunk_offsets[chunk_ids[position] + 1]):
                if chunk_tokens[index] or previous_id:
                    previous_id = tokens[token_count] = chunk_tokens[index]
                    token_count += 1
            position += 1
        offsets[document + 1] = token_count
