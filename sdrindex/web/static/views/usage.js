// A word's usage in the filtered articles: concordance, frequency trend and collocations.

import { getJson } from "../api.js";
import { renderChart } from "../components/charts.js";
import { createElement, formatCount, formatNumber, renderHeading, renderMutedText, renderRankedList } from "../components/elements.js";
import { renderDeferred } from "../components/messages.js";
import { createWordMatcher, getArticleTitle, highlightSpans } from "../components/paragraphs.js";
import { MAX_ROW_COUNT, renderResultList } from "../components/result-list.js";
import { buildGroupingOptions, renderRouteSelect } from "../components/route-select.js";
import { addCondition, buildCondition } from "../conditions.js";
import { buildArticleParams, buildPaneParams, buildUpdatedHash, createUpdateHref } from "../router.js";
import { createWordHref } from "./lists.js";

const INITIAL_LINE_COUNT = 100;
const INITIAL_EXCERPT_COUNT = 10;
const CONTEXT_WIDTH = 80; // characters on each side of a match
const MAX_TRIMMED_LENGTH = 20; // characters that the API may cut from a context, to end it at a space
const INITIAL_COLLOCATE_COUNT = 12;
const SORT_OPTIONS = [["", "order in the corpus"], ["left", "the words before"], ["right", "the words after"]];

const formatRate = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const formatUses = ({ uses, paragraphs, articles }) =>
  `${formatCount(uses, "use")} in ${formatCount(paragraphs, "paragraph")} of ${formatCount(articles, "article")}`;
const isWholeContext = (context) => context.length < CONTEXT_WIDTH - MAX_TRIMMED_LENGTH;

/** Return each of the concordance `lines` with an `href` that opens its article at that use. */
function addUseLinks(lines) {
  const repeatCounts = new Map();
  return lines.map((line) => {
    const { doc_id: doc, left, match, right } = line;
    const key = JSON.stringify([doc, left, match, right]);
    repeatCounts.set(key, (repeatCounts.get(key) ?? -1) + 1);
    const repeatIndex = isWholeContext(right) ? -1 : repeatCounts.get(key); // -1 is the paragraph's last
    const params = buildArticleParams({ doc, context: left + match + right, use: [left.length, match.length, repeatIndex].join() });
    return { ...line, href: createUpdateHref(params) };
  });
}

/** Load the list of the first `initialCount` of `total` concordance lines for `request`, drawn by `renderLines`. */
async function loadLineList(request, total, initialCount, renderLines) {
  const loadRows = (n) => getJson("concordance", { ...request, n, width: CONTEXT_WIDTH });
  return renderResultList({
    name: `uses of ${request.text}${request.near ? ` near ${request.near}` : ""}`, noun: "use", total, loadRows,
    columns: ["left", "match", "right", "doc_id", "title", "key"], rows: await loadRows(initialCount),
    renderRows: (rows) => renderLines(addUseLinks(rows)),
  });
}

/** Render the API's `counts` of the uses of `text` as a sentence. */
export const renderUseCounts = (text, counts) => createElement("p", { id: "use-counts" }, createElement("b", { dir: "auto" }, text), `: ${formatUses(counts)}.`);

/** Render the sortable keyword-in-context lines of `text` in the articles that match `where`, which number `total`. */
export function renderConcordance(text, where, total) {
  if (!total) return renderMutedText(`“${text}” does not occur in ${where ? "these articles" : "the corpus"}.`);
  const renderLine = (line) => createElement("li", {},
    createElement("a", { href: line.href, title: getArticleTitle(line) },
      createElement("span", { class: "left" }, createElement("span", {}, line.left)),
      createElement("mark", {}, line.match),
      createElement("span", { class: "right" }, line.right),
      createElement("small", { dir: "auto" }, getArticleTitle(line))));
  const renderLines = (lines) => createElement("ol", { class: "concordance" }, lines.map(renderLine));
  return renderRouteSelect("sort", "Sort by", SORT_OPTIONS, async (sort) =>
    ({ content: await loadLineList({ text, where, sort }, total, INITIAL_LINE_COUNT, renderLines) }));
}

/** Load the pane with the uses of `text` that have the word `near` within five words, in the articles that match `where`. */
export async function loadCollocatePane(text, near, where) {
  const counts = await getJson("count/uses", { text, near, where });
  const findSpans = createWordMatcher([near]);
  const renderExcerpt = (line) => createElement("article", { class: "paragraph" },
    createElement("a", { class: "title", dir: "auto", href: line.href }, getArticleTitle(line)),
    createElement("p", { class: "text", dir: "auto" },
      !isWholeContext(line.left) && "… ", highlightSpans(line.left, findSpans(line.left)),
      createElement("mark", {}, line.match),
      highlightSpans(line.right, findSpans(line.right)), !isWholeContext(line.right) && "\u00a0…"));
  const content = [
    createElement("p", { class: "muted intro" }, `Within five words: ${formatUses(counts)}`),
    await loadLineList({ text, near, where }, counts.uses, INITIAL_EXCERPT_COUNT, (lines) => lines.map(renderExcerpt)),
  ];
  return { title: `${text} near ${near}`, content };
}

/** Render a chart of the frequency per million of `word` under `where`, grouped by one of `fields`; false if none can group. */
export function renderTrend(word, where, fields) {
  async function loadChart(by) {
    const points = (await getJson("trend", { word, by, where })).map((row) => ({
      ...row,
      value: row.per_million,
      countText: formatCount(row.count, "use"),
      href: () => buildUpdatedHash({ where: addCondition(buildCondition(by, row.group)), show: "detail" }),
    }));
    const columns = ["group", "word", "count", "per_million", "total"];
    return { groupCount: points.length, content: renderChart(points, { name: `trend of ${word}`, columns, formatValue: formatRate }) };
  }
  const groupingOptions = buildGroupingOptions(fields);
  return groupingOptions.length > 0 && createElement("section", { id: "trend" },
    renderHeading("Trend", "per million words"), renderRouteSelect("by", "By", groupingOptions, loadChart));
}

/** Render the collocates of `word` in the articles that match `where`, ranked by logDice. */
export function renderCollocations(word, where) {
  const renderCountLink = (collocate, count) => createElement("a",
    { class: "row-action", href: createUpdateHref(buildPaneParams({ near: collocate })), title: `Read the uses of ${word} near ${collocate}` },
    `${formatNumber(count)}×`);
  const renderRows = (rows) => renderRankedList(rows.map(({ word: collocate, score, count }) => ({
    text: collocate, href: createWordHref(collocate), barFraction: score / rows[0].score, valueText: score.toFixed(1),
    action: renderCountLink(collocate, count),
  })));
  const columns = ["word", "count", "score", "before", "after", "frequency"];
  const renderList = (rows) => rows.length
    ? renderResultList({ name: `collocations of ${word}`, noun: "word", columns, rows, renderRows, initialCount: INITIAL_COLLOCATE_COUNT })
    : renderMutedText("No word is near it.");
  const rowsPromise = getJson("collocations", { word, where, n: MAX_ROW_COUNT });
  return createElement("section", { id: "collocations" }, renderHeading("Collocations", "logDice · uses"), renderDeferred(rowsPromise.then(renderList)));
}
