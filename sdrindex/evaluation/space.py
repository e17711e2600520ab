"""Named word vectors, which every task scores, and an index's bits and profiles in that form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from sdrindex.arrays import RaggedArray, normalise_l2
from sdrindex.query.snapshot import Snapshot, get_vocabulary
from sdrindex.store import fingerprints
from sdrindex.text.tokeniser import Tokeniser

if TYPE_CHECKING:
    from sdrindex.model.map import FittedMap

Matrix = Any  # a dense two-dimensional array, or a scipy CSR matrix
UNKNOWN_ID = -1


class EmbeddedWords(NamedTuple):
    """The vectors of a list of test words, with each distinct vector stored once."""

    vectors: Matrix  # float64
    row_indices: np.ndarray  # each word's row in `vectors`
    word_ids: np.ndarray  # each word's index in the vocabulary, or UNKNOWN_ID


@dataclass(frozen=True, eq=False)
class WordVectorSpace:
    """A named vocabulary with one vector per word.

    `words` are most frequent first, and `vectors` has a row for each: a dense array, or a CSR matrix of 0/1 bits.
    `normalise` maps a test word to its spelling in the vocabulary. `guess` builds a dense vector from the characters
    of a normalised out-of-vocabulary word, or returns None.
    """

    name: str
    words: list[str]
    vectors: Matrix
    normalise: Callable[[str], str] = str.casefold
    guess: Callable[[str], np.ndarray | None] | None = None

    @cached_property
    def ids(self) -> dict[str, int]:
        """The index of each word in `words`."""
        return {word: word_id for word_id, word in enumerate(self.words)}

    @cached_property
    def mean_vector(self) -> np.ndarray:
        """The float64 mean of the rows of `vectors`."""
        # In blocks, because scipy would copy the whole matrix to float64.
        blocks = (self.vectors[start : start + 4096] for start in range(0, len(self.words), 4096))
        total = sum(np.asarray(block.astype(np.float64).sum(axis=0)).ravel() for block in blocks)
        return np.asarray(total / len(self.words))

    def embed_words(self, words: Iterable[str]) -> EmbeddedWords:
        """Return a vector for each of `words`: its row of `vectors`, else one from `guess`, else `mean_vector`."""
        keys = [self.normalise(word) for word in words]
        distinct_keys = list(dict.fromkeys(keys))
        row_by_key = {key: row for row, key in enumerate(filter(self.ids.__contains__, distinct_keys))}
        as_matrix = sparse.csr_array if sparse.issparse(self.vectors) else np.asarray
        blocks = [as_matrix(self.vectors[[self.ids[key] for key in row_by_key]])]
        for key in distinct_keys:
            if key not in row_by_key and self.guess and (vector := self.guess(key)) is not None:
                blocks.append(as_matrix(np.reshape(vector, (1, -1))))
                row_by_key[key] = len(row_by_key)
        if len(row_by_key) < len(distinct_keys):
            blocks.append(as_matrix(self.mean_vector[None, :]))
        vectors = sparse.vstack(blocks, format="csr") if sparse.issparse(self.vectors) else np.vstack(blocks)
        row_indices = np.array([row_by_key.get(key, len(row_by_key)) for key in keys], np.int64)
        word_ids = np.array([self.ids.get(key, UNKNOWN_ID) for key in keys], np.int64)
        return EmbeddedWords(vectors.astype(np.float64), row_indices, word_ids)


def compute_row_dots(left: Matrix, right: Matrix) -> np.ndarray:
    """Return the dot product of each row of `left` with the same row of `right`."""
    products = left.multiply(right) if sparse.issparse(left) else left * right
    return np.asarray(products.sum(axis=1)).ravel()


def compute_row_norms(matrix: Matrix) -> np.ndarray:
    """Return the L2 norm of each row of `matrix`; 1 for a zero row, which makes its cosines 0."""
    squares = compute_row_dots(matrix, matrix)
    return np.sqrt(np.where(squares > 0, squares, 1))


def load_index_spaces(snapshot: Snapshot, test_words: set[str] | None = None) -> list[WordVectorSpace]:
    """Return the index's [bits, profiles], which outlive `snapshot`. They may omit all but the `test_words`."""
    map_, (word_ids, words, _) = snapshot.map, get_vocabulary(snapshot)
    map_.score_clusters(map_.embed_from_ngrams([""]))  # loads the arrays that `guess` needs after the snapshot ends

    def load_spaces(keys: set[str] | None) -> list[WordVectorSpace]:
        indices = [index for index, word in enumerate(words) if keys is None or word in keys]
        bits = fingerprints.load_bits(snapshot.connection, word_ids[indices])
        profiles = fingerprints.load_profiles(snapshot.connection, word_ids[indices], map_.dimensions)
        return build_spaces(map_, snapshot.tokeniser, [words[index] for index in indices], bits, profiles)

    return load_minimal_spaces(map_, snapshot.tokeniser, test_words, load_spaces)


def load_minimal_spaces(
    map_: FittedMap,
    tokeniser: Tokeniser,
    test_words: set[str] | None,
    load_spaces: Callable[[set[str] | None], list[WordVectorSpace]],
) -> list[WordVectorSpace]:
    """Call `load_spaces` with the keys of `test_words` if those suffice to embed them, else with None (all words)."""
    if test_words is not None:
        spaces = load_spaces({key for word in test_words for key in tokeniser.iter_candidate_keys(word)})
        # An unknown word with no known character n-gram gets the mean vector, which depends on all words.
        unknown_keys = {spaces[0].normalise(word) for word in test_words}.difference(spaces[0].words)
        if spaces[0].words and map_.embed_from_ngrams(sorted(unknown_keys)).any(axis=1).all():
            return spaces
    return load_spaces(None)


def build_spaces(
    map_: FittedMap, tokeniser: Tokeniser, words: list[str], bits: RaggedArray, profiles: np.ndarray
) -> list[WordVectorSpace]:
    """Return the spaces [bits, profiles] of `words`, most frequent first, from a row of each array per word."""
    vocabulary = set(words)

    def normalise_word(word: str) -> str:
        return next((key for key in tokeniser.iter_candidate_keys(word) if key in vocabulary), tokeniser.make_key(word))

    def guess_profile(word: str) -> np.ndarray | None:
        profile = map_.embed_from_ngrams([word])[0]
        return profile if profile.any() else None

    def guess_bits(word: str) -> np.ndarray | None:
        if (profile := guess_profile(word)) is None:
            return None
        clusters = map_.select_bits(map_.score_clusters(profile))
        return np.bincount(clusters, minlength=map_.cluster_count).astype(np.float32)

    dtype = sparse.get_index_dtype(maxval=len(bits.indices))  # a wider indptr would make scipy widen the indices too
    csr_arrays = np.ones(len(bits.indices), np.float32), bits.indices.astype(dtype), bits.indptr.astype(dtype)
    bit_matrix = sparse.csr_array(csr_arrays, shape=(len(words), map_.cluster_count))
    return [
        WordVectorSpace("bits", words, bit_matrix, normalise_word, guess_bits),
        WordVectorSpace("profiles", words, normalise_l2(profiles), normalise_word, guess_profile),
    ]
