"""The import path under which the released migration to format 2 loads an index's map and tokeniser.

Released migrations are never edited, so these names are fixed. Other code imports `sdrindex.store.load_map`.
"""

from types import SimpleNamespace

from sdrindex.store.load_map import load_stored_map, load_tokeniser

frozen = SimpleNamespace(stored_map=load_stored_map, stored_tokeniser=load_tokeniser)
