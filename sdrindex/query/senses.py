"""Word-sense induction, and the classification of texts by sense.

A word's contexts are clustered by k-means, but most clusters are only different topics of one sense. Clusters with
similar substitutes are merged: "cello" can replace "violin" in every topic; "piano" cannot replace "organ" in anatomy.
"""

import reprlib
from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k, normalise_l2
from sdrindex.errors import UnknownWordError, format_parameter
from sdrindex.fingerprint import Fingerprint
from sdrindex.model.kmeans import fit_weighted_kmeans
from sdrindex.query import contexts, examples, lookup
from sdrindex.query.contexts import SubstituteModel, WordContexts, get_query_key
from sdrindex.query.corpus_stats import Subcorpus
from sdrindex.query.examples import ExampleParagraph
from sdrindex.query.explain import cluster_average_linkage
from sdrindex.query.filters import select_article_ids
from sdrindex.query.neighbours import Neighbour, find_neighbours, get_query_profile
from sdrindex.query.rows import ResultRow
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import slim

CLUSTER_COUNTS = (16, 20, 24)  # an ensemble, since any single k-means run mixes some senses by chance
MIN_MEAN_CLUSTER_SIZE = 5  # samples; caps the cluster count of a rare word
MERGE_COSINE = 0.25  # the minimum mean cosine between the substitute vectors of one sense, less the word's direction
MAX_SENSES = 6
MIN_SENSE_SIZE = 4  # samples
MIN_BEST_SCORE = 0.075  # a word whose substitutes all score lower, such as "however", is not topical, and has one sense
SUBSTITUTE_WEIGHT = 0.6  # of a sense's substitutes in its discriminant, which helps with texts unlike any in the corpus
RIDGE_PENALTY = 0.02  # relative to the total second moment of the contexts, which is 1
_KMEANS_ITERATIONS = 6
_BIT_WEIGHT_EXPONENT = 4  # a fingerprint's weakest bits are noise, and must not form a sense
_TEXT_BATCH_SIZE = 2_000
_CLASSIFIER_CACHE_SIZE = 64  # words; makes classifying texts one at a time fast


class Sense(ResultRow):
    """One meaning of a word."""

    sense: int = field(kw_only=True)  # its index in the word's list of senses
    label: str
    bits: list[int]  # the word's bits that belong to this sense, ascending
    share: float  # the fraction of the word's paragraphs
    neighbours: list[Neighbour]
    paragraphs: list[ExampleParagraph]

    def __repr__(self) -> str:
        words = reprlib.repr([neighbour.word for neighbour in self.neighbours])
        return (
            f"<Sense {self.sense} {self.label!r}: share {self.share:.2f}, neighbours {words}, "
            f"{len(self.bits)} bits, {len(self.paragraphs)} paragraphs>"
        )


class SenseClassifier(NamedTuple):
    """A linear classifier of context vectors. Sense 0 is the most frequent."""

    discriminants: np.ndarray  # a unit vector per sense
    mean_contexts: np.ndarray  # a unit vector per sense
    profiles: np.ndarray  # a unit vector per sense

    def predict_senses(self, vectors: np.ndarray) -> np.ndarray:
        """Return the sense index of each row of `vectors`."""
        return np.asarray((vectors @ self.discriminants.T).argmax(axis=1))


class _DocumentSamples:
    """The weighted context vectors of the word `key` in a sample of the documents of `subcorpus`."""

    min_share = 0.03  # of the total weight, for a sense

    def __init__(self, snapshot: Snapshot, key: str, subcorpus: Subcorpus) -> None:
        self._snapshot, self._key, self._subcorpus = snapshot, key, subcorpus
        doc_ids = contexts.find_documents_with(snapshot, key)
        if not len(doc_ids):
            raise lookup.build_unknown_word_error(snapshot, key)
        self._doc_ids = contexts.sample_distinct_documents(snapshot, doc_ids[subcorpus.contains_documents(doc_ids)])
        if not len(self._doc_ids):
            advice = f"widen the {format_parameter('where')} condition"
            raise UnknownWordError(f"{key!r} does not occur in the chosen articles: {advice}")
        self._contexts = WordContexts.from_documents(snapshot, key, self._doc_ids)
        self.vectors, self.weights = self._contexts.vectors, subcorpus.compute_document_weights(self._doc_ids)

    def build_label(self, mask: np.ndarray) -> str:
        """Return the top collocates of the samples in `mask`, comma-separated."""
        weights, top_k = self.weights * mask, examples.LABEL_WORD_COUNT
        return ", ".join(self._contexts.find_collocates(self._key, weights, self._subcorpus, top_k))

    def select_examples(self, mask: np.ndarray, scores: np.ndarray, count: int) -> list[ExampleParagraph]:
        """Return up to `count` of the documents in `mask`, preferring high `scores`."""
        return examples.load_examples(self._snapshot, [self._doc_ids[mask][argsort_top_k(scores[mask])]], count)


class _ClusterSamples:
    """The weighted centroids of the bits of `word`, which replace contexts for an expression or a slim index."""

    min_share = 0.1  # of the total weight, for a sense

    def __init__(self, snapshot: Snapshot, word: Fingerprint, subcorpus: Subcorpus | None) -> None:
        self._snapshot, self._word, self._subcorpus = snapshot, word, subcorpus
        self.vectors = normalise_l2(snapshot.map.drop_prior(snapshot.map["centroids"][word.bits]))
        cosines = normalise_l2(snapshot.map["topics"][word.bits]) @ get_query_profile(snapshot, word)
        self.weights = cosines.clip(0.01) ** _BIT_WEIGHT_EXPONENT

    def build_label(self, mask: np.ndarray) -> str:
        """Return the top words of the labels of the clusters in `mask`, comma-separated."""
        return examples.label_clusters(self._snapshot, self._word.bits[mask], self.weights[mask])

    def select_examples(self, mask: np.ndarray, scores: np.ndarray, count: int) -> list[ExampleParagraph]:
        """Return up to `count` paragraphs from the clusters in `mask`, preferring clusters with high `scores`."""
        if not (count and self._subcorpus):
            return []
        snapshot, weights = self._snapshot, np.zeros(self._snapshot.map.cluster_count)
        weights[self._word.bits[mask]] = (scores.clip(0.01) * self.weights)[mask]
        matches = examples.sample_matching_documents(snapshot, self._word.words)
        return examples.select_cluster_examples(snapshot, matches, weights, count, self._subcorpus.contains_documents)


type _Samples = _DocumentSamples | _ClusterSamples


def induce_senses(
    snapshot: Snapshot, word: Fingerprint, topn: int, example_count: int, where: str | None = None, raw: bool = False
) -> list[Sense]:
    """Return the senses of `word` in the articles that satisfy `where`, most frequent first, with `topn` neighbours."""
    check_result_count(example_count, "paragraphs", minimum=0)
    samples, subcorpus = _collect_samples(snapshot, word, where)
    classifier, is_usable = _get_classifier(snapshot, word, where, samples), _mask_usable(samples.vectors)
    sample_senses = np.where(is_usable, classifier.predict_senses(samples.vectors), -1)
    bit_senses = (normalise_l2(snapshot.map["topics"][word.bits]) @ classifier.profiles.T).argmax(axis=1)
    count_words = None if subcorpus is None or subcorpus.is_whole_index else subcorpus.count_words
    is_unambiguous = len(classifier.profiles) == 1 and where is None

    senses = []
    for index, profile in enumerate(classifier.profiles):
        mask, use_word = sample_senses == index, is_unambiguous or not profile.any()
        completed = snapshot.map.impute_prior(profile)
        query = word if use_word else lookup.fingerprint_profile(snapshot, completed, word.words, word.guessed)
        label, bits = samples.build_label(mask), word.bits[bit_senses == index].tolist()
        neighbours = find_neighbours(snapshot, query, topn, raw=raw, count_words=count_words)
        scores = samples.vectors @ (profile + classifier.mean_contexts[index])
        paragraphs = samples.select_examples(mask, scores, example_count)
        senses.append(Sense(label, bits, float(mask.sum() / is_usable.sum()), neighbours, paragraphs, sense=index))
    return senses


def classify_senses(snapshot: Snapshot, word: Fingerprint, texts: Sequence[str], where: str | None) -> list[int | None]:
    """Return each text's index into `induce_senses`; None if it lacks `word`, or any known context that is needed."""
    classifier, key = _get_classifier(snapshot, word, where), get_query_key(word)
    indices: list[int | None] = []
    for start in range(0, len(texts), _TEXT_BATCH_SIZE):
        batch, has_word = WordContexts.from_texts(snapshot, key, texts[start : start + _TEXT_BATCH_SIZE])
        is_decidable = has_word & (batch.vectors.any(axis=1) | (key is not None and len(classifier.profiles) == 1))
        predictions = zip(classifier.predict_senses(batch.vectors).tolist(), is_decidable, strict=True)
        indices += [index if is_valid else None for index, is_valid in predictions]
    return indices


def check_word_occurs(snapshot: Snapshot, text: str) -> None:
    """Raise UnknownWordError if `text` is a single content word that does not occur in the corpus."""
    if (row := lookup.find_stored_word(snapshot, text)) and row.count:
        return
    if " " not in (key := snapshot.tokeniser.make_key(text)) and snapshot.tokeniser.is_word(key):
        raise lookup.build_unknown_word_error(snapshot, key)


def _collect_samples(snapshot: Snapshot, word: Fingerprint, where: str | None) -> tuple[_Samples, Subcorpus | None]:
    """Return the vectors to cluster for `word`, and the subcorpus that satisfies `where` (None in a slim index)."""
    if where is None:
        subcorpus = None if slim.is_slim(snapshot.connection) else Subcorpus(snapshot, snapshot.database.name)
    else:
        subcorpus = Subcorpus(snapshot, where, select_article_ids(snapshot, where))
    if key := get_query_key(word):
        check_word_occurs(snapshot, key)
    if key and subcorpus:
        return _DocumentSamples(snapshot, key, subcorpus), subcorpus
    return _ClusterSamples(snapshot, word, subcorpus), subcorpus


def _mask_usable(vectors: np.ndarray) -> np.ndarray:
    """Mask the non-zero rows of `vectors` (contexts with a known word), or every row if all are zero."""
    return np.asarray(vectors.any(axis=1) | (not vectors.any()))


def _get_classifier(
    snapshot: Snapshot, word: Fingerprint, where: str | None, samples: _Samples | None = None
) -> SenseClassifier:
    """Return the cached classifier for `word` and `where`, or fit one, on `samples` if they are already loaded."""
    cache: dict[object, SenseClassifier] = snapshot.get_cached("sense classifiers", "revision", dict)
    key = (word.words, word.bits.tobytes(), get_query_profile(snapshot, word).tobytes(), get_query_key(word), where)
    if (classifier := cache.get(key)) is None:
        samples = samples or _collect_samples(snapshot, word, where)[0]
        classifier = _fit_classifier(samples, SubstituteModel(snapshot, word), snapshot.map.settings.seed)
        if len(cache) >= _CLASSIFIER_CACHE_SIZE:
            cache.clear()
        cache[key] = classifier
    return classifier


def _fit_classifier(samples: _Samples, substitutes: SubstituteModel, seed: int) -> SenseClassifier:
    """Cluster `samples`, merge the clusters into senses by their `substitutes`, and drop small senses."""
    is_usable = _mask_usable(samples.vectors)
    vectors, weights, rng = samples.vectors[is_usable], samples.weights[is_usable], np.random.default_rng(seed)
    cluster_counts = [min(count, max(len(vectors) // MIN_MEAN_CLUSTER_SIZE, 1)) for count in CLUSTER_COUNTS]
    labelings = [fit_weighted_kmeans(vectors, weights, count, rng, _KMEANS_ITERATIONS)[0] for count in cluster_counts]
    cluster_masks = np.concatenate([labels == np.unique(labels)[:, None] for labels in labelings])
    cluster_sums = (cluster_masks * weights) @ vectors
    # Every cluster's substitutes resemble the word, so only what they share besides that shows a common sense.
    embeddings = substitutes.embed_substitutes(cluster_sums)[0]
    residuals = normalise_l2(embeddings - np.outer(embeddings @ substitutes.word_vector, substitutes.word_vector))
    membership = cluster_average_linkage(residuals, np.ones(len(residuals)), MERGE_COSINE)
    mean_contexts = normalise_l2(membership @ cluster_sums)
    embeddings, scores = substitutes.embed_substitutes(mean_contexts)
    if scores.max() < MIN_BEST_SCORE:
        mean = normalise_l2(cluster_sums.sum(axis=0, keepdims=True))
        return SenseClassifier(mean, mean, substitutes.compute_profiles(mean))

    shares = membership @ (cluster_masks @ weights) / (len(CLUSTER_COUNTS) * weights.sum())
    sizes = membership @ cluster_masks.sum(axis=1)
    is_large = (shares >= samples.min_share) & (sizes >= len(CLUSTER_COUNTS) * MIN_SENSE_SIZE)
    order = argsort_top_k(shares * scores)
    selected = order[is_large[order]][:MAX_SENSES] if is_large.any() else order[:1]

    # Whitening, as in ridge regression, discounts the directions in which the contexts of every sense vary.
    mean_contexts, moments = mean_contexts[selected], (vectors.T * (weights / weights.sum())) @ vectors
    whitened = np.linalg.solve(moments + RIDGE_PENALTY * np.eye(len(moments), dtype=np.float32), mean_contexts.T).T
    discriminants = normalise_l2(normalise_l2(whitened) + SUBSTITUTE_WEIGHT * embeddings[selected])
    order = examples.argsort_positive(np.bincount((vectors @ discriminants.T).argmax(axis=1)))
    return SenseClassifier(
        discriminants[order], mean_contexts[order], substitutes.compute_profiles(mean_contexts[order])
    )
