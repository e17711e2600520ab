"""Scores of word vectors on test sets: see docs/evaluation.md. Each task imports its libraries on first use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean

import numpy as np
from scipy import sparse

from sdrindex.errors import InputError, SettingsError
from sdrindex.evaluation.reading import TASKS, LabelledSet
from sdrindex.evaluation.space import UNKNOWN_ID, Matrix, WordVectorSpace, compute_row_dots, compute_row_norms

MEAN_TEST_SET = "mean"  # the `test_set` of a Score that averages a task's sets
ALL_SECTIONS = ""  # the `section` of a Score that covers a whole set
_MAX_RESTART_VECTORS = 1000  # up to this size, where the initialisation matters most, k-means runs ten times


@dataclass(frozen=True)
class Score:
    """One metric of one space: on a test set, on one section of it, or averaged over a task's sets."""

    vectors: str
    task: str
    test_set: str
    section: str
    metric: str
    score: float
    known_score: float | None  # on the items whose words are all in the vocabulary; None if they are too few
    coverage: float  # the share of such items
    items: int


def evaluate(
    spaces: Sequence[WordVectorSpace],
    sets: Sequence[LabelledSet],
    tasks: Sequence[str] = TASKS,
    half: int | None = None,
) -> list[Score]:
    """Score each of `spaces` on the `sets` of `tasks`, or on one `half` (0 or 1) of each set.

    Scores are ordered by space, then by task. Each task ends with its means.
    """
    for task in tasks:
        if task not in TASKS:
            raise SettingsError(f"there is no task {task!r}: choose from {', '.join(TASKS)}")
    if half not in (None, 0, 1):
        raise SettingsError(f"there is no half {half!r}: choose 0 or 1")
    sets = [test_set if half is None else test_set.select_half(half) for test_set in sets if test_set.task in tasks]
    if not (sets := [test_set for test_set in sets if test_set.items]):
        raise InputError(f"no test set has items for {' or '.join(tasks)}: add one, or choose another task")
    scores: list[Score] = []
    for space in spaces:
        if not space.words:
            raise InputError(f"{space.name} has no words to score: give vectors with a vocabulary")
        for task in dict.fromkeys(tasks):
            task_scores = [score for test_set in sets if test_set.task == task for score in _score_set(space, test_set)]
            scores += [*task_scores, *_average_scores(task_scores)]
    return scores


def _score_set(space: WordVectorSpace, test_set: LabelledSet) -> Iterator[Score]:
    """Yield each metric of `space` on the whole of `test_set`, and for analogies also on each section."""
    words, labels = space.embed_words(chain.from_iterable(test_set.items)), np.array(test_set.labels)
    is_known = (words.word_ids != UNKNOWN_ID).reshape(len(labels), -1).all(axis=1)

    def make_score(metric: str, score: float | None, known_score: float | None, section: str = ALL_SECTIONS) -> Score:
        covered = is_known if section == ALL_SECTIONS else is_known[labels == section]
        key = space.name, test_set.task, test_set.name, section, metric
        return Score(*key, score or 0.0, known_score, coverage=float(covered.mean()), items=len(covered))

    if test_set.task == "similarity":
        left, right, norms = words.row_indices[0::2], words.row_indices[1::2], compute_row_norms(words.vectors)
        cosines = compute_row_dots(words.vectors[left], words.vectors[right]) / (norms[left] * norms[right])
        cosines = cosines.round(12)  # equal overlaps must tie despite rounding errors
        known_score = _compute_spearman(labels[is_known], cosines[is_known])
        yield make_score("spearman", _compute_spearman(labels, cosines), known_score)
    elif test_set.task == "categories":
        score = known_score = _compute_best_purity(words.vectors, words.row_indices, labels)
        if not is_known.all():
            known_score = _compute_best_purity(words.vectors, words.row_indices[is_known], labels[is_known])
        yield make_score("purity", score, known_score)
    else:
        from sdrindex.evaluation.analogy import grade_analogies

        for formula, is_correct in grade_analogies(space, words).items():
            for section in dict.fromkeys([ALL_SECTIONS, *labels.tolist()]):
                in_section = (labels == section) | (section == ALL_SECTIONS)
                known_grades = is_correct[in_section & is_known]
                known_score = float(known_grades.mean()) if len(known_grades) else None
                yield make_score(formula, float(is_correct[in_section].mean()), known_score, section)


def _average_scores(scores: Sequence[Score]) -> Iterator[Score]:
    """Yield, for each metric in `scores`, the unweighted mean over whole test sets."""
    for metric in dict.fromkeys(row.metric for row in scores):
        rows = [row for row in scores if row.metric == metric and row.section == ALL_SECTIONS]
        known_scores = [row.known_score for row in rows if row.known_score is not None]
        yield replace(
            rows[0],
            test_set=MEAN_TEST_SET,
            score=fmean(row.score for row in rows),
            known_score=fmean(known_scores) if known_scores else None,
            coverage=fmean(row.coverage for row in rows),
            items=sum(row.items for row in rows),
        )


def _compute_spearman(ratings: np.ndarray, cosines: np.ndarray) -> float | None:
    """Return the rank correlation of `ratings` and `cosines`; None if either has under two distinct values."""
    from scipy.stats import spearmanr

    if len(np.unique(ratings)) < 2 or len(np.unique(cosines)) < 2:
        return None
    return float(spearmanr(ratings, cosines).statistic)


def compute_purity(categories: np.ndarray, clusters: np.ndarray) -> float:
    """Return the share of words whose entry in `categories` is the most common one in their entry of `clusters`."""
    from sklearn.metrics.cluster import contingency_matrix

    return float(contingency_matrix(categories, clusters).max(axis=0).sum() / len(categories))


def _compute_best_purity(vectors: Matrix, row_indices: np.ndarray, categories: np.ndarray) -> float | None:
    """Return the best purity of k-means and three linkages of `vectors[row_indices]`; None for under two categories."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from threadpoolctl import threadpool_limits

    if (cluster_count := len(np.unique(categories))) < 2:
        return None
    used_rows, inverse, weights = np.unique(row_indices, return_inverse=True, return_counts=True)
    if len(used_rows) <= cluster_count:
        return compute_purity(categories, inverse)
    units = normalize(vectors[used_rows]).astype(np.float32)
    if sparse.issparse(units):  # scikit-learn's k-means takes only 32-bit indices
        units.indices, units.indptr = units.indices.astype(np.int32), units.indptr.astype(np.int32)
    with threadpool_limits(1):  # seeded k-means is deterministic only on one thread
        kmeans = KMeans(cluster_count, n_init=10 if len(used_rows) <= _MAX_RESTART_VECTORS else 1, random_state=0)
        clusterings = [kmeans.fit_predict(units, sample_weight=weights)[inverse]]
    cosines = (units @ units.T).toarray() if sparse.issparse(units) else units @ units.T
    distances = np.maximum(1 - squareform(cosines[np.ix_(inverse, inverse)], checks=False), 0)
    for method in ("ward", "average", "complete"):
        # Ward needs Euclidean distances, which for unit vectors are sqrt(2 - 2 cos).
        tree = linkage(np.sqrt(2 * distances) if method == "ward" else distances, method)
        clusterings.append(fcluster(tree, cluster_count, criterion="maxclust"))
    return max(compute_purity(categories, clusters) for clusters in clusterings)
