// Charts of one value per group of articles. A point is {group, value, count, countText, href}, with a lazy `href`.

import { applyColour, createElement, formatCount, formatNumber, renderMutedText, renderRankedList, setChildren } from "./elements.js";
import { renderResultList } from "./result-list.js";
import { renderExportBar } from "./table-export.js";

const MAX_MARKER_COUNT = 40; // a line with more points has no markers
const INITIAL_BAR_COUNT = 12;
const MAX_COLUMN_COUNT = 60;

const formatGroup = (group) => `${group ?? "no value"}`;

/** Return the x-axis position of a numeric or ISO date `group`, else NaN. */
const getAxisPosition = (group) => (typeof group === "number" ? group : /^\d{4}-\d\d/.test(group) ? Date.parse(group) : NaN);

/** Return whether `groups`, ignoring null, are at least three numbers or dates. */
export function isContinuousAxis(groups) {
  const nonNullGroups = groups.filter((group) => group !== null);
  return nonNullGroups.length > 2 && nonNullGroups.every((group) => Number.isFinite(getAxisPosition(group)));
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, children);
}

/** Render `points` as a line chart if their groups are continuous, else as sorted bars; `options` is {name, columns, formatValue, colour?}. */
export function renderChart(points, options) {
  const { name, columns, formatValue, colour } = options;
  const maxValue = points.reduce((max, { value }) => Math.max(max, value), 0) || 1;
  const buildRow = ({ group, value, countText, href }) =>
    ({ text: formatGroup(group), href, barFraction: value / maxValue, valueText: formatValue(value), countText });
  const renderBars = (rows) => {
    const list = applyColour(renderRankedList(rows.map(buildRow)), colour);
    list.classList.add("bar-chart");
    return list;
  };
  if (!isContinuousAxis(points.map(({ group }) => group))) {
    const rows = points.toSorted((a, b) => b.value - a.value);
    return renderResultList({ name, noun: "group", columns, rows, renderRows: renderBars, initialCount: INITIAL_BAR_COUNT });
  }
  const appendBarsOnce = () => details.children.length > 1 || details.append(renderBars(points));
  const details = createElement("details", { ontoggle: appendBarsOnce }, createElement("summary", {}, "As a list"));
  const exportBar = renderExportBar({ name, columns, loadRows: () => points, summary: formatCount(points.length, "group") });
  return [exportBar, renderLineChart(points, options), details];
}

/** Render the points with a non-null group as an SVG line from 0 to their peak; hover shows a value, and a mouse click follows its `href`. */
export function renderLineChart(allPoints, { name, formatValue, colour }) {
  const points = allPoints.filter(({ group }) => group !== null);
  const positions = points.map(({ group }) => getAxisPosition(group));
  const peak = points.reduce((highest, point) => (point.value > highest.value ? point : highest));
  const xs = positions.map((position) => (100 * (position - positions[0])) / (positions.at(-1) - positions[0] || 1));
  const ys = points.map(({ value }) => 100 - (100 * value) / (peak.value || 1));
  const vertices = xs.map((x, index) => `${x.toFixed(2)},${ys[index].toFixed(2)}`);
  const formatPoint = ({ group, value, countText }) => `${formatGroup(group)}: ${formatValue(value)} (${countText})`;
  const defaultCaption = peak.value ? `Peak in ${formatPoint(peak)}` : "None in any group";
  const caption = createElement("p", { class: "chart-caption" }, defaultCaption);
  const cursor = createSvgElement("path", { class: "cursor" });
  const plot = createSvgElement("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${name}. ${defaultCaption}` },
    createSvgElement("path", { class: "area", d: `M0,100L${vertices.join("L")}L100,100Z` }),
    createSvgElement("path", { class: "stroke", d: `M${vertices.join("L")}` }),
    points.length <= MAX_MARKER_COUNT && createSvgElement("path", { class: "dots", d: vertices.map((vertex) => `M${vertex}h0`).join("") }),
    cursor);
  let hoveredIndex = null;
  let isMouse = false;
  function showNearestPoint(event) {
    const { left, width } = plot.getBoundingClientRect();
    const pointerX = (100 * (event.clientX - left)) / width;
    hoveredIndex = xs.reduce((nearest, x, index) => (Math.abs(x - pointerX) < Math.abs(xs[nearest] - pointerX) ? index : nearest), 0);
    isMouse = event.pointerType === "mouse";
    cursor.setAttribute("d", `M${xs[hoveredIndex]},0V100`);
    setChildren(caption, formatPoint(points[hoveredIndex]));
  }
  plot.onpointermove = plot.onpointerdown = showNearestPoint;
  plot.onpointerleave = () => isMouse && (cursor.removeAttribute("d"), setChildren(caption, defaultCaption));
  plot.onclick = () => isMouse && (location.hash = points[hoveredIndex].href());
  const middleTick = typeof points[0].group === "number" && points.length > 4 ? `${+((positions[0] + positions.at(-1)) / 2).toPrecision(4)}` : "";
  const tickLabels = [formatGroup(points[0].group), middleTick, formatGroup(points.at(-1).group)];
  const axis = createElement("p", { class: "axis" }, tickLabels.map((label) => createElement("span", {}, label)));
  return applyColour(createElement("div", { class: "line-chart" }, caption, plot, axis), colour);
}

/** Render `rows` of {header, points}, all with the same groups, as a table whose cells are shaded by value. */
export function renderHeatmap(rows, { name, formatValue }) {
  const groups = rows[0].points.map(({ group }) => group);
  const limitColumns = (items) => items.slice(0, MAX_COLUMN_COUNT);
  const maxValue = rows.reduce((max, { points }) => Math.max(max, ...limitColumns(points).map(({ value }) => value)), 0) || 1;
  function renderCell({ value, count, href }) {
    const cell = createElement("td", {}, value > 0 && createElement("a", { href, tabindex: -1 }, formatValue(value), " ", createElement("small", {}, formatNumber(count))));
    cell.style.setProperty("--intensity", `${(55 * value) / maxValue}%`);
    return cell;
  }
  const renderColumnHeader = (group) => createElement("th", { scope: "col", title: formatGroup(group) }, createElement("span", {}, formatGroup(group)));
  const renderRow = ({ header, points }) => createElement("tr", {}, createElement("th", { scope: "row" }, header), limitColumns(points).map(renderCell));
  const table = createElement("table", { class: groups.length > 4 ? "heatmap vertical-headers" : "heatmap", "aria-label": name },
    createElement("thead", {}, createElement("tr", {}, createElement("td"), limitColumns(groups).map(renderColumnHeader))),
    createElement("tbody", {}, rows.map(renderRow)));
  return [
    createElement("div", { class: "scroll-x" }, table),
    groups.length > MAX_COLUMN_COUNT && renderMutedText(`The first ${MAX_COLUMN_COUNT} of ${groups.length} groups. Download CSV has them all.`),
  ];
}
