"""The layout of clusters on a grid, so that similar ones are close.

Simulated annealing swaps cells under two objectives. One moves each cluster to where the blurred grid resembles it,
with the blur narrowing every iteration, and forms the large regions (Barthel et al., 2023, linear assignment sorting).
The other moves each towards its nearest neighbours. All sums are of integers, so a layout repeats exactly.
An extended map adds a third objective, which holds each of its parent's clusters near an anchor point.
"""

import numpy as np

from sdrindex.arrays import (
    RaggedArray,
    count_row_entries,
    normalise_l2,
    quantise_with_shared_scale,
    select_top_k_per_row,
)
from sdrindex.jit import jit_kernel
from sdrindex.model.kernels import PackedMatrix
from sdrindex.model.map import compute_grid_width
from sdrindex.parallel import limit_blas_threads, map_row_chunks

NEIGHBOUR_WEIGHTS = (10, 3, 2, 2, 1, 1)  # of a cluster's edges to its nearest neighbours
_COMPONENT_COUNT = 32  # principal components, which are enough to separate regions
_ITERATIONS, _PROPOSALS_PER_CLUSTER = 40, 5
_FINAL_BLUR_RADIUS = 2.0  # cells
_EDGE_STRENGTH = 300  # against feature products, which reach 127 squared
_TEMPERATURE = 80  # scales the loss that a swap may cause, which peaks mid-way and ends at none
_PRODUCTS_PER_TASK = 1_000_000
_ANCHOR_STRENGTH = 250  # the cost of one cell's squared distance from an anchor, if every cluster has one
_INTERPOLATION_ITERATIONS = 8
_MIN_GROUP_SHARE = 0.02  # of all clusters: about one region. A smaller group of new clusters stays among its neighbours
_MAX_GROUP_ASPECT_RATIO = 8
_TRANSPORT_ITERATIONS, _DIRECTIONS_PER_ITERATION = 40, 4


def arrange_on_grid(centroids: np.ndarray, seed: int) -> np.ndarray:
    """Return the permutation in which the unit `centroids` fill a square grid, row by row."""
    table, random = quantise_with_shared_scale(centroids)[0], np.random.default_rng(seed)
    positions = random.permutation(len(table))
    return _anneal_layout(table, _build_neighbour_graph(table), positions, np.empty((0, 2)), random)


@limit_blas_threads()
def extend_grid(centroids: np.ndarray, parent_positions: np.ndarray, seed: int) -> np.ndarray:
    """Return the position (row * width + column) of each of the unit `centroids`, whose first rows are the parent's.

    The parent's layout is stretched to make space where the new clusters belong, and annealing then refines it.
    """
    size, parent_size, width = len(centroids), len(parent_positions), compute_grid_width(len(centroids))
    if size == parent_size:
        return parent_positions.astype(np.uint16)
    table, random = quantise_with_shared_scale(centroids)[0], np.random.default_rng([seed, size])
    graph, parent_width = _build_neighbour_graph(table), compute_grid_width(parent_size)
    parent_points = (np.column_stack(np.divmod(parent_positions, parent_width)) + 0.5) * (width / parent_width) - 0.5
    points = _move_groups_to_border(_interpolate_points(graph, parent_points), graph, parent_size, random)
    points = _transport_to_grid(points, width, random)
    rows = np.argsort(np.argsort(points[:, 0], kind="stable")) // width
    positions = np.argsort(np.lexsort((points[:, 1], rows)))
    return np.argsort(_anneal_layout(table, graph, positions, points[:parent_size], random)).astype(np.uint16)


def _interpolate_points(graph: RaggedArray, known_points: np.ndarray) -> np.ndarray:
    """Append to `known_points` a point for each other node of `graph`: a robust weighted mean of its neighbours'.

    This is harmonic interpolation (Zhu et al., 2003), reweighted against long edges. Nodes that are linked mostly to
    each other, as a new subject's clusters are, get nearly the same point.
    """
    from scipy import sparse
    from scipy.sparse.linalg import cg

    known_count, size, centre = len(known_points), graph.row_count, known_points.mean(axis=0)
    points = np.pad(known_points - centre, ((0, size - known_count), (0, 0)))
    weights, sources = graph.data.astype(np.float64), graph.get_row_indices()
    for _ in range(_INTERPOLATION_ITERATIONS):
        adjacency = sparse.csr_array((weights, graph.indices, graph.indptr), (size, size))[known_count:]
        laplacian = sparse.diags_array(adjacency.sum(axis=1)) - adjacency[:, known_count:]
        for axis, sums in enumerate((adjacency[:, :known_count] @ points[:known_count]).T):
            points[known_count:, axis] = cg(laplacian, sums, points[known_count:, axis], maxiter=200)[0]
        weights = graph.data / (1 + np.square(points[sources] - points[graph.indices]).sum(axis=1) / 4)
    return np.asarray(points + centre)


def _move_groups_to_border(
    points: np.ndarray, graph: RaggedArray, parent_size: int, random: np.random.Generator
) -> np.ndarray:
    """Move each large, dense group of new `points` past a near border, where its region will split no other."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    sources, targets, points = graph.get_row_indices(), graph.indices, points.copy()
    width, lengths = compute_grid_width(len(points)), np.linalg.norm(points[sources] - points[targets], axis=1)
    mask = (np.minimum(sources, targets) >= parent_size) & (lengths < 1)
    adjacency = sparse.coo_array((mask[mask], (sources[mask], targets[mask])), (len(points), len(points)))
    groups, middle = connected_components(adjacency, directed=False)[1], (width - 1) / 2
    for group in np.flatnonzero(np.bincount(groups) > max(_MIN_GROUP_SHARE * len(points), 4)):
        members = np.flatnonzero(groups == group)
        if points[members].std(axis=0).max() > np.sqrt(len(members) / np.pi) / 4:  # half that of an evenly filled disc
            continue
        # Groups that resemble nothing lie near the middle. The jitter spreads them over all four borders.
        direction = points[members].mean(axis=0) - middle + random.uniform(-width / 4, width / 4, 2)
        parallel, normal = np.argsort(np.abs(direction))
        # A large group fills the whole side, so that the other clusters are compressed evenly.
        length = min(np.sqrt(_MAX_GROUP_ASPECT_RATIO * len(members)), width)
        centre = middle + np.clip(direction[parallel], (length - width) / 2, (width - length) / 2)
        points[members, parallel] = centre + random.uniform(-length / 2, length / 2, len(members))
        points[members, normal] = middle + np.sign(direction[normal]) * (width / 2 + len(members) / length / 2)
    return points


def _transport_to_grid(points: np.ndarray, width: int, random: np.random.Generator) -> np.ndarray:
    """Move (row, column) `points` smoothly until they cover a grid of `width` columns evenly.

    This is sliced optimal transport (Pitié et al., 2005): along each direction, the k-th point moves to the k-th cell.
    """
    cells = np.column_stack(np.divmod(np.arange(len(points)), width))
    points = points + random.uniform(-0.01, 0.01, points.shape)  # separates equal points
    for offset in random.random(_TRANSPORT_ITERATIONS):
        angles = (np.arange(_DIRECTIONS_PER_ITERATION) + offset) * np.pi / _DIRECTIONS_PER_ITERATION
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        projections = directions @ points.T
        targets = np.empty_like(projections)
        np.put_along_axis(targets, np.argsort(projections), np.sort(directions @ cells.T), axis=1)
        points += (targets - projections).T @ directions / _DIRECTIONS_PER_ITERATION
    return np.asarray(points)


def _anneal_layout(
    table: np.ndarray, graph: RaggedArray, positions: np.ndarray, anchors: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Improve the `positions` of the int8 centroids `table`, and return the cluster in each cell, row by row.

    `anchors` has a (row, column) point for each of the first clusters, which holds it there.
    """
    size, width = len(table), compute_grid_width(len(table))
    centred = np.rint(table - table.mean(axis=0))
    features = _quantise_unit_rows(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_COMPONENT_COUNT:])
    del centred
    order = np.argsort(positions).astype(np.int32)
    layout = (order, *np.divmod(positions.astype(np.int32), np.int32(width)))
    steps = np.arange(width)
    # Few anchors are weak ones, since they must yield to their many new neighbours.
    anchor_strength = _ANCHOR_STRENGTH * np.sqrt(len(anchors) / size)
    anchor_costs = (anchor_strength * np.square(anchors[:, :, None] - steps)).astype(np.int32)  # by axis and coordinate
    # By row and column distance. Heavy-tailed: lengthening a long edge costs little.
    edge_costs = np.log1p((steps[:, None] ** 2 + steps**2) / 4) + 0.5 * (np.hypot(steps[:, None], steps) > 3)
    radii = np.geomspace(max(width / 3, _FINAL_BLUR_RADIUS), _FINAL_BLUR_RADIUS, _ITERATIONS)
    for iteration, radius in enumerate(radii, 1):
        progress = iteration / _ITERATIONS
        costs = (edge_costs * _EDGE_STRENGTH * progress**2).astype(np.int32)
        objective = (features, _blur_grid(features[order], width, radius), costs, anchor_costs, *graph)
        draws = random.integers(0, 2**30, (size * _PROPOSALS_PER_CLUSTER, 4), np.int32)
        temperature = int(_TEMPERATURE * _EDGE_STRENGTH * progress**2 * (1 - progress)) + 1
        _swap_cells(layout, objective, draws, int(radius) + 1, temperature)
    return order


def find_nearest_rows(table: np.ndarray, top_k: int) -> np.ndarray:
    """Return, for each row of the int8 `table`, the `top_k` other rows of highest dot product, best first."""
    matrix = PackedMatrix(table)

    def search_rows(rows: slice) -> np.ndarray:
        products = matrix.multiply(table[rows])
        np.fill_diagonal(products[:, rows], products.min(axis=1) - 1)
        nearest = select_top_k_per_row(products, top_k).indices.reshape(-1, top_k)
        ranks = np.argsort(-np.take_along_axis(products, nearest, axis=1), axis=1, kind="stable")
        return np.take_along_axis(nearest, ranks, axis=1)

    return np.concatenate(map_row_chunks(search_rows, len(table), max(_PRODUCTS_PER_TASK // len(table), 64)))


def _build_neighbour_graph(table: np.ndarray) -> RaggedArray:
    """Return the symmetric weighted adjacency matrix that links each int8 row of `table` to its nearest neighbours."""
    size = len(table)
    weights = np.array(NEIGHBOUR_WEIGHTS[: size - 1], np.int32)
    sources, targets = np.repeat(np.arange(size), len(weights)), find_nearest_rows(table, len(weights)).ravel()
    sources, targets = np.concatenate([sources, targets]), np.concatenate([targets, sources])
    order = np.argsort(sources)
    indptr = np.searchsorted(sources[order], np.arange(size + 1))
    return count_row_entries(RaggedArray(indptr, targets[order], np.tile(weights, 2 * size)[order]))


def _quantise_unit_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` scaled to norm 127, as int16."""
    return np.asarray(np.rint(normalise_l2(rows) * 127), np.int16)


def _blur_grid(features: np.ndarray, width: int, radius: float) -> np.ndarray:
    """Return, for each cell, the int16 mean direction of the `features` of the cells within `radius` of it."""
    grid = np.zeros((width * width, features.shape[1]), np.float32)
    grid[: len(features)] = features
    window = (np.abs(np.arange(width)[:, None] - np.arange(width)) <= radius).astype(np.float32)
    grid = window @ (window @ grid.reshape(width, -1)).reshape(width, width, -1)
    return _quantise_unit_rows(grid.reshape(width * width, -1))


@jit_kernel
def _swap_cells(
    layout: tuple[np.ndarray, ...], objective: tuple[np.ndarray, ...], draws: np.ndarray, radius: int, temperature: int
) -> None:
    """For each row of random `draws`, propose a cell near a cluster or one of its neighbours, and swap if it gains."""
    order, rows, columns = layout
    features, blurred, edge_costs, anchor_costs, indptr, neighbours, weights = objective
    width = len(edge_costs)
    for step in range(len(draws)):
        a = centre = step % len(order)
        span = radius
        if draws[step, 0] & 3:
            centre, span = neighbours[indptr[a] + (draws[step, 0] >> 2) % (indptr[a + 1] - indptr[a])], 2
        row = rows[centre] + draws[step, 1] % (2 * span + 1) - span
        column = columns[centre] + draws[step, 2] % (2 * span + 1) - span
        source, target = rows[a] * width + columns[a], row * width + column
        if row < 0 or column < 0 or column >= width or target >= len(order):
            continue
        b = order[target]
        gain = np.int64(draws[step, 3] % temperature)
        for i in range(features.shape[1]):
            gain += (features[a, i] - features[b, i]) * (blurred[target, i] - blurred[source, i])
        for side in range(2):
            moved, partner = (a, b) if side else (b, a)
            if moved < len(anchor_costs):
                gain += anchor_costs[moved, 0, rows[moved]] - anchor_costs[moved, 0, rows[partner]]
                gain += anchor_costs[moved, 1, columns[moved]] - anchor_costs[moved, 1, columns[partner]]
            for edge in range(indptr[moved], indptr[moved + 1]):
                other = neighbours[edge]
                if other != partner:
                    old_cost = edge_costs[abs(rows[other] - rows[moved]), abs(columns[other] - columns[moved])]
                    new_cost = edge_costs[abs(rows[other] - rows[partner]), abs(columns[other] - columns[partner])]
                    gain += weights[edge] * (old_cost - new_cost)
        if gain > 0:
            order[source], order[target] = b, a
            rows[a], rows[b] = rows[b], rows[a]
            columns[a], columns[b] = columns[b], columns[a]
