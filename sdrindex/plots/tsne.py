"""A t-SNE scatter plot of words."""

from collections.abc import Sequence

import numpy as np
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from sdrindex.formatting import format_caption
from sdrindex.plots import colours
from sdrindex.plots.figure import NotebookFigure, position_labels

_MARGIN = 0.1  # of the points' span, for labels at the edge


def embed_tsne(vectors: np.ndarray) -> np.ndarray:
    """Return 2-D t-SNE coordinates of the unit rows of `vectors`, where distance orders pairs as the cosine does."""
    count = len(vectors)
    # scikit-learn's PCA initialisation, plus noise, which keeps equal rows from dividing by zero.
    left_vectors, singular_values, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    initial_points = 1e-4 * (
        left_vectors[:, :2] * singular_values[:2] + np.random.default_rng(0).normal(0, 1e-3, (count, 2))
    )
    perplexity = min(30.0, max(1.5, count / 4))
    # The automatic rate has a floor of 50, which flings a few points far apart.
    tsne = TSNE(perplexity=perplexity, init=initial_points, learning_rate=count / 12, method="exact", random_state=0)
    with threadpool_limits(1):
        return np.asarray(tsne.fit_transform(vectors))


def plot_tsne(title: str, words: Sequence[str], vectors: np.ndarray, highlight_count: int = 0) -> NotebookFigure:
    """Plot `words` at the t-SNE of their `vectors`, and highlight the first `highlight_count`."""
    points = embed_tsne(vectors)
    captions = [format_caption(word, 28) for word in words]
    scale = max(1.0, (sum(len(caption) + 3 for caption in captions) / 480) ** 0.5)
    figure = NotebookFigure(8 * scale, 6 * scale)
    axes = figure.add_subplot(xticks=[], yticks=[], facecolor=colours.BACKGROUND)
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.margins(_MARGIN)
    axes.scatter(
        points[highlight_count:, 0], points[highlight_count:, 1], s=22, color=colours.BLUE, linewidths=0, zorder=3
    )
    axes.scatter(
        points[:highlight_count, 0],
        points[:highlight_count, 1],
        s=45,
        color=colours.VERMILION,
        marker="D",
        linewidths=0,
        zorder=3,
    )
    figure.freeze_layout()
    labels = [
        axes.text(x, y, caption, ha="center", va="center", fontweight="bold" if index < highlight_count else "normal")
        for index, (caption, (x, y)) in enumerate(zip(captions, points.tolist(), strict=True))
    ]
    # Each marker counts with its outline, so that its own label lands beside it.
    outline = np.ptp(points, axis=0) / scale * 0.005 * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
    position_labels(axes, labels, (points[:, None] + outline).reshape(-1, 2))
    return figure
