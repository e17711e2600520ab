"""Read a plain text, Markdown, HTML, subtitle or Project Gutenberg file as one article."""

import codecs
import os
import re
from itertools import groupby

import webencodings
import xxhash

from sdrindex.readers.article import Article, ExcludedRecord, ReadOptions
from sdrindex.readers.files import InputStream, get_file_stem, get_suffix
from sdrindex.readers.limits import MAX_RECORD_BYTES
from sdrindex.readers.markup.extraction import extract_paragraphs
from sdrindex.readers.paragraphs import replace_invalid_characters, unescape_entities
from sdrindex.readers.records import NumberedRecords

_MARKDOWN_START = re.compile(r"\s*+#{1,6} \S|---\r?\n(?:#.*\n)*[\w-]+:")
_MARKDOWN_SYNTAX = re.compile(r"\n(?:\r?\n##{1,5} \w|```)")
_DETECTION_CHARS = 4096  # the prefix that is searched for Markdown syntax
_DECLARED_ENCODING = re.compile(
    rb"""<!--.*?-->|<(?:meta\s[^<>]{0,200}?charset|\?xml\s[^<>]{0,200}?encoding)\s*=\s*["']?\s*([\w:.-]+)""",
    re.I | re.S,
)
_CUE = re.compile(r"^[\d:]+[.,]\d{3} --> .*\n((?:.+\n?)*)", re.MULTILINE)
_CUE_MARKUP = re.compile(r"</?[a-z\d][^<>\n]{0,200}>|\{\\[^{}\n]{0,200}\}")
_BOOK_START = re.compile(r"\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG E-?(?:BOOK|TEXT)([^*]{0,300})\*\*\*", re.I)
_BOOK_END = re.compile(r"\n(?:\*\*\* ?END OF TH(?:E|IS) |End of (?:the |this )?)Project Gutenberg", re.I)
_BOOK_TITLE = re.compile(r"(?<![^\r\n])Title: *(\S[^\r\n]*)")
_ILLUSTRATION = r"\[Illustration(?::(?:[^\[\]]|\[[^\[\]]*+\]){0,2000}+)?\]"
_ITALICS = r"(?<!\w)_(?=[^\s_])|(?<=[^\s_])_(?!\w)"
# An illustration, which may be in mid-sentence; a row of asterisks; and the underscores of italics.
_BOOK_MARKUP = re.compile(rf"\s{{1,20}}{_ILLUSTRATION}\s*+(?=([a-z]))|{_ILLUSTRATION}|^ *\*[ *]+$|{_ITALICS}", re.M)


def read_text_file(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield all of `stream` as one article, unless it is blank. Detect a book and, except in a .txt file, Markdown."""
    text, suffix = stream.read_text(), get_suffix(stream.name)
    if not options.markup and (book_start := _BOOK_START.search(text, 0, 10 * _DETECTION_CHARS)):
        title_match = _BOOK_TITLE.search(text, 0, book_start.start()) or book_start
        title = " ".join(replace_invalid_characters(title_match[1]).split())
        body = _BOOK_END.split(re.sub("\r\n?", "\n", text[book_start.end() :]), maxsplit=1)[0]
        body = _BOOK_MARKUP.sub(lambda match: " " if match[1] else "", body)
        yield from build_file_article(stream, body, options, title=title, original_text=text)
        return
    prefix = text[:_DETECTION_CHARS]
    has_markdown = _MARKDOWN_START.match(prefix) or _MARKDOWN_SYNTAX.search(prefix) or "](http" in prefix
    is_markdown = suffix in (".md", ".markdown", ".mdx") or (has_markdown and suffix not in (".txt", ".text"))
    yield from build_file_article(stream, text, options, "markdown" if is_markdown else "none")


def read_html(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield the page `stream` as one article, in the encoding that it declares unless `options` names another."""
    # An editor that saves a page as UTF-8 leaves its declaration as it was.
    head = stream.head[: stream.head.rfind(b">") + 1]
    is_utf8 = not head.isascii() and head.decode(errors="ignore").encode() == head
    if codecs.lookup(stream.encoding).name == "utf-8" and not is_utf8:
        label = next(filter(None, _DECLARED_ENCODING.findall(stream.head[: 2 * _DETECTION_CHARS])), b"")
        encoding = webencodings.lookup(label.decode())
        if encoding and not encoding.name.startswith(("utf-", "x-user", "replacement")):
            stream.encoding = encoding.codec_info.name
    yield from build_file_article(stream, stream.read_text(MAX_RECORD_BYTES), options, "html")


def read_subtitles(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield the cues of the WebVTT or SubRip `stream` as one running text. A line that rolls over is read once."""
    cues = _CUE.findall(re.sub("\r\n?", "\n", stream.read_text()))
    lines = (line.strip() for cue in cues for line in unescape_entities(_CUE_MARKUP.sub("", cue)).splitlines())
    yield from build_file_article(stream, " ".join(line for line, _ in groupby(filter(None, lines))), options)


def build_file_article(
    stream: InputStream,
    text: str,
    options: ReadOptions,
    markup: str = "none",
    title: str | None = None,
    original_text: str | None = None,
) -> NumberedRecords:
    """Yield `text` as the article of `stream`. Its key is the path, or a hash of the piped `original_text`."""
    source = replace_invalid_characters(stream.name)
    if has_path := stream.is_on_disk or bool(stream.archive):
        # Escaping the bytes that are not UTF-8 keeps two such file names distinct.
        key, title = os.fsencode(stream.name).decode(errors="backslashreplace"), title or get_file_stem(source)
    else:
        key = xxhash.xxh3_128_hexdigest((original_text or text).encode(errors="replace"))
    heading, paragraphs = extract_paragraphs(text, title, markup, options.markup, heading_is_title=True)
    if paragraphs or heading or (markup == "none" and text.strip()):
        yield 1, Article(key, heading or title, None, None, paragraphs, source, 1, False, has_path, not has_path)
    elif text.strip():
        yield 1, ExcludedRecord("empty")
