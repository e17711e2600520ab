"""Convert wikitext to prose. As a script, read a JSON list of pages from stdin and print one JSON string per page."""

import faulthandler
import json
import re
import sys

import mwparserfromhell
from mwparserfromhell import nodes
from mwparserfromhell.wikicode import Wikicode

_REMOVED = "\x02"  # marks removed markup; it becomes a space where it separates two words
_LIST_ITEM = "\0"  # starts a line that is a paragraph by itself
# Citations are much of a page's markup, so they are removed before parsing.
_COMMENT_OR_VERBATIM = re.compile(  # a comment cannot start inside the tags whose content is not wikitext
    r"<!--.*?(?:-->|\Z)|<(nowiki|pre|syntaxhighlight|source|math|chem|ce|score|timeline|graph|templatedata|hiero)"
    r"(?:\s[^<>]*)?(?<!/)>(.*?)</\1\s*>",
    re.DOTALL | re.IGNORECASE,
)
_CITATION = re.compile(r"<ref\b[^<>]*/\s*>|<ref\b[^<>]*>(?:[^<]++|<(?!/?ref\b))*+</ref\s*>", re.IGNORECASE)
_BEHAVIOUR_SWITCH = re.compile(r"__[^\W\d_a-z]{3,30}__")
# Whole bold spans match first. Three other quotes after a word are an apostrophe and italics, as in l'''Iliade''.
_EMPHASIS = re.compile(
    r"(?:(?<![\w\].])|(?='{3}\w+'{3}))'{3}(?:'')?(.{1,500}?)(')?'{3}(?:'')?(?!')|(?<=[\w\].])(')'{2,3}(?=[\w\[])|''+"
)
_INNERMOST_TABLE = re.compile(r"^[ :]*\{\|.*\n(?:(?![ :]*\{\|).*\n)*? *\|\}(?!\})", re.MULTILINE)
_TABLE_ROW = re.compile(r"^ *[|!].*", re.MULTILINE)  # in a table that a template opened
_ISBN = re.compile(r"ISBN[ :]+\d[\d -]{8,15}[\dXx]\b")  # MediaWiki renders it as a link
_EMPTY_BRACKETS = re.compile(r" ?[(（][ ,;，；]*[)）]|(?<=\()[ ,;]+|[,;][ ,;]{0,9}(?=\))")  # or stray separators
_MEDIA = re.compile(r":.*\.(?:jpe?g|png|gif|svg|tiff?|webp|og[gva]|webm|pdf|midi?|wav)$", re.IGNORECASE)
_OTHER_LANGUAGE = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):\S")
_HIDDEN_LINKS = ("file", "image", "media", "category")
_NON_PROSE_TAG = re.compile(
    "categorytree|ce|chem|gallery|graph|hiero|imagemap|includeonly|inputbox|mapframe|math|pre|ref|references|score|"
    "source|syntaxhighlight|table|templatedata|timeline"
)
_BLOCK_TAGS = ("blockquote", "center", "dd", "div", "dt", "hr", "li", "p")
# Format strings for templates. {0} is the first positional argument; `_render_template` defines the named fields.
_FORMAT_BY_TEMPLATE_NAME = {
    r"'s?|[·•,=!]": "{name}",
    r"snd|spnd|spaced.*dash|dash": " – ",
    r"(?:n|en ?)dash|--": "–",
    r"(?:m|em ?)dashb?": "—",
    r"(?:ipa|cit|harvn?b|sfn|efn|ref|note|infobox|coord|inflation|audio|respell|pron|anchor|flagi|#).*": _REMOVED,
    r"rp?|cn|fact|dead link|is[bs]n|oclc|doi|spaces|clarify|main|see also|further": _REMOVED,
    r".*(?:icon|needed|-fn)|in lang": _REMOVED,
    r"[bc]?quot(?:e|ation)|blockquote": "\n\n{0}\n\n",
    r"lang|langx|rtl-lang|script|transl.*|colou?r|font ?colou?r|resize": "{last}",
    r"lang-.*|nihongo|ill|interlang.*|abbr|tooltip|nobr|nowrap|small(?:er|caps)?|big|sc|em|math|m?var|flag": "{0}",
    r"convert|cvt": "{measure}",
    r"(?:nb|thin|hair)sp|space": " ",
    r"as of|circa|c\.|fl\.|hms|uss|rms|ss": "{name} {0}",
    r"us\$|£|€": "{name}{0}",
    r"chem2?|sic|not a typo|su[bp]|angbr|vr|formatnum": "{tight}",
    r"s?frac|fraction": "{fraction}",
    r"(?:birth|death|start|end)[ -]date.*": "{date}",
}
_MEASURE = re.compile(r"(?:[-−+]?[\d.,/+]+ (?:(?:to|and|or|by|x|[-–×±]|\+/-)(?:\(-\))? )?)+\S+(?: \d+ (?:in|oz|lb)\b)?")


def strip_wikitext(wikitext: str) -> str:
    """Return the paragraphs and list items of `wikitext`, separated by blank lines.

    Headings, infoboxes, tables, citations, formulas, images and categories are removed.
    """
    wikitext, table_count = _CITATION.sub(_REMOVED, _COMMENT_OR_VERBATIM.sub(_replace_comment_or_verbatim, wikitext)), 1
    while table_count:  # the parser treats a table as text if any cell's markup is unbalanced
        wikitext, table_count = _INNERMOST_TABLE.subn("\n", wikitext)
    # Unbalanced quotes would make the parser treat the surrounding markup as text.
    wikicode = mwparserfromhell.parse(_EMPHASIS.sub(_strip_emphasis, wikitext), skip_style_tags=True)
    text = re.sub(rf"(?<=[\w.,;:!?]){_REMOVED}++(?=\w)", " ", _render_wikicode(wikicode)).replace(_REMOVED, "")
    for pattern in (_BEHAVIOUR_SWITCH, _TABLE_ROW, _ISBN, _EMPTY_BRACKETS):
        text = pattern.sub("", text)
    text = re.sub(f"{_LIST_ITEM}([^{_LIST_ITEM}\n]*)", r"\n\n\1\n\n", text)
    blocks = (re.sub(r"[ \n]{2,}|\n", " ", block).strip() for block in re.split(r"\n\s*\n", text))
    return "\n\n".join(block for block in blocks if any(map(str.isalnum, block)))


def _replace_comment_or_verbatim(match: re.Match[str]) -> str:
    """Return "" for a comment, and a verbatim element with the characters that later patterns match as entities."""
    if not match[1]:
        return ""
    content = re.sub(r"[<{|]|'(?=')", lambda char: f"&#{ord(char[0])};", match[2])
    return f"<{match[1]}>{content}</{match[1]}>"


def _strip_emphasis(match: re.Match[str]) -> str:
    """Return the text of an _EMPHASIS match without bold and italic quotes, keeping an apostrophe."""
    return re.sub("''+", "", match[1] or "") + (match[2] or match[3] or "")


def _render_wikicode(wikicode: Wikicode | None) -> str:
    """Return the concatenated text of the nodes of `wikicode`, with _REMOVED and _LIST_ITEM markers."""
    parts = [""]
    for node in wikicode.nodes if wikicode else ():
        parts.append(_render_template(node, parts[-1]) if isinstance(node, nodes.Template) else _render_node(node))
    return "".join(parts)


def _render_node(node: nodes.Node) -> str:
    """Return the visible text of a `node` other than a template, or _REMOVED if it is not prose."""
    if isinstance(node, nodes.Text | nodes.HTMLEntity):  # `split_paragraphs` decodes entities later
        return str(node)
    if isinstance(node, nodes.Wikilink):
        prefix, colon, _ = (target := str(node.title).strip()).partition(":")
        if colon and (prefix.strip().casefold() in _HIDDEN_LINKS or _MEDIA.search(target)):
            return _REMOVED
        label = _render_wikicode(node.text)
        return label or (_REMOVED if _OTHER_LANGUAGE.match(target) else _render_wikicode(node.title).lstrip(":"))
    if isinstance(node, nodes.Tag):
        if (name := str(node.tag).lower()) in _BLOCK_TAGS:
            return _LIST_ITEM if node.self_closing else f"\n\n{_render_wikicode(node.contents)}\n\n"
        if name == "sup" and not (text := _render_wikicode(node.contents)).isalpha():  # a footnote mark or an exponent
            return _REMOVED + text + _REMOVED
        return " " if name == "br" else _REMOVED if _NON_PROSE_TAG.fullmatch(name) else _render_wikicode(node.contents)
    if isinstance(node, nodes.ExternalLink):
        return _REMOVED + _render_wikicode(node.title) + _REMOVED
    return "\n\n" if isinstance(node, nodes.Heading) else _REMOVED


def _render_template(template: nodes.Template, preceding_text: str) -> str:
    """Return the text of `template`. An unknown one shows its arguments only if `preceding_text` ends mid-sentence."""
    name, colon, _ = str(template.name).strip().partition(":")
    default = "{all}" if re.search(r"(?:[\w,;] |\()$", preceding_text[-2:]) else _REMOVED
    formats = (text for pattern, text in _FORMAT_BY_TEMPLATE_NAME.items() if re.fullmatch(pattern, name.lower()))
    if (format_string := next(formats, default)) == _REMOVED:
        return _REMOVED
    if colon:  # a parser function, such as {{formatnum:30}}
        values = [_render_wikicode(template.name).partition(":")[2].strip()]
    else:
        arguments = [(argument.name.strip(), argument.value) for argument in template.params]
        values = [
            _render_wikicode(value).strip() for key, value in arguments if key in ("text", "quote") or key.isdigit()
        ]
    values = values or [""]
    spaced = " ".join(values)
    fields = {"name": name, "all": spaced, "tight": "".join(values), "last": values[-1], "date": "-".join(values[:3])}
    measure = match[0] if (match := _MEASURE.match(spaced[:200])) else spaced
    fraction = f"{_REMOVED}{' '.join(values[:-2])} {'/'.join(['1', *values][-2:])}"
    return format_string.format(*values, **fields, measure=measure, fraction=fraction) or _REMOVED


if __name__ == "__main__":
    for page in json.load(sys.stdin):
        # Some markup takes the parser exponential time, in C code that no Python timer can interrupt.
        faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
        print(json.dumps(strip_wikitext(page)), flush=True)
