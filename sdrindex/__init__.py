"""Sparse binary word fingerprints from text dumps, in one SQLite file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdrindex.errors import SdrindexError

if TYPE_CHECKING:
    from sdrindex.fingerprint import Fingerprint
    from sdrindex.index import Index
    from sdrindex.transformer import FingerprintTransformer

__all__ = ["Fingerprint", "FingerprintTransformer", "Index", "SdrindexError"]
_MODULE_BY_CLASS = {"Fingerprint": "fingerprint", "FingerprintTransformer": "transformer", "Index": "index"}


def __getattr__(name: str) -> Any:
    """Import the class `name` on first use: scikit-learn is slow to load, and `cli` handles signals before numpy."""
    if name not in _MODULE_BY_CLASS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"sdrindex.{_MODULE_BY_CLASS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
