"""Time reading the same articles in each file format, against JSON lines.

    python -m benchmarks forms DUMP [--articles N] [--ingest] [--growth]

The reader alone is timed, in wall and processor seconds. `--ingest` times the whole command instead.
`--growth` adds how many times longer all the articles take than a tenth of their text.
"""

import argparse
import csv
import json
import os
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from compression import bz2, gzip, lzma, zstd
from functools import partial
from itertools import accumulate, batched, islice
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.tools.measuring import measure_command
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles

Records = list[dict[str, str]]
MAX_CELL_CHARS = 32_767  # Excel's limit


def write_json_lines(path: Path, records: Records) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def write_json_array(path: Path, records: Records) -> None:
    path.write_text(json.dumps(records, indent=2), "utf-8")


def write_doc_tags(path: Path, records: Records) -> None:
    with path.open("w", encoding="utf-8") as file:
        for record in records:
            title = escape(record["title"], {'"': "&quot;"})
            file.write(f'<doc id="{record["id"]}" title="{title}">\n{record["text"]}\n</doc>\n')


def write_table(path: Path, records: Records, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(records)


def write_columnar(path: Path, records: Records, parquet: bool) -> None:
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.Table.from_pylist(records)
    with (pyarrow.parquet.ParquetWriter if parquet else pyarrow.ipc.new_stream)(str(path), table.schema) as writer:
        for batch in table.to_batches(1000):
            writer.write_batch(batch)


def write_compressed(path: Path, records: Records, compress: Callable[[bytes], bytes]) -> None:
    write_json_lines(path, records)
    path.write_bytes(compress(path.read_bytes()))


def write_archive(
    path: Path, records: Records, archive_format: str, write_member: Callable[[Path, Records], None]
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_member(Path(directory, "inner"), records)
        Path(shutil.make_archive(str(path), archive_format, directory)).rename(path)


def write_html_files(path: Path, records: Records) -> None:
    path.mkdir()
    for record in records:
        body = "".join(f"<p>{escape(paragraph)}</p>\n" for paragraph in record["text"].split("\n\n"))
        page = f"<!doctype html><title>{escape(record['title'])}</title><nav>Home</nav><main>{body}</main>"
        (path / f"{record['id']}.html").write_text(page, "utf-8")


def write_directory(path: Path, records: Records, suffix: str, heading: str) -> None:
    path.mkdir()
    for record in records:
        (path / f"{record['id']}{suffix}").write_text(heading + record["text"], "utf-8")


def write_workbook(path: Path, records: Records) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["title", "text"])
    for record in records:
        for chunk in textwrap.wrap(record["text"], MAX_CELL_CHARS, replace_whitespace=False):
            sheet.append([record["title"], chunk])
    workbook.save(path)


def write_word(path: Path, records: Records) -> None:
    import docx

    document = docx.Document()
    last_paragraph = document.add_paragraph()  # appending to the document takes linear time for each paragraph
    for record in records:
        for paragraph in record["text"].split("\n\n"):
            last_paragraph.insert_paragraph_before(paragraph)
    document.save(str(path))


def write_pdf(path: Path, records: Records) -> None:
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(path))
    paragraphs = (paragraph for record in records for paragraph in record["text"].split("\n\n"))
    for page in batched((line for text in paragraphs for line in [*textwrap.wrap(text, 80), ""]), 50, strict=False):
        text = canvas.beginText(72, 780)
        text.textLines(page)
        canvas.drawText(text)
        canvas.drawString(300, 30, str(canvas.getPageNumber()))
        canvas.showPage()
    canvas.save()


def write_mediawiki(path: Path, records: Records) -> None:
    pages = "".join(
        f"<page><title>{escape(record['title'])}</title><ns>0</ns><id>{record['id']}</id>"
        f"<revision><text>{escape(record['text'])}</text></revision></page>\n"
        for record in records
    )
    path.write_text(f"<mediawiki>\n{pages}</mediawiki>\n", "utf-8")


write_text_files = partial(write_directory, suffix=".txt", heading="")
WRITERS: dict[str, Callable[[Path, Records], None]] = {
    "JSON lines": write_json_lines,
    "JSON lines, gzip": partial(write_compressed, compress=partial(gzip.compress, compresslevel=6)),
    "JSON lines, bzip2": partial(write_compressed, compress=bz2.compress),
    "JSON lines, xz": partial(write_compressed, compress=partial(lzma.compress, preset=1)),
    "JSON lines, Zstandard": partial(write_compressed, compress=zstd.compress),
    "JSON lines, zip": partial(write_archive, archive_format="zip", write_member=write_json_lines),
    "JSON lines, tar": partial(write_archive, archive_format="tar", write_member=write_json_lines),
    "JSON array": write_json_array,
    "<doc>": write_doc_tags,
    "CSV": partial(write_table, delimiter=","),
    "TSV": partial(write_table, delimiter="\t"),
    "Parquet": partial(write_columnar, parquet=True),
    "Arrow": partial(write_columnar, parquet=False),
    "workbook": write_workbook,
    "Word, one file": write_word,
    "PDF, one file": write_pdf,
    "text files": write_text_files,
    "text files, zip": partial(write_archive, archive_format="zip", write_member=write_text_files),
    "text files, tar.gz": partial(write_archive, archive_format="gztar", write_member=write_text_files),
    "HTML files": write_html_files,
    "Markdown files": partial(write_directory, suffix=".md", heading="# "),
    "MediaWiki XML": write_mediawiki,
}


def load_records(dump: Path, limit: int | None) -> Records:
    articles = islice(read_articles([dump], ReadOptions(), ReadReport()), limit)
    return [
        {
            "id": str(number),
            "title": article.title or "Untitled",
            "text": "\n\n".join([article.title or "Untitled", *article.paragraphs]),
        }
        for number, article in enumerate(articles)
    ]


def time_reading(path: Path) -> tuple[float, float]:
    """Return the wall and CPU seconds, including those of child processes, to read all articles at `path`."""
    wall, cpu = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
    for _ in read_articles([path], ReadOptions(), ReadReport()):
        pass
    return time.perf_counter() - wall, time.process_time() + sum(os.times()[2:4]) - cpu


def time_ingest(path: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        measurement = measure_command(
            Path(sys.executable).with_name("sdrindex"), "ingest", path, "--db", Path(directory, "index.db")
        )
    return measurement.wall_seconds, measurement.cpu_seconds


def measure_best_times(format_name: str, records: Records, arguments: argparse.Namespace) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        WRITERS[format_name](path := Path(directory, "dump"), records)
        times = [(time_ingest if arguments.ingest else time_reading)(path) for _ in range(arguments.repeats)]
    return min(wall for wall, _ in times), min(cpu for _, cpu in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--articles", type=int, help="use only the first N")
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    parser.add_argument("--ingest", action="store_true")
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    records = load_records(arguments.dump, arguments.articles)
    sizes = list(accumulate(len(record["text"]) for record in records))
    first_tenth = records[: sum(10 * size <= sizes[-1] for size in sizes)]
    print(f"{len(records):,} articles, {sizes[-1]:,} characters\n")
    print("| format | seconds | against JSON lines | cpu seconds |" + " cpu against a tenth |" * arguments.growth)
    print("|---" * (4 + arguments.growth) + "|")
    baseline = None
    for format_name in WRITERS:
        wall, cpu = measure_best_times(format_name, records, arguments)
        baseline = baseline or wall
        growth = (
            f" {cpu / measure_best_times(format_name, first_tenth, arguments)[1]:.1f} |" if arguments.growth else ""
        )
        print(f"| {format_name} | {wall:.2f} | {wall / baseline:.2f} | {cpu:.2f} |{growth}", flush=True)


if __name__ == "__main__":
    main()
