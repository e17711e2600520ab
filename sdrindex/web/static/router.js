// Hash routing: the page's state is `#view?name=value`. A fragment never reaches the server, so it may hold long texts.

import { indexState } from "./api.js";

export const DEFAULT_VIEW = "topics";
const CAMERA_DEBOUNCE_MS = 200; // browsers rate-limit history.replaceState
const VIEW_SETTING_PARAMS = ["dense", "bits", "articles", "collection", "show", "sort"]; // inherited within one view
const GLOBAL_PARAMS = ["where", "by"]; // inherited across views

let pendingCamera = null; // the `at` parameter, until it is written to the URL
let cameraTimer;

/** Parse `location.hash` into {view, params}, including any pending camera position. */
export function getRoute() {
  const [view, ...query] = location.hash.slice(1).split("?");
  const params = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { view: view || DEFAULT_VIEW, params: pendingCamera === null ? params : { ...params, at: pendingCamera } };
}

/** Build the URL hash for `view` from the non-empty `params` and those inherited from the current route. */
export function buildHash(view, params = {}) {
  const route = getRoute();
  const inheritedNames = view === route.view ? [...VIEW_SETTING_PARAMS, ...GLOBAL_PARAMS] : GLOBAL_PARAMS;
  const merged = { ...params };
  for (const name of inheritedNames) if (!(name in merged)) merged[name] = route.params[name];
  const query = String(new URLSearchParams(Object.entries(merged).filter(([, value]) => value || value === 0)));
  return `#${view}${query && "?"}${query}`;
}

/** Build the URL hash of the current route with `params` overridden; a null value removes that parameter. */
export function buildUpdatedHash(params) {
  const route = getRoute();
  return buildHash(route.view, { ...route.params, ...params });
}

/**
 * Build the route parameters that open the pane on the cluster `cell` or on `topic`, with the map id that numbers them,
 * or on the uses `near` a collocate; none of them closes it.
 */
export const buildPaneParams = ({ cell = null, topic = null, near = null } = {}) =>
  ({ cell, topic, near, map: (cell ?? topic) === null ? null : indexState.mapId });

/**
 * Build the route parameters that open an article by paragraph id `doc`, or by `key` and paragraph prefix `start`; none
 * closes it. `use` is "offset,length,repeat index" of one use in the paragraph's substring `context`.
 */
export const buildArticleParams = ({ doc = null, key = null, collection = null, start = null, context = null, use = null } = {}) =>
  ({ doc, key, in: collection, start, context, use });

/** Create a lazy `href` to `view` with `params`; lazy because inherited parameters can change before the click. */
export const createViewHref = (view, params) => () => buildHash(view, params);

/** Create a lazy `href` to the route at the time of the click, with `params` overridden. */
export const createUpdateHref = (params) => () => buildUpdatedHash(params);

/** Navigate to the current route with `params` overridden. */
export function updateRoute(params) {
  location.hash = buildUpdatedHash(params);
}

/** Write the serialised `camera` to the URL's `at` parameter, debounced and without a new history entry. */
export function saveCamera(camera) {
  pendingCamera = camera;
  clearTimeout(cameraTimer);
  cameraTimer = setTimeout(flushCamera, CAMERA_DEBOUNCE_MS);
}

function flushCamera() {
  if (pendingCamera !== null) history.replaceState(history.state, "", buildUpdatedHash({}));
  pendingCamera = null;
}

// Flush before any event that may navigate. After popstate, the pending camera belongs to the previous history entry.
addEventListener("click", flushCamera, true);
addEventListener("keydown", ({ key }) => ["Enter", "Escape", " "].includes(key) && flushCamera(), true);
addEventListener("popstate", () => (pendingCamera = null));
