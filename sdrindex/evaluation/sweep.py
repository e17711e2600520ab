"""Sweeps: the scores that `fit` would reach under many settings, computed in memory without changing the index."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, fields, replace
from decimal import Decimal
from functools import partial
from importlib.metadata import version
from itertools import compress, product
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from sdrindex.arrays import RaggedArray, compute_offsets, concatenate_rows, split_into_batches
from sdrindex.errors import InputError, NotReadyError, SettingsError, StorageError, format_parameter
from sdrindex.evaluation.reading import LabelledSet, collect_test_words
from sdrindex.evaluation.scoring import ALL_SECTIONS, Score, evaluate
from sdrindex.evaluation.space import WordVectorSpace, build_spaces, load_minimal_spaces
from sdrindex.indexing.session import WriteSession
from sdrindex.model.assignment import assign_clusters
from sdrindex.model.embedding import fit_embedding
from sdrindex.model.fit import FittedSample, fit_from_embedding, replace_map_settings, select_phrases
from sdrindex.model.map import FittedMap, is_number
from sdrindex.model.methods import create_method
from sdrindex.model.sampling import check_paragraph_count, compute_shuffle_keys, resolve_settings
from sdrindex.settings import FitSettings, TokeniserSettings, resolve_fit_options
from sdrindex.store import articles, tokens, words
from sdrindex.store.compute_fingerprints import ComputedFingerprints, compute_from_documents
from sdrindex.store.token_batches import MAX_SAMPLE_TOKENS, compute_sample_mask, load_token_batch, subset_documents
from sdrindex.text.batch import TokenBatch
from sdrindex.text.encoder import encode_paragraphs
from sdrindex.text.languages import convert_tokeniser, resolve_tokeniser_settings
from sdrindex.text.phrases import Phrase, join_phrase, mark_phrases
from sdrindex.text.tokeniser import Tokeniser

MAX_POINTS = 10_000
BATCH_TOKENS = 25_000_000
RECORD_FIELDS = ("vectors", "task", "test_set", "metric", "score")
# The type of every setting that can be varied. `corpus` is the share of the index's paragraphs to use.
SETTING_TYPES: dict[str, type] = {"corpus": float} | {
    spec.name: spec.metadata["kind"]
    for spec in (*fields(FitSettings), *fields(TokeniserSettings))
    if spec.metadata["kind"] not in (list, tuple)
}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_TYPE_DESCRIPTIONS = {int: "whole numbers", float: "numbers", bool: "yes or no", str: "names"}
_CHECKPOINT_HEADER = b'{"format": "sdrindex sweep"}'

SweepPoint = dict[str, Any]  # a value for each varied setting


class EvaluationConfig(NamedTuple):
    """The arguments of `evaluate` for every point of a sweep, and the names of the spaces to score."""

    sets: Sequence[LabelledSet]
    tasks: Sequence[str]
    half: int | None = None
    vectors: Sequence[str] = ("bits", "profiles")


class SweepTrial(NamedTuple):
    """The complete, validated settings of one point of a sweep."""

    tokeniser_settings: TokeniserSettings
    corpus_share: float  # of the index's paragraphs
    settings: FitSettings
    prior_hash: str | None = None  # of the index's pretrained vectors, if the trial uses them


def parse_sweep_ranges(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """Parse `arguments` such as `clusters=100,625` or `dimensions=100:700:100` (inclusive) into values by setting."""
    ranges: dict[str, list[Any]] = {}
    option = format_parameter("vary")
    for argument in arguments:
        name, equals, items = argument.partition("=")
        if not equals:
            raise SettingsError(f"{option} {argument!r} has no values: write it as in {option} clusters=100,625")
        name = _resolve_setting_name(name.strip())
        values, value_type = ranges.setdefault(name, []), SETTING_TYPES[name]
        for item in filter(None, map(str.strip, items.split(","))):
            try:
                values += _parse_values(item, value_type)
            except ValueError, KeyError, ArithmeticError:
                range_hint = ", or FIRST:LAST:STEP rising" if value_type in (int, float) else ""
                expected = f"{_TYPE_DESCRIPTIONS[value_type]} with commas between{range_hint}"
                raise SettingsError(f"{option} {name} cannot take {item!r}: give {expected}") from None
    return ranges


def _parse_values(item: str, value_type: type) -> list[Any]:
    """Parse `item`, one value or a numeric range FIRST:LAST:STEP, into values of `value_type`."""
    if value_type in (str, bool):
        return [item.lower() if value_type is str else _BOOLEANS[item.lower()]]
    if ":" not in item:
        return [value_type(item)]
    first, last, step = map(Decimal, item.split(":"))  # so that 0.01 + 0.02 is 0.03
    if step <= 0 or last < first:
        raise ValueError(item)
    _check_point_count(count := int((last - first) / step) + 1)
    return [value_type(str(first + index * step)) for index in range(count)]


def expand_sweep_points(vary: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> list[SweepPoint]:
    """Return the Cartesian product of the values by setting in `vary`, or of those in each of its mappings in turn."""
    points: list[SweepPoint] = []
    for grid in [vary] if isinstance(vary, Mapping) else vary:
        ranges = {_resolve_setting_name(name): _list_distinct_values(name, values) for name, values in grid.items()}
        _check_point_count(len(points) + math.prod(map(len, ranges.values())))
        points += [dict(zip(ranges, values, strict=True)) for values in product(*ranges.values())]
    if not any(points):
        raise SettingsError(f"there is nothing to vary: give {format_parameter('vary')} a setting and its values")
    return points


def _resolve_setting_name(name: str) -> str:
    """Return `name` with underscores for hyphens, or raise SettingsError if it is not in SETTING_TYPES."""
    if (resolved := name.replace("-", "_")) not in SETTING_TYPES:
        raise SettingsError(f"{name!r} cannot be varied: use one of {', '.join(SETTING_TYPES)}")
    return resolved


def _list_distinct_values(name: str, values: Any) -> list[Any]:
    """Return the setting `name`'s `values`, one or an iterable, as a non-empty list of distinct Python scalars."""
    values = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    distinct = list(dict.fromkeys(value.item() if isinstance(value, np.generic) else value for value in values))
    if not distinct:
        raise SettingsError(f"{name} has no values to take: give one or more")
    return distinct


def _check_point_count(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise SettingsError(f"a sweep has at most {MAX_POINTS:,} points, and this one has more: give fewer values")


def run_sweep(
    session: WriteSession,
    points: Sequence[SweepPoint],
    preset: str | None,
    fixed: Mapping[str, Any],
    config: EvaluationConfig,
    resume_file: Path,
    fresh: bool = False,
) -> list[list[Score]]:
    """Return the scores of each of `points`, applied over `preset` and the `fixed` settings. All are validated first.

    Each finished point is appended to `resume_file`, and those already in it are reused unless `fresh`.
    """
    evaluate([], config.sets, config.tasks, config.half)  # validates `config`
    runner = TrialRunner(session)
    trials = [runner.create_trial(point, preset, fixed) for point in points]
    scores_by_key = _load_checkpoint(resume_file)
    input_hash = xxh3_128(np.sort(runner.documents.digests).tobytes())
    input_hash.update(repr((version("sdrindex"), config)).encode())
    keys = [xxh3_128_hexdigest(repr((input_hash.hexdigest(), trial)).encode()) for trial in trials]
    pending = {key: index for index, key in enumerate(keys) if fresh or key not in scores_by_key}
    test_words = collect_test_words(config.sets, config.tasks)
    with session.create_progress_bar("sweeping", len(set(keys)), " points") as bar:
        bar.unit_scale = False
        bar.update(len(set(keys)) - len(pending))
        # In this order, points that share a stage are consecutive.
        for key, index in sorted(pending.items(), key=lambda item: repr(_get_stage_keys(trials[item[1]]))):
            with _prefix_errors(points[index]):
                spaces = runner.compute_spaces(trials[index], test_words)
                spaces = [space for space in spaces if space.name in config.vectors]
                scores = scores_by_key[key] = evaluate(spaces, config.sets, config.tasks, config.half)
            with _open_checkpoint(resume_file) as file:
                # The line break comes first, so that a truncated line cannot corrupt the next.
                file.write(b"\n" + json.dumps({"key": key, "scores": list(map(astuple, scores))}).encode())
            bar.update()
    return [scores_by_key[key] for key in keys]


def flatten_sweep_scores(points: Sequence[SweepPoint], scores: Sequence[Sequence[Score]]) -> list[dict[str, Any]]:
    """Return a record per whole-set score: the varied settings (None where its point omits one), then RECORD_FIELDS."""
    varied = dict.fromkeys(name for point in points for name in point)
    return [
        varied | point | {name: getattr(score, name) for name in RECORD_FIELDS}
        for point, point_scores in zip(points, scores, strict=True)
        for score in point_scores
        if score.section == ALL_SECTIONS
    ]


@contextmanager
def _prefix_errors(point: SweepPoint) -> Iterator[None]:
    """Prefix the settings of `point` to the message of a user error raised in the block."""
    try:
        yield
    except (SettingsError, NotReadyError, InputError) as error:
        settings = ", ".join(f"{name}={value}" for name, value in point.items())
        raise type(error)(f"at {settings}: {error}" if settings else str(error)) from None


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[BinaryIO]:
    """Open the resume file at `path` to read and append, translating OSError into StorageError."""
    try:
        with path.open("a+b") as file:
            yield file
    except OSError as error:
        advice = f"give another {format_parameter('resume_file')}"
        raise StorageError(f"cannot keep the sweep's progress in {path} ({error.strerror}): {advice}") from error


def _load_checkpoint(path: Path) -> dict[str, list[Score]]:
    """Return the scores by key in the resume file at `path`: a header, then a line of JSON per finished point."""
    scores_by_key = {}
    with _open_checkpoint(path) as file:  # for writing too, so that an unwritable path fails before any work
        file.seek(0)
        if not (header := file.read(len(_CHECKPOINT_HEADER))):
            file.write(_CHECKPOINT_HEADER)
        elif header != _CHECKPOINT_HEADER:
            raise StorageError(f"{path} is not a sweep's resume file: give another {format_parameter('resume_file')}")
        for line in file:
            with suppress(ValueError, TypeError, KeyError):  # a line that a crash truncated
                entry = json.loads(line)
                scores_by_key[entry["key"]] = [Score(*row) for row in entry["scores"]]
    return scores_by_key


def _get_stage_keys(trial: SweepTrial) -> tuple[object, ...]:
    """Return the settings that determine each stage of `trial`, in order: corpus, phrases, embedding, clusters."""
    # Settings known not to matter are reset, so that a newly added setting invalidates the stage by default.
    settings = trial.settings
    cluster_key = replace(settings, sparsity=None, binarise="top", max_words=None)
    if settings.method == "counts":
        cluster_key = replace(cluster_key, min_count=None)
    embedding_key = replace(cluster_key, clusterer="kmeans", clusters=None, assign_short=True)
    if settings.method == "profile":
        embedding_key = replace(embedding_key, min_length=None)
    corpus_key = trial.tokeniser_settings, trial.corpus_share, settings.seed
    return corpus_key, (settings.learn_phrases, settings.phrases), (embedding_key, trial.prior_hash), cluster_key


class _TrialCorpus(NamedTuple):
    """The documents that a trial uses, and their tokenised sample, on which its map is fitted."""

    tokeniser: Tokeniser
    documents: tokens.DocumentSizes
    sample: TokenBatch
    is_sampled: bool  # whether `sample` omits some of `documents`
    word_counts: dict[str, int]  # over all of `documents`


class TrialRunner:
    """Computes the word vectors of trials on one state of an index, caching the latest result of each stage."""

    def __init__(self, session: WriteSession) -> None:
        self._session = session
        self.documents = tokens.get_document_sizes(session.connection)
        self._prior = session.map.prior.table if session.map and session.map.prior else None
        self._prior_hash = self._prior and xxh3_128_hexdigest(b"".join(array.tobytes() for array in self._prior[1:]))
        self._stage_cache: list[tuple[object, Any]] = []  # (key, result) by stage
        self._stems_by_language: dict[str, dict[str, str]] = {}

    def create_trial(self, point: SweepPoint, preset: str | None, fixed: Mapping[str, Any]) -> SweepTrial:
        """Resolve `point` over `fixed`, `preset` and the index's settings, and check that it has enough paragraphs."""
        options, map_ = {**fixed, **point}, self._session.map
        share = options.pop("corpus", None)
        if share is not None and not (isinstance(share, Real) and 0 < float(share) <= 1):
            raise SettingsError(f"corpus cannot be {share!r}: use a share of the paragraphs, above 0 and up to 1")
        changes, settings = resolve_fit_options(map_.requested_settings if map_ else None, preset, options)
        tokeniser_settings = resolve_tokeniser_settings(self._session.tokeniser.settings, changes)
        keeps_prior = not (preset or options.get("method")) and tokeniser_settings == self._session.tokeniser.settings
        trial = SweepTrial(tokeniser_settings, float(share or 1), settings, self._prior_hash if keeps_prior else None)
        lengths, cluster_count = self._select_documents(trial).character_counts, settings.clusters or 4
        with _prefix_errors(point):
            check_paragraph_count(settings, len(lengths))
            if (long_count := np.count_nonzero(lengths >= (settings.min_length or 0))) < cluster_count:
                advice = f"lower {format_parameter('clusters')} or {format_parameter('min_length')}"
                raise SettingsError(
                    f"only {long_count:,} paragraphs have {settings.min_length} characters or more, too few for "
                    f"{cluster_count:,} clusters: {advice}"
                )
        return trial

    def compute_spaces(self, trial: SweepTrial, test_words: set[str] | None = None) -> list[WordVectorSpace]:
        """Return the [bits, profiles] that `fit` would give under `trial`. They may omit all but the `test_words`."""
        requested = trial.settings
        corpus = self._run_stage(0, trial, partial(self._load_corpus, trial))
        counts = None
        if requested.max_words and corpus.is_sampled:
            counts = np.array([n for word, n in corpus.word_counts.items() if requested.numbers or not is_number(word)])
        settings = resolve_settings(requested, corpus.sample, counts)
        trial = trial._replace(settings=settings)

        def find_phrases() -> tuple[list[Phrase], TokenBatch]:
            phrases = select_phrases(corpus.sample, corpus.tokeniser, requested)
            return phrases, mark_phrases(corpus.sample, phrases)

        phrases, sample = self._run_stage(1, trial, find_phrases)
        table = self._prior if trial.prior_hash else None
        embedding = self._run_stage(2, trial, partial(fit_embedding, sample, settings, None, table))
        fit_clusters = partial(fit_from_embedding, sample, corpus.tokeniser, requested, settings, phrases, embedding)
        fitted = self._run_stage(3, trial, fit_clusters)
        map_ = replace_map_settings(fitted.arrays, requested, settings)
        vocabulary = [word for word, count in corpus.word_counts.items() if count >= map_.min_count]
        vocabulary += map(join_phrase, phrases)
        load_spaces = partial(self._embed_vocabulary, corpus, map_, fitted, vocabulary)
        return load_minimal_spaces(map_, corpus.tokeniser, test_words, load_spaces)

    def _run_stage[T](self, stage: int, trial: SweepTrial, compute: Callable[[], T]) -> T:
        """Return the cached result of `stage` if it is valid for `trial`; else `compute` it, evicting later stages."""
        key = _get_stage_keys(trial)[stage]
        if len(self._stage_cache) <= stage or self._stage_cache[stage][0] != key:
            del self._stage_cache[stage:]
            self._stage_cache.append((key, compute()))
        return cast(T, self._stage_cache[stage][1])

    def _select_documents(self, trial: SweepTrial) -> tokens.DocumentSizes:
        """Return the seeded `corpus_share` of the index's documents. A smaller share is a subset of a larger one."""
        if trial.corpus_share == 1:
            return self.documents
        # The seed differs from that of the map's sample, so that the two selections are independent.
        keys = compute_shuffle_keys(self.documents.digests, trial.settings.seed + 2**32)
        return subset_documents(self.documents, keys / 2.0**64 < trial.corpus_share)

    def _load_corpus(self, trial: SweepTrial) -> _TrialCorpus:
        """Select the documents of `trial`, tokenise their sample, and count the words of all of them."""
        tokeniser, documents = convert_tokeniser(trial.tokeniser_settings), self._select_documents(trial)
        in_sample = compute_sample_mask(documents, trial.settings.seed, MAX_SAMPLE_TOKENS)
        sample = self._load_batch(tokeniser, subset_documents(documents, in_sample))
        word_counts: Counter[str] = Counter()
        for batch in [sample] if in_sample.all() else self._iter_batches(tokeniser, documents):
            start = batch.reserved_count
            word_counts.update(dict(zip(batch.words[start:], batch.occurrence_counts[start:].tolist(), strict=True)))
        return _TrialCorpus(tokeniser, documents, sample, not in_sample.all(), word_counts)

    def _load_batch(self, tokeniser: Tokeniser, documents: tokens.DocumentSizes) -> TokenBatch:
        """Return the stored tokens of `documents` if `tokeniser` would reproduce them; else tokenise their text."""
        connection, stored = self._session.connection, self._session.tokeniser
        if (tokeniser.settings, tokeniser.version) == (stored.settings, stored.version):
            return load_token_batch(connection, tokeniser, documents)
        return encode_paragraphs([row.text for row in articles.get_documents(connection, documents.doc_ids)], tokeniser)

    def _iter_batches(self, tokeniser: Tokeniser, documents: tokens.DocumentSizes) -> Iterator[TokenBatch]:
        """Yield the tokens of `documents` in batches of about BATCH_TOKENS."""
        for rows in split_into_batches(compute_offsets(documents.token_counts), BATCH_TOKENS):
            yield self._load_batch(tokeniser, subset_documents(documents, rows))

    def _get_stems(self, tokeniser: Tokeniser, vocabulary: list[str]) -> list[str]:
        """Return the stem of each of `vocabulary`, reusing stored and cached stems. A phrase is left unstemmed."""
        stems = self._stems_by_language.setdefault(tokeniser.settings.language, {})
        if not stems and tokeniser.stem is self._session.tokeniser.stem:
            stored = words.get_frequent_words(self._session.connection, 2)
            stems.update(zip(stored.words, stored.stems, strict=True))
        stems.update({word: word if " " in word else tokeniser.stem(word) for word in vocabulary if word not in stems})
        return [stems[word] for word in vocabulary]

    def _embed_vocabulary(
        self, corpus: _TrialCorpus, map_: FittedMap, fitted: FittedSample, vocabulary: list[str], keys: set[str] | None
    ) -> list[WordVectorSpace]:
        """Compute [bits, profiles] for `vocabulary`, or only for its words that share a stem with one of `keys`."""
        method = create_method(map_)
        stems = self._get_stems(corpus.tokeniser, vocabulary) if method.uses_stem_groups else vocabulary
        if keys is not None:
            key_stems = {stem for word, stem in zip(vocabulary, stems, strict=True) if word in keys}
            mask = [stem in key_stems for stem in stems]
            vocabulary, stems = list(compress(vocabulary, mask)), list(compress(stems, mask))
        assigned: Iterable[tuple[TokenBatch, np.ndarray]] = [(fitted.batch, fitted.assignments.clusters)]
        if corpus.is_sampled:
            batches = self._iter_batches(corpus.tokeniser, corpus.documents)
            batches = (mark_phrases(batch, map_.phrases) for batch in batches)
            assigned = ((batch, assign_clusters(map_, batch).clusters) for batch in batches)
        parts = list(compute_from_documents(method, assigned, vocabulary, stems, map_.min_count)) if vocabulary else []
        return build_spaces(map_, corpus.tokeniser, *_sort_by_frequency(parts, map_.dimensions))


def _sort_by_frequency(parts: list[ComputedFingerprints], dimensions: int) -> tuple[list[str], RaggedArray, np.ndarray]:
    """Return (words, bits, profiles) of the words in `parts` that have bits, by descending count and then by string."""
    if not parts:
        return [], RaggedArray(np.zeros(1, np.int64), np.empty(0, np.uint16)), np.empty((0, dimensions))
    keys = [word for part in parts for word in part.words]
    counts = np.concatenate([part.counts for part in parts]).tolist()
    bits = concatenate_rows([part.fingerprints.bits for part in parts])
    order = sorted(np.flatnonzero(bits.row_lengths).tolist(), key=lambda index: (-counts[index], keys[index]))
    profiles = np.concatenate([part.fingerprints.profiles for part in parts])[order]
    return [keys[index] for index in order], bits.take_rows(np.array(order, np.int64)), profiles
