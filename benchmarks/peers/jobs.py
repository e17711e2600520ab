"""The other tools' side of the comparison. Each job is a separate process, with files as its input and output:

    jobs.py tokenise TOKENS DUMP...      one paragraph per line; prints the corpus's size
    jobs.py word2vec PEER TOKENS KV      train, in gensim's environment
    jobs.py cbow-model TOKENS MODEL      train CBOW and save the whole model, in gensim's environment
    jobs.py cbow-update MODEL DUMP OUT   load it, train it online on DUMP and save it, in gensim's environment
    jobs.py online TOKENS...             train, update and query, in gensim's environment
    jobs.py similar KV WORD              load by mmap and print the nearest words, in gensim's environment
    jobs.py export KV BIN                write word2vec's binary format, in gensim's environment
    jobs.py fts5 DB DUMP...              load the paragraphs into SQLite's full-text index

Imports are inside the jobs, so that none is timed with another's libraries.
"""

import json
import lzma
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

WORD2VEC = {  # gensim's defaults, and settings that are known to score well
    "cbow": {},
    "skipgram": {"sg": 1},
    "skipgram-tuned": {"sg": 1, "vector_size": 300, "window": 10, "sample": 1e-5, "epochs": 15},
}
PEERS = (*WORD2VEC, "fasttext")
GENSIM_PYTHON = Path(__file__).parents[2] / ".gensim" / "bin" / "python"
GENSIM_JOB = (GENSIM_PYTHON, __file__)
WORKERS = 2
# Any punctuation but an apostrophe inside a word. Replacing these is several times quicker than finding words.
SEPARATOR = re.compile(r"[^\w\n ](?:(?<!\w')|(?!\w))")


def read_articles(dump: str | Path) -> Iterator[dict[str, Any]]:
    with lzma.open(dump) as lines:
        yield from map(json.loads, lines)


def read_paragraphs(dump: str) -> Iterator[str]:
    """Yield the non-empty lines of each article in `dump`, except its title."""
    for article in read_articles(dump):
        yield from (line for line in article["text"].split("\n") if line and line != article["title"])


def tokenise_dumps(tokens: str, *dumps: str) -> None:
    """Write the tokenised paragraphs of `dumps` to the file `tokens`, and print their original size as JSON."""
    from concurrent.futures import ProcessPoolExecutor

    text_bytes = 0
    with ProcessPoolExecutor(WORKERS) as pool, open(tokens, "wb") as output:
        for size, lines in pool.map(_tokenise_dump, dumps):
            text_bytes += size
            output.write(lines)
    print(json.dumps({"text_bytes": text_bytes}))


def _tokenise_dump(dump: str) -> tuple[int, bytes]:
    """Return the byte count of the paragraphs of `dump`, and their lower-case tokens, one paragraph per line."""
    size, lines = 0, []
    for paragraph in read_paragraphs(dump):
        size += len(paragraph.encode()) + 1
        lines.append(SEPARATOR.sub(" ", paragraph.lower().replace("’", "'")).encode())
    return size, b"\n".join([*lines, b""])


def train_word2vec(peer: str, tokens: str, vectors: str) -> None:
    """Train the WORD2VEC configuration `peer` on the file `tokens`, and save it to the file `vectors`."""
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=tokens, workers=WORKERS, **WORD2VEC[peer])
    model.wv.fill_norms()
    model.wv.save(vectors, separately=["vectors"])  # an array in its own file can be mapped


def train_updatable_cbow(tokens: str, model_path: str) -> None:
    """Train CBOW on the file `tokens`, and save the whole model, which an online update needs."""
    from gensim.models import Word2Vec

    Word2Vec(corpus_file=tokens, workers=WORKERS).save(model_path)


def update_cbow_online(model_path: str, dump: str, output_path: str) -> None:
    """Load a model, add the vocabulary of `dump`, train on `dump` alone, and save the model to `output_path`."""
    from gensim.models import Word2Vec

    tokens = f"{output_path}.tokens"
    Path(tokens).write_bytes(_tokenise_dump(dump)[1])
    model = Word2Vec.load(model_path)
    model.build_vocab(corpus_file=tokens, update=True)
    model.train(corpus_file=tokens, total_words=model.corpus_total_words, epochs=model.epochs)
    model.save(output_path)


def query_after_online_updates(first_tokens: str, *later_tokens: str) -> None:
    """Train skip-gram on one file, update it with each later one, and print the neighbours of stdin's JSON words."""
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=first_tokens, workers=WORKERS, sg=1, epochs=10)
    for tokens in later_tokens:
        model.build_vocab(corpus_file=tokens, update=True)
        model.train(corpus_file=tokens, total_words=model.corpus_total_words, epochs=model.epochs)
    print(json.dumps([model.wv.most_similar(word) if word in model.wv else [] for word in json.load(sys.stdin)]))


def print_neighbours(vectors: str, word: str) -> None:
    from gensim.models import KeyedVectors

    print(KeyedVectors.load(vectors, mmap="r").most_similar(word))


def export_vectors(vectors: str, path: str) -> None:
    from gensim.models import KeyedVectors

    KeyedVectors.load(vectors).save_word2vec_format(path, binary=True)


def load_fts5(database: str, *dumps: str) -> None:
    import sqlite3
    from contextlib import closing

    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE VIRTUAL TABLE documents USING fts5(text)")
        rows = ((paragraph,) for dump in dumps for paragraph in read_paragraphs(dump))
        connection.executemany("INSERT INTO documents VALUES (?)", rows)


def build_training_command(peer: str, tokens: Path, directory: Path) -> list[object]:
    if peer == "fasttext":
        return ["fasttext", "skipgram", "-input", tokens, "-output", directory / peer, "-thread", WORKERS]
    return [*GENSIM_JOB, "word2vec", peer, tokens, directory / f"{peer}.kv"]


def load_peer_space(peer: str, directory: Path, test_words: Iterable[str]) -> Any:
    """Load the vectors of `peer` from `directory`. fastText builds unknown `test_words` from character n-grams."""
    import subprocess
    from dataclasses import replace

    import numpy as np

    from sdrindex.evaluation.word2vec import read_word2vec

    if peer != "fasttext":
        subprocess.run([*GENSIM_JOB, "export", directory / f"{peer}.kv", directory / f"{peer}.bin"], check=True)
        return read_word2vec(directory / f"{peer}.bin", peer)
    space = read_word2vec(directory / "fasttext.vec", peer)
    unknown = {space.normalise(word) for word in test_words} - space.ids.keys()
    command = ["fasttext", "print-word-vectors", str(directory / "fasttext.bin")]
    output = subprocess.check_output(command, input="\n".join([*unknown, ""]), encoding="utf-8")
    guesses = {word: np.array(row, dtype=np.float32) for word, *row in map(str.split, output.splitlines())}
    return replace(space, guess=guesses.get)


if __name__ == "__main__":
    JOBS: dict[str, Any] = {
        "tokenise": tokenise_dumps,
        "word2vec": train_word2vec,
        "cbow-model": train_updatable_cbow,
        "cbow-update": update_cbow_online,
        "online": query_after_online_updates,
        "similar": print_neighbours,
        "export": export_vectors,
        "fts5": load_fts5,
    }
    if len(sys.argv) < 3 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](*sys.argv[2:])
