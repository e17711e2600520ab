"""The errors that sdrindex raises, and how their messages name parameters.

Each message is one line: the cause, then the next step.
"""

import importlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType


class SdrindexError(Exception):
    """The base of every error that a user can fix."""


class InputError(SdrindexError):
    """A dump, test set or word list cannot be read."""


class SettingsError(SdrindexError):
    """A setting is impossible, or differs from the one that the index holds."""


class StorageError(SdrindexError):
    """The index file is missing, foreign, damaged, locked or cannot be written."""


class NotReadyError(SdrindexError):
    """The index has too little text, or no fingerprints yet."""


class QueryError(SdrindexError):
    """A query is malformed or has no answer."""


class ConditionError(QueryError):
    """A condition on articles is invalid or selects none. `suggestion` is a similar one that selects some, or None."""

    def __init__(self, message: str, suggestion: str | None = None) -> None:
        super().__init__(message)
        self.suggestion = suggestion


class ArgumentError(QueryError, TypeError):
    """A method was given a value of the wrong type."""


class UnknownWordError(QueryError, KeyError):
    """A word has no fingerprint. It is a KeyError too, as in gensim."""

    def __str__(self) -> str:
        return str(self.args[0])


class MapMismatchError(QueryError):
    """Fingerprints from different maps were combined."""


class MissingExtraError(SdrindexError):
    """An optional dependency is not installed."""


class FieldWarning(UserWarning):
    """Some of a field's values cannot be read as its type."""


_note_handler: ContextVar[Callable[[str], None] | None] = ContextVar("note_handler", default=None)


def emit_note(message: str) -> None:
    """Pass `message` to the handler of the enclosing `redirect_notes`, or else issue it as a FieldWarning."""
    if handler := _note_handler.get():
        handler(message)
    else:
        warnings.warn(message, FieldWarning, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


@contextmanager
def redirect_notes(handler: Callable[[str], None]) -> Iterator[None]:
    """Call `handler` once with each distinct note that this thread emits until the block ends."""
    with _note_handler.set(cache(handler)):
        yield


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise MissingExtraError with the command that installs the optional dependency `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs the {extra} extra ({module.partition(".")[0]} is missing): run pip install ".[{extra}]" '
            "in the sdrindex source directory"
        ) from error


class ParameterSyntax:
    """Spells parameters and calls in messages as Python does. The command line overrides it with its options."""

    def format_parameter(self, name: str, value: object) -> str:
        """Return `name=value`, or `name` alone if `value` is `...`."""
        return name if value is ... else f"{name}={value!r}"

    def format_call(self, method: str, arguments: Mapping[str, object]) -> str:
        """Return the call of the `Index` method named `method` with the keyword `arguments`."""
        keywords = (f"{name}={'...' if value is ... else repr(value)}" for name, value in arguments.items())
        return f"{method}({', '.join(keywords)})"


_syntax_stack = [ParameterSyntax()]


def get_parameter_syntax() -> ParameterSyntax:
    """Return the syntax that messages currently use."""
    return _syntax_stack[-1]


@contextmanager
def use_parameter_syntax(syntax: ParameterSyntax) -> Iterator[None]:
    """Spell the messages of all threads with `syntax` until the block ends."""
    _syntax_stack.append(syntax)
    try:
        yield
    finally:
        _syntax_stack.remove(syntax)


def format_parameter(name: str, value: object = ...) -> str:
    """Spell the `Index` parameter `name`, with its `value` if given: `skip_bad=True`, or `--skip-bad` in a shell."""
    return get_parameter_syntax().format_parameter(name, value)


def format_call(method: str, /, **arguments: object) -> str:
    """Spell a call of an `Index` method: `verify(repair=True)`, or `sdrindex verify --repair` in a shell.

    An argument whose value is `...` is one that the user has to fill in.
    """
    return get_parameter_syntax().format_call(method, arguments)
