"""Extract the title and the blocks of prose from HTML and Markdown."""

import re
from collections import Counter
from typing import Any

import pyromark
from selectolax.lexbor import LexborHTMLParser, LexborNode

from sdrindex.readers.limits import MAX_ELEMENT_DEPTH, MAX_NESTING, MAX_TAGS, ParseError, make_nesting_error
from sdrindex.readers.paragraphs import mark_superscript, separate_superscripts, strip_tags

# In intermediate text, \0 marks a block boundary and \1 a line break.
_BLOCK_TAG = re.compile(
    "address|article|aside|blockquote|body|caption|center|d[dlt]|details|div|fieldset|figcaption|figure|footer|form|"
    "h[1-6r]|header|li|main|nav|[ou]l|p|pre|section|summary|table|tr"
)
_SEPARATOR_BY_TAG = {"br": "\1", "td": " ", "th": " ", "img": " ", "math": " "}
_NON_PROSE_TAG = re.compile(
    "audio|button|canvas|datalist|dialog|iframe|math|menu|nav|noembed|noframes|noscript|object|r[pt]|script|select|style|svg|template|"
    "textarea|title|video"
)
# Matched against an element's tag, role, id and classes.
_BOILERPLATE_NAME = re.compile(
    r"(?<!\S)(?:aside|banner|breadcrumbs?|catlinks|complementary|contentinfo|cookie-\w+|(?:site-)?footer|site-header|"
    r"(?:main-|top-)?(?:menu|nav(?:bar|box|igation)?)|mw-(?:editsection|jump-link|ref)|noprint|references?|search|"
    r"sidebar|skip-link|toc)(?!\S)"
)
_MENU_SEPARATORS = "|·•-»>\xa0 \t\r\n"
_FOOTNOTE_LABEL = re.compile(r"\d{1,3}")
_SUP_ELEMENT = re.compile(r"<sup>([^<>]*)</sup>", re.IGNORECASE)
_TAG_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)[^<>]*+>", re.DOTALL | re.IGNORECASE
)
_VOID_TAG = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
_IMPLIED_END_TAG = re.compile("a|d[dt]|li|option|p|r[pt]|t[dhr]")
_FORMATTING_TAG = re.compile("b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u")
_SPACES = re.compile(r"[\1\t\n\f\r ](?:[\1\t\n\f\r ]+|(?<! ))")
_PAGE_TAG = re.compile(r"<(?:html|body|head|main)[\s>]", re.IGNORECASE)

_MARKDOWN_OPTIONS = (
    pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH | pyromark.Options.ENABLE_FOOTNOTES
)
# YAML or TOML settings, after any comments and blank lines.
_FRONT_MATTER = re.compile(
    r"""\s*+(---|\+\+\+) *\n(?=(?: *+(?:#.*+)?\n)*+["']?[\w.-]+(?: \w+)?["']? *[:=]|\1)((?:.*\n)*?)(?:\1|\.\.\.) *$""",
    re.M,
)
_TITLE_SETTING = re.compile(r"""^title *[:=] *(?:[>|]-?\n +)?(?:"(.*)"|'(.*)'|([^#\n].*?))(?: +#.*)? *$""", re.M | re.I)
_ESCAPED_QUOTE = re.compile(r"^(?:&gt; ?)+", re.MULTILINE)  # as in Reddit's dumps
_DEEP_QUOTE = re.compile(rf"> ?(?:> ?){{{MAX_NESTING}}}")  # each level takes hundreds of bytes once parsed
_INLINE_ELEMENTS = {"Emphasis", "Strong", "Strikethrough", "Link", "Image", "TableCell"}  # all others are blocks


def strip_html(text: str) -> tuple[str | None, list[str]]:
    """Return the title and the text blocks of the HTML `text`. A whole page loses its menus, header and footer."""
    if (tag_count := text.count("<")) > MAX_TAGS:
        raise ParseError(f"the HTML has more tags than the limit of {MAX_TAGS:,}")
    if tag_count > MAX_ELEMENT_DEPTH:
        _check_unclosed_tags(text)
    if (root := LexborHTMLParser(text, scripting=True).root) is None:
        return None, []
    title = " ".join("".join(node.text() for node in root.css("title:not(svg title)")[:1]).split())
    is_page = bool(title or _PAGE_TAG.search(text))
    main = next(filter(_is_visible, root.css("main, [role=main]")), root) if is_page else root
    blocks = _extract_text_blocks(main, is_page) or _extract_text_blocks(root, False)
    if is_page and len(articles := list(filter(_is_visible, main.css("article")))) == 1:
        article_blocks = _extract_text_blocks(articles[0], True)
        if 2 * sum(map(len, article_blocks)) > sum(map(len, blocks)):  # a shorter <article> is only a teaser
            blocks = article_blocks
    first_h1 = next(filter(_is_visible, main.css("h1")), None)
    heading = " ".join(_extract_text_blocks(first_h1, False)) if first_h1 else ""
    title = title or heading
    # A page's title is often its heading followed by the site's name.
    repeats_title = is_page and blocks[:1] == [heading] and heading in title and len(blocks) > 1
    return title or None, blocks[1:] if repeats_title else blocks


def _check_unclosed_tags(text: str) -> None:
    """Raise ParseError if the HTML `text` leaves so many tags open that an HTML5 parser would take quadratic time.

    The parser has no limits, so this estimates its stack, and the formatting elements that it reopens in each block.
    """
    stack, open_counts, unclosed_formatting, reopened_count = list[tuple[str, str]](), Counter[str](), set[str](), 0
    for token in _TAG_TOKEN.finditer(text):
        name, is_end = (token[3] or "br").lower(), bool(token[2])
        if _VOID_TAG.fullmatch(name) or (token[0].endswith("/>") and not _BLOCK_TAG.fullmatch(name)):
            continue
        ends_sibling = not is_end and _IMPLIED_END_TAG.fullmatch(name)
        while (is_end or ends_sibling) and open_counts[name]:
            if ends_sibling and stack[-1][0] in ("ul", "ol", "dl", "table"):
                break
            open_name, start_tag = stack.pop()
            open_counts[open_name] -= 1
            if open_name == name:
                break
            if _FORMATTING_TAG.fullmatch(open_name):
                unclosed_formatting.add(start_tag)
        if not is_end:
            stack.append((name, token[0]))
            open_counts[name] += 1
            reopened_count += len(unclosed_formatting)
        if len(stack) > MAX_ELEMENT_DEPTH or reopened_count > 2 * MAX_TAGS:
            raise ParseError(
                f"the HTML's unclosed tags exceed the limit of {MAX_ELEMENT_DEPTH:,} levels, or of its size"
            )


def _extract_text_blocks(root: LexborNode, drop_boilerplate: bool) -> list[str]:
    """Return the visible text below `root`, split at block elements and double line breaks, with spaces collapsed."""
    parts = list[str]()
    # Each open element's unread children, its tag, and the index of its text in `parts` if it is a superscript.
    stack = [(root.iter(include_text=True), root.tag, 0)]
    pre_depth = 0
    while stack:
        children, parent_tag, superscript_start = stack[-1]
        if (node := next(children, None)) is None:
            stack.pop()
            pre_depth -= parent_tag == "pre"
            if superscript_start:
                parts[superscript_start:] = [mark_superscript("".join(parts[superscript_start:]))]
            parts.append("" if parent_tag == "br" else _get_separator(parent_tag or ""))
        elif node.is_text_node:
            parts.append((node.text_content or "").replace("\n", "\1" if pre_depth else " "))
        elif node.is_element_node:
            parts.append(_get_separator(tag := node.tag or ""))
            if not _is_excluded_html(node, tag, drop_boilerplate):
                stack.append((node.iter(include_text=True), tag, len(parts) if _is_superscript(node, tag) else 0))
                pre_depth += tag == "pre"
    raw_blocks = re.split(r"\0|\x01\s*+\x01", "".join(parts))
    return [block for raw in raw_blocks if (block := separate_superscripts(_SPACES.sub(" ", raw)).strip())]


def _get_separator(tag: str) -> str:
    return "\0" if _BLOCK_TAG.fullmatch(tag) else _SEPARATOR_BY_TAG.get(tag, "")


def _get_style(element: LexborNode) -> str:
    return element.attrs.sget("style").replace(" ", "").lower()


def _is_superscript(element: LexborNode, tag: str) -> bool:
    """Return whether `element` is raised, or is a number that links to a place on a page, as a footnote mark does."""
    if tag == "a" and "#" in element.attrs.sget("href") and _FOOTNOTE_LABEL.fullmatch(element.text(deep=False)):
        return True
    return tag == "sup" or "vertical-align:super" in _get_style(element)


def _is_hidden(element: LexborNode) -> bool:
    """Return whether the attributes of `element` hide it. Searching the page reveals `hidden="until-found"`."""
    is_hidden = "hidden" in element.attrs and element.attrs.sget("hidden") != "until-found"
    return is_hidden or "display:none" in _get_style(element)


def _is_visible(element: LexborNode | None) -> bool:
    """Return whether neither `element` nor any of its ancestors below <body> is hidden."""
    while element and element.tag not in ("body", "html"):
        if _is_hidden(element):
            return False
        element = element.parent
    return True


def _is_excluded_html(element: LexborNode, tag: str, drop_boilerplate: bool) -> bool:
    """Return whether `element` is hidden or not prose or, with `drop_boilerplate`, navigation, a header or a footer."""
    if tag == "body":  # a script may hide it until the page has loaded
        return False
    if _NON_PROSE_TAG.fullmatch(tag) or _is_hidden(element):
        return True
    if not drop_boilerplate or tag == "section":  # a section's id is derived from its heading
        return False
    names = " ".join([tag, *map(element.attrs.sget, ("role", "class", "id"))]).lower()
    if "header" in names.split():  # an article's header contains its heading
        ancestor = element.parent
        while ancestor and ancestor.tag not in ("article", "main", "section"):
            ancestor = ancestor.parent
        return ancestor is None
    return bool(_BOILERPLATE_NAME.search(names) or (tag in ("ul", "div", "td") and _is_menu(element)))


def _is_menu(element: LexborNode) -> bool:
    """Return whether `element` has three or more links, directly or in list items, and no other words."""
    link_count = 0
    for child in element.iter(include_text=True):
        for node in child.iter(include_text=True) if child.tag == "li" else [child]:
            if node.tag == "a":
                link_count += "href" in node.attrs
            elif (node.is_element_node and node.tag != "br") or (node.text_content or "").strip(_MENU_SEPARATORS):
                return False
    return link_count > 2


def strip_markdown(text: str) -> tuple[str | None, list[str]]:
    """Return the opening title and the text blocks of the Markdown `text`, without fenced code, images or URLs."""
    if text in ("[deleted]", "[removed]"):  # Reddit's placeholders
        return None, []
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # the parser does not close a fence after a lone CR
    if deep_quote := _DEEP_QUOTE.search(text):
        raise make_nesting_error(1 + text.count("\n", 0, deep_quote.start()))
    text = separate_superscripts(_SUP_ELEMENT.sub(lambda match: mark_superscript(match[1]), text))
    title = None
    if front_matter := _FRONT_MATTER.match(text[:100_000]):
        text = text[front_matter.end() :]
        if setting := _TITLE_SETTING.search(front_matter[2]):
            title = "".join(filter(None, setting.groups())).strip()
    parts: list[str] = []
    excluded_depth = block_start = 0  # the depth inside an excluded element; the last element's index in `parts`
    for event in pyromark.events(_ESCAPED_QUOTE.sub("> ", text) if "&gt;" in text else text, options=_MARKDOWN_OPTIONS):
        kind, value = _unpack_variant(event)
        if excluded_depth:
            excluded_depth += (kind == "Start") - (kind == "End")
        elif kind in ("Text", "Code", "Html", "SoftBreak", "HardBreak"):
            parts.append(value or " ")
        elif kind == "InlineHtml":
            parts.append(strip_tags(value).replace("\0", " "))
        elif kind in ("Start", "End"):
            element, details = _unpack_variant(value)
            if kind == "Start":
                excluded_depth, block_start = _is_excluded_markdown(element, details), len(parts) + 1
            elif element == "HtmlBlock":
                parts[block_start:] = [f"\0{block}" for block in strip_html("".join(parts[block_start:]))[1]]
            elif title is None and element not in _INLINE_ELEMENTS and (first_block := "".join(parts).strip("\0 ")):
                title = first_block.rpartition("\0")[2] if element == "Heading" else ""
            parts.append("\0" if element not in _INLINE_ELEMENTS else " " * (element == "TableCell" and kind == "End"))
    return title or None, "".join(parts).replace("&#x200B;", "").split("\0")


def _unpack_variant(variant: Any) -> tuple[str, Any]:
    """Return (name, payload or None) of a pyromark event or element, which is a name or a one-entry mapping."""
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))


def _is_excluded_markdown(element: str, details: Any) -> bool:
    """Return whether the Markdown `element` with the payload `details` is an autolink, an image or fenced code."""
    if element == "Link":
        return details["link_type"] in ("Autolink", "Email")
    # Indented text is as often a quotation as it is code.
    return element == "Image" or (element == "CodeBlock" and details != "Indented")
