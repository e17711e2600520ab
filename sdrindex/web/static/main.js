// The entry point: renders the page from the route. Forms, links and the grid only change the route.

import { ApiError, catchApiError, indexEvents } from "./api.js";
import { loadArticle, showArticle } from "./article-dialog.js";
import { $, bindLazyHref, createAsyncRenderer, setChildren } from "./components/elements.js";
import { renderError, renderNote } from "./components/messages.js";
import { saveListLengths } from "./components/result-list.js";
import { initFilter, loadSelection, renderFilterAdvice, showFilter, showSelection } from "./filter.js";
import { captureFocus } from "./focus.js";
import { initForms, refreshTabs, showForm } from "./forms.js";
import { activateHistoryEntry } from "./history-cache.js";
import { fetchGrid, fetchStatus, startPolling } from "./index-metadata.js";
import { GridView } from "./grid/grid-view.js";
import { closePane, loadPane, showPane } from "./pane.js";
import { buildPaneParams, createUpdateHref, DEFAULT_VIEW, getRoute, saveCamera, updateRoute } from "./router.js";
import { buildEmptyState, showWelcome } from "./views/empty-state.js";
import { renderRegionList } from "./views/lists.js";
import { loadSearchView } from "./views/search.js";
import { loadTopicsView } from "./views/topics.js";
import { loadAnalogyView, loadCompareView, loadSensesView, loadWordView } from "./views/words.js";

/**
 * What a view loader computes from the route's parameters and the `GridView`. Every property is optional.
 *
 * @typedef {object} ViewResult
 * @property {*} results Content of the results column.
 * @property {*} overview Content of the sidebar.
 * @property {*} notes Messages below the form.
 * @property {string} answer The word that completes an analogy.
 * @property {{name, colour, clusters}[]} layers Sets of clusters to colour on the grid.
 * @property {{label, clusters, row, col}[]} regions Labelled sets of clusters that replace the grid's regions.
 * @property {{name, render, isDefault}} detail A tab beside the grid's.
 * @property {object[]} fingerprints The query's fingerprints, which supply warnings and words to highlight.
 * @property {string[]} highlightWords Words to highlight in an article, instead of the fingerprints' words.
 * @property {string} rankingQuery The text by which a cluster's paragraphs are ranked.
 * @property {string} unfilteredLabel The name of the results that ignore the filter.
 * @property {Function} loadClusterDetails From a cluster id, the {content, words, paragraphs} to add to its pane.
 * @property {Function} loadTopicPane From a topic index, its pane's {title, content, clusters}.
 * @property {Function} loadCollocatePane From a collocate, its pane's {title, content}.
 * @property {boolean} failed Whether loading threw an error.
 */

const VIEW_LOADERS = {
  topics: loadTopicsView,
  word: loadWordView,
  compare: loadCompareView,
  senses: loadSensesView,
  analogy: loadAnalogyView,
  search: loadSearchView,
};

const MIN_RELOAD_INTERVAL_MS = 8000; // an ingest commits many times
const MAX_RELOAD_FRAMES = 600; // for which a reload waits for deferred content

const gridView = new GridView((clusterId) => updateRoute(buildPaneParams({ cell: clusterId })), saveCamera);
let reloadTimer = null;
let lastReloadTime = -Infinity;
let detailTab; // `detail` of the displayed ViewResult

/** Render the sections whose route parameters changed, or all if `forceReload`; `notice` is shown above a reloaded view. */
async function renderRoute(forceReload = false, notice = null) {
  const historyEntry = activateHistoryEntry(forceReload, Boolean(notice));
  const restoreFocus = captureFocus();
  const route = getRoute();
  // The named parameters do not reload the view.
  const { at: camera = "", show, by, sort, cell, topic, near, map, doc, key, in: collection, start, context, use, ...params } = route.params;
  const view = Object.hasOwn(VIEW_LOADERS, route.view) ? route.view : DEFAULT_VIEW;
  const viewInputs = [view, Object.entries(params).sort()];
  gridView.setCamera(camera);
  showFilter(params.where);
  const hasRequiredParams = showForm(view, params);
  refreshTabs();
  const viewPromise = historyEntry.loadSection("view", viewInputs, () => loadView(view, params, hasRequiredParams, notice));
  const panePromise = historyEntry.loadSection("pane", [viewInputs, cell, topic, near, map], () =>
    loadPane({ cell, topic, near, map }, viewPromise, gridView));
  const articlePromise = historyEntry.loadSection("article", [doc, key, collection, start, context, use, params.where], () =>
    loadArticle({ doc, key, collection, start, context, use, where: params.where }, viewPromise));
  await Promise.all([showView(viewPromise).then(showCentreTab), showPane(panePromise, gridView), showArticle(articlePromise)]);
  for (const select of document.querySelectorAll(".route-select")) select.dispatchEvent(new Event("routechange"));
  restoreFocus();
  historyEntry.restoreScrollPositions();
  if (!notice) return;
  // Deferred content must have its height again before the old positions are reachable.
  for (let frame = 0; frame < MAX_RELOAD_FRAMES && $("[aria-busy=true]"); frame++) await new Promise(requestAnimationFrame);
  historyEntry.restoreScrollPositions();
}

/** Reload the view with `notice` after `delay` milliseconds, instead of any reload that is already scheduled. */
function scheduleReload(notice, delay) {
  clearTimeout(reloadTimer);
  reloadTimer = setTimeout(() => {
    lastReloadTime = performance.now();
    saveListLengths();
    renderRoute(true, notice);
  }, delay);
}

/** Load the `ViewResult` of `view` for `params`, or its empty state unless `hasRequiredParams`; an error becomes a note. */
async function loadView(view, params, hasRequiredParams, notice) {
  let result, selection;
  try {
    // Search and the concordance work on an index without a map.
    const grid = await fetchGrid().catch(catchApiError(null));
    gridView.setGrid(grid);
    if (view === DEFAULT_VIEW) await showWelcome(grid);
    selection = await loadSelection(params);
    result = await (hasRequiredParams ? VIEW_LOADERS[view](params, gridView) : buildEmptyState(view, grid));
    result.notes = [result.notes, renderWarnings(view, params, result)];
  } catch (error) {
    const isFilterError = !selection && params.where && error instanceof ApiError;
    if (isFilterError) selection = { articles: 0, total: (await fetchStatus().catch(() => ({}))).articles };
    result = { failed: true, notes: [!error.suggestion && renderError(error), isFilterError && renderFilterAdvice(error)] };
  }
  const regionList = gridView.grid && !result.regions && renderRegionList(result.layers ?? [], gridView);
  return { ...result, selection, notes: [notice && renderNote(notice), result.notes], overview: [result.overview, regionList] };
}

/** Render notes on out-of-vocabulary words, on how the query was parsed, and on results that ignore `where`. */
function renderWarnings(view, { where }, { fingerprints = [], unfilteredLabel }) {
  const checkedFingerprints = view === "search" ? [] : fingerprints;
  const unknownWords = [...new Set(checkedFingerprints.flatMap(({ guessed }) => guessed))];
  return [
    unknownWords.length > 0 && `Not in the index, so answered from the spelling: ${unknownWords.slice(0, 10).join(", ")}.`,
    ...new Set(checkedFingerprints.flatMap(({ notes }) => notes)),
    where && unfilteredLabel && `${unfilteredLabel} come from all articles, whatever the filter.`,
  ].filter(Boolean).map(renderNote);
}

const showView = createAsyncRenderer($("#results"), (result) => {
  gridView.setLayers(result.layers ?? [], result.regions);
  showSelection(result.selection);
  $("#no-map").hidden = Boolean(gridView.grid);
  setChildren($("#message"), result.notes);
  setChildren($("#answer"), result.answer ?? "?");
  setChildren($("#results"), result.results).scrollTop = 0;
  setChildren($("#overview"), result.overview);
  $("#sidebar").scrollTop = 0;
  scrollTo(0, 0);
  // In the single-column layout, a tall form pushes the results out of the viewport.
  const isFirstScreen = !$("#welcome").hidden && !result.failed;
  if (!isFirstScreen && $("#message").getBoundingClientRect().top > innerHeight * 0.6) $("#message").scrollIntoView();
  detailTab = result.detail;
});

/** Show the grid or the detail tab, according to the route's `show`; the detail is rendered on first display. */
function showCentreTab() {
  const requestedTab = getRoute().params.show;
  const isDetailOpen = Boolean(detailTab) && (requestedTab === "detail" || (!requestedTab && Boolean(detailTab.isDefault)));
  $("#centre-tabs").hidden = !detailTab;
  setChildren($("#show-detail"), detailTab?.name);
  setChildren($("#skip"), `Go to the grid${detailTab ? ` and ${detailTab.name.toLowerCase()}` : ""}`);
  $("#show-detail").ariaCurrent = isDetailOpen || null;
  $("#show-grid").ariaCurrent = !isDetailOpen || null;
  $("#grid-panel").hidden = isDetailOpen;
  $("#detail").hidden = !isDetailOpen;
  if (!isDetailOpen) return;
  detailTab.content ??= detailTab.render();
  if (!$("#detail").contains(detailTab.content)) setChildren($("#detail"), detailTab.content).scrollTop = 0;
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.defaultPrevented || event.isComposing || $("#article-dialog").open) return;
  if (key === "Escape" && !$("#pane").hidden) closePane();
  else if (key === "/" && !target.form) ($("form[data-view]:not([hidden]) [required]") ?? $("#ask-q")).select();
  else return;
  event.preventDefault();
});
for (const button of document.querySelectorAll("#skip, #skip-to-grid")) {
  button.onclick = () => {
    $("#centre").scrollIntoView();
    $($("#grid-panel").hidden ? "#show-grid" : "#grid").focus({ preventScroll: true });
  };
}
$("#skip-to-results").onclick = () => $("#results").focus();
bindLazyHref($("#show-grid"), createUpdateHref({ show: "map" }));
bindLazyHref($("#show-detail"), createUpdateHref({ show: "detail" }));
initForms(() => renderRoute(true));
initFilter(() => renderRoute(true));
addEventListener("hashchange", () => renderRoute());
indexEvents.addEventListener("revision", () =>
  scheduleReload("The index has changed, so this view was loaded again.", Math.max(0, lastReloadTime + MIN_RELOAD_INTERVAL_MS - performance.now())));
indexEvents.addEventListener("map", () => scheduleReload("The index has a new map, so this view was loaded again.", 0));
startPolling();
renderRoute();
