import datetime
import gzip
import io
import json
import subprocess
import textwrap
import zipfile
from contextlib import closing

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from sdrindex import Index
from sdrindex.errors import InputError
from sdrindex.readers.article import ReadReport
from sdrindex.readers.formats.document_worker import DocumentWorker

PARAGRAPHS = [
    "The kiln stands at the end of the yard, and the potters fire it twice a month with oak and ash from the hill. "
    "Each firing takes two days, and somebody has to stay awake through the night to feed it.",
    "Nobody minds.",
    "When the bricks have cooled, the door is taken down and the pots are carried out into the café, where they are "
    "sorted by colour and by size. Cracked ones go back to the clay pit, and the others go to market in a cart that "
    "the miller lends. Most of them are sold before noon, and the rest are given to the school by the river.",
]
WORD_NAMESPACE = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def save_bytes(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def build_workbook(**rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    return save_bytes(workbook)


def build_word(paragraphs):
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    return save_bytes(document)


def build_pdf(paragraphs, lines_per_page=7, gap=0, indent=0, **options):
    canvas = Canvas(file := io.BytesIO(), **options)
    lines = [(line, not index) for text in paragraphs for index, line in enumerate(textwrap.wrap(text, 60))]
    for start in range(0, len(lines), lines_per_page):
        canvas.drawString(72, 800, "Report on kilns")
        canvas.drawString(300, 40, f"Page {canvas.getPageNumber()}")
        y = 750
        for line, is_first in lines[start : start + lines_per_page]:
            y -= 14 + gap * is_first
            canvas.drawString(72 + indent * is_first, y, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def build_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_each_format_gives_the_same_paragraphs_in_an_archive(read_dump):
    members = {
        "a.docx": build_word(PARAGRAPHS),
        "b.pdf.gz": gzip.compress(build_pdf(PARAGRAPHS, gap=8)),
        "c.pdf": build_pdf(PARAGRAPHS, indent=20),
        "d": build_workbook(Answers=[["Text"], ["\n\n".join(PARAGRAPHS)]]),
        "e.txt": "\n\n".join(PARAGRAPHS),
        "~$a.docx": b"\x03Ann\0\0\0\0",
    }
    assert [article.paragraphs for article in read_dump(build_zip(members))] == [PARAGRAPHS] * 5


def test_a_sheet_is_read_as_its_csv_export_is(read_dump):
    rows = [[None, "Survey"], [], [None, "ID", "Text", "Day", "Score", "Code"]]
    rows += [
        [None, 7, "Too hot", datetime.date(2024, 3, 4), 0.1 + 0.2, "007"],
        [None, 8.0, "Too cold", None, 1.125, "1"],
    ]
    workbook = build_workbook(Notes=[["Collected in May"]], Hidden=[["text"], ["No"]], Answers=rows)
    export = "Survey\n\nID,Text,Day,Score,Code\n7,Too hot,2024-03-04,0.3,007\n8,Too cold,,1.125,1\n"
    actual, expected = (
        [(article.key, article.line, article.paragraphs, json.loads(article.meta)) for article in articles]
        for articles in (read_dump(workbook, "a.xlsx"), read_dump(export, "a.csv"))
    )
    assert actual == expected
    assert actual[0] == ("7", 4, ["Too hot"], {"day": "2024-03-04", "score": 0.3, "code": "007"})


def test_several_sheets_with_text_need_a_choice(read_dump, tmp_path):
    workbook = build_workbook(May=[["text"], ["Too hot"]], June=[["text"], ["Too cold"]])
    with pytest.raises(InputError, match=r"several sheets have text \('May', 'June'\).*sheet='May'"):
        read_dump(workbook, "a.xlsx")
    with pytest.raises(InputError, match=r"no sheet 'July'.*'June'"):
        read_dump(workbook, "a.xlsx", sheet="July")
    [row] = Index(tmp_path / "index.db").preview(tmp_path / "a.xlsx", sheet="june")
    assert (row["form"], row["text"]) == ("workbook", "Too cold")


def test_a_far_cell_does_not_abort_the_process(read_dump):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "text", "far"
    with pytest.raises(InputError, match="cells far outside the table"):
        read_dump(save_bytes(workbook), "a.xlsx")


def test_a_word_document_gives_what_its_final_view_shows(read_dump):
    document = docx.Document()
    document.add_heading("Kilns")
    document.sections[0].header.paragraphs[0].text = "Draft"
    paragraph = document.add_paragraph("The 1")
    paragraph.add_run("st").font.superscript = True
    paragraph.add_run(" kiln")
    paragraph.add_run("2").font.superscript = True
    paragraph.add_run(" secret").font.hidden = True
    changes = "<w:del><w:r><w:delText>Cold</w:delText></w:r></w:del><w:ins><w:r><w:t>Hot</w:t></w:r></w:ins>"
    control = f"<w:sdt {WORD_NAMESPACE}><w:sdtContent><w:p>{changes}</w:p></w:sdtContent></w:sdt>"
    document.element.body.insert(2, parse_xml(control))
    cells = document.add_table(1, 3).rows[0].cells
    cells[0].merge(cells[1]).text, cells[2].text = "Oak\tand\nash", "Elm"
    [article] = read_dump(save_bytes(document), "a.docx")
    assert (article.title, article.paragraphs) == ("Kilns", ["The 1st kiln 2", "Hot", "Oak and ash", "Elm"])


def test_a_footnote_does_not_interrupt_a_paragraph_of_a_pdf(read_dump):
    canvas = Canvas(file := io.BytesIO())
    text = canvas.beginText(72, 700)
    text.textOut("The potters of the valley fire their kilns")
    text.setRise(4)
    text.textOut("1")
    text.setRise(0)
    text.textLine(" with oak and a well-")
    text.textLine("known kind of ash that grows on the hill above the")
    canvas.drawText(text)
    canvas.setFontSize(8)
    canvas.drawString(72, 80, "1 Built in 1920.")
    canvas.showPage()
    canvas.drawString(72, 700, "river.")
    canvas.save()
    assert read_dump(file.getvalue())[0].paragraphs == [
        "The potters of the valley fire their kilns 1 with oak and a well-known kind of ash that grows on the hill "
        "above the river.",
        "1 Built in 1920.",
    ]


def build_scan():
    canvas = Canvas(file := io.BytesIO())
    canvas.rect(10, 10, 100, 100)
    canvas.save()
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "build", "message"),
    [
        ("a.pdf", build_scan, "probably a scan.*OCR"),
        ("a.pdf", lambda: build_pdf(PARAGRAPHS, encrypt="secret"), "locked with a password"),
        ("a.pdf", lambda: build_pdf(PARAGRAPHS)[:300], "truncated or damaged"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage\0".encode("utf-16-le"), "locked with a password"),
        ("a.docx", lambda: build_zip({"word/document.xml": "<a><b>"}), "truncated or damaged"),
        ("a.docx", lambda: build_zip({"word/document.xml": "<!DOCTYPE a [<!ENTITY b 'c'>]><a/>"}), "has a DTD"),
        ("a.xlsx", lambda: build_workbook(A=[["text"]])[:900], "truncated or damaged"),
        ("a.xlsx", lambda: build_zip({"a.txt": "Kilns"}), "truncated or damaged"),
        ("a.pdf", lambda: b"<html>Not found", "though its name ends in .pdf"),
    ],
)
def test_an_unreadable_document_is_refused_with_its_cause(read_dump, name, build, message):
    with pytest.raises(InputError, match=message):
        read_dump(build(), name)


@pytest.mark.parametrize("build", [build_word, build_pdf])
def test_a_document_has_the_limit_of_a_text_file(read_dump, monkeypatch, build):
    monkeypatch.setattr("sdrindex.readers.limits.MAX_TEXT_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="longer than the limit"):
        read_dump(build(PARAGRAPHS * 20))


def test_the_scanned_pages_of_a_pdf_with_text_are_counted_and_named(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    sentence = "The kiln stands at the end of the yard."
    for text, image_size in [(sentence, 50), ("", 590), ("", 0), ("", 300), ("Exhibit 5", 590), (sentence * 6, 590)]:
        if image_size:
            canvas.drawInlineImage(Image.new("L", (4, 4)), 0, 0, image_size, image_size)
        canvas.setFontSize(4)
        canvas.drawString(72, 700, text)
        canvas.showPage()
    canvas.save()
    with Index(tmp_path / "index.db") as index:
        [note] = index.ingest(tmp_path / "a.pdf").notes
    assert f"scans or pictures: 3 ('{tmp_path / 'a.pdf'}': 2, 4-5)" in note


@pytest.fixture
def started_processes(monkeypatch):
    processes, start_process = [], subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(start_process(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_process)
    return processes


def test_one_process_reads_the_documents_up_to_a_bad_one(read_dump, started_processes):
    pdf, workbook, report = build_pdf(PARAGRAPHS), build_workbook(A=[["text"], ["Too hot"]]), ReadReport()
    members = {"a.pdf": pdf, "b.xlsx": workbook, "c.pdf": pdf[:300], "d.xlsx": workbook, "e.pdf": pdf}
    texts = [article.paragraphs for article in read_dump(build_zip(members), report=report, skip_bad=True)]
    assert texts == [texts[0], ["Too hot"], ["Too hot"], texts[0]]
    assert "c.pdf: the file is truncated" in report.first_error
    assert [process.returncode is not None for process in started_processes] == [True, True]


def test_a_crash_after_an_earlier_file_does_not_lose_the_next(started_processes):
    file = io.BytesIO(build_pdf(PARAGRAPHS))
    with closing(DocumentWorker()) as worker:
        expected = worker.extract_values("PDF", file)
        started_processes[0].kill()
        assert worker.extract_values("PDF", file) == expected
