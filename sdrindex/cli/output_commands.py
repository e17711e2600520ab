"""The commands export, plot and serve. A handler's docstring is its help text."""

import threading
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sdrindex.cli.registry import By, Where, register_command
from sdrindex.cli.tables import Table, print_note
from sdrindex.cli.word_commands import resolve_with_notes
from sdrindex.errors import import_extra
from sdrindex.index import Index

_FORMAT_HELP = "word2vec (text), word2vec-binary, npz, jsonl, csv or slim. Default: as the suffix says."
_VECTORS_HELP = "profiles or bits. Default: profiles in word2vec files, bits in the others."
_OUTPUT_HELP = "A .png, .svg or .pdf file. Default: KIND.png."
_ALLOW_HOST_HELP = "Another name that browsers may use, as behind a proxy."

Force = Annotated[bool, Option("--force", help="Replace a file that is not an earlier output of this kind.")]


@register_command("export", "vectors.txt --format word2vec")
def run_export(
    index: Index,
    path: Annotated[str, Argument(help="The file to write, or - for stdout. A name in .gz, .bz2 or .xz compresses.")],
    format: Annotated[str | None, Option(help=_FORMAT_HELP)] = None,
    vectors: Annotated[str | None, Option(help=_VECTORS_HELP)] = None,
    limit: Annotated[int | None, Option(min=1, help="Only this many of the most frequent words.")] = None,
    force: Force = False,
) -> Table | None:
    """Write the words' vectors for another tool, or as a slim index without the corpus."""
    report = index.export(path, format, vectors=vectors, limit=limit, force=force)
    if path != "-":
        return Table.from_report(report)
    print_note(*report.notes)
    return None


@register_command("plot", "fingerprint apple pear -o apple.png", prints_data=False)
def run_plot(
    index: Index,
    kind: Annotated[str, Argument(help="fingerprint, senses, map, topics, trend, tsne or sweep.")],
    subjects: Annotated[list[str] | None, Argument(help="Words or expressions; for sweep, a file or -.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", help=_OUTPUT_HELP)] = None,
    topn: Annotated[int | None, Option("-n", min=0, help="tsne: neighbours per word. topics: how many.")] = None,
    by: By = None,
    where: Where = None,
    dense: Annotated[bool, Option("--dense", help="tsne: use profiles, not bits.")] = False,
    raw: Annotated[bool, Option("--raw", help="tsne: keep each word's inflections among its neighbours.")] = False,
    x: Annotated[str | None, Option("--x", help="sweep: the setting along the axis.")] = None,
    test_set: Annotated[str | None, Option(help="sweep: show this test set, not the mean of all.")] = None,
    force: Force = False,
) -> None:
    """Draw a plot and write it to a file.

    \b
    fingerprint EXPR [EXPR]  its bits on the map; two are overlaid
    senses WORD              its meanings, in colours
    map                      the regions and their names
    topics [--by EXPR]       their shares in each group, or else on the map
    trend WORD... --by EXPR  the words' frequencies in each group
    tsne [WORD...]           one or two words with their neighbours, more words
                             alone, or with none the most frequent ones
    sweep FILE               the curves of sdrindex sweep --json
    """  # noqa: D301 - the backspace character stops Typer from rewrapping the paragraph
    output, subjects = output or Path(f"{kind}.png"), subjects or []
    options: dict[str, Any] = {"topn": topn, "by": by, "where": where, "dense": dense, "raw": raw}
    with warnings.catch_warnings(record=True) as caught:
        index.plot(kind, *subjects, output=output, x=x, test_set=test_set, force=force, **options)
    print_note(*(str(warning.message) for warning in caught))
    for subject in subjects if kind not in ("sweep", "trend") else ():
        resolve_with_notes(index, subject)  # for its note on a guessed word
    print_note(f"wrote {output}")


@register_command("serve", "--port 8080", prints_data=False)
def run_serve(
    index: Index,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 or :: is every one.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help=_ALLOW_HOST_HELP)] = None,
) -> None:
    """Explore the index in a browser, and serve it as a read-only JSON API."""
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "web")
    from sdrindex.web import app, middleware, server

    host = host.strip("[]")
    with index.snapshot():  # reports a missing or foreign file before the port opens
        listener = server.open_listener(host, port)
    with listener:
        asgi_app = app.create_app(index, middleware.HostAllowlist(host, allow_host or ()))
        print_note(f"serving {index.path.name} at {server.get_server_url(listener)} (Ctrl+C stops it)")
        if not server.is_loopback(listener):
            print_note("there is no password: anyone who can reach this machine can read the index's text")
        threading.Thread(target=app.warm_caches, args=[index]).start()
        server.run_server(asgi_app, listener)
