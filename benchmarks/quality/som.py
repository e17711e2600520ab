"""Measure the grid of an index, and our self-organising map against k-means and MiniSom alone.

    python -m benchmarks som --db wiki.db [--only grid|som] [--side 128]

The index is only read. The maps are trained on its paragraphs, as vectors of the thesis's preset.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from minisom import MiniSom

from sdrindex.arrays import normalise_l2, quantise_with_shared_scale
from sdrindex.indexing.session import WriteSession
from sdrindex.model import clustering, grid
from sdrindex.model.embedding import fit_embedding
from sdrindex.model.fit import embed_training_documents
from sdrindex.model.map import FittedMap, compute_grid_width
from sdrindex.model.sampling import resolve_settings
from sdrindex.settings import FitSettings, resolve_fit_options
from sdrindex.store import tokens
from sdrindex.store.database import Database
from sdrindex.store.token_batches import compute_sample_mask, load_token_batch, subset_documents
from sdrindex.text.batch import TokenBatch

MAX_GRID_DISTANCE = 3  # Euclidean, in cells
ERROR_SAMPLE_SIZE = 10_000  # paragraphs that an error is averaged over
SMALL_SIDE = 24  # of the grid on which MiniSom alone is run to the end
STEPS_PER_CELL = (1, 2, 4, 8, 16, 32)
TIMED_STEPS = 100
TOLERANCE = 1.15


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compute_neighbour_share(centroids: np.ndarray) -> float:
    """Return the share of `centroids` whose most similar other one is within MAX_GRID_DISTANCE on the grid."""
    coordinates = np.column_stack(np.divmod(np.arange(len(centroids)), compute_grid_width(len(centroids))))
    nearest = grid.find_nearest_rows(quantise_with_shared_scale(centroids)[0], 1)[:, 0]
    return float((np.linalg.norm(coordinates - coordinates[nearest], axis=1) <= MAX_GRID_DISTANCE).mean())


def compute_quantisation_error(vectors: np.ndarray, centroids: np.ndarray) -> float:
    """The mean distance from a unit vector to its nearest unit centroid, by exhaustive search."""
    max_cosines = np.concatenate(
        [(block @ centroids.T).max(axis=1) for block in np.array_split(normalise_l2(vectors), 20)]
    )
    return float(np.sqrt(2 - 2 * max_cosines.clip(max=1)).mean())


def measure_grid(map_: FittedMap) -> None:
    centroids = normalise_l2(map_["centroids"])
    share = compute_neighbour_share(centroids[np.argsort(map_.positions)])
    print(
        f"grid of {map_.cluster_count:,} clusters: {share:.1%} have the most similar within {MAX_GRID_DISTANCE} cells"
    )


def train_minisom(vectors: np.ndarray, side: int, steps: int) -> np.ndarray:
    """Return the unit weights of a `side` x `side` MiniSom after `steps` updates on `vectors`."""
    # MiniSom's schedules stop at a radius of 1, which would raise its error: this one ends where sdrindex's does.
    samples = normalise_l2(vectors[: max(steps, side * side)])
    som = MiniSom(side, side, samples.shape[1], random_seed=0)
    som.random_weights_init(samples)
    for step, radius in enumerate(np.geomspace(side / 2, 0.3, steps)):
        sample = samples[step % len(samples)]
        som._sigma, som._learning_rate = radius, 0.5 - 0.4 * step / steps
        som.update(sample, som.winner(sample), 0, steps)
    return normalise_l2(som.get_weights().reshape(side * side, -1))


def measure_som(batch: TokenBatch, side: int) -> None:
    settings = resolve_settings(resolve_fit_options(None, "thesis", {"clusters": side * side})[1], batch)
    vectors = embed_training_documents(batch, fit_embedding(batch, settings), settings)
    held_out, vectors = np.split(vectors, [min(ERROR_SAMPLE_SIZE, len(vectors) // 10)])
    print(f"{side}x{side} cells, {len(vectors):,} paragraphs of {vectors.shape[1]} dimensions")
    errors, seconds = {}, {}
    for name in ("kmeans", "som"):
        centroids, seconds[name] = time_call(clustering.fit_centroids, vectors, replace(settings, clusterer=name))
        # Strided, because the first rows initialise k-means and would understate its error.
        errors[name] = compute_quantisation_error(vectors[:: max(len(vectors) // ERROR_SAMPLE_SIZE, 1)], centroids)
        print(
            f"{name}: quantisation error {errors[name]:.4f} ({compute_quantisation_error(held_out, centroids):.4f} on "
            f"held-out paragraphs), {compute_neighbour_share(centroids):.1%} near, {seconds[name]:.1f} s",
            flush=True,
        )
    print(f"the SOM's error is {errors['som'] / errors['kmeans'] - 1:+.1%} on that of k-means")

    steps_per_cell = find_minisom_steps(vectors[: len(vectors) * SMALL_SIDE**2 // side**2], settings)
    setup_seconds = time_call(train_minisom, vectors, side, 1)[1]
    step = (time_call(train_minisom, vectors, side, 1 + TIMED_STEPS)[1] - setup_seconds) / TIMED_STEPS
    total = step * steps_per_cell * side * side
    print(
        f"MiniSom alone at {side}x{side}: {step * 1000:.1f} ms a step, measured; {steps_per_cell} steps a cell would "
        f"take {total:,.0f} s, extrapolated: {total / seconds['som']:,.0f} times our SOM"
    )


def find_minisom_steps(vectors: np.ndarray, settings: FitSettings) -> int:
    """Return the first of STEPS_PER_CELL that brings a small grid within TOLERANCE of k-means, else the last."""
    kmeans_error = compute_quantisation_error(
        vectors, clustering.fit_centroids(vectors, replace(settings, clusters=SMALL_SIDE**2))
    )
    for steps in STEPS_PER_CELL:
        ratio = (
            compute_quantisation_error(vectors, train_minisom(vectors, SMALL_SIDE, steps * SMALL_SIDE**2))
            / kmeans_error
        )
        print(f"MiniSom alone at {SMALL_SIDE}x{SMALL_SIDE}, {steps} steps a cell: error {ratio - 1:+.1%}", flush=True)
        if ratio <= TOLERANCE:
            break
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", type=Path, required=True)
    parser.add_argument("--only", choices=["grid", "som"])
    parser.add_argument("--side", type=int, default=128, help="the SOM's width and height")
    options = parser.parse_args()
    with closing(Database(options.db)) as database, database.open_reader() as connection:
        session = WriteSession(database, connection, False)
        documents = tokens.get_document_sizes(connection)
        batch = load_token_batch(
            connection, session.tokeniser, subset_documents(documents, compute_sample_mask(documents, 0))
        )
        if options.only != "som" and session.map:
            measure_grid(session.map)
    if options.only != "grid":
        measure_som(batch, options.side)


if __name__ == "__main__":
    main()
