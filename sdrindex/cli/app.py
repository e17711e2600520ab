"""The Typer application, whose commands are loaded on demand, and the layout of its help."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sdrindex.cli.registry import COMMANDS

HELP_SECTIONS = {
    "Start here": "ingest similar search serve",
    "Words": "senses explain analogy compare odd-one-out shift fingerprint",
    "Texts": "classify keywords slice",
    "Study a corpus": "fields topics trend distinctive concordance collocations related duplicates show",
    "Take results out": "plot export sql",
    "Look after an index": "status rebuild-fingerprints changes remove merge fit verify",
    "Measure quality": "evaluate sweep",
}


class SectionedHelpGroup(TyperGroup):
    """The group of COMMANDS, with help in HELP_SECTIONS. Typer's panels need rich, which is slow to import."""

    def __init__(self, **options: Any) -> None:
        options["commands"] = COMMANDS
        super().__init__(**options)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write each command's name and the first sentence of its help to `formatter`."""
        name_width = max(map(len, self.commands))
        for title, names in HELP_SECTIONS.items():
            first_lines = {name: (self.commands[name].help or "").partition("\n")[0] for name in names.split()}
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(name_width), line.partition(". ")[0].removesuffix("."))
                    for name, line in first_lines.items()
                )


app = typer.Typer(
    cls=SectionedHelpGroup,
    help="Sparse binary word fingerprints from text dumps, in one SQLite file.",
    epilog="Example: sdrindex ingest dump.json --rebuild && sdrindex similar apple",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"sdrindex {version('sdrindex')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass
