"""Write commands.md from the command line's own help: python docs/write_commands.py"""

from pathlib import Path
from typing import Any

from typer.main import get_command

from sdrindex.cli.app import app

PAGE = Path(__file__).with_name("commands.md")
SHARED = {"--db", "--json", "--csv", "--tsv"}
UNWRAPPED = "\b\n"  # how a help text marks a paragraph whose lines are kept
INTRODUCTION = """\
# Commands

<!-- Generated: change the help in sdrindex/cli/, then run python docs/write_commands.py -->

`sdrindex COMMAND --help` prints the same, and `sdrindex --version` the version. These hold for every command:

- `--db PATH` names the index. The default is `$SDRINDEX_DB`, or else `sdrindex.db`. Only `ingest`, `merge` and
  `fit --from` create one.
- Data goes to stdout as an aligned table, or with `--json`, `--csv` or `--tsv`; `plot` and `serve` print none.
  Notes and progress bars go to stderr. A closed stream counts as `/dev/null`.
- The exit code is 0 on success, 1 on an error, 2 on wrong usage, and 130 after Ctrl-C.

| command | does |
|---|---|
"""


def get_commands() -> dict[str, Any]:
    return get_command(app).commands


def render_section(name: str, command: Any) -> str:
    """Made from the declarations, as the layout of --help differs between versions of typer."""
    parameters = [parameter for parameter in command.params if not SHARED & set(parameter.opts)]
    arguments = [format_label(parameter) for parameter in parameters if parameter.param_type_name == "argument"]
    paragraphs = [
        f"```text\n{text.removeprefix(UNWRAPPED)}\n```" if text.startswith(UNWRAPPED) else text
        for text in command.help.split("\n\n")
    ]
    rows = [f"| `{format_label(parameter)}` | {format_help(parameter)} |" for parameter in parameters]
    table = ["\n".join(["| argument or option | meaning |", "|---|---|", *rows])] if rows else []
    usage = f"`{' '.join(['sdrindex', name, *arguments])}`"
    example = f"Example: `{command.epilog.splitlines()[-1].strip()}`"
    return "\n\n".join([f"\n## {name}", usage, *paragraphs, *table, example]) + "\n"


def format_label(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper() + "..." * (parameter.nargs < 0)
        return name if parameter.required else f"[{name}]"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or 'VALUE'}"


def format_help(parameter: Any) -> str:
    text = parameter.help or ""
    if parameter.param_type_name == "option" and not parameter.is_flag:
        text += " Required." * parameter.required + f" Default: {parameter.default}." * (parameter.default is not None)
    return text.replace("|", "\\|")


def render_reference() -> str:
    commands = sorted(get_commands().items())
    rows = [f"| [`{name}`](#{name}) | {command.help.splitlines()[0]} |\n" for name, command in commands]
    return "".join([INTRODUCTION, *rows, *(render_section(name, command) for name, command in commands)])


if __name__ == "__main__":
    PAGE.write_text(render_reference(), encoding="utf-8")
