// What the page shows before it has a query: the first screen's introduction, and each view's description and examples.

import { getJson } from "../api.js";
import { addAutocomplete } from "../components/autocomplete.js";
import { $, createElement, formatCount, renderChips, renderHeading, setChildren } from "../components/elements.js";
import { renderDeferred } from "../components/messages.js";
import { fetchStatus } from "../index-metadata.js";
import { loadExampleLinks } from "./examples.js";

const MAX_TERM_LENGTH = 500; // the API's limit for a concordance; a longer query is a text
const OPERATORS = [
  ["a - b", "the bits of a that b lacks"],
  ["a & b", "the bits in both"],
  ["a | b", "the bits in either"],
  ["a ^ b", "the bits in only one"],
  ["a + b", "a blend of the two"],
];

const DESCRIPTIONS = {
  word: ["See how a word is used", "Its neighbours, its uses in context, and its fingerprint. A fingerprint has one bit for each cluster, and the bits of the clusters that fit the word best are active. Words that share active bits share meaning."],
  compare: ["Lay one fingerprint over another", "Give two words, expressions or whole texts, and see which topics they have in common."],
  senses: ["Split a word into its meanings", "A word with several meanings is active in several parts of the grid. Each meaning gets a colour and neighbours of its own."],
  analogy: ["Complete an analogy", "Finds the word that stands to the third as the second stands to the first."],
  search: ["Search by words and by meaning", "Finds the paragraphs that best match a few words, a question or another paragraph. A phrase in \"quotes\" must occur."],
};

/** Return the `ViewResult` that describes `view` and links to examples from `grid`, which may be null. */
export function buildEmptyState(view, grid) {
  const [title, description] = DESCRIPTIONS[view];
  const renderOperator = ([syntax, meaning]) => [createElement("dt", {}, createElement("code", {}, syntax)), createElement("dd", {}, meaning)];
  return {
    results: [
      createElement("h2", {}, title),
      createElement("p", {}, description),
      grid && [renderHeading("Try"), renderDeferred(loadExampleLinks(view, grid).then(renderChips))],
      view === "word" && [renderHeading("Expressions"), createElement("dl", { class: "syntax" }, OPERATORS.map(renderOperator))],
    ],
  };
}

/** Fill the first screen's introduction and examples from the index's status and its `grid`, which may be null. */
export async function showWelcome(grid) {
  const { name, documents } = await fetchStatus();
  const paragraphs = documents ? `its ${formatCount(documents, "paragraph")}` : "its paragraphs";
  setChildren($("#welcome h2"), `Explore ${name}`);
  setChildren($("#map-summary"), grid
    ? `groups ${paragraphs} by subject into ${formatCount(grid.size, "cluster")}`
    : `will group ${paragraphs} by subject into clusters, once it is fitted`);
  const links = [...(await loadExampleLinks("word", grid, 0, 2)), ...(await loadExampleLinks("search", grid, 2, 3))];
  setChildren($("#examples"), links.length > 0 && ["Try", renderChips(links)]);
}

/** Attach the listeners of the first screen's box, which calls `openView(view, params)` for a word or a question. */
export function initWelcome(openView) {
  addAutocomplete($("#ask-q"));
  $("#ask").onsubmit = async (event) => {
    event.preventDefault();
    const query = $("#ask-q").value.trim();
    if (!query) return;
    // The word view explains a malformed expression.
    const isProse = query.length > MAX_TERM_LENGTH || (await getJson("parse", { q: query }).catch(() => ({}))).is_prose;
    openView(isProse ? "search" : "word", { q: query });
  };
}
