// The sidebar pane that shows one cluster, one topic, or the uses of a word near a collocate.

import { ApiError, getJson, indexState } from "./api.js";
import {
  $, createAsyncRenderer, createElement, formatCount, renderChips, renderCloseButton, renderHeading, renderMutedText, setChildren,
} from "./components/elements.js";
import { renderError } from "./components/messages.js";
import { renderParagraphList } from "./components/paragraphs.js";
import { fetchMapLine } from "./index-metadata.js";
import { buildPaneParams, createViewHref, getRoute, updateRoute } from "./router.js";

const INITIAL_PARAGRAPH_COUNT = 5;

const pane = $("#pane");
// Both are restored when the pane closes.
let previousFocus = null;
let sidebarScrollTop = 0;

/** Close the pane by removing its parameters from the route. */
export const closePane = () => updateRoute(buildPaneParams());

const buildErrorPane = (title, message) => ({ title, failed: true, content: renderError({ message }) });

/** Load the pane's {title, content} and the `clusterId` or `clusters` to highlight, for the route's `params`; null if they open none. */
export async function loadPane(params, viewPromise, gridView) {
  const kind = params.cell !== undefined ? "cluster" : params.topic !== undefined ? "topic" : params.near && "collocate";
  if (!kind) return null;
  const viewResult = await viewPromise;
  try {
    if (kind === "collocate") return (await viewResult.loadCollocatePane?.(params.near)) ?? null;
    return await loadNumberedPane(kind, params, viewResult, gridView);
  } catch (error) {
    return buildErrorPane(`Cannot open the ${kind}`, error.message);
  }
}

/** Load the pane of the `kind` "cluster" or "topic", after checking that its number is valid under the current map. */
async function loadNumberedPane(kind, { cell, topic, map }, viewResult, gridView) {
  const idText = cell ?? topic;
  if (map && indexState.mapId && map !== indexState.mapId) {
    // An extension keeps the numbers of the clusters and of the corpus's topics, but not those of a word's topics.
    const keepsNumber = (kind === "cluster" || viewResult.regions) && (await fetchMapLine()).some((entry) => entry.map === map);
    const cause = `this address was saved under map ${map}. The index now has map ${indexState.mapId}, where ${kind}s have other numbers`;
    if (!keepsNumber) return buildErrorPane(`A ${kind} of another map`, `${cause}: choose one again.`);
  }
  const id = Number(idText);
  const maxId = kind === "cluster" && gridView.grid ? gridView.grid.size - 1 : Infinity;
  if (!(/^\d{1,9}$/.test(idText) || (kind === "topic" && idText === "-1")) || id > maxId) {
    const parameter = `${kind === "cluster" ? "cell" : "topic"}=${idText.slice(0, 40)}`;
    return buildErrorPane(`No such ${kind}`, `the address has ${parameter}, but ${kind}s are numbered from 0${maxId < Infinity ? ` to ${maxId}` : ""}.`);
  }
  if (kind === "cluster") return loadClusterPane(id, viewResult);
  if (viewResult.failed) return null;
  return (await viewResult.loadTopicPane?.(id)) ?? buildErrorPane("No such topic", `this view has no topic ${idText}: choose one from its list.`);
}

/** Load the pane of `clusterId`: its label, the details that `viewResult` adds, and its paragraphs. */
async function loadClusterPane(clusterId, viewResult) {
  const fetchCluster = (paragraphCount) => getJson(`cluster/${clusterId}`, { paragraphs: paragraphCount, word: viewResult.rankingQuery });
  // A slim index has labels but no text, so it rejects only requests for paragraphs.
  async function retryWithoutParagraphs(error) {
    if (!(error instanceof ApiError)) throw error;
    return { ...(await fetchCluster(0)), errorMessage: error.message };
  }
  const [cluster, details = {}] = await Promise.all([
    fetchCluster(INITIAL_PARAGRAPH_COUNT).catch(retryWithoutParagraphs),
    viewResult.loadClusterDetails?.(clusterId),
  ]);
  const highlightWords = [...(viewResult.fingerprints ?? []).flatMap(({ words }) => words), ...(details.words ?? [])];
  const listRows = ({ paragraphs }) => [...new Map([...(details.paragraphs ?? []), ...paragraphs].map((row) => [row.doc_id, row])).values()];
  const rows = listRows(cluster);
  const list = {
    name: `cluster ${clusterId}`, noun: "paragraph", rows, total: cluster.documents, loadRows: async (count) => listRows(await fetchCluster(count)),
  };
  const sizeText = cluster.documents === null ? "" : ` · ${formatCount(cluster.documents, "paragraph")}`;
  const content = [
    createElement("p", { class: "muted intro" }, `Cluster ${cluster.id}${sizeText}`),
    renderChips(cluster.label.split(", ").filter(Boolean).map((word) => [word, createViewHref("word", { q: word, ...buildPaneParams({ cell: clusterId }) })])),
    details.content,
    renderHeading("Paragraphs", getRoute().params.where && "of all articles"),
    rows.length ? renderParagraphList(list, highlightWords) : renderMutedText(cluster.errorMessage ?? "No paragraph falls in this cluster."),
  ];
  return { title: cluster.label || "No label", clusterId, content };
}

/** Show the result of a `loadPane` promise and highlight it on `gridView`; null hides the pane and restores focus. */
export const showPane = createAsyncRenderer(pane, (paneData, gridView) => {
  const focusedElement = document.activeElement;
  const hadFocus = pane.contains(focusedElement);
  const wasOpen = !pane.hidden;
  if (!wasOpen) sidebarScrollTop = $("#sidebar").scrollTop;
  gridView.setSelection(paneData?.clusterId ?? null, paneData?.clusters);
  pane.hidden = !paneData;
  $("#sidebar").classList.toggle("pane-open", Boolean(paneData));
  if (!paneData) {
    if (wasOpen && previousFocus?.isConnected) $("#sidebar").scrollTop = sidebarScrollTop;
    if (hadFocus || focusedElement === document.body) previousFocus?.focus({ preventScroll: true });
    previousFocus = null;
    return;
  }
  if (!hadFocus && focusedElement !== document.body) previousFocus = focusedElement;
  const title = createElement("h2", { dir: "auto" }, paneData.title);
  setChildren(pane, createElement("div", { class: "heading" }, title, renderCloseButton("Close the pane", closePane)), paneData.content);
  pane.classList.toggle("tall", paneData.clusterId === undefined);
  pane.scrollTop = $("#sidebar").scrollTop = 0;
  // On a narrow screen the pane is a bottom sheet, which would cover the grid.
  if (paneData.clusterId !== undefined && pane.offsetWidth > innerWidth / 2) $("#grid-viewport").scrollIntoView();
  if (!focusedElement.form) pane.focus({ preventScroll: true });
});
