// The word, compare, senses and analogy views.

import { ApiError, catchApiError, getJson, postJson } from "../api.js";
import {
  applyColour, createElement, formatCount, formatNumber, formatPercent, renderChips, renderHeading, renderMetrics,
  renderMutedText, renderSwatch,
} from "../components/elements.js";
import { renderDeferred, renderNote } from "../components/messages.js";
import { renderParagraph, renderParagraphList } from "../components/paragraphs.js";
import { renderResultList } from "../components/result-list.js";
import { renderExportBar } from "../components/table-export.js";
import { fetchFields } from "../index-metadata.js";
import { createViewHref } from "../router.js";
import { createHighlightListeners, createWordHref, renderGroupList, renderWordList } from "./lists.js";
import { loadCollocatePane, renderCollocations, renderConcordance, renderTrend, renderUseCounts } from "./usage.js";

const NEIGHBOUR_COUNT = 20;
const ANSWER_COUNT = 10;
const TOPIC_COUNT = 8;
const EXAMPLE_PARAGRAPH_COUNT = 4; // per topic; even, because a comparison alternates between its two words
const SENSE_PARAGRAPH_COUNT = 2;
const SERIES_COLOUR_COUNT = 8;
const MAX_RANKING_QUERY_LENGTH = 400; // per operand of a comparison

const createLayer = (name, colour, clusters) => ({ name, colour, clusters });
const getTopicTarget = (_bits, index) => ({ topic: index });
const renderWordChips = (rows) => renderChips(rows.map(({ word }) => [word, createWordHref(word)]));

/** Load the server's reading of `query`, with the `counts` of its term under `where`; null for an expression or a slim index. */
async function loadParsedQuery(query, where) {
  const parsed = await getJson("parse", { q: query });
  const counts = parsed.term && (await getJson("count/uses", { text: parsed.term, where }).catch(catchApiError(null)));
  return { ...parsed, counts };
}

/** Load the `ViewResult` with the neighbours, fingerprint and topics of the word or expression `q`, and its usage under `where`. */
export async function loadWordView({ q: query, dense, where }, gridView) {
  const loadNeighbours = (n) => getJson("similar", { q: query, n, dense: Boolean(dense) });
  const [fields, { term, counts, has_wildcard: hasWildcard, is_prose: isProse }, responses] = await Promise.all([
    fetchFields(),
    loadParsedQuery(query, where),
    Promise.all([
      getJson("fingerprint", { q: query }),
      loadNeighbours(NEIGHBOUR_COUNT),
      getJson("lit-cells", { q: query }).catch(catchApiError(null)),
    ]).catch((error) => (error instanceof ApiError ? error : Promise.reject(error))),
  ]);
  const usage = counts && {
    highlightWords: [term],
    detail: { name: "Concordance", render: () => renderConcordance(term, where, counts.uses) },
    overview: counts.uses > 0 && [renderTrend(term, where, fields), renderCollocations(term, where)],
    loadCollocatePane: (near) => loadCollocatePane(term, near, where),
  };
  if (responses instanceof ApiError) {
    // A pattern, a stop word, or any word before the first rebuild, has uses but no fingerprint.
    if (!counts?.uses && !(counts && hasWildcard)) throw responses;
    const notes = renderNote(hasWildcard ? "A * stands for any ending. Give a whole word to see its neighbours too." : responses.message);
    return { ...usage, results: [renderUseCounts(term, counts), usage.overview], overview: null, detail: { ...usage.detail, isDefault: true }, notes };
  }
  const [fingerprint, neighbours, activeClusters] = responses;
  const renderCompareLink = (neighbour) => createElement("a",
    { class: "row-action", href: createViewHref("compare", { a: query, b: neighbour }), "aria-label": `vs ${neighbour}`, title: `Compare with ${neighbour}` },
    "vs");
  const topicsPromise = getJson("explain", { a: query, n: TOPIC_COUNT, paragraphs: activeClusters ? EXAMPLE_PARAGRAPH_COUNT : 0 });
  const neighbourList = {
    name: `words nearest to ${query}`, columns: ["word", "score", "overlap"], rows: neighbours, initialCount: NEIGHBOUR_COUNT, loadRows: loadNeighbours,
  };
  return {
    ...usage,
    notes: isProse && !counts?.uses && createElement("p", { class: "note" },
      createElement("a", { href: createViewHref("search", { q: query }) }, "Search for this text"), " to find the paragraphs that match it."),
    fingerprints: [fingerprint],
    unfilteredLabel: "Neighbours and the grid",
    rankingQuery: query,
    layers: activeClusters
      ? [
        createLayer(term ? `with “${term}”` : "with one of its words", "series-0", activeClusters.occurs),
        createLayer(term ? "without it" : "with none", "fit", activeClusters.fits),
      ]
      : [createLayer(`for ${query}`, "series-0", fingerprint.bits)],
    results: [counts && renderUseCounts(term, counts), renderHeading("Nearest words", "score"), renderWordList(neighbourList, gridView, renderCompareLink)],
    overview: [
      usage?.overview,
      renderHeading("Its topics", "active clusters"),
      renderDeferred(topicsPromise.then((topics) => renderGroupList({ name: `topics of ${query}`, noun: "topic" }, topics, gridView, getTopicTarget))),
    ],
    loadClusterDetails: (clusterId) => loadClusterExplanation([query], clusterId),
    loadTopicPane: async (index) =>
      buildTopicPane((await topicsPromise)[index], fingerprint.words, "The word fits these clusters, but there is no paragraph to show."),
  };
}

/** Load the occurrence count and contributing words in `clusterId` for each of `queries` that is active or occurs there. */
async function loadClusterExplanation(queries, clusterId) {
  const responses = await Promise.all(queries.map((query) => getJson("why-lit", { q: query, cell: clusterId }).catch(catchApiError(null))));
  const explanations = responses.map((response, index) => ({ ...response, query: queries[index] }))
    .filter(({ lit, occurrences }) => lit || occurrences).map((row) => ({ ...row, words: row.lit ? row.words : [] }));
  const renderExplanation = ({ query, lit: isActive, occurrences, paragraph_count, words }) => [
    createElement("p", {}, createElement("bdi", {}, `“${query}”`),
      occurrences ? ` occurs in ${occurrences} of its ${formatCount(paragraph_count, "paragraph")}.` : " does not occur here.",
      !isActive && " Other clusters fit it better, so this one is not active for it.",
      words.length > 0 && ` The cluster ${occurrences ? "also " : ""}fits it through:`),
    renderWordChips(words),
  ];
  const heading = renderHeading(explanations.some(({ lit }) => lit) ? "Why it is active" : "Why it is not active");
  return {
    words: explanations.flatMap(({ words }) => words.map(({ word }) => word)),
    paragraphs: explanations.flatMap(({ paragraphs }) => paragraphs),
    content: explanations.length > 0 && createElement("section", { class: "cluster-explanation" }, heading, explanations.map(renderExplanation)),
  };
}

/** Build the pane of `topic`, {label, bits, paragraphs}, with `emptyMessage` if it has no paragraphs; null if `topic` is missing. */
function buildTopicPane(topic, highlightWords, emptyMessage) {
  if (!topic) return null;
  const { label, bits, paragraphs } = topic;
  const content = [
    createElement("p", { class: "muted intro" }, formatCount(bits.length, "active cluster")),
    renderHeading("Paragraphs"),
    paragraphs.length ? renderParagraphList({ name: `examples of ${label}`, noun: "example", rows: paragraphs }, highlightWords) : renderMutedText(emptyMessage),
  ];
  return { title: label || "No label", clusters: bits, content };
}

/** Load the `ViewResult` with the similarity metrics and shared topics of `a` and `b`, both parsed as running text if `text` is set. */
export async function loadCompareView({ a, b, text }, gridView) {
  const request = { a, b, text: Boolean(text), topics: TOPIC_COUNT };
  const comparison = await postJson("compare", request);
  const metrics = [["shared bits", `${comparison.overlap}`], ["cosine", comparison.cosine.toFixed(2)], ["Jaccard", comparison.jaccard.toFixed(2)]];
  const areSingleWords = !text && comparison.a.words.length === 1 && comparison.b.words.length === 1;
  async function loadTopicPane(index) {
    const { topics } = await postJson("compare", { ...request, paragraphs: EXAMPLE_PARAGRAPH_COUNT });
    return buildTopicPane(topics[index], [...comparison.a.words, ...comparison.b.words], "Both fit these clusters, but neither occurs near them.");
  }
  return {
    fingerprints: [comparison.a, comparison.b],
    unfilteredLabel: "Comparisons",
    rankingQuery: [a, b].map((operand) => [...operand].slice(0, MAX_RANKING_QUERY_LENGTH).join("")).join(", "),
    layers: buildOverlapLayers(a, comparison.a.bits, b, comparison.b.bits),
    results: [
      renderExportBar({
        name: "comparison", columns: ["a", "b", "overlap", "cosine", "jaccard"], loadRows: () => [{ ...comparison, a, b }],
        summary: `${comparison.a.bits.length} and ${comparison.b.bits.length} active bits`,
      }),
      renderMetrics(metrics),
      renderHeading("What they share", comparison.overlap > 0 && "clusters"),
      comparison.overlap
        ? renderGroupList({ name: "shared topics", noun: "topic" }, comparison.topics, gridView, getTopicTarget)
        : renderMutedText("No cluster is active for both: in this corpus they have no topic in common."),
    ],
    loadClusterDetails: (clusterId) => loadClusterExplanation(areSingleWords ? [a, b] : [], clusterId),
    loadTopicPane,
  };
}

/** Load the `ViewResult` with a card, a layer and examples for each sense of the word `q` in the articles that match `where`. */
export async function loadSensesView({ q: query, where }, gridView) {
  const [fingerprint, senses, { term, counts }] = await Promise.all([
    getJson("fingerprint", { q: query }),
    getJson("senses", { q: query, where, paragraphs: SENSE_PARAGRAPH_COUNT }),
    loadParsedQuery(query, where),
  ]);
  // The shares come from a sample of the paragraphs, so a count is an estimate.
  const rows = senses.map((sense, index) => ({
    ...sense, colour: `series-${index % SERIES_COLOUR_COUNT}`, estimated_paragraphs: counts && Math.round(sense.share * counts.paragraphs),
  }));
  const renderCard = ({ label, share, bits, neighbours, colour, estimated_paragraphs: paragraphCount }) => applyColour(
    createElement("article", { class: "sense", ...createHighlightListeners(bits, gridView) },
      createElement("b", { dir: "auto" }, label),
      renderMutedText(`${formatPercent(share)}${counts ? ` · about ${formatNumber(paragraphCount)} of ${formatCount(counts.paragraphs, "paragraph")}` : " of its uses"}`),
      renderWordChips(neighbours),
    ), colour);
  const renderExamples = ({ label, paragraphs, colour, bits }) => paragraphs.length > 0 &&
    createElement("section", { class: "sense-examples", ...createHighlightListeners(bits, gridView) },
      createElement("h4", { dir: "auto" }, renderSwatch(colour), label),
      paragraphs.map((row) => renderParagraph(row, fingerprint.words)));
  const flattenRow = (row) => ({
    ...row, clusters: row.bits.length, neighbours: row.neighbours.map(({ word }) => word), example: row.paragraphs[0]?.text,
  });
  const exampleRows = rows.flatMap(({ label, paragraphs }) => paragraphs.map((row) => ({ sense: label, ...row })));
  return {
    fingerprints: [fingerprint],
    rankingQuery: query,
    layers: rows.map(({ label, bits, colour }) => createLayer(`for ${label.split(", ")[0]}`, colour, bits)),
    results: [
      counts && renderUseCounts(term, counts),
      renderHeading("Senses"),
      renderResultList({
        name: `senses of ${query}`, noun: "sense", columns: ["label", "share", "estimated_paragraphs", "clusters", "neighbours", "example"],
        rows, renderRows: (shownRows) => shownRows.map(renderCard), prepareExport: (allRows) => allRows.map(flattenRow),
      }),
    ],
    overview: exampleRows.length > 0 && [
      renderHeading("Each sense in use"),
      renderParagraphList({
        name: `examples of the senses of ${query}`, noun: "example", columns: ["sense", "doc_id", "title", "text"],
        rows: exampleRows, renderRows: () => rows.map(renderExamples),
      }),
    ],
    loadClusterDetails: (clusterId) => loadClusterExplanation([query], clusterId),
  };
}

/** Load the `ViewResult` with the words that complete "`a` is to `b` as `c` is to ?", ranked by fingerprint alone if `bits` is set. */
export async function loadAnalogyView({ a, b, c, bits }, gridView) {
  const loadRows = (n) => getJson("analogy", { a, b, c, n, bits: Boolean(bits) });
  const candidates = await loadRows(ANSWER_COUNT);
  if (!candidates.length) throw new Error("the index has no other word to answer with: ingest more text");
  const answer = candidates[0].word;
  const fingerprints = await Promise.all([a, b, c, answer].map((word) => getJson("fingerprint", { q: word })));
  const answerList = { name: `analogy ${a} ${b} ${c}`, columns: ["word", "score"], rows: candidates, initialCount: ANSWER_COUNT, loadRows };
  return {
    fingerprints,
    unfilteredLabel: "Analogies",
    rankingQuery: answer,
    answer,
    layers: buildOverlapLayers(b, fingerprints[1].bits, answer, fingerprints[3].bits),
    results: [renderHeading("Best answers", "score"), renderWordList(answerList, gridView)],
    loadClusterDetails: (clusterId) => loadClusterExplanation([b, answer], clusterId),
  };
}

/** Build three layers: the clusters only in `bitsA`, only in `bitsB`, and in both. */
function buildOverlapLayers(nameA, bitsA, nameB, bitsB) {
  const setA = new Set(bitsA);
  const setB = new Set(bitsB);
  return [
    createLayer(`only for ${nameA}`, "series-0", [...setA.difference(setB)]),
    createLayer(`only for ${nameB}`, "series-1", [...setB.difference(setA)]),
    createLayer("for both", "shared", [...setA.intersection(setB)]),
  ];
}
