// The interactive grid: layers, zoom and pan, and cluster selection by pointer or keyboard.

import { $, createElement, formatCount, formatNumber, renderSwatch, setChildren, truncateText } from "../components/elements.js";
import { renderExportBar } from "../components/table-export.js";
import { findLargestPatch } from "./patches.js";
import { drawScene } from "./renderer.js";

const MARGIN_PX = 8;
const MAX_SQUARE_SIZE_PX = 130;
const DRAG_THRESHOLD_PX = 5; // a shorter movement is a click
const MAX_LAYER_NAME_LENGTH = 48;
const ZOOM_FACTOR = 1.6; // per button click or key press
const ARROW_KEY_DELTAS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Return {regions, regionByCluster}: `regions` of `grid`, each with its largest `patch`, and each cluster's index into them. */
function buildRegionModel(regions, grid) {
  const regionByCluster = [];
  regions.forEach(({ clusters }, regionIndex) => clusters.forEach((clusterId) => (regionByCluster[clusterId] = regionIndex)));
  return { regionByCluster, regions: regions.map((region) => ({ ...region, patch: findLargestPatch(region.clusters, grid) })) };
}

/** Return the API's `grid` with its region model, and with conversions between cluster ids and coordinates. */
function buildGridModel(grid) {
  const { positions, width, regions } = grid;
  const clusterIdByPosition = new Array(positions.length);
  positions.forEach((position, clusterId) => (clusterIdByPosition[position] = clusterId));
  const geometry = {
    locateCluster: (clusterId) => ({ col: positions[clusterId] % width, row: Math.floor(positions[clusterId] / width) }),
    getClusterId: (col, row) => (col >= 0 && col < width ? clusterIdByPosition[row * width + col] ?? null : null), // null outside the grid
  };
  return { ...grid, ...geometry, ...buildRegionModel(regions, geometry) };
}

/** The state and input handling of the `#grid` canvas, with its legend, tooltip and toolbar. */
export class GridView {
  grid = null; // from buildGridModel
  #sourceGrid = null; // the last argument of setGrid
  #canvas = $("#grid");
  #layers = [];
  #customRegions = null;
  #colourByCluster = new Map();
  #camera = { zoom: 1, col: 0, row: 0 }; // `col` and `row` are the grid coordinates of the canvas's centre
  #pointerPositions = new Map(); // by id of pressed pointer
  #dragDistance = 0;
  #hoveredCluster = null;
  #lastHoveredCluster = null; // where keyboard navigation resumes
  #selectedCluster = null;
  #selectedClusters = null; // highlighted whenever no hover highlight is active
  #showLabels = true;
  #animationFrameId = 0;

  /** `onClusterSelect` receives a cluster id; `onCameraChange` receives "zoom,col,row", or "" when fully zoomed out. */
  constructor(onClusterSelect, onCameraChange) {
    Object.assign(this, { onClusterSelect, onCameraChange });
    const canvas = this.#canvas;
    new ResizeObserver(() => this.#scheduleDraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#scheduleDraw());
    const addGridListener = (type, handler) => canvas.addEventListener(type, (event) => this.grid && handler.call(this, event));
    addGridListener("wheel", this.#handleWheel);
    addGridListener("keydown", this.#handleKeyDown);
    addGridListener("pointerdown", this.#handlePointerDown);
    addGridListener("pointermove", this.#handlePointerMove);
    addGridListener("pointerup", this.#handlePointerUp);
    addGridListener("pointercancel", this.#handlePointerUp);
    addGridListener("click", this.#handleClick);
    for (const type of ["pointerleave", "blur"]) canvas.addEventListener(type, () => this.#setHoveredCluster(null));
    $("#zoom-in").onclick = () => this.#zoomBy(ZOOM_FACTOR);
    $("#zoom-out").onclick = () => this.#zoomBy(1 / ZOOM_FACTOR);
    $("#zoom-fit").onclick = () => this.#zoomBy(0);
    $("#toggle-labels").onclick = () => {
      $("#toggle-labels").ariaPressed = this.#showLabels = !this.#showLabels;
      this.#scheduleDraw();
    };
  }

  /** Display `grid`, null for an index without a map; a different grid clears the layers and the selection. */
  setGrid(grid) {
    if (grid === this.#sourceGrid) return;
    this.#setHoveredCluster(null);
    this.#sourceGrid = grid;
    this.grid = grid && buildGridModel(grid);
    this.#selectedCluster = this.#lastHoveredCluster = this.#selectedClusters = null;
    this.setLayers([]);
    this.#scheduleDraw();
  }

  /** Colour clusters by `layers` of {name, colour, clusters}, later ones on top; optional `regions` are labelled instead of the grid's. */
  setLayers(layers, regions) {
    this.#layers = layers;
    this.#customRegions = regions ? buildRegionModel(regions, this.grid) : null;
    this.highlightClusters(null);
    const renderLegendItem = ({ name, colour, clusters }) => createElement("li", {},
      renderSwatch(colour),
      layers.length > 1 && createElement("b", {}, `${formatNumber(clusters.length)} `),
      createElement("bdi", {}, truncateText(name, MAX_LAYER_NAME_LENGTH)));
    const activeCount = new Set(layers.flatMap(({ clusters }) => clusters)).size;
    setChildren($("#legend"), regions
      ? createElement("li", {}, "Each cluster has the colour of its main topic.")
      : layers.length > 0 && [createElement("li", {}, createElement("b", {}, formatCount(activeCount, "active cluster")), ":"), layers.map(renderLegendItem)]);
    $("#active-help").hidden = Boolean(regions) || !layers.length;
    const layerColumn = regions ? "topic" : "active";
    setChildren($("#grid-export"), this.grid && renderExportBar({
      name: "grid", columns: ["cluster", "row", "col", "label", "region", ...(layers.length ? [layerColumn] : [])],
      loadRows: () => this.#listRows(layerColumn), summary: formatCount(this.grid.size, "cluster"),
    }));
  }

  /** Return a row per cluster, with the name of its layer as the property `layerColumn`. */
  #listRows(layerColumn) {
    const { labels, regions, regionByCluster, locateCluster } = this.grid;
    const layerNames = new Map(this.#layers.flatMap(({ name, clusters }) => clusters.map((clusterId) => [clusterId, name])));
    return labels.map((label, cluster) =>
      ({ cluster, ...locateCluster(cluster), label, region: regions[regionByCluster[cluster]].label, [layerColumn]: layerNames.get(cluster) }));
  }

  /** Dim the layers' clusters outside `clusters`, or shade `clusters` if there are no layers; null reverts to the selected clusters. */
  highlightClusters(clusters) {
    const highlightedClusters = clusters ?? this.#selectedClusters;
    const highlightedSet = highlightedClusters && new Set(highlightedClusters);
    this.#colourByCluster = new Map(this.#layers.flatMap((layer) =>
      layer.clusters.map((clusterId) => [clusterId, !highlightedSet || highlightedSet.has(clusterId) ? layer.colour : "dimmed"])));
    if (!this.#layers.length) highlightedClusters?.forEach((clusterId) => this.#colourByCluster.set(clusterId, "dimmed"));
    this.#scheduleDraw();
  }

  /** Outline cluster `clusterId` and pan it into view, and keep `clusters` highlighted; null clears either. */
  setSelection(clusterId, clusters = null) {
    if (clusterId !== this.#selectedCluster && this.grid?.labels[clusterId] !== undefined) this.#panIntoView(clusterId);
    this.#selectedCluster = clusterId;
    this.#selectedClusters = clusters;
    this.highlightClusters(null);
  }

  /** Set the camera from `serialisedCamera`, "zoom,col,row"; an invalid value shows the whole grid. */
  setCamera(serialisedCamera) {
    const [zoom, col, row] = serialisedCamera.split(",").map(Number);
    this.#camera = [zoom, col, row].every(Number.isFinite) ? { zoom, col, row } : { zoom: 1, col: 0, row: 0 };
    this.#scheduleDraw();
  }

  /** Outline cluster `clusterId` and show its tooltip; null clears both. */
  #setHoveredCluster(clusterId) {
    if (clusterId === this.#hoveredCluster) return;
    this.#hoveredCluster = clusterId;
    const tooltip = $("#tooltip");
    tooltip.hidden = clusterId === null;
    if (clusterId !== null) {
      this.#lastHoveredCluster = clusterId;
      const layer = this.#layers.findLast(({ clusters }) => clusters.includes(clusterId));
      const details = [`cluster ${clusterId}`, layer && `${this.#customRegions ? "" : "active "}${truncateText(layer.name, MAX_LAYER_NAME_LENGTH)}`].filter(Boolean).join(" · ");
      tooltip.replaceChildren(createElement("bdi", {}, this.grid.labels[clusterId] || "no label"), createElement("small", {}, details));
    }
    this.#scheduleDraw();
  }

  /** Clamp the camera to the grid, and return the square size, canvas size and grid origin in CSS pixels. */
  #updateViewport() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const { width: columnCount, height: rowCount } = this.grid;
    const camera = this.#camera;
    const minSquareSize = Math.max(0.1, Math.min((width - 2 * MARGIN_PX) / columnCount, (height - 2 * MARGIN_PX) / rowCount));
    camera.zoom = clamp(camera.zoom, 1, Math.max(1, MAX_SQUARE_SIZE_PX / minSquareSize));
    const squareSize = minSquareSize * camera.zoom;
    // The grid need only cover the area that it has when zoomed out, so that a zoom about any of its points is never clamped.
    const clampCentre = (centre, squareCount) => clamp(centre, squareCount / 2 / camera.zoom, squareCount - squareCount / 2 / camera.zoom);
    camera.col = clampCentre(camera.col, columnCount);
    camera.row = clampCentre(camera.row, rowCount);
    return { squareSize, width, height, originX: width / 2 - camera.col * squareSize, originY: height / 2 - camera.row * squareSize };
  }

  #getClusterCentre(clusterId) {
    const { squareSize, originX, originY } = this.#updateViewport();
    const { col, row } = this.grid.locateCluster(clusterId);
    return [originX + (col + 0.5) * squareSize, originY + (row + 0.5) * squareSize];
  }

  #getClusterAtPointer({ offsetX, offsetY }) {
    const { squareSize, originX, originY } = this.#updateViewport();
    return this.grid.getClusterId(Math.floor((offsetX - originX) / squareSize), Math.floor((offsetY - originY) / squareSize));
  }

  #scheduleDraw() {
    this.#animationFrameId ||= requestAnimationFrame(() => {
      this.#animationFrameId = 0;
      if (!this.#canvas.clientWidth) return;
      const viewport = this.grid && this.#updateViewport();
      drawScene(this.#canvas, {
        ...viewport,
        grid: this.grid && { ...this.grid, ...this.#customRegions },
        hasCustomRegions: Boolean(this.#customRegions),
        colourByCluster: this.#colourByCluster,
        activeClusters: new Set(this.#customRegions ? [] : this.#layers.flatMap(({ clusters }) => clusters)),
        showLabels: this.#showLabels,
        hoveredCluster: this.#hoveredCluster,
        selectedCluster: this.#selectedCluster,
      });
      this.#canvas.classList.toggle("zoomed", this.#camera.zoom > 1);
      if (viewport && this.#hoveredCluster !== null) this.#positionTooltip(viewport);
    });
  }

  #positionTooltip({ squareSize, width, height }) {
    const tooltip = $("#tooltip");
    const [x, y] = this.#getClusterCentre(this.#hoveredCluster);
    const offset = squareSize / 2 + 10;
    const topIfAbove = y - offset - tooltip.offsetHeight;
    tooltip.style.left = `${clamp(x - tooltip.offsetWidth / 2, 0, width - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${clamp(topIfAbove < 0 ? y + offset : topIfAbove, 0, height - tooltip.offsetHeight)}px`;
  }

  /** Translate the grid by `deltaX` and `deltaY` pixels, and call `onCameraChange`. */
  #panBy(deltaX, deltaY) {
    const { squareSize } = this.#updateViewport();
    const camera = this.#camera;
    camera.col -= deltaX / squareSize;
    camera.row -= deltaY / squareSize;
    this.#updateViewport();
    this.onCameraChange(camera.zoom > 1 ? [camera.zoom, camera.col, camera.row].map((value) => +value.toFixed(3)).join() : "");
    this.#scheduleDraw();
  }

  /** Zoom by `factor` about `anchorPoint`, [x, y]; by default the hovered or selected cluster, else the canvas's centre. */
  #zoomBy(factor, anchorPoint) {
    if (!this.grid) return;
    const before = this.#updateViewport();
    const anchorCluster = this.#hoveredCluster ?? this.#selectedCluster;
    const [x, y] = anchorPoint ?? (anchorCluster === null ? [before.width / 2, before.height / 2] : this.#getClusterCentre(anchorCluster));
    this.#camera.zoom *= factor;
    const after = this.#updateViewport();
    const scale = after.squareSize / before.squareSize;
    this.#panBy(x - after.originX - (x - before.originX) * scale, y - after.originY - (y - before.originY) * scale);
  }

  #panIntoView(clusterId) {
    if (!this.#canvas.clientWidth) return;
    const { squareSize, width, height } = this.#updateViewport();
    const [x, y] = this.#getClusterCentre(clusterId);
    const deltaX = clamp(x, squareSize / 2, width - squareSize / 2) - x;
    const deltaY = clamp(y, squareSize / 2, height - squareSize / 2) - y;
    if (deltaX || deltaY) this.#panBy(deltaX, deltaY);
  }

  #handleWheel(event) {
    if (event.deltaY > 0 && this.#camera.zoom === 1) return; // fully zoomed out, so the page scrolls
    event.preventDefault();
    const sensitivity = event.deltaMode ? 0.08 : event.ctrlKey ? 0.01 : 0.003; // line deltas; trackpad pinch; pixel deltas
    this.#zoomBy(Math.exp(-event.deltaY * sensitivity), [event.offsetX, event.offsetY]);
  }

  #handleKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const zoomFactor = { "+": ZOOM_FACTOR, "=": ZOOM_FACTOR, "-": 1 / ZOOM_FACTOR, 0: 0 }[event.key];
    this.#updateViewport();
    const currentCluster = this.#hoveredCluster ?? this.#selectedCluster ?? this.#lastHoveredCluster
      ?? this.grid.getClusterId(Math.floor(this.#camera.col), Math.floor(this.#camera.row)) ?? 0;
    if (event.key in ARROW_KEY_DELTAS) {
      const [columnDelta, rowDelta] = ARROW_KEY_DELTAS[event.key].map((delta) => delta * (event.shiftKey ? 5 : 1));
      const { col, row } = this.grid.locateCluster(currentCluster);
      this.#setHoveredCluster(this.grid.getClusterId(col + columnDelta, row + rowDelta) ?? currentCluster);
      this.#panIntoView(this.#hoveredCluster);
    } else if (event.key === "Enter" || event.key === " ") this.onClusterSelect(currentCluster);
    else if (zoomFactor !== undefined) this.#zoomBy(zoomFactor);
    else return;
    event.preventDefault();
  }

  #handlePointerDown(event) {
    if (event.button) return;
    if (!this.#pointerPositions.size) this.#dragDistance = 0;
    this.#pointerPositions.set(event.pointerId, [event.offsetX, event.offsetY]);
    this.#canvas.setPointerCapture(event.pointerId);
  }

  /** Hover with no pointer pressed, pan with one, and pinch-zoom with two. */
  #handlePointerMove(event) {
    const previous = this.#pointerPositions.get(event.pointerId);
    if (!previous) return this.#setHoveredCluster(this.#getClusterAtPointer(event));
    const current = [event.offsetX, event.offsetY];
    const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    const pinchAnchor = [...this.#pointerPositions.values()].find((position) => position !== previous);
    this.#pointerPositions.set(event.pointerId, current);
    this.#dragDistance += computeDistance(previous, current);
    if (this.#dragDistance < DRAG_THRESHOLD_PX) return;
    this.#setHoveredCluster(null);
    this.#canvas.classList.add("dragging");
    if (pinchAnchor) this.#zoomBy(computeDistance(current, pinchAnchor) / (computeDistance(previous, pinchAnchor) || 1), pinchAnchor);
    else this.#panBy(current[0] - previous[0], current[1] - previous[1]);
  }

  #handlePointerUp(event) {
    this.#pointerPositions.delete(event.pointerId);
    this.#canvas.classList.remove("dragging");
  }

  #handleClick(event) {
    const clusterId = this.#getClusterAtPointer(event);
    if (clusterId !== null && this.#dragDistance < DRAG_THRESHOLD_PX) this.onClusterSelect(clusterId);
  }
}
