"""Write the dumps that scale.py, spread.py and sync.py time. Each runs as its own process.

python -m benchmarks.tools.dumps grown DIRECTORY WORDS DUMP...
python -m benchmarks.tools.dumps redump OLD NEW DUMP...
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import orjson

from sdrindex.readers.article import Article, ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles

HEAPS_EXPONENT = 0.6  # the vocabulary grows as this power of the number of words
MAX_RARE_COUNT = 20  # occurrences up to which a word may be renamed
WORDS_PER_FILE = 4_000_000


def iter_articles(paths: Sequence[str]) -> Iterator[Article]:
    return (article for article in read_articles(paths, ReadOptions(), ReadReport()) if article.paragraphs)


def encode_record(key: str, title: str | None, paragraphs: Sequence[str]) -> bytes:
    fields = {"id": key, "title": title, "text": "\n\n".join(paragraphs)}
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def write_grown_corpus(directory: Path, min_words: int, paths: Sequence[str]) -> list[dict[str, str | int]]:
    """Write `min_words` or more, generated from `paths`, to files in `directory`. Return their names and sizes."""
    records = _iter_grown_records(paths)
    files: list[dict[str, str | int]] = []
    total_words = 0
    while total_words < min_words:
        name, word_count, byte_count = f"part-{len(files):04}.json", 0, 0
        with (directory / name).open("wb") as file:
            while total_words + word_count < min(WORDS_PER_FILE * (len(files) + 1), min_words):
                key, title, paragraphs = next(records)
                lines = list(map(" ".join, paragraphs))
                word_count += sum(map(len, paragraphs))
                byte_count += sum(len(line.encode()) + 1 for line in lines)
                file.write(encode_record(key, title, lines))
        files.append({"name": name, "words": word_count, "bytes": byte_count})
        total_words += word_count
    return files


def _iter_grown_records(paths: Sequence[str]) -> Iterator[tuple[str, str | None, list[list[str]]]]:
    """Yield (key, title, each paragraph's tokens) for the articles at `paths`, in endless passes.

    Each further pass renames enough rare words to follow Heaps' law, and swaps some neighbouring
    words, so that paragraphs and contexts are new too.
    """
    texts = [(article.key, article.title, "\n".join(article.paragraphs)) for article in iter_articles(paths)]
    counts: Counter[str] = Counter()
    for *_, text in texts:
        counts.update(text.split())
    alphabetic_words = [word for word in counts if word.isalpha()]
    rare_words, rng = [word for word in alphabetic_words if counts[word] <= MAX_RARE_COUNT], random.Random(0)
    for pass_index in count():
        growth = (pass_index + 1) ** HEAPS_EXPONENT - pass_index**HEAPS_EXPONENT if pass_index else 0
        new_word_count = min(int(len(alphabetic_words) * growth), len(rare_words))
        suffix = "q" + "".join(chr(ord("a") + int(digit)) for digit in str(pass_index))
        renamed = {word: word + suffix for word in rng.sample(rare_words, new_word_count)}
        for key, title, text in texts:
            paragraphs = [line.split() for line in text.split("\n")]
            if pass_index:
                paragraphs = [_perturb_tokens(tokens, renamed, rng) for tokens in paragraphs]
            yield f"{key}-{pass_index}", title, paragraphs


def _perturb_tokens(tokens: list[str], renamed: dict[str, str], rng: random.Random) -> list[str]:
    """Return `tokens` with the `renamed` words replaced, and adjacent pairs swapped at a random stride."""
    tokens = list(map(renamed.get, tokens, tokens, strict=False))
    step = rng.randint(5, 12)
    left = slice(rng.randrange(step), len(tokens) - 1, step)
    right = slice(left.start + 1, None, step)
    tokens[left], tokens[right] = tokens[right], tokens[left]
    return tokens


def write_dump_pair(old_path: str, new_path: str, paths: Sequence[str]) -> None:
    """Write two dumps of the corpus at `paths`. The second adds 1% of the articles, removes 1% and edits 5%."""
    rng = random.Random(0)
    with open(old_path, "wb") as old_file, open(new_path, "wb") as new_file:
        for article in iter_articles(paths):
            draw, paragraphs = rng.random(), list(article.paragraphs)
            if draw >= 0.01:
                old_file.write(encode_record(article.key, article.title, paragraphs))
            if 0.02 <= draw < 0.07:
                paragraphs[rng.randrange(len(paragraphs))] += " " + rng.choice(paragraphs)[:100].strip()
            if not 0.01 <= draw < 0.02:
                new_file.write(encode_record(article.key, article.title, paragraphs))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["grown", directory, words, *paths] if paths:
            print(json.dumps(write_grown_corpus(Path(directory), int(words), paths)))
        case ["redump", old_path, new_path, *paths] if paths:
            write_dump_pair(old_path, new_path, paths)
        case _:
            sys.exit(__doc__)
