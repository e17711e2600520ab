"""The API's parameter types and limits, request bodies and response models."""

from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field, create_model

from sdrindex.fingerprint import Fingerprint
from sdrindex.model.topics import MAX_TOPICS
from sdrindex.query.explain import FingerprintTopic
from sdrindex.query.expressions import MAX_QUERY_LENGTH
from sdrindex.query.field_values import FieldValueCount
from sdrindex.query.grid import ClusterDetails
from sdrindex.query.neighbours import MAX_ODD_ONE_OUT_WORDS
from sdrindex.query.status import IndexStatus

_MAX_RESULTS = 1_000
_MAX_ROWS = 1_048_575  # of a list that the page exports whole: a spreadsheet's rows, less the header
_MAX_PARAGRAPHS = 100
_MAX_SQL_LENGTH = 2_000  # characters
_MAX_NGRAM_LENGTH = 500  # characters
_EXPRESSION_HELP = "A word, a phrase, or an expression such as `apple - macintosh`."
_NGRAM_HELP = "A word or a sequence of words. A `*` after a word stands for any ending."
_WHERE_HELP = "Only the articles that meet this SQL condition on their fields, such as `year >= 1945`."
_BY_HELP = "Group articles by a field or an SQL expression, such as `year / 10 * 10` or `month(created)`."

# Parameters in the URL
Expression = Annotated[str, Query(max_length=MAX_QUERY_LENGTH, description=_EXPRESSION_HELP, examples=["apple"])]
OptionalExpression = Annotated[str | None, Query(max_length=MAX_QUERY_LENGTH)]
Prefix = Annotated[str, Query(max_length=MAX_QUERY_LENGTH)]
WordGroup = Annotated[list[str], Query(min_length=3, max_length=MAX_ODD_ONE_OUT_WORDS)]
Ngram = Annotated[str, Query(max_length=_MAX_NGRAM_LENGTH, description=_NGRAM_HELP, examples=["apple"])]
Ngrams = Annotated[
    list[Annotated[str, Field(max_length=_MAX_NGRAM_LENGTH)]], Query(max_length=20, description=_NGRAM_HELP)
]
Count = Annotated[int, Query(ge=1, le=_MAX_RESULTS, description="How many to list.")]
RowCount = Annotated[int, Query(ge=1, le=_MAX_ROWS, description="How many to list.")]
ClusterParagraphs = Annotated[int, Query(ge=0, le=_MAX_ROWS, description="How many paragraphs to show.")]
Near = Annotated[str | None, Query(max_length=_MAX_NGRAM_LENGTH, description="Only uses within 5 words of this word.")]
FieldName = Annotated[str, Query(max_length=_MAX_SQL_LENGTH, description="A field's name.", examples=["title"])]
Like = Annotated[str | None, Query(max_length=_MAX_SQL_LENGTH, description="Only the values nearest to this text.")]
Paragraphs = Annotated[int, Query(ge=0, le=_MAX_PARAGRAPHS, description="How many paragraphs to show.")]
Bits = Annotated[bool, Query(description="Use the bits, not the dense profiles.")]
Raw = Annotated[bool, Query(description="Rank every word by its plain score: keep inflections, and discount none.")]
StopWords = Annotated[bool, Query(description="List stop words too.")]
Where = Annotated[str | None, Query(max_length=_MAX_SQL_LENGTH, description=_WHERE_HELP)]
Against = Annotated[str | None, Query(max_length=_MAX_SQL_LENGTH, description="The other side. Default: the rest.")]
By = Annotated[str | None, Query(max_length=_MAX_SQL_LENGTH, description=_BY_HELP)]
Collection = Annotated[str | None, Query(description="A collection's name.", examples=["default"])]
ArticleKey = Annotated[str, Query(max_length=2_000, description="An article's key or title.", examples=["Jaguar"])]
Name = Annotated[str | None, Query(max_length=4_096)]
DocIds = Annotated[list[Annotated[int, Field(ge=0, le=2**53)]], Query(max_length=_MAX_PARAGRAPHS)]
ClusterId = Annotated[int, Path(ge=0, le=65_535)]
TopicCount = Annotated[int | None, Query(ge=1, le=MAX_TOPICS, description="How many topics. Default: as suits.")]
TopicId = Annotated[int | None, Query(ge=-1, lt=MAX_TOPICS, description="Only this topic; -1 is unassigned text.")]
Unassigned = Annotated[bool, Query(description="Add topic -1, the text that fits no topic, if there is any.")]
ArticleLimit = Annotated[int, Query(ge=1, le=_MAX_ROWS, description="How many articles, at most.")]

# Fields of a body
_Condition = Annotated[str | None, Field(max_length=_MAX_SQL_LENGTH, description=_WHERE_HELP)]
_Text = Annotated[str, Field(min_length=1, examples=["The jaguar hunts along rivers."])]


class RequestBody(BaseModel):
    """A JSON body in which unknown fields are errors."""

    model_config = ConfigDict(extra="forbid")


class CompareRequest(RequestBody):
    """Two words, expressions or texts to compare."""

    a: _Text
    b: _Text
    text: bool = Field(False, description="Read both as running text. A sentence always is.")
    topics: int = Field(0, ge=0, le=_MAX_PARAGRAPHS, description="How many topics to make of the shared bits.")
    paragraphs: int = Field(0, ge=0, le=_MAX_PARAGRAPHS, description="How many paragraphs to show for each topic.")


class SenseOfRequest(RequestBody):
    """A word, and the texts in which to disambiguate it."""

    word: str = Field(max_length=MAX_QUERY_LENGTH, examples=["jaguar"])
    texts: list[_Text] = Field(min_length=1, max_length=_MAX_RESULTS)
    where: _Condition = None


class TextRequest(RequestBody):
    """One non-empty text."""

    text: _Text


class SearchRequest(TextRequest):
    """A query text, and the options of `Index.search`."""

    n: int = Field(10, ge=1, le=_MAX_PARAGRAPHS, description="How many paragraphs.")
    articles: bool = Field(False, description="Give each article once, with its best paragraph.")
    collection: str | None = Field(None, min_length=1)
    where: _Condition = None
    without: int | None = Field(None, description="The doc_id that the text came from, to leave it out.")


class KeywordsRequest(TextRequest):
    """A text, and the number of keywords to extract from it."""

    n: int = Field(10, ge=1, le=_MAX_RESULTS, description="How many to list.")


class SliceRequest(TextRequest):
    """A text to segment by topic."""

    sensitivity: float = Field(1.0, ge=0.01, le=100, description="Higher cuts more often.")


class ClassifyRequest(RequestBody):
    """The texts to label, and example texts for each label."""

    texts: list[_Text] = Field(min_length=1, max_length=_MAX_RESULTS)
    examples: dict[str, list[_Text]] = Field(
        min_length=2,
        max_length=_MAX_RESULTS,
        description="Each label's texts.",
        examples=[{"animals": ["A leopard hunts at night."], "cars": ["The engine has six cylinders."]}],
    )


@dataclass
class FingerprintBits:
    """A Fingerprint as JSON. `notes` say how the query was interpreted."""

    map: str
    size: int
    bits: list[int]
    words: list[str]
    guessed: list[str]
    notes: list[str]

    @classmethod
    def from_fingerprint(cls, source: Fingerprint) -> FingerprintBits:
        """Copy the fields of `source`, with its arrays and tuples as lists."""
        return cls(source.map, source.size, source.bits.tolist(), [*source.words], [*source.guessed], [*source.notes])


@dataclass
class CompareResponse:
    """The similarity of two fingerprints, both of them, and the topics of their shared bits."""

    overlap: int
    cosine: float
    jaccard: float
    guessed: list[str]
    a: FingerprintBits
    b: FingerprintBits
    topics: list[FingerprintTopic]


@dataclass(frozen=True)
class ClusterResponse(ClusterDetails):
    """A cluster, with the id of the map that it belongs to."""

    map: str


@dataclass
class FieldValuesResponse:
    """The first values of a field, of `total`."""

    values: list[FieldValueCount]
    total: int


@dataclass
class ArticleCountResponse:
    """The number of selected articles, of the index's `total`."""

    articles: int
    total: int


@dataclass
class MapEntry:
    """A map, whose clusters keep their ids in every later map of its line."""

    map: str
    clusters: int


@dataclass
class StatusResponse(IndexStatus):
    """The index's status, with its file's name and the shell option that selects that file."""

    name: str = ""
    db_option: str = ""


@cache
def build_response_model(result_type: Any) -> Any:
    """Convert `result_type` to a pydantic type in which named tuples are objects, as in our JSON, and not arrays."""
    if get_origin(result_type) is list:
        return list[build_response_model(get_args(result_type)[0])]  # type: ignore[misc]
    if not (hasattr(result_type, "_fields") or is_dataclass(result_type)):
        return result_type
    fields: dict[str, Any] = {name: build_response_model(hint) for name, hint in get_type_hints(result_type).items()}
    return create_model(result_type.__name__, __module__=result_type.__module__, **fields)
