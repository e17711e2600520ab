"""Registration of commands, the options that they share, and the shell's spelling of parameters in messages."""

import inspect
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.main import get_command

from sdrindex.cli.tables import Table, print_note, print_table
from sdrindex.errors import ParameterSyntax, redirect_notes, use_parameter_syntax
from sdrindex.index import DEFAULT_PATH, Index

_COMMANDS_BY_MODULE = {
    "index_commands": "ingest merge rebuild-fingerprints fit remove status changes verify sql evaluate sweep",
    "word_commands": "similar fingerprint compare analogy odd-one-out explain senses shift",
    "output_commands": "export plot serve",
    "study_commands": "fields trend distinctive concordance collocations duplicates show topics related",
    "text_commands": "search keywords slice classify",
}
_MODULE_BY_COMMAND = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names.split()}
_DATA_FORMATS = ("json", "csv", "tsv")
_WHERE_HELP = (
    "Only the articles that meet this SQL condition on their fields, such as \"year >= 1945 AND party = 'Whig'\"."
)
_AGAINST_HELP = "The articles to compare with, as a condition like --where. Default: the rest."
_BY_HELP = 'Group articles by a field or an SQL expression: party, "year / 10 * 10", "month(created)".'

Where = Annotated[str | None, Option(metavar="CONDITION", help=_WHERE_HELP)]
Against = Annotated[str | None, Option(metavar="CONDITION", help=_AGAINST_HELP)]
By = Annotated[str | None, Option(metavar="EXPR", help=_BY_HELP)]
type CommandHandler = Callable[..., Table | Iterator[Table] | None]


class LazyCommands(Mapping[str, Any]):
    """Every command by name. Its module is imported, and its options are built, when it is first looked up."""

    def __init__(self) -> None:
        self.app_by_name: dict[str, typer.Typer] = {}  # one-command applications, added by `register_command`
        self._command_by_name: dict[str, Any] = {}
        self._lock = threading.Lock()  # any thread may format a message

    def __getitem__(self, name: str) -> Any:
        with self._lock:
            if name not in self._command_by_name:
                import_module(f"sdrindex.cli.{_MODULE_BY_COMMAND[name]}")
                self._command_by_name[name] = get_command(self.app_by_name[name])
            return self._command_by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_BY_COMMAND)

    def __len__(self) -> int:
        return len(_MODULE_BY_COMMAND)


COMMANDS = LazyCommands()


class ShellSyntax(ParameterSyntax):
    """Spells `Index` parameters as options, preferring those of the command `current`. Dask pickles it."""

    def __init__(self, current: str) -> None:
        self._current = current

    def format_parameter(self, name: str, value: object) -> str:
        """Return the option for the parameter `name`, followed by `value` unless that is `...` or a bool."""
        return self._format_option(self._current, "db" if name == "path" else name, value)  # the path of `Index(path)`

    def format_call(self, method: str, arguments: Mapping[str, object]) -> str:
        """Return the command line that is equivalent to calling `method` with the keyword `arguments`."""
        command = {"add": "ingest", "preview": "ingest --dry-run"}.get(method, method.replace("_", "-"))
        options = (self._format_option(command, name, value) for name, value in arguments.items())
        return " ".join(["sdrindex", command, *options])

    def _format_option(self, command: str, name: str, value: object) -> str:
        """Spell `name` as `command` does; failing that, as an option of another command, or as `--name`."""
        flags = (flag for other in COMMANDS if (flag := _find_flag(other, name)).startswith("-"))
        flag = _find_flag(command, name) or next(flags, f"--{name.replace('_', '-')}")
        if value is ... or value is True:
            return flag
        if value is False:
            return flag.replace("--", "--no-", 1)
        values = [shlex.quote(str(item)) for item in (value if isinstance(value, list | tuple) else [value])]
        if not flag.startswith("-"):
            return " ".join(values)
        # Only --between takes several values at once; other options repeat.
        return f"{flag} " + (" " if name == "between" else f" {flag} ").join(values)


def _find_flag(command: str, name: str) -> str:
    """Return the option or the upper-case argument of `command` for the parameter `name`, or "" if it has none."""
    for parameter in COMMANDS[command].params if command in COMMANDS else ():
        if parameter.name == name:
            return str(parameter.opts[0]) if parameter.param_type_name == "option" else name.upper()
    return ""


def register_command(
    name: str, example: str, settings: tuple[type, ...] = (), prints_data: bool = True
) -> Callable[[CommandHandler], CommandHandler]:
    """Return a decorator that registers `handler(index, ...)` as the command `name`, with `example` in its help.

    The handler returns the table to print, or yields it if it has more to do afterwards. Each field of the `settings`
    dataclasses becomes an option, which arrives in `**kwargs`, as None by default. `prints_data` adds --json, --csv
    and --tsv; a handler's `output_format` parameter then receives "json", "csv", "tsv" or "table".
    """

    def register(handler: CommandHandler) -> CommandHandler:
        declared = inspect.signature(handler).parameters

        def run_command(db: Path, **arguments: Any) -> None:
            formats = [suffix for suffix in _DATA_FORMATS if arguments.pop(f"as_{suffix}", False)] or ["table"]
            if len(formats) > 1:
                raise typer.BadParameter("give only one of --json, --csv and --tsv")
            if "output_format" in declared:
                arguments["output_format"] = formats[0]
            syntax = ShellSyntax(name)
            with use_parameter_syntax(syntax), redirect_notes(print_note), Index(db, progress=True) as index:
                result = handler(index, **arguments)
                for table in [result] if isinstance(result, Table) else result or ():
                    print_table(table, formats[0])

        parameters = [
            *(
                parameter
                for parameter in declared.values()
                if parameter.name not in ("index", "output_format") and parameter.kind != parameter.VAR_KEYWORD
            ),
            *_build_setting_options(settings),
            _build_option("db", Path, Path(DEFAULT_PATH), "--db", envvar="SDRINDEX_DB", help="The index file."),
        ]
        for suffix in _DATA_FORMATS if prints_data else ():
            parameters.append(
                _build_option(f"as_{suffix}", bool, False, f"--{suffix}", help=f"Print {suffix.upper()}.")
            )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {}
        app = COMMANDS.app_by_name[name] = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(name, help=inspect.getdoc(handler), epilog=f"\b\nExample:\n  sdrindex {name} {example}")(
            run_command
        )
        return handler

    return register


def _build_option(name: str, value_type: Any, default: Any, flag: str, **typer_options: Any) -> inspect.Parameter:
    """Build the keyword parameter `name`, which Typer reads as the option `flag`."""
    annotation = Annotated[value_type, Option(flag, **typer_options)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _build_setting_options(settings_classes: tuple[type, ...]) -> Iterator[inspect.Parameter]:
    """Yield an option for each field of the dataclasses, with its choices and its default in the help."""
    for field in (field for settings_class in settings_classes for field in fields(settings_class)):
        kind, help_text, name = field.metadata["kind"], field.metadata["help"], field.name.replace("_", "-")
        if choices := field.metadata.get("choices"):
            help_text += f" One of: {', '.join(choices)}."
        if field.default not in (None, ()):
            help_text += f" Default: {('no', 'yes')[field.default is True] if kind is bool else field.default}."
        flag = f"--{name}/--no-{name}" if kind is bool else f"--{name}"
        value_type: Any = {list: Path, tuple: list[str]}.get(kind, kind)
        yield _build_option(field.name, value_type | None, None, flag, help=help_text, show_default=False)
