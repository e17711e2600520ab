// Example queries, made from the index's own labels or checked against it, so that each one has an answer.

import { catchApiError, getJson } from "../api.js";
import { createViewHref } from "../router.js";

const EXAMPLE_COUNT = 4;
const MAX_SENSE_CANDIDATES = 8; // from the labels; each costs a request
const AMBIGUOUS_WORDS = ["jaguar", "apple", "mercury", "bank", "power"]; // tried first, if the index has them
const MAX_SUFFIX_LENGTH = 2;

const splitLabel = (label) => label.split(", ").filter((word) => /^[\p{L}\p{M} ]+$/u.test(word));

/** Return, for the largest regions of `grid`, three or more words: the region's label, then its clusters' most frequent ones. */
function listRegionWords(grid) {
  return grid.regions.map(({ label, clusters }) => {
    const occurrences = Map.groupBy(clusters.flatMap((clusterId) => splitLabel(grid.labels[clusterId])), (word) => word);
    return [...new Set([...splitLabel(label), ...[...occurrences].sort(([, a], [, b]) => b.length - a.length).map(([word]) => word)])];
  }).filter((words) => words.length > 2);
}

/** Return up to EXAMPLE_COUNT words for which the index finds several senses, or else some of the labels of `grid`. */
async function findAmbiguousWords(grid) {
  const labelWords = listRegionWords(grid).slice(0, MAX_SENSE_CANDIDATES).map(([word]) => word);
  const words = [];
  for (const q of new Set([...AMBIGUOUS_WORDS, ...labelWords])) {
    const senses = await getJson("senses", { q, n: 1, paragraphs: 0 }).catch(catchApiError([]));
    if (senses.length > 1 && words.push(q) === EXAMPLE_COUNT) break;
  }
  return words.length ? words : labelWords;
}

/** Return pairs of the label words of `grid` that differ by the most common suffix, such as [car, cars]; else pairs of related words. */
function listAnalogousPairs(grid) {
  const words = new Set([...listRegionWords(grid).map(([word]) => word), ...grid.labels.flatMap(splitLabel)]);
  const pairs = [...words].flatMap((word) =>
    Array.from({ length: MAX_SUFFIX_LENGTH }, (_, index) => [word.slice(0, -index - 1), word]).filter(([stem]) => stem.length > 2 && words.has(stem)));
  const [suffixPairs = []] = [...Map.groupBy(pairs, ([stem, word]) => word.slice(stem.length)).values()].sort((a, b) => b.length - a.length);
  return suffixPairs.length > 1 ? suffixPairs : listRegionWords(grid);
}

const buildQueryExample = (q) => [q, { q }];

/** Per view, a function from the grid to its examples' [link text, route parameters], or to a promise of them. */
const EXAMPLE_BUILDERS = {
  word: (grid) => listRegionWords(grid).map(([word]) => buildQueryExample(word)),
  compare: (grid) => listRegionWords(grid).map(([a, b]) => [`${a} vs ${b}`, { a, b }]),
  senses: async (grid) => (await findAmbiguousWords(grid)).map(buildQueryExample),
  analogy(grid) {
    const pairs = listAnalogousPairs(grid);
    return pairs.slice(1).map(([c], index) => {
      const [a, b] = pairs[index];
      return [`${a} : ${b}, ${c} : ?`, { a, b, c }];
    });
  },
  search: (grid) => listRegionWords(grid).map((words) => buildQueryExample(words.slice(0, 3).join(" "))),
};

/** Load the [text, lazy href] of the examples `start` to `end` of `view`; there are none if `grid` is null. */
export const loadExampleLinks = async (view, grid, start = 0, end = EXAMPLE_COUNT) =>
  grid ? (await EXAMPLE_BUILDERS[view](grid)).slice(start, end).map(([text, params]) => [text, createViewHref(view, params)]) : [];
