// An LRU cache of the content and scroll positions of browser history entries, for Back and Forward.

import { indexState } from "./api.js";

const MAX_CACHED_ENTRIES = 40;
const SCROLL_CONTAINER_SELECTOR = "html, #results, #sidebar, #pane, #detail, #article, #article-metadata";

const entriesById = new Map();
let activeEntry = null;
history.scrollRestoration = "manual";

/** The cached page sections and scroll positions of one history entry. */
class HistoryEntry {
  sections = {}; // name -> {key, promise, revision}
  displayedSections = {}; // the sections on screen when this entry was activated
  scrollPositions = null;

  /** Return the promise of section `name`: a displayed or cached one with equal `inputs`, else that of `load()`. */
  loadSection(name, inputs, load) {
    const key = JSON.stringify(inputs);
    const displayed = this.displayedSections[name];
    const cached = this.sections[name];
    let section = displayed?.key === key ? displayed : cached?.key === key && cached.revision === indexState.revision && cached;
    if (!section) {
      section = { key, promise: load(), revision: null };
      section.promise.then((content) => content?.failed || (section.revision = indexState.revision));
    }
    this.sections[name] = section;
    return section.promise;
  }

  restoreScrollPositions() {
    if (this === activeEntry) this.scrollPositions?.forEach(([element, top]) => (element.scrollTop = top));
  }
}

/** Save the outgoing entry's scroll positions and return the `HistoryEntry` of `history.state`, without its content if `forceReload`. */
export function activateHistoryEntry(forceReload, keepScroll) {
  if (activeEntry) {
    activeEntry.scrollPositions = [...document.querySelectorAll(SCROLL_CONTAINER_SELECTOR)].map((element) => [element, element.scrollTop]);
  }
  if (!history.state?.entryId) history.replaceState({ entryId: Math.random() }, "");
  const entryId = history.state.entryId;
  const entry = entriesById.get(entryId) ?? new HistoryEntry();
  if (forceReload) Object.assign(entry, { sections: {}, scrollPositions: keepScroll ? entry.scrollPositions : null });
  entry.displayedSections = forceReload ? {} : { ...activeEntry?.sections };
  entriesById.delete(entryId);
  entriesById.set(entryId, entry);
  if (entriesById.size > MAX_CACHED_ENTRIES) entriesById.delete(entriesById.keys().next().value);
  return (activeEntry = entry);
}
