import json

import pytest

from sdrindex.errors import InputError

PAGE = """<!-- saved --><!--[if IE]><p>Old</p><![endif]-->
<!doctype html><title>Kilns | The Potter</title><style>p { margin: 0 }</style><script>go("<p>")</script>
<body class="sidebar"><header>The Potter</header><div id="menu">Shop</div>
<ul><li><a href="a">Home</a></li><li><a href="b">News</a></li><li><a href="c">Help</a></li></ul>
{}<footer>All rights reserved</footer>"""
BODY = "<h1>Kilns</h1><p>A <b>hot</b> kiln\nglow<i>s</i> &amp; hums.<p hidden>No</p>"
BODY += "<ul><li>oak<li>ash<br>elm</ul>One<br><br>Two"
PARAGRAPHS = ["A hot kiln glows & hums.", "oak", "ash elm", "One", "Two"]


@pytest.mark.parametrize("template", ["{}", "Buy now<main>{}</main>", "Buy now<article>{}<aside>Ads</aside></article>"])
def test_a_web_page_gives_its_title_and_main_text(read_dump, template):
    [article] = read_dump(PAGE.replace("{}", template.format(BODY)))
    assert (article.title, article.paragraphs, article.is_whole_file) == ("Kilns | The Potter", PARAGRAPHS, True)


def test_a_teaser_is_not_selected_as_the_main_text(read_dump):
    [article] = read_dump("<html><p>Kilns glow all night.</p><article>More</article>")
    assert article.paragraphs == ["Kilns glow all night.", "More"]


def test_html_that_is_too_deep_for_its_parser_is_rejected_and_not_truncated(read_dump):
    with pytest.raises(InputError, match="limit"):
        read_dump("<html>Herons" + "<div>" * 5000 + "wade.")


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("html", "<p>Set <code>formula_1</code> in a <a href='https://a.example'>&lt;table&gt;</a>.<p>Salt &amp; oak"),
        ("markdown", "&gt; Set *formula_1* in a [`<table>`](https://a.example).\n\nSalt &amp; <b>oak</b>"),
        ("markdown", "<div>\n<p>Set formula_1 in a &lt;table&gt;.</p><script>go()</script>\n</div>\n\nSalt & oak"),
        ("none", "Set formula_1 in a <table>.\nSalt & oak"),
        (None, "Set formula_1 in a <table>.\nSalt & oak"),
    ],
)
def test_only_the_requested_markup_is_removed(read_dump, markup, text):
    [article] = read_dump(json.dumps({"body": text}), markup=markup)
    assert article.paragraphs == ["Set formula_1 in a <table>.", "Salt & oak"]


@pytest.mark.parametrize("text", ["{{Box|a=1}}\n'''Herons''' [[wading|wade]].\n\nSo.", "Herons formula_1 wade.\nSo."])
def test_wiki_markup_is_wikitext_or_an_extractors_output(read_dump, text):
    assert read_dump(json.dumps({"text": text}), markup="wiki")[0].paragraphs == ["Herons wade.", "So."]


def test_an_extractors_record_is_cleaned_unless_markup_is_none(read_dump):
    record = json.dumps({"url": "https://a.example/wiki?curid=1", "text": "Oak &amp; formula_1 ash"})
    assert read_dump(record)[0].paragraphs == ["Oak & ash"]
    assert read_dump(record, markup="none")[0].paragraphs == ["Oak &amp; formula_1 ash"]


@pytest.mark.parametrize(
    "front_matter",
    ["---\n# settings\n\ntitle: Kilns # short\n---", "+++\ntitle = 'Kilns'\n+++", '---\nTitle: "Kilns"\n...'],
)
def test_front_matter_gives_the_title_and_no_text(read_dump, front_matter):
    [article] = read_dump(f"{front_matter}\nThey glow.", "a.md")
    assert (article.title, article.paragraphs) == ("Kilns", ["They glow."])


@pytest.mark.parametrize(
    "marker", ["*** {} OF THE PROJECT GUTENBERG EBOOK KILNS ***", "***{} OF THIS PROJECT GUTENBERG EBOOK\nKILNS***"]
)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_gutenberg_book_is_read_without_its_licence(read_dump, marker, line_end):
    parts = [
        "A notice.",
        "Title: On Kilns",
        marker.format("START"),
        "[Illustration: A kiln\n\n[1894]]",
        "They _do_\n\n[Illustration]\n\nglow.",
        " *  *  *",
    ]
    [article] = read_dump("\n\n".join([*parts, marker.format("END"), "Terms."]).replace("\n", line_end), "pg1.txt")
    assert (article.title, article.paragraphs) == ("On Kilns", ["They do glow."])


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<p>Oak</p></body></html><p>Ash", ["Oak", "Ash"]),
        ("<p>Oak <embed hidden>and ash", ["Oak and ash"]),
        ("<main hidden>Elm</main><div style='display: none'><main>Fir</main></div><main>Oak</main>Ads", ["Oak"]),
        ("<p>" + "a<wbr>" * 3000, ["a" * 3000]),
        ("<p><font size=2>Oak" * 3000, ["Oak"] * 3000),
        ("<p>Oak<sup><a href=#n>1</a></sup>, ash<sup>2,3</sup>and elm<a href=#n>4</a>", ["Oak 1, ash 2,3 and elm 4"]),
        ("<p>10<sup>6</sup> of H<sub>2</sub>O on the 1<sup>st</sup>", ["10 6 of H2O on the 1st"]),
    ],
    ids=range(7),
)
def test_a_page_gives_what_a_browser_shows(read_dump, page, expected):
    assert read_dump(f"<html><body>{page}")[0].paragraphs == expected


def test_formatting_that_would_be_reopened_in_every_block_is_refused(read_dump):
    with pytest.raises(InputError, match="unclosed tags"):
        read_dump("<html>" + "".join(f"<p><b id={number}>Oak" for number in range(5000)))


@pytest.mark.parametrize(
    ("declaration", "text", "encoding"),
    [
        ('<meta charset="iso-8859-1">', "“Café”", "cp1252"),
        (
            '<!-- <meta charset=big5> --><meta http-equiv=content-type content="text/html; charset=koi8-r">',
            "Печь",
            "koi8-r",
        ),
        ("<meta charset=Shift_JIS>", "かま", "shift_jis"),
        ('<meta charset="iso-8859-1">', "Café", "utf-8"),
    ],
)
def test_a_page_is_read_in_its_declared_encoding_unless_saved_as_utf8(read_dump, declaration, text, encoding):
    assert read_dump(f"<html>{declaration}<p>{text}</p>".encode(encoding))[0].paragraphs == [text]


def test_a_txt_file_is_never_markdown(read_dump):
    paragraphs = ["See [kilns](https://a.example).", "``` Oak ```"]
    assert read_dump("See [kilns](https://a.example).\n\n```\nOak\n```", "a.txt")[0].paragraphs == paragraphs


def test_a_superscript_in_markdown_joins_no_word(read_dump):
    assert read_dump("Oak<sup>1</sup> burns.", "a.md")[0].paragraphs == ["Oak 1 burns."]


def test_a_comment_does_not_start_inside_verbatim_wikitext(read_dump):
    text = (
        "''Type'' <nowiki><!--</nowiki> now.\n\n<syntaxhighlight lang=html><!-- a</syntaxhighlight>\n\nOak<sup>1</sup>."
    )
    [article] = read_dump(json.dumps({"text": text + "<!-- <nowiki> -->"}), markup="wiki")
    assert article.paragraphs == ["Type <!-- now.", "Oak 1."]
