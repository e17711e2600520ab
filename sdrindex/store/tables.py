"""The import path under which the released migration to format 2 stems the articles' titles.

Released migrations are never edited, so these names are fixed. Other code imports `sdrindex.store.articles`.
"""

from types import SimpleNamespace

from sdrindex.store.articles import compute_title_stems

titles = SimpleNamespace(rows_of=compute_title_stems)
