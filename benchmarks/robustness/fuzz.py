"""Mutate small dumps of every format at random, and check that the readers accept or reject them cleanly.

    python -m benchmarks fuzz DUMP [--seconds N] [--seed N]

A case fails if it raises anything but SdrindexError, yields a malformed article or message, or is slow.
Failing inputs are kept, and the exit status is 1 if there are any.
"""

import argparse
import bz2
import faulthandler
import gzip
import lzma
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from compression import zstd
from pathlib import Path

from benchmarks.speed.forms import WRITERS, load_records
from sdrindex.errors import SdrindexError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles
from sdrindex.readers.formats.delimited import read_table
from sdrindex.readers.text_lists import read_word_list

MAX_CASE_SECONDS = 15
TIMEOUT_SECONDS = 60
FRAGMENTS = [
    *(bytes([byte]) for byte in b'\0\xff\xc3\r\n\t ",;:[]{}<>&\\|#*_`='),
    *rb"\ud800 \u0000 NaN 1e999 null true [[ ]] {{ }} {| |} '' ``` --- <!-- -->".split(),
    *b"<ref> </ref> <doc> </doc>".split(),
    *rb"&#0; &#xD800; &#10; &amp; &lt;b&gt; formula_1 <page> </page> <![CDATA[ ]]> ](http://a) -{zh:".split(),
    *b"<main> <article> <br> <script> <div> &gt; {{convert|1| {{frac}} [Illustration: 1.50 007".split(),
    b"\n*** START OF THE PROJECT GUTENBERG EBOOK A ***\n",
    b'"text":',
    b'"id":',
    b'"title":',
    b"\xef\xbb\xbf",
    b"9" * 5000,
]


def build_seed_inputs(dump: Path, directory: Path) -> dict[str, bytes]:
    records = [record | {"text": record["text"][:600]} for record in load_records(dump, 4)]
    content_by_format = {}
    for number, (format_name, write) in enumerate(WRITERS.items()):
        path = directory / f"seed{number}"
        write(path, records)
        content_by_format[format_name] = (min(path.iterdir()) if path.is_dir() else path).read_bytes()
    return content_by_format


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        offset = rng.randrange(min(len(data), rng.choice((60, len(data)))) + 1)
        head, tail = data[:offset], data[offset:]
        data = head + rng.choice(
            (
                b"",
                tail[rng.randrange(40) :],
                tail[: rng.randrange(200)] + tail,
                rng.randbytes(1) + tail[1:],
                rng.choice(FRAGMENTS) + tail,
                rng.choice(FRAGMENTS) + tail[1:],
                (rng.choice(FRAGMENTS) * rng.choice((3, 300, 3000)))[:20_000] + tail,
            )
        )
    return data


def check_readers(path: Path, options: ReadOptions) -> str:
    """Run every reader on `path`, and return whether the corpus reader "read" or "rejected" it."""
    outcome = "read"
    for reader in (read_word_list, read_table, lambda path: check_articles(path, options)):
        try:
            outcome = "read"
            reader(path)
        except SdrindexError as error:
            assert str(error).isprintable(), repr(error)
            outcome = "rejected"
    return outcome


def check_articles(path: Path, options: ReadOptions) -> None:
    articles = list(read_articles([path], options, report := ReadReport()))
    assert report.record_count == len(articles) + report.excluded_count_by_reason.total()
    for article in articles:
        assert article.key and article.paragraphs
        for text in (article.key, article.title, article.url, article.meta, *article.paragraphs):
            assert b"\0" not in (text or "").encode(), repr(text)
        for paragraph in article.paragraphs:
            assert paragraph and paragraph == paragraph.strip() and "\n" not in paragraph, repr(paragraph)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    directory = Path(tempfile.mkdtemp(prefix="sdrindex-fuzz-"))
    samples = build_seed_inputs(arguments.dump, directory)
    outcomes: Counter[str] = Counter()
    deadline = time.monotonic() + arguments.seconds
    while (start := time.monotonic()) < deadline:
        # Wikitext starts a process, so it is sampled less often.
        format_name = rng.choices(list(samples), [0.2 if "Wiki" in format_name else 1 for format_name in samples])[0]
        data = mutate_bytes(samples[format_name], rng)
        if rng.random() < 0.1:
            data = mutate_bytes(rng.choice((gzip.compress, bz2.compress, lzma.compress, zstd.compress))(data), rng)
        path = directory / f"case{outcomes.total()}{rng.choice(('', '', '.csv', '.json', '.md', '.html'))}"
        path.write_bytes(data)
        options = ReadOptions(
            text_fields=rng.choice([()] * 12 + [("2",), ("text.a",)]),
            skip_bad=rng.random() < 0.5,
            encoding=rng.choice(("utf-8",) * 8 + ("cp1252", "utf-16")),
            markup=rng.choices([None, "html", "markdown", "wiki"], [30, 5, 5, 1])[0],
        )
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            outcome = check_readers(path, options)
            assert time.monotonic() - start < MAX_CASE_SECONDS, "slow"
            path.unlink()
        except Exception:
            outcome = "failed"
            print(f"{path} ({format_name}, {options})\n{traceback.format_exc(limit=-3)}", file=sys.stderr)
        outcomes[outcome] += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{outcomes.total():,} cases: {dict(outcomes)}")
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
