"""Every setting, declared once. The command line and the stored copies derive from these classes."""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal

from sdrindex.errors import SettingsError, format_parameter

MAX_CLUSTERS = 65_536  # cluster ids are stored as uint16
MAX_DIMENSIONS = 1_024  # float32 sums of int8 products are exact up to here

Markup = Literal["none", "html", "markdown", "wiki"]


def _define_field(default: Any, kind: type, help_text: str, **constraints: Any) -> Any:
    """Return a dataclass field of type `kind`. `constraints` is `choices` or an inclusive range, `between`."""
    return field(default=default, metadata={"kind": kind, "help": help_text, **constraints})


def _validate_setting(spec: Field[Any], value: Any) -> Any:
    """Return `value` as the hashable, JSON-serialisable type that `spec` declares, or raise SettingsError."""
    kind, choices, bounds = spec.metadata["kind"], spec.metadata.get("choices"), spec.metadata.get("between")
    if value is None and spec.default is None:
        return None
    if kind in (list, tuple):
        items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
        if all(isinstance(item, str) for item in items):
            return items
        allowed = "a list of strings"
    elif choices and value not in choices:
        allowed = "one of " + ", ".join(choices)
    elif kind is bool and not isinstance(value, bool):
        allowed = "true or false"
    elif bounds and not (isinstance(value, Integral if kind is int else Real) and bounds[0] <= value <= bounds[1]):
        allowed = f"a {'whole ' * (kind is int)}number from {bounds[0]:,} to {bounds[1]:,}"
    else:
        return kind(value)
    raise SettingsError(f"{format_parameter(spec.name)} cannot be {reprlib.repr(value)}: use {allowed}")


class _ValidatedSettings:
    """Base of the dataclasses whose fields are validated on construction."""

    def __post_init__(self: Any) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _validate_setting(spec, getattr(self, spec.name)))


@dataclass(frozen=True)
class TokeniserSettings(_ValidatedSettings):
    """How text becomes words. One value holds for a whole index."""

    language: str = _define_field("english", str, "Picks the stop words, stemmer and segmenter.")
    stop_words: tuple[str, ...] | None = _define_field(
        None, list, "A file of stop words, in place of the built-in list."
    )
    pretokenized: bool = _define_field(False, bool, "Keep the text's own tokens: split on white space only.")
    strip: tuple[str, ...] = _define_field((), tuple, "Drop what matches this regular expression. May repeat.")
    tokens: str = _define_field("words", str, "Index words as written, or their stems.", choices=("words", "stems"))


@dataclass(frozen=True)
class FitSettings(_ValidatedSettings):
    """How a map is learned. None means: chosen from the size of the corpus."""

    method: str = _define_field("profile", str, "How words are scored.", choices=("profile", "counts"))
    clusterer: str = _define_field("kmeans", str, "How paragraphs are grouped.", choices=("kmeans", "minibatch", "som"))
    clusters: int | None = _define_field(None, int, "Bits in a fingerprint.", between=(4, MAX_CLUSTERS))
    sparsity: float | None = _define_field(None, float, "The share of bits that are set.", between=(0.0001, 0.5))
    dimensions: int | None = _define_field(None, int, "Dimensions after the SVD.", between=(2, MAX_DIMENSIONS))
    terms: int | None = _define_field(
        None, int, "Context words (profile) or TF-IDF terms (counts).", between=(10, 60_000)
    )
    min_length: int | None = _define_field(
        None, int, "Characters that a paragraph needs to shape the clusters.", between=(0, 100_000)
    )
    assign_short: bool = _define_field(True, bool, "Assign shorter paragraphs to clusters too.")
    min_count: int | None = _define_field(
        None, int, "Occurrences that a word needs to get a fingerprint.", between=(1, 10**9)
    )
    max_words: int | None = _define_field(
        None, int, "Raise the minimum count until about this many words are left.", between=(10, 10**9)
    )
    numbers: bool = _define_field(True, bool, "Give numbers fingerprints.")
    learn_phrases: bool = _define_field(True, bool, "Find multi-word names and terms.")
    phrases: tuple[str, ...] = _define_field((), list, "A file of phrases to add, one a line.")
    binarise: str = _define_field(
        "top", str, "Keep the best scores, or whole histogram bins.", choices=("top", "histogram")
    )
    seed: int = _define_field(0, int, "Seeds every random choice.", between=(0, 2**31 - 1))


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # Silva, Sparse Distributed Representations as Word Embeddings (2018), Table 3 and section 3.
    "thesis": {
        "method": "counts",
        "clusters": 8_464,
        "sparsity": 0.01,
        "dimensions": 200,
        "terms": 10_000,
        "min_length": 300,
        "assign_short": False,
        "min_count": 1,
        "max_words": 100_000,
        "numbers": False,
        "learn_phrases": False,
        "binarise": "histogram",
        "tokens": "words",
    },
}


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the `options` that are not None into those of TokeniserSettings and those of FitSettings."""
    tokeniser_names, fit_names = ([spec.name for spec in fields(cls)] for cls in (TokeniserSettings, FitSettings))
    for name in options:
        if name not in tokeniser_names + fit_names:
            raise SettingsError(f"there is no setting {name!r}: use one of {', '.join(fit_names + tokeniser_names)}")
    return (
        {name: value for name, value in options.items() if value is not None and name in tokeniser_names},
        {name: value for name, value in options.items() if value is not None and name in fit_names},
    )


def resolve_fit_options(
    previous: FitSettings | None, preset: str | None, options: Mapping[str, Any]
) -> tuple[dict[str, Any], FitSettings]:
    """Return the tokeniser changes and the fit settings that `fit` uses, given its `preset` and `options`.

    Settings that are not named come from the `previous` fit. A preset or a method resets them, except `phrases`.
    """
    if preset is not None and preset not in PRESETS:
        raise SettingsError(f"{format_parameter('preset')} cannot be {preset!r}: use one of {', '.join(PRESETS)}")
    preset_tokeniser_options, preset_fit_options = split_options(PRESETS[preset or "default"])
    tokeniser_options, fit_options = split_options(options)
    previous = previous or FitSettings()
    base = FitSettings(phrases=previous.phrases) if preset or "method" in fit_options else previous
    return preset_tokeniser_options | tokeniser_options, replace(base, **(preset_fit_options | fit_options))
