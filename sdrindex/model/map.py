"""The fitted map, and the word and text embeddings that queries compute from it. Importing this needs numpy alone."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, centre_and_normalise, normalise_l2, select_top_k_per_row
from sdrindex.model.prior import Prior, PriorTable
from sdrindex.settings import FitSettings, TokeniserSettings

NGRAM_SIZES = (4, 5, 6)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_WORD_INDEX_BITS = 24  # the other 40 hold an n-gram's hash, so that one sort orders both


class FittedMap:
    """The named arrays that `fit` learns and freezes, each loaded on first use. Words are keyed by string, not row id.

    | array | content |
    |---|---|
    | about | JSON metadata: requested, resolved and tokeniser settings, scales, sizes at fit time, ancestors |
    | phrases, labels | JSON: token lists; a few words for each cluster |
    | terms, term_table, term_weights, document_mean | the document embedding |
    | centroids, cells, cell_of | int8 centroids; the centres of their IVF lists; each centroid's list |
    | topics | int8: each cluster as a profile, which is its whitened centroid |
    | directions | int8: what profiles are scored against, one row per cluster |
    | shares | each cluster's share of all words |
    | wide_words, near_words, context_logs, context_scales, projection, word_means | `profile` only: PMI and its SVD |
    | gram_hashes, gram_table, gram_weights | `profile` only: character n-gram embeddings |
    | prior_hashes, prior_vectors, prior_is_general | pretrained vectors, if the metadata has prior |
    | prior_regression, corpus_document_mean | likewise: their prediction; document_mean without their columns |
    | term_stems, stem_table, stem_weights, stem_mean | LSA components, if the metadata has wording_axes |
    | sketch, sketch_lengths, sketch_weights, sketch_scales | topic micro-centroids, if the metadata has outlined |
    | topic_basis, topic_table, topic_scales | the terms' coordinates for inherited topics, if the metadata has topics |
    | regions, region_labels | if the metadata has outlined: each cluster's region; JSON labels |
    | positions | each cluster's grid cell, if the metadata has positioned |
    """

    def __init__(self, map_id: str, load_array: Callable[[str], np.ndarray]) -> None:
        self.id = map_id
        self._load_array = load_array
        self._arrays: dict[str, np.ndarray] = {}
        self._word_indices: dict[str, dict[str, int]] = {}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> FittedMap:
        """Return an in-memory map of `arrays`, whose id is a hash of their names and content."""
        from xxhash import xxh3_64

        digest = xxh3_64()
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return cls(digest.hexdigest(), arrays.__getitem__)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = self._load_array(name)
        return self._arrays[name]

    def load_json(self, name: str) -> Any:
        """Decode the array `name`, which `encode_json_array` made."""
        return json.loads(self[name].tobytes())

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The settings, scales and sizes that are stored as JSON in the array "about"."""
        return dict(self.load_json("about"))

    @cached_property
    def ancestors(self) -> dict[str, int]:
        """The number of clusters of each map that this one descends from, by its id, oldest first."""
        return dict(self.metadata.get("ancestors", ()))

    @property
    def ancestor_ids(self) -> list[str]:
        """The ids of the maps whose clusters keep their ids and subjects in this one, oldest first."""
        return list(self.ancestors)

    @cached_property
    def settings(self) -> FitSettings:
        """The fit's settings, with every size resolved."""
        return FitSettings(**self.metadata["settings"])

    @property
    def requested_settings(self) -> FitSettings:
        """The settings as the user passed them, from which a refit starts."""
        return FitSettings(**self.metadata["asked"])

    @property
    def tokeniser_settings(self) -> TokeniserSettings:
        """The settings that the fitted text was tokenised with."""
        return TokeniserSettings(**self.metadata["tokeniser"])

    @property
    def tokeniser_version(self) -> int:
        """The version of the word rules that the fitted text was tokenised with."""
        return int(self.metadata.get("tokeniser_version", 1))

    @property
    def cluster_count(self) -> int:
        """The number of clusters, which is a fingerprint's length in bits."""
        return int(self.metadata["settings"]["clusters"])

    @property
    def dimensions(self) -> int:
        """The length of a profile."""
        return int(self.metadata["settings"]["dimensions"])

    @cached_property
    def prior(self) -> Prior | None:
        """The pretrained vectors, which supply the last columns of all dense vectors, or None."""
        if "prior" not in self.metadata:
            return None
        return Prior(PriorTable.from_map(self), self["prior_regression"], self.metadata["prior"])

    @property
    def corpus_dimensions(self) -> int:
        """The number of leading columns of a dense vector that come from the corpus alone."""
        return int(self["prior_regression"].shape[1]) if "prior" in self.metadata else self.dimensions

    @property
    def corpus_document_mean(self) -> np.ndarray:
        """The mean unit vector of documents whose words' vectors have been through `drop_prior`."""
        return self["corpus_document_mean" if "prior" in self.metadata else "document_mean"]

    def has_pretrained_vector(self, word: str) -> bool:
        """Return whether the map's prior, if any, has a vector for `word`."""
        return self.prior is not None and bool(self.prior.table.find_rows([word])[0] >= 0)

    def drop_prior(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` with zeros in the prior's columns, which leaves the corpus's own evidence."""
        return vectors * (np.arange(self.dimensions) < self.corpus_dimensions) if "prior" in self.metadata else vectors

    def impute_prior(self, profile: np.ndarray) -> np.ndarray:
        """Return `profile` with the prior's columns predicted from its others, to compare it with words' profiles."""
        return self.prior.impute_columns([""], profile[None, : self.corpus_dimensions])[0] if self.prior else profile

    @property
    def min_count(self) -> int:
        """The number of occurrences that a word needs to get a fingerprint."""
        return int(self.metadata["settings"]["min_count"])

    @property
    def max_active_bits(self) -> int:
        """The most set bits that a word's fingerprint has: clusters times sparsity."""
        return max(1, math.floor(self.cluster_count * float(self.metadata["settings"]["sparsity"]) + 1e-6))

    @property
    def has_fixed_bit_count(self) -> bool:
        """Whether every word's fingerprint has exactly `max_active_bits` set bits."""
        return self.settings.method == "profile" and self.settings.binarise == "top"

    @property
    def grid_width(self) -> int:
        """The number of grid columns."""
        return compute_grid_width(self.cluster_count)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each cluster's grid cell, as row * `grid_width` + column. A fresh fit numbers its clusters in that order."""
        return self["positions"] if "positioned" in self.metadata else np.arange(self.cluster_count, dtype=np.uint16)

    @cached_property
    def phrases(self) -> list[tuple[str, ...]]:
        """The learned and the user's phrases, as tuples of tokens."""
        return [tuple(phrase) for phrase in self.load_json("phrases")]

    @cached_property
    def directions(self) -> np.ndarray:
        """Each cluster's int8 scoring direction, as float32 for BLAS."""
        return self["directions"].astype(np.float32)

    def get_word_indices(self, vocabulary: str, words: Iterable[str]) -> np.ndarray:
        """Return the index of each of `words` in the map's word list named `vocabulary`, or -1."""
        if vocabulary not in self._word_indices:
            self._word_indices[vocabulary] = {word: index for index, word in enumerate(self.load_json(vocabulary))}
        return np.fromiter(map(self._word_indices[vocabulary].get, words, repeat(-1)), np.int32)

    def allows_word(self, word: str) -> bool:
        """Return whether `word` may have a fingerprint: a number may only if the settings include numbers."""
        return self.settings.numbers or not is_number(word)

    def embed_from_ngrams(self, words: Sequence[str]) -> np.ndarray:
        """Return one unit profile per word from the prior, or else its character n-grams; zeros if neither has it."""
        profiles = np.zeros((len(words), self.corpus_dimensions), np.float32)
        if self.settings.method == "profile":
            for row, ngrams in enumerate(find_known_ngrams(words, self["gram_hashes"]).split_rows()):
                profiles[row] = self["gram_weights"][ngrams] @ self["gram_table"][ngrams]
        return self.prior.embed_unseen_words(words, profiles) if self.prior else normalise_l2(profiles)

    def score_clusters(self, profiles: np.ndarray) -> np.ndarray:
        """Return the cosine of a profile, or of each row of `profiles`, with every cluster's direction."""
        return np.asarray(normalise_l2(profiles) @ self.directions.T / np.float32(self.metadata["direction_scale"]))

    def select_bits(self, scores: np.ndarray) -> np.ndarray:
        """Return the ascending ids of the `max_active_bits` clusters of highest score. Ties go to the lower id."""
        return select_top_k_per_row(scores[None], self.max_active_bits).indices.astype(np.uint16)


def encode_json_array(value: Any) -> np.ndarray:
    """Serialise `value` as JSON in a uint8 array, so that a map can store it."""
    return np.frombuffer(json.dumps(value, sort_keys=True, ensure_ascii=False).encode(), np.uint8)


def compute_grid_width(cluster_count: int) -> int:
    """Return the side of the smallest square grid with at least `cluster_count` cells."""
    return math.isqrt(cluster_count - 1) + 1


def is_number(word: str) -> bool:
    """Return whether `word` starts with a digit and has no letter."""
    return word[:1].isdigit() and not any(map(str.isalpha, word))


def hash_char_ngrams(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (hashes, word indices) of the distinct character n-grams of each space-padded word, sorted by hash."""
    padded = "".join([f" {word} " for word in words])
    code_points = np.frombuffer(padded.encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    word_indices = np.repeat(np.arange(len(words), dtype=np.uint64), [len(word) + 2 for word in words])
    shift = np.uint64(_WORD_INDEX_BITS)
    hashes, keys_by_size = code_points * _HASH_MULTIPLIER, []
    for size in range(2, max(NGRAM_SIZES) + 1):
        hashes = (hashes[:-1] ^ (hashes[:-1] >> np.uint64(29)) ^ code_points[size - 1 :]) * _HASH_MULTIPLIER
        if size in NGRAM_SIZES:
            start_words = word_indices[: len(hashes)]
            keys_by_size.append((hashes >> shift << shift | start_words)[start_words == word_indices[size - 1 :]])
    keys = np.sort(np.concatenate(keys_by_size))
    keys = keys[np.diff(keys, prepend=keys[:1] + np.uint64(1)) != 0]
    return (keys >> shift).astype(np.int64), (keys & np.uint64(2**_WORD_INDEX_BITS - 1)).astype(np.int32)


def find_known_ngrams(words: Sequence[str], known_hashes: np.ndarray) -> RaggedArray:
    """Return one row per word: the ascending indices of its character n-grams in the sorted `known_hashes`."""
    hashes, word_indices = hash_char_ngrams(words)
    indices = np.searchsorted(known_hashes, hashes)
    hits = np.flatnonzero(indices < len(known_hashes))
    hits = hits[known_hashes[indices[hits]] == hashes[hits]]
    keys = np.sort(word_indices[hits].astype(np.int64) << 32 | indices[hits])
    return RaggedArray(np.searchsorted(keys >> 32, np.arange(len(words) + 1)), (keys & 0xFFFFFFFF).astype(np.int32))


class EmbeddingBlock(NamedTuple):
    """A term embedding that supplies a range of the dimensions of a text's vector."""

    table: np.ndarray  # int8, one row per term of the map
    weights: np.ndarray  # per term
    mean: np.ndarray

    def embed_texts(self, frequencies: RaggedArray) -> np.ndarray:
        """Return the centred unit vector of each row of sublinear term `frequencies`, independently of its batch."""
        weighted = frequencies._replace(data=frequencies.data * self.weights[frequencies.indices])
        return centre_and_normalise(sum_weighted_rows(weighted, self.table), self.mean)


class TextEmbedder:
    """Turns counts of a map's terms into dense text vectors."""

    def __init__(self, map_: FittedMap) -> None:
        self._map = map_

    @cached_property
    def terms(self) -> list[str]:
        """The map's terms, most frequent first."""
        return list(self._map.load_json("terms"))

    def get_term_indices(self, words: Iterable[str]) -> np.ndarray:
        """Return the index of each of `words` in `terms`, or -1."""
        return self._map.get_word_indices("terms", words)

    @cached_property
    def blocks(self) -> list[EmbeddingBlock]:
        """The embedding that paragraphs are clustered by, and then the LSA embedding if the map has one."""
        map_ = self._map
        blocks = [EmbeddingBlock(map_["term_table"], map_["term_weights"], map_["document_mean"])]
        if has_lsa_components(map_):
            stems = map_["term_stems"]
            blocks.append(EmbeddingBlock(map_["stem_table"][stems], map_["stem_weights"][stems], map_["stem_mean"]))
        return blocks

    def embed_texts(self, counts: RaggedArray) -> np.ndarray:
        """Return a unit vector per row of term `counts`, with the blocks weighted equally; zeros for an empty row."""
        frequencies = apply_sublinear_tf(counts)
        return normalise_l2(np.hstack([block.embed_texts(frequencies) for block in self.blocks]))


def has_lsa_components(map_: FittedMap) -> bool:
    """Return whether `map_` stores an LSA embedding of stems, which only `fit` can add."""
    return "wording_axes" in map_.metadata


def apply_sublinear_tf(counts: RaggedArray) -> RaggedArray:
    """Replace each count tf with the float32 1 + ln tf."""
    return counts._replace(data=1 + np.log(counts.data, dtype=np.float32))


def sum_weighted_rows(matrix: RaggedArray, table: np.ndarray) -> np.ndarray:
    """Return the float32 product of the sparse `matrix` and the dense `table`, without loading numba."""
    sums = np.zeros((matrix.row_count, table.shape[1]), np.float32)
    for row, (start, stop) in enumerate(pairwise(matrix.indptr.tolist())):
        np.dot(matrix.data[start:stop], table.take(matrix.indices[start:stop], axis=0), sums[row])
    return sums
