"""The checks of arguments' types."""

import inspect
import pydoc
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from sdrindex import Index, SdrindexError
from sdrindex.errors import ArgumentError
from sdrindex.readers.article import ReadOptions
from sdrindex.settings import TokeniserSettings
from sdrindex.validation import validate_arguments

type Side = Literal["left", "right"]
type Texts[T] = str | Iterable[T]


@pytest.mark.parametrize("dense", [False, True])
def test_topn_none_ranks_every_other_word(sample, dense):
    neighbours = sample.most_similar("new york", topn=None, dense=dense)
    assert sorted(word for word, _ in neighbours) == sorted(set(sample.words()) - {"new york", "new", "york"})
    assert neighbours[:10] == sample.most_similar("new york", dense=dense, raw=True)
    assert neighbours == sorted(neighbours, key=lambda pair: -pair[1])
    assert neighbours[-1][1] == pytest.approx(sample.similarity("new york", neighbours[-1][0], dense=dense), abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: Index(None), "path cannot be None: give a string or a path"),
        (lambda index: index.most_similar("lion", topn="5"), "topn cannot be '5': give a whole number or None"),
        (lambda index: index.most_similar(["lion", 7]), "cannot be 7: give a string"),
        (lambda index: index.most_similar([("lion", "tiger")]), "a word and its weight"),
        (lambda index: index.most_similar_many("lion"), "queries cannot be 'lion': give a list"),
        (lambda index: index.similar("lion", None), "topn cannot be None"),
        (lambda index: index.search("lion", 2.5), "give a whole number"),
        (lambda index: index.classify("Lions hunt.", {"a": 1, "b": 2}), "give a string"),
        (lambda index: index.evaluate("sets", tasks="analogy"), "give a list"),
        (lambda index: index.ingest(b"dump.json"), "paths cannot be b'dump.json'"),
        (lambda index: index.add(Path("dump.json")), "records cannot be a PosixPath"),
        (lambda index: index.add(["Lions hunt."], collection=2024), "collection cannot be 2024"),
        (lambda index: index.add(["Lions hunt."], title_field=0), "title_field cannot be 0"),
        (lambda index: index.remove(titles="Lion", dry_run="no"), "give True or False"),
        (lambda index: index.fit(phrases=[("new", "york")]), "use a list of strings"),
        (lambda index: index.fit(stop_words=7), "use a list of strings"),
    ],
)
def test_a_type_error_names_the_expected_type(index, call, message):
    with pytest.raises(SdrindexError, match=message):
        call(index)


@pytest.mark.parametrize("name", [name for name, _ in inspect.getmembers(Index, inspect.isfunction) if name[0] != "_"])
def test_every_parameter_rejects_a_bare_object(sample, name):
    method = getattr(sample, name)
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            with pytest.raises(ArgumentError, match=f"^{parameter.name} cannot be"):
                method(**{parameter.name: object()})


def test_numpys_numbers_count_as_numbers(index):
    assert index.most_similar("lion", np.int64(3)) == index.most_similar("lion", topn=3)
    assert index.remove(article_ids=np.int64(1), dry_run=np.True_).documents
    index.fit(clusters=np.int64(36), sparsity=np.float32(0.25))
    assert (index.status().clusters, index.status().active_bits) == (36, 9)


def test_signatures_and_help_name_results_that_are_not_imported():
    assert inspect.signature(Index.add).return_annotation == "IngestReport"
    assert "-> IngestReport" in pydoc.plain(pydoc.render_doc(Index))


@pytest.mark.parametrize("method", [Index.ingest, Index.add, Index.preview])
def test_every_read_option_and_tokeniser_setting_is_a_parameter(method):
    expected = {field.name for field in fields(ReadOptions) + fields(TokeniserSettings)}
    expected -= {"index_path", "sheet", "allow_empty"} if method is Index.add else {"index_path"}  # add reads no files
    assert expected <= set(inspect.signature(method).parameters)


def test_aliases_literals_and_string_annotations_are_resolved():
    @validate_arguments
    def accept_arguments(side: Side | None = None, texts: Texts[str] = (), rows: "int | Iterable[int] | Path" = 0):  # noqa: UP037
        return True

    assert accept_arguments("left", ["a"], Path()) and accept_arguments(None, "a", rows=3)
    for name, expected in [
        ("side", "a string or None"),
        ("texts", "a string or a list"),
        ("rows", "a whole number, a list or a Path"),
    ]:
        with pytest.raises(ArgumentError, match=f"{name} cannot be 2.5: give {expected}$"):
            accept_arguments(**{name: 2.5})
