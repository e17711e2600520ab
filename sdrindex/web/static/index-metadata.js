// The index's status, fields and grid: cached, and invalidated when another process writes to the index.

import { catchApiError, getJson, indexEvents, indexState } from "./api.js";
import { $, createElement, formatCount, setChildren } from "./components/elements.js";

const POLL_INTERVAL_MS = 3000;

/** Memoise the promise of `fetchValue` until it rejects or `indexEvents` dispatches `eventType`. */
function memoiseUntil(eventType, fetchValue) {
  let cachedPromise = null;
  indexEvents.addEventListener(eventType, () => (cachedPromise = null));
  return () => {
    const promise = (cachedPromise ??= fetchValue());
    promise.catch(() => cachedPromise === promise && (cachedPromise = null));
    return promise;
  };
}

/** Fetch the index's name, counts, collections and notes, cached per revision. */
export const fetchStatus = memoiseUntil("revision", () => getJson("status"));

/** Fetch a summary of each article field, cached per revision; empty for a slim index. */
export const fetchFields = memoiseUntil("revision", () => getJson("fields").catch(catchApiError([])));

/** Fetch the grid's dimensions, cluster labels and regions, cached per map. */
export const fetchGrid = memoiseUntil("map", () => getJson("grid"));

/** Fetch {map, clusters} of the current map and of those that it was extended from, cached per map. */
export const fetchMapLine = memoiseUntil("map", () => getJson("maps"));

/** Update the header's counts and the collection select from the index's status. */
async function showStatus() {
  const status = await fetchStatus().catch(() => null);
  if (!status) return;
  indexState.dbOption = status.db_option;
  const extraCounts = [
    formatCount(status.documents, "paragraph"),
    formatCount(status.fingerprints, "fingerprint"),
    status.stale && formatCount(status.stale, "stale word"),
  ];
  setChildren($("#index-summary"),
    createElement("b", {}, status.name),
    ` · ${formatCount(status.articles, "article")}`,
    createElement("span", { class: "extra-counts" }, ` · ${extraCounts.filter(Boolean).join(" · ")}`));
  const select = $("[name=collection]");
  const collectionNames = Object.keys(status.collections);
  const selectedName = select.value || select.dataset.routeValue;
  setChildren(select, select.options[0], collectionNames.map((name) => createElement("option", { value: name }, name)));
  select.value = collectionNames.includes(selectedName) ? selectedName : "";
  select.hidden = collectionNames.length < 2;
}

/** Show the index's status, and poll its version while the page is visible so that changes dispatch `indexEvents`. */
export function startPolling() {
  const pollVersion = () => document.hidden || getJson("version").catch(() => {});
  indexEvents.addEventListener("revision", showStatus);
  indexEvents.addEventListener("map", showStatus);
  addEventListener("focus", pollVersion);
  setInterval(pollVersion, POLL_INTERVAL_MS);
  showStatus();
}
