// The modal dialog that shows a whole article, scrolled to the selected paragraph.

import { getJson } from "./api.js";
import {
  $, createAsyncRenderer, createElement, formatCount, renderCloseButton, renderHeading, renderMutedText, setChildren,
  truncateText,
} from "./components/elements.js";
import { renderDeferred, renderError } from "./components/messages.js";
import { createWordMatcher, getArticleTitle, highlightSpans, renderArticleLink, renderMoreLikeThisLink } from "./components/paragraphs.js";
import { renderResultList } from "./components/result-list.js";
import { addCondition, buildCondition, quoteIdentifier } from "./conditions.js";
import { fetchFields } from "./index-metadata.js";
import { buildArticleParams, buildUpdatedHash, updateRoute } from "./router.js";

const INITIAL_RELATED_COUNT = 8;
const MAX_RELATED_COUNT = 100; // the API's limit
const MAX_PREVIEW_LENGTH = 80; // characters shown of an untitled related article
const MAX_FIELD_VALUE_LENGTH = 200;

const dialog = $("#article-dialog");
const closeDialog = () => updateRoute(buildArticleParams());
dialog.addEventListener("cancel", (event) => (event.preventDefault(), closeDialog()));
// A drag that only starts or ends on the backdrop, such as a text selection, also fires a click on the dialog.
const pressTargets = {};
for (const type of ["pointerdown", "pointerup"]) dialog.addEventListener(type, ({ target }) => (pressTargets[type] = target));
dialog.addEventListener("click", ({ target }) => [target, ...Object.values(pressTargets)].every((node) => node === dialog) && closeDialog());
$("#toggle-metadata").onclick = () => showMetadata(!dialog.classList.contains("metadata-open"));

/** On a narrow screen, cover the text with the fields and related articles if `isOpen`. Both keep their scroll positions. */
function showMetadata(isOpen) {
  $("#toggle-metadata").ariaExpanded = dialog.classList.toggle("metadata-open", isOpen);
  setChildren($("#toggle-metadata"), isOpen ? "Back to the text" : "Fields and related articles");
}

/** Return the [start, end] in `text` of the `use` in `context` that `buildArticleParams` describes, or null if it is absent. */
function findUseSpan(text, context, use = "") {
  const [offset, length, repeatIndex] = use.split(",").map(Number);
  const contextStarts = [];
  for (let start = context ? text.indexOf(context) : -1; start >= 0; start = text.indexOf(context, start + 1)) contextStarts.push(start);
  const start = contextStarts.at(repeatIndex) + offset;
  return start >= 0 && length > 0 ? [start, start + length] : null;
}

/** Load {title, subtitle, body, metadata} of the article with paragraph `doc` or `key`, highlighting the view's words; null if neither is set. */
export async function loadArticle({ doc, key, collection, start, context, use, where }, viewPromise) {
  if (doc === undefined && key === undefined) return null;
  try {
    if (doc !== undefined && !/^\d{1,15}$/.test(doc)) throw new Error(`the address has doc=${doc.slice(0, 40)}, which is no paragraph's number`);
    const [article, fieldSummaries, viewResult] = await Promise.all([getJson("show", { doc_id: doc, key, collection }), fetchFields(), viewPromise]);
    const { paragraphs } = article;
    const findSpans = createWordMatcher(viewResult.highlightWords ?? (viewResult.fingerprints ?? []).flatMap(({ words }) => words));
    const isSelected = ({ doc_id, text }) => doc_id === Number(doc) || (start && text.replace(/\s+/g, " ").trim().startsWith(start));
    const selectedIndex = paragraphs.findIndex(isSelected);
    function renderBodyParagraph(row, index) {
      const { text } = row;
      const spans = findSpans(text);
      const useSpan = index === selectedIndex && findUseSpan(text, context, use);
      const paragraph = createElement("p", { dir: "auto" }, !useSpan ? highlightSpans(text, spans) : [
        highlightSpans(text, spans, 0, useSpan[0]),
        createElement("mark", { class: "current" }, text.slice(...useSpan)),
        highlightSpans(text, spans, useSpan[1]),
      ]);
      if (index !== selectedIndex) return paragraph;
      const actions = createElement("div", { class: "actions" }, renderMoreLikeThisLink(row));
      return createElement("div", { class: "selected", "aria-current": "true" }, paragraph, actions);
    }
    return {
      title: getArticleTitle(article),
      subtitle: selectedIndex >= 0
        ? `Paragraph ${(selectedIndex + 1).toLocaleString("en")} of ${paragraphs.length.toLocaleString("en")}`
        : formatCount(paragraphs.length, "paragraph"),
      body: paragraphs.map(renderBodyParagraph),
      metadata: [
        renderHeading("Fields"),
        renderFieldList(article, fieldSummaries),
        renderHeading("Related articles", where && "in the filter"),
        renderDeferred(loadRelatedArticles(article, where)),
      ],
    };
  } catch (error) {
    return { failed: true, title: "Cannot open the article", body: renderError(error) };
  }
}

/** Render an article's fields as a description list, with filter links where `fieldSummaries` shows repeated values. */
function renderFieldList({ fields, key, title, collection, url }, fieldSummaries) {
  function renderValue(name, value) {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    if (text.length > MAX_FIELD_VALUE_LENGTH) return `${text.slice(0, MAX_FIELD_VALUE_LENGTH)}…`;
    const summary = fieldSummaries.find((field) => field.name === name);
    if (!summary || summary.values === summary.articles || summary.values < 2 || !["string", "number"].includes(typeof value) || !text) return text;
    const href = () => buildUpdatedHash({ ...buildArticleParams(), where: addCondition(buildCondition(quoteIdentifier(name), value)) });
    return createElement("a", { href, title: "Narrow the filter to this value" }, text);
  }
  const rows = [...Object.entries(fields), ["key", key], collection !== "default" && ["collection", collection], url && ["url", url]].filter(Boolean)
    .map(([field, value]) => ({ field, value: typeof value === "object" ? JSON.stringify(value) : value }));
  const renderRow = ({ field, value }) => [
    createElement("dt", { dir: "auto" }, field),
    createElement("dd", { dir: "auto" }, value === url && /^https?:\/\//i.test(url)
      ? createElement("a", { href: url, rel: "noreferrer", target: "_blank" }, url)
      : renderValue(field, typeof fields[field] === "object" ? fields[field] : value)),
  ];
  const renderRows = (shownRows) => createElement("dl", { class: "fields" }, shownRows.map(renderRow));
  return renderResultList({ name: `fields of ${getArticleTitle({ title, key })}`, noun: "field", columns: ["field", "value"], rows, renderRows });
}

async function loadRelatedArticles({ key, title, collection }, where) {
  const loadRows = async (n) =>
    (await getJson("related", { key, collection, where, n })).map((row) => ({ ...row, id: JSON.stringify([row.collection, row.key]) }));
  const rows = await loadRows(INITIAL_RELATED_COUNT);
  if (!rows.length) return renderMutedText("No other article is like this one.");
  const renderRow = (row) => createElement("li", {},
    createElement("div", { class: "heading" }, renderArticleLink(row), createElement("small", {}, row.score.toFixed(2))),
    !row.title && row.opening && createElement("p", { dir: "auto" }, truncateText(row.opening, MAX_PREVIEW_LENGTH)),
    renderMutedText(row.words.join(", ")));
  return renderResultList({
    name: `articles related to ${getArticleTitle({ title, key })}`, noun: "article", columns: ["key", "title", "collection", "score", "words"],
    rows, initialCount: INITIAL_RELATED_COUNT, total: MAX_RELATED_COUNT, rankingKey: "id", loadRows,
    renderRows: (shownRows) => createElement("ol", { class: "related" }, shownRows.map(renderRow)),
  });
}

/** Show the result of a `loadArticle` promise in the dialog; null closes the dialog. */
export const showArticle = createAsyncRenderer(dialog, (article) => {
  if (!article) return dialog.close();
  const title = createElement("h2", { id: "article-title", dir: "auto" }, article.title);
  setChildren($("#article-dialog header"),
    createElement("div", {}, title, article.subtitle && renderMutedText(article.subtitle)),
    renderCloseButton("Close the article", closeDialog));
  setChildren($("#article"), article.body);
  setChildren($("#article-metadata"), article.metadata);
  if (!dialog.open) dialog.showModal();
  showMetadata(false);
  $("#toggle-metadata").hidden = !article.metadata;
  $("#article").focus({ preventScroll: true });
  $("#article").scrollTop = $("#article-metadata").scrollTop = 0;
  const selectedParagraph = $("#article .selected");
  if (!selectedParagraph) return;
  const isTall = selectedParagraph.offsetHeight > $("#article").clientHeight * 0.9;
  const mark = isTall && ($("#article mark.current") ?? selectedParagraph.querySelector("mark"));
  (mark || selectedParagraph).scrollIntoView({ block: isTall && !mark ? "start" : "center" });
});
