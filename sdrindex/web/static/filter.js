// The article filter shared by all views: its conditions as chips, a form that adds one, and its SQL as the advanced form.

import { catchApiError, getJson, indexEvents } from "./api.js";
import { addCombobox } from "./components/autocomplete.js";
import { $, createElement, formatCount, formatNumber, setChildren, truncateText } from "./components/elements.js";
import { addCondition, buildCondition, joinConditions, OPERATOR_LABELS, parseFilter, quoteIdentifier, removeComparisons } from "./conditions.js";
import { fetchFields, fetchStatus } from "./index-metadata.js";
import { buildUpdatedHash, createUpdateHref } from "./router.js";

const MAX_LISTED_VALUES = 300; // typing finds the others
const MAX_ALTERNATIVE_VALUES = 5;
const MAX_CHIP_LENGTH = 80;
const MAX_EXAMPLE_LENGTH = 60; // below the length at which the API truncates a field's examples
const ORDERED_OPERATORS = ["=", "IS NOT", ">=", "<="];
const TEXT_OPERATORS = ["=", "IS NOT", "has"];

let appliedFilter = null;
let fields = [];

const getSelectedField = () => fields[$("#filter-field").value];
const renderOption = (value, text) => createElement("option", { value }, text);
const showNote = (...content) => (setChildren($("#filter-note"), content).hidden = !content.length);

/** Return the SQL that is typed but not applied, or undefined. */
export function getDraftFilter() {
  const draft = $("#where").value.trim();
  return draft === appliedFilter.trim() ? undefined : draft;
}

/** Mark each of the two forms whose input is not in force. */
function markDrafts() {
  $("#filter-sql .draft").hidden = getDraftFilter() === undefined;
  $("#filter-builder .draft").hidden = !$("#filter-value").value;
}

/** Show the conditions of `where` in the filter bar; unsubmitted SQL is overwritten only if `where` has changed. */
export function showFilter(where = "") {
  if (where === appliedFilter) return;
  $("#where").value = appliedFilter = where;
  showNote();
  markDrafts();
  const conditions = parseFilter(where);
  const renderChip = ({ label }, index) => createElement("li", {},
    createElement("bdi", { title: label }, truncateText(label, MAX_CHIP_LENGTH)),
    createElement("a", { href: createUpdateHref({ where: joinConditions(conditions.toSpliced(index, 1)) }), "aria-label": `Remove ${label}` }, "×"));
  setChildren($("#filter-conditions"), conditions.map(renderChip)).hidden = $("#filter-clear").hidden = !where;
}

/** Load {articles, total} for the filter `where` within `collection`. Rejects if it is invalid or selects no article. */
export async function loadSelection({ where, collection }) {
  if (!where && !collection) return fetchStatus().then(({ articles }) => ({ articles, total: articles }));
  const conditions = where ? [{ sql: `(${where}\n)` }] : [];
  const selection = await getJson("count/articles", { where });
  if (!collection) return selection;
  const column = (await fetchFields()).some(({ name }) => name === "_collection") ? "_collection" : "collection";
  const inCollection = joinConditions([...conditions, { sql: buildCondition(column, collection) }]);
  return getJson("count/articles", { where: inCollection }).catch(catchApiError({ ...selection, articles: 0 }));
}

/** Show the counts from `loadSelection`, or none if they could not be loaded. */
export function showSelection({ articles, total } = {}) {
  const quantifier = articles === total && !appliedFilter ? "All" : `${formatNumber(articles ?? 0)} of`;
  setChildren($("#article-count"), total !== undefined && `${quantifier} ${formatCount(total, "article")}`);
}

/** Render the advice for a filter that failed with `error`: a link to the server's correction, if any, and one that clears it. */
export const renderFilterAdvice = ({ suggestion }) => createElement("p", { class: "note" },
  suggestion && [
    "No article matches the filter. Did you mean ",
    createElement("a", { href: createUpdateHref({ where: suggestion }) }, parseFilter(suggestion).map(({ label }) => label).join(", and ")),
    "? ",
  ],
  createElement("a", { href: createUpdateHref({ where: null }) }, "Clear the filter"));

/** Fetch {values, total} of the selected field that are nearest to `like`, in the articles that the other conditions select. */
function fetchValues(like, n) {
  const { name } = getSelectedField();
  const fetchWhere = (where) => getJson("fields/values", { name, like, n, where });
  return fetchWhere(removeComparisons(quoteIdentifier(name))).catch(() => fetchWhere(""));
}

/** Reset the builder's operator and value for the selected field. */
function resetBuilder() {
  const { kind, examples } = getSelectedField();
  setChildren($("#filter-operator"), (kind === "text" ? TEXT_OPERATORS : ORDERED_OPERATORS).map((name) => renderOption(name, OPERATOR_LABELS[name])));
  const placeholder = kind === "text" ? "Type or choose a value" : `Such as ${`${examples[0]}`.slice(0, 10)}`;
  Object.assign($("#filter-value"), { value: "", placeholder });
  markDrafts();
}

/** Show the form with the id `formId`, or none, and discard the input of both. */
function showFilterForm(formId) {
  for (const button of document.querySelectorAll("#filter [aria-controls]")) {
    const form = $(`#${button.getAttribute("aria-controls")}`);
    form.hidden = form.id !== formId;
    button.ariaExpanded = !form.hidden;
  }
  $("#where").value = appliedFilter;
  $("#filter-value").value = "";
  markDrafts();
}

/** Load the builder's {condition, note}. A text that is no value of the field is replaced by the nearest one. */
async function loadBuilderCondition() {
  const { name, kind } = getSelectedField();
  const column = quoteIdentifier(name), operator = $("#filter-operator").value, input = $("#filter-value").value;
  if (kind !== "text" || operator === "has") {
    const isYear = kind === "date" && /^\s*\d{4}\s*$/.test(input);
    const isNumber = (kind === "number" || isYear) && input.trim() && Number.isFinite(Number(input));
    return { condition: buildCondition(isYear ? `year(${column})` : column, isNumber ? Number(input) : input, operator) };
  }
  const [nearest, ...others] = (await fetchValues(input, MAX_ALTERNATIVE_VALUES + 1)).values.map(({ value }) => value);
  if (nearest === undefined) throw new Error(`No ${name}${appliedFilter && " of the selected articles"} is like “${input}”. Empty the box to list the values.`);
  const renderAlternative = (value, index) => [
    index > 0 && ", ",
    createElement("a", { href: () => buildUpdatedHash({ where: addCondition(buildCondition(column, value, operator)) }) }, value),
  ];
  return {
    condition: buildCondition(column, nearest, operator),
    note: nearest !== input && [`The ${name} nearest to “${input}” is ${nearest}.`, others.length > 0 && [" Also near: ", others.map(renderAlternative)]],
  };
}

/** Offer the index's fields in the builder, and one of their values as the SQL box's example. */
async function showFields() {
  const selectedName = getSelectedField()?.name;
  fields = await fetchFields().catch(() => fields);
  $("#filter-bar").hidden = !fields.length && !appliedFilter; // a slim index has no articles
  $("#toggle-filter-builder").disabled = !fields.length;
  if (!fields.length) return;
  const selectedIndex = fields.findIndex(({ name }) => name === selectedName);
  setChildren($("#filter-field"), fields.map(({ name }, index) => renderOption(index, name))).value = Math.max(0, selectedIndex);
  if (selectedIndex < 0) resetBuilder();
  const briefFields = fields.filter(({ examples }) => `${examples[0]}`.length < MAX_EXAMPLE_LENGTH);
  const varyingFields = briefFields.filter(({ values }) => values > 1);
  const { name, kind, examples } = varyingFields.find(({ values, articles }) => values < articles) ?? varyingFields[0] ?? briefFields[0] ?? fields[0];
  $("#where").placeholder = buildCondition(quoteIdentifier(name), examples[0], kind === "text" ? "=" : ">=");
}

/** Attach the listeners of the filter bar; `onApply` runs after a filter is written to the URL. */
export function initFilter(onApply) {
  function applyFilter(where) {
    const hash = buildUpdatedHash({ where });
    if (hash !== location.hash) history.pushState(null, "", hash);
    $("#where").value = where;
    onApply();
    markDrafts();
  }
  async function loadValueOptions(input) {
    const { values, total } = await fetchValues(input, MAX_LISTED_VALUES);
    const options = values.map(({ value, articles }) => ({ value: `${value}`, annotation: formatCount(articles, "article") }));
    if (total > values.length) return [...options, { annotation: `Type to find the other ${formatNumber(total - values.length)}` }];
    return input ? options : options.sort((a, b) => a.value.localeCompare(b.value, "en", { numeric: true }));
  }

  indexEvents.addEventListener("notes", ({ detail }) => showNote(detail.join("; ")));
  indexEvents.addEventListener("revision", showFields);
  showFields();
  addCombobox($("#filter-value"), { label: "Values", opensOnFocus: true, loadOptions: loadValueOptions, onAccept: () => $("#filter-builder").requestSubmit() });
  $("#filter-bar").addEventListener("input", markDrafts);
  $("#filter-field").onchange = resetBuilder;
  $("#filter-clear").onclick = () => (applyFilter(""), $("#toggle-filter-builder").focus());
  $("#toggle-filter-sql").onclick = () => (showFilterForm($("#filter-sql").hidden && "filter-sql"), $("#where").focus());
  $("#toggle-filter-builder").onclick = () => {
    showFilterForm($("#filter-builder").hidden && "filter-builder");
    if (fields.length) resetBuilder();
    $("#filter-field").focus();
  };
  $("#filter-sql").onsubmit = (event) => (event.preventDefault(), applyFilter($("#where").value.trim()));
  $("#filter-builder").onsubmit = async (event) => {
    event.preventDefault();
    try {
      const { condition, note } = await loadBuilderCondition();
      showFilterForm(null);
      $("#toggle-filter-builder").focus();
      applyFilter(addCondition(condition));
      if (note) showNote(note);
    } catch (error) {
      showNote(error.message);
    }
  };
}
