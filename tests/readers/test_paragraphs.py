import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.readers.paragraphs import MAX_PARAGRAPH_CHARS, replace_invalid_characters, split_paragraphs

HERON = (
    "The grey heron stands in shallow water for many minutes without moving, and then strikes at a passing "
    "fish with a speed that surprises anyone who has watched it wait. It nests in tall trees near the shore."
)
KILN = (
    "A kiln is heated slowly so that water can leave the clay before the glaze begins to melt, since steam "
    "that is trapped inside a pot will crack it. Potters judge the heat by the colour of the chamber."
)
DETERMINISTIC = settings(derandomize=True, deadline=None, max_examples=300, database=None)


@pytest.mark.parametrize("separator", ["\n\n", "\n", "\r\n\r\n", "\r\n", "\r", " \n \t\n\n", "\u2029"])
def test_blank_lines_or_else_lines_split_paragraphs(separator):
    assert split_paragraphs(separator.join([HERON, "Pottery.", KILN])) == [HERON, "Pottery.", KILN]


@pytest.mark.parametrize("width", [40, 60, 72, 80, 100, 120])
@pytest.mark.parametrize("paragraphs", [[HERON], [HERON, KILN], [f"{HERON} {KILN}"]])
def test_hard_wrapped_lines_are_one_paragraph(width, paragraphs):
    assert split_paragraphs("\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs)) == paragraphs


def test_a_short_last_line_ends_a_wrapped_paragraph():
    text = f"{textwrap.fill(HERON, 64)}\n{textwrap.fill(KILN, 64)}"
    assert split_paragraphs(text) == [HERON, KILN]


@pytest.mark.parametrize(
    "lines",
    [
        ["heron", "egret", "stork"],
        [
            "mayor opens a new bridge over the river",
            "farmers warn of a poor harvest this year",
            "local team wins the final in extra time",
        ],
        [
            "U.S. mayor opens a bridge over the river",
            "Farmers warn of a poor harvest this year",
            "Local team wins the final in extra time",
        ],
        [
            "The heron waits in the shallow water.",
            "The potter lights the kiln at dawn.",
            "Snow fell all night.",
        ],
    ],
)
def test_short_lines_are_not_detected_as_hard_wrapped(lines):
    assert split_paragraphs("\n".join(lines)) == lines


def test_a_word_that_was_wrapped_at_its_hyphen_is_whole():
    assert split_paragraphs("A well-\nknown pre-\nand post -\nwar kiln\n\nEnd") == [
        "A well-known pre- and post - war kiln",
        "End",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The pot-\ntery was fired over-  \n night", "The pottery was fired overnight"),
        ("The pot\xad\ntery and the KILN\u2010\nYARD", "The pottery and the KILNYARD"),
        ("A thous-\nand pots, a thousand jugs", "A thousand pots, a thousand jugs"),
        ("A salt-\nglazed pot and a salt-glazed jug", "A salt-glazed pot and a salt-glazed jug"),
        ("A blue-\ngreen pot, blue or green", "A blue-green pot, blue or green"),
        ("Anglo-\nSaxon pots of 1990-\n95", "Anglo-Saxon pots of 1990-95"),
        ("Her son-in-\nlaw has X-\nrays", "Her son-in-law has X-rays"),
        ("A self-\ntaught pot-\nter", "A self-taught potter"),
        # Where most breaks are in compounds, the text was wrapped without hyphenation.
        ("A well-\nworn, half-\nfull, salt-\nglazed pot", "A well-worn, half-full, salt-glazed pot"),
    ],
)
def test_a_line_end_hyphen_stays_only_in_a_compound(text, expected):
    assert split_paragraphs(text + "\n\nEnd") == [expected, "End"]


@pytest.mark.parametrize(
    ("opening", "broken", "expected"),
    [
        ("The work of this kiln:", "salt-\nglazed pot-\ntery, re-\nfired", "salt-glazed pottery, re-fired"),
        ("The work of this kiln:", "a car-\npet, one car, one pet", "a carpet, one car, one pet"),
        ("The work of this kiln:", "Brook-\nfield", "Brookfield"),
        ("Die Arbeit des Ofens:", "hand-\nwarm", "handwarm"),
    ],
)
def test_the_dictionary_decides_a_line_end_hyphen_in_english_text(opening, broken, expected):
    text = f"{opening} {broken}\n\nEarthen-\nware, earthenware"
    assert split_paragraphs(text) == [f"{opening} {expected}", "Earthenware, earthenware"]


def test_a_broken_word_joins_lines_that_are_otherwise_paragraphs():
    assert split_paragraphs("The pot-\ntery.\nThe kiln.") == ["The pottery.", "The kiln."]


def test_one_stray_blank_line_does_not_merge_a_long_article():
    lines = [HERON, KILN] * 30
    assert split_paragraphs("\n".join(lines) + "\n\nThe end.") == [*lines, "The end."]


def test_the_title_line_is_dropped_before_the_layout_is_detected():
    assert split_paragraphs(f"Q &amp; A\n\n{HERON}\n{KILN}", "Q & A", from_extractor=True) == [HERON, KILN]
    assert split_paragraphs("Herons wade.\n\nHerons", "Herons") == ["Herons wade.", "Herons"]


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("the area formula_12 of codice_3 grows", "the area of grows"),
        ('<templatestyles src="Quote/styles.css" />Said so', "Said so"),
        ("Section::::History.", "History."),
        ("BULLET::::- a point", "a point"),
        ("salt &amp; pepper&nbsp;&#233; &amp;quot;x&amp;quot;", 'salt & pepper\xa0é "x"'),
        ('an &lt;a href="grey%20heron"&gt;egret&lt;/a&gt;s nest', "an egrets nest"),
        ("one<br>two<BR />three H<sub>2</sub>O", "one two three H2O"),
        ('fact<ref name="a">Smith, p. 4</ref> known <!-- check -->', "fact known"),
        ("a [[wading bird|wader]] in a [[marsh]] [[Category:Birds]]", "a wader in a marsh"),
        ("! colspan=13 style=background:#DCDCDC; text-align:center| Keepers", "Keepers"),
        ("在-{zh-hans:视频;zh-hant:視頻}-网站的書-{呆}-子", "在视频网站的書呆子"),
        ("a&#10;b\0c\ud800", "a b\ufffdc\ufffd"),
    ],
)
def test_extractor_artifacts_are_removed(raw, clean):
    assert split_paragraphs(raw, from_extractor=True) == [clean]
    assert split_paragraphs(raw) == [replace_invalid_characters(raw)]


@pytest.mark.parametrize(
    "text",
    [
        "if a < b and c > d",
        "when a<b and c>d",
        "see example.org/?page=2&notes=1&copy=3",
        "vector<int>, Box<S> and List<Table>",
        "AT&T; R&D",
        "my_formula_1 and __init__",
        "the matrix [[1, 2]] and std::vector",
        "set width=3 or P(a|b)",
    ],
)
def test_ordinary_text_that_resembles_markup_is_preserved(text):
    assert split_paragraphs(text, from_extractor=True) == [text]


def test_a_line_of_only_artifacts_leaves_no_empty_paragraph():
    assert split_paragraphs(f"{HERON}\n{KILN}\nformula_1\n{HERON}", from_extractor=True) == [HERON, KILN, HERON]


@pytest.mark.parametrize(
    ("unit", "separator"), [("heron kiln ", " "), (HERON + " ", " "), ("苍鹭站在水中。", ""), ("x", "")]
)
def test_a_very_long_line_is_split_and_nothing_is_dropped(unit, separator):
    text = (unit * (100_000 // len(unit))).strip()
    chunks = split_paragraphs(text)
    assert max(map(len, chunks)) <= 2000
    assert separator.join(chunks) == text


MARKUP = [
    "<b>",
    "</b>",
    "<br>",
    "&amp;",
    "&#10;",
    "&#0;",
    "&#xD800;",
    "formula_1",
    "\n",
    "\n\n",
    " ",
    "\0",
    "\udc00",
]


@DETERMINISTIC
@given(
    st.lists(st.sampled_from(MARKUP) | st.text(max_size=5)).map("".join), st.none() | st.text(max_size=3), st.booleans()
)
def test_any_text_gives_storable_single_lines(text, title, from_extractor):
    for paragraph in split_paragraphs(text, title, from_extractor):
        assert paragraph.splitlines() == [paragraph.strip()]
        assert b"\0" not in paragraph.encode()
        assert len(paragraph) <= MAX_PARAGRAPH_CHARS


@DETERMINISTIC
@given(st.text("abé字. \n\r\t", max_size=400))
def test_words_are_never_lost_or_reordered(text):
    assert " ".join(split_paragraphs(text)).split() == text.split()
