// Connected components of a set of clusters on the grid.

const NEIGHBOUR_OFFSETS = [[-1, 0], [1, 0], [0, -1], [0, 1]];

/** Return the largest subset of `clusterIds` whose squares on `grid` are connected by shared edges. */
export function findLargestPatch(clusterIds, grid) {
  const unvisited = new Set(clusterIds);
  let largestPatch = [];
  for (const startId of unvisited) {
    unvisited.delete(startId);
    const patch = [startId];
    for (const clusterId of patch) {
      const { col, row } = grid.locateCluster(clusterId);
      patch.push(...NEIGHBOUR_OFFSETS.map(([x, y]) => grid.getClusterId(col + x, row + y)).filter((id) => unvisited.delete(id)));
    }
    if (patch.length > largestPatch.length) largestPatch = patch;
  }
  return largestPatch;
}

/** Return the member of the largest patch of `clusterIds` that is nearest to that patch's median column and row. */
export function findCentralCluster(clusterIds, grid) {
  const squares = findLargestPatch(clusterIds, grid).map((id) => ({ id, ...grid.locateCluster(id) }));
  const computeMedian = (axis) => squares.map((square) => square[axis]).sort((a, b) => a - b)[squares.length >> 1];
  const medianColumn = computeMedian("col"), medianRow = computeMedian("row");
  const computeDistance = ({ col, row }) => Math.hypot(col - medianColumn, row - medianRow);
  return squares.reduce((nearest, square) => (computeDistance(square) < computeDistance(nearest) ? square : nearest)).id;
}
