// The default view: the corpus's topics, and their shares per group of articles.

import { catchApiError, getJson } from "../api.js";
import { isContinuousAxis, renderChart, renderHeatmap, renderLineChart } from "../components/charts.js";
import {
  createElement, formatCount, formatNumber, formatPercent, renderChips, renderHeading, renderMutedText, renderRankedList,
  renderSwatch, truncateText,
} from "../components/elements.js";
import { renderDeferred, renderNote } from "../components/messages.js";
import { renderParagraph } from "../components/paragraphs.js";
import { renderResultList } from "../components/result-list.js";
import { buildGroupingOptions, renderRouteSelect } from "../components/route-select.js";
import { renderExportBar } from "../components/table-export.js";
import { addCondition, buildCondition, parseFilter, quoteIdentifier, removeComparisons } from "../conditions.js";
import { findCentralCluster } from "../grid/patches.js";
import { fetchFields, fetchStatus } from "../index-metadata.js";
import { buildPaneParams, buildUpdatedHash, createUpdateHref } from "../router.js";
import { createHighlightListeners, createWordHref } from "./lists.js";

const INITIAL_ARTICLE_COUNT = 10;
const MAX_FACET_COUNT = 12;
const INITIAL_VALUE_COUNT = 12;
const MAX_VALUE_LENGTH = 80;
const MAX_UNIQUE_FACET_VALUES = 12; // a field with at most this many values is a facet even if each has one article
const UNASSIGNED = -1; // in place of a topic, for the text that fits none
const GOLDEN_ANGLE = 137.5; // hue step in degrees, which keeps any number of colours distinct
const SHARE_COLUMNS = ["group", "topic", "label", "share", "articles"];

const getTopicColour = (topic) =>
  topic === UNASSIGNED ? "gray" : `hsl(${(205 + topic * GOLDEN_ANGLE) % 360} ${[62, 55, 48][topic % 3]}% ${[58, 72, 48, 66][topic % 4]}%)`;
const renderTopicLink = ({ topic, label }) =>
  createElement("a", { href: createUpdateHref(buildPaneParams({ topic })), dir: "auto" }, renderSwatch(getTopicColour(topic)), label);

/** Load the `ViewResult` with `n` topics of the articles that match `where`, each cluster coloured by its main topic. */
export async function loadTopicsView({ n, where }, gridView) {
  const [rows, { cells: topicByCluster }, fields, facets] = await Promise.all([
    getJson("topics", { n, where, unassigned: true }),
    getJson("topics/map", { n, where }),
    fetchFields(),
    fetchFields().then(loadFacets),
  ]);
  const topics = rows.filter(({ topic }) => topic !== UNASSIGNED);
  const groupingOptions = buildGroupingOptions(fields);
  const { grid } = gridView;
  const clustersByTopic = topics.map(() => []);
  topicByCluster.forEach((topic, clusterId) => clustersByTopic[topic]?.push(clusterId));
  const rankedTopics = topics.filter(({ share }) => share > 0).sort((a, b) => b.share - a.share);
  const listedRows = [...rankedTopics, ...rows.slice(topics.length)];
  const maxShare = Math.max(...rows.map(({ share }) => share));
  const buildRow = ({ topic, label, share, articles }) => ({
    text: label, colour: getTopicColour(topic), barFraction: share / maxShare, valueText: formatPercent(share), countText: formatCount(articles, "article"),
    href: createUpdateHref(buildPaneParams({ topic })), listeners: createHighlightListeners(clustersByTopic[topic] ?? [], gridView),
  });
  function buildRegion({ topic, label }) {
    const centreId = findCentralCluster(clustersByTopic[topic], grid);
    return { label: label.split(", ").slice(0, 2).join(", "), clusters: clustersByTopic[topic], ...grid.locateCluster(centreId) };
  }
  const renderShares = () =>
    renderRouteSelect("by", "Each topic's share of the words, by", groupingOptions, (by) => loadShareCharts(listedRows, { n, where, by, unassigned: true }));
  return {
    layers: topics.map(({ topic, label }) => ({ name: label, colour: getTopicColour(topic), clusters: clustersByTopic[topic] })),
    regions: rankedTopics.filter(({ topic }) => clustersByTopic[topic].length).map(buildRegion),
    results: [
      renderHeading("Topics", "share of words"),
      renderExportBar({
        name: "topics", columns: ["topic", "label", "share", "articles", "words"], loadRows: () => listedRows, summary: formatCount(rankedTopics.length, "topic"),
      }),
      renderRankedList(listedRows.map(buildRow)),
      renderMutedText("An article is counted under its main topic."),
    ],
    overview: [
      renderDeferred(fetchStatus().then(({ notes }) => notes.map(renderNote))),
      createElement("p", { class: "muted" },
        "Open a topic to read its articles, or a square of the grid to read its paragraphs.", facets.length > 0 && " Choose a value to study only its articles."),
      facets,
    ],
    detail: groupingOptions.length && { name: "Shares", render: renderShares },
    loadClusterDetails: (clusterId) => ({
      content: topicByCluster[clusterId] >= 0 && [renderHeading("Its main topic"), createElement("p", {}, renderTopicLink(topics[topicByCluster[clusterId]]))],
    }),
    loadTopicPane(topic) {
      const row = rows.find((candidate) => candidate.topic === topic);
      return row && loadTopicPane(row, clustersByTopic[topic] ?? [], groupingOptions, { n, where, topic });
    },
  };
}

/** Load a list of values for each of `fields` that groups articles, as links that set or remove its condition. */
async function loadFacets(fields) {
  const isFacet = ({ name, values: valueCount, articles: articleCount }) =>
    valueCount > 1 && name !== "title" && (valueCount <= MAX_UNIQUE_FACET_VALUES || 2 * valueCount <= articleCount);
  const appliedConditions = new Set(parseFilter().map(({ sql }) => sql));
  async function loadFacet({ name }) {
    const column = quoteIdentifier(name);
    const where = removeComparisons(column); // so that the field's other values stay on offer
    const fetchValues = (n) => getJson("fields/values", { name, n, where });
    const { values: rows, total } = await fetchValues(INITIAL_VALUE_COUNT).catch(catchApiError({}));
    function renderValue({ value, articles }) {
      const condition = buildCondition(column, value);
      const isApplied = appliedConditions.has(condition);
      const href = () => buildUpdatedHash({ where: isApplied ? removeComparisons(column) : addCondition(condition) });
      return createElement("li", {}, createElement("a", { href, "aria-current": isApplied || undefined },
        createElement("bdi", {}, truncateText(`${value}`, MAX_VALUE_LENGTH)), " ", createElement("small", {}, formatNumber(articles))));
    }
    return total > 0 && createElement("section", { class: "facet" }, renderHeading(name, "articles"), renderResultList({
      name: `values of ${name}`, noun: "value", columns: ["value", "articles"], rows, total, loadRows: async (n) => (await fetchValues(n)).values,
      renderRows: (shownRows) => createElement("ul", { class: "chips" }, shownRows.map(renderValue)),
    }));
  }
  return Promise.all(fields.filter(isFacet).slice(0, MAX_FACET_COUNT).map(loadFacet));
}

/** Convert share `rows` grouped by expression `by` to chart points, each linking to its topic filtered to its group. */
const buildSharePoints = (rows, by) => rows.map((row) => ({
  ...row,
  value: row.share,
  count: row.articles,
  countText: formatCount(row.articles, "article"),
  href: () => buildUpdatedHash({ ...buildPaneParams({ topic: row.topic }), where: addCondition(buildCondition(by, row.group)) }),
}));

/** Load the shares of `topics` per group of `params.by`: small multiples if the groups are continuous, else a heatmap. */
async function loadShareCharts(topics, params) {
  const sharesByTopic = Map.groupBy(await getJson("topics", params), ({ topic }) => topic);
  const rows = topics.map((row) => ({ ...row, header: renderTopicLink(row), points: buildSharePoints(sharesByTopic.get(row.topic), params.by) }));
  const groups = rows[0].points.map(({ group }) => group);
  const renderSmallMultiple = ({ header, label, topic, points }) =>
    createElement("li", {}, header, renderLineChart(points, { name: label, formatValue: formatPercent, colour: getTopicColour(topic) }));
  const content = [
    renderExportBar({
      name: `topics by ${params.by}`, columns: SHARE_COLUMNS, loadRows: () => rows.flatMap(({ points }) => points),
      summary: `${formatCount(rows.length, "topic")} in ${formatCount(groups.length, "group")}`,
    }),
    isContinuousAxis(groups)
      ? [renderMutedText("Each chart runs from zero to its own peak."), createElement("ol", { class: "multiples" }, rows.map(renderSmallMultiple))]
      : [renderMutedText("Under each share is the number of articles with that main topic."), renderHeatmap(rows, { name: "Shares of the topics", formatValue: formatPercent })],
  ];
  return { groupCount: groups.length, content };
}

/** Load one topic's pane: its words, its share per group, and its top articles under the request `params`. */
async function loadTopicPane({ topic, label, words, share, articles: articleCount }, clusters, groupingOptions, params) {
  const loadRows = (limit) => getJson("topics/articles", { ...params, limit });
  async function loadShareChart(by) {
    const points = buildSharePoints(await getJson("topics", { ...params, by }), by);
    const options = { name: `share of ${label}`, columns: SHARE_COLUMNS, formatValue: formatPercent, colour: getTopicColour(topic) };
    return { groupCount: points.length, content: renderChart(points, options) };
  }
  const [rows, { articles: total }] = await Promise.all([loadRows(INITIAL_ARTICLE_COUNT), getJson("count/articles", params)]);
  const renderArticles = () => renderResultList({
    name: `articles on ${label}`, noun: "article", columns: ["key", "title", "collection", "share", "example"], rows, total, loadRows,
    renderRows: (shownRows) => shownRows.map((row) => renderParagraph({ ...row, text: row.example ?? "" }, words, formatPercent(row.share))),
  });
  const [name, role] = topic === UNASSIGNED ? ["Text that fits no topic", "most"] : [`Topic ${topic}`, "the main topic"];
  const content = [
    createElement("p", { class: "muted intro" }, `${name} · ${formatPercent(share)} of the words · ${role} of ${formatCount(articleCount, "article")}`),
    renderChips(words.map((word) => [word, createWordHref(word)])),
    groupingOptions.length > 0 && [renderHeading("Its share of the words"), renderRouteSelect("by", "By", groupingOptions, loadShareChart)],
    renderHeading("Articles that have it", "share"),
    rows.length ? renderArticles() : renderMutedText("No article in the filter has this topic."),
  ];
  return { title: label, clusters, content };
}
