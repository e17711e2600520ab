// Lists of words and of groups of clusters, which highlight their clusters on the grid on hover or focus.

import { getJson } from "../api.js";
import { createHoverListeners, formatNumber, renderHeading, renderMutedText, renderRankedList } from "../components/elements.js";
import { renderResultList } from "../components/result-list.js";
import { findCentralCluster } from "../grid/patches.js";
import { buildPaneParams, createUpdateHref, createViewHref } from "../router.js";

const INITIAL_REGION_COUNT = 8;
const MAX_WORD_COUNT = 200; // of a ranking of words

/** Create a lazy `href` to the word view of `query`. */
export const createWordHref = (query) => createViewHref("word", { q: query });

/** Create listeners that highlight `clusterIds` on `gridView` during hover or focus. */
export const createHighlightListeners = (clusterIds, gridView) =>
  createHoverListeners((activeIds) => gridView.highlightClusters(activeIds), clusterIds);

/** Render `list`, a ranking of {word, score} for `renderResultList`, highlighting the hovered word; `renderAction(word)` adds an element per row. */
export function renderWordList(list, gridView, renderAction) {
  if (!list.rows.length) return renderMutedText("No other word is active in any of these clusters.");
  let hoveredWord = null;
  async function highlightWord(word) {
    hoveredWord = word;
    const fingerprint = word && (await getJson("fingerprint", { q: word }).catch(() => null));
    if (hoveredWord === word && container.isConnected) gridView.highlightClusters(fingerprint?.bits);
  }
  const maxScore = Math.max(1, list.rows[0].score);
  const renderRows = (rows) => renderRankedList(rows.map(({ word, score }) => ({
    text: word, href: createWordHref(word), barFraction: score / maxScore, valueText: score.toFixed(2),
    action: renderAction?.(word), listeners: createHoverListeners(highlightWord, word),
  })));
  const container = renderResultList({ ...list, noun: "word", total: MAX_WORD_COUNT, rankingKey: "word", renderRows });
  return container;
}

/** Render `groups` of {label, bits}, largest first, as the `list` of `renderResultList`; `getPaneTarget(bits, index)` returns a row's pane. */
export function renderGroupList(list, groups, gridView, getPaneTarget) {
  const allRows = groups.map((group, index) => ({ ...group, index, clusters: group.bits.length }))
    .filter(({ clusters }) => clusters).sort((a, b) => b.clusters - a.clusters);
  const renderRows = (rows) => renderRankedList(rows.map(({ label, bits, clusters, index }) => ({
    text: label || "no label", barFraction: clusters / allRows[0].clusters, valueText: formatNumber(clusters),
    href: createUpdateHref(buildPaneParams(getPaneTarget(bits, index))), listeners: createHighlightListeners(bits, gridView),
  })));
  return renderResultList({ ...list, columns: ["label", "clusters"], rows: allRows, renderRows });
}

/** Render the regions of `gridView` by how many clusters of `layers` they contain, or by size if there are none. */
export function renderRegionList(layers, gridView) {
  const activeIds = new Set(layers.flatMap(({ clusters }) => clusters));
  const groups = gridView.grid.regions.map(({ label, clusters }) => ({ label, bits: clusters.filter((id) => !activeIds.size || activeIds.has(id)) }));
  const getPaneTarget = (clusterIds) => ({ cell: findCentralCluster(clusterIds, gridView.grid) });
  return [
    renderHeading("Regions of the grid", activeIds.size ? "active" : "clusters"),
    renderGroupList({ name: "regions", noun: "region", initialCount: INITIAL_REGION_COUNT }, groups, gridView, getPaneTarget),
  ];
}
