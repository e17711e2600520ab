// The HTTP API client. Each response carries the index's map id and revision; one from a different map is rejected.

/** The map id and revision of the displayed index, and the `--db` option that names it. */
export const indexState = { mapId: undefined, revision: undefined, dbOption: "" };

/** Dispatches "map" when the map id changes, "revision" after any write to the index, and a response's "notes". */
export const indexEvents = new EventTarget();

/** An error message in a response body, as opposed to a network failure or an unexpected status. */
export class ApiError extends Error {
  suggestion; // for a filter that selects no article, a similar one that does
}

/** GET `api/<route>` and return the parsed JSON; empty `params` are omitted, and an array repeats its name. */
export function getJson(route, params = {}) {
  const entries = Object.entries(params)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value ?? ""]))
    .filter(([, value]) => value !== "");
  return fetchJson(`api/${route}?${new URLSearchParams(entries)}`);
}

/** POST `body` as JSON to `api/<route>` and return the parsed JSON. */
export const postJson = (route, body) =>
  fetchJson(`api/${route}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Create a rejection handler that returns `fallback` for an `ApiError` and rethrows any other error. */
export const catchApiError = (fallback) => (error) => {
  if (error instanceof ApiError) return fallback;
  throw error;
};

async function fetchJson(url, options = {}) {
  const requestMapId = indexState.mapId;
  const response = await fetch(url, { ...options, headers: { ...options.headers, Prefer: "refusal=200" } }).catch(() => {
    const portOption = location.port && location.port !== "8000" ? ` --port ${location.port}` : "";
    throw new Error(`the server cannot be reached: start it again${indexState.dbOption && ` with sdrindex serve ${indexState.dbOption}${portOption}`}`);
  });
  const body = await response.json().catch(() => null);
  if (body?.error) throw Object.assign(new ApiError(body.error), { suggestion: body.suggestion });
  if (!body || !response.ok) throw new Error(`the server answered with status ${response.status}: see its terminal`);
  updateIndexState(response.headers.get("Sdrindex-Map"), response.headers.get("Sdrindex-Revision"), requestMapId);
  const notes = response.headers.get("Sdrindex-Notes");
  if (notes) indexEvents.dispatchEvent(new CustomEvent("notes", { detail: JSON.parse(decodeURIComponent(notes)) }));
  return body;
}

/** Record a response's `mapId` and `revision` and dispatch `indexEvents`; throw if `mapId` is not the displayed map's. */
function updateIndexState(mapId, revision, requestMapId) {
  const previous = { ...indexState };
  // The response to a request sent before a map change must not revert that change.
  const isStale = previous.mapId !== requestMapId && previous.mapId !== mapId;
  if (!isStale) Object.assign(indexState, { mapId, revision });
  if (previous.mapId === undefined) return;
  if (indexState.revision !== previous.revision) indexEvents.dispatchEvent(new Event("revision"));
  if (indexState.mapId !== previous.mapId) indexEvents.dispatchEvent(new Event("map"));
  if (mapId !== previous.mapId) throw new Error("the index has a new map: ask again");
}
