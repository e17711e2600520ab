// Paragraph cards, match highlighting, and links to the article dialog.

import { getJson } from "../api.js";
import { buildArticleParams, createUpdateHref, createViewHref } from "../router.js";
import { createElement, setChildren } from "./elements.js";
import { renderResultList } from "./result-list.js";

const EXCERPT_LENGTH = 340;
const LEADING_CONTEXT_LENGTH = 110; // characters before the first match, when the excerpt starts mid-paragraph
const KEY_BATCH_SIZE = 100; // the API's limit
const PARAGRAPH_PREFIX_LENGTH = 80; // characters that identify a paragraph within its article

/** Return an article's `title`, else its `key` (the base name of an absolute path), else "Untitled". */
export const getArticleTitle = ({ title, key }) => title || key?.replace(/^(?:\/|[A-Z]:\\).*[/\\]/, "") || "Untitled";

/** Create a lazy `href` that opens an article at paragraph `doc_id`, or by `key` at the paragraph that starts with `example`. */
export function createArticleHref({ doc_id, key, collection, example }) {
  const start = example && [...example.replace(/…$/, "")].slice(0, PARAGRAPH_PREFIX_LENGTH).join("");
  return createUpdateHref(buildArticleParams(doc_id === undefined ? { key, collection, start } : { doc: doc_id }));
}

const untitledLinks = []; // queue of [docId, link] for rows with neither a title nor a key

/** Fetch the article keys for one batch of `untitledLinks`, and use them as the links' text. */
async function labelUntitledLinks() {
  const batch = untitledLinks.splice(0, KEY_BATCH_SIZE);
  if (!batch.length) return;
  const keys = await getJson("keys", { doc_id: batch.map(([docId]) => docId) }).catch(() => []);
  batch.forEach(([, link], index) => setChildren(link, getArticleTitle({ key: keys[index] })));
}

/** Render a link with `label` to the article of `row`; a row with no title or key is relabelled once its key is fetched. */
export function renderArticleLink(row, label = getArticleTitle(row)) {
  const link = createElement("a", { class: "title", dir: "auto", href: createArticleHref(row) }, label);
  if (!row.title && !row.key) {
    untitledLinks.push([row.doc_id, link]);
    queueMicrotask(labelUntitledLinks);
  }
  return link;
}

/** Render a link that searches for a paragraph's `text`, excluding paragraph `doc_id` itself. */
export const renderMoreLikeThisLink = ({ doc_id, text }) =>
  createElement("a", { href: createViewHref("search", { q: text, without: doc_id }) }, "More like this");

/** Create a function that returns the [start, end] spans of `words` in a text; a `*` in a word matches any suffix. */
export function createWordMatcher(words) {
  const buildPattern = (word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replaceAll("\\*", "[\\p{L}\\p{N}]*").replaceAll(" ", "[\\s-]+");
  const patterns = [...new Set(words)].filter((word) => /[\p{L}\p{N}]/u.test(word)).sort((a, b) => b.length - a.length).map(buildPattern);
  // Chinese has no spaces between words, so a Han character counts as a word boundary.
  const wordCharacter = "(?!\\p{sc=Han})[\\p{L}\\p{N}]";
  const regex = new RegExp(`(?<!${wordCharacter})(?:${patterns.join("|") || "(?!)"})(?!${wordCharacter})`, "giu");
  return (text) => [...text.matchAll(regex)].map(({ 0: match, index }) => [index, index + match.length]);
}

/** Convert `spans` in `text` from the API's code point offsets to UTF-16 code unit offsets. */
export function convertToCodeUnits(text, spans) {
  const offsets = [0];
  for (const character of text) offsets.push(offsets.at(-1) + character.length);
  return spans.map((span) => span.map((index) => offsets[index]));
}

/** Convert `text.slice(start, end)` to child nodes, with each of the sorted `spans` inside that range as a <mark>. */
export function highlightSpans(text, spans, start = 0, end = text.length) {
  const nodes = [];
  let offset = start;
  for (const [spanStart, spanEnd] of spans) {
    if (spanStart < offset || spanEnd > end) continue;
    nodes.push(text.slice(offset, spanStart), createElement("mark", {}, text.slice(spanStart, spanEnd)));
    offset = spanEnd;
  }
  return [...nodes, text.slice(offset, end)];
}

/** Render paragraph `row` as an expandable card that highlights `row.matches` or else `words`, with `annotation` beside its title. */
export function renderParagraph(row, words, annotation, ...extraActions) {
  const { text, title, matches, title_matches } = row;
  const spans = matches ? convertToCodeUnits(text, matches) : createWordMatcher(words)(text);
  const [start, end] = findExcerptRange(text, spans[0]?.[0] ?? 0);
  const renderExcerpt = () => [start > 0 && "… ", highlightSpans(text, spans, start, end), end < text.length && "\u00a0…"];
  const body = createElement("p", { class: "text", dir: "auto" }, renderExcerpt());
  let isExpanded = false;
  function toggleExpanded({ target }) {
    isExpanded = !isExpanded;
    setChildren(body, isExpanded ? highlightSpans(text, spans) : renderExcerpt());
    target.textContent = isExpanded ? "Read less" : "Read all";
  }
  const label = title && title_matches ? highlightSpans(title, convertToCodeUnits(title, title_matches)) : getArticleTitle(row);
  return createElement("article", { class: "paragraph" },
    createElement("div", { class: "heading" }, renderArticleLink(row, label), annotation && createElement("small", {}, annotation)),
    body,
    createElement("div", { class: "actions" },
      createElement("a", { href: createArticleHref(row) }, "In context"),
      end - start < text.length && createElement("button", { onclick: toggleExpanded }, "Read all"),
      row.doc_id !== undefined && renderMoreLikeThisLink(row),
      extraActions),
  );
}

/** Return paragraph `rows` with the article's key as the title of each untitled one. */
async function fillMissingTitles(rows) {
  const docIds = rows.filter(({ title }) => !title).map(({ doc_id }) => doc_id);
  const keys = [];
  while (keys.length < docIds.length) keys.push(...(await getJson("keys", { doc_id: docIds.slice(keys.length, keys.length + KEY_BATCH_SIZE) })));
  const keyIterator = keys.values();
  return rows.map((row) => ({ ...row, title: row.title || keyIterator.next().value }));
}

/** Render `list`, of paragraphs for `renderResultList`, as cards that highlight `words`. */
export const renderParagraphList = (list, words) => renderResultList({
  columns: ["doc_id", "title", "text"], prepareExport: fillMissingTitles, renderRows: (rows) => rows.map((row) => renderParagraph(row, words)), ...list,
});

/** Return the [start, end] of an excerpt of `text` that includes `matchOffset` and breaks at whitespace. */
function findExcerptRange(text, matchOffset) {
  if (text.length < EXCERPT_LENGTH * 1.25) return [0, text.length];
  const advanceToSpace = (offset) => offset + Math.max(0, text.slice(offset, offset + 30).search(/\s/));
  const start = matchOffset > EXCERPT_LENGTH - 40 ? advanceToSpace(matchOffset - LEADING_CONTEXT_LENGTH) : 0;
  return [start, Math.min(text.length, advanceToSpace(start + EXCERPT_LENGTH))];
}
