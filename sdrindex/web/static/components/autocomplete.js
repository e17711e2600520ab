// Suggestions for a text field, following the WAI-ARIA combobox pattern.

import { getJson } from "../api.js";
import { createElement } from "./elements.js";

const MAX_COMPLETIONS = 8;
const MAX_QUERY_LENGTH = 200; // longer input counts as a text

/**
 * Give the input or textarea `field` a listbox named `label`. It opens below the whole form, so it covers no other control.
 *
 * @param {Function} options.loadOptions From the field's text, a promise of {value, annotation?}[]; one without a value is disabled.
 * @param {Function} options.onAccept Runs after an option's value is written to the field.
 */
export function addCombobox(field, { label, loadOptions, onAccept, opensOnFocus }) {
  const listbox = createElement("ul", { id: `${field.id}-options`, role: "listbox", "aria-label": label, tabindex: -1, hidden: "" });
  field.form.append(listbox);
  const attributes = { "aria-autocomplete": "list", "aria-controls": listbox.id, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  for (const [name, value] of Object.entries(attributes)) field.setAttribute(name, value);
  if (field.matches("input")) field.role = "combobox"; // ARIA forbids this role on a textarea
  let values = [];
  let activeIndex = -1;
  let latestRequestId = 0;

  function showOptions(options) {
    latestRequestId++; // discards the response to any pending request
    values = options.flatMap(({ value }) => value ?? []);
    listbox.replaceChildren(...options.map(({ value, annotation }, index) => createElement("li",
      { id: `${listbox.id}-${index}`, role: "option", ...(value === undefined ? { "aria-disabled": "true" } : { onclick: () => acceptValue(value) }) },
      createElement("bdi", {}, value), annotation && createElement("small", {}, annotation))));
    listbox.hidden = !options.length;
    if (field.role) field.ariaExpanded = !listbox.hidden;
    activateOption(-1);
  }

  function activateOption(index) {
    activeIndex = index;
    [...listbox.children].forEach((option, optionIndex) => (option.ariaSelected = optionIndex === index));
    field.ariaActiveDescendantElement = listbox.children[index] ?? null;
    listbox.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function acceptValue(value) {
    field.value = value;
    showOptions([]);
    onAccept(value);
  }

  async function refreshOptions() {
    activateOption(-1);
    const requestId = ++latestRequestId;
    const options = await loadOptions(field.value).catch(() => []);
    if (requestId === latestRequestId) showOptions(options);
  }

  field.addEventListener("input", refreshOptions);
  if (opensOnFocus) for (const type of ["focus", "click"]) field.addEventListener(type, () => listbox.hidden && refreshOptions());
  field.addEventListener("keydown", (event) => {
    if (listbox.hidden || event.isComposing) return;
    if (event.key === "ArrowDown") activateOption((activeIndex + 1) % values.length);
    else if (event.key === "ArrowUp") activateOption((Math.max(activeIndex, 0) || values.length) - 1);
    else if (event.key === "Enter" && activeIndex >= 0) acceptValue(values[activeIndex]);
    else if (event.key === "Escape") showOptions([]);
    else return;
    event.preventDefault();
  });
  listbox.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus in the field
  field.addEventListener("blur", () => showOptions([]));
  field.form.addEventListener("submit", () => showOptions([]));
  showOptions([]);
}

/** List the API's completions of `field`. Accepting one focuses the first invalid field or, if the parentheses balance, submits. */
export function addAutocomplete(field) {
  async function loadOptions(query) {
    if (!query.trim() || query.length > MAX_QUERY_LENGTH || field.selectionEnd < query.length) return [];
    const completions = await getJson("complete", { q: query, n: MAX_COMPLETIONS });
    return completions.map((value) => ({ value }));
  }
  function onAccept(query) {
    const invalidField = field.form.querySelector(":invalid");
    if (invalidField) invalidField.focus();
    else if (query.split("(").length === query.split(")").length) field.form.requestSubmit();
  }
  addCombobox(field, { label: "Completions", loadOptions, onAccept });
}
