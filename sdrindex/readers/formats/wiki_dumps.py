"""Read wikiextractor's <doc> output and MediaWiki's XML export."""

import re
from itertools import chain
from typing import Any
from xml.parsers import expat

from sdrindex.readers import limits
from sdrindex.readers.article import ExcludedRecord, ReadOptions
from sdrindex.readers.files import InputStream
from sdrindex.readers.limits import ParseError
from sdrindex.readers.markup.extraction import REDIRECT
from sdrindex.readers.paragraphs import unescape_entities
from sdrindex.readers.records import NumberedRecords

# The <doc> format is not XML: its text and titles may contain unescaped <, & and quotes.
_DOC_TAG = re.compile(rb"""<(?:/doc|doc((?:\s+\w+=[^\n]{0,4000}?["'])?)\s*)>""")
_ATTRIBUTE = re.compile(r"""\s(\w+)=(["'])(.*?)\2(?=\s+\w+=["']|$)""")
_ROOT_MARKUP = re.compile(rb"(?:\s++|<[^<>]*+>|\xef\xbb\xbf)*+")  # a root element, which is not text
_FILE_AND_CATEGORY_KEYS = ("-2", "6", "14")  # links into these namespaces render no text


def read_doc_tags(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (line number, record or ParseError) for each <doc> element of `stream`, and for text outside any."""
    line, buffer, open_attributes = 1, b"", None
    for block in chain(stream.iter_utf8_blocks(), [b"<doc>"]):  # the sentinel tag exposes an unclosed last element
        buffer, start = buffer + block, 0
        for tag in _DOC_TAG.finditer(buffer):
            text = buffer[start : tag.start()]
            if open_attributes is not None:
                is_closed = tag[1] is None
                yield (
                    line,
                    _parse_doc(open_attributes, text, line) if is_closed else ParseError("a <doc> has no </doc>"),
                )
            elif (root_markup := _ROOT_MARKUP.match(text)) and root_markup.end() < len(text):
                yield line + root_markup[0].count(b"\n"), ParseError("text outside any <doc>")
            line, start, open_attributes = line + text.count(b"\n"), tag.end(), tag[1]
        if len(buffer := buffer[start:]) > limits.MAX_RECORD_BYTES:
            raise limits.make_size_error(line)


def _parse_doc(attributes: bytes, text: bytes, line: int) -> dict[str, str] | ParseError:
    """Return the record made of the `attributes` and `text` of the <doc> at `line`, or an error if not UTF-8."""
    try:
        record = {name: unescape_entities(value) for name, _, value in _ATTRIBUTE.findall(attributes.decode())}
        return record | {"text": text.decode()}
    except UnicodeDecodeError as error:
        return limits.make_encoding_error("utf-8", line, error)


def read_mediawiki(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (line number, record of the newest revision or ExcludedRecord) for each page of the XML export `stream`."""
    # `record_size` is counted here because expat's CurrentByteIndex is a C long, which wraps at 2 GiB on Windows.
    handler, record_size = _MediaWikiHandler(), 0
    try:
        for block in chain(filter(None, stream.iter_raw_blocks()), [b""]):
            handler.has_ended_record = False
            try:
                handler.parser.Parse(block, not block)
            except expat.ExpatError as error:
                reason = expat.ErrorString(error.code) if block else "it ends too early"
                raise ParseError(f"broken XML ({reason})", "download or export it again", error.lineno) from error
            except (LookupError, ValueError) as error:
                raise ParseError(f"the XML's encoding cannot be read ({error})", "export it as UTF-8", 1) from error
            yield from handler.pages[:-1]  # the next element may continue the last page
            del handler.pages[:-1]
            record_size = 0 if handler.has_ended_record else record_size + len(block)
            if record_size > limits.MAX_RECORD_BYTES:
                raise limits.make_size_error(handler.line)
    except ParseError:
        yield from handler.pages  # the pages before an error are complete
        raise
    yield from handler.pages


class _MediaWikiHandler:
    """An expat parser, with handlers that append (line number, record) to `pages` for each complete page."""

    def __init__(self) -> None:
        self.pages: list[tuple[int, Any]] = []
        self.line, self.has_ended_record = 1, False  # the line of the current page; whether a page or revision ended
        self._last_page: dict[str, Any] = {}  # the element of the last item of `pages`
        self._key_by_namespace: dict[str, str | None] = {}
        self._hidden_link = re.compile("(?!)")
        self._site_url, self._chunks = "", list[str]()
        self._element_stack: list[dict[str, Any]] = [{}]  # each open element's attributes and its children's text
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start_element, self._end_element
        self.parser.CharacterDataHandler, self.parser.EntityDeclHandler = self._chunks.append, self._reject_entity

    def _reject_entity(self, *declaration: Any) -> None:
        """Raise ParseError for any entity declaration, which could expand without bound."""
        cause = "the XML declares entities, which no MediaWiki export does"
        raise ParseError(cause, "export it again", self.parser.CurrentLineNumber)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        """Push the element `name` on the stack, enforcing MAX_NESTING."""
        if len(self._element_stack) > limits.MAX_NESTING:
            raise limits.make_nesting_error(self.parser.CurrentLineNumber)
        self._element_stack.append({"key": attributes.get("key"), "deleted": "deleted" in attributes})
        self._chunks.clear()
        if name == "page":
            self.line = self.parser.CurrentLineNumber

    def _end_element(self, name: str) -> None:
        """Pop the element `name`, and store its content in its parent, the site information or `pages`."""
        element, parent, text = self._element_stack.pop(), self._element_stack[-1], "".join(self._chunks)
        self._chunks.clear()
        if name in ("page", "revision"):
            self.has_ended_record = True
        if name == "page":
            if element.get("id", "").strip() and element["id"] == self._last_page.get("id"):
                element = max(
                    element, self._last_page, key=lambda page: _get_revision_sort_key(page.get("revision", {}))
                )
                self.pages[-1] = self.pages[-1][0], ExcludedRecord("superseded")
            self._last_page = element
            self.pages.append((self.line, self._build_record(element, element.get("revision", {}))))
        elif name == "revision":
            parent[name] = max(element, parent.get(name, element), key=_get_revision_sort_key)
        elif name == "base":
            self._site_url = text.rpartition("/")[0]
        elif name == "namespace":
            self._key_by_namespace[text] = element.get("key")
        elif name == "namespaces":
            hidden = [re.escape(name) for name, key in self._key_by_namespace.items() if key in _FILE_AND_CATEGORY_KEYS]
            self._hidden_link = re.compile(rf"\[\[ *(?:{'|'.join(hidden) or 'File'}) *:", re.IGNORECASE)
        elif name in ("title", "ns", "id", "redirect", "model", "timestamp", "text") and not element["deleted"]:
            parent[name] = text

    def _build_record(self, page: dict[str, Any], revision: dict[str, str]) -> dict[str, Any] | ExcludedRecord:
        """Return the id, URL, title and wikitext of `page` at `revision`, or the reason that it is not an article."""
        key, text = page.get("id", "").strip(), revision.get("text")
        prefix, colon, _ = page.get("title", "").partition(":")
        # Exports before 2012 have no <ns>.
        is_main = page["ns"].strip() == "0" if "ns" in page else not (colon and prefix in self._key_by_namespace)
        if not is_main or revision.get("model", "wikitext") != "wikitext":
            return ExcludedRecord("other_namespace")
        if "redirect" in page or REDIRECT.match(text or ""):
            return ExcludedRecord("redirect")
        if not text:  # a stub dump lists pages without their text
            return ExcludedRecord("empty", key or None)
        # This is wikiextractor's URL, so that a page is the same article in either format.
        url = f"{self._site_url}?curid={key}" if self._site_url and key else None
        record = {"id": key, "url": url, "title": page.get("title"), "text": self._hidden_link.sub("[[File:", text)}
        _, time, number = _get_revision_sort_key(revision)
        # These fields let the newest revision win across files, runs and merges.
        fields = {"revision_time": time or None, "revision_id": int(number) if re.fullmatch("[0-9]{20}", number) else 0}
        return record | fields if any(fields.values()) else record


def _get_revision_sort_key(revision: dict[str, str]) -> tuple[bool, str, str]:
    """Return a sort key that is greatest for the newest revision whose text is not deleted."""
    return "text" in revision, revision.get("timestamp", "").strip(), revision.get("id", "").strip().zfill(20)
