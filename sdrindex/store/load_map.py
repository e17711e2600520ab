"""Loading an index's stored tokeniser and map. Queries use this module, so it imports nothing heavy."""

from collections.abc import Callable
from dataclasses import asdict
from sqlite3 import Connection

from sdrindex.model.map import FittedMap
from sdrindex.settings import TokeniserSettings
from sdrindex.store import maps
from sdrindex.store.database import get_state, set_state
from sdrindex.text.tokeniser import TOKENISER_VERSION, Tokeniser


def load_tokeniser_settings(connection: Connection) -> TokeniserSettings | None:
    """Return the settings that the index was tokenised with, or None if none are stored yet."""
    stored = get_state(connection, "tokeniser")
    return TokeniserSettings(**stored) if stored else None


def save_tokeniser(connection: Connection, tokeniser: Tokeniser) -> None:
    """Store the settings and the version of `tokeniser` in the index's state table."""
    set_state(connection, "tokeniser", asdict(tokeniser.settings))
    set_state(connection, "tokeniser_version", tokeniser.version)


def load_tokeniser(connection: Connection) -> Tokeniser:
    """Return a tokeniser with the index's settings and version, or with the defaults if none are stored yet."""
    if (settings := load_tokeniser_settings(connection)) is None:
        from sdrindex.text.languages import resolve_tokeniser_settings

        settings = resolve_tokeniser_settings(None, {})
    return Tokeniser(settings, get_state(connection, "tokeniser_version") or TOKENISER_VERSION)


def load_stored_map(connection: Connection, get_connection: Callable[[], Connection] | None = None) -> FittedMap | None:
    """Return the index's map, or None. Arrays load lazily, through `get_connection()` if it outlives `connection`."""
    header, connect = maps.get_map_header(connection), get_connection or (lambda: connection)
    return FittedMap(header.id, lambda name: maps.load_map_array(connect(), name)) if header else None
