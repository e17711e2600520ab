// Notes, error messages and loading placeholders.

import { createViewHref, getRoute } from "../router.js";
import { createElement, renderMutedText, setChildren } from "./elements.js";

const COMMAND_PATTERN = /sdrindex [a-z-]+(?: --extend)? --db (?:'[^']*'|"[^"]*"|[^\s'"])+?(?: --port \d+)?(?=[,;:]?(?:\s(?!--port)|$))/;
const SUGGESTION_PATTERN = /(?<=(?:you may mean|did you mean|to subtract, write) )(?:'[^']+'|"[^"]+")/;
const SPLIT_PATTERN = new RegExp(`(${COMMAND_PATTERN.source}|${SUGGESTION_PATTERN.source})`);

/** Convert a server `message` to child nodes, with shell commands as code and suggested queries as links. */
function renderMessage(message) {
  const { view } = getRoute();
  const text = message.replace(/^[a-z](?=[a-z]* )/, (initial) => initial.toUpperCase())
    .replace(/^--where/, "The filter").replace(/^--by/, "The grouping").replace("matches --where", "matches the filter")
    .replace(/: sdrindex fields .* shows the fields' values$/, ".");
  return text.split(SPLIT_PATTERN).map((segment, index) => {
    if (index % 2 === 0) return segment; // captured matches have odd indices
    if (segment.startsWith("sdrindex")) return createElement("code", {}, segment);
    if (view !== "word" && view !== "senses") return segment;
    return createElement("a", { href: createViewHref(view, { q: segment.slice(1, -1) }) }, segment);
  });
}

/** Render `message` as an informational note. */
export const renderNote = (message) => createElement("p", { class: "note" }, renderMessage(message));

/** Render `error.message` as an error note. */
export const renderError = (error) => createElement("p", { class: "error" }, renderMessage(error.message));

/** Render a loading placeholder that is filled with the value of `contentPromise`, or with its error. */
export function renderDeferred(contentPromise) {
  const container = createElement("div", { "aria-busy": "true" }, renderMutedText("Loading…"));
  contentPromise.catch(renderError).then((content) => (setChildren(container, content).ariaBusy = false));
  return container;
}
