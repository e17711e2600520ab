"""Escaping and truncating the corpus's and the user's text for display."""

import re

# Controls and direction overrides, and the code points that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def escape_unprintable(text: str) -> str:
    """Backslash-escape the characters of `text` that could control a terminal, break a line or invalidate XML."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_unprintable_json(text: str) -> str:
    """Return the one-line JSON `text`, with the characters that `escape_unprintable` escapes spelt as JSON escapes."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would run it as a formula, and normalise its newlines."""
    # The csv module leaves a lone carriage return unquoted, and a spreadsheet would start a row there.
    return ("'" * bool(_FORMULA.match(text)) + text).replace("\r\n", "\n").replace("\r", "\n")


def truncate_text(text: str, max_length: int, *, start: int = 0, at_space: bool = False) -> str:
    """Return at most `max_length` characters of `text`, with an ellipsis at each end that was cut.

    The result begins at the index `start`, or earlier if the rest would not fill it. With `at_space`, it ends
    at a space if its last quarter has one.
    """
    if len(text) <= max_length:
        return text
    if start > 0:
        text = "…" + text[min(start, len(text) - max_length + 1) :]
        if len(text) <= max_length:
            return text
    space_index = text.rfind(" ", max_length * 3 // 4, max_length) if at_space else -1
    return text[: space_index if space_index > 0 else max_length - 1] + "…"


def format_caption(text: str, max_length: int = 40) -> str:
    """Escape `text` and truncate it to `max_length` characters, for a label or a table cell."""
    return truncate_text(escape_unprintable(text), max_length)


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or its regular plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
