// Canvas rendering of the grid: clusters, region borders, labels and outlines.

const CLUSTER_LABEL_MIN_SIZE_PX = 56; // square size from which clusters are labelled instead of regions
const CLUSTER_GAP_MIN_SIZE_PX = 5; // square size from which clusters are separated by a gap
const ALL_LABELS_MIN_WIDTH_PX = 440; // a narrower grid labels only the regions with many active clusters
// Label placement costs, relative to a cost of 1 for covering an active cluster.
const OFF_CENTRE_COST = 14; // at one region width from the region's centre; quadratic in the distance
const SHIFTED_COST = 1000; // for a box that had to be moved to fit the canvas, which is a last resort
const OTHER_REGION_COST = 0.15; // per covered cluster of another region

/**
 * @typedef {object} Scene
 * @property {?object} grid The API's grid, plus `regionByCluster`, `locateCluster` and `getClusterId`.
 * @property {boolean} hasCustomRegions Whether the regions are the view's, delimited by colour instead of borders.
 * @property {Map<number, string>} colourByCluster Theme variable names or CSS colour functions.
 * @property {Set<number>} activeClusters The layers' clusters, which region labels avoid.
 * @property {boolean} showLabels
 * @property {?number} hoveredCluster
 * @property {?number} selectedCluster
 * @property {number} squareSize In CSS pixels, as are `originX` and `originY`, the grid's top left corner.
 */

/** Resize `canvas` to its device pixels and draw the `Scene` `scene` on it; a scene without a grid only clears it. */
export function drawScene(canvas, scene) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const pixelRatio = devicePixelRatio;
  canvas.width = Math.round(width * pixelRatio);
  canvas.height = Math.round(height * pixelRatio);
  if (!scene.grid) return;
  const style = getComputedStyle(canvas);
  const colourCache = {};
  const context = canvas.getContext("2d");
  context.scale(pixelRatio, pixelRatio);
  const frame = {
    ...scene, context, width, height,
    fontFamily: style.fontFamily,
    resolveColour: (name) => (colourCache[name] ??= name.includes("(") ? name : style.getPropertyValue(`--${name}`)),
    snapToPixel: (value) => Math.round(value * pixelRatio) / pixelRatio,
  };
  const visibleClusters = computeVisibleClusters(frame);
  drawClusters(frame, visibleClusters);
  if (!scene.hasCustomRegions) drawRegionBorders(frame, visibleClusters);
  if (scene.showLabels) (scene.squareSize >= CLUSTER_LABEL_MIN_SIZE_PX ? drawClusterLabels : drawRegionLabels)(frame, visibleClusters);
  drawClusterOutline(frame, scene.hoveredCluster, "text-muted", 1.5);
  drawClusterOutline(frame, scene.selectedCluster, "text", 2.5);
}

/** Return the id, coordinates and pixel bounds of each cluster that intersects the canvas. */
function computeVisibleClusters({ grid, squareSize, originX, originY, width, height, snapToPixel }) {
  const clusters = [];
  const getVisibleRange = (origin, extent, clusterCount) =>
    [Math.max(0, Math.floor(-origin / squareSize)), Math.min(clusterCount, (extent - origin) / squareSize)];
  const [startRow, endRow] = getVisibleRange(originY, height, grid.height);
  const [startCol, endCol] = getVisibleRange(originX, width, grid.width);
  for (let row = startRow; row < endRow; row++) {
    for (let col = startCol; col < endCol && row * grid.width + col < grid.size; col++) {
      const left = snapToPixel(originX + col * squareSize), top = snapToPixel(originY + row * squareSize);
      const right = snapToPixel(originX + (col + 1) * squareSize), bottom = snapToPixel(originY + (row + 1) * squareSize);
      clusters.push({ id: grid.getClusterId(col, row), col, row, left, top, right, bottom });
    }
  }
  return clusters;
}

function drawClusters({ context, colourByCluster, squareSize, resolveColour }, visibleClusters) {
  const gap = squareSize >= CLUSTER_LABEL_MIN_SIZE_PX ? 2 : squareSize >= CLUSTER_GAP_MIN_SIZE_PX ? 1 : 0;
  for (const { id, left, top, right, bottom } of visibleClusters) {
    context.fillStyle = resolveColour(colourByCluster.get(id) ?? "surface-muted");
    context.fillRect(left, top, right - left - gap, bottom - top - gap);
  }
}

function drawRegionBorders({ context, grid, squareSize, resolveColour }, visibleClusters) {
  const { regionByCluster } = grid;
  const thickness = squareSize >= CLUSTER_LABEL_MIN_SIZE_PX ? 2 : 1;
  context.fillStyle = resolveColour("border");
  const hasBorder = (clusterId, adjacentId) => adjacentId !== null && regionByCluster[clusterId] !== regionByCluster[adjacentId];
  for (const { id, col, row, left, top, right, bottom } of visibleClusters) {
    if (hasBorder(id, grid.getClusterId(col + 1, row))) {
      context.fillRect(right - thickness, top - thickness, thickness, bottom - top + thickness);
    }
    if (hasBorder(id, grid.getClusterId(col, row + 1))) {
      context.fillRect(left - thickness, bottom - thickness, right - left + thickness, thickness);
    }
  }
}

/** Label regions greedily, in descending order of active cluster count, skipping any label that has no free position. */
function drawRegionLabels(frame) {
  const { context, grid, hasCustomRegions, activeClusters, squareSize, resolveColour, fontFamily } = frame;
  const activeCounts = grid.regions.map(() => 0);
  for (const clusterId of activeClusters) activeCounts[grid.regionByCluster[clusterId]]++;
  const regionOrder = [...activeCounts.keys()].sort((a, b) => activeCounts[b] - activeCounts[a]);
  const emphasisThreshold = Math.max(2, activeCounts[regionOrder[0]] / 4, (1.5 * activeClusters.size) / activeCounts.length);
  const fontSize = Math.min(14, Math.max(10, (squareSize * grid.width) / 58));
  const lineHeight = fontSize * 1.15;
  const occupiedBoxes = [];
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round", lineWidth: 3.5 });
  for (const regionIndex of regionOrder) {
    const isEmphasised = hasCustomRegions || activeCounts[regionIndex] >= emphasisThreshold;
    if (!isEmphasised && activeClusters.size && squareSize * grid.width < ALL_LABELS_MIN_WIDTH_PX) continue;
    context.font = `${hasCustomRegions ? 600 : isEmphasised ? 700 : 400} ${fontSize}px ${fontFamily}`;
    const lines = grid.regions[regionIndex].label.split(", ").map((line) => truncateToWidth(context, line, fontSize * 10));
    const halfWidth = Math.max(...lines.map((line) => context.measureText(line).width)) / 2 + 3;
    const box = findLabelBox(frame, regionIndex, halfWidth, (lines.length * lineHeight) / 2 + 2, occupiedBoxes);
    if (!box) continue;
    occupiedBoxes.push(box);
    context.strokeStyle = resolveColour("surface");
    context.fillStyle = resolveColour(isEmphasised ? "text" : "text-muted");
    for (const drawText of [context.strokeText, context.fillText]) {
      lines.forEach((line, index) => drawText.call(context, line, box.x, box.y + (index - (lines.length - 1) / 2) * lineHeight));
    }
  }
}

/** Return the lowest-cost box on the largest patch of region `regionIndex`, inside the canvas and clear of `occupiedBoxes`; else null. */
function findLabelBox({ grid, activeClusters, squareSize, originX, originY, width, height }, regionIndex, halfWidth, halfHeight, occupiedBoxes) {
  const { row: centreRow, col: centreCol, patch } = grid.regions[regionIndex];
  let bestBox = null;
  for (const clusterId of patch) {
    const { col, row } = grid.locateCluster(clusterId);
    const squareX = originX + (col + 0.5) * squareSize, squareY = originY + (row + 0.5) * squareSize;
    if (squareX < 0 || squareX > width || squareY < 0 || squareY > height) continue;
    const x = Math.min(Math.max(squareX, halfWidth), width - halfWidth), y = Math.min(Math.max(squareY, halfHeight), height - halfHeight);
    let cost = ((col - centreCol) ** 2 + (row - centreRow) ** 2) * (OFF_CENTRE_COST / patch.length);
    if (x !== squareX || y !== squareY) cost += SHIFTED_COST;
    if (cost >= bestBox?.cost) continue;
    if (occupiedBoxes.some((box) => Math.abs(box.x - x) < box.halfWidth + halfWidth && Math.abs(box.y - y) < box.halfHeight + halfHeight)) continue;
    const colRadius = Math.round(halfWidth / squareSize), rowRadius = Math.round(halfHeight / squareSize);
    for (let coveredRow = row - rowRadius; coveredRow <= row + rowRadius; coveredRow++) {
      for (let coveredCol = col - colRadius; coveredCol <= col + colRadius; coveredCol++) {
        const coveredId = grid.getClusterId(coveredCol, coveredRow);
        cost += activeClusters.has(coveredId) ? 1 : grid.regionByCluster[coveredId] === regionIndex ? 0 : OTHER_REGION_COST;
      }
    }
    if (!bestBox || cost < bestBox.cost) bestBox = { x, y, halfWidth, halfHeight, cost };
  }
  return bestBox;
}

function drawClusterLabels({ context, grid, colourByCluster, squareSize, resolveColour, fontFamily }, visibleClusters) {
  const fontSize = Math.min(14, Math.max(10, squareSize / 7));
  Object.assign(context, { textAlign: "center", textBaseline: "middle", font: `${fontSize}px ${fontFamily}` });
  for (const { id, left, top, right, bottom } of visibleClusters) {
    const lines = grid.labels[id].split(", ").slice(0, 3);
    context.fillStyle = colourByCluster.has(id) ? getContrastColour(context, resolveColour(colourByCluster.get(id))) : resolveColour("text-muted");
    lines.forEach((line, index) => {
      const offset = (index - (lines.length - 1) / 2) * fontSize * 1.25;
      context.fillText(truncateToWidth(context, line, squareSize - 7), (left + right) / 2 - 1, (top + bottom) / 2 + offset);
    });
  }
}

/** Return black or white for text on `background`, according to its BT.601 luma. */
function getContrastColour(context, background) {
  context.fillStyle = background; // the getter normalises it to #rrggbb
  const [red, green, blue] = [1, 3, 5].map((offset) => parseInt(context.fillStyle.slice(offset, offset + 2), 16));
  return 0.299 * red + 0.587 * green + 0.114 * blue > 120 ? "#000" : "#fff";
}

/** Truncate `text` with an ellipsis to `maxWidth` pixels in the font of `context`. */
function truncateToWidth(context, text, maxWidth) {
  if (context.measureText(text).width <= maxWidth) return text;
  const characters = [...text].slice(0, 40);
  while (characters.length > 1 && context.measureText(`${characters.join("")}…`).width > maxWidth) characters.pop();
  return `${characters.join("")}…`;
}

function drawClusterOutline({ context, grid, squareSize, originX, originY, resolveColour }, clusterId, colour, thickness) {
  if (clusterId === null || clusterId >= grid.size) return;
  const padding = Math.max(1, (14 - squareSize) / 2);
  const { col, row } = grid.locateCluster(clusterId);
  const left = originX + col * squareSize - padding;
  const top = originY + row * squareSize - padding;
  for (const [strokeColour, lineWidth] of [["surface", thickness + 2.5], [colour, thickness]]) {
    Object.assign(context, { strokeStyle: resolveColour(strokeColour), lineWidth, lineJoin: "round" });
    context.strokeRect(left, top, squareSize + 2 * padding - 1, squareSize + 2 * padding - 1);
  }
}
