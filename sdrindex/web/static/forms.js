// The views' query forms and navigation tabs. A form keeps unsubmitted input until its route parameters change.

import { addAutocomplete } from "./components/autocomplete.js";
import { $, bindLazyHref } from "./components/elements.js";
import { getDraftFilter } from "./filter.js";
import { buildHash, getRoute } from "./router.js";
import { initWelcome } from "./views/empty-state.js";

const MAX_WORD_LENGTH = 40; // longer input counts as a text
const WORD_PARAM_BY_VIEW = { word: "q", senses: "q", compare: "a", search: "q" };

const forms = [...document.querySelectorAll("form[data-view]")];
// Per view: its last route parameters, the JSON of the required ones, and whether the user has edited a required field.
const formStates = new Map(forms.map((form) => [form.dataset.view, { params: {}, requiredKey: null, isDirty: false }]));
const getNamedFields = (form) => [...form.elements].filter((field) => field.name);

/** Show the form of `view` populated from `params`, and return whether every required field has a value. */
export function showForm(view, params) {
  const form = $(`form[data-view="${view}"]`);
  const fields = getNamedFields(form);
  const state = formStates.get(view);
  $("main").dataset.view = view;
  $("#welcome").hidden = view !== "topics";
  for (const otherForm of forms) otherForm.hidden = otherForm !== form;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  const requiredValues = fields.filter((field) => field.required).map(({ name }) => params[name] ?? "");
  const requiredKey = JSON.stringify(requiredValues);
  for (const field of fields) {
    const value = params[field.name] ?? "";
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (!field.required) field.value = field.dataset.routeValue = value; // a select's options may load later
    else if (requiredKey !== state.requiredKey && field.value.trim() !== value) {
      field.value = value;
      state.isDirty = false;
    }
  }
  const { where, ...viewParams } = params;
  Object.assign(state, { requiredKey, params: viewParams });
  document.title = [requiredValues.filter(Boolean).join(", ").slice(0, 60), view, "sdrindex"].filter(Boolean).join(" · ");
  return requiredValues.every(Boolean);
}

/** Build the URL hash of `view` from its last parameters and the current query word, unless that would overwrite a text. */
function buildTabHash(view) {
  const route = getRoute();
  const state = formStates.get(view);
  const wordParam = WORD_PARAM_BY_VIEW[view];
  const word = route.view === "search" || route.view === "analogy" ? null : (route.params.q ?? route.params.a);
  const acceptsText = view === "compare" || view === "search";
  const hasText = acceptsText && (state.isDirty || Object.values(state.params).some((value) => value.length > MAX_WORD_LENGTH));
  const inheritsWord = wordParam && word && word.length <= MAX_WORD_LENGTH && view !== route.view && !hasText;
  return buildHash(view, inheritsWord ? { ...state.params, [wordParam]: word } : state.params);
}

/** Recompute the `href` of every navigation tab from the current route. */
export function refreshTabs() {
  for (const tab of document.querySelectorAll("nav a")) tab.href = buildTabHash(tab.dataset.view);
}

/** Attach the listeners of the forms and tabs; `onSubmit` runs after a form's values are written to the URL. */
export function initForms(onSubmit) {
  /** Navigate to `view`, applying any SQL that was typed in the filter bar. */
  function openView(view, params) {
    if (matchMedia("(pointer: coarse)").matches && document.activeElement.required) document.activeElement.blur(); // the on-screen keyboard would cover the results
    const hash = buildHash(view, { ...params, where: getDraftFilter() ?? getRoute().params.where });
    if (hash !== location.hash) history.pushState(null, "", hash);
    onSubmit();
  }
  function submitForm(form) {
    const entries = getNamedFields(form).map((field) => [field.name, field.type === "checkbox" ? field.checked && 1 : field.value.trim()]);
    const params = Object.fromEntries(entries);
    const previousParams = getRoute().params;
    // `without` excludes the query paragraph from the results, so it applies only while `q` is unchanged.
    openView(form.dataset.view, { ...params, without: params.q === previousParams.q?.trim() && previousParams.without });
  }
  initWelcome(openView);
  document.querySelectorAll("[data-complete]").forEach(addAutocomplete);
  for (const tab of document.querySelectorAll("nav a")) bindLazyHref(tab, () => buildTabHash(tab.dataset.view));
  for (const form of forms) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      submitForm(form);
    });
    form.addEventListener("input", ({ target }) => target.required && (formStates.get(form.dataset.view).isDirty = true));
    form.addEventListener("change", ({ target }) => target.matches("[type=checkbox], select") && submitForm(form));
    form.addEventListener("keydown", (event) => {
      if (event.defaultPrevented || event.isComposing || event.shiftKey) return;
      if (event.key !== "Enter" || !event.target.matches("textarea")) return;
      event.preventDefault();
      form.requestSubmit();
    });
  }
}
