"""Text classification by stacking (Wolpert, 1992): a weighted sum of linear models, with cross-validated weights.

Centroids that are self-trained on the index's documents suit broad topics with few examples. Linear SVMs over n-grams
suit fine classes, and those that differ in wording or style. The examples decide between them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, pairwise, repeat
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack
from scipy.special import softmax

from sdrindex.arrays import RaggedArray, argsort_top_k, normalise_l2, select_top_k_per_row
from sdrindex.errors import QueryError
from sdrindex.query.snapshot import Snapshot
from sdrindex.query.text_vectors import (
    SPARSE_WEIGHT,
    TextVectors,
    tokenise_text,
    vectorise_in_batches,
    vectorise_token_ids,
)
from sdrindex.readers.paragraphs import replace_invalid_characters
from sdrindex.store.tokens import load_token_ids, sample_document_ids
from sdrindex.text.tokeniser import BREAK

MAX_CLASSES = 2_000
UNLABELLED_SAMPLE_SIZE = 20_000  # documents of the index
SELF_TRAINING_ROUNDS = 6
FINAL_CONFIDENT_SHARE = 0.8  # of each class's documents, which the last round pseudo-labels
POOL_COVERAGE_FACTOR = 2  # self-training uses this many times the share of the sample that the classes cover
MIN_EXAMPLE_WEIGHT = 0.1  # of the examples, in a class's centroid
LOW_COVERAGE_EXAMPLE_WEIGHT = 4  # is added to that, times (1 - coverage)²
LSA_DIMENSION_WEIGHT = 1.3  # of one LSA dimension, where a profile dimension has 1
CHARACTER_NGRAM_RANGE = (2, 5)
HASH_BUCKETS = 2**20
MAX_SVM_COEFFICIENTS = 20_000_000  # n-grams × classes, for each kind of n-gram; it bounds the memory used
FOLD_COUNT = 5
MAX_HELD_OUT_EXAMPLES = 2_000  # no fold starts once half as many have been scored
LIKELIHOOD_OFFSET = 0.1  # bounds the loss of an example that every model gets wrong, so that outliers set no weight
STACKING_PENALTY = 0.1  # on the squared distance of the models' weights from `_DEFAULT_MODEL_WEIGHTS`
_MAX_SELF_TRAINING_COLUMNS = 48  # classes × models; wider products are limited by arithmetic, not by memory
_FEATURE_BATCH_SIZE = 256  # texts whose temporaries fit the CPU cache

type _Scorer = Callable[[_TextFeatures], np.ndarray]  # returns texts × classes


class Prediction(NamedTuple):
    """The class predicted for one text."""

    label: str | None  # None for a text with no usable word
    score: float  # the probability of that class; a text's scores for all classes add up to 1
    margin: float  # its lead over the next class
    text: str


class _ClassWeights(NamedTuple):
    """A weight vector per class, as the columns of a dense and a sparse feature block."""

    dense: np.ndarray
    sparse: np.ndarray

    def normalise(self) -> _ClassWeights:
        """Scale each column of each block to unit length."""
        return _ClassWeights(normalise_l2(self.dense.T).T, normalise_l2(self.sparse.T).T)

    def add_scaled(self, other: _ClassWeights, factor: np.ndarray) -> _ClassWeights:
        return _ClassWeights(self.dense + factor * other.dense, self.sparse + factor * other.sparse)


class _SemanticFeatures(NamedTuple):
    """A row per text of dense features, and of TF-IDF over the stems of the examples."""

    dense: np.ndarray
    sparse: csr_array

    def score_classes(self, weights: _ClassWeights) -> np.ndarray:
        """Return the texts × classes matrix of dot products with `weights`."""
        dense_scores, sparse_scores = self.dense @ weights.dense, self.sparse @ weights.sparse
        return np.asarray((1 - SPARSE_WEIGHT) * dense_scores + SPARSE_WEIGHT * sparse_scores)

    def sum_rows(self, coefficients: np.ndarray) -> _ClassWeights:
        """Return each class's sum of the texts' features, weighted by `coefficients` (texts × classes)."""
        return _ClassWeights(self.dense.T @ coefficients, self.sparse.T @ coefficients)


class _TextFeatures(NamedTuple):
    """A row per text of semantic features, and of hashed n-gram counts that include stop words."""

    semantic: _SemanticFeatures
    word_ngrams: csr_array
    character_ngrams: csr_array

    def take_rows(self, rows: np.ndarray) -> _TextFeatures:
        semantic = _SemanticFeatures(self.semantic.dense[rows], self.semantic.sparse[rows])
        return _TextFeatures(semantic, self.word_ngrams[rows], self.character_ngrams[rows])


class _TrainingSet(NamedTuple):
    """Examples with their classes. Every class has at least one."""

    snapshot: Snapshot
    column_by_stem: dict[str, int]
    ngram_buckets: list[np.ndarray]  # for each kind of n-gram, the hash buckets that are the columns of its counts
    features: _TextFeatures
    classes: np.ndarray

    def take_rows(self, rows: np.ndarray) -> _TrainingSet:
        return self._replace(features=self.features.take_rows(rows), classes=self.classes[rows])

    def encode_one_hot(self) -> np.ndarray:
        """Return the examples × classes matrix of indicators."""
        return np.asarray(np.eye(self.classes.max() + 1, dtype=np.float32)[self.classes])

    def compute_centroids(self) -> _ClassWeights:
        """Return the normalised mean of each class's examples."""
        return self.features.semantic.sum_rows(self.encode_one_hot()).normalise()

    def compute_example_weights(self) -> np.ndarray:
        """Return a weight per example that is higher in a small class, so that the class is not outvoted."""
        class_sizes = np.bincount(self.classes)
        return np.asarray(np.sqrt(class_sizes.mean() / class_sizes)[self.classes])


def classify_texts(snapshot: Snapshot, examples: Sequence[tuple[str, str]], texts: Sequence[str]) -> list[Prediction]:
    """Predict a label for each of `texts`, independently of the others, from the (label, text) pairs `examples`."""
    labels = list(dict.fromkeys(label for label, _ in examples))
    if len(labels) < 2:
        classes = f"only the class {labels[0]!r}" if labels else "no class"
        raise QueryError(f"the examples have {classes}: give examples of two or more")
    if len(labels) > MAX_CLASSES:
        raise QueryError(f"the examples have more than the limit of {MAX_CLASSES:,} classes: check the label field")
    training = _build_training_set(snapshot, examples, labels)
    scorers = _fit_weighted_scorers(training)
    example_bigrams = {bigram for _, text in examples for bigram in _list_bigrams(snapshot, text)}

    predictions: list[Prediction] = []
    for batch in vectorise_in_batches(snapshot, texts):
        batch_texts = texts[len(predictions) : len(predictions) + batch.counts.row_count]
        semantic = _SemanticFeatures(
            _compute_dense_features(batch), _reindex_stems(batch.tfidf, batch.stems, training.column_by_stem)
        )
        features = _build_features(semantic, _count_ngrams(snapshot, batch_texts), training.ngram_buckets)
        scores = softmax(sum(weight * score(features) for weight, score in scorers), axis=1)
        has_known_word = semantic.dense.any(axis=1) | (semantic.sparse.count_nonzero(axis=1) > 0)
        for row, (second, first) in enumerate(np.partition(scores, -2)[:, -2:].tolist()):
            text = batch_texts[row]
            # Stop words alone are evidence where the examples have them in the same order, as in "who are you".
            if has_known_word[row] or not example_bigrams.isdisjoint(_list_bigrams(snapshot, text)):
                predictions.append(Prediction(labels[scores[row].argmax()], first, first - second, text))
            else:
                predictions.append(Prediction(None, 0.0, 0.0, text))
    return predictions


def _build_training_set(snapshot: Snapshot, examples: Sequence[tuple[str, str]], labels: list[str]) -> _TrainingSet:
    """Return the features and classes of those `examples` that have a word or a stop word."""
    examples = [(label, text) for label, text in examples if any(tokenise_text(snapshot, text))]
    index_by_label = {label: index for index, label in enumerate(labels)}
    classes, texts = np.array([index_by_label[label] for label, _ in examples], int), [text for _, text in examples]
    if len(empty_classes := np.setdiff1d(range(len(labels)), classes)):
        raise QueryError(f"no example of the class {labels[empty_classes[0]]!r} has a word: give longer ones")
    column_by_stem: dict[str, int] = {}
    dense_batches, sparse_batches = [], []
    for batch in vectorise_in_batches(snapshot, texts):
        dense_batches.append(_compute_dense_features(batch))
        sparse_batches.append((batch.tfidf, batch.stems))
        for stem in batch.stems:
            column_by_stem.setdefault(stem, len(column_by_stem))
    sparse = vstack([_reindex_stems(tfidf, stems, column_by_stem) for tfidf, stems in sparse_batches], "csr")
    ngram_counts = _count_ngrams(snapshot, texts)
    buckets = [np.flatnonzero(np.bincount(counts.indices)) for counts in ngram_counts]
    features = _build_features(_SemanticFeatures(np.concatenate(dense_batches), sparse), ngram_counts, buckets)
    return _TrainingSet(snapshot, column_by_stem, buckets, features, classes)


def _build_features(
    semantic: _SemanticFeatures, ngram_counts: Sequence[csr_array], buckets: list[np.ndarray]
) -> _TextFeatures:
    """Join `semantic` with the columns `buckets` of `ngram_counts`. Selecting from all HASH_BUCKETS is slow."""
    return _TextFeatures(semantic, *(counts[:, columns] for counts, columns in zip(ngram_counts, buckets, strict=True)))


def _list_bigrams(snapshot: Snapshot, text: str) -> list[tuple[str, str]]:
    """Return the pairs of consecutive tokens in `text`. Its start and end are BREAK tokens, as punctuation is."""
    return list(filter(any, pairwise([BREAK, *tokenise_text(snapshot, text), BREAK])))


def _count_ngrams(snapshot: Snapshot, texts: Sequence[str]) -> tuple[csr_array, csr_array]:
    """Return the hashed counts, a row per text, of tokens and their bigrams, and of character n-grams."""
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    def list_word_ngrams(text: str) -> list[str]:
        bigrams = _list_bigrams(snapshot, text)
        return [*map(" ".join, bigrams), *(token for token, _ in bigrams if token != BREAK)]

    def list_chunks(text: str) -> list[str]:
        return snapshot.tokeniser.apply_strip_patterns(replace_invalid_characters(text)).split() or [""]

    options = {"n_features": HASH_BUCKETS, "alternate_sign": False, "norm": None, "dtype": np.float32}
    word_ngrams = HashingVectorizer(analyzer=list_word_ngrams, **options).transform(texts)
    # Each distinct whitespace-delimited chunk is cut into n-grams once.
    chunk_counter = CountVectorizer(analyzer=list_chunks, dtype=np.float32)
    chunk_counts = chunk_counter.fit_transform(texts)
    character_hasher = HashingVectorizer(analyzer="char_wb", ngram_range=CHARACTER_NGRAM_RANGE, **options)
    character_ngrams = chunk_counts @ character_hasher.transform(chunk_counter.get_feature_names_out())
    return csr_array(word_ngrams), csr_array(character_ngrams)


def _compute_dense_features(texts: TextVectors) -> np.ndarray:
    """Return the unit dense vectors of `texts` with their profiles added, so that their rare words count too."""
    map_, row_count = texts.snapshot.map, texts.counts.row_count
    features = np.empty((row_count, texts.embed_rows(slice(0, 0)).shape[1]), np.float32)
    for start in range(0, row_count, _FEATURE_BATCH_SIZE):
        rows = slice(start, start + _FEATURE_BATCH_SIZE)
        semantic, lsa = map(normalise_l2, np.hsplit(texts.embed_rows(rows), [map_.dimensions]))
        semantic = normalise_l2(semantic + texts.compute_profiles(rows))
        # On a broad corpus the few LSA dimensions are uninformative, so the blocks are weighted by their widths.
        lsa_weight = min(1, LSA_DIMENSION_WEIGHT * lsa.shape[1] / semantic.shape[1]) ** 0.5
        features[rows] = normalise_l2(np.hstack([semantic, lsa * lsa_weight]))
    return features


def _reindex_stems(tfidf: RaggedArray, stems: list[str], column_by_stem: dict[str, int]) -> csr_array:
    """Convert `tfidf`, whose columns are `stems`, to the columns of `column_by_stem`, dropping other stems."""
    columns = np.array([column_by_stem.get(stem, -1) for stem in stems], np.int32)[tfidf.indices]
    indptr, indices, data = tfidf._replace(indices=columns).filter_entries(columns >= 0)
    return csr_array((data.astype(np.float32), indices, indptr), (tfidf.row_count, len(column_by_stem)))


def _score_by_centroids(centroids: _ClassWeights, texts: _TextFeatures) -> np.ndarray:
    return texts.semantic.score_classes(centroids)


def _fit_centroids(trainings: Sequence[_TrainingSet]) -> Iterator[_Scorer]:
    """Yield, for each of `trainings`, a scorer of cosines with the mean of each class's examples."""
    return (partial(_score_by_centroids, training.compute_centroids()) for training in trainings)


def _fit_self_trained_centroids(trainings: Sequence[_TrainingSet]) -> Iterator[_Scorer]:
    """Yield, for each of `trainings`, a scorer of cosines with its self-trained class centroids."""
    batch_size = max(_MAX_SELF_TRAINING_COLUMNS // (int(trainings[0].classes.max()) + 1), 1)
    for batch in batched(trainings, batch_size, strict=False):
        for centroids in _train_centroids(batch):
            yield partial(_score_by_centroids, centroids)


def _train_centroids(trainings: Sequence[_TrainingSet]) -> list[_ClassWeights]:
    """Move the class centroids of each of `trainings`, in rounds, toward the documents that they classify confidently.

    The models are independent. Their centroids are the columns of one matrix, so that a round reads the documents once.
    """
    snapshot, model_count = trainings[0].snapshot, len(trainings)

    def vectorise_sample() -> tuple[np.ndarray, RaggedArray, list[str]]:
        doc_ids = sample_document_ids(snapshot.connection, UNLABELLED_SAMPLE_SIZE)
        sample = vectorise_token_ids(snapshot, load_token_ids(snapshot.connection, doc_ids))
        return _compute_dense_features(sample), sample.tfidf, sample.stems

    dense, tfidf, stems = snapshot.get_cached("unlabelled documents", "revision", vectorise_sample)
    blocks = zip(*(training.compute_centroids() for training in trainings), strict=True)
    centroids = initial_centroids = _ClassWeights(*map(np.hstack, blocks))
    pools, example_weights = [], []
    for training, cosines in zip(trainings, np.hsplit(dense @ centroids.dense, model_count), strict=True):
        max_cosines = cosines.max(axis=1)
        coverage = _estimate_coverage(max_cosines, training.features.semantic.dense, training.encode_one_hot())
        pools.append(argsort_top_k(max_cosines, round(POOL_COVERAGE_FACTOR * coverage * len(max_cosines))))
        example_weights += [MIN_EXAMPLE_WEIGHT + LOW_COVERAGE_EXAMPLE_WEIGHT * (1 - coverage) ** 2] * cosines.shape[1]
    used_rows = np.unique(np.concatenate(pools))
    pools = [np.searchsorted(used_rows, pool) for pool in pools]
    if len(used_rows) < len(dense):
        dense, tfidf = dense[used_rows], tfidf.take_rows(used_rows)
    documents = _SemanticFeatures(dense, _reindex_stems(tfidf, stems, trainings[0].column_by_stem))
    for round_number in range(1, SELF_TRAINING_ROUNDS + 1):
        scores = np.hsplit(documents.score_classes(centroids), model_count)
        pseudo_labels = np.hstack(list(map(_select_pseudo_labels, scores, pools, repeat(round_number))))
        centroids = documents.sum_rows(pseudo_labels).normalise()
        centroids = centroids.add_scaled(initial_centroids, np.array(example_weights, np.float32)).normalise()
    return list(map(_ClassWeights, *(np.hsplit(block, model_count) for block in centroids), strict=True))


def _select_pseudo_labels(scores: np.ndarray, pool: np.ndarray, round_number: int) -> np.ndarray:
    """Return indicators, shaped like `scores` (documents × classes), of each class's most confident rows of `pool`."""
    pseudo_labels, scores = np.zeros(scores.shape, np.float32), scores[pool]
    classes, margins = scores.argmax(axis=1), np.diff(np.partition(scores, -2)[:, -2:])[:, 0]
    for class_index in range(scores.shape[1]):
        rows = np.flatnonzero(classes == class_index)
        confident_count = int(len(rows) * FINAL_CONFIDENT_SHARE * round_number / SELF_TRAINING_ROUNDS)
        pseudo_labels[pool[rows[select_top_k_per_row(margins[None, rows], confident_count).indices]], class_index] = 1
    return pseudo_labels


def _estimate_coverage(max_cosines: np.ndarray, examples: np.ndarray, one_hot: np.ndarray) -> float:
    """Estimate the share of documents that belong to any class, from their `max_cosines` to the class centroids."""
    # At full coverage, a document is nearer to a centroid than a left-out example is, half of the time.
    sums, classes = one_hot.T @ examples, one_hot.argmax(axis=1)
    cosines = examples @ normalise_l2(sums).T
    cosines[np.arange(len(classes)), classes] = np.einsum("ij,ij->i", normalise_l2(sums[classes] - examples), examples)
    nearer_count = float(np.searchsorted(np.sort(cosines.max(axis=1)), max_cosines).sum())
    return min(1.0, 2 * nearer_count / max(len(max_cosines) * len(classes), 1))


def _fit_ridge(training: _TrainingSet) -> _Scorer:
    """Return a scorer by ridge regression from the dense features to the classes' indicators."""
    from sklearn.linear_model import Ridge

    model = Ridge(fit_intercept=False)
    model.fit(training.features.semantic.dense, training.encode_one_hot(), training.compute_example_weights())
    return lambda texts: model.predict(texts.semantic.dense)


def _fit_svm(training: _TrainingSet, get_blocks: Callable[[_TextFeatures], list[csr_array]]) -> _Scorer:
    """Return a scorer by a linear SVM over the TF-IDF of each block of n-gram counts that `get_blocks` selects."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.svm import LinearSVC

    class_count, vocabularies = training.classes.max() + 1, []
    for counts in get_blocks(training.features):
        columns, text_counts = np.unique(counts.indices, return_counts=True)
        columns = np.sort(columns[argsort_top_k(text_counts, MAX_SVM_COEFFICIENTS // class_count)])
        vocabularies.append((columns, TfidfTransformer(sublinear_tf=True).fit(counts[:, columns])))

    def compute_tfidf(texts: _TextFeatures) -> csr_array:
        blocks = zip(get_blocks(texts), vocabularies, strict=True)
        tfidf = hstack([transformer.transform(counts[:, columns]) for counts, (columns, transformer) in blocks], "csr")
        return tfidf / len(vocabularies) ** 0.5

    model = LinearSVC(dual=True, tol=0.1, random_state=0)  # 0.1 is liblinear's own tolerance for this solver
    model.fit(compute_tfidf(training.features), training.classes, training.compute_example_weights())

    def score_classes(texts: _TextFeatures) -> np.ndarray:
        margins = model.decision_function(compute_tfidf(texts))
        return np.asarray(margins if class_count > 2 else np.column_stack([-margins, margins]))

    return score_classes


# Each model's function from training sets to lazily fitted scorers, and its weight when no example can be held out.
_DEFAULT_MODEL_WEIGHTS: dict[Callable[[Sequence[_TrainingSet]], Iterator[_Scorer]], float] = {
    _fit_self_trained_centroids: 10,
    _fit_centroids: 5,
    partial(map, _fit_ridge): 2,
    partial(map, partial(_fit_svm, get_blocks=lambda texts: [texts.word_ngrams, texts.character_ngrams])): 2,
    partial(map, partial(_fit_svm, get_blocks=lambda texts: [texts.word_ngrams])): 0,
}


def _generate_folds(classes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows of `classes` to hold out, in stratified folds. A class's only example is never held out."""
    rng, held_out_count = np.random.default_rng(0), 0
    rows = rng.permutation(np.flatnonzero(np.bincount(classes)[classes] > 1))
    rows = rows[np.argsort(classes[rows], kind="stable")]
    for fold in range(min(FOLD_COUNT, len(rows))):
        yield (held_out := rng.permutation(rows[fold::FOLD_COUNT])[:MAX_HELD_OUT_EXAMPLES])
        if 2 * (held_out_count := held_out_count + len(held_out)) >= MAX_HELD_OUT_EXAMPLES:
            break


def _fit_weighted_scorers(training: _TrainingSet) -> list[tuple[float, _Scorer]]:
    """Return (cross-validated weight, scorer fitted on all of `training`) for each model whose weight is not 0."""
    folds, all_rows = list(_generate_folds(training.classes)), np.arange(len(training.classes))
    trainings = [*(training.take_rows(np.delete(all_rows, rows)) for rows in folds), training]
    models = [fit(trainings) for fit in _DEFAULT_MODEL_WEIGHTS]
    weights = np.array(list(_DEFAULT_MODEL_WEIGHTS.values()), float)
    if folds:
        scores = [
            np.dstack([next(model)(texts) for model in models]) for texts in map(training.features.take_rows, folds)
        ]
        weights = _fit_model_weights(np.concatenate(scores), training.classes[np.concatenate(folds)], weights)
    return [(weight, next(model)) for model, weight in zip(models, weights, strict=True) if weight]


def _fit_model_weights(scores: np.ndarray, classes: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    """Return the non-negative weights under which `scores` (texts × classes × models) make `classes` most likely."""
    from scipy.optimize import minimize

    true_cells = np.arange(len(classes)), classes

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, shift = softmax(scores @ weights, axis=1), weights - defaults
        likelihoods = probabilities[true_cells] + LIKELIHOOD_OFFSET
        loss = STACKING_PENALTY / 2 * shift @ shift - np.log(likelihoods).sum()
        residuals = np.einsum("tc,tcm->tm", probabilities, scores) - scores[true_cells]
        return loss, STACKING_PENALTY * shift + (probabilities[true_cells] / likelihoods) @ residuals

    # The centroids keep a positive weight, so that the sum is never empty.
    bounds = [(0.01 if fit is _fit_centroids else 0, None) for fit in _DEFAULT_MODEL_WEIGHTS]
    return np.asarray(minimize(compute_loss_and_gradient, defaults, jac=True, bounds=bounds).x)
