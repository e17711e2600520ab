import subprocess
import sys
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.errors import InputError, MissingExtraError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles
from sdrindex.readers.markup import extraction
from sdrindex.readers.markup.wikitext import strip_wikitext
from sdrindex.readers.paragraphs import split_paragraphs

PATHOLOGICAL_WIKITEXT = "{{a|[[b|<b>" * 20_000


def build_page(number, *revisions, ns=0, extra=""):
    texts = "".join(f"<revision><id>9</id><text>{escape(text)}</text></revision>" for text in revisions)
    return f"<page><title>P{number}</title><ns>{ns}</ns><id>{number}</id>{extra}{texts}</page>\n"


def write_export(directory, *pages, end="</mediawiki>"):
    site = '<siteinfo><namespaces><namespace key="14">Категория</namespace></namespaces></siteinfo>'
    path = directory / "export.xml"
    path.write_text(f"<mediawiki>{site}\n{''.join(pages)}{end}", "utf-8")
    return path


def iter_articles(path, **options):
    return read_articles([path], ReadOptions(**options), ReadReport())


@pytest.mark.parametrize(
    ("wikitext", "paragraphs"),
    [
        ("'''Herons''' are [[wading bird|wader]]s of [[marsh]]es.", ["Herons are waders of marshes."]),
        (
            "{{Infobox|a={{b}}\n|c=d}}\nTall ({{IPA|x}}) birds<ref>{{cite|t}}</ref><ref name=a/>.",
            ["Tall birds."],
        ),
        (
            "[[File:A.jpg|thumb|A [[heron]]]]Wades.[[Category:Birds]][[de:Reiher]][[Bild:B.png|mini]]",
            ["Wades."],
        ),
        (
            "One\nline.\n== Diet ==\nFish:\n* eel\n** carp\nand frogs.",
            ["One line.", "Fish:", "eel", "carp", "and frogs."],
        ),
        ("Before\n{| class=x\n|-\n| <b>cell\n{|\n| inner\n|}\n|}\nAfter", ["Before", "After"]),
        (
            "It is {{convert|90|cm|in}} tall<!-- so? --> &amp; <math>x^2</math>grey.",
            ["It is 90 cm tall & grey."],
        ),
        (
            "See [https://a.example the atlas] https://b.example ISBN 0-19-852663-6__NOTOC__",
            ["See the atlas"],
        ),
        ("L{{'}}'''île''' de l'''Iliade'' et d'''Homère''.", ["L'île de l'Iliade et d'Homère."]),
        ("The ''Tern'''s and ''Gull''{{'s}} '''mast'''s, un'''tie'''d", ["The Tern's and Gull's masts, untied"]),
        (
            "Oak{{snd}}ash{{ndash}}elm{{nbsp}}yew<ref>x</ref>fir[[File:A.png]]box{{Odd}}bay",
            ["Oak – ash–elm yew fir box bay"],
        ),
        (
            "{{As of|2008}}, {{convert|5|to|9|km|mi}} or {{frac|1|2}} of {{formatnum:30}}",
            ["As of 2008, 5 to 9 km or 1/2 of 30"],
        ),
        (
            "The {{Ship|Tern}} ({{lang-fr|Sterne}}) sank {{sfn|Low|1990}}{{When|date=May}}.{{Odd|x}}",
            ["The Tern (Sterne) sank ."],
        ),
        ("Oak ({{IPA|ok}}; {{lang|la|robur}}, {{IPA|r}}) grows.", ["Oak (robur) grows."]),
        ("[[Star Trek: Voyager]] has a < b", ["Star Trek: Voyager has a < b"]),
    ],
)
def test_wikitext_is_reduced_to_prose(wikitext, paragraphs):
    assert split_paragraphs(strip_wikitext(wikitext), from_extractor=True) == paragraphs


MARKUP_FRAGMENTS = [
    "{{",
    "}}",
    "[[",
    "]]",
    "|",
    "\n",
    "{|",
    "|}",
    "<ref>",
    "</ref>",
    "<b>",
    "''",
    "==",
    "*",
    ":",
    "a",
    "<!--",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), max_size=25).map("".join))
def test_broken_markup_does_not_drop_the_preceding_paragraph(markup):
    assert strip_wikitext(f"Herons wade.\n\n{markup}").startswith("Herons wade.")


def test_only_the_latest_revision_of_articles_is_read(tmp_path):
    path = write_export(
        tmp_path,
        build_page(1, "Old.", "New.[[категория:Птици]]"),
        build_page(2, "Talk.", ns=1),
        build_page(3, "#ПРЕНАСОЧВАНЕ [[P1]]", extra='<redirect title="P1"/>'),
        build_page(4, "#redirect [[P1]]"),
        build_page(5, "").replace("<text></text>", "<text/>"),
    )
    assert [(article.key, article.line, article.paragraphs) for article in iter_articles(path)] == [("1", 2, ["New."])]


def test_the_newest_revision_is_read_regardless_of_its_position(tmp_path):
    revisions = "".join(
        f"<revision><id>{n}</id><timestamp>{year}-01-01T00:00:00Z</timestamp><text>In {year}.</text></revision>"
        for n, year in enumerate([2009, 2024, 2015])
    )
    assert [
        article.paragraphs for article in iter_articles(write_export(tmp_path, build_page(1, extra=revisions)))
    ] == [["In 2024."]]


def test_pages_keep_their_order_across_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "_BATCH_CHARS", 100_000)
    path = write_export(tmp_path, *(build_page(n, f"Page [[{n}]].") for n in range(4000)))
    assert [article.paragraphs for article in iter_articles(path)] == [[f"Page {n}."] for n in range(4000)]


def test_a_truncated_export_yields_its_complete_pages_then_fails(tmp_path):
    articles = iter_articles(write_export(tmp_path, build_page(1, "Whole."), end="<page><title>"))
    assert next(articles).paragraphs == ["Whole."]
    with pytest.raises(InputError, match=r"line 3: broken XML \(it ends too early"):
        next(articles)


def test_declared_entities_are_rejected(tmp_path):
    path = tmp_path / "export.xml"
    path.write_text('<!DOCTYPE m [<!ENTITY a "aaaa">]><mediawiki>&a;</mediawiki>')
    with pytest.raises(InputError, match="declares entities"):
        list(iter_articles(path))


def test_a_page_that_times_out_is_reported_or_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_PAGE_SECONDS", 0.5)
    path = write_export(
        tmp_path, build_page(1, "First."), build_page(2, PATHOLOGICAL_WIKITEXT[:150_000]), build_page(3, "Last.")
    )
    with pytest.raises(InputError, match="line 3: the wikitext is too complex"):
        list(iter_articles(path))
    assert [article.key for article in iter_articles(path, skip_bad=True)] == ["1", "3"]


def test_a_missing_extra_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mwparserfromhell", None)
    with pytest.raises(MissingExtraError, match="wikitext"):
        list(iter_articles(write_export(tmp_path, build_page(1, "Text."))))


UNGUARDED_SCRIPT = """
import multiprocessing, sys
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles

def read_paragraphs(path):
    return [article.paragraphs for article in read_articles([path], ReadOptions(), ReadReport())]

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(read_paragraphs, sys.argv[1:])[0], read_paragraphs(sys.argv[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_wikitext_is_read_by_an_unguarded_script_and_by_its_daemonic_workers(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", write_export(tmp_path, build_page(1, "[[Heron]]s."))]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[['Herons.']] [['Herons.']]\n", "")
