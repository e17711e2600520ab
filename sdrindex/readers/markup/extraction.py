"""Extract paragraphs from text in any markup, and parse wikitext in worker processes with a timeout per page.

Each wikitext batch is one `subprocess.run`. Pools built on multiprocessing import the user's script again, cannot
start inside a daemonic worker, and leak semaphores when a command is interrupted.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

from sdrindex.errors import InputError, import_extra
from sdrindex.parallel import get_thread_count
from sdrindex.readers.article import Article
from sdrindex.readers.limits import MAX_MARKDOWN_CHARS, MAX_PAGE_SECONDS, ParseError
from sdrindex.readers.paragraphs import replace_invalid_characters, split_paragraphs

REDIRECT = re.compile(r"\s*#REDIRECT\s*:?\s*\[\[", re.IGNORECASE)
_WIKITEXT_SYNTAX = re.compile(r"\{[{|]|\[\[|''|^==|<ref", re.MULTILINE)
_BATCH_CHARS = 2_000_000  # about a second of parsing, which amortises starting Python
_ITEM_OVERHEAD_CHARS = 100  # bounds the number of items without wikitext in a batch


class UnparsedWikitext(str):
    """Wikitext in an article's paragraphs, which `parse_wikitext_articles` has yet to replace."""


def extract_paragraphs(
    text: str, title: str | None, markup: str, requested_markup: str | None, heading_is_title: bool = False
) -> tuple[str | None, list[str]]:
    """Return the heading of `text`, if any, and its paragraphs without markup or a first line that equals `title`.

    `markup` is what the file format implies ("wiki" for extractor output), and `requested_markup` overrides it.
    With `heading_is_title`, the heading is dropped from the paragraphs instead of `title`.
    """
    if requested_markup == "wiki" and markup not in ("wiki", "wikitext"):
        markup = "wikitext" if _WIKITEXT_SYNTAX.search(text) else "wiki"
    elif requested_markup and requested_markup != "wiki":
        markup = requested_markup
    if markup == "wikitext":
        return None, [] if REDIRECT.match(text) else [UnparsedWikitext(text)]
    if markup == "html" or (markup == "markdown" and len(text) <= MAX_MARKDOWN_CHARS):
        from sdrindex.readers.markup.html_markdown import strip_html, strip_markdown

        heading, blocks = (strip_html if markup == "html" else strip_markdown)(replace_invalid_characters(text))
        return heading, split_paragraphs("\n\n".join(blocks), heading if heading_is_title and heading else title)
    return None, split_paragraphs(text, title, from_extractor=markup == "wiki")


def parse_wikitext_articles(items: Iterator[Any]) -> Iterator[Any]:
    """Yield `items` in order, with each article's UnparsedWikitext converted to paragraphs by parallel workers."""
    worker_count = get_thread_count()  # a worker needs less memory than the budget allows a thread
    executor, errors = ThreadPoolExecutor(worker_count), list[ParseError]()

    def iter_batches() -> Iterator[list[Any]]:
        batch, size = [], 0
        try:
            for item in items:
                batch.append(item)
                if (size := size + _ITEM_OVERHEAD_CHARS + sum(map(len, _get_unparsed_wikitexts(item)))) >= _BATCH_CHARS:
                    yield batch
                    batch, size = [], 0
        except ParseError as error:  # deferred, so that the complete pages before it are yielded
            errors.append(error)
        yield batch

    try:
        yield from chain.from_iterable(executor.map(_parse_batch, iter_batches(), buffersize=worker_count + 1))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    if errors:
        raise errors[0]


def _get_unparsed_wikitexts(item: Any) -> list[str]:
    return [text for text in item.paragraphs if isinstance(text, UnparsedWikitext)] if isinstance(item, Article) else []


def _parse_batch(batch: list[Any]) -> list[Any]:
    """Parse the wikitext of the articles in `batch` in place and return it. One that times out becomes a ParseError."""
    pages = [text for item in batch for text in _get_unparsed_wikitexts(item)]
    prose_by_page: dict[str, str | None] = {}
    while pages := [page for page in pages if page not in prose_by_page]:
        # The worker exits at a page that times out, so that page gets None and a new worker parses the rest.
        prose_by_page.update(zip(pages, [*_run_wikitext_worker(pages), None], strict=False))
    for index, item in enumerate(batch):
        if any(prose_by_page[text] is None for text in _get_unparsed_wikitexts(item)):
            cause = f"the wikitext is too complex to parse (the timeout is {MAX_PAGE_SECONDS} seconds)"
            batch[index] = ParseError(cause, line=item.line)
        elif _get_unparsed_wikitexts(item):
            text = "\n\n".join(prose_by_page.get(text, text) or "" for text in item.paragraphs)
            item.paragraphs = split_paragraphs(text, item.title, from_extractor=True)
    return batch


def _run_wikitext_worker(pages: list[str]) -> list[str]:
    """Return the prose of the wikitext `pages` from one subprocess, up to the first page that it cannot parse."""
    import_extra("mwparserfromhell", "wikitext")
    # Run by path, so that the worker does not import the package.
    command = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "wikitext.py"), str(MAX_PAGE_SECONDS)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
    result = subprocess.run(command, input=json.dumps(pages).encode(), capture_output=True, env=environment)
    if result.returncode and not re.search(rb"Timeout \(|RecursionError|ParserError", result.stderr):
        raise InputError(f"a wikitext worker ended with status {result.returncode}; check that memory has not run out")
    return [json.loads(line) for line in result.stdout.split(b"\n")[:-1]]
