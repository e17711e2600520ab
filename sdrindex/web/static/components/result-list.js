// A list of results that states its total, shows more on request, and exports all of its rows.

import { createElement, formatCount, formatNumber, renderMutedText, setChildren } from "./elements.js";
import { renderExportBar } from "./table-export.js";

export const MAX_ROW_COUNT = 1_048_575; // the API's limit: a spreadsheet's rows, less the header
const MAX_DISPLAYED_COUNT = 1000;
const GROWTH_FACTOR = 10; // per click on Show more

let savedCountByName = new Map();

/** Record how far each displayed list is expanded, so that the next list of its name starts that way. */
export function saveListLengths() {
  savedCountByName = new Map([...document.querySelectorAll("[data-expanded-count]")].map(({ dataset }) => [dataset.name, Number(dataset.expandedCount)]));
}

/**
 * Render the first rows of a list below its total and its export buttons.
 *
 * @param {object} list
 * @param {string} list.name Names the buttons and the file.
 * @param {string} list.noun What one row is.
 * @param {string[]} list.columns The properties of a row that are exported.
 * @param {object[]} list.rows The rows that are already loaded.
 * @param {Function} list.renderRows From rows, their content.
 * @param {number} [list.initialCount] How many of `rows` to display at first.
 * @param {number} [list.total] The number of rows in the whole list.
 * @param {Function} [list.loadRows] From a count, a promise of that many rows from the start.
 * @param {string} [list.rankingKey] The identifying property of a ranking's rows. A ranking has no natural end, so
 *   `total` is only its limit, and the rows that are displayed stay first if a longer request orders them differently.
 * @param {Function} [list.prepareExport] From rows, a promise of the rows to export.
 */
export function renderResultList({
  name, noun, columns, rows, renderRows, initialCount = rows.length, total = rows.length, loadRows, rankingKey, prepareExport = (allRows) => allRows,
}) {
  if (rankingKey && rows.length < initialCount) total = rows.length;
  async function getRows(count) {
    if (count > MAX_ROW_COUNT) throw new Error(`a spreadsheet holds ${formatCount(MAX_ROW_COUNT, "row")}: narrow the filter`);
    if (count > rows.length) {
      const loadedRows = await loadRows(count);
      const knownKeys = rankingKey && new Set(rows.map((row) => row[rankingKey]));
      rows = knownKeys ? [...rows, ...loadedRows.filter((row) => !knownKeys.has(row[rankingKey]))] : loadedRows;
      if (rows.length < count) total = rows.length;
    }
    return rows.slice(0, count);
  }
  const summary = createElement("span");
  const body = createElement("div", { tabindex: -1 });
  const footer = createElement("div");
  function showRows(count) {
    const shownCount = Math.min(count, total);
    const totalText = formatCount(total, noun);
    if (shownCount === total) setChildren(summary, rankingKey && total > 1 ? `The best ${totalText}` : totalText);
    else setChildren(summary, `${formatNumber(shownCount)} of ${rankingKey && rows.length < total ? `up to ${total}` : totalText}`);
    setChildren(body, renderRows(rows.slice(0, shownCount)));
    const onclick = () => expandTo(Math.min(shownCount * GROWTH_FACTOR, MAX_DISPLAYED_COUNT), shownCount);
    setChildren(footer, shownCount < total && (shownCount < MAX_DISPLAYED_COUNT
      ? createElement("button", { class: "more-button", onclick }, "Show more")
      : renderMutedText(`Download CSV has all ${totalText}.`)));
  }
  /** Display `count` rows, and focus the row at `focusIndex`, if given. */
  async function expandTo(count, focusIndex) {
    container.ariaBusy = true;
    try {
      await getRows(Math.min(count, total));
      showRows(count);
      container.dataset.expandedCount = count;
      const firstNewRow = body.querySelectorAll(":scope > :is(ol, ul) > li, :scope > article")[focusIndex];
      if (focusIndex !== undefined) (firstNewRow?.querySelector("a") ?? body).focus({ preventScroll: true });
    } catch (error) {
      setChildren(footer.firstChild, `${error.message}. Try again`);
    }
    container.ariaBusy = false;
  }
  const exportBar = renderExportBar({ name, columns, summary, loadRows: async () => prepareExport(await getRows(total)) });
  const container = createElement("div", { class: "result-list", "data-name": name }, exportBar, body, footer);
  showRows(initialCount);
  if (savedCountByName.has(name) && initialCount < total) expandTo(savedCountByName.get(name));
  savedCountByName.delete(name);
  return container;
}
