// The search view.

import { catchApiError, postJson } from "../api.js";
import { createElement, renderHeading, renderMutedText } from "../components/elements.js";
import { convertToCodeUnits, renderParagraph } from "../components/paragraphs.js";
import { renderResultList } from "../components/result-list.js";
import { createViewHref } from "../router.js";

const INITIAL_HIT_COUNT = 10;
const MAX_HIT_COUNT = 100; // the API's limit
const MAX_RANKING_QUERY_LENGTH = 800;

/** Load the `ViewResult` with the paragraphs that best match the text `q`, and that text's fingerprint as a layer. */
export async function loadSearchView({ q: query, articles, collection, where, without }, gridView) {
  const loadRows = (n) => postJson("search", { text: query, articles: Boolean(articles), collection, where, without, n });
  const [hits, fingerprint] = await Promise.all([
    loadRows(INITIAL_HIT_COUNT),
    // Search also matches words that have no fingerprint.
    gridView.grid && postJson("text-fingerprint", { text: query }).catch(catchApiError(null)),
  ]);
  const renderCompareLink = ({ text }) =>
    fingerprint && createElement("a", { href: createViewHref("compare", { a: query, b: text, text: 1 }) }, "Compare");
  const renderHits = () => renderResultList({
    name: `search ${query.slice(0, 40)}`, noun: "paragraph", columns: ["score", "title", "key", "collection", "doc_id", "text"],
    rows: hits, initialCount: INITIAL_HIT_COUNT, total: MAX_HIT_COUNT, rankingKey: articles ? "article_id" : "doc_id", loadRows,
    renderRows: (rows) => rows.map((hit) => renderParagraph(hit, [], hit.score.toFixed(2), renderCompareLink(hit))),
  });
  return {
    fingerprints: fingerprint ? [fingerprint] : [],
    highlightWords: hits.flatMap(({ text, matches }) => convertToCodeUnits(text, matches).map((span) => text.slice(...span))),
    rankingQuery: [...query].slice(0, MAX_RANKING_QUERY_LENGTH).join(""),
    layers: fingerprint ? [{ name: `for ${query}`, colour: "series-0", clusters: fingerprint.bits }] : [],
    results: hits.length ? [renderHeading("Best paragraphs", "score"), renderHits()] : renderMutedText("Nothing matches. Try other words."),
  };
}
