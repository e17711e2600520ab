"""Loading the source of `fit --pretrained`: a Model2Vec model, a word2vec, fastText or GloVe file, or an index."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from sdrindex.errors import InputError, format_parameter, import_extra
from sdrindex.evaluation.word2vec import iter_word_vectors
from sdrindex.model.prior import PriorTable
from sdrindex.query.snapshot import SnapshotManager, get_vocabulary
from sdrindex.store import fingerprints, slim
from sdrindex.store.database import Database
from sdrindex.text.tokeniser import Tokeniser

MAX_GENERAL_WORDS = 100_000  # the source's first words; of the others, only those of the corpus are stored
MIN_COVERAGE = 0.5  # the share of the corpus's word occurrences that the source must have vectors for
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = {".bin", ".bz2", ".db", ".gz", ".txt", ".vec", ".xz", ".zip", ".zst"}
_PROFILE_BATCH_SIZE = 4_096

type _Entries = Iterator[tuple[str, np.ndarray]]  # words and their vectors, most frequent first


def load_prior_table(
    source: str | os.PathLike[str], index_path: Path, tokeniser: Tokeniser, word_counts: Mapping[str, int]
) -> PriorTable:
    """Read the vectors of `source`, keyed by `tokeniser`, for the index at `index_path`, which has `word_counts`.

    A string is a name on the Hugging Face hub if it has the form owner/model, and is no path. Only that downloads.
    """
    path = Path(source)
    name = path.resolve().name  # the map stores this, and not the user's directories
    if path.exists() and path.samefile(index_path):
        raise InputError(f"{format_parameter('pretrained')} is the index that is being fitted: give another source")
    if path.is_dir():
        entries = _iter_model2vec_vectors(str(path))
    elif slim.is_full_index_file(path) or slim.is_slim_file(path):
        entries = _iter_index_profiles(path)
    elif path.exists():
        entries = iter_word_vectors(path)
    elif isinstance(source, str) and _is_hub_name(source):
        name, entries = source, _iter_model2vec_vectors(source)
    else:
        raise InputError(
            f"{format_parameter('pretrained', str(source))} does not exist: give a file of vectors, an index, "
            "a Model2Vec directory, or a Model2Vec model's hub name in the form owner/model"
        )
    vectors = _select_vectors(entries, tokeniser, word_counts)
    coverage = sum(count for word, count in word_counts.items() if word in vectors) / max(sum(word_counts.values()), 1)
    if coverage < MIN_COVERAGE:
        raise InputError(
            f"{source} has vectors for only {coverage:.0%} of the corpus's words, and {MIN_COVERAGE:.0%} are needed. "
            f"It may be for another language than {tokeniser.settings.language}: give a source in the corpus's language"
        )
    return PriorTable.from_vectors(name, list(vectors), np.stack(list(vectors.values())), MAX_GENERAL_WORDS)


def _is_hub_name(source: str) -> bool:
    """Return whether `source` has the form owner/model. A mistyped path must not be sent to the hub."""
    path = Path(source)
    return bool(_HUB_NAME.fullmatch(source)) and path.suffix not in _FILE_SUFFIXES and not path.parent.is_dir()


def _select_vectors(
    entries: Iterable[tuple[str, np.ndarray]], tokeniser: Tokeniser, word_counts: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return the first vector of each of the first MAX_GENERAL_WORDS keys, and of later keys in `word_counts`."""
    vectors: dict[str, np.ndarray] = {}
    for word, vector in entries:
        key = tokeniser.make_key(word if tokeniser.settings.pretokenized else word.replace("_", " "))
        # An entry such as "</s>" or "#bank" is not the word that is left without its punctuation.
        is_whole = word[:1].isalnum() or key[:1] == word[:1]
        is_needed = len(vectors) < MAX_GENERAL_WORDS or key in word_counts
        if key and is_whole and is_needed and key not in vectors and tokeniser.is_word(key) and vector.any():
            vectors[key] = vector.copy()  # a view would keep the whole source in memory
    return vectors


def _iter_index_profiles(path: Path) -> _Entries:
    """Yield the words of the index at `path` with their profiles."""
    with closing(Database(path)) as database, SnapshotManager(database).open_snapshot() as snapshot:
        dimensions, (word_ids, words, _) = snapshot.map.dimensions, get_vocabulary(snapshot)
        for start in range(0, len(words), _PROFILE_BATCH_SIZE):
            rows = slice(start, start + _PROFILE_BATCH_SIZE)
            profiles = fingerprints.load_profiles(snapshot.connection, word_ids[rows], dimensions)
            yield from zip(words[rows], profiles, strict=True)


def _iter_model2vec_vectors(source: str) -> _Entries:
    """Yield the whole words of the Model2Vec model in the directory, or with the hub name, `source`.

    The model would build any other word from pieces, which puts "cellist" beside "cell".
    """
    model2vec, hub_errors = (
        import_extra("model2vec", "pretrained"),
        import_extra("huggingface_hub.errors", "pretrained"),
    )
    try:
        model = model2vec.StaticModel.from_pretrained(source, force_download=False)
    except hub_errors.LocalEntryNotFoundError as error:
        raise InputError(
            f"cannot download {source}, and it is not in the cache: check the name and the network, "
            "or give the directory of a downloaded copy"
        ) from error
    except hub_errors.HfHubHTTPError as error:
        raise InputError(
            f"the Hugging Face hub did not give the model {source} (HTTP {error.response.status_code}): "
            "check the name, or set HF_TOKEN if the model is private"
        ) from error
    except Exception as error:  # safetensors and tokenizers raise plain Exception
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot load {source} as a Model2Vec model ({reason}): give another source") from error
    words = [word.strip() for word in model.tokenizer.decode_batch([[index] for index in range(len(model.tokens))])]
    encodings = model.tokenizer.encode_batch(words, add_special_tokens=False)
    for index, (word, encoding) in enumerate(zip(words, encodings, strict=True)):
        if encoding.ids == [index]:
            yield word, model.embedding[index if model.token_mapping is None else model.token_mapping[index]]
