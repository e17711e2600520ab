"""The API's routes, which call `Index` methods. None writes, and none takes a path or a regular expression.

A handler's docstring is its description in /openapi.json.
"""

import asyncio
import inspect
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any, Literal, cast
from urllib.parse import quote

import orjson
from fastapi import APIRouter, Query, Request, Response

from sdrindex.errors import redirect_notes
from sdrindex.index import Index
from sdrindex.query.analogy import AnalogyAnswer
from sdrindex.query.articles import ArticleDetails, RelatedArticle
from sdrindex.query.classify import Prediction
from sdrindex.query.concordance import Collocate, ConcordanceLine, GroupFrequency, UseCounts
from sdrindex.query.distinctive import DistinctiveWord
from sdrindex.query.duplicates import DuplicateGroup
from sdrindex.query.explain import FingerprintTopic, LitCells, WhyLit
from sdrindex.query.expressions import ParsedQuery
from sdrindex.query.fields import FieldSummary
from sdrindex.query.grid import Grid
from sdrindex.query.highlighting import HitFields
from sdrindex.query.keywords import Keyword, TextSlice
from sdrindex.query.neighbours import Neighbour, WordFit
from sdrindex.query.senses import Sense
from sdrindex.query.shift import Shift, ShiftRow, WordShift
from sdrindex.query.snapshot import IndexVersion
from sdrindex.query.topics import ArticleTopic, GroupTopic, TopicMap
from sdrindex.web import schemas
from sdrindex.web.schemas import (
    Against,
    Bits,
    By,
    Collection,
    Count,
    Expression,
    FingerprintBits,
    Name,
    Near,
    Ngram,
    Paragraphs,
    Raw,
    RowCount,
    StopWords,
    TopicCount,
    TopicId,
    Where,
)

# The commands that need nothing but the index. One that has other options is left unchanged.
_SUGGESTED_COMMAND = re.compile(r"\bsdrindex (?:fields|fit|rebuild-fingerprints|status|verify)\b(?: --extend)?+(?! --)")
_MAX_NOTES = 3  # in a header, whose size proxies limit

router = APIRouter(prefix="/api")


def add_db_option(message: str, db_path: Path) -> str:
    """Append the option for `db_path` to each command that `message` suggests, so that it runs in any directory."""
    return _SUGGESTED_COMMAND.sub(lambda command: f"{command[0]} {_format_db_option(db_path)}", message)


def _format_db_option(db_path: Path) -> str:
    """Return the option that selects the index `db_path`, quoted for this platform's shell."""
    arguments = ["--db", str(db_path)]
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _register_route[F: Callable[..., Any]](path: str, tag: str, fast: bool = False) -> Callable[[F], F]:
    """Return a decorator that serves `handler(index, ...)` at `path`, on the `fast` thread pool or the slow one.

    The handler's name is the HTTP method and the operation id, as in `get_similar`. Its return annotation is the
    response model.
    """

    def register(handler: F) -> F:
        async def endpoint(request: Request, **arguments: Any) -> Response:
            state = request.app.state
            pool: Executor = state.fast_pool if fast else state.slow_pool
            return await asyncio.wrap_future(pool.submit(_run_handler, handler, state.index, arguments))

        signature = inspect.signature(handler)
        index_parameter, *parameters = signature.parameters.values()
        parameters.insert(0, index_parameter.replace(name="request", annotation=Request))
        endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        endpoint.__doc__ = handler.__doc__
        method, _, name = handler.__name__.partition("_")
        model = schemas.build_response_model(signature.return_annotation)
        router.add_api_route(
            path, endpoint, methods=[method.upper()], name=name, operation_id=name, response_model=model, tags=[tag]
        )
        return handler

    return register


def _run_handler(handler: Callable[..., Any], index: Index, arguments: dict[str, Any]) -> Response:
    """Call `handler` in one snapshot of `index`, and return its result as JSON, with that version in the headers."""
    notes: list[str] = []
    with index.snapshot(), redirect_notes(notes.append):
        version, result = index.version(), handler(index, **arguments)
    headers = {"Sdrindex-Map": version.map or "none", "Sdrindex-Revision": version.revision or "none"}
    if notes:
        headers["Sdrindex-Notes"] = quote(orjson.dumps(notes[:_MAX_NOTES]), safe=" ,:")
    body = orjson.dumps(result, _to_serialisable, orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, headers=headers, media_type="application/json")


def _to_serialisable(value: Any) -> Any:
    """Convert a named tuple to a dict, or a numpy value that orjson rejects to Python's types."""
    return value._asdict() if hasattr(value, "_asdict") else value.tolist()


@_register_route("/similar", "words", fast=True)
def get_similar(index: Index, q: Expression, n: Count = 10, dense: bool = False, raw: Raw = False) -> list[Neighbour]:
    """The `n` words nearest to `q`, best first; with `dense`, by profiles."""
    return index.similar(q, n, dense=dense, raw=raw)


@_register_route("/fingerprint", "words", fast=True)
def get_fingerprint(index: Index, q: Expression) -> FingerprintBits:
    """The bits of `q`. `guessed` lists the words answered from their spelling, and `notes` how `q` was interpreted."""
    return FingerprintBits.from_fingerprint(index.fingerprint(q))


@_register_route("/complete", "words", fast=True)
def get_complete(index: Index, q: schemas.Prefix, n: Count = 10) -> list[str]:
    """The `n` most frequent words and phrases that start with `q`; or an expression with its last word completed."""
    return index.complete(q, n)


@_register_route("/parse", "words", fast=True)
def get_parse(index: Index, q: Expression) -> ParsedQuery:
    """How `q` is read: its `term`, which is null for an expression, and whether it has a `*` or is prose."""
    return index.parse_query(q)


@_register_route("/compare", "words")
def post_compare(index: Index, body: schemas.CompareRequest) -> schemas.CompareResponse:
    """The overlap, cosine and Jaccard index of the bits of two words, expressions or texts."""
    a, b = (index.fingerprint(query, text=body.text or None) for query in (body.a, body.b))
    measures = index.compare(a, b)
    topics = index.explain(a, b, topn=body.topics, paragraphs=body.paragraphs) if body.topics else []
    bits = FingerprintBits.from_fingerprint(a), FingerprintBits.from_fingerprint(b)
    return schemas.CompareResponse(measures.overlap, measures.cosine, measures.jaccard, measures.guessed, *bits, topics)


@_register_route("/analogy", "words")
def get_analogy(
    index: Index, a: Expression, b: Expression, c: Expression, n: Count = 10, bits: Bits = False, raw: Raw = False
) -> list[AnalogyAnswer]:
    """The `n` best answers to "`a` is to `b` as `c` is to what?", with their scores."""
    return index.analogy(a, b, c, n, bits, raw=raw)


@_register_route("/odd-one-out", "words")
def get_odd_one_out(index: Index, word: schemas.WordGroup, bits: Bits = False) -> list[WordFit]:
    """Each `word` with its mean cosine to the others, lowest first."""
    return index.fits(word, bits=bits)


@_register_route("/explain", "words")
def get_explain(
    index: Index, a: Expression, b: schemas.OptionalExpression = None, n: Count = 5, paragraphs: Paragraphs = 2
) -> list[FingerprintTopic]:
    """The bits of `a`, or those that it shares with `b`, grouped into at most `n` topics."""
    return index.explain(a, b, topn=n, paragraphs=paragraphs)


@_register_route("/lit-cells", "words")
def get_lit_cells(index: Index, q: Expression) -> LitCells:
    """The bits of `q`, split into the clusters where it `occurs` and the rest, which it only `fits`."""
    return index.lit_cells(q)


@_register_route("/why-lit", "words")
def get_why_lit(
    index: Index, q: Expression, cell: Annotated[int, Query(ge=0, le=65_535)], n: Count = 6, paragraphs: Paragraphs = 2
) -> WhyLit:
    """The `n` words that tie the cluster `cell` to `q`, with paragraphs that contain them."""
    return index.why_lit(q, cell, topn=n, paragraphs=paragraphs)


@_register_route("/senses", "words")
def get_senses(
    index: Index, q: Expression, n: Count = 8, paragraphs: Paragraphs = 2, where: Where = None, raw: Raw = False
) -> list[Sense]:
    """The senses of `q`, most frequent first, each with `n` neighbours."""
    return index.senses(q, topn=n, paragraphs=paragraphs, where=where, raw=raw)


@_register_route("/sense-of", "words")
def post_sense_of(index: Index, body: schemas.SenseOfRequest) -> list[int | None]:
    """The sense of `word` in each of `texts`, as an index into the result of /api/senses, or null."""
    return index.sense_of(body.word, body.texts, where=body.where)


@_register_route("/shift", "words")
def get_shift(
    index: Index,
    word: Expression,
    where: Where = None,
    against: Against = None,
    a: Collection = None,
    b: Collection = None,
    n: Count = 10,
    paragraphs: Paragraphs = 1,
    raw: Raw = False,
) -> WordShift:
    """How the contexts of `word` differ between the articles `where` and `against`, or the collections `a` and `b`."""
    sides = _build_shift_sides(where, against, a, b)
    return cast(WordShift, index.shift(word, topn=n, paragraphs=paragraphs, raw=raw, **sides))


@_register_route("/most-shifted", "words")
def get_most_shifted(
    index: Index,
    where: Where = None,
    against: Against = None,
    a: Collection = None,
    b: Collection = None,
    n: Count = 10,
) -> list[Shift]:
    """The `n` words whose contexts differ most between two sides, which are selected as for /api/shift."""
    return cast(list[Shift], index.shift(topn=n, **_build_shift_sides(where, against, a, b)))


@_register_route("/shift-table", "words")
def get_shift_table(
    index: Index,
    where: Where = None,
    against: Against = None,
    a: Collection = None,
    b: Collection = None,
    n: Count = 10,
) -> list[ShiftRow]:
    """The result of /api/most-shifted, with the sides' names and each word's collocates on both."""
    return index.shift_table(topn=n, **_build_shift_sides(where, against, a, b))


def _build_shift_sides(where: str | None, against: str | None, a: str | None, b: str | None) -> dict[str, Any]:
    """Build the keyword arguments of `Index.shift` that select two conditions, or the collections `a` and `b`."""
    return {"where": where, "against": against, "between": [name for name in (a, b) if name is not None] or None}


@_register_route("/text-fingerprint", "texts")
def post_text_fingerprint(index: Index, body: schemas.TextRequest) -> FingerprintBits:
    """The bits of `text`, which is read as prose."""
    return FingerprintBits.from_fingerprint(index.text_fingerprint(body.text))


@_register_route("/search", "texts")
def post_search(index: Index, body: schemas.SearchRequest) -> list[HitFields]:
    """The `n` paragraphs that best match `text`, by its words and by its meaning. A phrase in "quotes" must occur."""
    return cast(list[HitFields], index.search(body.text, body.n, **body.model_dump(exclude={"text", "n"})))


@_register_route("/keywords", "texts")
def post_keywords(index: Index, body: schemas.KeywordsRequest) -> list[Keyword]:
    """The `n` words and phrases of `text` that best represent it."""
    return index.keywords(body.text, body.n)


@_register_route("/slice", "texts")
def post_slice(index: Index, body: schemas.SliceRequest) -> list[TextSlice]:
    """The segments of `text`, which is cut between sentences where its topic changes."""
    return index.slice(body.text, sensitivity=body.sensitivity)


@_register_route("/classify", "texts")
def post_classify(index: Index, body: schemas.ClassifyRequest) -> list[Prediction]:
    """A label for each of `texts`, from a few `examples` of each class."""
    return index.classify(body.texts, body.examples)


@_register_route("/fields", "study")
def get_fields(index: Index) -> list[FieldSummary]:
    """The article fields that `where` and `by` can name."""
    return index.fields()


@_register_route("/fields/values", "study")
def get_field_values(
    index: Index, name: schemas.FieldName, like: schemas.Like = None, n: RowCount = 100, where: Where = None
) -> schemas.FieldValuesResponse:
    """The `n` most frequent values of the field `name`, or those nearest to `like`, with their article counts."""
    values = index.field_values(name, like=like, where=where)
    return schemas.FieldValuesResponse(values[:n], len(values))


@_register_route("/count/articles", "study")
def get_article_count(
    index: Index, where: Where = None, topic: TopicId = None, n: TopicCount = None
) -> schemas.ArticleCountResponse:
    """The number of articles that `where` selects; with `topic`, of those that have any text of it."""
    return schemas.ArticleCountResponse(index.count_articles(where, topic=topic, n=n), index.count_articles())


@_register_route("/count/uses", "study")
def get_use_count(index: Index, text: Ngram, where: Where = None, near: Near = None) -> UseCounts:
    """The number of lines in the concordance of `text`, and of their paragraphs and articles."""
    return index.count_uses(text, where=where, near=near)


@_register_route("/trend", "study")
def get_trend(index: Index, word: schemas.Ngrams, by: By = None, where: Where = None) -> list[GroupFrequency]:
    """The frequency of each `word` in each group of articles."""
    return index.trend(word, by, where=where)


@_register_route("/distinctive", "study")
def get_distinctive(
    index: Index,
    where: Where = None,
    against: Against = None,
    by: By = None,
    n: Count = 20,
    stop_words: StopWords = False,
) -> list[DistinctiveWord]:
    """The `n` words and phrases most over-represented in the articles `where`, or with `by` in each group of them."""
    return index.distinctive(where, against, by=by, topn=n, stop_words=stop_words)


@_register_route("/concordance", "study")
def get_concordance(
    index: Index,
    text: Ngram,
    n: RowCount = 100,
    sort: Literal["left", "right"] | None = None,
    width: Annotated[int, Query(ge=0, le=1_000, description="Characters on each side.")] = 60,
    where: Where = None,
    near: Near = None,
) -> list[ConcordanceLine]:
    """The first `n` occurrences of the word or n-gram `text`, in their context."""
    return index.concordance(text, n, sort=sort, width=width, where=where, near=near)


@_register_route("/collocations", "study")
def get_collocations(
    index: Index, word: Ngram, n: RowCount = 20, window: int = 5, where: Where = None, stop_words: StopWords = False
) -> list[Collocate]:
    """The `n` words that co-occur most with `word`, within `window` words on either side, by logDice."""
    return index.collocations(word, n, window=window, where=where, stop_words=stop_words)


@_register_route("/duplicates", "study")
def get_duplicates(
    index: Index, n: Count = 100, min_share: Annotated[float, Query(alias="min")] = 0.7, where: Where = None
) -> list[DuplicateGroup]:
    """The `n` largest groups of articles that share at least the fraction `min` of their word bigrams."""
    return index.duplicates(n, min_share=min_share, where=where)


@_register_route("/show", "study", fast=True)
def get_show(
    index: Index, key: Name = None, collection: Name = None, article_id: int | None = None, doc_id: int | None = None
) -> ArticleDetails:
    """An article, by its key or title, its id, or the id of one of its paragraphs."""
    return index.show(key, collection=collection, article_id=article_id, doc_id=doc_id)


@_register_route("/topics", "study")
def get_topics(
    index: Index,
    n: TopicCount = None,
    by: By = None,
    where: Where = None,
    topic: TopicId = None,
    unassigned: schemas.Unassigned = False,
) -> list[GroupTopic]:
    """The topics and their shares of the words; with `by`, in each group. Without it `group` is null."""
    if by is not None:
        return index.topics(n, by=by, where=where, topic=topic, unassigned=unassigned)
    return [GroupTopic(None, *row) for row in index.topics(n, where=where, topic=topic, unassigned=unassigned)]


@_register_route("/topics/articles", "study")
def get_topic_articles(
    index: Index, n: TopicCount = None, topic: TopicId = None, where: Where = None, limit: schemas.ArticleLimit = 1_000
) -> list[ArticleTopic]:
    """Each article's main topic; with `topic`, the articles that have the largest share of it."""
    return index.topics(n, articles=True, where=where, topic=topic, limit=limit)


@_register_route("/topics/map", "study")
def get_topic_map(index: Index, n: TopicCount = None, where: Where = None) -> TopicMap:
    """Each cluster's main topic, or -1."""
    return index.topic_map(n, where=where)


@_register_route("/related", "study")
def get_related(
    index: Index,
    key: schemas.ArticleKey,
    n: Annotated[int, Query(ge=1, le=100, description="How many to list.")] = 10,
    where: Where = None,
    collection: Annotated[str | None, Query(description="The article's collection, if several have its key.")] = None,
) -> list[RelatedArticle]:
    """The `n` articles most similar to the one whose key or title is `key`."""
    return index.related(key, topn=n, where=where, collection=collection)


@_register_route("/status", "index")
def get_status(index: Index) -> schemas.StatusResponse:
    """The index's sizes, its stale words and its drift from the map."""
    status = schemas.StatusResponse(**vars(index.status()), name=index.path.name)
    status.db_option = _format_db_option(index.path)
    status.notes = [add_db_option(note, index.path) for note in status.notes]
    return status


@_register_route("/version", "index", fast=True)
def get_version(index: Index) -> IndexVersion:
    """The map's id and the revision. Every response has them as the headers Sdrindex-Map and Sdrindex-Revision."""
    return index.version()


@_register_route("/maps", "index", fast=True)
def get_maps(index: Index) -> list[schemas.MapEntry]:
    """The current map and those that it was extended from. A cluster's id means the same in all of them."""
    return [schemas.MapEntry(*row) for row in index.sql("SELECT id, cluster_count FROM map_history ORDER BY 2")]


@_register_route("/grid", "index")
def get_grid(index: Index) -> Grid:
    """Every cluster's label, and the named regions. `positions[c]` is row * width + column for cluster c."""
    return index.grid()


@_register_route("/cluster/{id}", "index", fast=True)
def get_cluster(
    index: Index,
    id: schemas.ClusterId,
    paragraphs: schemas.ClusterParagraphs = 5,
    word: schemas.OptionalExpression = None,
) -> schemas.ClusterResponse:
    """One cluster with its most typical paragraphs, those that contain `word` first."""
    return schemas.ClusterResponse(**vars(index.cluster(id, paragraphs, word)), map=index.grid().map)


@_register_route("/keys", "index", fast=True)
def get_keys(index: Index, doc_id: schemas.DocIds) -> list[str | None]:
    """The key of each paragraph's article, by which to name one without a title; null for an unknown `doc_id`."""
    query = "SELECT a.key FROM documents d JOIN articles a ON a.id = d.article_id WHERE d.id = ?"
    return [next((key for (key,) in index.sql(query, [value])), None) for value in doc_id]
